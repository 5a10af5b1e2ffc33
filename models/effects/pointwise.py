"""The likelihood of each point, with its true values integrated out.

Take one component of the population, and one half of each asymmetric error. Then these are jointly Gaussian:

    X = x − the component's mean          = (true x − that mean) − error in x
    r = y − (slope · x + intercept)       = slope · error in x − error in y + scatter × a unit normal
    the errors themselves

The term is the density of X and r, times the chance, given those, that the errors lie in their halves. For a limit,
r is not known but only bounded, so it moves from the density to the chance. Arrays have the axes
(relations or nodes, components, choices of halves, points).
"""

from collections.abc import Hashable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp

from slopewise.models.data import Data
from slopewise.models.effects.effects import STUDENT_NODES, Effects
from slopewise.models.effects.errors import Errors
from slopewise.models.effects.joint import Joint, Variable
from slopewise.models.effects.normal_tail import LOG_ROOT_TAU
from slopewise.models.effects.parameters import Parameters
from slopewise.models.fast_log import log
from slopewise.models.numerics import Array

# With no scatter, a residual fixes its error exactly. The edge between two halves is then blurred by this many sds.
BLUR = 1e-4
# In units of y's spread. It keeps a hard limit at zero scatter from dividing by zero.
LEAST_SCATTER = 1e-40
# A value this many sds above a variable's mean bounds nothing.
UNBOUNDED = 40.0


class Prediction(NamedTuple):
    """How far y lies above what the measured x predicts, the variance of that, and the log density of x."""

    gap: Array
    variance: Array
    log_density_of_x: Array


class Setting(NamedTuple):
    """One set of parameters, laid out along the axes. `true_x` has each modelled predictor, by its column."""

    effects: Effects
    log_shares: Array
    slopes: list[Array]
    scatter: Array
    residual: Array
    true_x: dict[int, Variable]

    @classmethod
    def of(cls, data: Data, effects: Effects, parameters: Parameters) -> Self:
        slopes = [parameters.coefficients[j] for j in range(effects.errors.predictors)]
        scatter, residual = parameters.scatter, data.gaps(parameters.coefficients, effects.pivot)
        log_shares: Array = 0.0
        true_x = {}
        if effects.outliers == "mixture":
            # An outlier follows a second relation: flat, and with a scatter of its own.
            log_shares = jnp.log(_either(1 - parameters.outlier_fraction, parameters.outlier_fraction))
            slopes = [_either(slope, 0.0) for slope in slopes]
            scatter = _either(scatter, parameters.outlier_sd)
            residual = _either(residual, data.y - parameters.outlier_mean)
        if (population := effects.population) is not None:
            shares, means, roots = (each[..., None, None] for each in parameters.population)
            log_shares += jnp.log(shares)
            trends = population.compute_trends(data.design, parameters.x_slope)
            for j, column in enumerate(population.columns):
                loadings: dict[Hashable, Array] = {("true x", i): roots[:, j, i] for i in range(j + 1)}
                true_x[column] = Variable(data.design.T[column] - means[:, j] - trends[j], loadings)
        return cls(effects, log_shares, slopes, scatter, residual, true_x)

    @property
    def known_x(self) -> list[Array]:
        """For each of `true_x`, 1 at the points where it is observed. Elsewhere it is marginalised."""
        population = self.effects.population
        if population is None or population.is_modelled is None:
            return [1] * len(self.true_x)
        return list(1.0 * population.is_modelled)

    def variables(self, sds: list[Array]) -> list[Variable]:
        """X and then r, for errors of these sds."""
        xs = [Variable(gap, loadings | {j: -sds[j]}) for j, (gap, loadings) in self.true_x.items()]
        loadings: dict[Hashable, Array] = {j: slope * sds[j] for j, slope in enumerate(self.slopes)}
        scatter = self.scatter + LEAST_SCATTER * self.effects.units[-1]
        return [*xs, Variable(self.residual, loadings | {len(self.slopes): -sds[-1], "scatter": scatter})]

    def observe(self, variables: list[Variable], known: list[Array]) -> tuple[Joint, Array]:
        """The later variables given the first few, and the log density of those. Each is `known` at some points."""
        joint = Joint.of(variables, self.effects.errors.correlation)
        log_density, product = jnp.zeros(()), jnp.ones(())
        for column, is_known in zip([*self.true_x, -1], known, strict=False):
            (gap, variance), unit = joint.first, self.effects.units[column]
            log_density -= is_known * (gap**2 * (1 / variance) / 2 + jnp.log(unit) + LOG_ROOT_TAU)
            product *= jnp.where(is_known, variance * unit**-2, 1)
            joint = joint.given_first(is_known)
        return joint, log_density - log(product) / 2

    def predict(self, sds: list[Array] | None = None) -> Prediction:
        """By default for symmetric errors, of the mean of the two halves."""
        variables = self.variables(list(self.effects.errors.sd) if sds is None else sds)
        joint, log_density = self.observe(variables, self.known_x)
        return Prediction(*joint.first, log_density)

    def standardised(self) -> tuple[Array, Array]:
        """Each y's gap from its prediction, and that in sds of the halves that would explain it."""
        errors, gap = self.effects.errors, self.predict().gap
        leans = [*(gap * slope for slope in self.slopes), -gap]
        sds = [errors.half(j, lean) if j in errors.skewed else errors.plus[j] for j, lean in enumerate(leans)]
        return gap, gap / jnp.sqrt(self.predict(sds).variance)


