"""Names of methods, kinds and parameters, looked up or refused with the choices."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from slopewise import text
from slopewise.models.layout import Layout


def check_choice(what: str, choice: object, known: Iterable[str]) -> None:
    known = list(known)
    if not isinstance(choice, str) or choice not in known:
        raise ValueError(unknown(what, choice, known))


def choices(what: str, chosen: str | Iterable[str], known: Sequence[str]) -> list[str]:
    """One name or several, as a list of different names."""
    names = list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
    for name in names or [""]:
        check_choice(what, name, known)
    return list(dict.fromkeys(names))


def unknown(what: str, choice: object, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`."""
    known = list(known)
    close = get_close_matches(str(choice).lower(), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {what} {choice!r}.{hint} The choices are {text.listed(list(map(repr, known)), 12)}."


class UnknownParameterError(KeyError, ValueError):
    """A failed look-up by name, which is both a missing key and bad input."""

    __str__ = ValueError.__str__


def place_of(name: str, layout: Layout, what: str = "parameter") -> int | slice:
    """Where a scalar, a vector or one of its elements lies among the layout's names."""
    if not isinstance(name, str) or name not in layout.lookup:
        labels = [label for each in layout.labels.values() for label in each or () if label in layout.lookup]
        raise UnknownParameterError(unknown(what, name, dict.fromkeys([*layout.places, *(labels or layout.names)])))
    return layout.lookup[name]


def scalar_names(chosen: str | Iterable[str], layout: Layout) -> list[str]:
    """One name or several as a list of different scalars, with a vector standing for all its elements."""
    keys = list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
    positions = [k for key in keys or [""] for k in np.arange(len(layout.names))[place_of(key, layout)].flat]
    return [layout.names[k] for k in dict.fromkeys(positions)]


def by_place(option: str, given: Any, layout: Layout, example: str) -> Iterator[tuple[str, int | slice, Any]]:
    """The entries of an option that is keyed by parameter: vectors first, so that their elements override them."""
    if not isinstance(given, Mapping):
        key = next(iter(layout.places))
        raise ValueError(f"{option} must be a dict, such as {{{key!r}: {example}}}; got {type(given).__name__}.")
    places = {key: place_of(key, layout, f"parameter in {option}") for key in given}
    seen: dict[int, str] = {}
    for key, place in sorted(places.items(), key=lambda entry: isinstance(entry[1], int)):
        if isinstance(place, int) and seen.setdefault(place, key) != key:
            raise ValueError(f"{option} has two entries for {layout.names[place]}: {seen[place]!r} and {key!r}.")
        yield key, place, given[key]
