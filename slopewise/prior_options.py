"""The options `names`, `priors` and `bounds`, turned into a model's priors."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from slopewise import text
from slopewise.arguments import numbers, shape_of
from slopewise.description import signature
from slopewise.models import Prior, Priors, VectorPrior
from slopewise.models.layout import Layout, in_order_of, is_positional
from slopewise.models.numerics import Floats, float64
from slopewise.models.support import argument_names
from slopewise.models.vector_prior import Joint
from slopewise.naming import by_place
from slopewise.nuisance_priors import Nuisance
from slopewise.prior_conversion import FLOAT64_REMEDY, convert_joint_prior, convert_prior
from slopewise.quantities import convert_units, is_scale_parameter

# Gives the unit of each name of a layout that has one.
type UnitGetter = Callable[[Layout], Mapping[str, str]]


def labels_for(names: Any, own: tuple[str, ...], count: int, reserved: tuple[str, ...]) -> tuple[str, ...]:
    """The `names` given, or else a table's `own`, or else positions."""
    if names is None:
        names = own or range(count)
    if isinstance(names, str | Set) or not hasattr(names, "__iter__"):
        raise ValueError(f"names must be a list with a name for each of the {count} columns; got {names!r}.")
    labels = tuple(map(str, names))
    if len(labels) != count:
        raise ValueError(f"names has {len(labels)} entries, and there are {count} columns. Give one for each.")
    if repeated := [repr(label) for label, times in Counter(labels).items() if times > 1]:
        raise ValueError(f"The columns' names must differ, and {text.listed(repeated)} came twice. Give other names=.")
    moved = [label for label, there in zip(labels, own, strict=False) if label != there and label in own]
    if moved and not is_positional(own):
        raise ValueError(f"names gives {moved[0]!r} to another column than the one it heads. Reorder the table.")
    if taken := [repr(label) for label in labels if label in reserved or not label.strip()]:
        raise ValueError(f"A column can't be named {text.listed(taken)}: that is blank, or a parameter. Give names=.")
    return labels


def stated_priors(
    sites: Mapping[str, tuple[str, ...] | None],
    scatter: bool,
    nuisance: Mapping[str, Nuisance],
    priors: Any,
    bounds: Any,
    get_units: UnitGetter,
) -> Priors:
    """`sites` has each vector's labels, and None for a scalar. An entry for one element overrides its vector's."""
    if priors is None and bounds is None and not nuisance:
        return _flat_priors(tuple(sites.items()), scatter)
    if taken := [label for each in sites.values() for label in each or () if label in nuisance]:
        raise ValueError(f"A column can't be named {taken[0]!r}: that is a parameter. Give names=.")
    layout = Layout(
        {**sites, **({"scatter": None} if scatter else {}), **{key: each.labels for key, each in nuisance.items()}}
    )
    found = [Prior(name) for name in layout.names]
    known_units = get_units(layout)
    units = [known_units.get(name, "") for name in layout.names]
    joints: dict[str, Joint] = {}
    for key, place, density in _entries("priors", priors, layout, "dist.Normal(0, 1)"):
        if isinstance(place, int):
            _check_not_joint(layout, place, joints)
            found[place] = _scalar_prior(layout.names[place], density, units[place])
        elif isinstance(density, dist.MultivariateNormal) and key in sites:
            joints[key] = _joint(key, density, units[place])
        else:
            elements = _elements(key, density, len(found[place]))
            found[place] = map(_scalar_prior, layout.names[place], elements, units[place], strict=False)

    ranges = np.tile([-np.inf, np.inf], (len(found), 1))
    for key, place, pair in _entries("bounds", bounds, layout, "(0, None)"):
        ranges[place] = _range(key, pair, layout.labels.get(key) or (), units[place])
    others = tuple(_nuisance(key, default, layout, found, ranges) for key, default in nuisance.items())
    found = [prior.within(*ends) for prior, ends in zip(found, ranges, strict=True)]
    empty = tuple(
        Prior(key) if each is None else VectorPrior(key, each, joint=joints.get(key)) for key, each in sites.items()
    )
    stated = replace(Priors(empty).with_coefficients(found), nuisance=others)
    return replace(stated, scatter=found[layout.names.index("scatter")].nonnegative()) if scatter else stated


@lru_cache(64)
def _flat_priors(sites: tuple[tuple[str, tuple[str, ...] | None], ...], scatter: bool) -> Priors:
    """Models share these, and with them all that is worked out from them."""
    return stated_priors(dict(sites), scatter, {}, {}, {}, lambda _: {})


def _nuisance(key: str, default: Nuisance, layout: Layout, given: list[Prior], ranges: Floats) -> Prior | VectorPrior:
    rows = np.arange(len(given))[layout.places[key]].ravel()
    site = default.site(key, [given[k] for k in rows], ranges[rows])
    if key in ("x_mean", "x_sd", "x_corr") and "x_weight" in layout.places:
        described = signature(site)
        each = len(described) // len(layout.labels["x_weight"] or ())
        if described[each:] != described[:-each]:
            raise ValueError(
                f"Every component must have the same priors and bounds for {key}, because the components are told "
                "apart only by the order of their means."
            )
    return site


