"""What it takes to repeat a comparison: its code, and the versions that ran it."""

import platform
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from slopewise.model_code import model_code
from slopewise.relation import Relation
from slopewise.result import Fit

if TYPE_CHECKING:
    from slopewise.comparison import Comparison

PACKAGES = ("slopewise", "jax", "numpyro", "numpy", "scipy", "arviz-stats", "matplotlib")
IMPORTS = "import numpy as np\nimport numpyro.distributions as dist\nimport slopewise as sw"


def versions() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return f"Python {platform.python_version()}, {packages}, on {platform.system()} {platform.machine()}."


def code(comparison: Comparison) -> str:
    fits = {name: fit for name, fit in comparison.fits.items() if isinstance(fit, Fit)}
    models = dict.fromkeys(fit.model for fit in fits.values())
    variables = {model: "model" if len(models) == 1 else f"model_{k}" for k, model in enumerate(models, 1)}
    if comparison.seed is not None:
        draws = fits[comparison.reference].draws
        options = f"reference={comparison.reference!r}, draws={draws}, seed={comparison.seed}"
        call = f"comparison = sw.compare(model, {list(comparison.verdicts)}, {options})"
    else:
        entries = (
            f"    {name!r}: {_call(fits[name], variables[fits[name].model])},"
            if name in fits
            else f"    {name!r}: ...,  # your DataTree"
            for name in comparison.fits
        )
        call = "\n".join(
            ["fits = {", *entries, "}", f"comparison = sw.compare(fits, reference={comparison.reference!r})"]
        )
    return "\n\n".join([IMPORTS, *(model_code(model, variable) for model, variable in variables.items()), call])


def _call(fit: Fit[Any], model: str) -> str:
    options = f"draws={fit.draws}, seed={fit.seed}"
    if not (fit.is_chain and fit._run.thinning > 1):
        return f"sw.fit({model}, {fit.method!r}, {options})"
    # Only a comparison thins its chains, and it needs some method that applies to the model.
    other = "bootstrap" if isinstance(fit.model, Relation) and not fit.model.data.noise.sd.any() else "resample"
    return f"sw.compare({model}, {other!r}, reference={fit.method!r}, {options}).fits[{fit.method!r}]"
