"""Astropy quantities in any argument, converted to the units of the fitted data or refused by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.arguments import numbers, shape_of
from slopewise.models.layout import has_units
from slopewise.provenance import Label, linear_unit
from slopewise.tables.units import unit_of


def convert_units(name: str, values: Any, units: str | Sequence[str], *, is_difference: bool = False) -> Any:
    """`values` with each quantity replaced by plain numbers in `units`. Plain numbers are returned unchanged.

    Args:
        units: One unit, or one for each element along the last axis. "" means that no unit is known.
        is_difference: The values are differences or standard deviations, so K serves for °C, and mag for ABmag.
    """
    if not has_units(values):
        return values
    if not isinstance(units, str):
        if len(set(units)) > 1:
            return _convert_elements(name, values, units, is_difference)
        units = units[0]
    if isinstance(values, list | tuple):
        return [convert_units(name, entry, units, is_difference=is_difference) for entry in values]
    source, target = values.unit, unit_of(units)
    if is_difference:
        source, target = linear_unit(source), linear_unit(target)
    try:
        return source.to(target, numbers(name, values))
    except ValueError:
        if units:
            raise ValueError(
                f"{name} is in '{values.unit}', which can't be converted to the fitted '{units}'."
            ) from None
        raise ValueError(
            f"{name} is in '{values.unit}', and there is no unit to convert it to: y or the fitted x had none, or it "
            "is a parameter of your own function. Give plain numbers: quantity.to_value(unit)."
        ) from None


def _convert_elements(name: str, values: Any, units: Sequence[str], is_difference: bool) -> Any:
    shape = shape_of(values)
    if len(shape) > 1 and isinstance(values, list | tuple):
        return [convert_units(name, row, units, is_difference=is_difference) for row in values]
    if shape[-1:] not in ((), (len(units),)):
        raise ValueError(f"{name} must have {len(units)} values along its last axis; got shape {shape}.")
    elements = [values] * len(units) if not shape else values if len(shape) == 1 else values.T
    converted = [
        convert_units(name, element, unit, is_difference=is_difference)
        for element, unit in zip(elements, units, strict=True)
    ]
    return converted if len(shape) < 2 else np.transpose(converted)


def is_scale_parameter(name: str) -> bool:
    """Whether this parameter, or element of one, is a standard deviation."""
    return name.partition("[")[0] in ("scatter", "x_sd", "outlier_sd")


def stack_quantities(name: str, values: Any) -> Any:
    """A list of quantities as one quantity, in the unit of the first. Anything else is returned unchanged."""
    if not (isinstance(values, list | tuple) and has_units(values)):
        return values
    entries = [stack_quantities(name, entry) for entry in values]
    unit = next(entry.unit for entry in entries if has_units(entry))
    try:
        converted = [
            entry if entry is None or entry is np.ma.masked else _to_unit(name, entry, unit) for entry in entries
        ]
    except ValueError:
        found = dict.fromkeys(repr(Label.of(name, entry).unit) for entry in entries)
        raise ValueError(
            f"{name} mixes the units {', '.join(found)}. Give all its values one kind of unit. For several "
            "predictors, give a dict of columns."
        ) from None
    return numbers(name, converted) << unit


def _to_unit(name: str, entry: Any, unit: Any) -> Any:
    values = numbers(name, entry)
    return values if np.isnan(values).all() else (entry.unit if has_units(entry) else unit_of("")).to(unit, values)


def check_error_unit(name: str, errors: Any, values_name: str, values: Any) -> None:
    """Refuses a quantity as the error of plain numbers. A table's column may state a unit that its values omit."""
    errors = list(errors.values()) if isinstance(errors, dict) else errors
    if isinstance(errors, list | tuple) and has_units(errors):
        for entry in errors:
            check_error_unit(name, entry, values_name, values)
    elif hasattr(errors, "to_value") and has_units(errors) and not has_units(values):
        raise ValueError(
            f"{name} is in '{errors.unit}', and {values_name} has no unit to convert it to. Give {values_name} its "
            f"unit, or give {name} as plain numbers: quantity.to_value(unit)."
        )
