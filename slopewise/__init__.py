"""Fit relations to data with error bars, by NUTS and by resampling, and learn when the two agree."""

import os
import sys
import warnings
from importlib import import_module
from typing import TYPE_CHECKING

# Run from a clone, Python finds this folder ahead of an installed copy, and models/ and inference/ lie beside it.
if os.path.isfile(os.path.join(_clone := os.path.dirname(os.path.dirname(__file__)), "inference", "engines.py")):
    __path__.append(_clone)

# NumPyro imports tqdm.auto, which warns in a Jupyter kernel that has no ipywidgets. slopewise's bars need none.
if "ipykernel" in sys.modules:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        import_module("tqdm.auto")

# Each name is loaded on first use, so that `--help` and `read_table` do not wait a second for JAX.
_HOMES = {
    "BestFit": "optimum.BestFit",
    "Calibration": "calibration.Calibration",
    "Comparison": "comparison.Comparison",
    "Fit": "result.Fit",
    "Fits": "fits.Fits",
    "Model": "fitting.Model",
    "best_fit": "fitting.best_fit",
    "calibrate": "calibrating.calibrate",
    "compare": "comparing.compare",
    "curve": "curves.curve",
    "fit": "fitting.fit",
    "fit_many": "fitting_many.fit_many",
    "from_numpyro": "own_model.from_numpyro",
    "line": "modelling.line",
    "linear": "modelling.linear",
    "load": "storage.load",
    "log10": "logarithm.log10",
    "plot_likelihood": "likelihood.plot_likelihood",
    "polynomial": "modelling.polynomial",
    "read_table": "tables.reading.read_table",
    "refit": "fitting.refit",
}

if TYPE_CHECKING:
    from slopewise import datasets as datasets
    from slopewise.calibrating import calibrate as calibrate
    from slopewise.calibration import Calibration as Calibration
    from slopewise.comparing import compare as compare
    from slopewise.comparison import Comparison as Comparison
    from slopewise.curves import curve as curve
    from slopewise.fits import Fits as Fits
    from slopewise.fitting import Model as Model
    from slopewise.fitting import best_fit as best_fit
    from slopewise.fitting import fit as fit
    from slopewise.fitting import refit as refit
    from slopewise.fitting_many import fit_many as fit_many
    from slopewise.likelihood import plot_likelihood as plot_likelihood
    from slopewise.logarithm import log10 as log10
    from slopewise.modelling import line as line
    from slopewise.modelling import linear as linear
    from slopewise.modelling import polynomial as polynomial
    from slopewise.optimum import BestFit as BestFit
    from slopewise.own_model import from_numpyro as from_numpyro
    from slopewise.result import Fit as Fit
    from slopewise.storage import load as load
    from slopewise.tables.reading import read_table as read_table

    __version__: str
else:
    __all__ = ["datasets", *_HOMES]

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("slopewise")
        if name in ("datasets", "inference", "models"):
            return import_module(f"slopewise.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'slopewise' has no attribute {name!r}")
        module, _, attribute = _HOMES[name].rpartition(".")
        globals()[name] = getattr(import_module(f"slopewise.{module}"), attribute)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
