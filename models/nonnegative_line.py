"""The non-negative line: slope >= 0 and intercept >= 0, or every coefficient of any other design.

Only the prior changes, so the posterior is the unconstrained one, cut to the allowed region. A constrained
refit instead moves each draw that falls outside onto the boundary, and its draws pile up there.
"""

from collections.abc import Callable

from slopewise.models.data import Data
from slopewise.models.priors import Priors
from slopewise.models.straight_line import straight_line


def nonnegative_line(data: Data, priors: Priors, relation: Callable[[Data, Priors], None] = straight_line) -> None:
    relation(data, priors.nonnegative)
