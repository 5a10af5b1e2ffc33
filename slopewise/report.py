"""A comparison as one self-contained page, or as a table for Markdown or LaTeX."""

from base64 import b64encode
from io import BytesIO
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from slopewise import reproduction, text
from slopewise.bare_fit import BareFit
from slopewise.description import describe
from slopewise.fitting import timed_fit
from slopewise.inference.convergence import MAX_R_HAT, MIN_ESS
from slopewise.models import Nonlinear
from slopewise.result import Fit
from slopewise.samples import Samples
from slopewise.templates import render
from slopewise.writing import REPORT_SUFFIXES, check_output, replacing

if TYPE_CHECKING:
    from slopewise.comparison import Comparison

RETIME_BELOW = 20  # seconds
CAPTIONS = {
    "shifts": "A point for each parameter and method. Where two agree, their points gather at the cross.",
    "corner": "Each parameter, and each pair with contours around 68% and 95% of the draws. "
    "Draws that sit exactly on a bound are shown as a thick bar, apart from the rest.",
    "forest": "Medians, with 68% (thick) and 95% (thin) intervals.",
    "ecdf": "The share of each method's draws below a value, less the reference's share. "
    "Two right samplers stay within the grey band about 95% of the time.",
}


class Picture(NamedTuple):
    png: str
    width: int
    caption: str


def save(comparison: Comparison, path: Path) -> None:
    check_output(
        path, REPORT_SUFFIXES, [fit.model.provenance.file for fit in comparison.fits.values() if isinstance(fit, Fit)]
    )
    suffix = path.suffix.lower()
    content = (
        _page(comparison) if suffix.startswith(".htm") else render(f"table{suffix}", card=comparison._card(whole=True))
    )
    with replacing(path) as draft:
        draft.write_text(content, encoding="utf-8")


def _page(comparison: Comparison) -> str:
    users: dict[Any, dict[str, Fit[Any]]] = {}
    for name, fit in comparison.fits.items():
        if isinstance(fit, Fit) and not isinstance(fit, BareFit):
            users.setdefault(fit.model, {})[name] = fit
    header = ["", "draws", "R-hat", "bulk ESS", "tail ESS", "divergences", "seconds", "ESS a second"]
    return render(
        "report.html",
        headline=_headline(comparison),
        card=comparison._card(),
        figures=_pictures(comparison),
        models=[
            (describe(model), text.listed(list(fits)), _goodness(next(iter(fits.values()))))
            for model, fits in users.items()
        ],
        diagnostics=[header, *([name, *_diagnostics(samples)] for name, samples in comparison._samples.items())],
        max_r_hat=MAX_R_HAT,
        retime_below=RETIME_BELOW,
        min_ess=MIN_ESS,
        statistics=_statistics(comparison),
        code=reproduction.code(comparison),
        versions=reproduction.versions(),
    )


def _goodness(fit: Fit[Any]) -> str:
    is_linear = not isinstance(fit.model, Nonlinear)
    return fit.best.goodness_of_fit if is_linear else " ".join(fit._goodness_of_fit())


def _headline(comparison: Comparison) -> str:
    phrases = {
        "differs": ("differs from", "differ from"),
        "inconclusive": ("can't be judged against",) * 2,
        "agrees": ("agrees with", "agree with"),
    }
    clauses = []
    for verdict, verbs in phrases.items():
        if names := [name for name, found in comparison.verdicts.items() if found == verdict]:
            clauses.append(f"{text.listed(names)} {verbs[len(names) > 1]} {comparison.reference}")
    return "; ".join(clauses)


def _pictures(comparison: Comparison) -> list[Picture]:
    from matplotlib.figure import Figure

    from slopewise.plots import comparing

    is_long = len(comparison.names) > comparing.SHOWN_BY_DEFAULT
    excerpt = f" These are the {comparing.SHOWN_BY_DEFAULT} parameters that differ most." * is_long
    figures = [
        (comparing.plot_comparison(comparison, kind, None, None, Figure), caption + excerpt * (kind != "shifts"))
        for kind, caption in CAPTIONS.items()
        if is_long or kind != "shifts"
    ]
    ours = [(name, fit) for name, fit in comparison.fits.items() if isinstance(fit, Fit)]
    if ours:
        name, fit = max(ours, key=lambda entry: (entry[1].is_posterior, entry[0] == comparison.reference))
        if (picture := fit._figure(Figure)) is not None:
            figures.insert(1, (picture, f"The data, and the {fit.model.noun} by {name}."))
    pictures = []
    for figure, caption in figures:
        assert isinstance(figure, Figure)
        figure.savefig(png := BytesIO(), format="png", dpi=170)
        pictures.append(Picture(b64encode(png.getvalue()).decode(), int(figure.get_figwidth() * 96), caption))
    return pictures


def _diagnostics(samples: Samples) -> list[str]:
    found = samples.diagnostics
    chains = [f"{found.r_hat.max():.3f}", f"{found.divergences:,}"] if samples.is_chain else ["–"] * 2
    bulk = found.ess_bulk.min()
    speed = ["–"] * 2
    if isinstance(samples, Fit):
        seconds = _warm_seconds(samples)
        speed = [f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}", f"{bulk / seconds:,.0f}"]
    return [f"{samples.draws:,}", chains[0], f"{bulk:,.0f}", f"{found.ess_tail.min():,.0f}", chains[1], *speed]


def _warm_seconds(fit: Fit[Any]) -> float:
    """A first fit is mostly compiling, which says nothing of its method. So a short one is timed again."""
    if fit.seconds > RETIME_BELOW or isinstance(fit, BareFit):
        return fit.seconds
    return timed_fit(fit.model, fit.method, fit.draws, fit.seed, fit._run.thinning).seconds


def _statistics(comparison: Comparison) -> list[list[str]]:
    rows = [["method", "parameter", "statistic", "value", "reference", "difference", ""]]
    for row in comparison.table.to_dict("records"):
        if (row["value"] or row["reference"]) and not isnan(row["difference"]):
            values = [f"{row[column]:.5g}" for column in ("value", "reference")]
            difference = text.plus_minus(row["difference"], row["mcse"])
            rows.append(
                [row["method"], row["parameter"], row["statistic"], *values, difference, "differs" * row["differs"]]
            )
    return rows
