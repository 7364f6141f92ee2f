"""The known support: the outcomes that the stopping rule permits, whatever the dynamics are.

An option o started at step h has the outcome (d, x) if it stops in x after d + 1 steps. With
beta the chance of stopping, which is 1 in a terminal state, at `max_duration` and at the horizon,

    possible(h, o, d, x) = beta(h + d + 1, d, x, o) > 0
                           and, for each c < d, beta(h + c + 1, c, y, o) < 1 in some state y
"""

import math
from contextlib import nullcontext
from itertools import starmap
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import Options, Task, checks
from hrljax.core.arrays import is_concrete
from hrljax.core.checks import AnyArray
from hrljax.runtime.devices import require_memory


class DecisionGrid(NamedTuple):
    """The steps at which an option can start. It is static, so that the others cost nothing.

    Position j is step `j * stride`. A run from there that ends by position `j + w + 1` has lag w.
    Only a run that reaches a terminal state or the horizon can end between two positions. In
    shapes, J is the number of positions and W the number of lags.
    """

    horizon: int
    stride: int
    lags: int  # W
    stops_anywhere: bool  # whenever an option can stop in one state, it must stop in all

    @property
    def positions(self) -> int:
        return -(-self.horizon // self.stride)

    @property
    def steps(self) -> np.ndarray:
        return np.arange(0, self.horizon, self.stride)

    def take(self, table: Array) -> Array:
        """An `[H or 1, S, O]` table at the positions, as `[J, O, S]`."""
        table = jnp.swapaxes(table[:: self.stride], 1, 2)
        return jnp.broadcast_to(table, (self.positions, *table.shape[1:]))

    def fill(self, table: Array, blank: float = 0) -> Array:
        """A `[J, ...]` table at every step, with `blank` between the positions."""
        gaps = (0, (self.horizon - 1) % self.stride, self.stride - 1)
        padding = [gaps] + [(0, 0, 0)] * (table.ndim - 1)
        return jax.lax.pad(table, jnp.asarray(blank, table.dtype), padding)

    def covers(self, options: Options) -> checks.Mask:
        """Whether the options, traced or not, start only on the grid and end within its lags."""
        initiation = checks.as_table("initiation", options.initiation)
        between = np.flatnonzero(np.arange(self.horizon) % self.stride) % len(initiation)
        running = _stopping_tables(options, self.horizon, self.steps).running
        return ~initiation[between].any() & ~running[:, self.lags * self.stride :].any()

    def most_outcomes(self, task: Task) -> int:
        """A bound on the number of pairs of a cell and its outcome, at any one position."""
        states = task.num_states
        dense = task.num_options * self.lags * states
        if not is_concrete(task.options.termination, task.terminal):
            return states * dense
        sizes = _stopping_tables(task.options, task.horizon, self.steps, task.terminal).sizes
        return states * min(dense, int(sizes.sum((1, 2)).max()))


def grid_of(options: Options, horizon: int) -> DecisionGrid:
    """The coarsest grid that is known to suit the options. Traced ones get every step."""
    stride, longest = 1, options.longest_duration(horizon)
    anywhere = longest == 1
    if is_concrete(options.initiation) and len(options.initiation) > 1:
        starts = np.flatnonzero(np.asarray(options.initiation).any((1, 2)))
        stride = math.gcd(*starts.tolist()) or horizon
    if is_concrete(options.termination) and longest > 1:
        tables = _stopping_tables(options, horizon, np.arange(0, horizon, stride))
        longest = int(tables.running.sum(1).max())
        anywhere = bool(np.isin(tables.sizes, (0, options.num_states)).all())
    return DecisionGrid(horizon, stride, -(-longest // stride), anywhere)


class Support(eqx.Module):
    """The known support at the J positions of a grid. It does not depend on the starting state.

    A *kind* of stop is one clock of the termination table or, last, a stop that is forced.

    Attributes:
        stops: `[H or 1, kinds, O, S]`, where an option may stop on arrival at a step.
        kinds: `[J, D, O]`, the kind of stop that applies after each duration.
        sizes: `[J, D, O]`, the number of outcomes with each duration.
        reaches: `[J, W, kinds, O]`, whether a stop of that kind can fall on that later position.
        ends: `[J, O]`, whether a run can stop where nothing follows.
        size: `[J, O]`, the number of outcomes (m).
        least, most: `[J, O]`, the limits of a run's reward.
        cells: the number of available cells (N), as a float.
    """

    stops: Array
    kinds: Array
    sizes: Array
    reaches: Array
    ends: Array
    size: Array
    least: Array
    most: Array
    cells: Array

    def is_of(self, task: Task, grid: DecisionGrid) -> Array:
        """Whether a task of the same sizes has this support. It is concrete if both of them are."""
        with jax.core.eval_context() if is_concrete(self, task) else nullcontext():
            return _is_support_of(self, task, grid)


def support_of(task: Task, grid: DecisionGrid) -> Support:
    """The known support of a task."""
    stops, kinds, running, sizes = _stopping_tables(
        task.options, task.horizon, grid.steps, task.terminal
    )
    possible = sizes > 0
    durations = np.arange(1, sizes.shape[1] + 1)
    on_grid = (durations % grid.stride == 0)[None, :, None]
    landing = np.arange(1, grid.lags + 1) * grid.stride - 1
    kind = jnp.take(jnp.where(possible, kinds, -1), landing, axis=1, mode="fill", fill_value=-1)
    forced = stops.shape[1] - 1
    listed = np.arange(forced if grid.stops_anywhere else 0, forced + 1)
    # If nothing else stops a run early, it was a terminal state, which is worth 0.
    to_terminal = possible & (kinds < forced) & (sizes < task.num_states) & grid.stops_anywhere
    if grid.stops_anywhere:
        early = jnp.take(to_terminal, landing, axis=1, mode="fill", fill_value=True)
        kind = jnp.where(early | (kind < 0), -1, forced)
    shortest, longest = jnp.argmax(possible, axis=1) + 1, running.sum(1)
    low, high = task.reward_range
    available = task.options.initiation & ~task.terminal[None, :, None]
    return Support(
        stops=jnp.asarray(stops),
        kinds=jnp.asarray(kinds, np.int32),
        sizes=jnp.asarray(sizes, np.int32),
        reaches=kind[:, :, None] == listed[None, None, :, None],
        ends=jnp.any((possible & ~on_grid) | to_terminal, axis=1),
        size=jnp.asarray(sizes.sum(1), task.dtype),
        least=jnp.minimum(shortest * low, longest * low).astype(task.dtype),
        most=jnp.maximum(shortest * high, longest * high).astype(task.dtype),
        cells=jnp.maximum(available.sum(dtype=task.dtype) * (task.horizon // len(available)), 1),
    )


@jax.jit(static_argnames="grid")
def _is_support_of(support: Support, task: Task, grid: DecisionGrid) -> Array:
    pairs = zip(*map(jax.tree.leaves, (support, support_of(task, grid))), strict=True)
    return jnp.stack([*starmap(jnp.array_equal, pairs), grid.covers(task.options)]).all()


def known_support(task: Task) -> Array:
    """The outcomes that each option's stopping rule permits. It never looks at the dynamics.

    Args:
        task: gives the options, the horizon and the terminal states.

    Returns:
        `[H, O, D, S]`: whether an option started at a step can stop in a state after d + 1 steps,
        where D is the longest duration.
    """
    checks.instance("task", task, Task)
    horizon, options = task.horizon, task.num_options
    durations = task.options.longest_duration(horizon)
    size = horizon * options * durations * task.num_states
    require_memory("known_support", 2 * size, "give the options a max_duration")
    tables = _stopping_tables(task.options, horizon, np.arange(horizon), task.terminal)
    arrival = _arrival_row(np.arange(horizon), durations, len(tables.stops))
    stops = tables.stops[arrival[:, :, None], tables.kinds, np.arange(options)[None, None]]
    return jnp.swapaxes(stops & tables.running[..., None], 1, 2)


class _StoppingTables(NamedTuple):
    """`stops`, `kinds` and `sizes` as in `Support`. They are NumPy's unless the rule is traced."""

    stops: AnyArray
    kinds: AnyArray
    running: AnyArray  # [J, D, O]: nothing has forced a stop before this duration
    sizes: AnyArray


def _stopping_tables(
    options: Options, horizon: int, starts: np.ndarray, terminal: Array | bool = False
) -> _StoppingTables:
    size = len(starts) * options.longest_duration(horizon) * (8 + 20 * options.num_options)
    what = f"The table of where options can stop, for a horizon of {horizon:,},"
    require_memory(what, size, "give the options a max_duration")
    xp = checks.namespace(options.termination, terminal)
    chance = xp.swapaxes(xp.asarray(options.termination), 2, 3)
    chance = xp.where(xp.asarray(terminal).reshape(1, 1, 1, -1), 1, chance)
    stops = xp.concatenate([chance > 0, xp.ones_like(chance[:, :1], bool)], axis=1)
    clocks, taken = chance.shape[1], np.arange(1, options.longest_duration(horizon) + 1)
    row = _arrival_row(starts, len(taken), len(chance))
    clock = np.minimum(taken - 1, clocks - 1)[None]
    limits = np.array([limit or horizon for limit in options.max_duration])
    expired = taken[None, :, None] >= np.minimum(limits[None], horizon - starts[:, None])[:, None]
    forced = (chance >= 1).all(-1)[row, clock] | expired
    running = xp.cumsum(forced, axis=1) == forced
    kinds = xp.where(forced, clocks, clock[:, :, None])
    sizes = stops.sum(-1)[row[:, :, None], kinds, np.arange(options.num_options)[None, None]]
    return _StoppingTables(stops, kinds, running, sizes * running)


def _arrival_row(starts: np.ndarray, durations: int, rows: int) -> np.ndarray:
    """`[J, D]`: the row of a table with a step axis that applies after each duration."""
    return np.minimum(starts[:, None] + np.arange(1, durations + 1)[None], rows - 1)
