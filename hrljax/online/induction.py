"""Backward induction over runs of options, which every model-based learner plans by."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import Policy, Task
from hrljax.core.arrays import at_step, contract, masked_max, near_best
from hrljax.online.support import Grid, Support

# The value of an option that has not been tried. It beats any other, and arithmetic on it is safe.
UNTRIED = 1e30


class Plan(eqx.Module):
    """A policy, with the values that the learner believes it has.

    Attributes:
        value: the estimate from the start law.
        values: `[H + 1, S]` estimates, cut to the greatest possible return.
        q: `[H, S, O]` estimates, not cut, and `-inf` where an option cannot start.
        policy: greedy in `q`. Ties go to the option tried least, then to the lowest index.
        certified: whether, with chance `1 - delta`, the `values` of every plan of the run are at
            least those of the best policy over the options.
    """

    value: Array
    values: Array
    q: Array
    policy: Policy
    certified: Array


class Future(NamedTuple):
    """What follows one position of the grid."""

    position: Array
    values: Array  # [W * S], of each outcome
    best: Array  # [O], the greatest value on each option's known support


def backward_induction(
    task: Task,
    grid: Grid,
    support: Support,
    backup: Callable[[Future, Any], Array],
    tables: Any,
    visits: Array,
    certified: Array | bool = False,
) -> Plan:
    """Plan with `backup(future, tables at a position)`, which gives Q as `[O, S]`.

    `tables` is any pytree with one row for each position, and `visits` is `[J, O, S]`.
    """
    available = grid.take(task.options.initiation)
    ceil = task.return_limits()[1][grid.steps]
    live = ~task.terminal

    def step_back(later: tuple[Array, Array], row: tuple) -> tuple[tuple[Array, Array], Array]:
        # `tops` has the greatest of each row of `window` among the states of each kind of stop.
        (window, tops), (position, reaches, ends, startable, cap, inputs) = later, row
        best = jnp.where(reaches, tops, -jnp.inf).max((0, 1))
        best = jnp.where(ends, jnp.maximum(best, 0), best)
        q = backup(Future(position, window.ravel(), best), inputs)
        value = _capped_max(q, startable & live[None], cap)
        if grid.stops_anywhere:
            top = value.max()[None, None]
        else:
            stops = at_step(support.stops, position * grid.stride)
            top = jnp.where(stops, value[None, None], -jnp.inf).max(-1)
        return (_pushed(window, value), _pushed(tops, top)), q

    kinds = (1, 1) if grid.stops_anywhere else support.reaches.shape[2:]
    last = jnp.zeros((grid.lags, task.num_states), task.dtype)
    positions = jnp.arange(grid.positions, dtype=np.int32)
    rows = positions, support.reaches, support.ends, available, ceil, tables
    start = last, jnp.zeros((grid.lags, *kinds), task.dtype)
    _, q = jax.lax.scan(step_back, start, rows, reverse=True)

    q = jnp.where(live[None, None], q, 0)
    values = _capped_max(q, available & live[None, None], ceil)
    choice = _least_tried(near_best(q, available, axis=1), visits).astype(task.dtype)
    return Plan(
        value=contract("s,s->", task.initial, values[0]),
        values=jnp.pad(grid.fill(values), ((0, 1), (0, 0))),
        q=grid.fill(jnp.swapaxes(jnp.where(available, q, -jnp.inf), 1, 2), -jnp.inf),
        policy=Policy.unchecked(options=task.options, choice=grid.fill(jnp.swapaxes(choice, 1, 2))),
        certified=jnp.asarray(certified),
    )


def _capped_max(q: Array, available: Array, cap: Array) -> Array:
    return masked_max(jnp.minimum(q, cap[..., None, None]), available, axis=-2)


def _pushed(window: Array, newest: Array) -> Array:
    return jnp.concatenate([newest[None], window[:-1]])


def _least_tried(tied: Array, visits: Array) -> Array:
    """Mark the first of the tied options with the fewest visits, along axis 1."""
    tied &= visits == jnp.where(tied, visits, jnp.inf).min(1, keepdims=True)
    index = jax.lax.broadcasted_iota(np.int32, tied.shape, 1)
    return index == jnp.where(tied, index, tied.shape[1]).min(1, keepdims=True)
