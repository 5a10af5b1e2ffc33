"""What each command does. Each loads only what it needs, and gives the exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slopewise as sw
from slopewise.cli.wording import in_flags
from slopewise.display import Card
from slopewise.writing import FIT_SUFFIXES, REPORT_SUFFIXES, check_output, replacing

if TYPE_CHECKING:
    from slopewise.relation import Relation

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}


def fit(flags: Namespace) -> int:
    from slopewise.cli import records

    if flags.by is not None:
        return _fit_groups(flags)
    model, record = _prepare(flags, FIT_SUFFIXES)
    result = sw.fit(model, flags.method, **_sampling(flags))
    _deliver(flags, result, lambda: record | records.of_fit(result))
    return 0


def compare(flags: Namespace) -> int:
    from slopewise.cli import records

    model, record = _prepare(flags, REPORT_SUFFIXES)
    methods = flags.method and [name.strip() for name in ",".join(flags.method).split(",")]
    result = sw.compare(model, methods, reference=flags.reference, **_sampling(flags))
    _deliver(flags, result, lambda: record | records.of_comparison(result))
    return int(flags.check and set(result.verdicts.values()) != {"agrees"})


def _fit_groups(flags: Namespace) -> int:
    from slopewise.cli import groups, records

    if flags.plot:
        raise ValueError("--plot draws one fit, so it does not go with --by. Choose a data set with --where.")
    _check_outputs(flags, (".csv", ".tsv"))
    makers, names, selection = groups.groups_of(flags)
    _say(f"Fitting {len(makers):,} data set{'s' * (len(makers) > 1)}, by {', '.join(names)}")
    fits = sw.fit_many(makers, flags.method, keep_draws=False, **_sampling(flags))
    if len(fits.errors) == len(fits):
        raise ValueError("No data set could be fitted. For {}: {}".format(*next(iter(fits.errors.items()))))
    try:
        if flags.json:
            print(
                records.dumps(records.of_columns(selection.provenance, selection.taken) | records.of_fits(fits, names))
            )
        else:
            card, provenance = fits._card(whole=not flags.output), selection.provenance
            heading, notes = [*card.heading, *filter(None, [provenance.subject])], [*provenance.notes, *card.notes]
            print(_as_text(card._replace(heading=heading, notes=notes)))
    finally:
        if flags.output:
            with replacing(flags.output) as draft:
                records.spreadsheet(fits, names).to_csv(draft, index=False, sep=SEPARATORS[flags.output.suffix.lower()])
            _say(f"Saved {flags.output}")
    if fits.errors:
        _say(f"{len(fits.errors):,} of {len(fits):,} data sets failed. Their rows say why.")
    return 0


def _sampling(flags: Namespace) -> dict[str, Any]:
    return {"seed": flags.seed} | ({} if flags.draws is None else {"draws": flags.draws})


def _check_outputs(flags: Namespace, suffixes: Sequence[str]) -> None:
    """Before any work."""
    inputs = [os.path.expanduser(each) for each in (flags.table, flags.cov) if each]
    for path, allowed in ((flags.output, suffixes), (flags.plot, FIGURE_SUFFIXES)):
        if path:
            check_output(path, allowed, inputs)
            with suppress(OSError):  # standard input need not be a file
                if flags.table == "-" and os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno())):
                    check_output(path, allowed, [path])


def _prepare(flags: Namespace, suffixes: Sequence[str]) -> tuple[Relation, dict[str, Any]]:
    _check_outputs(flags, suffixes)
    from slopewise.cli import records, selection

    model, columns = selection.model_of(flags)
    _say(f"{'Fitting' if flags.command == 'fit' else 'Comparing methods'}: {model}")
    return model, records.of_model(model, columns)


def _deliver(flags: Namespace, result: Any, record: Callable[[], dict[str, Any]]) -> None:
    """The numbers come first, so that a file that can't be written does not cost them."""
    from slopewise.cli import records

    try:
        print(records.dumps(record()) if flags.json else _as_text(result._card()), flush=True)
    finally:
        if flags.output:
            result.save(flags.output)
            _say(f"Saved {flags.output}")
        if flags.plot:
            _save_figure(result.plot, flags.plot)


def _as_text(card: Card) -> str:
    advice = {name: list(map(in_flags, getattr(card, name))) for name in ("heading", "notes")}
    return card._replace(**advice).as_text()  # type: ignore[arg-type]


def _save_figure(plot: Callable[[], Any], path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    with replacing(path) as draft:
        plot().savefig(draft, dpi=170)
    _say(f"Saved {path}")


def simulate(flags: Namespace) -> int:
    from slopewise.cli.simulation import simulated

    if flags.output:
        check_output(flags.output, SEPARATORS)
    table, seed = simulated(flags)
    if flags.output:
        with replacing(flags.output) as draft:
            table.to_csv(draft, index=False, sep=SEPARATORS[flags.output.suffix.lower()])
    else:
        table.to_csv(sys.stdout, index=False, lineterminator="\n")
    _say(f"Wrote {len(table):,} points to {flags.output or 'standard output'} (--seed {seed})")
    return 0


def demo(flags: Namespace) -> int:
    from slopewise.demo import demo_models
    from slopewise.plots.overview import plot_overview

    output = flags.output if flags.output.suffix else flags.output.with_suffix(".png")
    check_output(output, FIGURE_SUFFIXES)
    comparisons = []
    for offset, (source, model) in enumerate(demo_models().items()):
        comparisons.append(sw.compare(model, seed=flags.seed + offset))
        print(f"== {source} ==\n{comparisons[-1]}\n", flush=True)
    _save_figure(lambda: plot_overview(comparisons), output)
    return 0


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
