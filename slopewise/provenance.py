"""What a model's numbers are called, their units, and where they came from."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import jax

from slopewise import text
from slopewise.models.layout import Layout, element_name
from slopewise.tables.units import unit_of


class Label(NamedTuple):
    name: str
    unit: str = ""

    @classmethod
    def of(cls, name: str, values: Any) -> Label:
        unit = getattr(values, "unit", None)
        return cls(name, str(unit).strip() if hasattr(unit, "to") else "")

    def __str__(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name


X, Y = Label("x"), Label("y")


@dataclass(frozen=True)
class Provenance:
    """`x` has a label for each predictor. `excluded` counts the rows that were set aside on purpose, as `notes` say."""

    x: tuple[Label, ...] = (X,)
    y: Label = Y
    file: str = ""
    notes: tuple[str, ...] = ()
    excluded: int = 0

    @property
    def subject(self) -> str:
        """Empty if it would say nothing."""
        if self.y == Y and not any(label.unit for label in self.x) and (len(self.x) > 1 or self.x == (X,)):
            return ""
        return f"{self.y} against {text.listed(list(map(str, self.x)))}"

    def units(self, layout: Layout, powers: list[tuple[int, int]]) -> dict[str, str]:
        """Of the parameters that have one. Each coefficient multiplies (predictor, to a power)."""
        if not any(label.unit for label in (*self.x, self.y)):
            return {}
        found = [_quotient(self.y.unit, self.x[k % len(self.x)].unit, power) for k, power in powers]
        units = dict(zip(layout.names, found, strict=False))
        units |= {key: self.y.unit for key in ("scatter", "outlier_mean", "outlier_sd") if key in layout.places}
        # A plane's population may omit predictors, so its elements are matched by label.
        predictors = {name: self.x[k % len(self.x)].unit for k, name in enumerate(layout.labels.get("slope") or ())}
        for key in {"x_mean", "x_sd"} & set(layout.places):
            for label in layout.labels[key] or [""]:
                predictor = label.partition(", ")[2] if "x_weight" in layout.places else label
                units[element_name(key, label) if label else key] = predictors.get(predictor, self.x[0].unit)
        for uncertain, exact in permutations(predictors, 2) if "x_slope" in layout.places else ():
            if (name := element_name("x_slope", f"{uncertain}, {exact}")) in layout.names:
                units[name] = _quotient(predictors[uncertain], predictors[exact], 1)
        return {name: unit for name, unit in units.items() if unit}


# Compiled code sees none of it, so other names compile nothing.
jax.tree_util.register_pytree_node(Provenance, lambda _: ((), None), lambda *_: Provenance())


def linear_unit(unit: Any) -> Any:
    """A difference of AB magnitudes, or of logarithms, is in plain magnitudes or dex. One of °C is in K."""
    return unit_of("K") if getattr(unit, "name", "") == "deg_C" else getattr(unit, "function_unit", unit)


def _quotient(top: str, bottom: str, power: int) -> str:
    if not (bottom and power):
        return top
    with suppress(ValueError):
        return str(linear_unit(unit_of(top)) / linear_unit(unit_of(bottom)) ** power)
    return f"{top or 1} / ({bottom}){power if power > 1 else ''}"
