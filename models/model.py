"""A NumPyro model bound to its data."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from numpyro.infer.util import log_density

from slopewise.models.blas import FEW_POINTS
from slopewise.models.data import Data
from slopewise.models.effects import Effects
from slopewise.models.effects.likelihood import IntegratedLikelihood
from slopewise.models.effects.parameters import RANGES
from slopewise.models.effects.simulation import Replicas
from slopewise.models.gaussian_likelihood import GaussianLikelihood
from slopewise.models.intrinsic_scatter import intrinsic_scatter
from slopewise.models.layout import Layout
from slopewise.models.noise import CorrelatedNoise, IndependentNoise, Noise, root_of
from slopewise.models.nonnegative_line import nonnegative_line
from slopewise.models.numerics import FEW, Array, Floats, chunk_rows, namespace
from slopewise.models.padding import padded
from slopewise.models.priors import Priors
from slopewise.models.scaling_relation import scaling_relation
from slopewise.models.seeds import resolve_seed, stream
from slopewise.models.straight_line import straight_line
from slopewise.models.threads import handlers_lock


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Data and assumptions. Calling it runs the NumPyro model, so `MCMC(NUTS(model))` works.

    `kept` marks which of the user's rows are in `data`: those with a missing value are not. With `effects`, the
    noise in `data` is only each y's mean error bar.
    """

    data: Data
    stated_priors: Priors
    kept: Array
    nonneg: bool = field(default=False, metadata={"static": True})
    effects: Effects | None = field(default=None, kw_only=True)

    def __call__(self) -> None:
        relation = straight_line if self.stated_priors.scatter is None else intrinsic_scatter
        if self.effects is not None:
            relation = partial(scaling_relation, effects=self.effects)
        if self.nonneg:
            nonnegative_line(self.data, self.stated_priors, relation)
        else:
            relation(self.data, self.stated_priors)

    def log_posterior(self, values: Array) -> Array:
        """The NumPyro model's own log density, at one value for each of its names. For compiled code."""
        with handlers_lock:
            return log_density(self, (), {}, self.layout.split(values))[0]

    @property
    def priors(self) -> Priors:
        """The priors in force: as stated, and cut by `nonneg`."""
        return self.stated_priors.nonnegative if self.nonneg else self.stated_priors

    @property
    def layout(self) -> Layout:
        return self.stated_priors.layout

    @property
    def names(self) -> tuple[str, ...]:
        """Each scalar and each element of a vector, in the order of every table and matrix."""
        return self.layout.names

    @property
    def judged(self) -> Layout:
        """The coefficients and the scatter, which a calibration tests."""
        return self.plain.layout

    @property
    def ranges(self) -> Floats:
        """The bounds of each of `names`, shape (names, 2)."""
        return self.priors.ranges

    @property
    def box(self) -> Floats:
        return self.ranges.T

    @property
    def is_proper(self) -> Array:
        """Of each parameter's prior."""
        return np.array([prior.is_proper for prior in self.priors.all])

    @property
    def ignored_priors(self) -> dict[str, str]:
        """The kind of each coefficient's prior whose shape least squares can't express."""
        return {prior.name: type(prior.density).__name__ for prior in self.priors.not_conjugate}

    def draw_priors(self, rng: np.random.Generator, count: int) -> Floats:
        return self.priors.draw(rng, count)

    @property
    def y(self) -> Floats:
        return self.data.y

    @property
    def data_arrays(self) -> list[Array]:
        """The arrays that distinguish this data set from another."""
        effects = self.effects
        measured = () if effects is None else (effects.errors.minus, effects.errors.plus, effects.sides)
        return [self.data.design, self.data.y, self.data.noise.sd, *(each for each in measured if each is not None)]

    @property
    def factorises(self) -> bool:
        """Whether the mean calls LAPACK."""
        return False

    @property
    def is_slight(self) -> bool:
        """Whether it is too small for BLAS to start threads."""
        points, width = self.data.design.shape
        return points <= FEW_POINTS and 0 < width <= FEW and self.effects is None and not self.is_correlated

    @property
    def chunk(self) -> int:
        """How many rows of parameters to evaluate at once."""
        if self.factorises:
            return 1
        return chunk_rows(self.points) if self.effects is None else self.integrated.chunk

    @property
    def points(self) -> int:
        """How many rows are fitted."""
        return len(self.data.y)

    @property
    def left_out(self) -> int:
        """How many rows were left out for a missing value."""
        return len(self.kept) - self.points

    @property
    def cov(self) -> Floats | None:
        """The covariance of y, if it ties the points together."""
        if self.effects is not None:
            return self.effects.cov
        return self.data.noise.cov if isinstance(self.data.noise, CorrelatedNoise) else None

    @property
    def is_correlated(self) -> bool:
        return self.cov is not None

    @property
    def independent(self) -> Self:
        """The same posterior, from combinations of the data whose errors are independent. Not for effects."""
        return replace(self, data=self.data.independent) if self.is_correlated else self

    @property
    def padded(self) -> Model:
        """The same posterior for compiled code, with nothing else whose length is the number of points."""
        data, effects = padded(self.data, self.effects)
        return Model(data, self.stated_priors, None, self.nonneg, effects=effects)

    @property
    def plain(self) -> Self:
        """What least squares makes of the data: exact x, symmetric errors, no outliers, and the limits left out."""
        # A model that cached itself would be a cycle, and would hold its arrays until the next collection.
        return self if self.effects is None else self._without_effects

    @cached_property
    def _without_effects(self) -> Self:
        assert self.effects is not None
        rows, kept = np.flatnonzero(self.effects.is_detected), self.kept.copy()
        kept[kept] = self.effects.is_detected
        noise: Noise = IndependentNoise(self.data.noise.sd[rows])
        if self.effects.cov is not None and len(rows):
            cov = self.effects.cov[np.ix_(rows, rows)]
            noise = CorrelatedNoise.of(cov, root_of(cov), self.priors.scatter is not None)
        data = self.data.take(rows, noise)
        return replace(self, data=data, stated_priors=replace(self.stated_priors, nuisance=()), kept=kept, effects=None)

    @property
    def likelihood(self) -> GaussianLikelihood | IntegratedLikelihood:
        return GaussianLikelihood(self.data) if self.effects is None else self.integrated

    @property
    def integrated(self) -> IntegratedLikelihood:
        assert self.effects is not None
        return IntegratedLikelihood(self.data, self.effects, self.stated_priors)

    def design_rounding(self) -> Floats | None:
        """What float64 dropped from the design, where that is known."""
        return None

    def with_y(self, y: Floats) -> Self:
        """The same model for other measurements at the fitted rows. They are not checked."""
        return replace(self, data=replace(self.data, y=y))

    def with_replica(self, replica: Replicas) -> Self:
        """The same model for one other set of measurements, which are not checked."""
        assert self.effects is not None
        design = namespace(replica.y).hstack([replica.x, self.data.design[:, replica.x.shape[1] :]])
        data = replace(self.data, design=design, y=replica.y)
        return replace(self, data=data, effects=replace(self.effects, sides=replica.sides))

    def log_likelihood(self, **parameters: ArrayLike) -> Floats:
        """The log-likelihood of all the data, with the parameters' broadcast shape.

        A vector's elements lie along its last axis. Priors and bounds play no part, but an impossible value, such as
        a negative scatter, has likelihood zero.
        """
        return self._evaluate(self.likelihood.total, parameters)

    def pointwise_log_likelihood(self, **parameters: ArrayLike) -> Floats:
        """Each point's log-likelihood given all the others: shape (n,), after the parameters' broadcast shape."""
        return self._evaluate(self.likelihood.pointwise, parameters)

    def _stack_parameters(self, parameters: dict[str, ArrayLike]) -> tuple[Floats, tuple[int, ...]]:
        return self.layout.rows(parameters)

    def _evaluate(self, function: Callable[[Floats], Floats], parameters: dict[str, ArrayLike]) -> Floats:
        rows, shape = self._stack_parameters(parameters)
        values = function(rows)
        values[self._is_impossible(rows).any(axis=1)] = -np.inf
        return values.reshape(shape + values.shape[1:])[()]

    def simulate(self, seed: int | None = None, **parameters: ArrayLike) -> Floats:
        """A new y at the fitted rows, given their measured x: shape (n,), after the parameters' broadcast shape."""
        rows, shape = self._stack_parameters(parameters)
        if (is_bad := (self._is_impossible(rows) | ~np.isfinite(rows)).any(axis=0)).any():
            raise ValueError(
                f"simulate needs finite parameters within their ranges, such as a scatter of zero or more. "
                f"The {self.names[is_bad.argmax()]} is not."
            )
        return self.likelihood.simulate(rows, stream(resolve_seed(seed), "simulate")).reshape(*shape, self.points)

    def _is_impossible(self, rows: Floats) -> Array:
        found = np.zeros(rows.shape, bool)
        for name, place in self.layout.places.items():
            if name in RANGES and any(site.name == name for site in self.priors.others):
                found[:, place] = (rows[:, place] < RANGES[name][0]) | (rows[:, place] > RANGES[name][1])
        return found
