"""NumPyro's NUTS on the model itself, as one compiled program that new data reuse."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer.hmc import HMCState, hmc

from slopewise.inference.chains import Plan, Record, converge
from slopewise.inference.coordinates import Coordinates, chart
from slopewise.inference.draws import Draws
from slopewise.inference.jumps import Surveyed
from slopewise.inference.legs import WARMUP, Leg, journey, placed, start_of, walk
from slopewise.inference.search.survey import Survey
from slopewise.inference.stand_in import stand_in
from slopewise.models import AnyModel, Model
from slopewise.models.numerics import FEW, Array, Floats, compiled, compiled_as_loops, on_device
from slopewise.models.seeds import stream

# Each attempt's target acceptance rate, and how many steps it takes for each draw that it keeps.
ACCEPTANCES, STRIDES = (0.8, 0.95, 0.99), (1, 3, 10)
# In a Gaussian of a few dimensions, this rate makes three leapfrog steps cross it, where shorter ones would take seven.
GAUSSIAN_ACCEPTANCE = 0.6


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Target:
    """The model's posterior, in well-scaled coordinates."""

    model: AnyModel
    coordinates: Coordinates | Surveyed
    acceptances: Array = ACCEPTANCES

    def potential(self, v: Array) -> Array:
        values, log_jacobian = self.coordinates.parameters(v)
        return -self.model.log_posterior(values) - log_jacobian


def nuts(model: Model, draws: int, seed: int, thinning: int = 1) -> Draws:
    """Run the chains, and if they have not converged, run them again with smaller steps and more of them."""
    rng = stream(seed, "nuts")
    guide, peaks = stand_in(model)
    coordinates, starts = chart(guide, model.priors.scatter, rng)
    target = on_device(Target(model.padded, coordinates))
    return converge(partial(_chains, target), starts, rng, draws, [stride * thinning for stride in STRIDES], peaks)


def nuts_with_jumps(found: Survey, rng: np.random.Generator, draws: int, thinning: int = 1) -> Draws:
    """The same for a model with measurement effects. Each step is followed by a try at a jump.

    Those cost more than the steps do, so one Gaussian peak goes without them until the last attempt.
    """
    model, (coordinates, starts) = found.landscape.model, Surveyed.of(found)
    assert isinstance(model, Model)
    jumping = walking = Target(model, coordinates)
    if found.is_one_gaussian:
        acceptances = GAUSSIAN_ACCEPTANCE, *ACCEPTANCES[1:]
        walking = Target(model, coordinates._replace(proposal=None), acceptances)

    def chains(plan: Plan, starts: Floats, keys: Array) -> Record:
        return _chains(on_device(jumping if plan.attempt == len(STRIDES) - 1 else walking), plan, starts, keys)

    return found.flag_missed_mass(converge(chains, starts, rng, draws, [stride * thinning for stride in STRIDES], []))


def _chains(target: Target, plan: Plan, starts: Floats, keys: Array) -> Record:
    return placed(_placed, target.coordinates, *journey(_leg, target, plan, starts, keys))


@compiled
def _placed(coordinates: Coordinates | Surveyed, positions: Array) -> tuple[Array, Array]:
    place = coordinates.reported if isinstance(coordinates, Surveyed) else coordinates.parameters
    is_light = isinstance(coordinates, Surveyed) or positions.shape[1] <= FEW + 1
    return jax.vmap(place)(positions) if is_light else lax.map(place, positions)


@compiled_as_loops
def _leg(target: Target, leg: Leg, memory: Array) -> tuple[Array, Record]:
    initialise, step = hmc(target.potential)
    position, rng_key = start_of(memory)
    acceptance = jnp.array(target.acceptances)[leg.attempt]
    coordinates = target.coordinates
    # Jumps between far peaks would pass for one wide peak, and mislead the adaptation of the mass matrix.
    adapts = not (target.model.effects and target.model.effects.outliers)
    # With one Gaussian peak, the survey has measured the shape better than the warm-up could.
    adapts &= not (isinstance(coordinates, Surveyed) and coordinates.proposal is None)
    state = initialise(
        position,
        WARMUP,
        adapt_mass_matrix=adapts,
        target_accept_prob=acceptance,
        trajectory_length=None,
        rng_key=rng_key,
    )
    if isinstance(coordinates, Surveyed) and coordinates.proposal is not None:
        return walk(leg, memory, lambda state: coordinates.jump(target.potential, step(state)), record, state)
    return walk(leg, memory, step, record, state)


def record(state: HMCState) -> Record:
    """A position, and its statistics under ArviZ's names."""
    return state.z, {
        "acceptance_rate": state.accept_prob,
        "diverging": state.diverging,
        "energy": state.energy,
        "lp": -state.potential_energy,
        "n_steps": state.num_steps,
        "step_size": state.adapt_state.step_size,
    }
