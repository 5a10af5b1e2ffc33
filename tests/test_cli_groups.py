"""`slopewise fit --by`."""

import json

import numpy as np
import pandas as pd
import pytest

import slopewise as sw

RNG = np.random.default_rng(0)
SURVEY = pd.DataFrame({"name": RNG.choice(["m31", "=1+1", "NGC 1"], 90), "x": RNG.uniform(2, 9, 90), "yerr": 0.5})
SURVEY = SURVEY.assign(y=RNG.normal(SURVEY.x * SURVEY.name.str.len() + 5, 1), band=RNG.integers(2, size=90))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SURVEY.to_csv("s.csv", index=False)


def rows_of(command, line):
    return json.loads(command(f"fit {line} --json --seed 1").out)["fits"]


def test_each_group_is_fitted_as_python_fits_it(command):
    groups = SURVEY[SURVEY.x > 3].groupby("name", sort=False)
    expected = sw.fit_many({key: sw.line(t.x - 5, t.y, t.yerr, scatter=True) for key, t in groups}, seed=1).table
    found = pd.DataFrame(rows_of(command, "s.csv --by NAME --scatter --where 'x > 3' --pivot 5")).set_index("name")
    assert found.index.tolist() == expected.index.tolist()
    assert found.points.tolist() == expected.points.tolist()
    np.testing.assert_allclose(found.filter(regex="_mean|_sd|%"), expected.filter(regex="_mean|_sd|%"), rtol=1e-8)
    np.testing.assert_allclose(found.slope_mean, found.index.str.len(), atol=0.5)


def test_several_columns_and_a_covariance(command):
    cov = 0.5 ** abs(np.subtract.outer(range(90), range(90)))
    np.save("cov.npy", cov)
    found = rows_of(command, "s.csv --by name,band --cov cov.npy")
    assert len(found) == 6
    for row in found:
        own = np.flatnonzero((SURVEY.name == row["name"]) & (SURVEY.band == row["band"]))
        best = sw.best_fit(sw.line(SURVEY.x[own], SURVEY.y[own], cov=cov[np.ix_(own, own)]))
        assert row["slope_mean"] == pytest.approx(best["slope"], abs=0.15 * row["slope_sd"])


def test_the_saved_table_keeps_text_as_text_and_seeds_whole(command):
    printed = command("fit s.csv --by name --scatter --seed 1 -o out.csv")
    assert "3 data sets: 3 by exact" in printed.out
    saved = pd.read_csv("out.csv")
    assert sorted(saved.name) == ["'=1+1", "NGC 1", "m31"]
    assert saved.seed.tolist() == [row["seed"] for row in rows_of(command, "s.csv --by name --scatter")]
    assert saved.seed.max() < 1e15


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("bad,1,0.5,2,0", "", "Too few points"),
        ("bad,1,0.5,oops,0", "", "'oops'"),
        ("bad,inf,0.5,2,0", "", "infinite"),
        ("bad,1,-0.5,2,0", "", "negative"),
        ("bad,1,0.5,-2,0", "--log-y --symmetric", "at or below zero"),
    ],
)
def test_a_bad_group_costs_only_its_row(command, rows, flags, message):
    clean = rows_of(command, f"s.csv --by name {flags}")
    with open("s.csv", "a") as file:
        file.write(f"{rows}\n,1,0.5,2,0\n")
    *others, bad = rows_of(command, f"s.csv --by name {flags}")
    assert [row["slope_mean"] for row in others] == pytest.approx([row["slope_mean"] for row in clean], rel=1e-9)
    assert message in bad["error"]
    assert bad["slope_mean"] is None
    printed = command(f"fit s.csv --by name {flags}")
    assert printed.out.startswith("1 of 4 FAILED")
    assert "no 'name', and were set aside" in " ".join(printed.out.split())


def test_an_infinite_x_does_not_cost_the_others_their_pivot(command):
    with open("s.csv", "a") as file:
        file.write("bad,inf,0.5,2,0\n")
    assert [bool(row["error"]) for row in rows_of(command, "s.csv --by name --pivot median")] == [False] * 3 + [True]


@pytest.mark.parametrize(
    "keys", [("1.1", "1.10"), ("007", "7"), ("4295806720000000000", "4295806720000000001"), ("M31", "m31"), ("1", "2")]
)
def test_keys_that_are_spelled_apart_stay_apart(command, keys):
    SURVEY.assign(seed=np.array(keys)[SURVEY.band]).to_csv("s.csv", index=False)
    with open("s.csv", "a") as file:
        file.write("m31,1,0.5,2,0,\n")
    found = json.loads(command("fit s.csv --by seed --json").out)
    assert {str(row[found["by"][0]]): row["points"] for row in found["fits"]} == {
        key: (SURVEY.band == k).sum() for k, key in enumerate(keys)
    }
    assert ("case or spacing" in " ".join(found["notes"])) == ("M31" in keys)


def test_any_run_of_spaces_in_a_key_is_one(command):
    SURVEY.assign(name=np.array(["NGC 1", "NGC  1", "NGC\xa01"])[np.arange(90) % 3]).to_csv("s.csv", index=False)
    assert [(row["name"], row["points"]) for row in rows_of(command, "s.csv --by name")] == [("NGC 1", 90)]


def test_floats_too_long_to_tell_apart_are_refused_and_a_filtered_group_is_noted(command):
    SURVEY.assign(id=4.3e18).to_parquet("s.parquet")
    assert "too long to tell apart" in command("fit s.parquet --by id", 2).err
    assert "no row in 1 of the data sets" in command("fit s.csv --by band --where 'band > 0'").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--by nme", "Did you mean 'name'"),
        ("--by x", "No data set could be fitted"),
        ("--by name --y nope", "no column 'nope'"),
        ("--by name --plot a.png", "does not go with --by"),
        ("--by name -o a.nc", ".csv, .tsv"),
        ("--by name -o s.csv", "it is an input"),
    ],
)
def test_bad_requests(command, flags, message):
    assert message in command(f"fit s.csv {flags}", 2).err
