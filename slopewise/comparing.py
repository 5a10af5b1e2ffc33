"""The ways to ask for a comparison."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from slopewise.arguments import check_count
from slopewise.comparison import Comparison
from slopewise.fitting import Model, check_model, timed_fit
from slopewise.inference.chains import MAX_DRAWS
from slopewise.inference.engines import METHODS, reflections_may_help
from slopewise.inference.exact import NotExactError
from slopewise.inference.nonlinear.refitter import is_gaussian
from slopewise.inference.resample import NothingToPerturbError
from slopewise.models import Nonlinear
from slopewise.models.seeds import resolve_seed
from slopewise.naming import check_choice, choices
from slopewise.result import Fit

DEFAULT_METHODS, DEFAULT_WITH_EFFECTS = ("resample", "exact"), ("resample", "metropolis")
DEFAULT_IF_NONLINEAR = ("resample", "weighted")
DEFAULT_DRAWS = 10_000
# The reference chains keep every third step. Their draws are then nearly independent, which the verdict
# needs to notice a shift of 0.1 sd at the default number of draws.
THINNING = 3


def compare(
    model: Model | Mapping[str, Any],
    methods: Iterable[str] | None = None,
    *,
    reference: str | None = None,
    draws: int = DEFAULT_DRAWS,
    seed: int | None = None,
) -> Comparison:
    """Say whether several methods, or several sets of draws, agree with a reference.

    Args:
        model: A model, to be fitted by each method. Or a dict of fits and ArviZ DataTrees, by name.
        methods: By default "resample" and "exact", less any that does not apply to the model.
            With errors in x, asymmetric errors, limits or outliers, "metropolis" takes the place of "exact".
            For a nonlinear model, "weighted" does.
        reference: By default "nuts", or "hmc" or "metropolis" if only that converges.
            In a dict, "nuts" or else the first entry.
        draws: For each method.
        seed: One seed gives each method an independent stream.
    """
    if not isinstance(model, Mapping):
        check_model(model)
        return _compare_methods(model, methods, reference, check_count("draws", draws, MAX_DRAWS), resolve_seed(seed))
    if (methods, draws, seed) != (None, DEFAULT_DRAWS, None):
        raise ValueError("methods, draws and seed apply to a model. A dict of fits is compared as it is.")
    if len(model) < 2 or not all(isinstance(name, str) and name for name in model):
        raise ValueError(f"compare needs two or more fits, each under a name; got the keys {list(model)}.")
    if reference is None:
        reference = "nuts" if "nuts" in model else next(iter(model))
    check_choice("reference", reference, model)
    return Comparison(model, reference)


def _compare_methods(
    model: Model, methods: Iterable[str] | None, reference: str | None, draws: int, seed: int
) -> Comparison:
    usual = DEFAULT_METHODS if model.effects is None else DEFAULT_WITH_EFFECTS
    if isinstance(model, Nonlinear) and not is_gaussian(model):
        usual = DEFAULT_IF_NONLINEAR
    chosen = usual if methods is None else choices("method", methods, METHODS)
    is_default, reference = reference is None, "nuts" if reference is None else reference
    check_choice("reference", reference, METHODS)
    fits, skipped, remarks = {}, {}, []
    for method in (method for method in chosen if method != reference):
        try:
            fits[method] = timed_fit(model, method, draws, seed, THINNING)
        except (NotExactError, NothingToPerturbError) as refusal:
            if methods is not None:
                raise
            skipped[method] = str(refusal)
    if not fits:
        raise ValueError(" ".join([f"There is no method to compare with {reference}.", *skipped.values()]))
    standard = timed_fit(model, reference, draws, seed, THINNING)
    other = _fit_alternative(model, standard, fits, seed) if is_default and not standard.converged else None
    if other is not None and other.converged:
        cause = " within these bounds" * (other.method == "hmc")
        remarks = [f"NUTS did not converge{cause}, so {other.method} is the reference.", *standard.caveats]
        if fits.pop(other.method, None) is not None:
            fits["nuts"] = standard
        reference, standard = other.method, other
    return Comparison(fits | {reference: standard}, reference, seed, skipped, remarks)


def _fit_alternative(model: Model, nuts: Fit[Any], fits: Mapping[str, Any], seed: int) -> Fit[Any] | None:
    """A chain that may converge where NUTS did not."""
    if "metropolis" in fits:
        return fits["metropolis"]
    if isinstance(model, Nonlinear):
        with suppress(NotExactError):
            return (
                None if nuts._result.findings.improper else timed_fit(model, "metropolis", nuts.draws, seed, THINNING)
            )
    elif "hmc" not in fits and model.effects is None and reflections_may_help(model, nuts._result):
        return timed_fit(model, "hmc", nuts.draws, seed, THINNING)
    return None
