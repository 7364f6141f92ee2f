"""State-action data, summed over episodes."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import checks
from hrljax.core.arrays import is_concrete
from hrljax.core.consistency import check_episodes
from hrljax.core.episodes import Episodes
from hrljax.core.memory import require_memory
from hrljax.core.record import Record, one_line
from hrljax.core.task import Task

_AXES = ("step", "state", "action", "outcome")


class Counts(Record):
    """How often each outcome followed each step, state and action. `Counts.of` counts episodes.

    Args:
        outcomes: `[H, S, A, S]` whole numbers, or `[H, S, A, B]` with `successor`.
        reward_sum: `[H, S, A]`, the sum of the rewards received.
        successor: `[S, A, B]` or `[H, S, A, B]`, the next state of each outcome.
    """

    outcomes: Array
    reward_sum: Array
    successor: Array | None

    def __init__(self, outcomes: Any, reward_sum: Any, successor: Any = None) -> None:
        outcomes = checks.shaped("outcomes", outcomes, **dict.fromkeys(("time", *_AXES[1:])))
        horizon, states, actions, width = outcomes.shape
        integer = jax.dtypes.canonicalize_dtype(int)
        checks.is_index("outcomes", _AXES, outcomes, np.iinfo(integer).max // width, "counts")
        reward_sum = checks.shaped(
            "reward_sum", reward_sum, time=horizon, state=states, action=actions
        )
        dtype = checks.float_type(reward_sum)
        ok = (abs(reward_sum) < np.inf) & ((outcomes.sum(-1) > 0) | (reward_sum == 0))
        fault = "is {}, but must be finite, and 0 where there was no visit"
        reward_sum = checks.checked("reward_sum", _AXES[:3], ok, reward_sum, fault)
        if successor is not None:
            successor = _read_successor(successor, horizon, states, actions, width)
        elif width != states:
            raise ValueError(
                f"outcomes has {width} next states for {states} states: give successor"
            )
        self.outcomes = checks.stored(outcomes, integer)
        self.reward_sum = checks.stored(reward_sum, dtype)
        self.successor = successor

    @classmethod
    def of(cls, task: Task, episodes: Episodes, successor: Any = None) -> Self:
        """Count the steps of some episodes. Steps in terminal states are not visits.

        Args:
            task: gives the sizes and the terminal states.
            episodes: the data.
            successor: for sparse counts, `[S, A, B]` or `[H, S, A, B]` lists that hold every next
                state in the data. A state that is listed twice is counted in its first place.
        """
        check_episodes(task, episodes, with_options=False)
        shape = (task.horizon, task.num_states, task.num_actions)
        if successor is not None:
            successor = _read_successor(successor, *shape, None)
        width = task.num_states if successor is None else successor.shape[-1]
        require_memory(
            "The table of counts",
            int(np.prod(shape, dtype=object)) * width * task.dtype.itemsize,
            "pass successor= for sparse counts",
        )
        outcomes, reward_sum, listed = _tally(task, episodes, successor)
        if is_concrete(listed):
            fault = "leads to state {}, which successor does not list"
            next_states = np.asarray(episodes.states)[:, 1:]
            checks.require("actions", ("episode", "step"), np.asarray(listed), next_states, fault)
        else:
            reward_sum = jnp.where(listed.all(), reward_sum, jnp.nan)
        return cls.unchecked(outcomes=outcomes, reward_sum=reward_sum, successor=successor)

    @property
    def visits(self) -> Array:
        """`[H, S, A]`, how often each action was taken."""
        return self.outcomes.sum(-1)

    def __repr__(self) -> str:
        *batch, horizon, states, actions, _ = self.outcomes.shape
        form = "dense" if self.successor is None else "sparse"
        return one_line(self, tuple(batch), form, states=states, actions=actions, horizon=horizon)


def _read_successor(
    successor: Any, horizon: int, states: int, actions: int, width: int | None
) -> Array:
    axes = {"step": horizon, "state": states, "action": actions, "outcome": width}
    successor = checks.shaped("successor", successor, **axes)
    checks.is_index("successor", _AXES, successor, states, "states")
    return checks.stored(successor, np.int32)


@jax.jit
def _tally(task: Task, episodes: Episodes, successor: Array | None) -> tuple[Array, Array, Array]:
    """Outcome counts, reward sums, and whether each step's next state had a place."""
    state, action, arrival = episodes.states[:, :-1], episodes.actions, episodes.states[:, 1:]
    step = jnp.broadcast_to(jnp.arange(task.horizon, dtype=jnp.int32), action.shape)
    active = episodes.taken & ~task.terminal[state]
    listed = (state < task.num_states) & (action < task.num_actions) & (arrival < task.num_states)
    outcome, width = arrival, task.num_states
    if successor is not None:
        matches = successor[step % len(successor), state, action] == arrival[..., None]
        outcome, width = matches.argmax(-1), successor.shape[-1]
        listed &= matches.any(-1)
    shape = (task.horizon, task.num_states, task.num_actions)
    outcomes = (
        jnp.zeros((*shape, width), int).at[step, state, action, outcome].add(active.astype(int))
    )
    rewards = jnp.where(active, episodes.rewards, 0).astype(task.dtype)
    cell = (step, state, action)
    # Adding 0.1 a million times in float32 is off by 1%, so add up what the first mean missed.
    visits = outcomes.sum(-1).astype(task.dtype)
    mean = jnp.zeros(shape, task.dtype).at[cell].add(rewards) / jnp.maximum(visits, 1)
    missed = jnp.zeros(shape, task.dtype).at[cell].add(jnp.where(active, rewards - mean[cell], 0))
    return outcomes, mean * visits + missed, listed | ~active
