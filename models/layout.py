"""Where each parameter lies in a row of values."""

from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from slopewise.models.numerics import Array, Floats, namespace


def element_name(vector: str, label: object) -> str:
    """As ArviZ writes it."""
    return f"{vector}[{label}]"


def is_positional(labels: tuple[str, ...]) -> bool:
    """Whether these are the labels of a vector that was given no names."""
    return labels == tuple(map(str, range(len(labels))))


def has_units(values: Any) -> bool:
    """Whether this is an astropy quantity or column with a unit, or a list that contains one."""
    if isinstance(values, list | tuple):
        return not set(map(type, values)) <= {float, int} and any(map(has_units, values))
    unit = getattr(values, "unit", None)
    return hasattr(unit, "to") and bool(str(unit).strip())


def in_order_of(labels: tuple[str, ...], values: Any, name: str) -> Any:
    """A pandas Series or DataFrame in the order of these labels, if it has any of them. Anything else as it is."""
    if not hasattr(values, "iloc") or is_positional(labels):
        return values
    given = list(map(str, values.axes[-1]))
    if not set(given) & set(labels) or (is_positional(tuple(given)) and set(given) != set(labels)):
        return values
    if missing := [label for label in labels if label not in given]:
        raise ValueError(f"{name} has no entry for {missing[0]!r}. To match by position, give it as .to_numpy().")
    return values.take([given.index(label) for label in labels], axis=values.ndim - 1)


class Layout:
    """Scalars and vectors in turn. `labels` has an entry for each, which for a scalar is None.

    An array of more dimensions lies flat, and has an entry in `shapes`.
    """

    def __init__(
        self, labels: Mapping[str, tuple[str, ...] | None], shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> None:
        self.labels, self.shapes = dict(labels), dict(shapes or {})
        self.places: dict[str, int | slice] = {}
        names: list[str] = []
        for key, each in labels.items():
            self.places[key] = len(names) if each is None else slice(len(names), len(names) + len(each))
            names += [key] if each is None else [element_name(key, label) for label in each]
        self.names = tuple(names)

    @classmethod
    def of_shapes(cls, shapes: Mapping[str, tuple[int, ...]]) -> Self:
        labels = {
            key: tuple(", ".join(map(str, index)) for index in np.ndindex(shape)) if shape else None
            for key, shape in shapes.items()
        }
        return cls(labels, {key: shape for key, shape in shapes.items() if len(shape) > 1})

    @cached_property
    def lookup(self) -> dict[str, int | slice]:
        """Every way to name a parameter: "coef", "coef[disc]", "disc", or by position, "coef[0]"."""
        found: dict[str, int | slice] = {}
        for key, place in self.places.items():
            if isinstance(place, slice):
                labels = self.labels[key] or ()
                # Among labels that are numbers themselves, a position could be mistaken for one.
                if not any(label.isdigit() for label in labels):
                    found |= {element_name(key, k): place.start + k for k in range(len(labels))}
                # A bare label names a coefficient, and those come first.
                if not is_positional(labels) and not place.start:
                    found |= {label: k for k, label in enumerate(labels)}
        return found | {name: k for k, name in enumerate(self.names)} | self.places

    def split(self, values: Array) -> dict[str, Array]:
        """Each scalar and vector, from values of shape (names, ...). A vector's elements become its last axis."""
        return {key: self.shaped(key, select(values, place)) for key, place in self.places.items()}

    def shaped(self, key: str, values: Array) -> Array:
        """With an array's own shape in place of the last axis."""
        return values.reshape(values.shape[:-1] + self.shapes[key]) if key in self.shapes else values

    def rows(self, parameters: Mapping[str, Any]) -> tuple[Floats, tuple[int, ...]]:
        """The inverse of `split`, with broadcasting: shape (m, names), and the shape that m stands for."""
        if set(parameters) != set(self.labels):
            raise ValueError(
                f"This model's parameters are {', '.join(self.labels)}; "
                f"got {', '.join(parameters) or 'none'}. Give each one, by name."
            )
        parts = []
        for name, elements in self.labels.items():
            if has_units(parameters[name]):
                raise ValueError(f"{name} has units, and the model has none. Give quantity.to_value(unit).")
            values = np.asarray(in_order_of(elements or (), parameters[name], name), np.float64)
            own = self.shapes.get(name, () if elements is None else (len(elements),))
            if own and values.shape[-len(own) :] != own:
                raise ValueError(f"{name} must have shape (..., {', '.join(map(str, own))}); got shape {values.shape}.")
            parts.append(values.reshape(*values.shape[: values.ndim - len(own)], prod(own)))
        shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        rows = np.concatenate([np.broadcast_to(part, shape + part.shape[-1:]) for part in parts], axis=-1)
        return rows.reshape(-1, len(self.names)), shape


def select(values: Array, place: int | slice) -> Array:
    return namespace(values).moveaxis(values[place], 0, -1) if isinstance(place, slice) else values[place]
