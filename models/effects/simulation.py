"""Data simulated with measurement effects. Parameters have a leading axis, with an entry for each data set."""

from typing import NamedTuple, Self

import numpy as np

from slopewise.models.data import Data
from slopewise.models.effects.effects import Effects
from slopewise.models.effects.errors import Errors
from slopewise.models.effects.parameters import Parameters
from slopewise.models.effects.population import PopulationDesign
from slopewise.models.noise import root_of
from slopewise.models.numerics import Array, Floats

# After this many rounds, an error that is still on the wrong side is set to zero, where nearly all its mass then is.
MAX_ROUNDS = 300


class Replicas(NamedTuple):
    """New data sets: the uncertain predictors (m, n, k), y (m, n), and which of those are limits."""

    x: Floats
    y: Floats
    sides: Floats | None


class RowPopulation(NamedTuple):
    """The population over all k predictors: `shares` (m, K), `means` (m, K, k), `roots` (m, K, k, k), the exact
    predictors' `trends` (m, n, k), and a `mask` (n, k) that is 1 for the entries that it applies to."""

    shares: Floats
    means: Floats
    roots: Floats
    trends: Floats
    mask: Floats

    @classmethod
    def from_parameters(cls, data: Data, population: PopulationDesign, parameters: Parameters) -> Self:
        shares, means, roots = parameters.population
        mask = population.get_mask(len(data.y))
        embedding, trends = np.eye(mask.shape[1])[list(population.columns)], np.zeros((len(shares), *mask.shape))
        for column, trend in zip(
            population.columns, population.compute_trends(data.design, parameters.x_slope), strict=True
        ):
            trends[..., column] = trend
        return cls(shares, means @ embedding, embedding.T @ roots @ embedding, trends, mask)

    def select_components(self, component: Array) -> tuple[Floats, Floats]:
        """Each point's mean (m, n, k) and root (m, n, k, k), given its component (m, n)."""
        index = np.arange(len(component))[:, None], component
        return self.means[index] + self.trends, self.roots[index]


def simulate_y(data: Data, effects: Effects, parameters: Parameters, rng: np.random.Generator) -> Floats:
    """New y (m, n), given the measured x. None is turned into a limit."""
    count, x = len(parameters.coefficients), data.design[:, : effects.errors.predictors]
    if effects.population is not None:
        population = RowPopulation.from_parameters(data, effects.population, parameters)
        errors, component = _errors_given(x, effects.errors, population, rng)
    else:
        errors, component = np.moveaxis(effects.errors.draw(rng, count), 0, -1), None
    return _measure(data, effects, parameters, x, errors, component, rng)


def replicate(data: Data, effects: Effects, parameters: Parameters, rng: np.random.Generator) -> Replicas:
    """New x and y. Outside the population, the measured x stand for the true ones.

    A row that was a limit keeps its threshold, and is a limit again if the new y falls beyond that.
    """
    count, (points, _) = len(parameters.coefficients), data.design.shape
    true_x, component = data.design[:, : effects.errors.predictors], None
    if effects.population is not None:
        population = RowPopulation.from_parameters(data, effects.population, parameters)
        component = _choose(np.log(population.shares)[:, None] + np.zeros((points, 1)), rng)
        means, roots = population.select_components(component)
        true_x = np.where(population.mask, means + _times(roots, rng.standard_normal(means.shape)), true_x)
    errors = np.moveaxis(effects.errors.draw(rng, count), 0, -1)
    x = true_x - errors[..., :-1]
    y = _measure(data, effects, parameters, x, errors, component, rng)
    if effects.sides is None:
        return Replicas(x, y, None)
    is_beyond = effects.sides * (data.y - y) > 0
    return Replicas(x, np.where(is_beyond, data.y, y), effects.sides * is_beyond)


