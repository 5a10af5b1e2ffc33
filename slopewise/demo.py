"""The three models on the bundled data."""

from slopewise import datasets
from slopewise.modelling import line
from slopewise.relation import Relation


def demo_models() -> dict[str, Relation]:
    """Each model, under the name of its data."""
    hogg, stars = datasets.hogg2010().query("id >= 5"), datasets.mass_luminosity()
    return {
        "Hogg et al. 2010, points 5-20": line(hogg.x, hogg.y, hogg.yerr),
        "The same with y - 40": line(hogg.x, hogg.y - 40, hogg.yerr, nonneg=True),
        "Mass and luminosity": line(stars.mass, stars.luminosity, stars.luminosity_err, scatter=True),
    }
