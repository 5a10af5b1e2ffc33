"""The optimum of the data as measured, its covariance, and the goodness of fit."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc

from slopewise.inference.draws import on_bound
from slopewise.inference.nonlinear.best import by_climbing, by_least_squares
from slopewise.inference.search.optimum import Optimum, Summit
from slopewise.inference.solvers.least_squares import Factors, LeastSquares
from slopewise.inference.solvers.refinement import Refined, refine
from slopewise.inference.solvers.refitter import refitter_for
from slopewise.inference.solvers.stacked import triangles
from slopewise.models import AnyModel, Model, Nonlinear
from slopewise.models.blas import serial_blas
from slopewise.models.effects import Effects
from slopewise.models.numerics import Array, Floats
from slopewise.models.threads import in_one_thread


@serial_blas
def best_fit(model: AnyModel) -> Optimum:
    with in_one_thread(model.factorises):
        if isinstance(model, Model) and model.effects is not None:
            return _with_effects(model, model.effects)
        if not isinstance(model, Nonlinear):
            return _linear(model)
        return by_climbing(model) if model.residuals is None or model.code.is_reverse_only else by_least_squares(model)


def _linear(model: Model) -> Optimum:
    problem = LeastSquares.of(model.data.independent, model.priors)
    values, factors, residuals = refitter_for(problem).own_optimum()
    p, n, held = len(factors.root), model.points, on_bound(model, values)
    cov = np.full((len(values), len(values)), np.nan)
    if not held[:p].any() and model.priors.tethers is None:
        rough = Refined(values[:p], solve_triangular(factors.root, np.eye(p)), residuals)
        coefficients, spread, residuals = refine(problem, factors.weights, rough, model.design_rounding())
        values, cov[:p, :p] = np.append(coefficients, values[p:]), spread @ spread.T
        if len(values) > p and not held[p]:
            coupling, curvature = _scatter_hessian(factors, residuals[:n], values[p])
            # The inverse of the Hessian [[I, coupling], [couplingᵀ, curvature]], by its Schur complement.
            direction = np.append(-rough.spread @ coupling, 1.0)
            cov = np.pad(cov[:p, :p], (0, 1)) + np.outer(direction, direction) / (curvature - coupling @ coupling)
    chi2 = float(residuals[:n] @ residuals[:n])
    dof = max(n - round(_leverage(factors, n, ~held[:p])) - (len(values) - p), 0)
    return Optimum(values, held, cov, chi2, dof, float(chdtrc(dof, chi2)) if dof else np.nan)


def _with_effects(model: Model, effects: Effects) -> Optimum:
    """χ² is that of the detections that are not outliers. It tests the model only where that is all of the points."""
    summit, p = Summit(model), len(model.priors.coefficients)
    values, held, counted = summit.values, summit.is_held, np.array(effects.is_detected)
    z = model.integrated.standardised(values)
    if effects.outliers == "mixture":
        counted &= model.integrated.outlier_probability(values[None])[0] < 0.5
        z = z * counted
    if held[:p].any() or model.priors.tethers is not None:
        cov = np.full((len(values), len(values)), np.nan)
    else:
        cov = _york_cov(model, effects, values, z) if effects.x_model == "york" and len(values) == p else summit.cov()
    # A Gaussian prior's share in fixing the coefficients is its share of their precision.
    priors = model.priors.gaussian_rows
    by_priors = np.nan_to_num(((priors.design @ cov[:p, :p] * priors.design).sum(axis=1) / priors.sd**2).sum())
    dof = max(int(counted.sum()) - round((~held[:p]).sum() - by_priors) - (model.priors.scatter is not None), 0)
    is_test = dof and effects.outliers is None and effects.sides is None
    return Optimum(
        values, held, cov, float(z @ z), dof, float(chdtrc(dof, z @ z)) if is_test else np.nan, summit.is_reached
    )


def _york_cov(model: Model, effects: Effects, coefficients: Floats, z: Floats) -> Floats:
    """York's own errors, which his users quote: those of least squares on the true x that fit best."""
    sd, k = effects.errors.sd.T, effects.errors.predictors
    loadings = sd * np.append(coefficients[:k], -1)
    coupling = (effects.errors.correlation_matrices @ loadings[..., None])[..., 0]
    width = np.sqrt(np.vecdot(loadings, coupling))
    problem = LeastSquares.of(model.data, model.priors)
    columns = problem.columns.copy()
    columns[:k, : model.points] += (sd * coupling).T[:k] * z / width
    (root,) = triangles([columns], 1 / np.append(width, problem.sd[model.points :])[None])
    spread = solve_triangular(root, np.eye(len(root)))
    return spread @ spread.T


def _scatter_hessian(factors: Factors, residuals: Floats, scatter: float) -> tuple[Floats, float]:
    """The scatter's row of the Hessian of −log L: against the whitened coefficients, and against itself."""
    precision = factors.weights[: len(residuals)] ** 2
    coupling = factors.basis[:, : len(residuals)] @ (2 * scatter * precision * residuals)
    return coupling, precision @ (1 - residuals**2 + 2 * scatter**2 * precision * (2 * residuals**2 - 1))


def _leverage(factors: Factors, points: int, free: Array) -> float:
    """How many coefficients the data fix, which leaves out those that bounds or priors do."""
    face = np.linalg.qr(factors.root[:, free]).Q
    return float(free.sum() - np.square(face.T @ factors.basis[:, points:]).sum())
