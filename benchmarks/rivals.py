"""The fastest peer that we know of, for those of the cases and methods that have one."""

import cases
import curves
import designs
import errors_in_x
import lines
import numpy as np
from scipy.optimize import nnls


def _pairs(design, y, yerr, draws, solve):
    def run(seed):
        matrix, target, rng = design / yerr[:, None], y / yerr, np.random.default_rng(seed)
        picks = (rng.integers(len(y), size=len(y)) for _ in range(draws))
        return np.transpose([solve(matrix[rows], target[rows])[0] for rows in picks])

    return run


def _closed_form(design, y, yerr, draws):
    def run(seed):
        inverse = np.linalg.pinv(design / yerr[:, None])
        return np.random.default_rng(seed).multivariate_normal(inverse @ (y / yerr), inverse @ inverse.T, draws).T

    return run


def rival(name, kind, data, draws):
    """A function of a seed, which gives draws (parameters, draws)."""
    y, yerr = data["y"], data.get("yerr")
    if name == "Curve":
        case = cases.decay, data["x"], y, yerr, [1.0, 1.0, 0.0], draws
        return curves.by_nutpie(*case) if kind == "nutpie" else curves.scipy_loop(*case)
    if name == "Errors in x":
        return errors_in_x.nutpie_compiled(data["x"], y, yerr, data["xerr"], draws)
    if name == "Scatter":
        return lines.nutpie_compiled(data["x"], y, yerr, draws)
    if name == "12 templates":
        design = cases.design_of(data)
    else:
        design = np.vander(data["x"], 4, increasing=True) if name == "Cubic" else np.vander(data["x"], 2)
    if name == "Dense `cov`":
        return designs.numpy_refits(design, y, cases.covariance(len(y)), draws)
    return {
        "closed form": lambda: _closed_form(design, y, yerr, draws),
        "NumPy": lambda: lines.numpy_refits(design, y, yerr, draws),
        "`lstsq` loop": lambda: _pairs(design, y, yerr, draws, np.linalg.lstsq),
        "`nnls` after QR": lambda: designs.nnls_loop(design, y, yerr, draws, True),
        "`nnls` loop": lambda: _pairs(design, y, yerr, draws, nnls),
        "nutpie": lambda: designs.nutpie_compiled(design, y, yerr, draws),
    }[kind]()
