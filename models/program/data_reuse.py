"""Whether a model reads its data outside its observed sites: as a lagged predictor, or through y.mean().

NumPy operations leave no trace in JAX, so this is a perturbation test. Each array that the model can reach is changed,
and the model is run again. An element that moves both an observation and a distribution is reused.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.models.numerics import Array, Floats, float64
from slopewise.models.program import sites
from slopewise.models.program.outline import Outline
from slopewise.models.program.reachable_arrays import map_arrays
from slopewise.models.program.site_functions import SiteFunctions, are_equal, call_traced, evaluate_sites
from slopewise.models.program.sites import Call
from slopewise.models.traced import Traced

# Of one array. If its observed elements can't be separated from the others in this many, it counts as reused.
MAX_BISECTIONS = 40
# A column is taken for a lagged copy only if a chance match is less probable than this.
MAX_MATCH_PROBABILITY = 1e-6

type Effects = tuple[set[str], set[str]]


def find_data_reuse(call: Call, outline: Outline, functions: SiteFunctions, row: Floats) -> str:
    """The cause, or nothing. `row` has latent values at which to run the model."""
    for name in functions.dependent_sites:
        if outline.sites[name].role in ("latent", "factor"):
            return f"the site {name!r} depends on the value of an observed site"
    arrays: dict[int, Array] = {}
    map_arrays(arrays.__setitem__, call)
    observed = outline.observations(functions.y)
    for name, values in observed.items():
        if lag := next(filter(None, (_find_lag(values, array) for array in arrays.values())), 0):
            return f"one of its arrays holds the values of the site {name!r} shifted by {lag}, as a lagged predictor"
    is_binary = any(np.isin(values, (0, 1)).all() for values in observed.values())
    baseline = _run_model(call, outline, row, functions.y)

    def measure_effects(index: int, block: Array) -> Effects:
        """The sites whose observations move, and those whose distributions do, when these elements change."""
        effects: Effects = set(), set()
        for replacement in _perturb_block(arrays[index], block):
            try:
                with float64():
                    perturbed = map_arrays(lambda k, _, new=replacement: new if k == index else None, call)  # type: ignore[misc]
                result = _run_model(perturbed, outline, row, functions.y)
            except Exception:  # the model rejects these values
                continue
            # An array that changes the shapes selects rows, and holds no data.
            if jax.tree.map(np.shape, result) == jax.tree.map(np.shape, baseline):
                for names, old, new in zip(effects, baseline, result, strict=True):
                    names.update(name for name in old if not are_equal(old[name], new[name]))
        return effects

    for index, array in arrays.items():
        # A boolean array is a mask, unless it could be the data.
        if (array.dtype != bool or is_binary) and (effects := _bisect(partial(measure_effects, index), array.shape)):
            return f"the data of the site {min(effects[0])!r} also enter the distribution of {min(effects[1])!r}"
    return ""


def _run_model(call: Call, outline: Outline, row: Floats, y: Floats) -> tuple[dict[str, Any], dict[str, Any]]:
    """The observations that `call` gives, and what each sample site is when `y` replaces them."""

    def run(row: Array, y: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        given, replaced = (evaluate_sites(call, outline, row, each) for each in (None, y))
        samples = {name: site for name, site in replaced.items() if site["type"] == "sample"}
        return (
            {name: jnp.asarray(given[name]["value"]) for name in outline.shapes("observed")},
            {name: [*sites.get_inputs(site), jnp.asarray(site["value"])] for name, site in samples.items()},
        )

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return call_traced(Traced.of(run, row, y), row, y)


def _perturb_block(array: Array, block: Array) -> list[Array]:
    """Copies with the block at its least and at its greatest value, which keep counts and categories valid."""
    values = array[is_changed := block & np.isfinite(array)]
    if len(levels := np.unique(values)) < 2:
        levels = np.unique(array[np.isfinite(array)])
    if len(levels) == 1:
        levels = np.array([levels[0] + 1 if array.dtype != bool else ~levels[0]], array.dtype)
    return [np.where(is_changed, level, array) for level in {*levels[:1], *levels[-1:]} if (values != level).any()]


def _bisect(measure_effects: Callable[[Array], Effects], shape: tuple[int, ...]) -> Effects | None:
    """The effects of a reused block, if there is one.

    A table's x column, or a series' initial value, moves a distribution but no observation. So a block that moves
    both is halved, along its shortest axis, until the two effects come apart.
    """
    whole = np.ones(shape, bool)
    pending = [(whole, measure_effects(whole))]
    for _ in range(MAX_BISECTIONS):
        if not (pending := [(block, effects) for block, effects in pending if all(effects)]):
            return None
        block, effects = pending.pop()
        if block.sum() == 1:
            return effects
        ranges = [np.unique(indices) for indices in np.nonzero(block)]
        axis = min((k for k in range(len(shape)) if len(ranges[k]) > 1), key=lambda k: len(ranges[k]))
        is_first = np.indices(shape, sparse=True)[axis] < ranges[axis][len(ranges[axis]) // 2]
        halves = [(half, measure_effects(half)) for half in (block & is_first, block & ~is_first)]
        if not any(moved for _, (_, moved) in halves):  # a statistic, such as a median, that only the whole block moves
            return effects
        pending += halves
    return effects


def _find_lag(values: Array, array: Array) -> int:
    """A shift at which a column of `array` repeats the observed series, as x = y[:-1] does for obs = y[1:]. Or 0."""
    for axis, length in enumerate(values.shape):
        series = np.moveaxis(values, axis, -1).reshape(-1, length)[0].astype(float)
        if length < 4 or np.allclose(np.diff(series, 2), 0, atol=1e-9 * np.ptp(series)):  # a grid matches any grid
            continue
        counts = np.unique(series, return_counts=True)[1]
        coincidence = (counts * (counts - 1)).sum() / (length * (length - 1))
        for array_axis in np.flatnonzero(np.equal(array.shape, length)):
            columns = np.moveaxis(array, array_axis, -1).reshape(-1, length)
            # The series itself matches at its own period, if it has one.
            columns = columns[(columns != series).any(axis=1)]
            for row, lag in np.argwhere(columns[:, 1 : length // 2 + 1] == series[0]) + np.array([0, 1]):
                is_improbable = coincidence ** (length - lag) * columns.size < MAX_MATCH_PROBABILITY
                if is_improbable and np.array_equal(columns[row, lag:], series[:-lag], equal_nan=True):
                    return int(lag)
    return 0
