"""Randomise-then-optimise (Bardsley, Solonen, Haario & Laine 2014), with importance weights.

With residuals r, and Q an orthonormal basis of their Jacobian at the peak, each draw solves Qᵀ r(θ) = η for a unit
normal η. That is a refit of noisy data, projected onto the directions that the parameters can fit. Its density is
N(η) |det Qᵀ J(θ)|, so its weight is known, as that of a plain refit is not.

No such refit can reach beyond a fold of that map, or another peak, and weights can't show what was never reached.
So a share of the draws comes from heavy tails about every peak, and all are weighed against the mixture of the two
(Veach & Guibas 1995).
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.inference.convergence import MIN_ESS, arviz
from slopewise.inference.draws import Findings, compute_max_k_hat
from slopewise.inference.gather import NoOptimumError
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.marquardt import Block, Settings, solve
from slopewise.inference.nonlinear.peaks import Peaks
from slopewise.inference.nonlinear.refitter import obstacle
from slopewise.inference.resample import NothingToPerturbError
from slopewise.inference.search.chart import Chart
from slopewise.inference.search.landscape import Landscape
from slopewise.inference.search.proposal import Proposal
from slopewise.inference.search.survey import adapted
from slopewise.models import Nonlinear
from slopewise.models.devices import map_rows
from slopewise.models.numerics import Array, Floats, compiled, on_device
from slopewise.models.residuals import Residuals
from slopewise.models.threads import in_parallel

# The least share of the draws that comes from the tails. With several peaks, it grows by the others' mass.
DEFENSIVE, MOST_DEFENSIVE = 0.15, 0.8
# Unless this share of the draws is effective and k̂ is sound, the tails are fitted to the draws, and all are made anew.
EFFICIENT, SOUND, ATTEMPTS = 0.5, 0.5, 3
ROUNDS = 60
SOLVED = 1e-10
MIN_SMOOTHED = 25


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Projected:
    """Where the sds vary, r also has a row for each log sd, less its `offset`, so that Jᵀr is the cost's gradient."""

    residuals: Residuals
    directions: Array
    offset: Array

    @property
    def box(self) -> Array:
        return self.residuals.box

    @property
    def is_bounded(self) -> bool:
        return self.residuals.is_bounded

    def __call__(self, parameters: Array, variant: Array) -> tuple[Array, Array]:
        """`variant` is η."""
        z, log_sd = self.residuals(parameters, (self.residuals.targets, None))
        rows = jnp.concatenate([z, log_sd - self.offset]) if log_sd.size else z
        return rows @ self.directions - variant, log_sd[:0]


def check_weighted_support(model: Nonlinear) -> None:
    if reason := obstacle(model) or "it has asymmetric errors, limits or outliers" * (model.effects is not None):
        raise NothingToPerturbError(f"This model has no weighted refits: {reason}. Use method='nuts'.")


def draw_weighted_refits(
    model: Nonlinear, peaks: Peaks, rng: np.random.Generator, draws: int
) -> tuple[Floats, Findings, int]:
    """Rows of working parameters, their findings, and how many refits had no solution.

    The weighted draws are resampled to equal weights. Repeats stay side by side, so ArviZ allows for them.
    """
    assert model.residuals is not None
    if (modes := peaks.modes) is None:
        raise NoOptimumError("This posterior has no peak for weighted refits to start from. Use method='nuts'.")
    mixture, count = _Mixture(model.residuals, peaks.landscape, modes.centres[0]), len(modes.shares)
    d, share = modes.centres.shape[1], min(DEFENSIVE + 1 - modes.shares[0], MOST_DEFENSIVE)
    tails = anchors = Proposal.of(modes.shares + 0.1 / count, modes.centres, modes.roots * (1 + 0.7 / d**0.5))
    for attempt in range(ATTEMPTS):
        points, values, log_weights, failures = mixture.draw(tails, round(draws * share), draws, rng)
        weights, k_hat = _smoothed(log_weights)
        ess = float(1 / (weights @ weights))
        # Refits that are lost beyond a bound cost draws, but do not make the others' weights uneven.
        if (
            (ess > EFFICIENT * max(len(weights), draws / 2) and k_hat < SOUND)
            or draws < MIN_ESS
            or attempt == ATTEMPTS - 1
        ):
            break
        fitted = adapted(anchors, points, log_weights, rng)
        tails, share = (
            Proposal.of(fitted.shares, fitted.centres, 1.1 * fitted.roots).blended(anchors, 0.2),
            max(share, 0.6),
        )
    picks = np.minimum(np.searchsorted(weights.cumsum(), (np.arange(draws) + rng.random()) / draws), len(weights) - 1)
    findings = Findings(peaks.weighty, False, k_hat, ess, peaks.is_crowded, compute_max_k_hat(len(weights)))
    return values[picks], findings, failures


