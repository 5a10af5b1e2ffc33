"""The prior of one number: a density, cut to a range."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from slopewise.models.devices import map_rows
from slopewise.models.numerics import Array, Floats, compiled
from slopewise.models.support import support

type Side = Literal["free", "lower", "upper"]

TRUNCATED = (
    dist.LeftTruncatedDistribution,
    dist.RightTruncatedDistribution,
    dist.TwoSidedTruncatedDistribution,
)
# Some distributions have no sampler, and some need TensorFlow for theirs.
_CANNOT_SAMPLE = (NotImplementedError, ImportError)
MODE_SCAN_SIZE, MAX_MODES = 2**16, 100


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Prior:
    """One parameter's prior. No `density` means flat, and no `lower` or `upper` means no bound."""

    name: str = field(metadata={"static": True})
    density: dist.Distribution | None = None
    lower: Array | None = None
    upper: Array | None = None

    @classmethod
    def of(cls, name: str, density: dist.Distribution) -> Self:
        """The prior that a scalar NumPyro distribution describes, with its support as the bounds."""
        lower, upper = map(_end, support(density))
        density = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), density)
        flat = isinstance(density, dist.Uniform | dist.ImproperUniform)
        return cls(name, None if flat else density, lower, upper)

    def sample(self) -> Array:
        """The NumPyro sample site. The density is a factor, so that any density can be cut to any range."""
        value = numpyro.sample(self.name, self._over_range())
        if self.density is not None:
            numpyro.factor(f"{self.name}_prior", self.density.log_prob(value))
        return value

    def _over_range(self) -> dist.Distribution:
        if self.lower is not None and self.upper is not None:
            return dist.Uniform(self.lower, self.upper)
        if self.lower is not None:
            return dist.ImproperUniform(constraints.greater_than_eq(self.lower), (), ())
        if self.upper is not None:
            return dist.ImproperUniform(constraints.less_than_eq(self.upper), (), ())
        return dist.ImproperUniform(constraints.real, (), ())

    @property
    def labels(self) -> None:
        """A scalar has no elements to label."""

    @property
    def elements(self) -> tuple[Self]:
        return (self,)

    def with_elements(self, elements: Sequence[Self]) -> Self:
        return elements[0]

    def flat(self) -> Self:
        return replace(self, density=None)

    def within(self, lower: float, upper: float) -> Self:
        """The same prior, cut to this range too."""
        lower, upper = max(lower, self.bounds[0]), min(upper, self.bounds[1])
        return replace(self, lower=_end(lower), upper=_end(upper))

    def nonnegative(self) -> Self:
        """The same prior, cut off below zero."""
        # Written for NumPy numbers and JAX tracers alike.
        return replace(self, lower=np.float64(0) if self.lower is None else (self.lower + abs(self.lower)) / 2)

    @property
    def bounds(self) -> tuple[float, float]:
        """The allowed range, with infinities for open ends."""
        return (
            -np.inf if self.lower is None else float(self.lower),
            np.inf if self.upper is None else float(self.upper),
        )

    @property
    def sides(self) -> tuple[Side, ...]:
        lower: tuple[Side, ...] = () if self.lower is None else ("lower",)
        upper: tuple[Side, ...] = () if self.upper is None else ("upper",)
        return ("free", *lower, *upper)

    @cached_property
    def key(self) -> Hashable:
        """Equal for equal priors."""
        leaves, structure = jax.tree.flatten(self)
        return structure, *(np.asarray(leaf).tobytes() for leaf in leaves)

    @property
    def is_proper(self) -> bool:
        return self.density is not None or (self.lower is not None and self.upper is not None)

    @property
    def is_conjugate(self) -> bool:
        """Whether it is flat or Gaussian within its range, so that least squares can express it."""
        return self._uncut is None or isinstance(self._uncut, dist.Normal | dist.HalfNormal)

    @property
    def gaussian(self) -> tuple[float, float] | None:
        """The mean and sd before any cut, if the density is Gaussian within its range."""
        if self._uncut is None or not self.is_conjugate:
            return None
        return float(getattr(self._uncut, "loc", 0.0)), float(self._uncut.scale)

    @property
    def _uncut(self) -> dist.Distribution | None:
        return self.density.base_dist if isinstance(self.density, TRUNCATED) else self.density

    def log_density(self, values: Floats) -> Floats:
        """The log density within the range, up to a constant."""
        if self.density is None:
            return np.zeros_like(values)
        return map_rows(_log_prob, (self.density,), values.ravel(), 2048).reshape(values.shape)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        """Independent draws from a proper prior, within its range."""
        lower, upper = self.bounds
        if self.density is None:
            return rng.uniform(lower, upper, size)
        if self.gaussian is not None:
            from scipy.stats import truncnorm

            mean, sd = self.gaussian
            return truncnorm.rvs((lower - mean) / sd, (upper - mean) / sd, mean, sd, size=size, random_state=rng)
        values = np.empty(0)
        for _ in range(size):
            try:
                more = _sample(self.density, rng.integers(2**31))
            except _CANNOT_SAMPLE as error:
                raise ValueError(f"NumPyro can't draw from the prior for {self.name}: {error}") from None
            values = np.append(values, more[(lower <= more) & (more <= upper)])
            if len(values) >= size:
                return values[:size]
        raise ValueError(f"The prior for {self.name} has too little mass in its allowed range to draw from.")

    def landmarks(self) -> Floats:
        """Sorted values that show where the density has its mass; none if it can't say."""
        try:
            values = np.empty(0) if self.density is None else np.unique(_sample(self.density, np.int64(0)))
        except _CANNOT_SAMPLE:
            values = np.empty(0)
        lower, upper = self.bounds
        return values[(lower < values) & (values < upper)]

    @cached_property
    def mode_landmarks(self) -> Floats:
        """Values on and beside each local maximum of a mixture or a user's own density, whatever its mass.

        The density is scanned at draws from every component and on a geometric grid. NumPyro's other families have
        one mode, which `landmarks` shows.
        """
        if self.density is None or not _may_be_multimodal(self.density):
            return np.empty(0)
        from scipy.ndimage import maximum_filter1d

        lower, upper = self.bounds
        values = (0 if self.lower is None else lower) + np.geomspace(1e-12, 1e12, MODE_SCAN_SIZE)
        with suppress(*_CANNOT_SAMPLE):
            values = np.union1d(values, _sample_components(self.density))
        values = values[(lower < values) & (values < upper)]
        heights = np.fmax(self.log_density(values), -1e300)
        rises = np.diff(heights)
        modes = 1 + np.flatnonzero((rises[:-1] > 1e-9) & (rises[1:] <= 1e-9))
        # On a slope, two values that nearly coincide pass that test too.
        modes = modes[heights[modes] >= maximum_filter1d(heights, 17)[modes] - 1e-9]
        modes = modes[np.argsort(-heights[modes])[:MAX_MODES]]
        return values[np.unique(np.clip(modes[:, None] + [-512, -64, -8, -1, 0, 1, 8, 64, 512], 0, len(values) - 1))]


