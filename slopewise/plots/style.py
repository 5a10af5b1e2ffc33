"""What the figures share: one look for each method, and names that stay text."""

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform

from slopewise.samples import Samples

type MakeFigure = Callable[..., Figure]


class Look(NamedTuple):
    colour: str
    dashes: Any

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.dashes, "linewidth": 1.5}


# Okabe and Ito's colours are safe for colour-blind readers, and the dashes survive printing in grey.
METHOD_LOOKS = {
    "nuts": Look("#0072B2", "solid"),
    "hmc": Look("#332288", (0, (9, 1, 1, 1))),
    "metropolis": Look("#117733", (0, (2, 1))),
    "exact": Look("#009E73", (0, (3, 1.2))),
    "weighted": Look("#AA4499", (0, (5, 1, 2, 1))),
    "resample": Look("#D55E00", (0, (7, 1))),
    "bootstrap": Look("#E69F00", (0, (4, 1, 1, 1))),
    "pairs": Look("#CC79A7", (0, (1.2, 1))),
}
OTHERS = [
    Look("#882255", (0, (5, 2))),
    Look("#56B4E9", "solid"),
    Look("#44AA99", (0, (2, 2))),
    Look("#999933", (0, (6, 1, 2, 1))),
]
CLOSED_FORM = Look("black", (0, (1, 1.5)))
SHOWN_BY_DEFAULT = 6  # parameters
DATA_COLOUR, BAND_COLOUR = "0.2", "0.88"
# matplotlib would read dollar signs in a name as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def looks(samples: Mapping[str, Samples]) -> dict[str, Look]:
    """Each method's own look for the first fit by it, and spare ones for the rest."""
    n = len(OTHERS)
    spare = cycle(Look(OTHERS[k % n].colour, OTHERS[(k + k // n) % n].dashes) for k in range(n * n))
    unused = dict(METHOD_LOOKS)
    return {name: unused.pop(each.method) if each.method in unused else next(spare) for name, each in samples.items()}


def label_of(samples: Mapping[str, Samples], name: str) -> str:
    """With its unit, if the fits that state one agree on it."""
    labels = {each.label(name) for each in samples.values()} - {name}
    return labels.pop() if len(labels) == 1 else name


class NotebookFigure(Figure):
    """Jupyter shows a cell's value, and then each open pyplot figure. This figure is shown once if it is both."""

    def _repr_mimebundle_(self, **options: Any) -> None:
        from matplotlib import pyplot

        # The kernel's display hook holds a message only while it formats a cell's value, not for `display(figure)`.
        hook = getattr(sys.modules["IPython"].get_ipython(), "displayhook", None)
        if getattr(hook, "msg", None) and pyplot.get_backend().endswith("inline"):
            pyplot.close(self)


def new_figure(size: tuple[float, float], make: MakeFigure | None = None) -> Figure:
    """By default a pyplot figure, so that notebooks and `plt.show()` display it."""
    if make is None:
        from matplotlib import pyplot

        make = partial(pyplot.figure, FigureClass=NotebookFigure)
    return make(figsize=size, layout="constrained")


def tidy(ax: Axes, xlabel: str, ylabel: str | None = None) -> None:
    """Label the axes. With no `ylabel`, the height is a density whose scale means nothing."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(xlabel, **LITERAL)
    if ylabel is None:
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
    else:
        ax.set_ylabel(ylabel, **LITERAL)


def nudged(ax: Axes, transform: Transform, points: Iterable[float]) -> Transform:
    """The transform, moved across and up by this many points."""
    across, up = points
    return transform + ScaledTranslation(across / 72, up / 72, ax.figure.dpi_scale_trans)


def legend(owner: Axes | Figure, entries: Mapping[str, Look | Artist], **options: Any) -> Legend:
    handles = [Line2D([], [], **each.line) if isinstance(each, Look) else each for each in entries.values()]
    names = list(entries)
    if isinstance(owner, Axes) and (earlier := owner.get_legend()):
        handles = [*filter(None, earlier.legend_handles), *handles]
        names = [*(label.get_text() for label in earlier.get_texts()), *names]
    # Labels are set afterwards, because matplotlib drops one that starts with an underscore.
    defaults: dict[str, Any] = {"frameon": False, "handlelength": 2.6}
    box = owner.legend(handles, ["?"] * len(handles), **defaults | options)
    for label, name in zip(box.get_texts(), names, strict=True):
        label.set(text=name, **LITERAL)
    return box
