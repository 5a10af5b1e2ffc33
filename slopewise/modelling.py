"""Models from users' data and options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from slopewise.arguments import check_count, check_magnitude, shape_of
from slopewise.columns import MAX_COEFFICIENTS, check_design_size, column, predictors, table_columns
from slopewise.effect_options import effects_of
from slopewise.error_bars import error_bars
from slopewise.given import Given
from slopewise.measurements import Measurements, measurements
from slopewise.models import Data, IndependentNoise
from slopewise.models.effects import Effects
from slopewise.models.numerics import Floats
from slopewise.nuisance_priors import nuisance_priors
from slopewise.precision import RoundedColumn, check_precision, get_narrow_dtype, split_predictors
from slopewise.prior_options import UnitGetter, labels_for, stated_priors
from slopewise.proper import proper
from slopewise.relation import (
    Line,
    Linear,
    Plane,
    Polynomial,
    Relation,
    get_linear_powers,
    get_polynomial_powers,
    powers,
    with_constant,
)

type Errors = ArrayLike | tuple[ArrayLike, ArrayLike]
type Bounds = Mapping[str, tuple[Any, Any]]
type Densities = Mapping[str, dist.Distribution]


def line(
    x: ArrayLike,
    y: ArrayLike,
    yerr: Errors | None = None,
    *,
    names: Sequence[str] | None = None,
    cov: ArrayLike | PathLike[str] | None = None,
    nonneg: bool = False,
    scatter: bool = False,
    bounds: Bounds | None = None,
    priors: Densities | None = None,
    limits: ArrayLike | None = None,
    outliers: bool | str | None = None,
    xerr: Errors | None = None,
    xycorr: ArrayLike | None = None,
    x_model: str = "population",
    components: int = 1,
    data: Any = None,
) -> Relation:
    """The model y = slope × x + intercept.

    Args:
        x: Shape (n,), or (n, k) for a plane, whose `slope` is a vector.
        y: Shape (n,). A row with a NaN or a masked value anywhere is left out, and counted.
        yerr: The standard deviation of y: one number, shape (n,), or a pair of those, (minus, plus).
            With neither it nor `cov`, scatter is fitted.
        names: For a plane, a name for each column of x. By default a table's own.
        cov: In place of `yerr`, the covariance of y, shape (n, n). Or, in place of all the errors, each point's
            covariance of x and then y, shape (n, k + 1, k + 1). It may be the path of a file.
        nonneg: Keep every coefficient at zero or above.
        scatter: Fit an intrinsic scatter: a standard deviation in units of y, added in quadrature to the errors.
        bounds: (lower, upper) for any parameter or any of `names`, with None for an open end.
        priors: A NumPyro distribution for any parameter or any of `names`. The default is flat.
        limits: True for each y that is an upper limit, or "upper", "lower" and "". On such a row y is the
            threshold, and `yerr` the noise of the measurement that failed to reach it.
        outliers: "mixture" (or True) lets points come from a broad background, and "student" gives y heavy tails.
        xerr: Like `yerr`. For a plane, shape (k,) or (n, k), or a covariance for each point, shape (n, k, k).
        xycorr: The correlation of each point's errors in x and y.
        x_model: "population" fits a Gaussian to the true x, given any exact predictors. "joint" includes those in
            the Gaussian. "york" and "orthogonal" reproduce those methods.
        components: How many Gaussians the population has.
        data: A DataFrame, an astropy Table, a dict or a path. The other arguments may then be its columns' names,
            with a list of them for a plane. A cell of y such as "<0.3" is a limit.
    """
    scatter = fits_scatter(nonneg, scatter, yerr, cov)
    given = Given(x, y, yerr, cov, limits, xerr, xycorr).within(data)
    table = table_of("x", predictors("x", given.x), given, scatter)
    labels, headings = None, tuple(table_columns(given.x))
    if table.x.ndim == 2:
        labels = labels_for(names, headings, table.x.shape[1], ("slope", "intercept", "scatter"))
    elif names is not None:
        raise ValueError(f"names is for the columns of a plane's x, shape (n, k); this x has shape {table.x.shape}.")
    sites, design = {"slope": labels, "intercept": None}, with_constant(table.x)
    effects = effects_of(table, design, x_model, components, outliers)
    get_units = partial(given.provenance.units, powers=get_linear_powers(table.x, design.shape[1]))
    parts = parts_of(design, table, effects, sites, scatter, priors, bounds, get_units)
    return proper(
        (Line if labels is None else Plane)(
            **parts, nonneg=bool(nonneg), provenance=given.provenance, headings=headings
        )
    )


def linear(
    design: ArrayLike,
    y: ArrayLike,
    yerr: Errors | None = None,
    *,
    names: Sequence[str] | None = None,
    cov: ArrayLike | PathLike[str] | None = None,
    nonneg: bool = False,
    scatter: bool = False,
    bounds: Bounds | None = None,
    priors: Densities | None = None,
    limits: ArrayLike | None = None,
    outliers: bool | str | None = None,
    xerr: None = None,
    data: Any = None,
) -> Relation:
    """The model y = design @ coef. No constant is added.

    Args:
        design: Shape (n, p): a row for each point, and a column for each coefficient.
        names: A name for each column. By default a table's own.

    The other arguments are those of `line`.
    """
    given = Given(design, y, yerr, cov, limits).within(data)
    check_exact_x("linear", xerr, given.cov)
    scatter = fits_scatter(nonneg, scatter, yerr, cov)
    table = table_of("design", predictors("design", given.x), given, scatter)
    headings = tuple(table_columns(given.x))
    matrix = np.asfortranarray(table.x if table.x.ndim == 2 else table.x[:, None])
    sites = {"coef": labels_for(names, headings, matrix.shape[1], ("coef", "scatter"))}
    effects = effects_of(table, matrix, "population", 1, outliers)
    get_units = partial(given.provenance.units, powers=get_linear_powers(matrix, matrix.shape[1]))
    parts = parts_of(matrix, table, effects, sites, scatter, priors, bounds, get_units)
    return proper(Linear(**parts, nonneg=bool(nonneg), provenance=given.provenance, headings=headings))


def polynomial(
    x: ArrayLike,
    y: ArrayLike,
    yerr: Errors | None = None,
    *,
    degree: int,
    names: Sequence[str] | None = None,
    cov: ArrayLike | PathLike[str] | None = None,
    nonneg: bool = False,
    scatter: bool = False,
    bounds: Bounds | None = None,
    priors: Densities | None = None,
    limits: ArrayLike | None = None,
    outliers: bool | str | None = None,
    xerr: None = None,
    data: Any = None,
) -> Relation:
    """The model y = coef[0] + coef[1] × x + … + coef[degree] × x^degree.

    Args:
        x: Shape (n,).
        names: A name for each coefficient, lowest power first.

    The other arguments are those of `line`.
    """
    given = Given(x, y, yerr, cov, limits).within(data)
    check_exact_x("polynomial", xerr, given.cov)
    scatter = fits_scatter(nonneg, scatter, yerr, cov)
    degree = check_count("degree", degree, MAX_COEFFICIENTS - 1, least=0)
    table = table_of("x", column("x", given.x), given, scatter)
    check_design_size(f"A polynomial of degree {degree}", (len(table.x), degree + 1))
    design = powers(table.x, degree)
    check_magnitude(f"x to the power {degree}", design[:, -1])
    sites = {"coef": labels_for(names, (), degree + 1, ("coef", "scatter"))}
    effects = effects_of(table, design, "population", 1, outliers)
    get_units = partial(given.provenance.units, powers=get_polynomial_powers(degree))
    parts = parts_of(design, table, effects, sites, scatter, priors, bounds, get_units)
    return proper(Polynomial(**parts, nonneg=bool(nonneg), provenance=given.provenance, abscissae=table.x))


def table_of(x_name: str, x: Floats, given: Given, scatter: bool) -> Measurements:
    y = column("y", given.y)
    bars = error_bars(given.x, given.y, (len(y), *x.shape[1:]), given.yerr, given.cov, given.xerr, given.xycorr)
    table = measurements(x_name, x, y, bars, given.limits, scatter=scatter)
    check_rounding(x_name, given, table, scatter)
    return table


def check_rounding(
    x_name: str, given: Given, table: Measurements, scatter: bool, relation: Callable[[Floats], Floats] | None = None
) -> None:
    """Refuses float32 or float16 data that are too coarse. `relation` is that of `check_precision`."""
    if type(given.x) is type(given.y) is np.ndarray and given.x.dtype == given.y.dtype == np.float64:
        return
    xs, y = split_predictors(x_name, given.x, table.x), RoundedColumn("y", table.y, get_narrow_dtype(given.y))
    xerr = () if table.errors is None else table.errors.sd[:-1]
    check_precision(xs, y, table.noise.sd, xerr, scatter=scatter, relation=relation)


def parts_of(
    design: Floats,
    table: Measurements,
    effects: Effects | None,
    sites: Mapping[str, tuple[str, ...] | None],
    scatter: bool,
    priors: Any,
    bounds: Any,
    get_units: UnitGetter,
) -> dict[str, Any]:
    """What every kind of relation is made from."""
    data = Data(design, table.y, table.noise if effects is None else IndependentNoise(table.noise.sd))
    stated = stated_priors(sites, scatter, nuisance_priors(effects, sites.get("slope")), priors, bounds, get_units)
    if effects is not None and all(prior.is_proper for prior in stated.all):
        effects = replace(effects, reach=None)
    return {"data": data, "stated_priors": stated, "kept": table.kept, "effects": effects}


def check_exact_x(maker: str, xerr: object, cov: object) -> None:
    if xerr is not None or len(shape_of(cov)) == 3:
        raise ValueError(
            f"sw.{maker} does not take xerr, or a cov for each point: the true x can be integrated out only where y is "
            "linear in them. For errors in several predictors, use sw.line with x of shape (n, k)."
        )


def fits_scatter(nonneg: object, scatter: object, yerr: object, cov: object) -> bool:
    for name, flag in (("nonneg", nonneg), ("scatter", scatter)):
        if not isinstance(flag, bool | np.bool_):
            hint = " Bound some coefficients alone with bounds=." * (name == "nonneg")
            raise ValueError(f"{name} must be True or False; got {flag!r}.{hint}")
    return bool(scatter) or (yerr is None and cov is None)
