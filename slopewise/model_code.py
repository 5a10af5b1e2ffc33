"""A model as the Python that makes it."""

import numpy as np

from slopewise import text
from slopewise.models.numerics import Array
from slopewise.prior_text import needs_float64
from slopewise.recipe import recipe_of
from slopewise.relation import Relation

MAX_LISTED_VALUES = 5000
FLOAT64_CONTEXT = "import jax\n\nwith jax.enable_x64():\n    "


def model_code(model: object, variable: str) -> str:
    """Python that makes this model, with its data unless they are too many to list."""
    if not isinstance(model, Relation):
        return f"{variable} = ...  # sw.from_numpyro or sw.curve, of your function and its data"
    recipe = recipe_of(model, defaults=False)
    lines = [_listing(name, values) for name, values in recipe.data.items()]
    arguments = [name if name in (model.x_name, "y", "yerr") else f"{name}={name}" for name in recipe.data]
    if recipe.maker == "curve":
        lines, arguments = ["f = ...  # your function", *lines], ["f", *arguments]
    arguments += [f"{option}={value!r}" for option, value in recipe.options.items() if option != "names"]
    priors = ", ".join(
        f"{key!r}: {code if code.count(',') <= MAX_LISTED_VALUES else '...'}" for key, code in recipe.priors.items()
    )
    long_options = {"names": recipe.options.get("names"), "bounds": recipe.bounds, "priors": priors and f"{{{priors}}}"}
    for option, value in long_options.items():
        if value:
            # NumPyro rounds some distributions' parameters to float32 when it constructs them.
            is_rounded = option == "priors" and any(map(needs_float64, recipe.priors.values()))
            lines.append(f"{FLOAT64_CONTEXT * is_rounded}{option} = {value}")
            arguments.append(f"{option}={option}")
    return "\n".join([*lines, f"{variable} = sw.{recipe.maker}({', '.join(arguments)})"])


def _listing(name: str, values: Array) -> str:
    if np.size(values) > MAX_LISTED_VALUES:
        return f"{name} = ...  # your {' by '.join(f'{length:,}' for length in np.shape(values))} values"
    listed = np.asarray(values).tolist()
    return text.paragraph(f"{name} = {tuple(listed) if isinstance(values, tuple) else listed}")
