"""Jinja templates. Every value is escaped for the template's own language, so names stay text."""

import re
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment

_TEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as arguments of the \\ before them.
    "[": "{[}",
    "*": "{*}",
}
# pdflatex knows Greek only as mathematics, and only the letters that Latin lacks.
_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu
nu xi pi rho sigma tau upsilon phi chi psi omega"""
_TEX |= {
    letter: f"$\\{name.title() if letter.isupper() else name}$"
    for small, name in zip("αβγδεζηθικλμνξπρστυφχψω", _GREEK.split(), strict=True)
    for letter in (small, small.upper())
    if letter == small or letter in "ΓΔΘΛΞΠΣΥΦΨΩ"
}


def render(name: str, **values: Any) -> str:
    return _environment(name.rpartition(".")[2]).get_template(name).render(values)


def _tex(value: object) -> str:
    escaped = " ".join(str(value).split()).translate(str.maketrans(_TEX))
    escaped = re.sub(r"(?<![^ (])-(?=\d)", "$-$", escaped)
    return re.sub(r"(?<=\d\))e(-?\d+)", r"$\\times10^{\1}$", escaped)


def _markdown(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", " ".join(str(value).split()))


@cache
def _environment(language: str) -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(__name__, ""),
        autoescape=language == "html",
        finalize={"tex": _tex, "md": _markdown}.get(language),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
