"""A NumPyro model as the engines see it: a log density of one vector of parameters, within a box."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from slopewise.models.devices import map_rows
from slopewise.models.layout import Layout
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled
from slopewise.models.program import sites
from slopewise.models.program.data_reuse import find_data_reuse
from slopewise.models.program.least_squares import RecursiveResiduals, build_residuals, get_obstacle
from slopewise.models.program.outline import Outline
from slopewise.models.program.reachable_arrays import view_arrays
from slopewise.models.program.site_functions import SiteFunctions, map_draws
from slopewise.models.program.sites import Call
from slopewise.models.residuals import Residuals
from slopewise.models.seeds import resolve_seed, stream
from slopewise.models.traced import Code, Hidden, Traced

# A deterministic site of up to this many values is summarised and compared beside the latent ones.
MAX_LISTED = 20
PRIOR_DRAWS = 256


class Parts(NamedTuple):
    """`starts` are working parameters drawn from the priors. `residuals` is None where `obstacle` says why.

    `recursive` replaces `residuals` where the value of an observed site enters another's distribution. `cache` is
    shared by the copies that `with_y` makes.
    """

    call: Call
    outline: Outline
    layout: Layout
    starts: Floats
    box: Floats
    residuals: Residuals | None
    obstacle: str
    functions: SiteFunctions
    recursive: RecursiveResiduals | None
    cache: dict[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """`y` has every observed value in turn. `density` goes from the working parameters and y to the log posterior,
    and to the values that `names` stand for."""

    density: Traced
    y: Array
    hidden: Hidden[Parts] = field(repr=False)

    effects = None
    left_out = 0
    is_slight = False

    @classmethod
    def of(cls, call: Call, outline: Outline) -> Self:
        listed = {
            name: shape
            for name, shape in outline.shapes("deterministic").items()
            if 0 < prod(shape) <= MAX_LISTED and not (outline.sites[name].is_fixed or outline.shapes("discrete"))
        }
        layout = Layout.of_shapes({**outline.shapes("latent"), **listed})
        starts, box, y = outline.from_priors(stream(0, "starts"), PRIOR_DRAWS)

        def density(parameters: Array, y: Array) -> tuple[Array, Array]:
            value, trace = call.log_density(outline.placing(parameters, y), bool(outline.shapes("discrete")))
            return value + outline.log_jacobian(parameters, trace), sites.joined(
                trace[k]["value"] for k in layout.places
            )

        obstacle, functions = get_obstacle(outline), SiteFunctions.from_call(call, outline, y)
        is_recursive = not obstacle and functions.dependent_sites
        recursive = RecursiveResiduals.from_call(call, outline, y, box) if is_recursive else None
        residuals = None if obstacle or recursive else build_residuals(call, outline, y, box)
        parts = Parts(call, outline, layout, starts, box, residuals, obstacle, functions, recursive, {})
        return cls(Traced.of(density, starts[0], y), y, Hidden(parts))

    def __call__(self) -> Any:
        function, args, kwargs = view_arrays(tuple(self.parts.call))
        return function(*args, **kwargs)

    def log_posterior(self, parameters: Array) -> Array:
        return self.density(parameters, self.y)[0]

    def report(self, parameters: Floats) -> Floats:
        """The values of `names`, for rows of working parameters."""
        return map_rows(_report, (self,), parameters, self.chunk)

    @property
    def parts(self) -> Parts:
        return self.hidden.value

    @property
    def layout(self) -> Layout:
        return self.parts.layout

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @cached_property
    def judged(self) -> Layout:
        """The latent sites."""
        return Layout.of_shapes(self.parts.outline.shapes("latent"))

    @property
    def points(self) -> int:
        return len(self.y)

    @property
    def observed(self) -> dict[str, Array]:
        return self.parts.outline.observations(self.y)

    @property
    def plain(self) -> Self:
        return self

    @property
    def padded(self) -> Self:
        """Its rows are not known, so none can be added."""
        return self

    @property
    def code(self) -> Code:
        return self.density.code

    @property
    def data_arrays(self) -> list[Array]:
        """The arrays that distinguish this data set from another."""
        return [self.y, *self.density.numeric_constants]

    @property
    def factorises(self) -> bool:
        return self.code.factorises

    @property
    def chunk(self) -> int:
        return 1 if self.factorises else chunk_rows(self.points)

    @property
    def box(self) -> Floats:
        return self.parts.box

    @cached_property
    def ranges(self) -> Floats:
        """The bounds of each of `names`, shape (names, 2). Only those of a box are known."""
        found, outline = np.tile([-np.inf, np.inf], (len(self.names), 1)), self.parts.outline
        for name, ends in sites.split(self.box, outline.working).items():
            if name in outline.boxed:
                found[self.layout.places[name]] = ends.reshape(2, -1).T
        return found

    @property
    def is_proper(self) -> Array:
        outline = self.parts.outline
        return outline.each_working(lambda name: outline.sites[name].kind != "ImproperUniform")

    @property
    def ignored_priors(self) -> dict[str, str]:
        return self.parts.outline.ignored

    @property
    def is_shaped(self) -> Array:
        """Which working parameters have one of those."""
        return self.parts.outline.each_working(self.ignored_priors.__contains__)

    @property
    def working_names(self) -> tuple[str, ...]:
        return Layout.of_shapes(self.parts.outline.working).names

    @property
    def is_hierarchical(self) -> bool:
        """Whether one prior depends on another's value."""
        return not all(self.parts.outline.sites[name].is_fixed for name in self.parts.outline.working)

    @property
    def has_linear_mean(self) -> bool:
        return self.residuals is not None and self.residuals.is_linear

    @property
    def is_multiplicative(self) -> Array:
        return (np.isfinite(self.box).sum(axis=0) == 1) & (not self.has_linear_mean)

    @property
    def start(self) -> Floats:
        return np.median(self.parts.starts, axis=0)

    def prior_starts(self, rng: np.random.Generator, count: int) -> Floats:
        """Each parameter's own, filled in between the draws that were made."""
        shares = np.linspace(0, 1, PRIOR_DRAWS)
        return np.column_stack([np.interp(rng.random(count), shares, np.sort(each)) for each in self.parts.starts.T])

    def draw_priors(self, rng: np.random.Generator, count: int) -> Floats:
        return self.report(self.parts.outline.from_priors(rng, count)[0])

    @cached_property
    def residuals(self) -> Residuals | None:
        found = self.parts.recursive.fix_predictors(self.y) if self.parts.recursive else self.parts.residuals
        return found and replace(found, targets=np.pad(self.y, (0, len(found.targets) - self.points)))

    def targets_for(self, ys: Floats) -> Floats:
        assert self.residuals is not None
        return np.pad(ys, ((0, 0), (0, len(self.residuals.targets) - self.points)))

    def with_y(self, y: Floats) -> Self:
        return replace(self, y=y)

    def prepare_for_new_data(self, action: str) -> Self:
        """This model, with `residuals` that take their targets as a new data set: lagged values follow them."""
        self.check_data_replaceable(action)
        if self.parts.recursive is None:
            return self
        parts = self.parts._replace(residuals=self.parts.recursive.link_predictors(self.y), recursive=None)
        return replace(self, hidden=Hidden(parts))

    def check_data_replaceable(self, action: str) -> None:
        """Refuse `action` if new values at the observed sites would leave some of the old data in the model."""
        parts = self.parts
        if "data_reuse" not in parts.cache:
            parts.functions.check_unchanged(action)
            row = self.report(parts.starts[:1])[0, : len(self.judged.names)]
            parts.cache["data_reuse"] = find_data_reuse(parts.call, parts.outline, parts.functions, row)
        if reason := parts.cache["data_reuse"]:
            raise ValueError(
                f"{action} needs to replace the observed data, but {reason}, so the old data would stay in the model. "
                "Write an autoregression with numpyro.contrib.control_flow.scan, carrying the value that "
                "numpyro.sample returns. Compute anything that should stay fixed outside the model, and pass it in."
            )

    def log_likelihood(self, **parameters: ArrayLike) -> Floats:
        """Of the observed sites, with the parameters' broadcast shape."""
        return self.pointwise_log_likelihood(**parameters).sum(axis=-1)

    def pointwise_log_likelihood(self, **parameters: ArrayLike) -> Floats:
        """The terms of each observed site in turn, along a last axis. A multivariate site has one for each vector."""
        if not self.parts.outline.shapes("observed"):
            raise ValueError("This model has no observed site, so it has no pointwise log-likelihood.")
        terms = self.compute_log_terms(parameters, "observed")
        return _concatenate_sites(terms, self._get_rows(parameters)[1])

    def compute_log_terms(self, parameters: Mapping[str, ArrayLike], *roles: str) -> dict[str, Floats]:
        """The log density of each site with one of these roles: the parameters' shape, then the site's batch shape."""
        if discrete := list(self.parts.outline.shapes("discrete")):
            raise ValueError(f"The likelihood depends on the discrete site {discrete[0]!r}, which has no draws.")
        rows, shape = self._get_rows(parameters)
        terms = self._evaluate("log_density", tuple(self.parts.outline.shapes(*roles)), rows)
        return {name: values.reshape(shape + values.shape[1:]) for name, values in terms.items()}

    def simulate(self, seed: int | None = None, **parameters: ArrayLike) -> Floats:
        """New values of each observed site in turn, along a last axis."""
        self.check_data_replaceable("simulate")
        return _concatenate_sites(self.draw_observed(parameters, resolve_seed(seed)), self._get_rows(parameters)[1])

    def draw_observed(self, parameters: Mapping[str, ArrayLike], seed: int) -> dict[str, Array]:
        """As NumPyro's `Predictive` does: data that the model reads outside its observed sites stay as they are."""
        if not (observed := self.parts.outline.shapes("observed")):
            raise ValueError("This model has no observed site to simulate. A factor has no sampler.")
        rows, shape = self._get_rows(parameters)
        keys = _draw_keys(seed, "simulate", len(rows))
        draws = map_draws(self.parts.functions.get_simulator(), "value", tuple(observed), rows, keys, self.chunk)
        return {name: values.reshape(shape + observed[name]) for name, values in draws.items()}

    def predictions(self, call: Call | None, rows: Floats, seed: int) -> dict[str, Array]:
        """Every site but the latent ones, for rows of their values. Without `call`, for the model's own arguments."""
        simulator = self.parts.functions.get_simulator(call)
        return map_draws(simulator, "value", None, rows, _draw_keys(seed, "predict", len(rows)), self.chunk)

    def derived(self, rows: Floats, name: str) -> Array:
        """A deterministic site, for rows of the latent values."""
        return self._evaluate("value", (name,), rows)[name]

    def _evaluate(self, field: str, names: tuple[str, ...], rows: Floats) -> dict[str, Array]:
        return map_draws(self.parts.functions.evaluator, field, names, rows, None, self.chunk, self.y)

    def _get_rows(self, parameters: Mapping[str, ArrayLike]) -> tuple[Floats, tuple[int, ...]]:
        """Deterministic sites among the parameters are passed over, so that `**fit` works."""
        derived = self.parts.outline.shapes("deterministic")
        return self.judged.rows({key: each for key, each in parameters.items() if key not in derived})


def _draw_keys(seed: int, purpose: str, count: int) -> Array:
    return stream(seed, purpose).integers(2**32, size=(count, 2), dtype=np.uint32)


def _concatenate_sites(values: Mapping[str, Array], shape: tuple[int, ...]) -> Floats:
    return np.concatenate([each.reshape(*shape, -1) for each in values.values()], axis=-1, dtype=float)


@compiled
def _report(program: Program, parameters: Array) -> Array:
    return jax.vmap(lambda row: program.density(row, program.y)[1])(parameters)
