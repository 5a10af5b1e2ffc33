"""The global optimum of least squares: local descents, and more from the modes that a scan of the bounds finds."""

from typing import NamedTuple

import numpy as np

from slopewise.inference.exploration.conditional import find_linear_indices
from slopewise.inference.exploration.posterior import search_modes
from slopewise.inference.exploration.symmetries import Symmetries
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.descent import SHORT, descend
from slopewise.inference.nonlinear.marquardt import Settings
from slopewise.inference.nonlinear.optima import EQUIVALENT_COST, MAX_OPTIMA, Optima, find_local_optima, select_optima
from slopewise.models import CurveModel, Nonlinear
from slopewise.models.seeds import stream

# A fit is poor if its χ² is this many sds too high.
POOR_SD_COUNT = 3.0


class GlobalOptima(NamedTuple):
    """`scanned_count` is the number of points that resolved the range, or zero if nothing called for a scan."""

    optima: Optima
    symmetries: Symmetries
    scanned_count: int


@np.errstate(over="ignore", invalid="ignore")  # a descent may end where a derivative underflows
def find_optima(model: Nonlinear) -> GlobalOptima:
    """The search has a fixed seed, so a model has one best fit.

    There are no optima if the user's start descends below all that were reached: the cost then has no minimum.
    """
    local, symmetries, scanned_count = find_local_optima(model), Symmetries(model.box, model.box), 0
    optima = local
    if _needs_scan(model, local) and (search := search_modes(model, local, stream(0, "optima"))) is not None:
        assert model.residuals is not None
        symmetries, scanned_count = search.space.symmetries, search.scanned_count
        modes, log_posterior, _ = search.target.evaluate(search.modes.points)
        starts = modes[np.argsort(-log_posterior)[:MAX_OPTIMA]]
        settings = Settings(np.diag(1 / Anchor(model.residuals, starts[0]).lengths), SHORT, 1e-9)
        ends = descend(model.residuals, settings, starts)
        points = symmetries.fold(np.vstack([local.points, ends.parameters]))
        are_reached = np.append(np.ones(len(local.costs), bool), ends.is_reached)
        optima = select_optima(model, points, np.append(local.costs, ends.cost), are_reached)
        optima = optima._replace(has_copies=optima.has_copies or search.summarize().has_equivalents)
    if len(optima.costs) and optima.costs[0] > local.start_cost + max(10 * EQUIVALENT_COST, 1e-9 * optima.costs[0]):
        optima = Optima(optima.points[:0], optima.costs[:0])
    return GlobalOptima(optima, symmetries, scanned_count)


def _needs_scan(model: Nonlinear, local: Optima) -> bool:
    """Only a good fit of one unbounded, non-periodic nonlinear parameter, with no sign of a rival, needs none."""
    assert model.residuals is not None
    if model.residuals.is_linear or not local.is_simple or model.code.may_oscillate:
        return not model.residuals.is_linear
    count = model.data.width if isinstance(model, CurveModel) else None
    is_proper = np.delete(model.is_proper[:count], [*find_linear_indices(model)])
    row_count = len(model.residuals.targets)
    is_poor = model.residuals.has_fixed_sd and 2 * local.costs[0] > row_count + POOR_SD_COUNT * np.sqrt(2 * row_count)
    return bool(len(is_proper) > 1 or is_proper.any() or is_poor)
