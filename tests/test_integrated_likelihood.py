"""Each likelihood with measurement effects, against numerical integration over the true values."""

import jax
import latent
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import slopewise as sw
from slopewise.models.effects.normal_tail import log_cdf, log_cdf_2d
from slopewise.models.numerics import compiled

RNG = np.random.default_rng(0)
X = np.array([-1.2, -0.4, 0.1, 0.5, 0.9, 1.7, 2.2, 3.0])
Y = np.array([-1.0, 1.9, 0.6, 2.4, 1.1, 5.0, 5.1, 3.5])
MINUS, PLUS = RNG.uniform(0.15, 0.7, (2, 8, 3))
PLUS[2], MINUS[4] = 0, 0  # one-sided errors
RHO = RNG.uniform(-0.85, 0.85, 8)
SIDES = np.array([0, 1, 0, -1, 0, 0, 0, 1])
WORDS = np.array(["", "upper", "lower"])[SIDES]
LINE = {"slope": 1.7, "intercept": 0.8, "scatter": 0.6}
ONE = {"x_mean": 0.6, "x_sd": 1.1}
TWO = {"x_mean": [-0.5, 1.8], "x_sd": [0.6, 0.9], "x_weight": [0.3, 0.7]}
BACKGROUND = {"outlier_fraction": 0.2, "outlier_mean": 2.0, "outlier_sd": 3.0}
FEATURES = ("skew x", "skew y", "xycorr", "limits", "components", "outliers")


def build(features, **options):
    """The model, each point's grid of errors, its sides, and the population's parameters and density."""
    minus, plus = MINUS[:, :2].copy(), PLUS[:, :2].copy()
    for j, name in enumerate(("skew x", "skew y")):
        if name not in features:
            minus[:, j] = plus[:, j] = (minus[:, j] + plus[:, j]) / 2
    minus[5, 0] = plus[5, 0] = 0  # an exact x
    rho, sides = RHO * ("xycorr" in features), SIDES * ("limits" in features)
    values = TWO if "components" in features else ONE
    options = {"components": np.size(values["x_sd"]), "outliers": "outliers" in features, "scatter": True} | options
    words = WORDS if "limits" in features else None
    model = sw.line(
        X, Y, (minus[:, 1], plus[:, 1]), xerr=(minus[:, 0], plus[:, 0]), xycorr=rho, limits=words, **options
    )
    minus[sides > 0, 1], plus[sides < 0, 1] = plus[sides > 0, 1], minus[sides < 0, 1]
    grids = [
        latent.error_grid(a, b, [[1, r * (a + b).all()], [r * (a + b).all(), 1]])
        for a, b, r in zip(minus, plus, rho, strict=True)
    ]
    weights, means, sds = (np.atleast_1d(values.get(name, 1.0)) for name in ("x_weight", "x_mean", "x_sd"))
    return model, grids, sides, values, latent.population(weights, means, sds**2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "features",
    [(), *zip(FEATURES), FEATURES[:2], ("skew x", "limits"), ("skew y", "limits", "xycorr"), FEATURES],
    ids=str,
)
def test_a_line_with_errors_in_x(features):
    model, grids, sides, values, density = build(features)
    points = list(zip(X, Y, grids, [density] * 8, strict=True))
    expected = np.array(
        [latent.likelihood(*point, *LINE.values(), side) for point, side in zip(points, sides, strict=True)]
    )
    if "outliers" in features:
        stray = [latent.likelihood(*point, 0, 2.0, 3.0, side) for point, side in zip(points, sides, strict=True)]
        expected, values = 0.8 * expected + 0.2 * np.array(stray), values | BACKGROUND
    np.testing.assert_allclose(model.pointwise_log_likelihood(**LINE, **values), np.log(expected), atol=3e-6)
    assert model.log_likelihood(**LINE, **values) == pytest.approx(np.log(expected).sum(), abs=1e-5)


@pytest.mark.parametrize("features", [(), ("skew x", "skew y", "xycorr")], ids=str)
def test_the_orthogonal_model_is_even_along_the_line(features):
    model, grids, *_ = build(features, x_model="orthogonal")
    expected = [
        latent.likelihood(*point, lambda x: np.hypot(1, 1.7), *LINE.values()) for point in zip(X, Y, grids, strict=True)
    ]
    np.testing.assert_allclose(model.pointwise_log_likelihood(**LINE), np.log(expected), atol=3e-6)


