"""Whether episodes follow a task's options. The same rules serve concrete and traced data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import checks
from hrljax.core.checks import Table
from hrljax.core.episodes import Episodes
from hrljax.core.option_episodes import OptionEpisodes
from hrljax.core.task import Task

_CANNOT_START = "is {}, an option that cannot start there"


class Rule(NamedTuple):
    """Where a field keeps a rule, and what to say of a value that breaks it."""

    name: str
    kept: Table
    values: Table
    fault: str


def option_rules(task: Task, data: Episodes | OptionEpisodes) -> Iterator[Rule]:
    """Each option starts where it may, acts as it can, and stops only and always as it must.

    The ids must be in range, or the data traced.
    """
    xp = checks.namespace(task, data)
    task, data = jax.tree.map(xp.asarray, (task, data))
    limits = xp.asarray([limit or task.horizon + 1 for limit in task.options.max_duration])
    if isinstance(data, OptionEpisodes):
        return _decision_rules(xp, task, data, limits)
    return _step_rules(xp, task, data, limits)


def follows_options(task: Task, data: Episodes | OptionEpisodes) -> Array:
    """Whether every rule is kept, for traced data, which cannot raise."""
    if task.options.is_primitive and isinstance(data, Episodes):
        return jnp.bool_(True)
    return jnp.stack([rule.kept.all() for rule in option_rules(task, data)]).all()


def possible_stops(task: Task, durations: int) -> Table:
    """`[H, 1, O, D, S]`: whether an option begun at a step can stop after so long in a state."""
    xp = checks.namespace(task)
    task = jax.tree.map(xp.asarray, task)
    step, _, option, clock, state = np.indices(
        (task.horizon, 1, task.num_options, durations, task.num_states), sparse=True
    )
    limit = np.array([limit or task.horizon for limit in task.options.max_duration])[option]
    end = step + clock + 1
    forced = task.terminal[state] | (end == task.horizon) | (clock + 1 == limit)
    may_stop = _read(xp, task.options.termination, end, clock, state, option) > 0
    return (forced | may_stop) & (clock < limit)


def _step_rules(xp: Any, task: Task, episodes: Any, limits: Table) -> Iterator[Rule]:
    options, ids, decisions = task.options, episodes.option_ids, episodes.decisions
    states, actions = episodes.states[:, :-1], episodes.actions
    step = np.arange(task.horizon, dtype=np.int32)[None]
    idle = (step >= episodes.lengths[:, None]) | task.terminal[states]
    began = xp.where(decisions, step, 0)
    clock = step - (np.maximum.accumulate(began, 1) if xp is np else jax.lax.cummax(began, 1))

    kept = idle | ~decisions | _read(xp, options.initiation, step, states, ids)
    yield Rule("option_ids", kept, ids, _CANNOT_START)
    kept = idle | (_read(xp, options.policy, step, clock, states, ids, actions) > 0)
    yield Rule("actions", kept, actions, "is {}, which the named option cannot take")

    before, clock_before = xp.roll(ids, 1, axis=1), xp.roll(clock, 1, axis=1)
    stop = _read(xp, options.termination, step, clock_before, states, before)
    stop = xp.where((clock_before + 1 >= limits[before]) | (step == 0), 1, stop)
    kept = idle | xp.where(decisions, stop > 0, (stop < 1) & (ids == before))
    fault = "is {}, which the running option's termination rule makes impossible"
    yield Rule("decisions", kept, decisions, fault)


def _decision_rules(xp: Any, task: Task, log: OptionEpisodes, limits: Table) -> Iterator[Rule]:
    options, ids, durations = task.options, log.option_ids, log.durations
    states, arrivals, ends = log.states[:, :-1], log.states[:, 1:], durations.cumsum(1)
    number = np.arange(ids.shape[1])[None]
    idle = (number >= log.lengths[:, None]) | task.terminal[states]

    fault = f"is {{}}, which runs past the horizon of {task.horizon}"
    yield Rule("durations", ends <= task.horizon, durations, fault)
    fault = "is {}, more than the option's max_duration"
    yield Rule("durations", idle | (durations <= limits[ids]), durations, fault)
    kept = idle | _read(xp, options.initiation, ends - durations, states, ids)
    yield Rule("option_ids", kept, ids, _CANNOT_START)

    running = log.unfinished[:, None] & (number == log.lengths[:, None] - 1)
    forced = (ends == task.horizon) | (durations == limits[ids]) | task.terminal[arrivals]
    may_stop = _read(xp, options.termination, ends, durations - 1, arrivals, ids) > 0
    fault = "is {}, but the option cannot stop in the state that it had then reached"
    yield Rule("durations", idle | running | forced | may_stop, durations, fault)


def _read(xp: Any, table: Table, *index: Table) -> Table:
    """Index a table whose step and clock axes may be short."""
    axes = zip(index, table.shape, strict=True)
    return table[tuple(0 if size == 1 else xp.minimum(i, size - 1) for i, size in axes)]
