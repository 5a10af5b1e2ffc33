"""NumPyro priors, rebuilt in float64 and in the units of their parameter."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from slopewise.models.layout import has_units
from slopewise.models.numerics import Floats, float64
from slopewise.models.support import argument_names
from slopewise.models.vector_prior import Joint
from slopewise.precision import get_narrow_dtype, get_spacing
from slopewise.provenance import linear_unit
from slopewise.quantities import convert_units, is_scale_parameter
from slopewise.tables.units import unit_of

# The largest rounding error allowed in a prior's location, as a fraction of its width.
MAX_SHIFT = 0.05
# The largest relative error allowed in the variance of any direction of a MultivariateNormal.
MAX_VARIANCE_ERROR = 0.05
FLOAT64_REMEDY = "Create the prior from float64 values, inside `with jax.enable_x64():`."


def convert_prior(name: str, density: dist.Distribution, unit: str) -> dist.Distribution:
    """A scalar prior with no quantities, and with any values that NumPyro derived in float32 recomputed."""
    leaves = jax.tree.leaves(density)
    is_dimensional = any(map(has_units, leaves))
    if not (is_dimensional or any(get_narrow_dtype(leaf) is not None for leaf in leaves)):
        return density
    try:
        with float64():
            return _rebuild(name, density, unit)
    except AttributeError, TypeError:
        if not is_dimensional:
            return density
        raise ValueError(
            f"The {type(density).__name__} prior for {name} has units, which can't be converted for this "
            f"distribution. Give it plain numbers{f' in {unit!r}' * bool(unit)}."
        ) from None


def _rebuild(name: str, density: Any, unit: str) -> Any:
    """Calls the constructor again. Raises AttributeError or TypeError if the arguments can't be recovered."""
    if not type(density).__module__.startswith("numpyro."):
        raise TypeError
    if type(density) is dist.TransformedDistribution and not any(map(has_units, jax.tree.leaves(density))):
        return dist.TransformedDistribution(_rebuild(name, density.base_dist, unit), density.transforms)
    arguments = {key: getattr(density, key) for key in argument_names(density)}
    _check_location(name, arguments)
    for key, value in arguments.items():
        if isinstance(value, dist.Distribution):
            arguments[key] = _rebuild(name, value, unit)
        else:
            value = _convert_argument(name, density, key, unit) if has_units(value) else value
            # An infinity stays float32, so that the caller can report an overflow.
            arguments[key] = value if np.isinf(value).any() else np.asarray(value, np.float64)
    return type(density)(**arguments, validate_args=False)


def _convert_argument(name: str, density: Any, key: str, unit: str) -> Any:
    value, subject = getattr(density, key), f"The {key} of the prior for {name}"
    # The loc and scale of a LogNormal, for example, describe a transformed variable.
    if isinstance(density, dist.TransformedDistribution) and not isinstance(density, dist.LogUniform | dist.Pareto):
        raise TypeError
    if key == "rate":
        return convert_units(subject, value, str(linear_unit(unit_of(unit)) ** -1))
    if key not in ("loc", "scale", "low", "high"):
        raise TypeError
    return convert_units(subject, value, unit, is_difference=key == "scale" or is_scale_parameter(name))


def _check_location(name: str, arguments: dict[str, Any]) -> None:
    """Refuses a `loc`, `low` or `high` that the user gave in float32, if that is too coarse for the prior's width."""
    for key in ("loc", "low", "high"):
        if (dtype := get_narrow_dtype(arguments.get(key))) is None or has_units(arguments[key]):
            continue
        width = arguments["scale"] if "scale" in arguments else arguments.get("high", np.inf) - arguments.get("low", 0)
        spacing = get_spacing(np.array(arguments[key], np.float64, ndmin=1), dtype).max()
        if spacing / 2 > MAX_SHIFT * abs(np.asarray(width)).min():
            raise ValueError(
                f"The {key} of the prior for {name} is {dtype}, which rounds it in steps of {spacing:.3g}: too coarse "
                f"for the prior's width. {FLOAT64_REMEDY}"
            )


def convert_joint_prior(name: str, density: dist.MultivariateNormal, units: Sequence[str]) -> Joint:
    """NumPyro keeps the matrix that it was given, but rounds the mean and its Cholesky factor to JAX's precision."""
    # The constructor's matrix is set first. The others may have been derived from it since.
    key = next(key for key in vars(density) if key in ("covariance_matrix", "precision_matrix", "scale_tril"))
    if has_units(given := getattr(density, key)):
        raise ValueError(
            f"The MultivariateNormal prior for {name} has units, and NumPyro discards those of its mean. Give it plain "
            f"numbers{f' in the units {list(units)}' * any(units)}."
        )
    mean, root = (
        np.array(np.broadcast_to(density.loc, density.shape()), np.float64),
        _factor_matrix(key, np.array(given, np.float64)),
    )
    dtype = get_narrow_dtype(given)
    if not (np.isfinite(mean).all() and np.isfinite(root).all() and (root.diagonal() > 0).all()):
        remedy = f" Its {key} is {dtype}. {FLOAT64_REMEDY}" * (dtype is not None)
        raise ValueError(f"The prior for {name} needs a finite mean and a positive definite covariance.{remedy}")
    if dtype is not None:
        condition = np.linalg.cond(root / np.linalg.norm(root, axis=1, keepdims=True))
        if condition ** (1 if key == "scale_tril" else 2) * np.finfo(dtype).eps > MAX_VARIANCE_ERROR:
            raise ValueError(f"The {key} of the prior for {name} is too ill-conditioned for {dtype}. {FLOAT64_REMEDY}")
    spacing = np.hstack([get_spacing(element, get_narrow_dtype(density.loc)) for element in mean[:, None]])
    # The root mean square of the rounding error's length in whitened coordinates.
    if np.linalg.norm(np.linalg.solve(root, np.diag(spacing))) / 12**0.5 > MAX_SHIFT:
        raise ValueError(
            f"NumPyro rounded the mean of the prior for {name} to float32, in steps of {spacing.max():.3g}: too coarse "
            f"for its covariance. {FLOAT64_REMEDY}"
        )
    return Joint(mean, root)


def _factor_matrix(key: str, matrix: Floats) -> Floats:
    """The covariance's lower Cholesky factor, or NaN if it is not positive definite."""
    if key == "scale_tril":
        return np.tril(matrix)
    matrix = (matrix + matrix.T) / 2
    try:
        if key == "covariance_matrix":
            return np.linalg.cholesky(matrix)
        # Reversing both axes gives the precision as U Uᵀ with U upper triangular, so the factor is U⁻ᵀ.
        return np.tril(np.linalg.inv(np.linalg.cholesky(matrix[::-1, ::-1])[::-1, ::-1].T))
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)