def _entries(option: str, given: Any, layout: Layout, example: str) -> Iterator[tuple[str, int | slice, Any]]:
    given = {} if given is None else given
    if isinstance(given, Mapping) and "scatter" in given and "scatter" not in layout.places:
        raise ValueError(f"{option} has an entry for 'scatter', but this model has none. Add scatter=True.")
    return by_place(option, given, layout, example)


def _range(key: str, pair: Any, labels: tuple[str, ...], units: str | list[str]) -> Any:
    """A pair of ends, each None, a number, or for a vector one of those for each element."""
    shape = (len(labels),) if labels else ()
    expected = f"bounds[{key!r}] must be (lower, upper), with None for an open end"
    expected += f". Either may be a list of {shape[0]}" if shape else ""
    if isinstance(pair, str | Mapping | Set) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"{expected}; got {pair!r}.")
    is_square = shape == (2,) and all(shape_of(end) == shape for end in pair)
    if is_square and (not isinstance(pair, tuple) or all(isinstance(end, tuple) for end in pair)):
        raise ValueError(
            f"bounds[{key!r}] could be a pair for each element, or the two lower ends and then the two upper ones. "
            f"Give each element its own entry, or write ([lower, lower], [upper, upper]); got {pair!r}."
        )
    ends = []
    for end, open_end in zip(pair, (-np.inf, np.inf), strict=True):
        end = in_order_of(labels, end, f"bounds[{key!r}]")
        end = convert_units(f"bounds[{key!r}]", end, units, is_difference=is_scale_parameter(key))
        values = numbers(f"bounds[{key!r}]", end)
        values = np.where(np.equal(np.array(end, object), None), open_end, values)
        if values.shape not in ((), shape) or np.isnan(values).any():
            raise ValueError(f"{expected}; got {pair!r}.")
        ends.append(np.broadcast_to(values, shape))
    if not (ends[0] < ends[1]).all():
        raise ValueError(
            f"bounds[{key!r}] must have its lower end below its upper end; got {pair!r}. "
            "To fix a value, give it a narrow Normal prior."
        )
    return np.stack(ends, axis=-1)


def _elements(key: str, density: Any, count: int) -> list[Any]:
    """A distribution for each element: the one given, or those of its batch."""
    _check_is_distribution(key, density)
    if density.shape() not in ((), (count,)):
        raise ValueError(
            f"The prior for {key} must be of one number, or of {count}; got {type(density).__name__} with shape "
            f"{density.shape()}."
        )

    def element(value: Any, k: int) -> Any:
        if isinstance(value, dist.Independent | dist.ExpandedDistribution):
            return element(value.base_dist, k)
        if not isinstance(value, dist.Distribution):
            return np.broadcast_to(np.asanyarray(value), count, subok=True)[k]
        if not value.shape():
            return value
        if value.event_shape:
            raise TypeError
        return type(value)(**{name: element(getattr(value, name), k) for name in argument_names(value)})

    try:
        with float64():
            return [element(density, k) for k in range(count)]
    except AttributeError, TypeError, ValueError:
        raise ValueError(
            f"The {type(density).__name__} prior for {key} can't be split into one for each element. Give each its "
            "own, by name. The only joint prior is dist.MultivariateNormal."
        ) from None


def _joint(key: str, density: dist.MultivariateNormal, units: list[str]) -> Joint:
    if density.shape() != (len(units),):
        raise ValueError(f"The prior for {key} must have shape ({len(units)},); got shape {density.shape()}.")
    return convert_joint_prior(key, density, units)


def _check_not_joint(layout: Layout, place: int, joints: Mapping[str, Joint]) -> None:
    for key in joints:
        if layout.names[place] in layout.names[layout.places[key]]:
            raise ValueError(f"{layout.names[place]} can't have a prior of its own beside the joint prior for {key}.")


def _check_is_distribution(name: str, density: Any) -> None:
    if not isinstance(density, dist.Distribution):
        raise ValueError(
            f"The prior for {name} must be a NumPyro distribution, such as dist.Normal(0, 1); "
            f"got {type(density).__name__}."
        )


def _scalar_prior(name: str, density: Any, unit: str) -> Prior:
    _check_is_distribution(name, density)
    if density.shape() or density.support is None or density.is_discrete or isinstance(density, dist.Delta):
        raise ValueError(
            f"The prior for {name} must be a continuous distribution of one number; "
            f"got {type(density).__name__} with shape {density.shape()}. To fix a value, give a narrow Normal."
        )
    density = convert_prior(name, density, unit)
    prior = Prior.of(name, density)
    if np.isnan(prior.bounds).any():
        raise ValueError(f"The range of the {type(density).__name__} prior for {name} is not one interval.")
    mean, sd = prior.gaussian or (0.0, 1.0)
    leaves = jax.tree.leaves(density)
    if any(leaf.dtype == np.float32 and np.isinf(leaf).any() for leaf in leaves if hasattr(leaf, "dtype")):
        raise ValueError(f"The prior for {name} overflowed JAX's float32. {FLOAT64_REMEDY}")
    if not (np.isfinite(mean) and 0 < sd < np.inf) or any(np.isnan(leaf).any() for leaf in leaves):
        raise ValueError(f"The prior for {name} needs finite parameters and a positive width.")
    return prior
