"""How often a policy decides, and how well a behaviour covers it (Hu and Leung, Eqs. 4, 7 and 9).

theta is the chance of starting an option at a step and state, and d that of taking an action. A
star marks the target's, and rho the behaviour's. Each maximum is over what the target can reach:

    Z  = sum theta                  Z-bar = the number of (h, s, o) with theta > 0
    C1 = max theta* / theta^rho     C     = max d* / d^rho
    C2 = max theta*[h, s, o] sum_t sum_{(x, a) in X^t} 1 / d^rho[t, x, a]

X^t is as in `planning/reach.py`. Steps in terminal states count in none of these, and bad traced
input gives NaN.

Occupancies are computed as logarithms. Over a long horizon a product of chances underflows, which
would drop cells and turn ratios into 0 / 0.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from hrljax.core import MDP, Options, Policy, Sparse, checks
from hrljax.core.arrays import Valid, at_step, nan_unless, without_nan
from hrljax.core.option_checks import check_policy, check_single
from hrljax.core.options import tick
from hrljax.core.scatters import max_by_index, sum_by_index
from hrljax.planning import occupancy
from hrljax.planning.reach import reachable, sum_over_reach
from hrljax.runtime.limits import check_horizon


class LogOccupancy(NamedTuple):
    """The logarithms of `Occupancy`'s fields. `-inf` is exactly what cannot happen."""

    chosen: Array  # [H, S, O]
    state_action: Array  # [H, S, A]


def decisions(mdp: MDP, policy: Policy) -> Array:
    """Z: the expected number of options that an episode starts. It can be differentiated.

    Args:
        mdp: the model.
        policy: a policy over options or primitive actions.

    Returns:
        A scalar, at most H.
    """
    return occupancy(mdp, policy).chosen.sum()


def decision_cells(mdp: MDP, policy: Policy) -> Array:
    """Z-bar: how many triples of step, state and option the policy can choose.

    Args:
        mdp: the model.
        policy: a policy over options or primitive actions.

    Returns:
        A whole number as a float scalar, so that it can be NaN.
    """
    valid = _check(mdp, policy)
    return nan_unless(valid, count_cells(log_occupancy(mdp, policy).chosen))


def option_concentrability(mdp: MDP, target: Policy, behaviour: Policy) -> Array:
    """C1: the largest ratio of the target's chance of a choice to the behaviour's.

    Args:
        mdp: the model.
        target: the policy to be covered, usually an optimal one.
        behaviour: the policy that collects the data, over the same options.

    Returns:
        A scalar. It is infinite if the behaviour never makes a choice that the target can.
    """
    valid = _check(mdp, target) & _check(mdp, behaviour)
    same = same_options(target.options, behaviour.options)
    if not isinstance(same, jax.core.Tracer) and not same:
        raise ValueError(
            f"C1 compares choices among the same options, but the target has {target.options} and "
            f"the behaviour has other ones, {behaviour.options}: use action_concentrability"
        )
    wanted, seen = log_occupancy(mdp, target), log_occupancy(mdp, behaviour)
    return nan_unless(valid & same, largest_ratio(wanted.chosen, seen.chosen))


def action_concentrability(mdp: MDP, target: Policy, behaviour: Policy) -> Array:
    """C2: the largest chance of a choice of the target, times the sum of 1 / d over its reach.

    d is the behaviour's chance of each step, state and action that the chosen option can come to.

    Args:
        mdp: the model.
        target: the policy to be covered, usually an optimal one.
        behaviour: the policy that collects the data, over any options or primitive actions.

    Returns:
        A scalar. It is infinite if one of those chances is 0.
    """
    valid = _check(mdp, target) & _check(mdp, behaviour)
    wanted, seen = log_occupancy(mdp, target), log_occupancy(mdp, behaviour)
    reach = reachable(mdp, target.options)
    return nan_unless(valid, reach_ratio(wanted.chosen, seen.state_action, reach, target.options))


