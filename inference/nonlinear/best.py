"""The best fit of a curve or a NumPyro model, by least squares where that is what it is."""

import jax
import numpy as np
from scipy.special import chdtrc

from slopewise.inference.draws import on_bound
from slopewise.inference.nonlinear.refitter import Refitter
from slopewise.inference.search.optimum import Optimum, Summit
from slopewise.models import Nonlinear, Program
from slopewise.models.numerics import Array, compiled


def by_least_squares(model: Nonlinear) -> Optimum:
    """The covariance is the inverse of JᵀJ, as `curve_fit` and NIST give it."""
    refitter, n = Refitter(model), model.points
    anchor = refitter.anchor
    is_free, z = ~anchor.is_held, anchor.z_at_optimum[:n]
    basis, root = np.linalg.qr((anchor.jacobian / anchor.lengths)[:, is_free])
    spread = np.zeros((len(is_free), is_free.sum()))
    if anchor.undetermined.any() or (anchor.is_held & ~anchor.is_level).any():
        spread[:] = np.nan
    else:
        spread[is_free] = np.linalg.inv(root) / anchor.lengths[is_free, None]
    if isinstance(model, Program):
        spread = _slopes(model, anchor.optimum) @ spread
    (values,) = model.report(anchor.optimum[None])
    held, rows = on_bound(model, values), len(anchor.z)
    cov = np.where(held | held[:, None], np.nan, spread @ spread.T)
    # A row that is masked out has no slope, and a Gaussian prior's share in fixing the parameters costs no freedom.
    counted = int(np.count_nonzero(anchor.jacobian[:n].any(axis=1) | (z != 0)))
    dof = max(counted - round(is_free.sum() - np.square(basis[n:rows]).sum()) - int(anchor.is_level.sum()), 0)
    chi2 = float(z @ z)
    return Optimum(values, held, cov, chi2, dof, float(chdtrc(dof, chi2)) if dof else np.nan, True, refitter.findings)


def by_climbing(model: Nonlinear) -> Optimum:
    """The peak of the posterior, which has no χ²."""
    summit = Summit(model)
    (values,), cov = model.report(summit.values[None]), summit.cov()
    if isinstance(model, Program):
        cov = (slopes := _slopes(model, summit.values)) @ cov @ slopes.T
    return Optimum(values, on_bound(model, values), cov, np.nan, 0, np.nan, summit.is_reached)


@compiled
def _slopes(model: Program, point: Array) -> Array:
    return (jax.jacrev if model.code.is_reverse_only else jax.jacfwd)(lambda point: model.density(point, model.y)[1])(
        point
    )
