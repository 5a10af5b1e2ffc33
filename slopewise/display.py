"""One layout for every result, as plain text and as HTML in Jupyter."""

from collections.abc import Sequence
from typing import NamedTuple

from slopewise import text
from slopewise.templates import render


class Finding(NamedTuple):
    """Such as "exact against nuts", "agrees", and why."""

    subject: str
    verdict: str
    cause: str


class Card(NamedTuple):
    """The first of `rows` is the header, and the first `labels` columns are names."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    warning: str = ""
    findings: Sequence[Finding] = ()
    labels: int = 1

    def as_text(self) -> str:
        findings = [f"{found.subject}: {found.verdict.upper()}. {found.cause}" for found in self.findings]
        before, after = [[self.warning], self.heading, findings], [self.notes]
        blocks = [*map(_paragraphs, before), text.table(self.rows, self.labels), *map(_paragraphs, after)]
        return "\n\n".join(filter(None, blocks))


class Displayed:
    """Gives a class both displays, from its `_card`."""

    def _card(self) -> Card:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._card().as_text()

    def _repr_html_(self) -> str:
        return render("card.html", card=self._card())


def _paragraphs(paragraphs: Sequence[str]) -> str:
    return "\n".join(map(text.paragraph, paragraphs))
