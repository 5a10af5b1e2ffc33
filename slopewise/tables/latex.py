"""A paper's table: astropy finds the cells, and here they lose their markup."""

import re

from astropy.io import ascii

from slopewise.tables.choosing import chosen
from slopewise.tables.grid import Grid, Options, grid_of

_TABLE = re.compile(
    r"\\begin\{(tabular|deluxetable)\*?\}(?:\[\w\])?(?:\s*\{(?:[^{}]|\{[^{}]*\})*\})*(.*?)\\end\{\1\*?\}", re.DOTALL
)
_RULES = r"\\(?:hline|toprule|midrule|bottomrule|tableline|(?:cline|noalign)\{[^{}]*\})"
# In order. Footnote marks go whole, so that their digits can't join a number.
_PLAIN = {
    r"\\(?:tablenotemark|tablefootmark|footnotemark|phantom)\{[^{}]*\}|\\ph[ns]\b": "",
    r"\\(?:mathrm|textrm|text|textbf|mathbf|textit|rm|bf|it)\b|\$|\\[,;!]": "",
    r"\\(?:nodata|ldots|cdots|dots)\b": "",
    r"\\pm(?![a-z])": "±",
    r"\\(?:leq?|lesssim|la|textless)(?![a-z])": "<",
    r"\\(?:geq?|gtrsim|ga|textgreater)(?![a-z])": ">",
    r"\s*\\times\s*10\^(?:\{([-+]?\d+)\}|(\d))": r"×\1\2",
    r"\^\{\s*(\+[^{}]+)\}\s*_\{\s*(-[^{}]+)\}": r" \1/\2",
    r"_\{\s*(-[^{}]+)\}\s*\^\{\s*(\+[^{}]+)\}": r" \2/\1",
    r"[{}]|\\(?=[_%&# ])": "",
    "~": " ",
    # A power of ten after an error belongs to the value too.
    r"^\s*\(?([-+]?[\d.]+)\s*±\s*([\d.]+)\)?×(\S+)": r"\1×\3 ± \2×\3",
    r"^\s*\(?([-+]?[\d.]+) (\+[\d.]+)/(-[\d.]+)\)?×(\S+)": r"\1×\4 \2×\4/\3×\4",
    r"(?<=\d)×": "e",
}


def read_latex(text: str, options: Options) -> Grid | None:
    match = chosen([("", each) for each in _TABLE.finditer(re.sub(r"(?<!\\)%.*", "", text))], options.sheet)
    inside = re.sub(_RULES, "", " ".join(match[2].split()))
    inside = re.sub(r"\\multicolumn\{1\}\{(?:[^{}]|\{[^{}]*\})*\}", "", inside)
    if parts := re.search(r"\\tablehead\s*\{(.*)\}.*?\\startdata(.*)\\enddata", inside):
        inside = "\\\\".join(parts.groups()).replace("\\colhead", "")
    # astropy wants one row on each line and nothing else, and takes the first for names that must all differ.
    rows = [row for row in re.split(r"\\\\(?:\[[^\]]*\])?", inside) if "&" in row and "\\multicolumn" not in row]
    names = " & ".join(f"c{k}" for k in range(len(re.split(r"(?<!\\)&", rows[0]))))
    lines = ["\\begin{tabular}", *(row.replace("\\&", "and") + " \\\\" for row in [names, *rows]), "\\end{tabular}"]
    table = ascii.read(lines, format="latex", guess=False, converters={"*": str}, fill_values=None)
    cells = [[_plain(str(cell)) for cell in row] for row in table][options.skip :]
    # A table of text alone has no numbers to find its header by.
    grid = grid_of(cells, options) or grid_of(cells, options._replace(header=True))
    if grid and (spanning := sum("\\multicolumn" in row for row in inside.split("\\\\"))):
        grid.notes.append(f"Rows with \\multicolumn were skipped: {spanning:,}.")
    return grid


def _plain(cell: str) -> str:
    for pattern, replacement in _PLAIN.items():
        cell = re.sub(pattern, replacement, cell)
    return cell.strip()
