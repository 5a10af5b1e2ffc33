"""slopewise beside its peers, through the public API, in one run."""

import argparse
import logging
import platform
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version

RACES = ("processes", "surveys", "lines", "designs", "errors_in_x", "curves")
GROUPS = (*RACES, "scaling", "everything")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GROUPS)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.only is None:
        packages = ", ".join(
            f"{name} {version(name)}" for name in ("jax", "numpy", "scipy", "numpyro", "nutpie", "emcee")
        )
        print(f"Python {platform.python_version()}, {packages}", flush=True)
        # Each group has a process of its own, because a child's peak memory starts from its parent's.
        for name in GROUPS:
            subprocess.run([sys.executable, *sys.argv, "--only", name], check=True)
        return
    print(f"\n## {arguments.only}\n", flush=True)
    if arguments.only in RACES:
        print("| Work | slopewise | Peer | Peer's time | Ratio | Target | First call |\n" + "|---" * 7 + "|")
    group = import_module(arguments.only)
    logging.getLogger("pymc").setLevel(logging.ERROR)
    group.run_all(arguments.repeats)


if __name__ == "__main__":
    main()
