"""Rows that hold a total, a mean or another statistic of a table's other rows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TOTAL = (
    r"(?:grand |sub-? ?)?totals?|sums?|σ|∑|means?|averages?|avg|median"
    r"|summe|gesamt|mittelwert|totale|somme|suma|moyenne"
)
# These words mark a summary at the end of a table.
_CERTAIN_LABEL = re.compile(rf"(?:(?:overall|weighted|column) )?(?:{_TOTAL})(?: of .*| \(.*\))?[:.=]?")
# These could be names, so the row's numbers or a preceding summary must confirm them.
_POSSIBLE_LABEL = re.compile(
    rf"(?:.*\W)?(?:{_TOTAL})(?:\W.*)?|(?:all|overall|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|variance"
    r"|std?(?:\.? ?dev)?|standard (?:deviation|error))[:.=]?"
)
_STATISTICS: tuple[Callable[..., Any], ...] = (np.sum, np.mean, np.median)
# A summary may be printed to three significant digits.
TOLERANCE = 5e-3
# Labels are searched for in this many rows at the end of a table.
MAX_SEARCHED_ROWS = 10_000
MIN_UNLABELLED_ROWS = 4


def find_summary_rows(columns: Sequence[Any]) -> dict[int, str]:
    """The label of each summary row, by its index. `columns` are a table's, of any type."""
    columns = [
        column for column in columns if isinstance(column, list | tuple) or len(getattr(column, "shape", ())) == 1
    ]
    labels = _find_labels(columns)
    if not labels:
        return {}
    numeric = _get_numeric_columns(columns)
    row_count = len(columns[0])
    is_data = np.ones(row_count, bool)
    is_data[list(labels)] = False
    footer_start = int(np.flatnonzero(is_data).max(initial=-1)) + 1
    label_counts = Counter(labels.values())
    found: dict[int, str] = {}
    block_start = 0
    for row, label in labels.items():
        is_unique = label_counts[label] == 1
        is_footer = is_unique and row >= footer_start > 0
        if (
            (is_footer and (_CERTAIN_LABEL.fullmatch(label.casefold()) or row - 1 in found))
            or _is_statistic(numeric, row, np.arange(block_start, row))
            or ((is_unique or row >= footer_start) and _is_statistic(numeric, row, is_data))
        ):
            found[row] = label
        block_start = row + 1
    return found


def has_unlabelled_total(columns: Sequence[Any]) -> bool:
    """Whether the last row is the exact sum of the others in two or more columns, and in most that it fills."""
    filled = [values for values in _get_numeric_columns(columns) if np.isfinite(values[-1:]).any()]
    match_count = sum(
        np.count_nonzero(values[:-1]) >= MIN_UNLABELLED_ROWS
        and values[-1] != 0
        and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-9, atol=0)
        for values in filled
    )
    return bool(match_count >= 2 and 2 * match_count > len(filled))


def check_no_summary_rows(columns: Sequence[Any]) -> None:
    for row, label in find_summary_rows(columns).items():
        raise ValueError(
            f"Row {row} (counting from 0) is labelled {label!r}, so it summarises other rows and is not a measurement. "
            "Remove it from the table or, if it is a measurement, rename it."
        )


def _find_labels(columns: Sequence[Any]) -> dict[int, str]:
    labels: dict[int, str] = {}
    for column in columns:
        if getattr(getattr(column, "dtype", None), "kind", "O") not in "OSUT" or len(column) != len(columns[0]):
            continue
        start = max(len(column) - MAX_SEARCHED_ROWS, 0)
        cells = np.asarray(getattr(column, "iloc", column)[start:], object).tolist()
        cells = [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells]
        words = {cell for cell in cells if isinstance(cell, str)}
        if matches := {word for word in words if _POSSIBLE_LABEL.fullmatch(word.strip().casefold())}:
            labels |= {
                row: cell.strip() for row, cell in enumerate(cells, start) if isinstance(cell, str) and cell in matches
            }
    return dict(sorted(labels.items()))


def _get_numeric_columns(columns: Sequence[Any]) -> list[NDArray[np.float64]]:
    arrays = (np.asarray(column) for column in columns if getattr(getattr(column, "dtype", None), "kind", "f") in "iuf")
    return [
        array.astype(np.float64, copy=False)
        for array in arrays
        if array.dtype.kind in "iuf" and array.shape == (len(columns[0]),)
    ]


def _is_statistic(numeric: Sequence[NDArray[np.float64]], row: int, others: NDArray[Any]) -> bool:
    """Whether one statistic of `others` gives this row, in most of the columns that the row fills."""
    pairs = [(values[row], values[others]) for values in numeric if np.isfinite(values[row])]
    pairs = [(value, rest[np.isfinite(rest)]) for value, rest in pairs]
    pairs = [(value, rest) for value, rest in pairs if len(rest) > 1]
    return any(
        2 * sum(_is_close(statistic(rest), value, rest) for value, rest in pairs) > len(pairs)
        for statistic in _STATISTICS
    )


def _is_close(expected: float, value: float, rest: NDArray[np.float64]) -> bool:
    """The tolerance is also small beside the range, so that one of several similar values is not their mean."""
    return bool(abs(expected - value) <= min(TOLERANCE * abs(expected), np.ptp(rest) / 20 + 1e-9 * abs(expected)))
