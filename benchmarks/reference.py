"""The reference data beside the checkout, for tests and benchmarks."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

FOLDER = Path(__file__).parents[2] / "shared" / "reference"
NIST = ("Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6)))


class Certified(NamedTuple):
    design: np.ndarray
    y: np.ndarray
    coefficients: np.ndarray
    errors: np.ndarray
    residual_sd: float


def nist(name):
    path = FOLDER / "nist-linear" / f"{name}.dat"
    text, (y, *x) = path.read_text(), np.loadtxt(path, skiprows=60).T
    index, coefficients, errors = np.array(re.findall(r"^\s+B(\d+)\s+(\S+)\s+(\S+)\s*$", text, re.M), float).T
    design = x[0][:, None] ** index if len(x) == 1 else np.column_stack([np.ones_like(y), *x])
    return Certified(design, y, coefficients, errors, float(re.search(r"Standard Deviation +(\d\S+)", text)[1]))


# Each takes NumPy or jax.numpy, x and the parameters.
CURVES = {
    "Misra1a": lambda xp, x, b: b[0] * (1 - xp.exp(-b[1] * x)),
    "Chwirut2": lambda xp, x, b: xp.exp(-b[0] * x) / (b[1] + b[2] * x),
    "Gauss1": lambda xp, x, b: (
        b[0] * xp.exp(-b[1] * x) + sum(b[k] * xp.exp(-(((x - b[k + 1]) / b[k + 2]) ** 2)) for k in (2, 5))
    ),
    "Thurber": lambda xp, x, b: (b[0] + x * (b[1] + x * (b[2] + x * b[3]))) / (1 + x * (b[4] + x * (b[5] + x * b[6]))),
    "Eckerle4": lambda xp, x, b: b[0] / b[1] * xp.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
}


def nist_curve(name):
    """The two starting points, and the certified results. The design is x."""
    path = FOLDER / "nist-nonlinear" / f"{name}.dat"
    text, (y, x) = path.read_text(), np.loadtxt(path, skiprows=60).T
    *starts, values, errors = np.array(re.findall(r"^\s+b\d+ =\s+(\S+)\s+(\S+)\s+(\S+)\s+(\S+)", text, re.M), float).T
    return starts, Certified(x, y, values, errors, float(re.search(r"Residual Standard Deviation: +(\S+)", text)[1]))


def posteriordb(name):
    return json.loads((FOLDER / "posteriordb" / f"{name}.json").read_text())


def jla():
    """Redshifts, distance moduli and their covariance."""
    z, mu = np.loadtxt(FOLDER / "astronomy" / "jla_mub.txt").T
    return z, mu, np.loadtxt(FOLDER / "astronomy" / "jla_mub_covmatrix.dat")[1:].reshape(len(z), -1)


def spectrum(points, signal_to_noise=20, seed=0):
    """The 12 galaxy templates in their own units, a noisy mixture of four of them, and its error."""
    wavelengths = np.geomspace(1500, 20_000, points)
    files = sorted((FOLDER / "templates").glob("*.dat"))
    design = np.column_stack([np.interp(wavelengths, *np.loadtxt(path).T) for path in files])
    flux = (design / design.mean(axis=0))[:, [1, 4, 7, 9]] @ [1, 2, 0.5, 1] * 1e-8
    error = flux.mean() / signal_to_noise
    return design, np.random.default_rng(seed).normal(flux, error), error


def _logarithm(value, low, high):
    """log10, and its (minus, plus) errors."""
    return np.log10(value), (np.log10(value / low), np.log10(high / value))


def pearson_york():
    """This and the rest give the arguments of `sw.line`."""
    x, y, x_weight, y_weight = np.loadtxt(FOLDER / "pearson-york.csv", delimiter=",", skiprows=1).T
    return {"x": x, "y": y, "yerr": y_weight**-0.5, "xerr": x_weight**-0.5}


def tully_fisher():
    """Log baryonic mass on log flat velocity."""
    table = np.loadtxt(FOLDER / "astronomy" / "BTFR.dat", usecols=(1, 2, 5, 6))
    mass, mass_err, speed, speed_err = table[table[:, 2] > 0].T
    return {"x": np.log10(speed), "y": mass, "yerr": mass_err, "xerr": speed_err / speed / np.log(10)}


def planck_clusters():
    """Log SZ mass on log dynamical mass."""
    table = pd.read_csv(FOLDER / "astronomy" / "cluster_data.txt", sep="\t", na_values="-")
    table = table.query("Flag in (1, 2) and Beyond_PSZ2 == 0")
    x, y = table.Mdyn1p5, table.MSZ
    return {"x": np.log(5 / 3 * x), "y": np.log(5 / 3 * y), "yerr": table.err_MSZ / y, "xerr": table.err_Mdyn1p5 / x}


def mcconnell_ma():
    """Log black-hole mass on log(σ / 200 km/s), less the six galaxies that were added after the paper."""
    later = ("N1277", "N4526", "N4751", "N5328", "N5516", "N6861")
    rows = [line.split() for line in (FOLDER / "astronomy" / "mcconnell-ma-2013.txt").read_text().splitlines()]
    table = np.array([row[2:5] + row[6:9] for row in rows if len(row) > 15 and row[0] not in ("Col.", *later)], float).T
    (y, yerr), (x, xerr) = _logarithm(*table[:3]), _logarithm(*table[3:] / 200)
    return {"x": x, "y": y, "yerr": yerr, "xerr": xerr}


def black_holes():
    """Log black-hole mass on log(σ / 200 km/s), with upper limits."""
    table = pd.read_csv(FOLDER / "astronomy" / "BHcompilation_updated.csv", na_values=-1234).query("SELECTED == 1")
    errors = {"yerr": table.DMBH / table.CONFLEVEL, "xerr": table.DSIG, "limits": table.UPPERLIMIT}
    return {"x": table.SIG - np.log10(200), "y": table.MBH, **errors}


def x_ray_binaries():
    """Log radio luminosity, with upper limits, on log X-ray luminosity, less the rows where that is a limit."""
    table = pd.read_csv(FOLDER / "astronomy" / "interpolated_lrlx.txt").query("Lx_uplim_bool == 0")
    xerr = tuple(half / table.Lx / np.log(10) for half in (table.Lx_unc_l, table.Lx_unc_u))
    errors = {"yerr": table.Lr_unc / table.Lr / np.log(10), "xerr": xerr, "limits": table.Lr_uplim_bool}
    return {"x": np.log10(table.Lx) - 36, "y": np.log10(table.Lr), **errors}
