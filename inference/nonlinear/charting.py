"""Coordinates with no units and no bounds for a curve or a NumPyro model, and where in them to look for peaks."""

from typing import NamedTuple

import numpy as np

from slopewise.inference.exploration.modes import ModeSummary
from slopewise.inference.exploration.posterior import search_modes
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.descent import polished
from slopewise.inference.nonlinear.optima import Optima, find_local_optima
from slopewise.inference.nonlinear.refitter import obstacle, undetermined
from slopewise.inference.scatter_axis import OPEN
from slopewise.inference.search.chart import Chart, angles
from slopewise.models import Nonlinear, Program
from slopewise.models.numerics import Array, Floats
from slopewise.models.residuals import Residuals

# Where least squares gives no lead, and beside it for a NumPyro model, whose priors it may know little of.
BLIND_STARTS, EXTRA_STARTS = 128, 8
PRIOR_STARTS, REWEIGHTINGS, MAX_MODE_STARTS = 24, 8, 128


class Charted(NamedTuple):
    chart: Chart
    starts: Floats
    optima: Optima


def charted(model: Nonlinear, rng: np.random.Generator) -> Charted:
    """After a search of its own."""
    optima = find_leading_optima(model)
    search = search_modes(model, optima, rng)
    return build_chart(model, optima, None if search is None else search.summarize(), rng)


def build_chart(model: Nonlinear, optima: Optima, modes: ModeSummary | None, rng: np.random.Generator) -> Charted:
    """If the model has equivalent modes, only the representatives in `modes` are starts."""
    if modes is not None and len(optima.points):
        folded = modes.symmetries.fold(optima.complete_points(model.start))
        optima = optima._replace(points=folded[:, : optima.points.shape[1]])
    anchor = _build_anchor(model, optima)
    drawn = model.prior_starts(rng, BLIND_STARTS)
    low, high = np.quantile(drawn, [0.16, 0.84], axis=0)
    widths = np.where(
        np.isfinite(high - low) & (high > low), (high - low) / 2, np.where(model.start, abs(model.start), 1)
    )
    chart = _chart(model, anchor, widths)
    known = optima.complete_points(model.start)
    # Most priors are far wider than the posterior, so these starts go only part of the way to their draws.
    blind = model.start + np.nan_to_num(drawn - model.start) * np.resize([0, 1, 0.1, 1, 1, 0.01, 1, 1], (len(drawn), 1))
    values = np.vstack([known, blind[: EXTRA_STARTS * isinstance(model, Program) if len(known) else None]])
    if anchor is not None and model.is_shaped.any():
        values = np.vstack([values, _toward_priors(model, anchor, known[0], drawn[:PRIOR_STARTS])])
    if modes is not None:
        values = np.vstack([modes.parameters[:MAX_MODE_STARTS], values[: 0 if modes.has_equivalents else None]])
    inset = np.where((values[:, None] == model.box).any(axis=1), 0.3, 1e-300)
    return Charted(chart, chart.points_of(values, inset), optima)


def _toward_priors(model: Nonlinear, anchor: Anchor, best: Floats, drawn: Floats) -> Floats:
    """A prior that is not Gaussian may make peaks of its own. Each start follows the ridge to a draw of one."""
    starts, spread = np.tile(best, (len(drawn), 1)), anchor.spread
    for start, draw, k in zip(starts, drawn, np.resize(np.flatnonzero(model.is_shaped), len(drawn)), strict=True):
        start[: len(spread)] += spread @ spread[k] * np.nan_to_num(draw[k] - start[k]) / (spread[k] @ spread[k])
    return np.clip(starts, *model.box)


def find_leading_optima(model: Nonlinear) -> Optima:
    """The local optima of least squares that can guide a search of the posterior. There may be none."""
    if obstacle(model):
        return Optima(np.empty((0, 0)), np.empty(0))
    assert model.residuals is not None
    optima, d = find_local_optima(model), model.residuals.box.shape[1]
    if isinstance(model, Program):
        # Without the shape of its prior, a hierarchical model's spread runs far beyond it.
        low, high = np.quantile(model.parts.starts, [0.005, 0.995], axis=0)
        is_likely = ((abs(optima.points - (low + high) / 2) < high - low) | ~model.is_shaped).all(axis=1)
        optima = optima._replace(points=optima.points[is_likely], costs=optima.costs[is_likely])
    for point in optima.points[:1]:
        if (flags := Anchor(model.residuals, point).undetermined).any() and not model.is_proper[:d][flags].any():
            raise ValueError(f"The posterior is improper. {undetermined(model, flags)}")
    if model.effects is not None and model.effects.outliers:
        robust = [_robust(model.residuals, each)[1].optimum for each in (model.start[:d], *optima.points[:1])]
        optima = optima._replace(points=np.vstack([optima.points, *robust]))
    return optima


def _build_anchor(model: Nonlinear, optima: Optima) -> Anchor | None:
    if not len(optima.points):
        return None
    assert model.residuals is not None
    anchor = Anchor(model.residuals, optima.points[0])
    if model.effects is not None and model.effects.outliers:
        anchor = min((_robust(model.residuals, each) for each in optima.points[-2:]), key=lambda found: found[0])[1]
    return anchor


def _robust(residuals: Residuals, point: Floats) -> tuple[float, Anchor]:
    """A fit that outliers do not pull, by Cauchy weights, after the log of its median miss."""
    n, weights = residuals.points, np.ones(len(residuals.targets))
    for _ in range(REWEIGHTINGS):
        misses = abs((plain := Anchor(residuals, point)).z[:n])
        typical = max(float(np.median(misses)), 0.3 * residuals.has_fixed_sd, 1e-30)
        weights[:n] = 1 / (1 + (misses / (3.5 * typical)) ** 2)
        point = polished(residuals, point, weights)[0]
    return np.log(typical) + (np.median(plain.log_sd[:n]) if plain.log_sd.size else 0), Anchor(
        residuals, point, weights
    )


def _chart(model: Nonlinear, anchor: Anchor | None, widths: Floats) -> Chart:
    """A parameter is scaled by its sd given the others or, with no anchor, by the `widths` of its prior."""
    centre, unit, d = model.start.copy(), widths.copy(), 0 if anchor is None else len(anchor.point)
    if anchor is not None:
        centre[:d] = anchor.point
        unit[:d] = np.where(model.is_proper[:d], np.minimum(1 / anchor.lengths, widths[:d]), 1 / anchor.lengths)
    gaps = abs(model.box - centre).min(axis=0)
    is_log: Array = model.is_multiplicative & np.isfinite(gaps)
    size = np.where(is_log, np.where(gaps > 0, gaps, unit), 0)
    steps, unit = np.where(is_log, size, unit), np.where(is_log, 1, unit)
    middle, (lower, upper) = angles(centre, size), angles(model.box, size)
    lower, upper = np.maximum(lower, middle - OPEN * unit), np.minimum(upper, middle + OPEN * unit)
    spread: Floats = np.ones(len(centre))
    if anchor is not None:
        by_priors = np.diag(np.where(is_log, 1, model.is_proper * steps / widths)[:d])
        root = np.linalg.qr(np.vstack([anchor.root * anchor.lengths * steps[:d], by_priors]), mode="r")
        spread = np.eye(len(centre))
        spread[:d, :d] = np.linalg.inv(root)
    return Chart(spread, middle, unit, lower, upper, size, None, None)
