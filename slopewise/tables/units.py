"""Units as tables write them."""

import re
from contextlib import suppress
from typing import Any

# The unit of a column that the file shows as percentages, and that is read as fractions: 0.05 for 5%.
FRACTION = "fraction"
# In square brackets, in round ones, or after a stroke.
_AFTER_A_NAME = re.compile(r"(.*?[^\s_])(?:(\s*)\[(?!\d+\])([^\[\]]+)\]|\s+\((.+)\)|\s+/\s+(.+))")
_ABOUT_AN_ERROR = re.compile(
    r"(?i)[\d.\s+±-]*(?:σ|sigma|(?<=\d)%.*|sd|se|sem|rms|stat\w*|sys\w*|tot\w*|lo|low|lower|hi|high|up|upper|plus|minus)?\.?"
)


def parsed(text: str) -> Any:
    """The astropy unit, or None if it is not one."""
    from astropy.units import Unit

    for spelling in ("generic", "cds"):
        with suppress(ValueError):
            return Unit(text, format=spelling)
    return None


def unit_of(text: str) -> Any:
    """An unknown unit is kept, and converts only to itself."""
    from astropy.units import UnrecognizedUnit

    return UnrecognizedUnit(text) if (found := parsed(text)) is None else found


def split_heading(heading: str) -> tuple[str, str]:
    """A heading such as "mass [kg]", "mass (kg)" or "mass / kg" as its name and its unit, which may be empty."""
    if not (match := _AFTER_A_NAME.fullmatch(heading.strip())):
        return heading, ""
    name, gap, square, round_, stroke = match.groups()
    unit, is_apart = square or round_ or stroke, bool(gap or round_)
    is_unit = not _ABOUT_AN_ERROR.fullmatch(unit) and (is_apart or parsed(unit) is not None)
    return (name, unit) if is_unit else (heading, "")
