import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import stats

import slopewise as sw
from slopewise.cli.parser import make_parser
from slopewise.cli.selection import model_of
from slopewise.model_code import model_code
from slopewise.tables.row_filter import rows_where

RNG = np.random.default_rng(0)
T = pd.DataFrame({name: RNG.uniform(2, 9, 12).round(2) for name in ("a", "b", "c")})
T = T.assign(lo=RNG.uniform(0.1, 0.3, 12).round(2), hi=0.4, flag=[1] + [0] * 11, kind=list("uv") * 6, top=T.c + 0.5)
COV = 0.1 * 0.5 ** abs(np.subtract.outer(np.arange(12), np.arange(12)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    T.to_csv("t.csv", index=False)
    np.savetxt("cov.txt", COV)
    sw.datasets.mass_luminosity().set_axis(["X", " y", "y_err"], axis=1).to_csv("stars.csv", index=False)


def process(line, **options):
    arguments = [sys.executable, "-m", "slopewise", *shlex.split(line)]
    return subprocess.run(arguments, capture_output=True, text=True, check=False, **options)


def model_for(flags):
    return model_of(make_parser().parse_args(["fit", *shlex.split(flags)]))[0]


def test_demo(command):
    printed = command("demo").out
    assert re.findall(r"resample against nuts: (\w+)", printed) == ["AGREES", "DIFFERS", "DIFFERS"]
    assert re.findall(r"exact against nuts: (\w+)", printed) == ["AGREES"] * 3
    assert imread("slopewise-demo.png").std() > 0


def test_plain_headers_give_the_worked_values(command):
    found = json.loads(command("fit stars.csv --scatter --json --seed 1 --draws 1e5").out)
    assert found["columns"] == {"x": ["X"], "y": ["y"], "yerr": ["y_err"]}
    for name, (mean, sd) in {"slope": (0.967, 0.12023), "scatter": (1.31327, 0.15889)}.items():
        assert found["parameters"][name]["mean"] == pytest.approx(mean, abs=4 * sd / 1e5**0.5)
        assert found["parameters"][name]["sd"] == pytest.approx(sd, rel=0.01)
    assert found["parameters"]["slope"]["quantiles"]["84%"] == pytest.approx(1.086, abs=0.003)
    printed = command("fit stars.csv --plot fit.png -o fit.nc")
    assert "Columns: x = X; y = y; yerr = y_err." in printed.out
    assert "Try --scatter" in printed.out
    assert "Saved fit.nc" in printed.err
    assert imread("fit.png").std() > 0
    assert sw.load("fit.nc").model.points == 50
    assert "'y_err' was not used" in command("fit stars.csv --x 1 --y 2").out


def logged(values, minus, plus):
    return np.log10(values), (np.log10(values / (values - minus)), np.log10(1 + plus / values))


PLANE, ZERO = T[["a", "b"]], np.zeros(12)
LOG_X, LOG_Y = sw.log10(T.a / 5, T.lo / 5), logged(T.c, T.lo, T.hi)
LOG_COV = sw.log10(T.c, np.sqrt(COV.diagonal()))
LOG_GAINS = LOG_COV.errors[0] / np.sqrt(COV.diagonal())
FLAGS = {
    "--x 1 --yerr 4 --scatter --nonneg": lambda: sw.line(T.a, T.c, T.lo, scatter=True, nonneg=True),
    "--x a --yerr 0.5 --pivot 5": lambda: sw.line(T.a - 5, T.c, 0.5),
    "--x a --yerr lo:hi --limits flag --outliers": lambda: sw.line(
        T.a, T.c, (T.lo, T.hi), limits=T.flag, outliers=True
    ),
    "--x a --y-interval c:top --scatter": lambda: sw.line(T.a, T.c, (0, 0.5), scatter=True),
    "--x a --yerr hi --xerr lo --xycorr 0.3 --x-model york": lambda: sw.line(
        T.a, T.c, T.hi, xerr=T.lo, xycorr=0.3, x_model="york"
    ),
    "--x a,b --xerr lo:hi,0 --components 2 --names p,q": lambda: sw.line(
        PLANE, T.c, xerr=(np.c_[T.lo, ZERO], np.c_[T.hi, ZERO]), components=2, names=["p", "q"]
    ),
    "--x a --degree 2 --bounds coef[1]=-1: --outliers student": lambda: sw.polynomial(
        T.a, T.c, degree=2, bounds={"coef[1]": (-1, None)}, outliers="student"
    ),
    "--design a,b,1.0 --cov cov.txt --prior 'b=normal(-1, scale=2)'": lambda: sw.linear(
        PLANE.assign(constant=1), T.c, cov=COV, priors={"b": dist.Normal(-1, 2)}
    ),
    "--x a --cov cov.txt --where \"kind == 'u'\"": lambda: sw.line(T.a[::2], T.c[::2], cov=COV[::2, ::2]),
    "--x a --cov cov.txt --log-y --symmetric": lambda: sw.line(
        T.a, LOG_COV.values, cov=COV * np.outer(LOG_GAINS, LOG_GAINS)
    ),
    "--x a --xerr lo --yerr lo,hi --log-x --log-y --pivot 5": lambda: sw.line(LOG_X[0], *LOG_Y, xerr=LOG_X[1]),
}


@pytest.mark.parametrize("flags", FLAGS)
def test_flags_make_the_model_that_python_would(flags):
    def rounded(model):
        code = " ".join(model_code(model, "m").split())
        return re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.9g}", code)

    assert rounded(model_for(f"t.csv --y c {flags}")) == rounded(FLAGS[flags]())


def test_every_row_is_accounted_for(command):
    rows = ["x,y,yerr,use", "1,oops,1,0", "0,2,1,1", "2,-1,1,1", "3,,1,1", "4,<9,1,1", "5,-99,1,1"]
    Path("t.csv").write_text("\n".join([*rows, *(f"{k},{k + 2},1,1" for k in range(6, 12))]))
    flags = "t.csv --log-x --log-y --where use --missing -99"
    assert "--near-zero limit" in command(f"fit {flags}", 2).err
    for choice, counts in {"drop": (7, 2, 3), "limit": (8, 2, 2)}.items():
        found = json.loads(command(f"fit {flags} --near-zero {choice} --method resample --json").out)
        assert (found["points"], found["left_out"], found["set_aside"]) == counts
        assert sum("row 2 " in note for note in found["notes"]) == 1
    assert "--missing=-99" in " ".join(model_for("t.csv --where use").provenance.notes)


def test_published_fits_from_their_own_files(shared, command):
    folder = shared.FOLDER / "astronomy"
    columns = "--x 6 --xerr 7 --y 2 --yerr 3 --where '`6` > 0' --log-x --symmetric --x-model orthogonal --scatter"
    # The paper propagates errors to first order, with no bias correction.
    _, mass, mass_err, _, _, speed, speed_err = sw.read_table(folder / "BTFR.dat").iloc[:, :7].T.to_numpy()
    speed, speed_err = np.where(speed > 0, [speed, speed_err], np.nan).astype(float)
    np.testing.assert_allclose(
        model_for(f"{folder}/BTFR.dat {columns}").x, sw.log10(speed, speed_err).values[speed > 0]
    )
    first_order = {"x": np.log10(speed), "xerr": speed_err / speed / np.log(10), "y": mass, "yerr": mass_err}
    pd.DataFrame(first_order).to_csv("btfr.csv", index=False)
    printed = command("fit btfr.csv --x-model orthogonal --scatter --json --seed 1").out
    found = json.loads(printed)["parameters"]["slope"]
    assert (found["mean"], found["sd"]) == pytest.approx((3.85, 0.09), abs=0.01)
    later = "col1 not in ('N1277', 'N4526', 'N4751', 'N5328', 'N5516', 'N6861')"
    columns = "--x 7 --x-interval 8:9 --y 3 --y-interval 4:5 --log-x --log-y --pivot 200 --scatter"
    ours = model_for(f'{folder}/mcconnell-ma-2013.txt {columns} --where "{later}"')
    expected = sw.line(**shared.mcconnell_ma(), scatter=True)
    at = {"slope": 5.6, "intercept": 8.3, "scatter": 0.4, "x_mean": 0, "x_sd": 0.2}
    assert ours.log_likelihood(**at) == pytest.approx(expected.log_likelihood(**at))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("stars.csv --yerr 1", "--yerr 1 could be a constant, or column 1, which is 'X'. .* --yerr 1.0"),
        ("t.csv --x 1 --y 3 --yerr 3", "could be a constant"),
        ("t.csv --x a --y c --xerr 2", "--xerr 2.0"),
        ("t.csv --x a --y c --yerr 50", "--yerr 50.0"),
    ],
)
def test_whole_number_as_an_error_must_clearly_be_a_column(command, flags, message):
    assert re.search(message, command(f"fit {flags}", 2).err)
    assert "yerr = y_err" in model_for("stars.csv --yerr 3").provenance.notes[0]


