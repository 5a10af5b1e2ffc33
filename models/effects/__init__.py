"""What real measurements add to a linear relation: errors in x, asymmetric errors, limits and outliers.

The true values are integrated out, so a sampler sees a few parameters however many points there are.
"""

from slopewise.models.effects.effects import Effects
from slopewise.models.effects.errors import Errors
from slopewise.models.effects.parameters import Parameters

__all__ = ["Effects", "Errors", "Parameters"]