def flat_concentrability(mdp: MDP, target: Policy, behaviour: Policy) -> Array:
    """C: the largest ratio of the two policies' chances of a step, state and action.

    Args:
        mdp: the model.
        target: the policy to be covered, usually an optimal one.
        behaviour: the policy that collects the data, over any options or primitive actions.

    Returns:
        A scalar. It is infinite if the behaviour never takes an action where the target can.
    """
    valid = _check(mdp, target) & _check(mdp, behaviour)
    wanted, seen = log_occupancy(mdp, target), log_occupancy(mdp, behaviour)
    return nan_unless(valid, largest_ratio(wanted.state_action, seen.state_action))


def _check(mdp: MDP, policy: Policy) -> Valid:
    options = getattr(policy, "options", None)
    check_horizon("The occupancy", check_single(mdp), options, by_action=1)
    return check_policy(mdp, policy)


def same_options(first: Options, second: Options) -> Array | bool:
    """Whether two option sets are equal, table by table."""
    if first is second:
        return True
    ours, theirs = jax.tree.leaves(first), jax.tree.leaves(second)
    shapes = [[table.shape for table in tables] for tables in (ours, theirs)]
    if first.max_duration != second.max_duration or shapes[0] != shapes[1]:
        return False
    xp = checks.namespace(ours, theirs)
    return xp.stack([xp.array_equal(a, b) for a, b in zip(ours, theirs, strict=True)]).all()


@jax.jit
def count_cells(log_chances: Array) -> Array:
    """How many chances are positive."""
    count = jnp.sum(log_chances > -jnp.inf).astype(log_chances.dtype)
    return nan_unless(without_nan(log_chances), count)


@jax.jit
def largest_ratio(log_wanted: Array, log_seen: Array) -> Array:
    """The largest ratio of two tables of chances, with 0 / 0 read as 0."""
    largest = jnp.where(log_wanted > -jnp.inf, log_wanted - log_seen, -jnp.inf).max()
    return nan_unless(without_nan(log_wanted, log_seen), jnp.exp(largest))


@jax.jit
def reach_ratio(log_chosen: Array, log_seen: Array, reach: Array, options: Options) -> Array:
    """C2, from the target's choices, the behaviour's state-action chances and the sets X^t."""
    dtype = log_seen.dtype
    # 1 / d can overflow, so its terms are grouped by magnitude, and each band is scaled to fit.
    band = math.log(jnp.finfo(dtype).max) / 2
    log_inverse = jnp.where(log_seen > -jnp.inf, jnp.maximum(-log_seen, 0), -1)

    def total(weights: Array) -> Array:
        return sum_over_reach(reach, options, weights.astype(dtype)).sum(-1)

    def add_band(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, log_sum = carry
        inside = jnp.floor(log_inverse / band) == number
        part = jnp.log(total(jnp.where(inside, jnp.exp(log_inverse - number * band), 0)))
        return number + 1, jnp.logaddexp(log_sum, part + number * band)

    last = jnp.floor(log_inverse.max() / band)
    uncovered = jnp.where(total(log_seen == -jnp.inf) > 0, jnp.inf, -jnp.inf)
    start = jnp.zeros((), dtype), uncovered.astype(dtype)
    _, log_sum = jax.lax.while_loop(lambda carry: carry[0] <= last, add_band, start)
    return nan_unless(without_nan(log_seen), largest_ratio(log_chosen, -log_sum))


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
            continuing = tick(arrived + jnp.log1p(-stop), jnp.logaddexp, -jnp.inf)
            carry = logsumexp(arrived + jnp.log(stop), (0, 1)), continuing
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
    largest = max_by_index(moved, successor, mdp.num_states, axis=2)
    largest = jnp.maximum(largest, jnp.finfo(taken.dtype).min)
    shares = jnp.exp(moved - largest[:, :, successor])
    return largest + jnp.log(sum_by_index(shares, successor, mdp.num_states, axis=2))
