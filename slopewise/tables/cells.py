"""What the text in a cell means: a number, a limit, a value with its error, or nothing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# An Arrow array of strings.
type Cells = Any

MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "-", "--", "---", "–", "—", "...", "…")
NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?))"
UPPER, LOWER = "<≤≲", ">≥≳"
LIMIT = rf"[{UPPER}{LOWER}]=?\s*"
# Thousands as the French and the Swiss part them.
GAP = "[ '’\u00a0\u202f]"
SPACED = rf"[1-9]\d?\d?(?:{GAP}\d\d\d)+(?:[.,]\d+)?"
# Any spelling of a number, a limit or a value with its error. It tells rows of data from titles and names.
_NUMERIC = re.compile(
    rf"(?:{LIMIT})?[-+−]?(?:inf|{SPACED}|[.,]?\d[\d.,]*)(?:[eEdD][-+−]?\d+)?(?:\s*(?:±|\+/?-|\+\S+\s*/?-)\s*\S+)?"
)
_WITH_ERROR = {
    ("err",): rf"^(?P<value>{NUMBER})\s*(?:±|\+/?-)\s*(?P<err>{NUMBER})$",
    ("minus", "plus"): rf"^(?P<value>{NUMBER})\s*\+(?P<plus>{NUMBER})\s*/?-(?P<minus>{NUMBER})$",
}


class Reading(NamedTuple):
    """`sides` is 1 for an upper limit and −1 for a lower one. `values` is NaN where a cell is missing or bad."""

    values: NDArray[np.float64]
    sides: NDArray[np.float64]
    is_bad: NDArray[np.bool_]


def is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not is_numeric(cell)


def of(column: Any) -> Cells:
    """Any table's column as trimmed text, which is empty where the column is missing."""
    values = np.asarray(column)
    text = pa.array(pd.array(np.char.decode(values) if values.dtype.kind == "S" else values, "string"))
    if isinstance(column, np.ma.MaskedArray):
        text = pc.if_else(np.ma.getmaskarray(column), "", text)
    return pc.utf8_trim_whitespace(text.fill_null(""))


def matches(cells: Cells, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def is_blank(cells: Cells) -> Any:
    return pc.is_in(pc.utf8_lower(cells), pa.array(MISSING))


def plain(cells: Cells) -> Any:
    """The numbers, if that is all there is, written as Python writes them. Otherwise None."""
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(kind)  # a cast that fails in every cell is slow
            return cells.cast(kind)
    return None


def read(cells: Cells) -> Reading:
    """Trimmed cells as numbers and limits."""
    cells = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), r"([\d.])[dD]([-+]\d+)$", r"\1e\2")
    signs = pc.utf8_slice_codeunits(cells, 0, 1)
    upper, lower = (np.asarray(pc.is_in(signs, pa.array(list(each)))) for each in (UPPER, LOWER))
    digits = pc.replace_substring_regex(cells, f"^{LIMIT}", "")
    is_number = matches(digits, NUMBER)
    values = np.array(pc.if_else(is_number, digits, "nan").cast(pa.float64()))
    return Reading(values, 1.0 * upper - lower, ~np.asarray(pc.or_(is_number, is_blank(cells))))


def typed(cells: Cells) -> Any:
    """Trimmed cells as numbers if they all are, and otherwise as text. Limits stay text, so none passes for a value."""
    if (found := plain(pc.if_else(is_blank(cells), None, cells))) is not None:
        return found
    values, sides, is_bad = read(cells)
    return cells if sides.any() or is_bad.any() else pa.array(values)


def is_words(cells: Cells, markers: Sequence[str]) -> bool:
    """Whether it opens like a column of names, with words and no numbers. That is left as it is."""
    opening = [cell for cell in cells[:100].to_pylist() if cell not in markers]
    return any(map(is_word, opening)) and not any(map(is_numeric, opening))


def tidied(cells: Cells, markers: Sequence[str]) -> Cells:
    """With these markers of a missing value emptied, and with no gaps between thousands."""
    if pc.any(is_spaced := matches(cells, f"(?:{LIMIT})?[-+−]?{SPACED}")).as_py():
        cells = pc.if_else(is_spaced, pc.replace_substring_regex(cells, GAP, ""), cells)
    return pc.if_else(pc.is_in(cells, pa.array(markers)), "", cells) if markers else cells


def strip_percent_signs(cells: Cells) -> Cells | None:
    """The cells without their %, if each is a percentage or missing. Otherwise None."""
    if not pc.any(pc.ends_with(cells, "%")).as_py():
        return None
    if not pc.all(pc.or_(matches(cells, rf"[-+−]?[\d.,]+(?:{GAP})?%"), is_blank(cells))).as_py():
        return None
    return pc.replace_substring_regex(cells, f"(?:{GAP})?%", "")


def divide_by_hundred(cells: Cells) -> Cells:
    """An exponent in the text, so that 7% is read as exactly 0.07."""
    return pc.replace_substring_regex(cells, r"([\d.])$", r"\1e-2")


def split_errors(cells: Cells) -> tuple[Cells, dict[str, Cells]]:
    """Cells such as 5 ± 2 and 5 +2/-0.5 as their values, and their errors by suffix. Any other cell stays as it is."""
    if not pc.any(pc.match_substring_regex(cells, r"±|\d\s*\+")).as_py():
        return cells, {}
    errors: dict[str, Cells] = {}
    for suffixes, pattern in _WITH_ERROR.items():
        parts = pc.extract_regex(pc.replace_substring(cells, "−", "-"), pattern)
        if parts.null_count < len(parts):
            cells = pc.coalesce(pc.struct_field(parts, "value"), cells)
            symmetric = errors.get("err", pa.scalar("", cells.type))
            errors = {suffix: pc.coalesce(pc.struct_field(parts, suffix), symmetric) for suffix in suffixes}
    return cells, errors
