"""Where a table begins among titles and comments, and which lines hold its names and units."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from statistics import median_low
from typing import NamedTuple

from slopewise.tables import units
from slopewise.tables.cells import MISSING, is_numeric, is_word

_RULE = re.compile(r"[-=_+:| ]*[-=_]{3}[-=_+:| ]*|`{3}\w*|sep=.?")
_MEASUREMENT = re.compile(r"[-+]?[\d.,]+\s*[^\W\d]")
_PROSE = {"the", "The", "of", "on", "by", "for", "in", "at", "to", "and", "from", "with", "My", "my", "data"}


class Line(NamedTuple):
    """`number` counts from 1. The cells are trimmed, and not all empty."""

    number: int
    cells: list[str]
    is_comment: bool = False

    def fits(self, width: int) -> bool:
        return len(self.cells) >= width and not any(self.cells[width:])

    @property
    def numbers(self) -> int:
        return sum(map(is_numeric, self.cells))

    @property
    def is_rule(self) -> bool:
        return _RULE.fullmatch("".join(self.cells)) is not None


class Outline(NamedTuple):
    """The rows start at line `start`. `names` and `units` have an entry for each column, which may be empty."""

    start: int
    names: list[str]
    units: list[str]
    notes: list[str]


def likeliest_width(lines: Sequence[Line]) -> tuple[int, int]:
    """The number of cells that most rows of numbers have, after the number of those rows and of any header."""
    is_row = [not line.is_comment and line.numbers > 0 for line in lines]
    rows = [line for line, flag in zip(lines, is_row, strict=True) if flag]
    others = [line for line, flag in zip(lines, is_row, strict=True) if not flag]
    filled = (max(k for k, cell in enumerate(line.cells, 1) if cell) for line in rows)
    widths = Counter([*filled, *(len(line.cells) for line in rows)]).most_common(4)
    return max(
        ((sum(row.fits(width) for row in rows) + any(o.fits(width) for o in others), width) for width, _ in widths),
        default=(0, 0),
    )


def outline(lines: Sequence[Line], width: int, header: bool | None, markers: Sequence[str]) -> Outline:
    """`header` is True if the first line holds the names, False if none does, and None to look for them.

    Every line below the names and their units belongs to the rows, so none can go uncounted.
    """
    plain, blank = [line for line in lines if not line.is_comment], [""] * width
    if header is False:
        return Outline(plain[0].number, blank, blank, [])
    layout = _Layout(lines, width, markers)
    names, start, notes = (plain[0], 0, []) if header else layout.find_names()
    above = [line for line in plain if line.number < (names.number if names else start) and not line.is_rule]
    notes = [_skipped(above, width, names is None), *notes] if above else notes
    if names is None:
        return Outline(start, blank, blank, notes)
    start, unit_cells = names.number + "".join(names.cells).count("\n") + 1, blank
    below = lines[lines.index(names) + 1 :]
    if below and layout.holds_units(below):
        start, unit_cells = below[0].number + 1, list(map(_unit_text, below[0].cells[:width]))
        notes.append(f"Line {below[0].number:,} was read as the units: {', '.join(filter(None, unit_cells))}.")
    rules = takewhile(lambda line: line.is_rule, [line for line in below if line.number >= start])
    start = max((line.number + 1 for line in rules), default=start)
    return Outline(start, [" ".join(name.split()) for name in names.cells[:width]], unit_cells, notes)


class _Layout:
    """Names and units are told from data by what stands over the columns that hold numbers."""

    def __init__(self, lines: Sequence[Line], width: int, markers: Sequence[str]) -> None:
        self.lines, self.width, self.markers = lines, width, markers
        self.plain = [line for line in lines if not line.is_comment and not line.is_rule]
        self.rows = [line for line in self.plain if line.fits(width) and line.numbers]
        balances = (
            sum(is_numeric(row.cells[k]) - self.is_word(row.cells[k]) for row in self.rows) for k in range(width)
        )
        self.numeric = [k for k, balance in enumerate(balances) if balance > 0] or range(width)

    def is_word(self, cell: str) -> bool:
        return is_word(cell) and cell not in self.markers

    def words(self, line: Line) -> list[str]:
        return [line.cells[k] for k in self.numeric if self.is_word(line.cells[k])]

    def is_heading(self, line: Line) -> bool:
        """Names differ from each other, where a word for a missing value may come twice."""
        if not line.fits(self.width) or line.is_rule:
            return False
        words = self.words(line)
        return 2 * len(set(words) if line.numbers else words) > len(self.numeric)

    def is_likely(self, heading: Line) -> bool:
        """Prose, and what could be a row of odd cells, is the header only for want of a better."""
        names = {word for word in self.words(heading) if not _MEASUREMENT.match(word)}
        return 2 * len(names) > len(self.numeric) and not (heading.is_comment and _PROSE & set(heading.cells))

    def find_names(self) -> tuple[Line | None, int, list[str]]:
        """Upward from the first typical row. Also where the rows start if there are no names, and any doubt."""
        typical = median_low(row.numbers for row in self.rows)
        first = next((row for row in self.rows if row.numbers >= typical and not self.words(row)), self.rows[0])
        comments = [line for line in self.lines if line.is_comment and line.number < first.number]
        headings: list[Line] = []
        for line in reversed(self.plain[: self.plain.index(first)]):
            is_next = not headings or line.number + 1 == headings[0].number
            if self.is_heading(line) and is_next and len(headings) < 2:
                headings.insert(0, line)
            elif headings or (not line.fits(self.width) and 2 * line.numbers < len(line.cells)):
                break
            elif line.numbers or (line.fits(self.width) and not self.words(line)):
                first = line
        if not any(map(self.is_likely, headings)):
            headings = [*filter(self.is_heading, comments), *headings]
        if not headings:
            return None, self.rows[1].number if self.opens_with_positions() else first.number, []
        if len(headings) > 1 and not self.holds_units(self.lines[self.lines.index(headings[-1]) :]):
            likely = list(filter(self.is_likely, headings)) or headings
            doubt = f"Line {likely[-1].number:,} was read as the header, though line {likely[0].number:,} could be."
            return likely[-1], 0, [doubt] * (len(likely) > 1 and likely[0].is_comment)
        return headings[-2:][0], 0, []

    def opens_with_positions(self) -> bool:
        """Whether the first row is the 0, 1, 2 that pandas writes over columns with no names."""
        first, rest = self.rows[0].cells[: self.width], self.rows[1:]
        named = first[first[0] == "" :]
        if not rest or len(named) < 2 or named != list(map(str, range(len(named)))):
            return False
        if first[0] and not any(cell.lstrip("-").isdigit() for row in rest for cell in row.cells):
            raise ValueError(
                f"Line {self.rows[0].number} counts up from 0, so it could be a header or a row. If it is a header, "
                f"give skip={self.rows[0].number}. If it is a row, give header=False."
            )
        return not first[0]

    def holds_units(self, lines: Sequence[Line]) -> bool:
        """Whether the first of these lines does. VizieR's leaves gaps, and has a rule under it."""
        line = lines[0]
        if not line.fits(self.width) or line.numbers or line.is_rule:
            return False
        if "" in line.cells and len(lines) > 1 and lines[1].is_rule:
            return True
        return 2 * sum(map(_is_unit, words := self.words(line))) > len(words)


def _is_unit(cell: str) -> bool:
    """To astropy, a measurement such as "2.5 s" is a unit too."""
    return _unit_text(cell) != cell or not (_MEASUREMENT.match(cell) or units.parsed(cell) is None)


def _unit_text(cell: str) -> str:
    return "" if cell.lower() in MISSING else cell[1:-1] if cell[0] + cell[-1] in ("[]", "()") else cell


def _skipped(above: Sequence[Line], width: int, has_no_names: bool) -> str:
    note = f"{len(above):,} line{'s' * (len(above) > 1)} above the table {'were' if len(above) > 1 else 'was'} skipped."
    if (
        has_no_names
        and not above[-1].numbers
        and (count := sum(map(bool, above[-1].cells))) > 1
        and abs(count - width) <= 3
    ):
        note += f" Line {above[-1].number} is no header: it has {count} entries, and the rows have {width}."
    return note
