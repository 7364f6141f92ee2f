"""Whether data could have come from a task. Only the shapes of traced data are checked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hrljax.core import checks
from hrljax.core.arrays import is_concrete
from hrljax.core.checks import Table
from hrljax.core.decisions import SLACK
from hrljax.core.episodes import Episodes
from hrljax.core.option_episodes import OptionEpisodes
from hrljax.core.task import Task

_AXES = ("episode", "step")


def check_decisions(task: Task, data: Episodes | OptionEpisodes) -> None:
    """Check episodes of either kind that will be read as choices among the task's options."""
    if isinstance(data, OptionEpisodes):
        _check_option_episodes(task, data)
    else:
        check_episodes(task, data, with_options=not task.options.is_primitive)


def check_episodes(
    task: Task, episodes: Episodes, *, with_options: bool, pooled: bool = False
) -> None:
    """Raise, naming the episode and the step, if the episodes contradict the task.

    Args:
        task: what is known of the problem.
        episodes: the data.
        with_options: whether `option_ids` will be read as the task's options.
        pooled: whether the steps will be pooled, so that the horizons may differ.
    """
    if not isinstance(episodes, Episodes):
        raise ValueError(f"the data must be Episodes, not {type(episodes).__name__}")
    _check_single(episodes, episodes.lengths.ndim - 1)
    if episodes.horizon != task.horizon and not pooled:
        raise ValueError(
            f"the episodes have {episodes.horizon} steps, but the task's horizon is {task.horizon}"
        )
    if with_options and episodes.option_ids is None:
        raise ValueError(
            "the episodes do not say which options were used: give option_ids and decisions, "
            "learn on primitive actions, or use ActionPEVIO"
        )
    if not is_concrete(task, episodes):
        return
    states, actions, rewards, lengths = map(
        np.asarray, (episodes.states, episodes.actions, episodes.rewards, episodes.lengths)
    )
    checks.is_index("actions", _AXES, actions, task.num_actions, "the task's actions")
    live = _check_states(task, _AXES, states, "rewards", rewards, episodes.terminated)
    active = (np.arange(episodes.horizon) < lengths[:, None]) & live
    ok = ~active | np.asarray(task.allowed)[states[:, :-1], actions]
    checks.require("actions", _AXES, ok, actions, "is {}, which is not allowed in that state")
    check_within("rewards", _AXES, rewards, active, "reward_range", task.reward_range)
    if episodes.horizon <= task.horizon:
        _check_returns(task, _AXES, "rewards", rewards, active, lengths, states[:, -1])
    if with_options:
        _check_options(task, episodes, active)


def check_fixed_rewards(task: Task, episodes: Episodes) -> None:
    """Raise if the task says that rewards are fixed, yet checked episodes show two for a pair."""
    if not task.fixed_rewards or not is_concrete(task, episodes):
        return
    step = np.arange(episodes.horizon)[None]
    row = step * (not task.stationary)
    states, rewards = np.asarray(episodes.states)[:, :-1], np.asarray(episodes.rewards)
    place = (row * task.num_states + states) * task.num_actions + np.asarray(episodes.actions)
    taken = step < np.asarray(episodes.lengths)[:, None]
    last_seen = np.zeros(place.max(initial=0) + 1, rewards.dtype)
    last_seen[place[taken]] = rewards[taken]
    ok = ~taken | (abs(last_seen[place] - rewards) <= SLACK * abs(rewards))
    fault = (
        "is {}, but that state and action also pay another amount, and the task has fixed_rewards"
    )
    checks.require("rewards", _AXES, ok, rewards, fault)


def check_table(task: Task, counts: Any, sums: Table, *, over_options: bool, pooled: bool) -> None:
    """Check counts of any kind through their `visits` and their `sums` of rewards."""
    _check_single(counts, sums.ndim - 3)
    kind = "option" if over_options else "action"
    choices = task.num_options if over_options else task.num_actions
    steps = len(sums)
    if sums.shape[1:] != (task.num_states, choices) or steps not in (1, task.horizon):
        raise ValueError(
            f"the counts have {steps} steps, {sums.shape[1]} states and {sums.shape[2]} {kind}s, "
            f"but the task has {task.horizon}, {task.num_states} and {choices}"
        )
    if steps < task.horizon and not pooled:
        raise ValueError("the counts have one step, so they are pooled: set pool=True")
    if not is_concrete(task, counts):
        return
    axes, outcomes = ("step", "state", kind), np.asarray(counts.outcomes)
    visits = np.asarray(counts.visits)
    active = (visits > 0) & ~np.asarray(task.terminal)[:, None]
    possible = np.asarray(task.options.initiation if over_options else task.allowed)
    fault = f"is {{}}, but that {kind} cannot be chosen there"
    checks.require("visits", axes, ~active | possible, visits, fault)
    lasted = outcomes.sum(-1) @ np.arange(1.0, outcomes.shape[3] + 1) if over_options else visits
    mean = np.asarray(sums) / np.maximum(lasted, 1)
    # Whoever made the sums may have added them up in float32.
    check_within(
        "the mean reward", axes, mean, active, "reward_range", task.reward_range, 1e3 * mean
    )


def check_within(
    name: str,
    axes: Sequence[str],
    values: Table,
    active: Table,
    range_name: str,
    limits: Any,
    size: Table = None,
) -> None:
    """Raise if an active value is out of range by more than the rounding of numbers of `size`."""
    low, high = np.asarray(limits, np.float64)
    slack = SLACK * np.abs(values if size is None else size)
    ok = ~active | ((values + slack >= low) & (values - slack <= high))
    fault = f"is {{}}, outside the {range_name} ({low:g}, {high:g})"
    checks.require(name, axes, ok, values, fault)


