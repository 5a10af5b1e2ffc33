"""Default priors for the population of x and the outliers. They are proper, and follow the data's units and origin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

from slopewise.models import Prior, VectorPrior
from slopewise.models.effects import Effects
from slopewise.models.effects.parameters import RANGES
from slopewise.models.effects.population import PopulationDesign
from slopewise.models.numerics import Floats

# The components' weights have a Dirichlet prior of this concentration, which keeps any from being quite empty.
CONCENTRATION = 3.0
# The number of points at which the prior on x_sd has half of its correction for the bias of the slope.
HALF_CORRECTION_POINTS = 50


class Nuisance(NamedTuple):
    """A scalar, with `labels` of None, or a vector. It has a density for each element, cut to the `usual` range."""

    labels: tuple[str, ...] | None
    densities: list[dist.Distribution]
    usual: tuple[float, float] = (-np.inf, np.inf)

    def site(self, key: str, stated: Sequence[Prior] = (), ranges: Floats | None = None) -> Prior | VectorPrior:
        """A user's density for an element replaces the default one, and their bounds replace the usual ones."""
        elements = []
        for k, density in enumerate(self.densities):
            ends = np.array([-np.inf, np.inf]) if ranges is None else ranges[k]
            is_stated = bool(stated) and (stated[k].density is not None or np.isfinite(stated[k].bounds).any())
            if key == "x_weight" and (is_stated or np.isfinite(ends).any()):
                raise ValueError("x_weight takes no priors or bounds: the weights must add up to one.")
            if is_stated:
                prior = stated[k].within(*ends)
            else:
                prior = Prior.of(key, density).within(*np.where(np.isfinite(ends), ends, self.usual))
            elements.append(prior.within(*RANGES.get(key, (-np.inf, np.inf))))
            if not elements[-1].is_proper:
                raise ValueError(f"The prior for {prior.name} must be proper, or the posterior may not be.")
        return elements[0] if self.labels is None else VectorPrior(key, self.labels).with_elements(elements)


def nuisance_priors(effects: Effects | None, labels: tuple[str, ...] | None) -> dict[str, Nuisance]:
    """`labels` are those of a plane's predictors."""
    if effects is None:
        return {}
    found = {} if effects.population is None else _population(effects, effects.population, labels)
    spread = float(effects.units[-1])
    if effects.outliers == "mixture":
        # Were most points outliers, the name would belong to the rest.
        found["outlier_fraction"] = Nuisance(None, [_made(dist.Uniform, 0, 1)], (0, 0.5))
        found["outlier_mean"] = Nuisance(None, [_made(dist.Normal, effects.centres[-1], 2 * spread)])
        # A narrow background would shrink onto any few y that happen to be alike.
        found["outlier_sd"] = Nuisance(None, [_made(dist.LogNormal, np.log(2 * spread), 1)], (spread / 5, np.inf))
    if effects.outliers == "student":
        found["nu"] = Nuisance(None, [_made(dist.Gamma, 2, 0.1)])  # Juárez & Steel 2010
    return found


def _population(effects: Effects, population: PopulationDesign, names: tuple[str, ...] | None) -> dict[str, Nuisance]:
    count, columns = effects.components, list(population.columns)
    centres, spreads = effects.centres[columns], effects.units[columns]
    labels = names and tuple(names[column] for column in columns)

    def site(own: tuple[str, ...] | None, densities: list[dist.Distribution]) -> Nuisance:
        if count == 1:
            return Nuisance(own, densities)
        return Nuisance(
            tuple(f"{k}, {each}" if own else str(k) for k in range(count) for each in own or [""]), densities * count
        )

    found = {
        "x_mean": site(labels, [_made(dist.Normal, *each) for each in zip(centres, 2 * spreads, strict=True)]),
        "x_sd": site(labels, _build_sd_priors(effects, population)),
    }
    if labels and population.is_correlated:
        pairs = tuple(f"{a}, {b}" for i, b in enumerate(labels) for a in labels[:i])
        found["x_corr"] = site(pairs, [_made(dist.Uniform, -1, 1)] * len(pairs))
    if count > 1:
        found["x_weight"] = site(None, [_made(dist.Gamma, CONCENTRATION, 1)])
    if names and population.regressors:
        found["x_slope"] = Nuisance(
            tuple(f"{names[columns[index]]}, {names[exact]}" for index, exact in population.regressors),
            [
                _made(dist.Normal, *each)
                for each in zip(population.slope_estimates, 2 * population.slope_scales, strict=True)
            ],
        )
    return found


def _build_sd_priors(effects: Effects, population: PopulationDesign) -> list[dist.Distribution]:
    """Priors whose intervals for x_sd have their nominal coverage, which `benchmarks/bias.py` measures.

    With r the true x's share of the measured variance, Jeffreys' prior on that variance is r / x_sd. The flat prior
    on the slope weights x_sd by 1 / r, so the target is r² / x_sd. The inverse gamma matches its logarithmic slope
    near the data's x_sd.
    """
    spreads, errors, count = population.spreads, population.typical_errors, effects.components
    points = population.get_mask(len(effects.is_detected))[:, population.columns].sum(axis=0)
    shares = np.maximum(1 - (errors / spreads) ** 2, 0)
    # The slope is divided by r, which leaves it too high by order 1 / n. This term about cancels the excess. It would
    # shift x_sd by order 1 / √n sds, so it fades with few points.
    corrections = 36 * shares**4 * (1 - shares) * points / (points + HALF_CORRECTION_POINTS)
    if count > 1:
        # A component's sd may be far below the spread of all x.
        return [_made(dist.Gamma, *each) for each in zip(2 + corrections / count, count / spreads, strict=True)]
    return [_made(dist.InverseGamma, 1, scale) for scale in spreads * (np.sqrt(shares) + corrections) + 1.5 * errors]


def _made(kind: type[dist.Distribution], *arguments: float) -> dist.Distribution:
    """NumPyro keeps NumPy's float64 as it is, unless it checks it."""
    return kind(*(np.asarray(each, np.float64) for each in arguments), validate_args=False)
