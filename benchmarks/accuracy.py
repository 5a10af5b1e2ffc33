"""Correct digits on NIST's linear sets, beside the best of SciPy's and statsmodels' solvers on each."""

import warnings

import numpy as np
import reference
import scipy.linalg
import statsmodels.api as sm

import slopewise as sw


def digits(found, certified):
    """The least number of correct digits among the values, up to the 15 that are certified."""
    error = np.nan_to_num(np.abs(found / certified - 1), nan=1).max()
    return float(np.clip(-np.log10(max(error, 1e-15)), 0, 15))


def peers(design, y):
    """Each solver's coefficients, and their standard errors for a unit residual sd where it gives any."""
    for driver in ("gelsd", "gelsy", "gelss"):
        yield scipy.linalg.lstsq(design, y, lapack_driver=driver)[0], np.nan
    q, r = scipy.linalg.qr(design, mode="economic")
    yield scipy.linalg.solve_triangular(r, q.T @ y), np.linalg.norm(scipy.linalg.inv(r), axis=1)
    for method in ("pinv", "qr"):
        found = sm.OLS(y, design).fit(method)
        yield found.params, np.sqrt(np.diag(found.normalized_cov_params))


def compare(name, as_polynomial=True):
    """Our digits and the best peer's, for the coefficients and then for their errors."""
    design, y, coefficients, errors, sd = reference.nist(name)
    if as_polynomial and name not in ("NoInt1", "NoInt2", "Longley"):
        best = sw.best_fit(sw.polynomial(design[:, 1], y, sd or 1.0, degree=len(errors) - 1))
    else:
        best = sw.best_fit(sw.linear(design, y, sd or 1.0))
    with warnings.catch_warnings(action="ignore"):
        others = list(peers(design, y))
    found = [(digits(best["coef"], coefficients), max(digits(each, coefficients) for each, _ in others))]
    if sd:  # two sets have no noise, and certify errors of zero
        found.append((digits(np.diag(best.cov) ** 0.5, errors), max(digits(each * sd, errors) for _, each in others)))
    return found


if __name__ == "__main__":
    print("| Set | Coefficients | Best peer | Standard errors | Best peer |\n" + "|---" * 5 + "|")
    for name in reference.NIST:
        cells = [f"{value:.1f}" for pair in compare(name) for value in pair]
        print(f"| {name} | {' | '.join([*cells, '–', '–'][:4])} |")
