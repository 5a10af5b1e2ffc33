"""The scatter of greatest likelihood, with the coefficients at their best for each scatter.

With unequal errors this profile can have several peaks, one of them at zero. So the search marches up
through the variance, brackets every peak, polishes each, and keeps the highest.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.models.numerics import Array, namespace

TOLERANCE = 1e-13
MAX_STEPS = 100
# Each step of the march multiplies the least variance by this.
GROWTH = 1.5


class Point(NamedTuple):
    """The profile at one variance.

    `step` is Fisher scoring's step. It has the sign of the profile's slope, and with equal errors it is
    linear in the variance. `ceiling` bounds the profile at this and every larger variance.
    """

    variance: Array
    step: Array
    height: Array
    ceiling: Array


def best_scatter(problem: LeastSquares, residuals_at: Callable[[Array], Array], counts: Array = 1) -> Array:
    """The maximum-likelihood scatter. It equals its bound where that is the maximum.

    `residuals_at` solves for the coefficients at a scatter, and `counts` says how often each row is taken.
    In compiled code there is one y. In NumPy there is a batch, along the first axis.
    """
    with np.errstate(all="ignore"):  # a search that has ended is still stepped with its batch, and the step dropped
        return _search(problem, residuals_at, counts)


def _search(problem: LeastSquares, residuals_at: Callable[[Array], Array], counts: Array) -> Array:
    assert problem.scatter is not None
    xp = namespace(problem.sd)
    while_loop = _while_each if xp is np else lax.while_loop
    lower, upper, floor = problem.scatter
    least, most = problem.sd[: problem.points].min() ** 2, problem.sd[: problem.points].max() ** 2

    def evaluate(variance: Array) -> Point:
        weights, squares = problem.weights(xp.sqrt(variance)), residuals_at(xp.sqrt(variance)) ** 2
        unit = least + variance
        share = xp.where(problem.is_data, weights**2 * unit[..., None], 0)
        step = unit * (counts * share * (squares - 1)).sum(-1) / (counts * share**2).sum(-1)
        ceiling = (counts * xp.log(weights)).sum(-1)
        return Point(*xp.broadcast_arrays(variance, step, ceiling - (counts * squares).sum(-1) / 2, ceiling))

    def has_one_peak_above(point: Point) -> Array:
        """Once the scatter has evened out the weights, only a prior could raise another peak."""
        return (most + point.variance <= 1.1 * (least + point.variance)) & (problem.points == len(problem.y))

    def can_improve(point: Point, best: Point) -> Array:
        falls_for_good = has_one_peak_above(point) & (point.step <= 0)
        return (point.variance < upper**2) & (point.ceiling > best.height) & ~falls_for_good

    def brackets(left: Point, right: Point) -> Array:
        return (left.step > 0) & (right.step <= 0)

    def advance(pair: tuple[Point, Point]) -> tuple[Point, Point]:
        _, point = pair
        stride = xp.maximum((GROWTH - 1) * (least + point.variance), 2 * point.step * has_one_peak_above(point))
        return point, evaluate(xp.minimum(point.variance + stride, upper**2))

    def polish(left: Point, right: Point) -> Point:
        """The Illinois method: a secant that keeps the peak bracketed."""

        def unsettled(state: tuple[Point, Point, Array]) -> Array:
            old, new, count = state
            distance = xp.minimum(abs(new.step), abs(new.variance - old.variance))
            return brackets(left, right) & (distance > TOLERANCE * (least + new.variance)) & (count < MAX_STEPS)

        def secant(state: tuple[Point, Point, Array]) -> tuple[Point, Point, Array]:
            old, new, count = state
            point = evaluate(new.variance + (old.variance - new.variance) * (new.step / (new.step - old.step)))
            crossed = (point.step > 0) != (new.step > 0)
            return _choose(crossed, new, old._replace(step=old.step / 2)), point, count + 1

        return while_loop(unsettled, secant, (left, right, 0))[1]

    def next_peak(state: tuple[Point, Point]) -> tuple[Point, Point]:
        point, best = state
        left, right = while_loop(lambda pair: ~brackets(*pair) & can_improve(pair[1], best), advance, (point, point))
        peak = polish(left, right)
        is_peak = brackets(left, right) | ((right.variance >= upper**2) & (right.step > 0))
        return right, _choose(is_peak & (peak.height > best.height), peak, best)

    start = evaluate(floor**2)
    # A point with no error bar gives infinite likelihood at zero scatter: any true peak is preferred.
    fallback = start._replace(height=xp.where((floor > lower) | (start.step > 0), -xp.inf, start.height))
    _, best = while_loop(lambda state: can_improve(*state), next_peak, (start, fallback))
    scatter = xp.where(best.variance >= upper**2, upper, xp.sqrt(best.variance))
    return xp.where(best.variance > floor**2, scatter, lower)


def _choose[T](condition: Array, a: T, b: T) -> T:
    return jax.tree.map(lambda x, y: namespace(condition).where(condition, x, y), a, b)


def _while_each[T](condition: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    """What `vmap` makes of `lax.while_loop`, in NumPy."""
    while (going := condition(state)).any():
        state = _choose(going, body(state), state)
    return state
