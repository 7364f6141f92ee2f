"""Exact regret: what each played policy loses on the true model.

The loss obeys the recursion of a value, with the gap `V* - Q*` of each choice as its reward. Gaps
are never negative, so nothing cancels: a small loss is as accurate as a large one, and that of the
best policy is exactly 0.
"""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from hrljax.core import MDP, Options
from hrljax.core.arrays import at_step, contract
from hrljax.core.checks import ROW_SUM_TOLERANCE
from hrljax.core.rewards import FixedReward
from hrljax.online.support import Grid
from hrljax.planning import Solution, option_model
from hrljax.planning.backward import backward_pass, exact_backup

# `score(choices)`: from E choice tables, `[E, H, S, O]`, the `[E]` losses.
Scorer = Callable[[Array], Array]
# With up to this many outcomes, the option kernels are smaller than the work that they save.
_KERNEL_OUTCOMES = 16


def scorer(mdp: MDP, options: Options, grid: Grid, best: Solution) -> Scorer:
    """Prepare to score policies against the best one. An invalid policy scores NaN."""
    usable = options.initiation & ~mdp.terminal[None, :, None]
    gaps = jnp.where(usable, best.values[:-1, :, None] - best.q, 0)
    usable, gaps = grid.take(usable), grid.take(gaps)
    by_kernels = grid.lags * mdp.num_states <= _KERNEL_OUTCOMES
    losses = (_by_kernels if by_kernels else _by_steps)(mdp, options, grid, gaps)

    def score(choices: Array) -> Array:
        # With the episodes last, every operation is on long rows, however small the problem.
        weights = choices[:, :: grid.stride].transpose(1, 3, 2, 0)
        weights = jnp.where(usable[..., None], jnp.where(weights >= 0, weights, jnp.nan), 0)
        missing = abs(reduce(jnp.add, jnp.swapaxes(weights, 0, 1)) - usable.any(1)[..., None])
        weights = jnp.where(missing[:, None] <= ROW_SUM_TOLERANCE, weights, jnp.nan)
        loss = contract("s,se->e", mdp.initial, losses(weights))
        return jnp.where(jnp.isnan(weights).any((0, 1, 2)), jnp.nan, loss + 0 * best.value)

    return score


def _by_kernels(mdp: MDP, options: Options, grid: Grid, gaps: Array) -> Callable[[Array], Array]:
    """From `[J, O, S, E]` weights to the `[S, E]` losses at the start, one run at a time."""
    stride, states = grid.stride, mdp.num_states
    stop = option_model(mdp, options, durations=grid.lags * stride).stop
    # A run that stops between two positions has ended the episode, and loses no more.
    stop = stop[::stride, :, :, stride - 1 :: stride].transpose(0, 3, 4, 2, 1)
    stop = stop.reshape(grid.positions, -1, options.num_options, states, 1)

    def step_back(later: Array, row: tuple[Array, Array, Array]) -> tuple[Array, None]:
        kernel, gap, weight = row
        q = reduce(jnp.add, map(jnp.multiply, kernel, later[:, None, None]), gap[..., None])
        return jnp.concatenate([reduce(jnp.add, weight * q), later[:-states]]), None

    def losses(weights: Array) -> Array:
        last = jnp.zeros((grid.lags * states, weights.shape[-1]), mdp.dtype)
        return jax.lax.scan(step_back, last, (stop, gaps, weights), reverse=True)[0][:states]

    return losses


def _by_steps(mdp: MDP, options: Options, grid: Grid, gaps: Array) -> Callable[[Array], Array]:
    """The same, one step at a time, which needs no kernel."""
    zero = jnp.zeros((), mdp.dtype)
    unpaid = mdp.with_fields(reward=FixedReward(jnp.zeros((1, *mdp.allowed.shape), mdp.dtype)))
    backup, gaps = exact_backup(unpaid, options), grid.fill(gaps)

    def losses(weights: Array) -> Array:
        def decide(step: int | Array, later: Array) -> Array:
            return jnp.sum(at_step(weights, step) * (at_step(gaps, step) + later), axis=0)

        return backward_pass(backup, decide, options, mdp.terminal, mdp.horizon, zero)[0][0]

    return lambda weights: jax.vmap(losses, -1, -1)(grid.fill(weights))