def _may_be_multimodal(density: dist.Distribution) -> bool:
    parts = [density, *getattr(density, "transforms", ())]
    if any(not type(part).__module__.startswith("numpyro.") for part in parts) or hasattr(
        density, "mixing_distribution"
    ):
        return True
    return hasattr(density, "base_dist") and _may_be_multimodal(density.base_dist)


def _end(value: float) -> np.float64 | None:
    return None if np.isinf(value) else np.float64(value)


@compiled
def _log_prob(density: dist.Distribution, values: Array) -> Array:
    return density.log_prob(values)


@compiled
def _sample(density: dist.Distribution, seed: Array) -> Array:
    return density.sample(jax.random.key(seed), (120,))


@compiled
def _sample_components(density: dist.Distribution) -> Array:
    """Draws with equal weights on the components of every mixture, so that the lightest is drawn too."""

    def is_weights(node: object) -> bool:
        return isinstance(node, dist.CategoricalProbs | dist.CategoricalLogits)

    def equalize_weights(node: Array) -> Array:
        return dist.CategoricalLogits(jax.numpy.zeros_like(node.probs)) if is_weights(node) else node

    return jax.tree.map(equalize_weights, density, is_leaf=is_weights).sample(jax.random.key(0), (MODE_SCAN_SIZE,))
