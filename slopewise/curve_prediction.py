"""A fitted curve at new x.

The function is traced when the model is made, with x as an argument, so no later change to a variable that it uses
can reach a prediction. Whatever it computes from all the x together, such as `x.mean()`, keeps its fitted value.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from slopewise.models.curve import CurveData
from slopewise.models.devices import map_rows
from slopewise.models.jaxpr import bind_equation
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled, filled
from slopewise.models.traced import Traced

# Two evaluations are the same curve if they differ by less than this share of the error bar, or of the range of y.
ERROR_TOLERANCE, RANGE_TOLERANCE = 0.02, 1e-5
CHECKED_DRAW_COUNT = 4


class UndefinedPredictionError(ValueError):
    """The fitted function has values only at the fitted x."""


def predict_curve(
    data: CurveData,
    fitted_x: Floats,
    recorded: Traced | None,
    trace_at: Callable[[Floats], CurveData],
    x: Floats,
    coefficients: Floats,
) -> Floats:
    """The curve at `x` for each row of `coefficients`, shape (draws, len(x)).

    `recorded` takes the parameters and x. `trace_at` calls the user's function again, for those that `recorded` can't
    serve: ones that need concrete x, or that couple their rows, as an ODE solver does.
    """
    if np.array_equal(x, fitted_x):
        return data.means(coefficients)
    checked = coefficients[:: -(-len(coefficients) // CHECKED_DRAW_COUNT)]
    expected = data.means(checked)
    tolerance = np.maximum(ERROR_TOLERANCE * data.noise.sd, RANGE_TOLERANCE * np.ptp(data.y))
    if recorded is not None:
        # A pointwise function gives each row the same value whatever rows accompany it.
        count = len(fitted_x)
        rows = np.append(np.random.default_rng(0).integers(count, size=count), np.repeat([0, count // 2], count))
        resampled = _evaluate_recorded(recorded, fitted_x, fitted_x[rows], checked)
        if np.isclose(resampled, expected[:, rows], 1e-9, 1e-6 * tolerance[rows], equal_nan=True).all():
            return _evaluate_recorded(recorded, fitted_x, x, coefficients)
    # Evaluated together with the fitted x, the function must still give the fitted values there.
    union, inverse = np.unique(np.concatenate([fitted_x, x]), axis=0, return_inverse=True)
    try:
        joint = trace_at(union)
        actual = joint.means(checked)[:, inverse[: len(fitted_x)]]
    except (TypeError, ValueError) as error:
        raise UndefinedPredictionError(f"f can't be evaluated at other x than those fitted: {error}") from error
    if not np.isclose(actual, expected, 0, tolerance, equal_nan=True).all():
        raise UndefinedPredictionError(
            "With these x, f no longer gives the curve that was fitted. Either its value at one x depends on the "
            "others, as with a convolution or a cumulative sum, or a variable that it uses has changed since the fit. "
            "Predict at the fitted x, or write f with jax.numpy so that each value depends on its own x alone."
        )
    return joint.means(coefficients)[:, inverse[len(fitted_x) :]]


def _evaluate_recorded(recorded: Traced, fitted_x: Floats, x: Floats, coefficients: Floats) -> Floats:
    """In blocks of as many rows as were fitted, which is the shape that was traced."""
    count, size = len(fitted_x), 1 if recorded.code.factorises else chunk_rows(len(fitted_x))
    values = np.empty((len(coefficients), len(x)))
    for first in range(0, len(x), count):
        block = x[first : first + count]
        found = map_rows(_evaluate_block, (recorded, fitted_x, filled(block, count)), coefficients, size)
        values[:, first : first + count] = found[:, : len(block)]
    return values


@compiled
def _evaluate_block(recorded: Traced, fitted_x: Array, x: Array, coefficients: Array) -> Array:
    def evaluate(parameters: Array) -> Array:
        fitted_outputs: list[list[Array]] = []

        def record(equation: Any, inputs: list[Array]) -> list[Array]:
            fitted_outputs.append(bind_equation(equation, inputs))
            return fitted_outputs[-1]

        def replay(equation: Any, inputs: list[Array]) -> list[Array]:
            """A value with no axis over the rows summarises them, and keeps its fitted value."""
            pairs = zip(bind_equation(equation, inputs), fitted_outputs.pop(0), strict=True)
            return [new if len(x) in np.shape(new) else fitted for new, fitted in pairs]

        recorded.evaluate(record, parameters, fitted_x)
        return recorded.evaluate(replay, parameters, x)

    return jax.vmap(evaluate)(coefficients)
