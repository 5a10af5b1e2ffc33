"""Transformations of the parameters that leave the model unchanged, and one representative of each equivalent set.

A representative is weighted by the number of its images within the bounds. Its draws are then those of the whole
posterior, relabelled.
"""

from typing import NamedTuple

import numpy as np

from slopewise.models.numerics import Array, Floats


class Periodicity(NamedTuple):
    """Parameter `phase_index` has the period `factor` × |parameter `source`|^`power`, a constant if `power` is 0.

    It is reported within one period about `centre`, as far as its `bounds` allow.
    """

    phase_index: int
    factor: float
    source: int
    power: int
    centre: float = 0.0
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def compute_period(self, parameters: Array) -> Array:
        return self.factor * abs(parameters[..., self.source]) ** self.power

    def compute_window(self, parameters: Array) -> tuple[Array, Array]:
        """The lower end and the width. Bounds that nearly span a period, such as ±3.14, keep the whole of it."""
        period, (lower, upper) = self.compute_period(parameters), self.bounds
        width = np.where(upper - lower < 0.9 * period, upper - lower, period)
        return np.maximum(np.minimum(self.centre - width / 2, upper - width), lower), width

    def wrap(self, parameters: Floats, modulus: Floats | None = None) -> Floats:
        """Into the window, by multiples of `modulus`, which is the period by default."""
        modulus, wrapped = self.compute_period(parameters) if modulus is None else modulus, parameters.copy()
        offsets = parameters[:, self.phase_index] - self.compute_window(parameters)[0]
        wrapped[:, self.phase_index] -= modulus * np.floor(offsets / modulus)
        return wrapped

    def count_images(self, parameters: Floats) -> Floats:
        """With an open end, the number for each unit of the range."""
        period, value, (lower, upper) = self.compute_period(parameters), parameters[:, self.phase_index], self.bounds
        if np.isinf(upper - lower):
            return 1 / period
        return 1 + np.maximum(np.floor((value - lower) / period) + np.floor((upper - value) / period), 0)


class Involution(NamedTuple):
    """Parameters become `signs` × parameters[`permutation`], and any `half_shift` moves by half its period.

    Of a point and its image, the representative has a non-negative product with `normal`.
    """

    permutation: Array
    signs: Floats
    half_shift: Periodicity | None = None
    normal: Array = None

    def apply(self, parameters: Floats) -> Floats:
        image = self.signs * parameters[:, self.permutation]
        if self.half_shift is not None:
            image[:, self.half_shift.phase_index] += self.half_shift.compute_period(image) / 2
        return image

    @property
    def indices(self) -> Array:
        """Of the parameters that are exchanged or negated."""
        return np.flatnonzero((self.permutation != np.arange(len(self.signs))) | (self.signs < 0))


class Symmetries(NamedTuple):
    """`box` (2, d) has the model's bounds. `cell` lies within it, and excludes equivalent modes of unknown form."""

    box: Floats
    cell: Floats
    periodicities: tuple[Periodicity, ...] = ()
    involutions: tuple[Involution, ...] = ()

    def wrap(self, parameters: Floats) -> Floats:
        for periodicity in self.periodicities:
            parameters = periodicity.wrap(parameters)
        return parameters

    def fold(self, parameters: Floats) -> Floats:
        """The representative of each row. Repeated exchanges sort the components, as a bubble sort does."""
        parameters = self.wrap(parameters)
        for _ in range(len(self.involutions) + 1):
            previous = parameters
            for involution in self.involutions:
                image = self.wrap(involution.apply(parameters))
                is_replaced = (parameters @ involution.normal < 0) & is_within(image, self.box)
                parameters = np.where(is_replaced[:, None], image, parameters) if is_replaced.any() else parameters
            if parameters is previous:
                break
        return parameters

    def compute_log_multiplicity(self, parameters: Floats) -> Floats:
        """For wrapped rows, the log of the number of images, or −∞ where the row is not their representative."""
        own = self._count_periodic_images(parameters)
        count = own * is_within(parameters, self.cell)
        for involution in self.involutions:
            image = self.wrap(involution.apply(parameters))
            ratio = is_within(image, self.box) * self._count_periodic_images(image) / own
            count *= np.where((parameters @ involution.normal < 0) & (ratio > 0), 0, 1 + ratio)
        return np.log(count)

    def _count_periodic_images(self, parameters: Floats) -> Floats:
        return np.prod([np.ones(len(parameters)), *(each.count_images(parameters) for each in self.periodicities)], 0)

    def find_affected(self, parameters: Floats) -> Array:
        """Which parameters differ between `parameters` (d,) and an equivalent point within the bounds."""
        is_affected = (self.cell != self.box).any(axis=0)
        for periodicity in self.periodicities:
            period = periodicity.compute_period(parameters)
            is_affected[periodicity.phase_index] = np.ptp(periodicity.bounds) > 1.01 * period
        for involution in self.involutions:
            is_affected[involution.indices] = True
        return is_affected


def is_within(parameters: Array, box: Array) -> Array:
    return ((box[0] <= parameters) & (parameters <= box[1])).all(axis=-1)