def test_compare_checks_and_reports(command):
    assert "AGREES" in command("compare stars.csv --seed 1 --check").out
    found = json.loads(command("compare stars.csv --scatter --seed 1 --check --json -o r.html --plot c.svg", 1).out)
    assert found["verdicts"] == {"resample": "differs", "exact": "agrees"}
    assert found["fits"]["resample"]["parameters"]["slope"]["sd"] == pytest.approx(0.04251, rel=0.03)
    assert "yerr = y_err" in Path("r.html").read_text(encoding="utf-8")
    assert "DIFFERS" in command("compare stars.csv --scatter --method resample --reference exact").out


def test_simulated_values_are_observed_ones(command):
    command("simulate --slope 2 --intercept -3 --scatter 1.5 --yerr 0.5 --xerr 0.4 -n 20000 --seed 1 -o s.tsv")
    table = pd.read_csv("s.tsv", sep="\t")
    assert stats.kstest(table.y - 2 * table.x, stats.norm(-3, np.sqrt(1.5**2 + 0.5**2 + 0.8**2)).cdf).pvalue > 0.01
    assert "errors in x" in str(model_for("s.tsv --scatter"))
    assert command("simulate --seed 4").out == command("simulate --seed 4").out != command("simulate").out


def test_moments_that_do_not_exist_are_null(command):
    Path("t.csv").write_text("x y\n1 2\n2 3\n3 5\n4 4\n")
    assert json.loads(command("fit t.csv --json").out)["parameters"]["slope"]["sd"] is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "No such file"),
        ("fit .", "directory"),
        ("fit t.csv", "with --x.*'a', 'b', 'c'"),
        ("fit t.csv --x a --y mass", "no column 'mass'.*'a', 'b', 'c'"),
        ("fit t.csv --x a --y kind", "not a number"),
        ("fit stars.csv --bogus", "unrecognized"),
        ("fit stars.csv --prior slope=os.system(1)", "Unknown distribution"),
        ("fit stars.csv --prior slope=Normal(0,-1)", "prior"),
        ("fit stars.csv --prior slope=3", "distribution"),
        ("fit stars.csv --bounds slope=3", "LOW:HIGH"),
        ("fit stars.csv --where \"__import__('os')\"", "Can't follow"),
        ("fit stars.csv --where 2>0", "names no column"),
        ("fit stars.csv --where x>100", "None of the 50 rows"),
        ("fit stars.csv --log-x --pivot 0", "above zero"),
        ("fit stars.csv --cov cov.txt", "shape"),
        ("fit stars.csv --yerr 0", "--scatter"),
        ("fit stars.csv --near-zero drop", "--log-x"),
        ("fit stars.csv -o stars.csv", "is an input"),
        ("fit stars.csv --plot link.png", "is an input"),
        ("fit stars.csv -o fit.html", "must end in"),
        ("demo -o absent/demo.png", "no folder"),
        ("simulate --scatter -1", "--scatter must be"),
        ("simulate -n 1e9", "whole number"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(command, line, message):
    Path("link.png").symlink_to("stars.csv")
    printed = command(line, 2)
    assert re.fullmatch(f"slopewise: .*{message}.*\n", printed.err)
    assert not printed.out


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("0 < n <= 2", [1, 1, 0, 0]),
        ("N = 2 | class == 'B B'", [0, 1, 1, 0]),
        ("id != 5853498713190525697", [1, 0, 1, 1]),
        ("n != 2", [1, 0, 1, 1]),
        ("n != '' AND not class in ('A', '')", [0, 0, 1, 0]),
        ("abs(`E(B-V)` - 0.3) / 2 > 0.075", [1, 0, 0, 1]),
        ("`E(B-V)` == 0.1 or 3.6mag", [1, 0, 0, 1]),
        ("`1` not in [-1, 03]", [1, 1, 0, 1]),
    ],
)
def test_filters(condition, expected):
    table = {"n": [1, 2, 3, np.nan], "class": ["A", None, "B B", "C"], "3.6mag": [0, np.nan, 0, 1]}
    table["id"] = 5853498713190525696 + np.arange(4)
    table["E(B-V)"] = np.float32([0.1, 0.2, 0.3, 0.5])
    assert rows_where(pd.DataFrame(table), condition).tolist() == expected


