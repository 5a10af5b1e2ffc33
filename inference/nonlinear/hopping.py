"""NUTS in coordinates that are local to a peak, with hops from peak to peak (after Pompe et al. 2020).

The state is a peak and a position z, which stand for the point centre + root z. Its density is the posterior's there,
times the root's volume, times the peak's share of that point. The shares add up to one, so the points follow the
posterior exactly. A hop changes the peak and keeps z, and so lands in the same part of another peak.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import HMCState, hmc

from slopewise.inference.chains import Plan, Record, chain_keys, converge
from slopewise.inference.draws import CHAINS, Draws, Findings
from slopewise.inference.legs import WARMUP, Leg, journey, placed, start_of, walk
from slopewise.inference.nonlinear.peaks import MAX_PEAKS, MAX_SEARCHED, Peaks
from slopewise.inference.nuts import record
from slopewise.inference.search.landscape import Landscape
from slopewise.inference.search.proposal import Proposal
from slopewise.models.numerics import Array, Floats, compiled, compiled_as_loops

# A curved ridge needs shorter steps than a linear model does.
ACCEPTANCES = (0.9, 0.98, 0.999)
PILOT_DRAWS, MOST_STEPS = 300, 300
TAIL_DEGREES = 4
# A peak is missed if it was foreseen to hold the first share, and got the second part of that.
EXPECTED, SHORTFALL = 0.03, 0.03


class Patches(NamedTuple):
    """`roots` are matrices or, for one peak of many parameters, sds. A hop proposes each peak with its `chances`."""

    landscape: Landscape
    centres: Array
    roots: Array
    modes: Proposal | None = None
    chances: Array = None

    @classmethod
    def of(cls, landscape: Landscape, modes: Proposal) -> Self:
        """Padded, so that any number of peaks share one compiled program."""
        count = len(modes.shares)
        padded = Proposal(*(each[np.arange(MAX_PEAKS) % count] for each in modes))
        padded.shares[count:] = 0
        chances = (padded.shares + (padded.shares > 0) / count) / 2
        return cls(landscape, padded.centres, padded.roots, padded, chances)

    def point(self, peak: Array, z: Array) -> Array:
        root = self.roots[peak]
        return self.centres[peak] + (root * z if root.ndim == 1 else (root * z).sum(axis=1))

    def potential(self, peak: Array, z: Array) -> Array:
        point = self.point(peak, z)
        height = self.landscape.height(point)
        if (modes := self.modes) is not None:
            squares = ((modes.inverses * (point - modes.centres)[:, None]).sum(axis=-1) ** 2).sum(axis=-1)
            claims = jnp.log(modes.shares) - modes.log_volumes
            claims -= (TAIL_DEGREES + len(z)) / 2 * jnp.log1p(squares / TAIL_DEGREES)
            height += modes.log_volumes[peak] + jax.nn.log_softmax(claims)[peak]
        return -height

    def hop(self, state: HMCState, peak: Array) -> tuple[HMCState, Array]:
        key, own = jax.random.split(state.rng_key)
        pick, test = jax.random.uniform(own, (2,))
        totals = jnp.cumsum(self.chances)
        other = (totals < pick * totals[-1]).sum()
        energy, gradient = jax.value_and_grad(self.potential, 1)(other, state.z)
        log_ratio = state.potential_energy - energy + jnp.log(self.chances[peak] / self.chances[other])
        is_taken = (jnp.log(test) < log_ratio) & jnp.isfinite(energy + gradient.sum())
        energy, gradient, peak = jax.tree.map(
            partial(jnp.where, is_taken), (energy, gradient, other), (state.potential_energy, state.z_grad, peak)
        )
        return state._replace(potential_energy=energy, z_grad=gradient, rng_key=key), peak


def run_nuts(
    peaks: Peaks, fold: Callable[[Floats], Floats], rng: np.random.Generator, draws: int, strides: Sequence[int]
) -> Draws:
    """Draws of the working parameters. `fold` maps rows of them to their representatives, before they are diagnosed."""
    modes, d = peaks.modes, peaks.starts.shape[1]
    if modes is not None and len(modes.shares) > 1:
        patches = Patches.of(peaks.landscape, modes)
        first = [k % max(peaks.weighty, 1) for k in range(CHAINS)]
        starts = np.column_stack([first, _jitter(patches, first, rng, d)])
    else:
        patches, starts = _piloted(peaks, rng)
    found = converge(partial(_chains, patches, fold), starts, rng, draws, strides, [], MOST_STEPS)
    assert found.convergence is not None
    stats, missed = dict(found.stats), int(peaks.is_crowded)
    visits = np.bincount(stats.pop("peak").ravel(), minlength=MAX_PEAKS) / found.values[0].size
    if modes is not None:
        missed += int(((modes.shares > EXPECTED) & (visits[: len(modes.shares)] < SHORTFALL * modes.shares)).sum())
    findings = Findings(max(int((visits > 0.01).sum()), 1))
    return Draws(found.values, stats, found.convergence._replace(missed_peaks=missed), findings=findings)


def _jitter(patches: Patches, peaks: list[int], rng: np.random.Generator, d: int) -> Floats:
    """Positions about one sd out, or nearer if the model has no value there."""
    z = rng.uniform(-1.5, 1.5, (CHAINS, d))
    for _ in range(30):
        points = np.array([patches.point(*each) for each in zip(peaks, z, strict=True)])
        if (is_fine := np.isfinite(patches.landscape.evaluate(points)[0])).all():
            break
        z[~is_fine] /= 2
    return z


def _piloted(peaks: Peaks, rng: np.random.Generator) -> tuple[Patches, Floats]:
    """Short chains measure the one peak's shape better than its curvature does. The long ones go on from their ends."""
    landscape, d = peaks.landscape, peaks.starts.shape[1]
    is_dense = d <= MAX_SEARCHED
    if peaks.modes is None:
        patches = Patches(landscape, peaks.starts[:1], np.eye(d)[None] if is_dense else np.ones((1, d)))
    else:
        patches = Patches(landscape, peaks.modes.centres, peaks.modes.roots)
    z = _jitter(patches, [0] * CHAINS, rng, d)
    for _ in range(1 if peaks.modes else 2):
        positions, _ = journey(_leg, patches, Plan(0, 1, PILOT_DRAWS), np.pad(z, ((0, 0), (1, 0))), chain_keys(rng))
        gaps, middle = (positions - positions.mean(axis=1, keepdims=True)).reshape(-1, d), positions.mean(axis=(0, 1))
        sd = np.maximum(gaps.std(axis=0), 1e-10)
        centre, z = patches.point(0, middle), (positions[:, -1] - middle) / sd
        root = patches.roots[0] * sd
        if is_dense:
            # Few draws of many parameters show correlations that are not there.
            doubt = min(5 * d / len(gaps) * (d > 3) + 1e-3, 1)
            turn = np.linalg.cholesky((1 - doubt) * (gaps / sd).T @ (gaps / sd) / len(gaps) + doubt * np.eye(d))
            root, z = root @ turn, np.linalg.solve(turn, z.T).T
        patches = Patches(landscape, centre[None], root[None])
    return patches, np.pad(z, ((0, 0), (1, 0)))


