"""What every engine returns."""

from dataclasses import dataclass, field
from math import gcd
from typing import NamedTuple, Self

import numpy as np

from slopewise.inference.convergence import MIN_ESS, Convergence
from slopewise.models import AnyModel
from slopewise.models.numerics import Array, Floats

CHAINS = 4
MAX_K_HAT = 0.7


class Findings(NamedTuple):
    """What the search and the checks of a nonlinear model found. Each tuple has names of parameters.

    Attributes:
        peaks: The number of separate modes that matter.
        has_copies: Whether equivalent modes were reported as one. They differ in `equivalent`, where that is known.
        k_hat, ess: The Pareto k̂ and the effective sample size of any importance weights.
        is_crowded: Whether the posterior has more or narrower modes than the search could cover.
        improper: The posterior does not vanish as these go to infinity.
        missed: The posterior has mass in these that the draws do not represent.
    """

    peaks: int = 1
    has_copies: bool = False
    k_hat: float | None = None
    ess: float | None = None
    is_crowded: bool = False
    max_k_hat: float = MAX_K_HAT
    equivalent: tuple[str, ...] = ()
    improper: tuple[str, ...] = ()
    missed: tuple[str, ...] = ()

    @property
    def is_sound(self) -> bool:
        """Whether the draws cover the posterior, and any weights pass their tests."""
        if self.is_crowded or self.improper or self.missed:
            return False
        return self.k_hat is None or self.ess is None or (self.k_hat < self.max_k_hat and self.ess >= MIN_ESS)


def compute_max_k_hat(draw_count: int) -> float:
    """ArviZ's threshold: fewer draws can estimate only lighter tails (Vehtari et al. 2024)."""
    return float(min(1 - 1 / np.log10(max(draw_count, 2)), MAX_K_HAT))


@dataclass(frozen=True, eq=False)
class Draws:
    """`values` has shape (parameters, chains, draws), and each of `stats` has shape (chains, draws).

    `convergence` is None for independent draws, which have nothing to converge. `failures` counts the
    resamples that could not be fitted, and were replaced.
    """

    values: Floats
    stats: dict[str, Array]
    convergence: Convergence | None = None
    failures: int = 0
    findings: Findings = field(default=Findings())

    @property
    def has_converged(self) -> bool:
        """Whether any chains and any weights pass their tests, and nothing shows that mass was missed."""
        return self.findings.is_sound and (self.convergence is None or self.convergence.converged)

    @classmethod
    def independent(cls, model: AnyModel, values: Floats) -> Self:
        """From independent draws (parameters, draws), dealt into chains for ArviZ's diagnostics."""
        values = values.reshape(len(values), gcd(values.shape[1], CHAINS), -1)
        held = np.zeros(values.shape[1:], bool)
        if np.isfinite(model.ranges).any():
            held = on_bound(model, values).any(axis=0)
        return cls(values, {"on_bound": held})


def on_bound(model: AnyModel, values: Floats) -> Array:
    """Which of these values (parameters, ...) lie exactly on a bound."""
    lower, upper = model.ranges[: len(values)].T.reshape(2, -1, *[1] * (values.ndim - 1))
    return (values == lower) | (values == upper)
