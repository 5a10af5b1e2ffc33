"""Which measurement effects a model has, and their data."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import jax

from slopewise.models.effects.errors import Errors
from slopewise.models.effects.joint import ORTHANT_POINTS
from slopewise.models.effects.population import PopulationDesign
from slopewise.models.numerics import Array, namespace

type XModel = Literal["population", "york", "orthogonal"]
type Outliers = Literal["mixture", "student"]

STUDENT_NODES = 24


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Effects:
    """With errors in x, the predictors are the first columns of the design. Some may be exact.

    Attributes:
        sides: For each point, 1 where y is an upper limit, −1 where it is a lower one, and 0 for a detection.
        cov: The covariance of y between points, in place of the last row of `errors`.
        centres, units: The middle and the spread of each predictor and of y. For a predictor in the population,
            those of its residuals from the exact predictors.
        pivot: A row that is taken from the design, so that a far origin costs gradients no digits.
        reach: If the model needs one, a weak prior, as a matrix on the coefficients, −1 and the scatter.
        has_fixed_reach: Whether that prior bounds the scatter. Otherwise its width grows with the scatter.
        most_limits: With `cov`, how many points can be limits.
    """

    errors: Errors
    sides: Array | None
    cov: Array | None
    centres: Array
    units: Array
    pivot: Array
    reach: Array | None
    population: PopulationDesign | None
    has_fixed_reach: bool = field(metadata={"static": True})
    x_model: XModel | None = field(metadata={"static": True})
    components: int = field(metadata={"static": True})
    outliers: Outliers | None = field(metadata={"static": True})
    most_limits: int = field(metadata={"static": True})

    @property
    def is_detected(self) -> Array:
        return namespace(self.units).ones(self.errors.minus.shape[1], bool) if self.sides is None else self.sides == 0

    @property
    def cuts(self) -> int:
        """How many of a point's variables are known only to lie on one side of a value."""
        return len({*self.errors.skewed, *[self.errors.predictors] * (self.sides is not None)})

    @property
    def cost(self) -> int:
        """About how many values are worked out for each point."""
        if self.cov is not None:
            return len(self.cov)
        alternatives = {None: 1, "mixture": 2, "student": STUDENT_NODES if self.cuts else 1}[self.outliers]
        return alternatives * self.components * len(self.errors.log_weights) * (1 if self.cuts < 3 else ORTHANT_POINTS)

    def take(self, rows: Array) -> Self:
        """For independent points."""
        sides, population = None if self.sides is None else self.sides[rows], self.population
        return replace(
            self, errors=self.errors.take(rows), sides=sides, population=population and population.take(rows)
        )
