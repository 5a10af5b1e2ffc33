"""The solver that suits a problem's size."""

from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.shared import Shared
from slopewise.inference.solvers.unrolled import Unrolled

type Refitter = Unrolled | Shared


def refitter_for(problem: LeastSquares) -> Refitter:
    return Unrolled(problem) if problem.is_small else Shared(problem)