class _Mixture:
    """Projected refits about a `centre`, mixed with draws from any tails. Points are in the landscape's chart."""

    def __init__(self, residuals: Residuals, landscape: Landscape, centre: Floats) -> None:
        self.landscape, self.chart = landscape, landscape.chart
        self.anchor = anchor = Anchor(residuals, self._placed(centre[None])[0, 1:])
        directions = np.linalg.qr(anchor.jacobian @ anchor.basis).Q
        self.projected = on_device(Projected(residuals, directions, anchor.log_sd - 1))
        self.block = Block.of(*directions.shape)

    def draw(
        self, tails: Proposal, count: int, total: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats, int]:
        """In random order, the points, parameters and log weights. Also how many refits had no solution."""
        anchor, chart = self.anchor, self.chart
        extra = tails.draw(rng, max(count, 1))
        count, placed = len(extra), self._placed(extra)[:, 1:]
        normals = map_rows(_normals, (self.projected,), placed, 4 * self.block.chunk)
        found, log_refit = self._solved(np.vstack([normals, rng.standard_normal((total - count, extra.shape[1]))]))
        # The density of refits is zero at a draw from the tails unless its own η leads back to it.
        with np.errstate(over="ignore", invalid="ignore"):
            misses = np.linalg.norm((found[:count] - placed) * anchor.lengths @ anchor.root.T, axis=1)
        log_refit[:count][~(misses < 1e-2)] = -np.inf
        is_kept = np.isfinite(log_refit) | (np.arange(total) < count)
        points = np.vstack([extra, chart.points_of(found[count:][is_kept[count:]], 1e-300)])
        heights, values = self.landscape.evaluate(points)
        with np.errstate(divide="ignore", invalid="ignore"):
            by_refits = np.log(total - count) + log_refit[is_kept] + self._placed(points)[:, 0] + chart.log_volume
            log_weights = heights - np.logaddexp(by_refits, np.log(count) + tails.log_density(points))
        if not len(order := rng.permutation(np.flatnonzero(np.isfinite(log_weights)))):
            raise NoOptimumError("No weighted refit could be solved. Use method='nuts'.")
        return points[order], values[order], log_weights[order], int((~is_kept).sum())

    def _solved(self, normals: Floats) -> tuple[Floats, Floats]:
        """The solution for each η, and the log density of such solutions there: −∞ where there is none."""
        anchor, block = self.anchor, self.block.size
        settings = Settings(anchor.basis, ROUNDS, 1e-8, SOLVED / 100)

        def run(first: int) -> tuple[Floats, Floats]:
            part = normals[first : first + block]
            found = solve(self.projected, settings, np.broadcast_to(anchor.point, part.shape), part, self.block)
            is_solved = found.cost < SOLVED
            metric = np.where(is_solved[:, None, None], found.metric, np.eye(part.shape[1]))
            with np.errstate(over="ignore"):
                log_density = np.linalg.slogdet(metric)[1] / 2 - np.vecdot(part, part) / 2
            return found.parameters, np.where(is_solved, log_density, -np.inf)

        parameters, log_density = map(
            np.concatenate, zip(*in_parallel(run, range(0, len(normals), block)), strict=True)
        )
        return parameters, log_density - np.linalg.slogdet(anchor.basis)[1]

    def _placed(self, points: Floats) -> Floats:
        return map_rows(_placed, (self.chart,), points, 1024)


def _smoothed(log_weights: Floats) -> tuple[Floats, float]:
    """Weights that add up to one, and k̂, by Pareto smoothing (Vehtari et al. 2024)."""
    log_weights, k_hat = log_weights - log_weights.max(), np.inf
    if len(log_weights) >= MIN_SMOOTHED:
        with np.errstate(all="ignore"):
            # ArviZ's argument is a log-likelihood, which is minus the log of a weight.
            log_weights, k_hat = arviz().psislw(-log_weights)
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum(), float(k_hat)


@compiled
def _placed(chart: Chart, points: Array) -> Array:
    """The log Jacobian, and then the parameters."""
    return jnp.column_stack(jax.vmap(chart.parameters)(points)[::-1])


@compiled
def _normals(projected: Projected, parameters: Array) -> Array:
    return jax.vmap(lambda row: projected(row, 0.0)[0])(parameters)
