"""Someone's own NumPyro model, traced so that the engines can run it."""

from slopewise.models.program.program import Program
from slopewise.models.program.sites import Call

__all__ = ["Call", "Program"]
