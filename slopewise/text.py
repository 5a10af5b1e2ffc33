"""Numbers rounded to their errors, and tables of them."""

from collections.abc import Sequence
from math import floor, isfinite, isnan, log10
from textwrap import fill

WIDTH = 100


def rounded(values: Sequence[float], error: float) -> tuple[list[str], str]:
    """Each value to the place of the error's second digit, and the power of ten that they share, if any."""
    largest = max(abs(value) for value in values)
    if not (error > 0 and isfinite(error) and isfinite(largest)):
        return [f"{value:.6g}" for value in values], ""
    place = floor(log10(float(f"{error:.1e}"))) - 1
    leading = floor(log10(max(largest, error)))
    exponent = leading if place > 3 or leading < -4 else 0
    digits = [
        f"{round(value / 10.0**exponent, exponent - place) + 0.0:.{max(exponent - place, 0)}f}" for value in values
    ]
    return digits, f"e{exponent}" if exponent else ""


def number(value: float, error: float) -> str:
    (digits,), power = rounded([value], error)
    return digits + power


def plus_minus(value: float, error: float) -> str:
    """Such as 2.24 ± 0.11, or (2.24 ± 0.11)e37."""
    if isnan(error):
        return f"{value:.3g}"
    (centre, spread), power = rounded([value, error], error)
    return f"({centre} ± {spread}){power}" if power else f"{centre} ± {spread}"


def interval(low: float, high: float, error: float) -> str:
    (start, end), power = rounded([low, high], error)
    return f"{start}{power} to {end}{power}"


def percent(share: float) -> str:
    """A share that is neither none nor all never prints as 0% or 100%."""
    for places in range(7):
        text = f"{share:.{places}%}"
        if share in (0, 1) or 1 <= float(text[:-1]) * 10**places < 100 * 10**places:
            break
    return text


def listed(names: Sequence[str], most: int = 8) -> str:
    """Such as "a, b and c"."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def table(rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """Aligned columns: the first `labels` to the left, and the rest to the right."""
    from tabulate import simple_separated_format, tabulate

    aligned = ["left" if k < labels else "right" for k in range(len(rows[0]))]
    return tabulate(rows, tablefmt=simple_separated_format("   "), colalign=aligned, disable_numparse=True)


def paragraph(sentences: str) -> str:
    return fill(sentences, WIDTH, break_long_words=False, break_on_hyphens=False)
