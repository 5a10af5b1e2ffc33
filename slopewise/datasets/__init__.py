"""Bundled example data."""

from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["hogg2010", "mass_luminosity"]


def hogg2010() -> pd.DataFrame:
    """Table 1 of Hogg, Bovy & Lang 2010 (arXiv:1008.4686): `id`, `x`, `y`, `yerr`, `xerr` and `xycorr`.

    Their straight-line exercise leaves out the first four points: use `.query("id >= 5")`.
    """
    return _read("hogg2010.csv")


def mass_luminosity() -> pd.DataFrame:
    """50 simulated points: `mass`, `luminosity` and `luminosity_err`.

    The true slope is 1, the intercept 3 and the intrinsic scatter 1.5. Every error is 0.5.
    """
    return _read("mass-luminosity.csv")


def _read(name: str) -> pd.DataFrame:
    import pandas as pd

    with (files(__name__) / name).open() as file:
        return pd.read_csv(file)
