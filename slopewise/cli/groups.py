"""`--by`: a table's rows, as a data set for each value of some columns."""

from argparse import Namespace
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from slopewise import text
from slopewise.arguments import FROM_ZERO
from slopewise.cli.selection import Selection, chosen_rows, frame_of, set_aside
from slopewise.cli.variables import Chooser
from slopewise.models.numerics import Array
from slopewise.named_table import NamedTable
from slopewise.relation import Relation
from slopewise.tables.lookup import loosely


class Groups(NamedTuple):
    """A function that makes each key's model, in the order that the keys first come. `names` are their columns'."""

    makers: dict[Hashable, Callable[[], Relation]]
    names: list[str]
    selection: Selection


def groups_of(flags: Namespace) -> Groups:
    frame, spelled = frame_of(flags, keeps_text=True)
    table = NamedTable(frame)
    positions = list(
        dict.fromkeys(map(table.position, Chooser(table, len(frame), False).parts(flags.by) or [flags.by]))
    )
    names, keys = (
        [table.names[k] for k in positions],
        pd.DataFrame({k: _keys(frame.iloc[:, k], spelled.get(table.names[k])) for k in positions}),
    )
    kept, notes = chosen_rows(frame, flags.where or [])
    if (is_nameless := kept & keys.isna().any(axis=1).to_numpy()).any():
        notes.append(f"{is_nameless.sum():,} rows have no {' or '.join(map(repr, names))}, and were set aside.")
    if not (kept := kept & ~is_nameless).any():
        raise ValueError(f"--by found no value in {' and '.join(map(repr, names))}.")
    chosen = np.flatnonzero(kept)
    codes, values = pd.factorize(pd.MultiIndex.from_frame(keys[kept]) if len(names) > 1 else keys[kept].iloc[:, 0])
    members = np.split(chosen[np.argsort(codes, kind="stable")], np.bincount(codes).cumsum()[:-1])

    rows = dict(zip(values.tolist(), members, strict=True))
    notes += _remarks(keys, list(rows))
    faults = _faults(flags, frame, list(rows.items()))
    if len(faults) == len(rows):
        raise ValueError(f"No data set could be fitted. For {next(iter(faults))}: {next(iter(faults.values()))}")
    for key in faults:
        kept[rows[key]] = False
    set_aside(frame, kept)
    selection = Selection(flags, frame, notes, 0)
    makers: dict[Hashable, Callable[[], Relation]] = {
        key: partial(_refuse, faults[key]) if key in faults else partial(selection.model, own)
        for key, own in rows.items()
    }
    return Groups(makers, names, selection)


def _keys(column: pd.Series[Any], spelled: Any) -> Any:
    """Names such as 007 and 1.10 are not the numbers 7 and 1.1, so numbers serve only if they are spelled as such."""
    if column.dtype.kind not in "iuf":
        return column.replace(r"[\s\xa0]+", " ", regex=True).array
    values, is_long = column.convert_dtypes(), column.dtype.kind == "f" and (column.abs() > 2**53).any()
    if spelled is not None:
        words = spelled.to_pandas().where(column.notna())
        return (words if is_long or (values.dropna().astype(str) != words.dropna()).any() else values).array
    if is_long:
        raise ValueError(
            f"Column {column.name!r} has numbers too long to tell apart, once read beside an empty cell or a decimal "
            "point. Give every row a whole number, or a name."
        )
    return values.array


def _remarks(keys: pd.DataFrame, fitted: list[Hashable]) -> list[str]:
    """On data sets that are not fitted, and on those that may have been meant for one."""
    spellings: dict[str, list[str]] = {}
    for key in fitted:
        spellings.setdefault(loosely(str(key)), []).append(repr(key))
    alike = [text.listed(each) for each in spellings.values() if len(each) > 1]
    notes = [f"Some keys differ only in case or spacing, as {each} do, and were fitted apart." for each in alike[:1]]
    gone = len(keys.dropna().drop_duplicates()) - len(fitted)
    return notes + [f"--where left no row in {gone:,} of the data sets, which are not listed."] * bool(gone)


def _faults(flags: Namespace, frame: pd.DataFrame, groups: list[tuple[Hashable, Array]]) -> dict[Hashable, ValueError]:
    """Those of the groups whose cells would stop the columns being read, found by halving."""
    try:
        own = Namespace(**vars(flags) | {"cov": None, "pivot": None})
        Selection(own, frame.iloc[np.concatenate([rows for _, rows in groups])], [], 0)
    except ValueError as error:
        if FROM_ZERO not in str(error):
            raise
        if len(groups) == 1:
            return {groups[0][0]: error}
    else:
        return {}
    return _faults(flags, frame, groups[: len(groups) // 2]) | _faults(flags, frame, groups[len(groups) // 2 :])


def _refuse(error: ValueError) -> NoReturn:
    raise error