def log_terms(data: Data, effects: Effects, parameters: Parameters) -> Array:
    """Shape (1, n) or, for a mixture, (2, n): the likelihood from the relation, and that from the outliers."""
    setting = Setting.of(data, effects, parameters)
    if effects.x_model == "york":
        return _profile(setting)[None]
    if effects.outliers == "student":
        setting = _stretched(setting, parameters.nu)
    variables, errors = setting.variables(effects.errors.halves), effects.errors
    known = [*setting.known_x, 1 if effects.sides is None else 1 - abs(effects.sides)]
    rest, log_density = setting.observe(variables + _bounded(effects, variables[-1]), known)
    terms = setting.log_shares + errors.log_weights + log_density + rest.log_below()
    if effects.sides is not None and errors.predictors in errors.skewed:
        terms -= abs(effects.sides) * np.log(2)  # a limit's error in y is cut to neither half, so it came in twice
    if effects.x_model == "orthogonal":
        terms += jnp.log1p(sum(slope**2 for slope in setting.slopes)) / 2
    return log_sum(terms.reshape(1 + (effects.outliers == "mixture"), -1, len(data.y)), axis=1)


def log_sum(terms: Array, axis: int) -> Array:
    return terms.squeeze(axis) if terms.shape[axis] == 1 else logsumexp(terms, axis)


def _either(inlier: Array, outlier: Array) -> Array:
    return jnp.where(np.array([True, False]).reshape(2, 1, 1, 1), inlier, outlier)


def _bounded(effects: Effects, residual: Variable) -> list[Variable]:
    """What is known only to lie below a value: each skewed error, and at a limit the residual."""
    y, sides, signs = effects.errors.predictors, effects.sides, effects.errors.signs
    found = {j: Variable(0.0, {j: -sign, ("blur", j): _blur(effects.errors, j, sign)}) for j, sign in signs.items()}
    if sides is not None:
        # A limit's own noise is symmetric, so the residual can take the place of the error in y.
        gap, otherwise = found.get(y, Variable(UNBOUNDED, {"nothing": 1.0}))
        found[y] = Variable(
            jnp.where(sides == 0, gap, sides * residual.gap),
            {
                key: jnp.where(sides == 0, otherwise.get(key, 0.0), sides * residual.loadings.get(key, 0.0))
                for key in otherwise | residual.loadings
            },
        )
    return list(found.values())


def _blur(errors: Errors, row: int, sign: Array) -> Array:
    """In units of that half. Both halves are blurred over one distance, or their sum would have a spike at the edge."""
    sd = errors.sd[row]
    return BLUR * jnp.where(sd > 0, sd / jnp.where(sd > 0, errors.half(row, sign), 1), 1)


def _profile(setting: Setting) -> Array:
    """York's likelihood: that of y at the true x that fits best, less the constant from the errors in x."""
    errors, (gap, variance, _) = setting.effects.errors, setting.predict()
    k = errors.predictors
    variables = [*(Variable(0.0, {j: 1.0}) for j in range(k)), Variable(0.0, {k: errors.plus[k]})]
    joint = Joint.of(variables, errors.correlation)
    for _ in range(k):
        joint = joint.given_first()
    return -(gap**2 / variance + jnp.log(joint.first[1] + setting.scatter**2)) / 2 - LOG_ROOT_TAU


def _stretched(setting: Setting, nu: Array) -> Setting:
    """Student's t as a mixture: y's gap from its prediction is divided by v, where nu v² is χ² with nu degrees.

    Given a Gaussian gap of z sds, v² has a gamma distribution, whose integral is known. With no limits and no
    skew that is the answer, and one node serves. Otherwise Gauss-Legendre nodes average the rest over that gamma.
    """
    effects, (gap, z) = setting.effects, setting.standardised()
    is_detected = effects.is_detected
    squares = z**2 if effects.sides is None else jnp.where(effects.sides * z > 0, 0, z**2)
    shape, rate = (nu + is_detected) / 2, (nu + squares) / 2
    detected_gamma = jnp.where(is_detected, gammaln((nu + 1) / 2) - gammaln(nu / 2) - jnp.log(nu / 2) / 2, 0)
    log_weights, v = detected_gamma - shape * jnp.log1p(squares / nu), jnp.zeros(())
    if effects.cuts:
        nodes, weights = (each.reshape(-1, 1, 1, 1) for each in np.polynomial.legendre.leggauss(STUDENT_NODES))
        # In v^(2/3) the gamma is nearly Gaussian (Wilson and Hilferty), and the nodes crowd toward zero.
        width = 1 / (3 * jnp.sqrt(shape))
        low = jnp.maximum(1 - 5.5 * width, 0)
        cube_root = low + (1 + 4.8 * width - low) * (nodes + 1) / 2
        log_mass = np.log(weights) + (3 * shape - 1) * jnp.log(cube_root) - shape * cube_root**3
        v = cube_root * jnp.sqrt(cube_root * shape / rate)
        log_weights += log_mass - logsumexp(log_mass, axis=0) + squares * v**2 / 2
    return setting._replace(log_shares=setting.log_shares + log_weights, residual=setting.residual + (v - 1) * gap)
