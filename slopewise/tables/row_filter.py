"""Conditions on rows, such as `flag in (1, 2) and flux / error > 3`. Python parses them, and nothing runs them."""

import ast
import operator
import re
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from slopewise.tables import cells
from slopewise.tables.lookup import position

_WORDS = {"and": "and", "or": "or", "not": "not", "in": "in", "true": "1", "false": "0"}
_SIGNS = {"=": "==", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "~": " not "}
# Text in quotes, a name in backticks, a number, a word, or a sign.
_TOKEN = re.compile(
    r"""("[^"]*"|'[^']*')|`([^`]*)`|((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))|([\w.]+)|([<>=!&|~]+)"""
)
_ARITHMETIC = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_ORDER = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_HELP = "Compare columns with <, <=, ==, !=, >=, > or in (1, 2), and join those with and, or and not."


def rows_where(table: pd.DataFrame, condition: str) -> NDArray[np.bool_]:
    """A missing number is unequal to everything, and neither above nor below it. Missing text is ''."""
    names: list[str] = []

    def in_python(token: re.Match[str]) -> str:
        text, quoted, number, word, sign = token.groups()
        if text or number or sign:
            return repr(text[1:-1]) if text else repr(_literal(number)) if number else _SIGNS.get(sign, sign)
        if word and (word.lower() in _WORDS or (word == "abs" and condition[token.end() :].startswith("("))):
            return _WORDS.get(word.lower(), word)
        names.append(word or quoted)
        return f"_{len(names) - 1}"

    try:
        tree = ast.parse(_TOKEN.sub(in_python, condition).strip(), mode="eval")
        with np.errstate(all="ignore"):
            return np.broadcast_to(_Filter(table, names).truth(tree.body), len(table))
    except SyntaxError, RecursionError, MemoryError:
        raise ValueError(f"Can't follow the filter {condition!r}. {_HELP} Put an odd name in `backticks`.") from None
    except ValueError as error:
        raise ValueError(f"Can't follow the filter {condition!r}. {error}") from None


def _literal(number: str) -> float:
    """A whole number stays one, because an identifier may have more digits than a float."""
    return int(number) if number.isdecimal() and len(number) < 20 else float(number)


class _Filter:
    def __init__(self, table: pd.DataFrame, names: list[str]) -> None:
        self.table, self.names = table, names

    def truth(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp(kind, parts):
                return reduce(np.logical_and if isinstance(kind, ast.And) else np.logical_or, map(self.truth, parts))
            case ast.UnaryOp(ast.Not(), part):
                return np.logical_not(self.truth(part))
            case ast.Compare(left, kinds, rest):
                return reduce(np.logical_and, map(self.compared, kinds, pairwise([left, *rest]), strict=True))
            case ast.Name():
                return abs(self.number(node)) > 0
        raise SyntaxError

    def compared(self, kind: ast.cmpop, sides: tuple[ast.expr, ast.expr]) -> Any:
        left, right = sides
        if not any(isinstance(node, ast.Name) for side in sides for node in ast.walk(side)):
            raise ValueError("One of its comparisons names no column. Here a column's number goes in backticks: `6`.")
        if type(kind) in _ORDER:
            return _ORDER[type(kind)](self.number(left), self.number(right))
        is_list = isinstance(kind, ast.In | ast.NotIn) and isinstance(right, ast.Tuple | ast.List | ast.Set)
        others = right.elts if is_list else [right]  # type: ignore[attr-defined]
        is_equal = reduce(np.logical_or, (self.equal(left, other) for other in others), np.False_)
        return is_equal if isinstance(kind, ast.Eq | ast.In) else np.logical_not(is_equal)

    def equal(self, left: ast.expr, right: ast.expr) -> Any:
        if not any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in (left, right)):
            return self.number(left) == self.number(right)
        for name, text in ((left, right), (right, left)):
            if isinstance(name, ast.Name) and isinstance(text, ast.Constant):
                column, wanted = self.column(name), str(text.value).strip()
                if column.dtype.kind in "iuf":
                    return column.isna().to_numpy() if not wanted else self.number(name) == _literal(wanted)
                return np.asarray(cells.of(column)) == wanted
        raise SyntaxError

    def number(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(float() | int() as value):
                return value if abs(value) < 2**63 else float(value)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, part):
                return self.number(part) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, kind, right) if type(kind) in _ARITHMETIC:
                return _ARITHMETIC[type(kind)](1.0 * self.number(left), self.number(right))
            case ast.Call(ast.Name("abs"), [part], []):
                return abs(self.number(part))
            case ast.Name():
                return self.numbers_in(self.column(node))
        raise SyntaxError

    def column(self, node: ast.Name) -> pd.Series:
        name = self.names[int(node.id[1:])]
        return self.table.iloc[:, position(name, list(map(str, self.table.columns)), ["Text goes in 'quotes'."])]

    def numbers_in(self, column: pd.Series) -> Any:
        """Single precision stays, so that a FITS table's 0.1 equals 0.1. A limit counts as missing."""
        if column.dtype.kind in "iu" and not column.hasnans:
            return column.to_numpy(np.int64)
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float32 if column.dtype == np.float32 else np.float64, na_value=np.nan)
        values, sides, is_bad = cells.read(text := cells.of(column))
        if is_bad.any():
            cell = text[int(is_bad.argmax())].as_py()
            raise ValueError(f"Column {column.name!r} holds {cell!r}, which is no number. Compare it with 'text'.")
        return np.where(sides == 0, values, np.nan)
