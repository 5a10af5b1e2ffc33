"""A model as arrays and JSON, and back. A user's function is never stored, and must be given again."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slopewise import modelling
from slopewise.curves import curve
from slopewise.effect_options import add_fixed_reach
from slopewise.limits import in_words, sides_of
from slopewise.models.numerics import Array, float64
from slopewise.own_model import OwnModel, from_numpyro
from slopewise.prior_text import distribution
from slopewise.provenance import Label, Provenance
from slopewise.recipe import recipe_of
from slopewise.relation import Relation

type Arrays = dict[str, Array]

MAKERS: dict[str, Callable[..., Relation]] = {
    "line": modelling.line,
    "linear": modelling.linear,
    "polynomial": modelling.polynomial,
}


def parts_of(model: Relation | OwnModel) -> tuple[Arrays, dict[str, Any]]:
    arrays: Arrays = {}
    provenance = model.provenance
    # The file's path stays out: a saved fit is for sharing.
    stored = {"labels": [*provenance.x, provenance.y], "notes": provenance.notes, "excluded": provenance.excluded}
    if isinstance(model, OwnModel):
        return arrays, stored | {"maker": "from_numpyro", "arguments": encode_value(model.parts.call[1:], arrays)}
    recipe, arrays["kept"] = recipe_of(model, defaults=True), model.kept
    for name, values in recipe.data.items():
        if isinstance(values, tuple):
            arrays[f"{name}_minus"], arrays[f"{name}_plus"] = values
        else:
            arrays[name] = sides_of(values).astype(np.int8) if name == "limits" else values
    has_fixed_reach = model.effects is not None and model.effects.has_fixed_reach
    return arrays, stored | recipe._asdict() | {
        "data": list(recipe.data),
        "headings": model.headings,
        "has_fixed_reach": has_fixed_reach,
    }


def provenance_of(stored: dict[str, Any]) -> Provenance:
    *x, y = (Label(*each) for each in stored["labels"])
    return Provenance(tuple(x), y, "", tuple(stored["notes"]), stored["excluded"])


def data_of(arrays: Arrays, stored: dict[str, Any]) -> dict[str, Any]:
    """The arguments that held the model's data."""
    if "arguments" in stored:
        return dict(zip(("args", "kwargs"), decode_value(stored["arguments"], arrays), strict=True))
    data = {
        name: arrays[name] if name in arrays else (arrays[f"{name}_minus"], arrays[f"{name}_plus"])
        for name in stored["data"]
    }
    return data | ({"limits": in_words(arrays["limits"])} if "limits" in data else {})


def model_of(arrays: Arrays, stored: dict[str, Any], function: Any, given: Mapping[str, Any]) -> Relation | OwnModel:
    """`given` has any priors that the file could not hold."""
    data = data_of(arrays, stored)
    if "arguments" in stored:
        if isinstance(function, OwnModel):
            return function
        if any(leaf is Ellipsis for leaf in jax.tree.leaves(data)):
            raise ValueError(
                "An argument of this model was not an array, a number or text, so it was not saved. In place of the "
                "function, give the model: sw.load(path, sw.from_numpyro(function, ...))."
            )
        return from_numpyro(function, *data["args"], **data["kwargs"])
    if unknown := set(given) - set(stored["priors"]):
        raise ValueError(f"This fit had no prior for {min(unknown)!r}. It had them for {list(stored['priors'])}.")
    priors = {key: given[key] if key in given else _prior(key, text) for key, text in stored["priors"].items()}
    options = data | stored["options"] | {"bounds": {key: tuple(ends) for key, ends in stored["bounds"].items()}}
    if stored["maker"] == "curve":
        model: Relation = curve(function, **options, priors=priors)
    else:
        # Format version 1 has no such key. Its populations include the exact predictors, and its reach is fixed.
        if "has_fixed_reach" not in stored and any(key.startswith("x_mean") for key in priors):
            options["x_model"] = "joint"
        model = MAKERS[stored["maker"]](**options, priors=priors)
        if stored.get("has_fixed_reach", True):
            model = _restore_fixed_reach(model)
    return replace(model, kept=arrays["kept"], headings=tuple(stored["headings"]), provenance=provenance_of(stored))


def _restore_fixed_reach(model: Relation) -> Relation:
    effects = model.effects
    if (
        effects is None
        or not (effects.outliers or effects.x_model)
        or all(p.is_proper for p in model.stated_priors.all)
    ):
        return model
    return replace(model, effects=add_fixed_reach(effects, model.data.design))


def _prior(key: str, text: str) -> Any:
    try:
        return distribution(text, prefixed=True)
    except ValueError as error:
        raise ValueError(f"{error} A saved fit holds no code, so give it again: priors={{{key!r}: ...}}.") from None


def encode_value(value: Any, arrays: Arrays) -> Any:
    """JSON's own scalars stay. Anything else becomes [kind, content], with its arrays added to `arrays`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return [type(value).__name__, [encode_value(each, arrays) for each in value]]
    if type(value) is dict and all(type(key) is str for key in value):
        return ["dict", {key: encode_value(each, arrays) for key, each in value.items()}]
    if isinstance(value, np.ndarray | np.generic | jax.Array) and getattr(value.dtype, "kind", "O") in "biuf":
        arrays[name := f"argument_{len(arrays)}"] = np.asarray(value)
        return ["jax" if isinstance(value, jax.Array) else "numpy", name]
    return ["unsaved", type(value).__name__]


def decode_value(value: Any, arrays: Arrays) -> Any:
    match value:
        case ["list" | "tuple" as kind, entries]:
            return (list if kind == "list" else tuple)(decode_value(each, arrays) for each in entries)
        case ["dict", entries]:
            return {key: decode_value(each, arrays) for key, each in entries.items()}
        case ["numpy", name]:
            return arrays[name]
        case ["jax", name]:
            with float64():
                return jnp.asarray(arrays[name])
    return ... if isinstance(value, list) else value
