"""Text whose cells are parted by commas, semicolons, tabs, bars or spaces."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, compress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from slopewise.tables.buffers import reader_of
from slopewise.tables.cells import MISSING, is_numeric, is_word
from slopewise.tables.grid import Grid, Options, columns_of, without_empty_rows
from slopewise.tables.outline import Line, likeliest_width, outline

# Of two that explain the lines equally well, the earlier is taken.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
HEAD_LINES, HEAD_CHARACTERS = 200, 200_000
_NULLS = [spelling for mark in MISSING for spelling in (mark, mark.upper())]
# A spreadsheet's #N/A or #DIV/0! is a cell.
_HASH = r"#(?!N/A|NV\b|[A-Z/0]+[!?])"
_COMMENT, _TRAILING_COMMENT = re.compile(rf"\s*(?:{_HASH})+"), re.compile(rf"\s{_HASH}.*")


def read_delimited(content: bytes, options: Options) -> Grid:
    """The rows stay bytes for as long as they can, because each copy of a large file takes a tenth of the time."""
    skipped, header = options.skip, options.header
    head, starts = _head(content, skipped)
    separator, lines, width = _best_split(head, skipped)
    if not width:
        raise ValueError("It has no rows of numbers.")
    lines = [_as_names(line, head[line.number - skipped - 1], width) for line in lines]
    if header and not (names := next(line for line in lines if not line.is_comment)).fits(width):
        raise ValueError(_mismatch(names, width, separator))
    found = outline(lines, width, header, options.markers)
    above = [line for line in lines if line.number < found.start and not (line.is_comment or line.is_rule)]
    if above and not any(found.names) and separator != " " and not above[-1].fits(width) and above[-1].cells[1:]:
        raise ValueError(_mismatch(above[-1], width, separator))

    body, passed_over = _uncommented(content, starts[min(found.start, len(starts)) - 1], found.start)
    # Where numbers may have commas, what one with a point means depends on the rest, so all are read as text.
    rows = [line.cells for line in lines if line.number >= found.start and line.fits(width) and not line.is_comment]
    has_commas = any("," in cell and is_numeric(cell) for row in rows for cell in row)
    is_in_doubt = has_commas or separator == ";" or options.decimal == ","
    is_text = [is_in_doubt or options.keeps_text or any(is_word(row[k]) for row in rows) for k in range(width)]
    if (columns := _regular(*body, separator, is_text)) is None:
        rest = _split(map(_decoded, body[0][body[1] :].splitlines()), separator, found.start)
        columns = columns_of(list(_irregular(rest, separator, width, passed_over)), width)
    if count := len(passed_over):
        note = f"{count:,} line{'s' * (count > 1)}, starting at line {min(passed_over):,}"
        found.notes.append(f"Skipped among the rows, as comment or text: {note}.")
    return Grid(found.names, found.units, columns, found.notes, separator)


def _uncommented(content: bytes, start: int, number: int) -> tuple[tuple[bytes, int], list[int]]:
    """The rows from `start`, which is line `number`, as content and an offset. Also the lines that were comments."""
    if content.find(b"#", start) < 0:
        return (content, start), []
    body = b"\n" + content[start:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    parts = re.split(rf"\n[ \t]*{_HASH}.*".encode(), body)
    numbers = accumulate((part.count(b"\n") + 1 for part in parts[:-1]), initial=number - 1)
    return (b"\n".join(parts), 1), list(numbers)[1:]


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", "replace")


def _head(content: bytes, skipped: int) -> tuple[list[str], list[int]]:
    """Enough lines to show the layout, however many comments come first, and where each of the file's lines starts."""
    lines, starts = [], [len(BOM_UTF8) * content.startswith(BOM_UTF8)]
    count = size = 0
    for match in re.finditer(rb"([^\r\n]*)(?:\r\n?|\n|$)", content):
        starts.append(match.end())
        if len(starts) - 1 > skipped:
            lines.append(line := _decoded(match[1]))
            if line.strip() and not _COMMENT.match(line):
                count, size = count + 1, size + len(line)
        if count >= HEAD_LINES or (count > 5 and size > HEAD_CHARACTERS):
            break
    return lines, starts


def _best_split(head: Sequence[str], skipped: int) -> tuple[str, list[Line], int]:
    splits = []
    for rank, separator in enumerate(SEPARATORS):
        if separator == " " or any(separator in line for line in head):
            with suppress(csv.Error):
                lines = list(_split(head, separator, skipped + 1))
                judged = [line for line in lines if separator != " " or not _is_punctuated(line)]
                count, width = likeliest_width(judged)
                # Spaces that leave nothing but numbers make any commas decimal ones.
                rows = [line for line in judged if not line.is_comment and line.numbers]
                is_numbers = separator == " " and all(line.numbers == len(line.cells) for line in rows)
                score = (count if width > 1 else count / 3, -2.5 if is_numbers else -rank)
                splits.append((score, separator, lines, width))
    if not splits:
        raise ValueError("It has a cell too long to be a table's. Is a quotation mark left open?")
    return max(splits, key=lambda split: split[0])[1:]


