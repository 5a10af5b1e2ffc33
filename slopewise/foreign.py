"""Other libraries' posteriors, from ArviZ DataTrees."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from slopewise import text
from slopewise.arviz_export import stored_name
from slopewise.inference.convergence import diagnose
from slopewise.inference.draws import Draws
from slopewise.models.layout import Layout, element_name, is_positional
from slopewise.models.numerics import Array
from slopewise.samples import Samples


class Parameter(NamedTuple):
    """A scalar's draws (chains, draws), and its bounds if they are known."""

    chains: Array
    bounds: tuple[float, float] | None


def parameters(label: str, tree: Any, ours: Layout | None) -> dict[str, Parameter]:
    """An array gives one for each element, such as "coef[0]". Where `ours` knows a name, it gives the spelling."""
    if not hasattr(getattr(tree, "posterior", None), "data_vars"):
        raise ValueError(
            f"{label!r} must be a slopewise fit, or an ArviZ DataTree with a posterior group; "
            f"got {type(tree).__name__}. Convert it first, as with arviz_base.from_emcee or from_numpyro."
        )
    found, is_ours = {}, tree.posterior.attrs.get("inference_library") == "slopewise"
    for name, variable in tree.posterior.data_vars.items():
        if {"chain", "draw"} <= set(variable.dims) and variable.dtype.kind in "biuf" and variable.size:
            variable = variable.transpose("chain", "draw", ...)
            keys = _element_names(str(name), [variable[dim].values for dim in variable.dims[2:]], ours)
            values = variable.values.reshape(*variable.shape[:2], -1)
            # Only our own DataTrees say where their bounds are. A selection from a vector no longer matches them.
            ends = variable.attrs.get("allowed", ()) if is_ours else ()
            for k, key in enumerate(keys):
                bounds = (ends[k], ends[len(keys) + k]) if len(ends) == 2 * len(keys) else None
                found[key] = Parameter(values[..., k], bounds)
    if not found:
        raise ValueError(f"The posterior of {label!r} holds no draws with the dimensions chain and draw.")
    return found


def _element_names(name: str, axes: list[Array], ours: Layout | None) -> list[str]:
    """An unlabelled vector as long as ours takes our labels, and a scalar may be named by one of them."""
    labels = tuple(", ".join(map(str, index)) for index in product(*axes))
    name = next((key for key in (ours.places if ours else ()) if stored_name(key) == name), name)
    if not axes:
        place = ours and ours.lookup.get(name)
        return [ours.names[place] if ours and isinstance(place, int) else name]
    known = (ours and ours.labels.get(name)) or ()
    if is_positional(labels) and len(known) == len(labels) and set(known) != set(labels):
        labels = known
    return [element_name(name, label) for label in labels]


def imported(
    label: str, tree: Any, chosen: Mapping[str, Parameter], bounds: Mapping[str, tuple[float, float]]
) -> Samples:
    """These of the tree's parameters, judged as Markov chains. `bounds` are those of the fits beside it."""
    if bad := [name for name, each in chosen.items() if not np.isfinite(each.chains).all()]:
        raise ValueError(f"The posterior of {label!r} has NaN or infinite draws of {text.listed(bad)}.")
    values = np.array([each.chains for each in chosen.values()], np.float64)
    divergences = int(np.sum(getattr(getattr(tree, "sample_stats", None), "diverging", 0)))
    bounds = {**bounds, **{name: each.bounds for name, each in chosen.items() if each.bounds}}
    result = Draws(values, {}, diagnose(values, divergences))
    samples = Samples(Layout(dict.fromkeys(chosen)), result, values[0].size, bounds)
    if inherited := tree.posterior.attrs.get("caveats"):
        samples.caveats.append(str(inherited))
    return samples
