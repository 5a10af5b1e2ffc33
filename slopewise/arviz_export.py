"""A fit as an ArviZ DataTree."""

from typing import TYPE_CHECKING, Any

import numpy as np

from slopewise.arguments import check_size
from slopewise.inference.engines import drawn
from slopewise.models import Nonlinear
from slopewise.models.layout import is_positional
from slopewise.models.numerics import Floats
from slopewise.models.seeds import stream
from slopewise.relation import Relation

if TYPE_CHECKING:
    import xarray as xr

    from slopewise.relation_fit import RelationFit
    from slopewise.result import Fit


def to_datatree(fit: RelationFit, log_likelihood: bool, posterior_predictive: bool) -> xr.DataTree:
    model, data = fit.model, fit.model.data
    draws = fit.layout.split(fit._result.values.copy())
    constants = {model.x_name: model.x, "yerr": data.noise.sd} | _of_effects(model)
    fitted = drawn(fit.method, model)
    groups = {
        "observed_data": {"y": data.y.copy()},
        "constant_data": {name: values.copy() for name, values in constants.items()},
    }
    if log_likelihood or posterior_predictive:
        if fitted is not model:
            raise ValueError(
                "Resampling fits a simpler model than this one, so it gives no likelihood. Use the default method."
            )
        check_size(fit.draws, model.points)
    if log_likelihood:
        groups["log_likelihood"] = {"y": model.pointwise_log_likelihood(**draws)}
    if posterior_predictive:
        groups["posterior_predictive"] = {"y": model.simulate(predictive_seed(fit), **draws)}
    first = next(iter(fit.layout.labels))
    columns = ["x_dim_0" if isinstance(model, Nonlinear) else f"{first}_dim_0"]
    dims = {"y": ["row"]} | {name: ["row", *columns][: values.ndim] for name, values in constants.items()}
    tree = with_draws(fit, draws, groups, dims, {"row": np.flatnonzero(model.kept)})
    for name, unit in model.units.items():
        if name in draws:
            tree["posterior"][name].attrs["unit"] = unit
    return tree


def predictive_seed(fit: Fit[Any]) -> int:
    return int(stream(fit.seed, f"{fit.method} predictive").integers(2**63))


def stored_name(name: str) -> str:
    """A NumPyro scope puts a slash in a name, where NetCDF would see a group."""
    return name.replace("/", ".")


def with_draws(
    fit: Fit[Any],
    draws: dict[str, Floats],
    groups: dict[str, Any],
    dims: dict[str, list[str]],
    coords: dict[str, Any],
) -> xr.DataTree:
    """These groups, with the posterior and its statistics. A vector's dimension has the name that ArviZ gives it."""
    from arviz_base import from_dict

    stats = {name: values.copy() for name, values in fit._result.stats.items()}
    labels = {key: each for key, each in fit.layout.labels.items() if each and key not in fit.layout.shapes}
    tree = from_dict(
        {
            group: {stored_name(name): values for name, values in variables.items()}
            for group, variables in {"posterior": draws, "sample_stats": stats, **groups}.items()
        },
        sample_dims=["chain", "draw"],
        coords=coords | {f"{key}_dim_0": list(each) for key, each in labels.items() if not is_positional(each)},
        dims=dims | {stored_name(key): [f"{stored_name(key)}_dim_0"] for key in labels},
        check_conventions=False,
    )
    tree["posterior"].attrs.update(
        inference_library="slopewise",
        method=fit.method,
        seed=str(fit.seed),
        is_posterior=int(fit.is_posterior),
        caveats=" ".join(fit.caveats),
    )
    if fit.k_hat is not None:
        tree["posterior"].attrs.update(k_hat=fit.k_hat, ess=fit.ess)
    # All the lower bounds and then all the upper ones, because a netCDF attribute has one dimension.
    # xarray gives attributes named "bounds" and "units" a meaning of its own when it writes and reads them.
    for name, bounds in fit.layout.split(np.array(list(fit.bounds.values()))).items():
        tree["posterior"][stored_name(name)].attrs["allowed"] = bounds.ravel().tolist()
    return tree


def _of_effects(model: Relation) -> dict[str, Floats]:
    if (effects := model.effects) is None:
        return {}
    errors, found = effects.errors, {} if effects.sides is None else {"limit": effects.sides}
    for suffix, sd in {
        "": errors.sd,
        **({"_minus": errors.minus, "_plus": errors.plus} if errors.skewed else {}),
    }.items():
        found[f"yerr{suffix}"] = sd[-1]
        if errors.predictors:
            found[f"xerr{suffix}"] = sd[:-1].T.reshape(model.x.shape)
    if errors.correlation is not None:
        found["xycorr"] = errors.correlation[-1, :-1].T.reshape(model.x.shape)
    return found