def test_yorks_model_takes_the_best_true_x():
    xerr, yerr = (MINUS + PLUS).T[:2]
    model = sw.line(X, Y, yerr, xerr=xerr, xycorr=RHO, x_model="york", scatter=True)
    true_x = np.linspace(-6, 8, 70_001)
    for k, found in enumerate(model.pointwise_log_likelihood(**LINE)):
        shared = RHO[k] * xerr[k] * yerr[k]
        errors = stats.multivariate_normal([X[k], Y[k]], [[xerr[k] ** 2, shared], [shared, yerr[k] ** 2 + 0.36]])
        cov_free = errors.logpdf(np.column_stack([true_x, 1.7 * true_x + 0.8])).max()
        assert found == pytest.approx(cov_free - stats.norm.logpdf(0, scale=xerr[k]), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("skewed", "tolerance"), [(0, 1e-6), (1, 1e-5), (2, 0.01)])
def test_a_plane(skewed, tolerance):
    """With three or more errors cut at once, the chance comes from quasi-random points."""
    x, plus = np.column_stack([X, X[::-1] ** 2 / 3]), MINUS + PLUS
    minus = np.where(np.arange(3) < skewed, plus * [0.5, 1.6, 1], plus)
    correlation = np.array([[1, 0.5 * (not skewed), 0.4], [0.5 * (not skewed), 1, -0.3], [0.4, -0.3, 1]])
    errors = {"yerr": plus[:, 2], "xerr": (minus[:, :2], plus[:, :2]), "xycorr": [0.4, -0.3]}
    if not skewed:
        errors = {"cov": correlation * plus[:, None] * plus[..., None]}
    model = sw.line(x, Y, **errors, limits=WORDS, scatter=True)
    density = latent.population([1], [[0.6, 1.0]], [[[1.21, -0.44], [-0.44, 0.64]]])
    expected = [
        latent.likelihood(
            x[k], Y[k], latent.error_grid(minus[k], plus[k], correlation, 26), density, [1.2, -0.5], 0.8, 0.9, SIDES[k]
        )
        for k in range(8)
    ]
    found = model.pointwise_log_likelihood(
        slope=[1.2, -0.5], intercept=0.8, scatter=0.9, x_mean=[0.6, 1], x_sd=[1.1, 0.8], x_corr=[-0.5]
    )
    np.testing.assert_allclose(found, np.log(expected), atol=tolerance)


def test_an_asymmetric_error_skews_toward_its_longer_half():
    """5 +2/−0.5: a true value of 7 is as likely as one of 4.5, and both are one sd away."""
    model = sw.linear([1.0], [5.0], (0.5, 2.0))
    found = model.log_likelihood(coef=np.array([[5.0], [7.0], [4.5], [3.0]]))
    np.testing.assert_allclose(found, stats.norm.logpdf([0, 1, 1, 4]) - np.log(1.25), atol=1e-4)


def test_a_one_sided_error_is_a_half_normal():
    found = sw.linear([1.0], [5.0], (0, 0.3)).log_likelihood(coef=np.array([[5.1], [5.9], [4.99]]))
    np.testing.assert_allclose(found[:2], stats.halfnorm.logpdf([5.1, 5.9], 5, 0.3))
    assert found[2] < -1e4


def test_limits_far_into_the_tail():
    model = sw.linear([1.0] * 3, [0.0, -20.0, 100.0], 0.5, limits=["", "upper", "lower"])
    found = model.pointwise_log_likelihood(coef=[0.0])
    np.testing.assert_allclose(found[1:], special.log_ndtr([-40.0, -200.0]), rtol=1e-12)


def test_a_limit_with_no_error_is_hard():
    model = sw.line(X, Y, np.where(SIDES, np.nan, 0.4), limits=WORDS, scatter=True)
    z = (Y - 1.7 * X - 0.8) / 0.6
    np.testing.assert_allclose(
        model.pointwise_log_likelihood(**LINE)[SIDES != 0], stats.norm.logcdf(SIDES * z)[SIDES != 0]
    )


@pytest.mark.parametrize("nu", [1.0, 1.3, 4.0, 80.0])
def test_students_t(nu):
    y, yerr = np.add(Y, [0, 25, 0, 9, 0, -300, 0, -14]), PLUS[:, 0] + 0.1
    model = sw.line(X, y, yerr, xerr=0.5, limits=WORDS, scatter=True, outliers="student")
    share = 1.21 / 1.46
    t = stats.t(nu, 0.8 + 1.7 * (0.6 + share * (X - 0.6)), np.sqrt(yerr**2 + 0.36 + 1.7**2 * share * 0.25))
    of_x = stats.norm.logpdf(X, 0.6, 1.46**0.5)
    expected = of_x + np.choose(SIDES, [t.logpdf(y), t.logcdf(y), t.logsf(y)], mode="wrap")
    np.testing.assert_allclose(model.pointwise_log_likelihood(**LINE, **ONE, nu=nu), expected, atol=1e-3)
    model = sw.line(X, y, yerr, xerr=0.5, scatter=True, outliers="student")
    np.testing.assert_allclose(model.pointwise_log_likelihood(**LINE, **ONE, nu=nu), of_x + t.logpdf(y), rtol=1e-11)