def _check_single(data: Any, stacked_axes: int) -> None:
    if stacked_axes:
        raise ValueError(f"{data} is a stack: map over it with hrljax.batched or jax.vmap")


def _check_states(
    task: Task, axes: Sequence[str], states: Table, name: str, rewards: Table, terminated: Table
) -> Table:
    """Check the ids and the terminal states, and mark the states that are left and not terminal."""
    checks.is_index("states", axes, states, task.num_states, "the task's states")
    terminal = np.asarray(task.terminal)[states]
    live = ~terminal[:, :-1]
    ok = live | (states[:, 1:] == states[:, :-1])
    checks.require("states", axes, ok, states[:, :-1], "is {}, which is terminal, yet is left")
    checks.require(name, axes, live | (rewards == 0), rewards, "is {}, but a terminal state pays 0")
    ok = terminal[:, -1] | ~np.asarray(terminated)
    fault = "is True, but the episode ends in state {}, which the task does not call terminal"
    checks.require("terminated", axes[:1], ok, states[:, -1], fault)
    return live


def _check_returns(
    task: Task,
    axes: Sequence[str],
    name: str,
    rewards: Table,
    active: Table,
    steps: Table,
    last: Table,
) -> None:
    if np.isfinite(task.return_range).any():
        whole = (steps == task.horizon) | np.asarray(task.terminal)[last]
        to_go = rewards[:, ::-1].cumsum(1, dtype=np.float64)[:, ::-1]
        size = np.abs(rewards).sum(1, keepdims=True)
        name, counted = f"the return from {name}", active & whole[:, None]
        check_within(name, axes, to_go, counted, "return_range", task.return_range, size)


def _read(table: Any, *index: Table) -> Table:
    """Index a table whose step and clock axes may be short."""
    last = np.array(table.shape) - 1
    return np.asarray(table)[tuple(map(np.minimum, index, last))]


def _check_options(task: Task, episodes: Episodes, active: Table) -> None:
    """Each option starts where it may, acts as it can, and stops only and always as it must."""
    options = task.options
    ids, decisions = np.asarray(episodes.option_ids), np.asarray(episodes.decisions)
    states, actions = np.asarray(episodes.states)[:, :-1], np.asarray(episodes.actions)
    checks.is_index("option_ids", _AXES, ids, task.num_options, "the task's options")
    step = np.arange(task.horizon)[None]
    clock = step - np.maximum.accumulate(np.where(decisions, step, 0), axis=1)

    ok = ~(active & decisions) | _read(options.initiation, step, states, ids)
    checks.require("option_ids", _AXES, ok, ids, "is {}, an option that cannot start there")
    ok = ~active | (_read(options.policy, step, clock, states, ids, actions) > 0)
    checks.require("actions", _AXES, ok, actions, "is {}, which the named option cannot take")

    before, clock_before = np.roll(ids, 1, axis=1), np.roll(clock, 1, axis=1)
    limits = np.array([limit or np.inf for limit in options.max_duration])
    stop = _read(options.termination, step, clock_before, states, before)
    stop = np.where(clock_before + 1 >= limits[before], 1, stop)
    arrived = active & (step > 0)
    ok = ~arrived | np.where(decisions, stop > 0, stop < 1)
    fault = "is {}, which the running option's termination rule makes impossible"
    checks.require("decisions", _AXES, ok, decisions, fault)


def _check_option_episodes(task: Task, log: OptionEpisodes) -> None:
    _check_single(log, log.lengths.ndim - 1)
    if not is_concrete(task, log):
        return
    options, axes = task.options, ("episode", "decision")
    states, ids, utilities, durations, lengths = map(
        np.asarray, (log.states, log.option_ids, log.utilities, log.durations, log.lengths)
    )
    if options.is_primitive and np.any(log.hides_actions):
        raise ValueError(
            "the task is primitive, but these OptionEpisodes hold options and not actions: give "
            "the task those options, or learn from the full Episodes"
        )
    checks.is_index("option_ids", axes, ids, task.num_options, "the task's options")
    live = _check_states(task, axes, states, "utilities", utilities, log.terminated)
    number = np.arange(ids.shape[1])[None]
    active, ends = (number < lengths[:, None]) & live, durations.cumsum(1)
    fault = f"is {{}}, which runs past the horizon of {task.horizon}"
    checks.require("durations", axes, ends <= task.horizon, durations, fault)
    limits = np.array([limit or np.inf for limit in options.max_duration])[ids]
    fault = "is {}, more than the option's max_duration"
    checks.require("durations", axes, ~active | (durations <= limits), durations, fault)
    ok = ~active | _read(options.initiation, ends - durations, states[:, :-1], ids)
    checks.require("option_ids", axes, ok, ids, "is {}, an option that cannot start there")

    running = np.asarray(log.unfinished)[:, None] & (number == lengths[:, None] - 1)
    forced = (
        (ends == task.horizon) | (durations == limits) | np.asarray(task.terminal)[states[:, 1:]]
    )
    may_stop = _read(options.termination, ends, durations - 1, states[:, 1:], ids) > 0
    fault = "is {}, but the option cannot stop in the state that it had then reached"
    checks.require("durations", axes, ~active | running | forced | may_stop, durations, fault)
    mean = utilities / np.maximum(durations, 1)
    name = "the reward per step of utilities"
    check_within(name, axes, mean, active, "reward_range", task.reward_range, utilities)
    _check_returns(task, axes, "utilities", utilities, active, ends[:, -1], states[:, -1])
