"""The weak default prior that keeps a posterior proper where flat priors would not.

A relation that misses every point keeps some likelihood if the points can all be outliers, or if it is so steep that
errors in x explain the residuals.
"""

from slopewise.models.effects.effects import Effects
from slopewise.models.numerics import Array, namespace

# The prior's width, in spreads of y.
REACH = 10.0


def compute_log_relation_prior(effects: Effects, coefficients: Array, scatter: Array) -> Array:
    """For coefficients (..., p) and a scatter (...), up to a constant."""
    assert effects.reach is not None
    xp, rows = namespace(coefficients), effects.reach[:-1]
    distance = xp.square((rows[:, :-2] * coefficients[..., None, :]).sum(axis=-1) - rows[:, -2]).sum(axis=-1)
    scatter_term = (effects.reach[-1, -1] * scatter) ** 2
    if effects.has_fixed_reach:
        return -(distance + scatter_term) / 2
    # The width grows with the scatter, so the tails in the scatter are those of the model with exact x.
    return -distance / (1 + REACH**2 * scatter_term) / 2
