"""Whether episodes could have come from a task."""

from typing import Any

import numpy as np

from hrljax.core import checks
from hrljax.core.arrays import is_concrete
from hrljax.core.checks import Table
from hrljax.core.episodes import Episodes
from hrljax.core.task import Task

_AXES = ("episode", "step")


def check_episodes(task: Task, episodes: Episodes, *, with_options: bool) -> None:
    """Raise, naming the episode and the step, if concrete data contradict the task.

    Args:
        task: what is known of the problem.
        episodes: the data. Only their shapes are checked when they are traced.
        with_options: whether `option_ids` will be read as the task's options.
    """
    if not isinstance(episodes, Episodes):
        raise ValueError(f"the data must be Episodes, not {type(episodes).__name__}")
    if episodes.horizon != task.horizon:
        raise ValueError(
            f"the episodes have {episodes.horizon} steps, but the task's horizon is {task.horizon}"
        )
    if with_options and episodes.option_ids is None:
        raise ValueError(
            "the episodes do not say which options were used: give option_ids and decisions, "
            "or learn on primitive actions"
        )
    if not is_concrete(task, episodes):
        return
    states, actions, rewards = map(
        np.asarray, (episodes.states, episodes.actions, episodes.rewards)
    )
    checks.is_index("states", _AXES, states, task.num_states, "the task's states")
    checks.is_index("actions", _AXES, actions, task.num_actions, "the task's actions")
    ended = np.asarray(task.terminal)[states[:, :-1]]
    ok = ~ended | (states[:, 1:] == states[:, :-1])
    checks.require("states", _AXES, ok, states[:, :-1], "is {}, which is terminal, yet is left")
    fault = "is {}, but a terminal state pays 0"
    checks.require("rewards", _AXES, ~ended | (rewards == 0), rewards, fault)

    lengths = np.asarray(episodes.lengths)
    active = (np.arange(task.horizon) < lengths[:, None]) & ~ended
    ok = ~active | np.asarray(task.allowed)[states[:, :-1], actions]
    checks.require("actions", _AXES, ok, actions, "is {}, which is not allowed in that state")
    _check_within("rewards", rewards, active, "reward_range", task.reward_range)
    if np.isfinite(task.return_range).any():
        whole = (lengths == task.horizon) | np.asarray(episodes.terminated) | ended.any(1)
        to_go = rewards[:, ::-1].cumsum(1, dtype=np.float64)[:, ::-1]
        counted = active & whole[:, None]
        _check_within("the return from rewards", to_go, counted, "return_range", task.return_range)
    if with_options:
        _check_options(task, episodes, active)


def _check_within(name: str, values: Table, active: Table, range_name: str, limits: Any) -> None:
    low, high = np.asarray(limits, np.float64)
    slack = 1e-6 * np.abs(values)  # the data and the range may have been rounded differently
    ok = ~active | ((values + slack >= low) & (values - slack <= high))
    checks.require(
        name, _AXES, ok, values, f"is {{}}, outside the {range_name} ({low:g}, {high:g})"
    )


def _check_options(task: Task, episodes: Episodes, active: Table) -> None:
    """Each option starts where it may, acts as it can, and stops only and always as it must."""
    options = task.options
    ids, decisions = np.asarray(episodes.option_ids), np.asarray(episodes.decisions)
    states, actions = np.asarray(episodes.states)[:, :-1], np.asarray(episodes.actions)
    checks.is_index("option_ids", _AXES, ids, task.num_options, "the task's options")
    step = np.arange(task.horizon)[None]
    clock = step - np.maximum.accumulate(np.where(decisions, step, 0), axis=1)

    def read(table: Any, *index: Table) -> Table:
        last = np.array(table.shape) - 1
        return np.asarray(table)[tuple(map(np.minimum, index, last))]

    ok = ~(active & decisions) | read(options.initiation, step, states, ids)
    checks.require("option_ids", _AXES, ok, ids, "is {}, an option that cannot start there")
    ok = ~active | (read(options.policy, step, clock, states, ids, actions) > 0)
    checks.require("actions", _AXES, ok, actions, "is {}, which the named option cannot take")

    before, clock_before = np.roll(ids, 1, axis=1), np.roll(clock, 1, axis=1)
    limits = np.array([limit or np.inf for limit in options.max_duration])
    stop = read(options.termination, step, clock_before, states, before)
    stop = np.where(clock_before + 1 >= limits[before], 1, stop)
    arrived = active & (step > 0)
    ok = ~arrived | np.where(decisions, stop > 0, stop < 1)
    fault = "is {}, which the running option's termination rule makes impossible"
    checks.require("decisions", _AXES, ok, decisions, fault)
