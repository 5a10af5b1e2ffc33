"""A model with Gaussian noise, as a problem of least squares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import jax
import numpy as np

from slopewise.models.degree import Degree
from slopewise.models.numerics import Array, Floats
from slopewise.models.traced import Traced


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Residuals:
    """Minus the log posterior is ½ Σ z² + Σ log sd, apart from any priors that are not Gaussian.

    There is a row for each of the `points`, and then for each Gaussian prior. Resampling moves the `targets`.

    Attributes:
        function: From the parameters and targets to z and log sd.
        colour: From the parameters and a change in z to the change in the targets that undoes it.
        box: The parameters' lower and upper bounds, shape (2, d).
        is_linear: Whether z is proved affine in the parameters, and the sds constant.
    """

    function: Traced
    colour: Traced
    targets: Array
    box: Array
    points: int = field(metadata={"static": True})
    is_bounded: bool = field(metadata={"static": True})
    has_fixed_sd: bool = field(metadata={"static": True})
    is_linear: bool = field(metadata={"static": True})

    @classmethod
    def of(
        cls, function: Callable[..., Array], colour: Callable[..., Array], targets: Floats, box: Floats, points: int
    ) -> Self:
        traced, colouring = (Traced.of(each, np.zeros(box.shape[1]), targets) for each in (function, colour))
        of_z, of_sd = traced.degrees()
        is_fixed = of_sd == Degree.CONSTANT
        is_bounded, is_linear = bool(np.isfinite(box).any()), is_fixed and of_z <= Degree.AFFINE
        return cls(traced, colouring, targets, box, points, is_bounded, is_fixed, is_linear)

    def __call__(self, parameters: Array, variant: tuple[Array, Array | None]) -> tuple[Array, Array]:
        """z and log sd, which is empty if it is fixed. `variant` has the targets, and any weight of each row."""
        targets, weights = variant
        z, log_sd = self.function(parameters, targets)
        if weights is not None:
            z, log_sd = z * weights**0.5, log_sd * weights
        return z, log_sd[:0] if self.has_fixed_sd else log_sd
