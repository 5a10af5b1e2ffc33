"""The commands and their flags."""

import argparse
import sys
from pathlib import Path
from typing import Any, NoReturn

import slopewise

METHODS = "exact, nuts, hmc, metropolis, resample, bootstrap or pairs"
EXAMPLES = {
    "fit": [
        "slopewise fit galaxies.csv --x sigma --y mass --yerr mass_err --scatter",
        "slopewise fit class.csv --plot fit.png -o fit.nc",
        "slopewise fit survey.csv --by galaxy --scatter -o slopes.csv",
        "slopewise fit table.fits --x 2 --y 4 --yerr 5:6 --log-x --log-y --pivot 200 --json",
        "slopewise fit clusters.txt --x M1,z --y M2 --where 'Flag in (1, 2)' --prior 'scatter=HalfNormal(1)'",
    ],
    "compare": [
        "slopewise compare galaxies.csv --x sigma --y mass --yerr mass_err --scatter -o report.html",
        "slopewise compare class.csv --method resample --seed 1 --check",
    ],
    "simulate": ["slopewise simulate --slope 1 --intercept 3 --scatter 1.5 --yerr 0.5 -n 50 -o class.csv"],
    "demo": ["slopewise demo"],
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        hint = " A value that starts with a dash goes after =, as in --pivot=-1e3." * ("expected one" in message)
        self.exit(2, f"slopewise: {message}.{hint} See {self.prog} --help.\n")


class Version(argparse.Action):
    """argparse's own would look the version up for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        sys.stdout.write(f"slopewise {slopewise.__version__}\n")
        parser.exit()


def make_parser() -> Parser:
    parser = Parser(
        prog="slopewise",
        description="Fit relations to data with error bars, by NUTS and by resampling.",
        epilog=_examples([each[0] for each in EXAMPLES.values()]),
    )
    parser.add_argument("--version", action=Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, usage: str = "%(prog)s [options]") -> Parser:
        return commands.add_parser(
            name, help=summary, description=summary, usage=usage, epilog=_examples(EXAMPLES[name])
        )

    _add_fit(command("fit", "Fit a relation to a table, and print its posterior.", "%(prog)s TABLE [options]"))
    _add_compare(
        command("compare", "Say whether resampling gives the posterior for a table.", "%(prog)s TABLE [options]")
    )
    _add_simulate(command("simulate", "Write made-up measurements of a line, which fit reads back."))
    add = command("demo", "Compare the methods on three models of the bundled data, and save a figure.").add_argument
    add("-o", "--output", type=Path, default="slopewise-demo.png", help="the figure (default: %(default)s)")
    add("--seed", type=int, default=1, help="the random seed (default: %(default)s)")
    return parser


def _examples(lines: list[str]) -> str:
    return "\n  ".join(["examples:", *lines])


def _add_fit(parser: Parser) -> None:
    _add_model(parser)
    add = _add_run(parser, "the data and the fitted relation")
    add("--method", default="auto", help=f"{METHODS} (default: the posterior, by the fastest that is right)")
    add("--by", metavar="COLUMN", help="fit the rows of each of its values apart; or of several, with commas between")
    add("-o", "--output", type=Path, metavar="FILE", help="save the fit (.nc), or with --by the table (.csv or .tsv)")


def _add_compare(parser: Parser) -> None:
    _add_model(parser)
    add = _add_run(parser, "a corner plot of the methods")
    add(
        "--method", action="append", help=f"any of {METHODS}, with commas between (default: resample and the posterior)"
    )
    add("--reference", metavar="METHOD", help="what they are judged against (default: nuts)")
    add("-o", "--output", type=Path, metavar="FILE", help="save a report (.html), or its table (.md or .tex)")
    add("--check", action="store_true", help="exit with 1 unless every method agrees")


def _add_run(parser: Parser, figure: str) -> Any:
    add = parser.add_argument_group("fitting and output").add_argument
    add("--draws", type=float, metavar="N", help="how many (default: 10000, or 1000 for each of many fits)")
    add("--seed", type=int, metavar="N", help="repeats a result (default: a fresh one, which is printed)")
    add("--json", action="store_true", help="print one JSON object in place of the table")
    add("--plot", type=Path, metavar="FILE", help=f"save {figure}, as .png, .pdf or .svg")
    return add


def _add_model(parser: Parser) -> None:
    parser.add_argument(
        "table",
        metavar="TABLE",
        help="CSV or other text, ECSV, FITS, VOTable, CDS, MRT, IPAC, VizieR TSV, LaTeX, Excel or Parquet; "
        "- for standard input",
    )
    add = parser.add_argument_group(
        "columns",
        "A column goes by its name, or its number from 1. An error may instead be a constant with\n"
        "a decimal point, such as 0.5, or a pair MINUS:PLUS. Without --x and --y, any columns\n"
        "named x, y, yerr, xerr and xycorr are taken; 'none' turns an error off.",
    ).add_argument
    add("--x", metavar="COLUMN", help="or several with commas between, for a plane")
    add("--y", metavar="COLUMN", help="a cell such as <0.3 is an upper limit")
    add("--yerr", metavar="ERROR", help="the standard deviation of y (default: none, so scatter is fitted)")
    add("--xerr", metavar="ERROR", help="that of x; for a plane, one for each with commas between")
    add("--y-interval", metavar="LOW:HIGH", help="the ends of y's error bar, in place of --yerr")
    add("--x-interval", metavar="LOW:HIGH", help="the ends of x's, in place of --xerr")
    add("--xycorr", metavar="COLUMN", help="the correlation of the errors in x and y, or a constant")
    add("--cov", metavar="FILE", help="the covariance of y, in place of --yerr: a table, .npy or a FITS image")
    add("--limits", metavar="COLUMN", help="marks limits in y: 1, true, upper or <, and lower or >")

    add = parser.add_argument_group("rows").add_argument
    add("--where", action="append", metavar="CONDITION", help="keep only these, as in 'flag == 1 and flux / err > 3'")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="MARK",
        help="also means missing, as -999 may; can be repeated",
    )
    add("--sheet", metavar="NAME", help="which of the file's tables, by name or number")
    add("--skip", type=int, default=0, metavar="N", help="pass over N lines first; titles are skipped anyway")
    add("--header", action=argparse.BooleanOptionalAction, help="the first line has the names (default: look for them)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', where 1,234 is in doubt")

    add = parser.add_argument_group("logarithms and pivots").add_argument
    add("--log-x", action="store_true", help="fit log10 of x, corrected for the bias from its errors")
    add("--log-y", action="store_true", help="the same for y")
    add(
        "--near-zero",
        choices=["refuse", "drop", "limit"],
        default="refuse",
        help="for a value that is not above zero by more than its error: stop (default), leave its row out, or make y "
        "an upper limit; x is then dropped",
    )
    add(
        "--symmetric",
        action="store_true",
        help="carry asymmetric errors to first order, and accept any value above zero",
    )
    add("--pivot", metavar="X", help="fit x - X, or log10(x / X): a number in the table's units, or median")

    add = parser.add_argument_group("model", "The default is a straight line.").add_argument
    add("--scatter", action="store_true", help="fit an intrinsic scatter in y")
    add("--nonneg", action="store_true", help="keep every coefficient at zero or above")
    add("--degree", type=int, metavar="N", help="fit a polynomial in x")
    add("--design", metavar="COLUMNS", help="in place of --x, fit a sum of these columns; 1.0 is a constant")
    add("--names", metavar="NAMES", help="for the coefficients of a plane, a polynomial or a design")
    add("--bounds", action="append", default=[], metavar="NAME=LOW:HIGH", help="as in slope=0: ; can be repeated")
    add(
        "--prior",
        action="append",
        default=[],
        metavar="NAME=PRIOR",
        help="any of NumPyro's, as in 'slope=Normal(2, 1)'",
    )
    add(
        "--outliers",
        nargs="?",
        const="mixture",
        choices=["mixture", "student"],
        help="allow for them (default: mixture)",
    )
    add(
        "--x-model", default="population", choices=["population", "joint", "york", "orthogonal"], help="for errors in x"
    )
    add("--components", type=int, default=1, metavar="N", help="Gaussians in the population of x (default: 1)")


def _add_simulate(parser: Parser) -> None:
    add = parser.add_argument
    for name, default, meaning in (
        ("slope", 1, "the true slope"),
        ("intercept", 0, "the true intercept"),
        ("scatter", 0, "the intrinsic scatter in y"),
        ("yerr", 1, "the error of each y"),
        ("xerr", 0, "the error of each x"),
    ):
        add(f"--{name}", type=float, default=default, metavar="V", help=f"{meaning} (default: %(default)s)")
    add(
        "--x-range", type=float, nargs=2, default=[0, 10], metavar=("LOW", "HIGH"), help="of the true x (default: 0 10)"
    )
    add("-n", type=float, default=50, help="how many points (default: %(default)s)")
    add("--seed", type=int, metavar="N", help="repeats the table (default: a fresh one, which is printed)")
    add("-o", "--output", type=Path, metavar="FILE", help=".csv, .tsv, .txt or .dat (default: CSV on standard output)")
