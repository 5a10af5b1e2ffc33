"""Checks of the pandas indexes of arguments whose rows are paired by position."""

from collections.abc import Iterator, Mapping
from typing import Any

from slopewise.arguments import shape_of
from slopewise.tables.summary_rows import check_no_summary_rows


def check_row_labels(arguments: Mapping[str, Any], reference: Any, cov: Any = None) -> None:
    """Refuses Series and DataFrames with different indexes, or with a row that the index labels as a total.

    Args:
        arguments: By name. Each may be a tuple, a list or a dict of columns.
        reference: An argument with one value for each row. A Series of another length is indexed by predictor.
        cov: Its labels need not be the rows' labels, but must not be those in another order.
    """
    if not (labelled := [entry for name, value in arguments.items() for entry in _find_pandas(name, value)]):
        return
    if not (labelled := [(name, value) for name, value in labelled if value.shape[:1] == shape_of(reference)[:1]]):
        return
    first_name, index = labelled[0][0], labelled[0][1].index
    axes = [(name, value.index) for name, value in labelled[1:]]
    axes += [("cov", axis) for axis in (cov.axes if hasattr(cov, "axes") else ()) if set(axis) == set(index)]
    for name, other in axes:
        if not index.equals(other) and (labels := index.tolist()) != (other_labels := other.tolist()):
            row = next(row for row, label in enumerate(labels) if label != other_labels[row])
            raise ValueError(
                f"{first_name} and {name} have different pandas indexes: row {row} (counting from 0) is labelled "
                f"{labels[row]!r} and {other_labels[row]!r}. To pair them by label, use .reindex() or take both from "
                "one DataFrame. To pair them by position, give .to_numpy()."
            )
    if index.dtype.kind == "O":
        columns = [
            column for _, value in labelled for _, column in (value.items() if value.ndim == 2 else [("", value)])
        ]
        check_no_summary_rows([*map(index.get_level_values, range(index.nlevels)), *columns])


def _find_pandas(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(value, "axes"):  # an astropy Table has iloc too
        yield name, value
    elif isinstance(value, dict):
        for key, entry in value.items():
            yield from _find_pandas(f"{name}[{key!r}]", entry)
    elif isinstance(value, list | tuple) and not set(map(type, value)) <= {float, int}:
        for key, entry in enumerate(value):
            if not isinstance(entry, float):
                yield from _find_pandas(f"{name}[{key}]", entry)
