"""Collinear columns, and whether bounds and priors make up for them."""

from math import prod

import numpy as np

from slopewise.inference.solvers.stacked import triangles
from slopewise.models import Model, Prior
from slopewise.models.numerics import Array, Floats
from slopewise.models.priors import GaussianRows

# Columns that are independent by less than this share of their length differ only by rounding.
RANK_TOLERANCE = 1e-14
# A column takes part in a dependence if it has at least this share in it.
INVOLVED = 1e-7
# A tether is this many times wider than anywhere that its coefficient can go.
SLACK = 1e5


class Columns:
    """The columns of a matrix, whatever their units: `root` is the R factor once each has unit length."""

    def __init__(self, groups: list[Floats]) -> None:
        rows = groups[0].shape[1]
        (root,) = triangles(groups, np.ones((1, rows)))
        self.lengths = np.hypot.reduce(root, axis=0)
        self.root = root / (self.lengths + (self.lengths == 0))
        # Rounding in the factorisation builds up with the number of rows and of columns.
        self.tolerance = RANK_TOLERANCE * max(1, rows**0.5 / 10, len(root) ** 0.5 / 3)
        # With columns of unit length, the least singular value is over half the determinant.
        self.is_independent = prod(self.root.diagonal().tolist()) > 2 * self.tolerance

    def null_space(self, chosen: Array) -> Floats:
        """Orthonormal combinations (k, chosen) of the chosen columns that come to nothing."""
        if self.is_independent:
            return self.root[:0, chosen]
        _, values, directions = np.linalg.svd(self.root[:, chosen])
        return directions[values <= self.tolerance]

    def rank(self, chosen: Array = slice(None)) -> int:
        return self.root[:, chosen].shape[1] - len(self.null_space(chosen))

    def dependent(self, chosen: Array) -> Array:
        """A mask of the columns among the `chosen` mask that the others can make."""
        found = np.zeros(len(chosen), bool)
        found[chosen] = np.linalg.norm(self.null_space(chosen), axis=0) > INVOLVED
        return found


class Degeneracy:
    """Combinations of coefficients that change no prediction, and whether bounds and priors hold them."""

    def __init__(self, model: Model, columns: Columns) -> None:
        self.model, self.columns = model, columns
        priors, (lower, upper) = model.priors.coefficients, model.priors.bounds
        self.loose = self.columns.dependent(np.array([prior.gaussian is None for prior in priors]))
        improper = np.array([not prior.is_proper for prior in priors])
        self.is_open = improper & np.isinf(lower) & np.isinf(upper)
        self.is_half_open = improper & ~self.is_open

    @property
    def runaway(self) -> Array:
        """A mask of the coefficients that can go to infinity together, which makes the posterior improper."""
        if not self.loose.any():
            return self.loose
        if (found := self.columns.dependent(self.is_open)).any():
            return found
        direction, sharpness = self._flattest(self.loose)
        return (abs(direction) > INVOLVED * abs(direction).max()) & (sharpness <= 100 * self.columns.tolerance)

    def tethers(self) -> GaussianRows | None:
        """For a proper posterior: Gaussians, too wide to matter, where only a bound or a prior's shape holds.

        Coefficients with neither need none, because the data fix them once the others are fixed.
        """
        if not self.loose.any():
            return None
        data, priors = self.model.data, self.model.priors
        lengths = np.where(self.columns.lengths, self.columns.lengths, np.inf)
        centre, width = np.transpose([_extent(prior) for prior in priors.coefficients])
        noise = data.noise.sd + (0 if priors.scatter is None else sum(_extent(priors.scatter)))
        # No coefficient can add much more to the fit than y holds, unless others take it away again.
        budget = np.linalg.norm(abs(data.y) + 10 * noise) + (abs(centre) + width) @ self.columns.lengths
        _, sharpness = self._flattest(np.ones(len(lengths), bool))
        reach = np.maximum(width, budget / (lengths * max(sharpness, RANK_TOLERANCE)))
        # Nor may a tether bend a refit by more than rounding does.
        sd = np.maximum(SLACK * np.minimum(reach, np.ptp(priors.bounds, axis=0)), 1e7 * noise.max() / lengths)
        held = self.loose & ~self.is_open
        return GaussianRows(np.eye(len(sd))[held], centre[held], sd[held])

    def _flattest(self, among: Array) -> tuple[Floats, float]:
        """The unit step away from the one-sided bounds that moves the fit least, and how far it moves it."""
        from scipy.optimize import nnls

        is_open, is_half_open = self.is_open & among, self.is_half_open & among
        direction, root = np.zeros(len(among)), self.columns.root
        if not is_half_open.any():
            return direction, 1.0
        signs = np.where(np.isfinite(self.model.priors.bounds[0]), 1, -1)[is_half_open]
        inward = root[:, is_half_open] * signs
        undone = np.linalg.lstsq(root[:, is_open], inward)[0]
        matrix = np.vstack([inward - root[:, is_open] @ undone, np.ones(len(signs))])
        shares, _ = nnls(matrix, np.eye(len(matrix))[-1], maxiter=100 * len(matrix))
        direction[is_half_open], direction[is_open] = shares * signs, -undone @ shares
        return direction, float(np.linalg.norm(matrix[:-1] @ shares) / shares.sum())


def _extent(prior: Prior) -> tuple[float, float]:
    """A typical value and a range. Under an improper prior, the allowed value nearest zero, and no range."""
    if prior.gaussian is not None:
        return float(np.clip(prior.gaussian[0], *prior.bounds)), 5 * prior.gaussian[1]
    marks = np.append(prior.landmarks(), [end for end in prior.bounds if np.isfinite(end)])
    return (float(np.median(marks)), float(np.ptp(marks))) if len(marks) > 1 else (float(np.clip(0, *prior.bounds)), 0)
