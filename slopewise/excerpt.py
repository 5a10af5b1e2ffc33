"""Which of many parameters a table or a figure shows."""

from collections.abc import Sequence

MAX_ROWS = 25


def first_and_last(names: Sequence[str]) -> list[str]:
    """In their own order. The last are kept because an intercept and a scatter come there."""
    return list(names) if len(names) <= MAX_ROWS else [*names[: MAX_ROWS - 7], *names[-2:]]


def omission(shown: Sequence[str], names: Sequence[str], which: str, where: str) -> list[str]:
    """A note on what is not shown, if anything."""
    return [f"Showing {which.format(len(shown))} of the {len(names)} parameters. {where}"] * (len(shown) < len(names))