def _chains(patches: Patches, fold: Callable[[Floats], Floats], plan: Plan, starts: Floats, keys: Array) -> Record:
    positions, stats = journey(_leg, patches, plan, starts, keys)
    values, stats = placed(_placed, patches, (stats["peak"], positions), stats)
    return fold(values.reshape(-1, values.shape[-1])).reshape(values.shape), stats


@compiled
def _placed(patches: Patches, rows: tuple[Array, Array]) -> tuple[Array, Array]:
    return jax.vmap(lambda peak, z: patches.landscape.chart.parameters(patches.point(peak, z)))(*rows)


@compiled_as_loops
def _leg(patches: Patches, leg: Leg, memory: Array) -> tuple[Array, Record]:
    """A start is its peak and then its position."""
    initialise, step = hmc(potential_fn_gen=lambda peak: partial(patches.potential, peak))
    start, key = start_of(memory)
    peak, acceptance = start[0].astype(int), jnp.array(ACCEPTANCES)[leg.attempt]
    state = initialise(
        start[1:], WARMUP, target_accept_prob=acceptance, trajectory_length=None, model_args=(peak,), rng_key=key
    )

    def advance(both: tuple[HMCState, Array]) -> tuple[HMCState, Array]:
        state, peak = step(both[0], model_args=(both[1],)), both[1]
        return (state, peak) if patches.modes is None else patches.hop(state, peak)

    def recorded(both: tuple[HMCState, Array]) -> Record:
        position, stats = record(both[0])
        return position, stats | {"peak": both[1]}

    return walk(leg, memory, advance, recorded, (state, peak))
