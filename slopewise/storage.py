"""Saved fits: a fit's ArviZ groups, and one more that makes its model again. docs/saving.md has the format."""

import json
from collections.abc import Callable, Mapping
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import slopewise
from slopewise import checksum, stored_models
from slopewise.arviz_export import stored_name
from slopewise.bare_fit import Absent, BareFit
from slopewise.fitting import fit_of
from slopewise.inference.convergence import Convergence
from slopewise.inference.draws import Draws, Findings
from slopewise.inference.engines import drawn
from slopewise.models import Nonlinear
from slopewise.models.layout import Layout
from slopewise.result import Fit, Run
from slopewise.stored_models import Arrays
from slopewise.writing import FIT_SUFFIXES, check_output, replacing

FORMAT_VERSION = 2
GROUP = "slopewise"
CHECKSUM_FAILURE = "It is damaged, or was modified after it was saved: its checksum {}. Restore it, or fit again"


def save(fit: Fit[Any], path: Path) -> None:
    check_output(path, FIT_SUFFIXES, [fit.model.provenance.file])
    tree = fit.tree if isinstance(fit, BareFit) else _tree(fit)
    # HDF5 can crash the process if a write of its own fails, as on a full disk.
    content = bytes(tree.to_netcdf(engine="h5netcdf"))
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines([content, checksum.compute_trailer(content)])


def _tree(fit: Fit[Any]) -> xr.DataTree:
    arrays, model = stored_models.parts_of(fit.model)
    run: dict[str, Any] = fit._run._asdict() | {"seed": str(fit.seed), "failures": fit.failures, "chains": None}
    if (convergence := fit._result.convergence) is not None:
        run["chains"] = _encode_record(convergence, arrays)
    run["findings"] = _encode_record(fit._result.findings, arrays)
    attrs = {"model": json.dumps(model), "run": json.dumps(run)}
    if isinstance(fit.model, Nonlinear):
        arrays |= {"ranges": np.array(list(fit.bounds.values())), "check": _check_value(fit)}
        attrs["outline"] = json.dumps(_outline(fit))
    tree = fit.to_arviz()
    tree[GROUP] = xr.Dataset(
        {name: ([f"{name}_dim_{k}" for k in range(values.ndim)], values) for name, values in arrays.items()},
        attrs={"format_version": FORMAT_VERSION, "slopewise_version": slopewise.__version__, **attrs},
    )
    return tree


def _encode_record(record: Convergence | Findings, arrays: Arrays) -> dict[str, Any]:
    """Every field as JSON, except that an array is added to `arrays` under the field's name."""
    fields = {}
    for name, value in record._asdict().items():
        if isinstance(value, np.ndarray):
            arrays[name] = value
        else:
            fields[name] = stored_models.encode_value(value.item() if isinstance(value, np.generic) else value, arrays)
    return fields


def _decode_record[R: (Convergence, Findings)](record_type: type[R], fields: dict[str, Any], arrays: Arrays) -> R:
    """A field that the file predates takes its default."""
    if unknown := set(fields) - set(record_type._fields):
        raise ValueError(f"This fit has a diagnostic from a later slopewise, {min(unknown)!r}. Upgrade slopewise.")
    values = {name: stored_models.decode_value(value, arrays) for name, value in fields.items()}
    return record_type(**{name: arrays[name] for name in record_type._fields if name in arrays} | values)


def _outline(fit: Fit[Any]) -> dict[str, Any]:
    """What a summary needs that only the user's function could otherwise say."""
    return {
        "heading": fit.model.heading,
        "labels": fit.layout.labels,
        "shapes": fit.layout.shapes,
        "units": getattr(fit.model, "units", {}),
        "left_out": fit.left_out,
        "caveats": fit.caveats,
        "goodness": fit._goodness_of_fit(),
        "tails": {name: str(fit._tail_index(name)) for name in fit.names},
    }


def _check_value(fit: Fit[Any]) -> Any:
    """The log-likelihood of the first draws, by which another function can be told from the one that was fitted."""
    try:
        return drawn(fit.method, fit.model).log_likelihood(**{name: fit[name][:2] for name in fit.layout.places})
    except ValueError:  # with discrete sites there is none
        return np.zeros(1)


