"""PEVIO on state-option data: Algorithm 1 with Subroutine 2 of Hu and Leung."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from hrljax.confidence import Evidence, hoeffding
from hrljax.core import Episodes, Policy, Task, checks
from hrljax.core.arrays import at_step, contract, greedy, masked_max
from hrljax.core.consistency import check_episodes
from hrljax.core.transitions import entry
from hrljax.offline.fit import Fit


class PEVIO(eqx.Module):
    """Pessimistic value iteration with options. On a primitive task it is flat PEVI.

    Args:
        scale: multiplies the confidence width.
        split: which samples each step uses.
        delta: the chance with which the widths may fail.
    """

    scale: Array
    delta: Array
    split: str = eqx.field(static=True)

    def __init__(self, scale: Any = 0.1, split: str = "none", delta: Any = 0.05) -> None:
        if split != "none":
            raise ValueError(f"split is {split!r}, but must be 'none'")
        self.scale = checks.number("scale", scale, 0, float("inf"))
        self.delta = checks.number("delta", delta, 0, 1, closed=False)
        self.split = split

    def fit(self, task: Task, data: Episodes, key: Array | None = None) -> Fit:
        """Learn a policy over the task's options."""
        task.check_undiscounted()
        check_episodes(task, data, with_options=not task.options.is_primitive)
        return _fit(self, task, data)


@jax.jit
def _fit(learner: PEVIO, task: Task, episodes: Episodes) -> Fit:
    """One reverse scan carries each episode's return and adds it into its cell."""
    horizon, states, options = task.horizon, task.num_states, task.num_options
    dtype = task.dtype
    floor, ceil = task.return_limits()
    delta = (learner.delta / (horizon * states * options)).astype(dtype)
    ids, decisions = episodes.option_ids, episodes.decisions
    if task.options.is_primitive or ids is None or decisions is None:
        ids, decisions = episodes.actions, jnp.ones(episodes.actions.shape, bool)
    ended = episodes.terminated | task.terminal[episodes.states[:, -1]]

    def step_back(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple, tuple]:
        later, known = carry  # the return after this step, and whether the log shows all of it
        step, state, option, reward, decision = row
        span = ceil[step] - floor[step]
        target = reward.astype(dtype) + later
        counted = decision & known & (step < episodes.lengths)
        cell = jnp.where(counted, state * options + option, states * options)
        sample = jnp.clip(target, floor[step], ceil[step])
        sums = jnp.zeros((states * options + 1, 2), dtype)
        sums = sums.at[cell].add(jnp.stack([jnp.ones_like(sample), sample], -1))
        visits, total = sums[:-1].T.reshape(2, states, options)
        live = ~task.terminal[:, None]
        visits = jnp.where(live, visits, 0)
        width = hoeffding(Evidence(visits, jnp.zeros_like(visits), span, delta))
        penalty = jnp.where(
            visits > 0, jnp.minimum(learner.scale.astype(dtype) * width, span), span
        )
        q = jnp.clip(total / jnp.maximum(visits, 1) - penalty, floor[step], ceil[step])
        q = jnp.where(live, jnp.where(visits > 0, q, floor[step]), 0)
        value = masked_max(q, at_step(task.options.initiation, step))
        restarts = decision & (step <= episodes.lengths - ended)
        later = jnp.where(restarts, entry(value, state), target)
        return (later, known | restarts), (value, q, visits, jnp.where(live, penalty, 0))

    steps = jnp.arange(horizon, dtype=jnp.int32)
    rows = steps, episodes.states.T[:-1], ids.T, episodes.rewards.T, decisions.T
    last = jnp.zeros(episodes.num_episodes, dtype), ended | (episodes.lengths == horizon)
    _, (values, q, visits, penalty) = jax.lax.scan(step_back, last, rows, reverse=True)
    available = task.options.initiation
    return Fit(
        value=contract("s,s->", task.initial, values[0]),
        values=jnp.pad(values, ((0, 1), (0, 0))),
        q=jnp.where(available, q, -jnp.inf),
        policy=Policy.unchecked(options=task.options, choice=greedy(q, available)),
        certified=jnp.bool_(False),
        visits=visits.astype(int),
        penalty=penalty,
    )