def _measure(
    data: Data,
    effects: Effects,
    parameters: Parameters,
    x: Floats,
    errors: Floats,
    component: Array | None,
    rng: np.random.Generator,
) -> Floats:
    """y at points whose x were measured with these `errors` (m, n, k + 1)."""
    k, shape, coefficients = effects.errors.predictors, errors.shape[:2], parameters.coefficients
    exact_part = data.means(coefficients * (np.arange(data.width) >= k))

    def relation(errors: Floats) -> Floats:
        return exact_part + ((x + errors[..., :k]) * coefficients[:, None, :k]).sum(axis=-1) - errors[..., k]

    if effects.cov is not None:
        errors[..., k] = rng.standard_normal(shape) @ root_of(effects.cov).T
    y = relation(errors) + np.reshape(parameters.scatter, (-1, 1)) * rng.standard_normal(shape)
    if effects.outliers == "mixture":
        background = rng.normal(parameters.outlier_mean[:, None], parameters.outlier_sd[:, None], shape)
        return np.where(rng.random(shape) < parameters.outlier_fraction[:, None], background - errors[..., k], y)
    if effects.outliers == "student":
        expected, nu = np.zeros(k + 1), parameters.nu[:, None]
        if effects.population is not None:
            population = RowPopulation.from_parameters(data, effects.population, parameters)
            means, roots = population.select_components(component)
            sd, correlation = effects.errors.sd.T, effects.errors.correlation_matrices
            expected = sd * _expected(sd, correlation, roots, population.mask, x - means)
        return relation(expected) + (y - relation(expected)) / np.sqrt(rng.chisquare(nu, shape) / nu)
    return y


def _errors_given(
    x: Floats, errors: Errors, population: RowPopulation, rng: np.random.Generator
) -> tuple[Floats, Array]:
    """Each point's errors (m, n, k + 1) and component (m, n), given its measured x.

    A component and halves are drawn by their Gaussians' weights, and then errors, which must lie in those halves.
    """
    shares, means, roots, trends, mask = population
    (points, k), choices, correlation = x.shape, len(errors.log_weights), errors.correlation_matrices
    sds = np.stack([np.broadcast_to(each, (choices, points)).T for each in errors.halves], axis=-1)
    signs = np.hstack([errors.signs.get(j, np.zeros((choices, 1))) for j in range(k + 1)])
    # The axes are data sets, points, components and choices.
    offsets = (((x - trends)[:, :, None] - means[:, None]) * mask[:, None])[:, :, :, None]
    cov = _covariance(sds[:, None], correlation[:, None, None], roots[:, None, :, None], mask[:, None, None])
    misfit = (offsets * np.linalg.solve(cov, offsets[..., None])[..., 0]).sum(axis=-1) + np.linalg.slogdet(cov)[1]
    log_weights = np.log(shares)[:, None, :, None] + errors.log_weights.T[:, None] - misfit / 2

    found, components = np.empty((len(shares), points, k + 1)), np.empty((len(shares), points), int)
    sets, rows = np.indices(components.shape).reshape(2, -1)
    correlation_roots = np.linalg.cholesky(correlation)
    for _ in range(MAX_ROUNDS):
        component, choice = np.divmod(_choose(log_weights[sets, rows].reshape(len(rows), -1), rng), choices)
        sd, root = sds[rows, choice], roots[sets, component]
        # An unconditional draw is corrected by how far its x falls from the measured one.
        u = _times(correlation_roots[rows], rng.standard_normal(sd.shape))
        drawn = _times(root, rng.standard_normal((len(rows), k))) - (sd * u)[:, :k]
        u += _expected(sd, correlation[rows], root, mask[rows], offsets[sets, rows, component, 0] - drawn)
        is_astray = signs[choice] * u < 0
        found[sets, rows], components[sets, rows] = sd * u * ~is_astray, component
        sets, rows = sets[is_astray.any(axis=1)], rows[is_astray.any(axis=1)]
        if not len(rows):
            break
    return found, components


def _covariance(sd: Floats, correlation: Floats, root: Floats, mask: Floats) -> Floats:
    """Of the measured x. An entry outside the `mask` is independent of the rest, with unit variance."""
    cov = root @ root.mT + (sd[..., None] * correlation * sd[..., None, :])[..., :-1, :-1]
    return np.where(mask[..., None] * mask[..., None, :], cov, np.eye(mask.shape[-1]))


def _expected(sd: Floats, correlation: Floats, root: Floats, mask: Floats, offset: Floats) -> Floats:
    """The mean of the standardised errors, given that the measured x lies `offset` from its component's mean."""
    pull = np.linalg.solve(_covariance(sd, correlation, root, mask), offset[..., None])[..., 0]
    return -_times(correlation[..., :-1], sd[..., :-1] * pull)


def _times(matrices: Array, vectors: Floats) -> Floats:
    return (matrices * vectors[..., None, :]).sum(axis=-1)


def _choose(log_weights: Floats, rng: np.random.Generator) -> Array:
    """An index along the last axis, in proportion to the weights."""
    return (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=-1)
