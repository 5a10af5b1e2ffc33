"""For NUTS on a model with measurement effects: its coordinates, and a move that can cross from peak to peak."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import HMCState

from slopewise.inference.search.chart import Chart
from slopewise.inference.search.proposal import TAIL_DEGREES, Proposal
from slopewise.inference.search.survey import MAX_ADAPTED, Survey
from slopewise.models.numerics import Array, Floats, power_of_two

# Proposals are padded to this many components, times a power of two, so that they share one compiled program.
PADDED = 20


class Surveyed(NamedTuple):
    """The chart's coordinates are `root` times NUTS's. With no `proposal`, there are no jumps."""

    chart: Chart
    root: Array
    inverse: Array
    proposal: Proposal | None

    @classmethod
    def of(cls, found: Survey) -> tuple[Self, Floats]:
        """Also the chains' starts."""
        proposal, inverse = found.proposal, np.linalg.inv(found.root)
        if len(inverse) <= MAX_ADAPTED:
            count = len(proposal.shares)
            indices = np.arange(PADDED * power_of_two(-(-count // PADDED))) % count
            proposal = Proposal(*(each[indices] for each in proposal))
            proposal.shares[count:] = 0
        return cls(found.landscape.chart, found.root, inverse, proposal), found.starts @ inverse.T

    def parameters(self, v: Array) -> tuple[Array, Array]:
        return self.chart.parameters(self.root @ v)

    def reported(self, v: Array) -> tuple[Array, Array]:
        values, log_jacobian = self.parameters(v)
        return self.chart.relabelled(values), log_jacobian

    def jump(self, potential: Callable[[Array], Array], state: HMCState) -> HMCState:
        """A step of independence Metropolis. It is made among sorted components, which then take back their labels."""
        assert self.proposal is not None
        key, *keys = jax.random.split(state.rng_key, 3)
        here = self.root @ state.z
        sorting, uniforms = self.chart.sorting(here), jax.random.uniform(keys[0], (3, 1))
        (there,) = self.proposal.place(uniforms[:2], jax.random.normal(keys[1], (1, len(here) + TAIL_DEGREES)))
        z = self.inverse @ there[jnp.argsort(sorting)]
        energy, gradient = jax.value_and_grad(potential)(z)
        log_here, log_there = self.proposal.log_density(jnp.stack([here[sorting], there]))
        is_taken = jnp.log(uniforms[2, 0]) < state.potential_energy - energy + log_here - log_there
        is_taken &= (self.chart.sorting(there) == jnp.arange(len(here))).all() & jnp.isfinite(energy + gradient.sum())
        return state._replace(
            z=jnp.where(is_taken, z, state.z),
            z_grad=jnp.where(is_taken, gradient, state.z_grad),
            potential_energy=jnp.where(is_taken, energy, state.potential_energy),
            rng_key=key,
        )
