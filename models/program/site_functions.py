"""The values, log densities and draws of a model's sites, traced when the model is made."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.models.devices import map_rows
from slopewise.models.numerics import Array, Floats, compiled
from slopewise.models.program import sites
from slopewise.models.program.dependence import find_dependent_outputs
from slopewise.models.program.outline import Outline
from slopewise.models.program.sites import Call
from slopewise.models.threads import in_one_thread
from slopewise.models.traced import Traced

type SiteFields = dict[str, dict[str, Any]]


class SiteFunctions(NamedTuple):
    """A later change to a global or a closure reaches neither function. Each gives {field: {site: array}}.

    Attributes:
        evaluator: From a row of latent values and y to the fields "value", "log_density" and "inputs".
        simulator: From such a row and a key to the "value" of every other site. A message if there is no sampler.
        dependent_sites: The sample sites whose distributions depend on the value of an observed site.
        y: The observed values in the model's own arguments.
    """

    call: Call
    outline: Outline
    y: Floats
    evaluator: Traced
    simulator: Traced | str
    dependent_sites: tuple[str, ...]

    @classmethod
    def from_call(cls, call: Call, outline: Outline, y: Floats) -> SiteFunctions:
        evaluator, row = _trace_evaluator(call, outline, y), _make_example_row(outline)
        depends_on_y = find_dependent_outputs(lambda y: evaluator(row, y)["inputs"], y)
        simulator: Traced | str
        try:
            simulator = _trace_simulator(call, outline)
        except (NotImplementedError, ImportError, ValueError, TypeError) as error:  # a fit needs no sampler
            simulator = f"NumPyro can't draw from this model's observed sites: {error!r}."
        return cls(
            call, outline, y, evaluator, simulator, tuple(name for name in depends_on_y if any(depends_on_y[name]))
        )

    def get_simulator(self, call: Call | None = None) -> Traced:
        """For the model's own arguments, or for those of `call`."""
        if call is not None:
            self.check_unchanged("predict with new arguments")
            return _trace_simulator(call, self.outline)
        if isinstance(self.simulator, str):
            raise ValueError(self.simulator)
        return self.simulator

    def check_unchanged(self, action: str) -> None:
        """Before the Python function is run again."""
        message = (
            f"{action} must run the model's function again, but it is no longer the function that was fitted: a "
            "global or a closure variable that it reads has changed. Restore that variable, or pass it as an argument."
        )
        try:
            current = _trace_evaluator(self.call, self.outline, self.y)
        except Exception as error:
            raise ValueError(message) from error
        if current.fingerprint() != self.evaluator.fingerprint():
            raise ValueError(message)
        # A fingerprint ignores order, so it misses two variables that have exchanged values.
        row = np.linspace(0.3, 0.7, len(_make_example_row(self.outline)))
        if not are_equal(*(call_traced(each, row, self.y) for each in (current, self.evaluator))):
            raise ValueError(message)


def evaluate_sites(call: Call, outline: Outline, row: Array, y: Array | None) -> sites.Trace:
    """A run at a row of latent values. With no `y`, the observed sites keep the values that `call` gives them."""
    values = sites.split(row, outline.shapes("latent")) | ({} if y is None else outline.observations(y))
    return call.trace(lambda site: values.get(site["name"]), jax.random.key(0) if outline.shapes("discrete") else None)


def are_equal(first: Any, second: Any) -> bool:
    """Of two pytrees of arrays with one structure."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def _make_example_row(outline: Outline) -> Floats:
    return np.zeros(sum(map(prod, outline.shapes("latent").values())))


def _trace_evaluator(call: Call, outline: Outline, y: Floats) -> Traced:
    def evaluate(row: Array, y: Array) -> SiteFields:
        trace = evaluate_sites(call, outline, row, y)
        samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
        return {
            "value": {name: jnp.asarray(trace[name]["value"]) for name in outline.shapes("deterministic")},
            "inputs": {name: sites.get_inputs(site) for name, site in samples.items()},
            "log_density": {
                name: site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])
                for name, site in samples.items()
                if site["is_observed"]
            },
        }

    return Traced.of(evaluate, _make_example_row(outline), y)


def _trace_simulator(call: Call, outline: Outline) -> Traced:
    latent, roles = outline.shapes("latent"), ("observed", "latent", "discrete", "deterministic")

    def simulate(row: Array, key: Array) -> SiteFields:
        trace = sites.predicted(call, sites.split(row, latent), key)
        return {
            "value": {k: site["value"] for k, site in trace.items() if k not in latent and sites.role(site) in roles}
        }

    return Traced.of(simulate, _make_example_row(outline), np.zeros(2, np.uint32))


def map_draws(
    traced: Traced,
    field: str,
    names: tuple[str, ...] | None,
    rows: Floats,
    keys: Array | None,
    chunk: int,
    y: Floats | None = None,
) -> dict[str, Array]:
    """One field of these sites, or of all, for each of `rows`. The simulator takes `keys`, and the evaluator `y`."""
    select = jax.tree_util.Partial(_Selection(field, names))
    size = 1 if len(rows) == 1 or traced.code.factorises else chunk
    with in_one_thread(traced.code.factorises):
        values = map_rows(_map_chunk, (traced, select, y), (rows, keys), size)
    return {name: values[name] for name in (values if names is None else names)}


class _Selection(NamedTuple):
    """Equal for equal models, so that they share a compiled program. XLA drops the outputs that it leaves out."""

    field: str
    names: tuple[str, ...] | None

    def __call__(self, outputs: SiteFields) -> dict[str, Array]:
        return {name: each for name, each in outputs[self.field].items() if self.names is None or name in self.names}


@compiled
def _map_chunk(traced: Traced, select: Callable[..., Any], y: Array, rows_and_keys: tuple[Array, Array]) -> Any:
    return jax.vmap(lambda row, key: select(traced(row, y if key is None else key)))(*rows_and_keys)


@compiled
def call_traced(traced: Traced, *arguments: Array) -> Any:
    return traced(*arguments)
