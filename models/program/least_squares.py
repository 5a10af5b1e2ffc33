"""A NumPyro model with Gaussian observed sites, as a problem of least squares."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.models.numerics import Array, Floats
from slopewise.models.program import sites
from slopewise.models.program.gaussian_sites import Gaussian
from slopewise.models.program.outline import Outline
from slopewise.models.program.sites import Call
from slopewise.models.residuals import Residuals
from slopewise.models.traced import Traced

# In sds: a simulated series is complete when no residual is further than this from its drawn value.
SERIES_TOLERANCE = 1e-9


def get_obstacle(outline: Outline) -> str:
    """Why the model is no problem of least squares, or nothing."""
    for name, site in outline.sites.items():
        if site.role == "discrete":
            return f"the site {name!r} is discrete, so there is no optimum to refit"
        if site.role == "factor":
            return f"the site {name!r} is a factor, or its obs depends on a parameter, so it has no data to perturb"
        if site.role == "observed" and not site.is_gaussian:
            form = f"{site.kind}, not Normal" if site.kind != "Normal" else "scaled, or wider than its observations"
            return f"the observed site {name!r} is {form}, so it has no error bars to perturb by"
    return "" if outline.shapes("observed") else "no site is observed"


def build_residuals(call: Call, outline: Outline, y: Floats, box: Floats) -> Residuals:
    function, colour, targets = _build_functions(call, outline)
    return Residuals.of(partial(function, y=y), partial(colour, y=y), targets, box, len(y))


class RecursiveResiduals(NamedTuple):
    """For a model in which observed values are also predictors. `function` and `colour` take those last, as y."""

    function: Traced
    colour: Traced
    targets: Floats
    box: Floats

    @classmethod
    def from_call(cls, call: Call, outline: Outline, y: Floats, box: Floats) -> RecursiveResiduals:
        function, colour, targets = _build_functions(call, outline)
        examples = np.zeros(box.shape[1]), targets, y
        return cls(Traced.of(function, *examples), Traced.of(colour, *examples), targets, box)

    def fix_predictors(self, y: Floats) -> Residuals:
        """The posterior conditions on the predictors, so resampling perturbs the targets alone."""
        return Residuals.of(
            lambda parameters, targets: self.function(parameters, targets, y),
            lambda parameters, z: self.colour(parameters, z, y),
            self.targets,
            self.box,
            len(y),
        )

    def link_predictors(self, y: Floats) -> Residuals:
        """The targets are the predictors too, so `colour` generates a whole series."""
        count, original = len(y), np.pad(y, (0, len(self.targets) - len(y)))

        def function(parameters: Array, targets: Array) -> tuple[Array, Array]:
            return self.function(parameters, targets, targets[:count])

        def colour(parameters: Array, change: Array) -> Array:
            expected = function(parameters, original)[0] - change

            # A value depends only on earlier ones, so iteration k makes at least the first k exact.
            def update_series(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                iteration, targets, _ = state
                error = function(parameters, targets)[0] - expected
                step = self.colour(parameters, error, targets[:count])
                return iteration + 1, targets + jnp.where(jnp.isfinite(step), step, 0), jnp.where(step, error, 0)

            def is_unfinished(state: tuple[Array, Array, Array]) -> Array:
                return (state[0] <= count) & ~(abs(state[2]) < SERIES_TOLERANCE).all()

            _, targets, error = jax.lax.while_loop(is_unfinished, update_series, (0, original, np.ones(len(original))))
            return jnp.where(jnp.isfinite(error), targets - original, jnp.nan)

        # The Jacobian differs between data sets, so no factorisation is shared even if each is linear.
        return replace(Residuals.of(function, colour, self.targets, self.box, count), is_linear=False)


def get_row_shapes(outline: Outline) -> sites.Shapes:
    """The sites that have rows: the observed ones, and then the Gaussian priors."""
    priors = {name: shape for name, shape in outline.shapes("latent").items() if outline.sites[name].is_gaussian}
    return {**outline.shapes("observed"), **priors}


def _build_functions(call: Call, outline: Outline) -> tuple[Callable[..., Any], Callable[..., Any], Floats]:
    """The `function` and `colour` of `Residuals`, each with a third argument y, and zeros for the targets."""
    shapes = get_row_shapes(outline)

    def gaussians(parameters: Array, flat: Array, y: Array) -> list[tuple[Any, Any, Array]]:
        trace = call.trace(outline.placing(parameters, y))
        return [(trace[name], Gaussian.of(trace[name]), part) for name, part in sites.split(flat, shapes).items()]

    def function(parameters: Array, targets: Array, y: Array) -> tuple[Array, Array]:
        rows = gaussians(parameters, targets, y)
        z = (
            row.whitened(row.mean - target - (0 if site["is_observed"] else site["value"]))
            for site, row, target in rows
        )
        return sites.joined(z), sites.joined(row.log_sd for _, row, _ in rows)

    def colour(parameters: Array, z: Array, y: Array) -> Array:
        return sites.joined(row.coloured(part) for _, row, part in gaussians(parameters, z, y))

    return function, colour, np.zeros(sum(map(prod, shapes.values())))
