"""Results for other programs: as JSON, or for a spreadsheet."""

import json
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from slopewise.cli.wording import in_flags
from slopewise.fits import Fits
from slopewise.provenance import Provenance
from slopewise.relation import Relation
from slopewise.result import Fit
from slopewise.samples import QUANTILES

if TYPE_CHECKING:
    from slopewise.comparison import Comparison


def of_model(model: Relation, columns: dict[str, list[str]]) -> dict[str, Any]:
    counts = {"points": model.points, "left_out": model.left_out, "set_aside": model.provenance.excluded}
    return {"model": str(model)} | of_columns(model.provenance, columns) | counts


def of_columns(provenance: Provenance, columns: dict[str, list[str]]) -> dict[str, Any]:
    return {"x": list(map(str, provenance.x)), "y": str(provenance.y), "columns": columns, "notes": provenance.notes}


def of_fits(fits: Fits, by: list[str]) -> dict[str, Any]:
    table = _table(fits, by).replace([np.inf, -np.inf], np.nan).astype(object)
    return {
        "by": list(table.columns[: len(by)]),
        "draws": fits.draws,
        "seed": fits.seed,
        "fits": table.where(table.notna(), None).to_dict("records"),
    }


def spreadsheet(fits: Fits, by: list[str]) -> pd.DataFrame:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    table = _table(fits, by)
    words = {name: column.map(as_text) for name, column in table.items() if column.dtype.kind == "O"}
    return table.assign(**words).rename(columns=as_text)  # type: ignore[arg-type]


def _table(fits: Fits, by: list[str]) -> pd.DataFrame:
    """The keys come first. One that has the name of another column gets "by_" in front."""
    table = fits.table.assign(error=fits.table["error"].map(in_flags))
    return table.rename_axis([f"by_{name}" if name in table else name for name in by]).reset_index()


def of_fit(fit: Fit[Relation]) -> dict[str, Any]:
    return {
        "method": fit.method,
        "draws": fit.draws,
        "seed": fit.seed,
        "is_posterior": fit.is_posterior,
        "converged": fit.converged,
        "caveats": list(map(in_flags, fit.caveats)),
        "parameters": {name: _of_parameter(fit, name) for name in fit.names},
    }


def of_comparison(comparison: Comparison) -> dict[str, Any]:
    fits = {name: of_fit(fit) for name, fit in comparison.fits.items()}
    return {
        "reference": comparison.reference,
        "seed": comparison.seed,
        "verdicts": comparison.verdicts,
        "causes": comparison.causes,
        "skipped": comparison.skipped,
        "parameters": fits[comparison.reference]["parameters"],
        "fits": fits,
    }


def dumps(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2, allow_nan=False, default=str)


def _of_parameter(fit: Fit[Relation], name: str) -> dict[str, Any]:
    """JSON has no NaN or infinity, so a moment that does not exist is null."""
    found = {key: float(value) if isfinite(value) else None for key, value in fit._describe(name).items()}
    quantiles = {key: found[key] for key in QUANTILES}
    return {"mean": found["mean"], "sd": found["sd"], "quantiles": quantiles, "unit": fit.model.units.get(name)}
