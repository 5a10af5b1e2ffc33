"""How often the verdict is right, over many seeds, at the default number of draws.

For each seed, `sw.compare` sets exact draws against NUTS. Each fault is then put into those exact draws, in one
parameter after another, and judged against the same chains.
"""

import argparse
from collections import Counter

import numpy as np

import slopewise as sw
from slopewise.demo import demo_models
from slopewise.inference.agreement import agreement

FAULTS = {
    "shift of 0.1 sd": lambda x: x + 0.1 * x.std(),
    "10% too wide": lambda x: x.mean() + 1.1 * (x - x.mean()),
    "10% too narrow": lambda x: x.mean() + 0.9 * (x - x.mean()),
}


def with_fault(sample, fault, k):
    values = sample.values.copy()
    values[k] = fault(values[k])
    return sample._replace(values=values)


def rates(model, seeds):
    right, caught = Counter(), Counter()
    for seed in range(seeds):
        comparison = sw.compare(model, "exact", seed=seed)
        right[comparison.verdicts["exact"]] += 1
        exact, nuts = (fit._sample(model.names) for fit in comparison.fits.values())
        faulty = {name: with_fault(exact, fault, seed % len(model.names)) for name, fault in FAULTS.items()}
        faulty["flipped"] = with_fault(exact, lambda x: 2 * x.mean() - x, 0)
        for name, sample in faulty.items():
            caught[name] += agreement(sample, nuts).verdict == "differs"
    return [right["agrees"] / seeds, right["differs"] / seeds, *(count / seeds for count in caught.values())]


def fifty_templates():
    rng = np.random.default_rng(0)
    design = rng.random((200, 50))
    return sw.linear(design, rng.normal(design @ (np.arange(50) % 2), 0.3), 0.3, nonneg=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--many", action="store_true", help="a model of 50 coefficients, in place of the demo's")
    arguments = parser.parse_args()
    seeds = arguments.seeds
    print(f"| Model | Right: `agrees` | Right: `differs` | {' | '.join(FAULTS)} | flipped correlation |")
    print("|---" * 7 + "|")
    for model in [fifty_templates()] if arguments.many else demo_models().values():
        print(f"| {model} | {' | '.join(f'{rate:.1%}' for rate in rates(model, seeds))} |", flush=True)


if __name__ == "__main__":
    main()
