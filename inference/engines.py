"""The engines by name."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import cast

from slopewise.inference.bootstrap import bootstrap
from slopewise.inference.by_hand import resample_by_hand
from slopewise.inference.convergence import MIN_ESS
from slopewise.inference.draws import Draws
from slopewise.inference.exact import MIN_ACCEPTANCE, NotExactError, exact
from slopewise.inference.hmc import hmc
from slopewise.inference.metropolis import metropolis
from slopewise.inference.nonlinear import refits
from slopewise.inference.nonlinear.refitter import is_gaussian, obstacle
from slopewise.inference.nonlinear.sampling import sample_posterior
from slopewise.inference.nuts import nuts, nuts_with_jumps
from slopewise.inference.pairs import pairs
from slopewise.inference.resample import resample
from slopewise.inference.search.survey import survey
from slopewise.models import AnyModel, Model, Nonlinear, Program
from slopewise.models.blas import FEW_DRAWS, serial_blas
from slopewise.models.seeds import mix_seed, stream
from slopewise.models.threads import in_one_thread

_CHAINS = {"nuts": nuts, "hmc": hmc}
_BOOTSTRAPS = {"bootstrap": bootstrap, "pairs": pairs}
_NONLINEAR = {
    "exact": refits.exact,
    "resample": refits.resample,
    "bootstrap": refits.bootstrap,
    "pairs": refits.pairs,
}
REFITTING = ("resample", *_BOOTSTRAPS)
METHODS = ("exact", *_CHAINS, "metropolis", "weighted", *REFITTING)
# When exact draws accept less than this share of their proposals, a chain is quicker.
WORTHWHILE = 0.02
# With scatter they also need an envelope at each of its values, and past this many coefficients that is slower.
MAX_ENVELOPED = 60
# Chains with an R-hat below this are in one place, however slowly they explore it.
SAME_PLACE = 1.1
# When less than this share of a fitted proposal's draws are effective, Metropolis tends to stick in a tail.
LEAST_EFFICIENCY = 0.35


def run(method: str, model: AnyModel, draws: int, seed: int, thinning: int = 1) -> tuple[str, Draws]:
    """Also says which method "auto" came to."""
    is_slight = method in ("auto", "exact") and model.is_slight and draws <= FEW_DRAWS
    return (_run if is_slight else serial_blas(_run))(method, model, draws, mix_seed(seed, model.data_arrays), thinning)


def kin(method: str, model: AnyModel) -> Hashable:
    """Models for which this is equal, and not None, can be `run_together`."""
    if isinstance(model, Nonlinear) or model.effects is not None:
        return None
    priors = model.priors
    if method != "resample" and (
        method not in ("auto", "exact") or priors.not_conjugate or _has_costly_envelopes(model)
    ):
        return None
    rows = len(priors.gaussian_rows.sd), 0 if priors.tethers is None else len(priors.tethers.sd)
    return priors.bounds.tobytes(), rows, priors.scatter and priors.scatter.key


def may_run_model(method: str, model: AnyModel) -> bool:
    """Whether the fit may call the NumPyro model, as a chain does."""
    return kin(method, model) is None or (method == "auto" and isinstance(model, Model) and model.priors.is_bounded)


@serial_blas
def run_together(method: str, models: Sequence[Model], draws: int, seeds: Sequence[int]) -> list[tuple[str, Draws]]:
    """What `run` gives for each, unless it raises an error for any. "auto" does not turn to a chain here."""
    seeds = [mix_seed(seed, model.data_arrays) for model, seed in zip(models, seeds, strict=True)]
    models = [model.independent for model in models]
    if method == "resample":
        return [(method, each) for each in resample(models, draws, seeds)]
    return [("exact", each) for each in exact(models, draws, seeds, WORTHWHILE if method == "auto" else MIN_ACCEPTANCE)]


def _run(method: str, model: AnyModel, draws: int, seed: int, thinning: int) -> tuple[str, Draws]:
    if method == "pairs" and (isinstance(model, Program) or model.is_correlated):
        where = (
            "in a NumPyro model, whose rows are not known"
            if isinstance(model, Program)
            else "when cov ties them together"
        )
        raise ValueError(
            f"method='pairs' draws rows independently, which has no meaning {where}. "
            "Use method='bootstrap', which simulates the errors."
        )
    if isinstance(model, Nonlinear):
        with in_one_thread(model.factorises):
            return _nonlinear(method, model, draws, seed, thinning)
    if method == "weighted":
        raise ValueError(
            "method='weighted' corrects refits of a nonlinear model. For this one, use the default method."
        )
    if model.effects is not None:
        return _with_effects(method, model, draws, seed, thinning)
    if method == "metropolis":
        raise ValueError(
            "method='metropolis' is for errors in x, asymmetric errors, limits and outliers, and this model has none. "
            "Use the default method."
        )
    model = model.independent
    if method == "exact":
        return method, exact([model], draws, [seed])[0]
    if method == "auto" and not _has_costly_envelopes(model):
        with suppress(NotExactError):
            return "exact", exact([model], draws, [seed], WORTHWHILE)[0]
    if method == "resample":
        return method, resample([model], draws, [seed])[0]
    if method in _BOOTSTRAPS:
        return method, _BOOTSTRAPS[method](model, draws, seed)
    return _chain(method, model, draws, seed, thinning)


def drawn[M: AnyModel](method: str, model: M) -> M:
    """The model whose parameters the method draws."""
    return cast(M, model.plain) if method == "resample" else model


def _nonlinear(method: str, model: Nonlinear, draws: int, seed: int, thinning: int) -> tuple[str, Draws]:
    if method == "auto" and is_gaussian(model):
        method = "exact"
    if method in ("auto", "metropolis", "nuts", "weighted"):
        return sample_posterior(method, model, draws, seed, thinning)
    if method == "hmc" or (method == "exact" and not is_gaussian(model)):
        needs = (
            "a model whose structure is linear and Gaussian, with no bounds" if method == "exact" else "a linear model"
        )
        raise NotExactError(f"method={method!r} needs {needs}. Use the default method, or method='weighted'.")
    if isinstance(model, Model) and model.effects is not None and method in _BOOTSTRAPS:
        return method, _BOOTSTRAPS[method](model, draws, seed)
    if isinstance(model, Program) and method == "bootstrap" and not obstacle(model):
        model = model.prepare_for_new_data("method='bootstrap'")
    return method, _NONLINEAR[method](model, draws, seed)


def _with_effects(method: str, model: Model, draws: int, seed: int, thinning: int) -> tuple[str, Draws]:
    if method in ("exact", "hmc"):
        raise NotExactError(
            f"method={method!r} needs exact x and Gaussian errors in y. With errors in x, asymmetric errors, limits "
            "or outliers, use the default method."
        )
    if method in REFITTING:
        return method, _BOOTSTRAPS.get(method, resample_by_hand)(model, draws, seed)
    # Each part has its own stream, so a seed gives the same draws whether a method was asked for or come to.
    found = survey(model, stream(seed, "survey"))
    if method == "metropolis" or (method == "auto" and (found.efficiency > LEAST_EFFICIENCY or found.has_tails)):
        result = metropolis(found, stream(seed, "metropolis"), draws, thinning)
        is_final = method == "metropolis" or draws < MIN_ESS or found.needs_metropolis
        if is_final or (result.convergence and result.convergence.converged):
            return "metropolis", result
    return "nuts", nuts_with_jumps(found, stream(seed, "nuts"), draws, thinning)


def _has_costly_envelopes(model: Model) -> bool:
    priors = model.priors
    return priors.scatter is not None and len(priors.coefficients) > MAX_ENVELOPED and priors.is_bounded


def _chain(method: str, model: Model, draws: int, seed: int, thinning: int) -> tuple[str, Draws]:
    """Reflections need a Gaussian near the target, and NUTS needs room between the bounds."""
    first = method if method != "auto" else "nuts" if model.priors.not_conjugate else "hmc"
    result = _CHAINS[first](model, draws, seed, thinning)
    if method == "auto" and first == "nuts" and reflections_may_help(model, result):
        other = hmc(model, draws, seed, thinning)
        if other.convergence and other.convergence.converged:
            return "hmc", other
    return first, result


def reflections_may_help(model: Model, by_nuts: Draws) -> bool:
    """Whether bounds may be why NUTS failed. Chains far apart may have found two peaks, which hmc would hide."""
    found = by_nuts.convergence
    if found is None or found.converged or by_nuts.values[0].size < MIN_ESS or not model.priors.is_bounded:
        return False
    has_one_peak = not model.priors.not_conjugate and model.priors.scatter is None
    return has_one_peak or bool((found.r_hat < SAME_PLACE).all())