def test_the_docs_commands_run(command):
    for page in ("README.md", "docs/command-line.md"):
        lines = re.findall(
            r"(?m)^slopewise ((?:fit|compare|simulate) .*)", (Path(__file__).parents[1] / page).read_text()
        )
        assert lines
        for line in lines:
            command(line)


def test_help_has_examples_and_loads_nothing_heavy():
    done = process("fit --help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "examples:" in done.stdout
    assert not re.search(r"\b(numpy|jax|pandas)\b", done.stderr)


@pytest.mark.slow
def test_a_pipe_and_the_cache(tmp_path):
    def fitted(cache):
        environment = os.environ | {"XDG_CACHE_HOME": str(cache), "PYTHONIOENCODING": "ascii"}
        del environment["JAX_COMPILATION_CACHE_DIR"]
        done = process(
            "fit - --scatter --method resample --seed 1", input=Path("stars.csv").read_text(), env=environment
        )
        assert (done.returncode, done.stderr.count("\n")) == (0, 1), done.stderr
        return done.stdout

    first = fitted(tmp_path / "cache")
    programs = list(tmp_path.glob("cache/slopewise/jax/*-cache"))
    assert programs
    assert fitted(tmp_path / "cache") == fitted(tmp_path / "t.csv" / "unwritable") == first
    for program in programs:
        program.write_bytes(b"cut short")
    assert fitted(tmp_path / "cache") == first


def test_standard_input_is_an_input_too():
    Path("t.md").write_text(text := Path("stars.csv").read_text())
    with open("t.md") as table:
        assert "is an input" in process("compare - -o t.md", stdin=table).stderr
    assert Path("t.md").read_text() == text