def load(
    path: str | PathLike[str], function: Callable[..., Any] | None = None, *, priors: Mapping[str, Any] | None = None
) -> Fit[Any]:
    """A fit that `Fit.save` wrote. Nothing in the file is run.

    Args:
        function: That of a curve or a NumPyro model. Without it the fit summarises and compares, but can't predict.
        priors: Any priors that the file could not hold, because they were of a class of your own.
    """
    tree = _opened(path := Path(path).expanduser())
    try:
        return _fit(tree, function, priors or {})
    except (KeyError, IndexError, json.JSONDecodeError) as error:
        raise ValueError(f"Can't load {path}. Part of it is missing or was changed: {error}.") from error


def _opened(path: Path) -> xr.DataTree:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(f"Can't load {path}. {error.strerror}.") from error
    if checksum.has_trailer(content) and not checksum.is_trailer_valid(content):
        raise ValueError(f"Can't load {path}. {CHECKSUM_FAILURE.format('does not match')}.")
    try:
        with xr.open_datatree(BytesIO(content), engine="h5netcdf") as opened:
            tree = opened.load()
    except Exception as error:  # HDF5 has many kinds, for the ways that a file can be damaged
        raise ValueError(f"Can't load {path}. It is not a NetCDF file, or it is damaged.") from error
    if GROUP not in tree.children:
        raise ValueError(f"{path} was not written by Fit.save. Open it with ArviZ, or with xarray.open_datatree.")
    if (version := (attrs := tree[GROUP].attrs).get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {version}, from slopewise {attrs.get('slopewise_version')}, and this "
            f"slopewise reads up to version {FORMAT_VERSION}. Upgrade it."
        )
    if version != 1 and not checksum.has_trailer(content):
        raise ValueError(f"Can't load {path}. {CHECKSUM_FAILURE.format('is missing')}.")
    return tree


def _fit(tree: xr.DataTree, function: Any, priors: Mapping[str, Any]) -> Fit[Any]:
    own = tree[GROUP].to_dataset()
    arrays = {str(name): each.values for name, each in own.data_vars.items()}
    stored, ran = json.loads(own.attrs["model"]), json.loads(own.attrs["run"])
    run = Run(ran["method"], ran["draws"], int(ran["seed"]), ran["seconds"], ran["thinning"])
    outline = json.loads(own.attrs.get("outline", "{}"))
    # Version 1 has findings only in the outline.
    findings = _decode_record(Findings, ran.get("findings", outline.get("findings", {})), arrays)
    if not outline:
        if function is not None:
            raise ValueError(f"This is a fit of sw.{stored['maker']}, which takes no function.")
        model = stored_models.model_of(arrays, stored, None, priors)
        return fit_of(model, run, _draws(tree, arrays, ran, drawn(run.method, model).layout, findings))
    labels = {key: each and tuple(each) for key, each in outline["labels"].items()}
    layout = Layout(labels, {key: tuple(shape) for key, shape in outline["shapes"].items()})
    result = _draws(tree, arrays, ran, layout, findings)
    if function is None:
        provenance, data = stored_models.provenance_of(stored), stored_models.data_of(arrays, stored)
        absent = Absent(
            outline["heading"], layout, arrays["ranges"], outline["units"], provenance, outline["left_out"], data
        )
        return BareFit(absent, run, result, tree, outline)
    model = stored_models.model_of(arrays, stored, function, priors)
    if drawn(run.method, model).names == layout.names:
        fit = fit_of(model, run, result)
        if np.allclose(_check_value(fit), arrays["check"], rtol=1e-6, atol=1e-3, equal_nan=True):
            return fit
    raise ValueError("This is not the function that was fitted: it has other parameters, or gives other values.")


def _draws(tree: xr.DataTree, arrays: Arrays, ran: dict[str, Any], layout: Layout, findings: Findings) -> Draws:
    parts = (np.asarray(tree["posterior"][stored_name(key)]) for key in layout.places)
    values = np.concatenate([np.moveaxis(part.reshape(*part.shape[:2], -1), -1, 0) for part in parts])
    if len(values) != len(layout.names) or values[0].size < ran["draws"]:
        raise IndexError("the posterior has lost draws")
    stats = {str(name): each.values for name, each in tree["sample_stats"].data_vars.items()}
    convergence = ran["chains"] and _decode_record(Convergence, ran["chains"], arrays)
    return Draws(values, stats, convergence, ran["failures"], findings)