def test_students_t_with_asymmetric_errors():
    y, (minus, plus) = np.add(Y, [0, 25, -4, 9, 6, -30, 0, 0]), (MINUS[:, 0], 2 * PLUS[:, 0])
    found = sw.line(X, y, (minus, plus), scatter=True, outliers="student").pointwise_log_likelihood(**LINE, nu=2.5)

    def split(r, sd, sign):
        return sd * stats.skewnorm.pdf(r, -sign * sd / 0.6, scale=np.hypot(sd, 0.6))

    for k, r in enumerate(y - 1.7 * X - 0.8):
        v = np.linspace(0, 6, 200_001)
        density = v * stats.chi.pdf(v, 2.5, scale=2.5**-0.5) * (split(v * r, minus[k], -1) + split(v * r, plus[k], 1))
        assert found[k] == pytest.approx(np.log(integrate.simpson(density, x=v) / (minus[k] + plus[k])), abs=1e-3)


@pytest.mark.parametrize("has_limits", [False, True])
def test_a_covariance_with_errors_in_x(has_limits):
    """Against the joint Gaussian of all x and y."""
    cov, xerr, sides = 0.3 * 0.7 ** abs(np.subtract.outer(range(8), range(8))), PLUS[:, 0], SIDES * has_limits
    cov[7], cov[:, 7] = cov[7] * (not has_limits), cov[:, 7] * (not has_limits)  # a hard limit
    model = sw.line(X, Y, cov=cov, xerr=xerr, limits=WORDS if has_limits else None, scatter=True)
    joint = np.kron(1.21 * np.outer([1, 1.7], [1, 1.7]), np.eye(8))
    joint += np.block([[np.diag(xerr**2), 0 * cov], [0 * cov, cov + 0.36 * np.eye(8)]])
    gap, sides = np.append(X - 0.6, Y - 1.7 * 0.6 - 0.8), np.append(np.zeros(8), sides)

    def log_density(seen):
        return stats.multivariate_normal(cov=joint[seen][:, seen]).logpdf(gap[seen])

    seen = sides == 0
    expected = log_density(seen)
    if has_limits:
        gain, flip = joint[~seen][:, seen] @ np.linalg.inv(joint[seen][:, seen]), sides[~seen]
        rest = (joint[~seen][:, ~seen] - gain @ joint[seen][:, ~seen]) * np.outer(flip, flip)
        rest = stats.multivariate_normal(cov=rest, seed=0, abseps=1e-12)
        expected += rest.logcdf(flip * (gap[~seen] - gain @ gap[seen]))
    else:
        alone = [expected - log_density(np.arange(16) % 8 != k) for k in range(8)]
        np.testing.assert_allclose(model.pointwise_log_likelihood(**LINE, **ONE), alone)
    assert model.log_likelihood(**LINE, **ONE) == pytest.approx(expected, abs=1e-3 if has_limits else 1e-10)


def test_the_normal_tail():
    z = np.append(np.linspace(-60, 9, 2000), -1e6)
    np.testing.assert_allclose(compiled(log_cdf)(z), special.log_ndtr(z), rtol=1e-12, atol=1e-11)


corner = compiled(jax.value_and_grad(lambda point: log_cdf_2d(*point)))


@given(st.floats(-40, 12), st.floats(-40, 12), st.floats(-0.995, 0.995))
def test_the_corner_of_two_normals(a, b, rho):
    def by_quadrature(a, b, rho):
        t = a - np.append(0, np.geomspace(1e-9, 150, 20_000))
        height = stats.norm.logpdf(t) + special.log_ndtr((b - rho * t) / np.sqrt(1 - rho**2))
        return height.max() + np.log(-integrate.simpson(np.exp(height - height.max()), x=t))

    point = np.array([a, b, rho])
    value, gradient = corner(point)
    assert value == pytest.approx(by_quadrature(*point), abs=2e-6)
    slopes = [(by_quadrature(*point + step) - by_quadrature(*point - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-3, atol=1e-3)


def test_the_halves_of_an_error_join_without_a_spike():
    near = 5 + np.linspace(-1e-3, 1e-3, 2001)[:, None]
    heights = sw.linear([1], [5.0], (0.5, 2.0)).log_likelihood(coef=near)
    np.testing.assert_allclose(heights, np.log(np.sqrt(2 / np.pi) / 2.5), atol=1e-5)