def _is_punctuated(line: Line) -> bool:
    return any(cell[-1:] in (",", ";", "|") for cell in line.cells)


def _split(lines: Iterable[str], separator: str, first: int) -> Iterator[Line]:
    """Comments are split by themselves, because a quotation mark in one opens nothing."""
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    comments: list[Line] = []

    def uncommented() -> Iterator[str]:
        for number, line in enumerate(lines, first):
            if mark := _COMMENT.match(line):
                line = line[mark.end() :]
                cells = line.split() if separator == " " else [cell.strip(' "') for cell in line.split(separator)]
                comments.extend([Line(number, cells, True)] * any(cells))
                line = ""
            yield (_TRAILING_COMMENT.sub("", line).expandtabs().strip() if separator == " " else line) + "\n"

    reader, number = csv.reader(uncommented(), **dialect), first
    for row in reader:
        yield from comments
        comments.clear()
        if any(cells := [cell.strip() for cell in row]):
            yield Line(number, cells)
        number = first + reader.line_num


def _as_names(line: Line, text: str, width: int) -> Line:
    """A header may have spaces before its units, and one in a comment need not use the rows' separator."""
    if line.numbers or line.fits(width):
        return line
    words = re.findall(r"[^\s,;]+(?: [\[(][^\])]*[\])])?", text.lstrip(" \t#"))
    is_loose = line.is_comment or any(cell[:1] in ("[", "(") for cell in line.cells)
    return line._replace(cells=words) if is_loose and len(words) == width else line


def _regular(content: bytes, start: int, separator: str, is_text: list[bool]) -> list[Any] | None:
    """Arrow's quick reading, where every line is one row. A column that is not text may come back as numbers."""
    has_quotes, body = content.find(b'"', start) >= 0, reader_of(content, start)
    unusual = (b'"', b"#") if separator == " " else (b' "',) * has_quotes
    if any(content.find(mark, start) >= 0 for mark in unusual):
        return None
    names = ["line"] if separator == " " else list(map(str, range(len(is_text))))
    texts = names if separator == " " else list(compress(names, is_text))
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter="\x01" if separator == " " else separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(texts, pa.string()), null_values=_NULLS),
        )
        if separator == " ":
            lines = pc.ascii_trim_whitespace(table["line"])
            rows = pc.ascii_split_whitespace(lines.filter(pc.not_equal(lines, "")))
            is_regular = pc.all(pc.equal(pc.list_value_length(rows), len(is_text))).as_py()
            return [pc.list_element(rows, k) for k in range(len(is_text))] if is_regular else None
        numeric = (pa.int64(), pa.float64())
        found = [each if each.type in numeric else each.cast(pa.string()).fill_null("") for each in table.columns]
        quoted = (each for each in found if has_quotes and each.type not in numeric)
        if any(pc.any(pc.match_substring_regex(each, "[\r\n]")).as_py() for each in quoted):
            return None
        # A row of NA is a point that is missing, and only as text can it be told from a blank row.
        is_sure = all(is_text) or len(without_empty_rows(found)[0]) == len(table)
        return found if is_sure else _regular(content, start, separator, [True] * len(is_text))
    return None


def _irregular(lines: Iterable[Line], separator: str, width: int, passed_over: list[int]) -> Iterator[list[str]]:
    """The rows. Lines of text are added to `passed_over`."""
    for line in lines:
        if any("\n" in cell and (cell.count(separator) >= width - 1 or not line.fits(width)) for cell in line.cells):
            raise ValueError(f"A quotation mark on line {line.number:,} is left open, and takes in the rows below it.")
        if line.fits(width):
            yield line.cells[:width]
        elif line.numbers:
            raise ValueError(_ragged(line, width, separator))
        elif not line.is_rule:
            passed_over.append(line.number)


def _ragged(line: Line, width: int, separator: str) -> str:
    remedy = "Keep the separator of an empty cell, and quote a cell that holds one, such as a decimal comma."
    if separator == " ":
        remedy = "Write nan for an empty cell, and quote text that has a space."
    return (
        f"Line {line.number:,} has {len(line.cells)} cell{'s' * (len(line.cells) > 1)} between "
        f"{SEPARATORS[separator]}, and the other rows have {width}. {remedy} If the line is no row, start it with #."
    )


def _mismatch(line: Line, width: int, separator: str) -> str:
    cause = " Decimal commas need semicolons between the cells." * (separator == "," and len(line.cells) < width)
    return (
        f"Line {line.number:,} has {len(line.cells)} names between {SEPARATORS[separator]}, and the rows have {width} "
        f"cells.{cause} If that line is no header, start it with #."
    )
