"""Occupancies as logarithms.

The offline bounds count the cells that can be reached and divide one occupancy by another. Over a
long horizon a product of chances underflows, which would drop cells and turn ratios into 0 / 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from hrljax.core import MDP, Policy, Sparse
from hrljax.core.arrays import at_step


class LogOccupancy(NamedTuple):
    """The logarithms of `Occupancy`'s fields. `-inf` is exactly what cannot happen."""

    chosen: Array  # [H, S, O]
    state_action: Array  # [H, S, A]


@jax.jit
def log_occupancy(mdp: MDP, policy: Policy) -> LogOccupancy:
    """The recursion of `occupancy`, with sums in place of products. Nothing is checked."""
    options, horizon = policy.options, mdp.horizon
    acting = options.acting(horizon, mdp.dtype)
    stopping = options.stopping(horizon, mdp.terminal, mdp.dtype)
    one_step = options.longest_duration(horizon) == 1

    def advance(carry: tuple[Array, Array], step: Array) -> tuple[tuple, LogOccupancy]:
        deciding, continuing = carry  # [S] and [C, O, S]
        startable = at_step(options.initiation, step) & ~mdp.terminal[:, None]
        choice = jnp.where(startable, at_step(policy.choice, step), 0).astype(mdp.dtype)
        chosen = deciding[:, None] + jnp.log(choice)
        running = continuing.at[0].set(jnp.logaddexp(continuing[0], chosen.T))
        taken = jnp.swapaxes(running[:, :, None] + jnp.log(acting(step)), -1, -2)  # [C, O, S, A]
        state_action = chosen if options.is_primitive else logsumexp(taken, (0, 1))
        if one_step:
            carry = _push(mdp, step, state_action[None, None])[0, 0], continuing
        else:
            arrived, stop = _push(mdp, step, taken), stopping(step + 1)
            carry = logsumexp(arrived + jnp.log(stop), (0, 1)), _tick(arrived + jnp.log1p(-stop))
        return carry, LogOccupancy(chosen, state_action)

    shape = (options.num_clocks(horizon), options.num_options, mdp.num_states)
    start = jnp.log(mdp.initial), jnp.full(shape, -jnp.inf, mdp.dtype)
    return jax.lax.scan(advance, start, jnp.arange(horizon, dtype=jnp.int32))[1]


def _push(mdp: MDP, step: Array, taken: Array) -> Array:
    """Move `[C, O, S, A]` log mass one step forward, onto `[C, O, S]`."""
    moved = taken[..., None] + jnp.log(at_step(mdp.transition.probability, step))[None, None]
    if not isinstance(mdp.transition, Sparse):
        return logsumexp(moved, (2, 3))
    successor = at_step(mdp.transition.successor, step)
    lowest = jnp.full(taken.shape[:-1], jnp.finfo(taken.dtype).min)
    largest = lowest.at[:, :, successor].max(moved)
    shares = jnp.exp(moved - largest[:, :, successor])
    return largest + jnp.log(jnp.zeros_like(largest).at[:, :, successor].add(shares))


def _tick(mass: Array) -> Array:
    """Move log mass one place up its clock axis. The last clock keeps what it has."""
    if len(mass) == 1:
        return mass
    last = jnp.logaddexp(mass[-2:-1], mass[-1:])
    return jnp.concatenate([jnp.full_like(last, -jnp.inf), mass[:-2], last])
