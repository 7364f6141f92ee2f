"""Ways to make option sets, and the action laws of options that sometimes act at random."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from hrljax.core import MDP, Options, checks
from hrljax.core.arrays import greedy, nan_unless
from hrljax.core.checks import AnyArray, Scalar
from hrljax.core.option_checks import check_single
from hrljax.runtime.devices import require_memory
from hrljax.runtime.limits import check_search


def primitive_options(mdp: MDP) -> Options:
    """One option per action, which lasts one step.

    Args:
        mdp: gives the allowed actions.

    Returns:
        The A options. A policy over them is a flat policy.
    """
    require_options(check_single(mdp).num_states, mdp.num_actions, mdp.num_actions, each=4)
    return Options.primitive(mdp.allowed)


def repeat_options(
    mdp: MDP,
    duration: int,
    actions: Sequence[int] | None = None,
    *,
    aligned: bool = False,
    option_noise: Scalar = 0,
) -> Options:
    """Options that each repeat one action, and stop early where it is not allowed.

    Args:
        mdp: gives the sizes and the allowed actions.
        duration: how many times the action is taken.
        actions: the actions to repeat, by default all.
        aligned: whether options may start only at the steps that `duration` divides.
        option_noise: the chance, at each step, of a uniform allowed action instead.

    Returns:
        One option for each of `actions`, in their order.
    """
    duration = checks.whole_number("duration", duration)
    check_single(mdp)
    actions = range(mdp.num_actions) if actions is None else actions
    repeated = _read_actions(mdp, actions, option=None)
    require_options(mdp.num_states, len(repeated), mdp.num_actions)
    possible = checks.as_table("allowed", mdp.allowed)[:, repeated]
    policy = noisy_allowed_policy(mdp, np.broadcast_to(repeated, possible.shape), option_noise)
    steps = mdp.horizon if checks.one_of("aligned", aligned, False, True) and duration > 1 else 1
    require_memory(
        f"The table of where aligned options start, for a horizon of {steps:,},",
        steps * max(3 * possible.size, 16),
        "use a shorter horizon",
    )
    starts = np.arange(steps) % min(duration, steps) == 0
    initiation = starts[:, None, None] & possible[None]
    return Options(policy, ~possible, initiation=initiation, max_duration=duration)


def sequence_options(mdp: MDP, sequences: Sequence[Sequence[int]]) -> Options:
    """Clocked options that each play a fixed list of actions, stopping before a forbidden one.

    Args:
        mdp: gives the sizes and the allowed actions.
        sequences: O lists of action numbers, which may differ in length.

    Returns:
        One option for each list. It may start where its first action is allowed.
    """
    check_single(mdp)
    plans = [_read_actions(mdp, sequence, place=None) for sequence in sequences]
    if not plans:
        raise ValueError("sequences is empty, but must hold at least one list of actions")
    lengths = [len(plan) for plan in plans]
    require_options(mdp.num_states, len(plans), mdp.num_actions, times=max(lengths))
    # [C + 1, O]: the last action is repeated, and `max_duration` keeps it from being played again.
    actions = np.stack(
        [np.pad(plan, (0, max(lengths) + 1 - len(plan)), "edge") for plan in plans], 1
    )
    possible = checks.as_table("allowed", mdp.allowed)[:, actions].transpose(1, 0, 2)
    policy = noisy_policy(np.broadcast_to(actions[:-1, None], possible[:-1].shape), mdp.num_actions)
    return Options.clocked(policy, ~possible[1:], initiation=possible[0], max_duration=lengths)


def subgoal_options(
    mdp: MDP, subgoals: ArrayLike, *, max_duration: int | None = None, option_noise: Scalar = 0
) -> Options:
    """Options that each go to a subgoal and stop there. They may start everywhere.

    Each takes the action with the least expected time to its subgoal from the first step, where
    an attempt that fails within the horizon counts as the whole horizon.

    Args:
        mdp: the dynamics. Its rewards are not used.
        subgoals: `[O]` state numbers, or `[O, S]` truth values for subgoals of several states.
        max_duration: as for `Options`.
        option_noise: the chance, at each step, of a uniform allowed action instead.

    Returns:
        One Markov option for each subgoal.
    """
    table = checks.as_table("subgoals", subgoals)
    states = check_single(mdp).num_states
    if table.ndim < 2 and table.dtype != bool:
        table = checks.shaped("subgoals", table.reshape(-1), option=None)
        checks.is_index("subgoals", ["option"], table, states, "states")
        require_options(states, len(table), mdp.num_actions)
        table = table[:, None] == np.arange(states)[None]
    targets = checks.mask("subgoals", table, option=None, state=states)
    checks.require("subgoals", ["option"], targets.any(1), targets.any(1), "marks no state")
    require_options(states, len(targets), mdp.num_actions)
    check_search(mdp)
    with jax.ensure_compile_time_eval():
        actions = checks.as_table("actions", _quickest_actions(mdp, targets))
    policy = noisy_allowed_policy(mdp, actions, option_noise)
    return Options(
        nan_unless(checks.are_masks(table), policy), targets.T, max_duration=max_duration
    )


def join_options(*option_sets: Options) -> Options:
    """One set that holds the options of all the given ones, in order.

    Args:
        *option_sets: sets with the same states and actions, as separate arguments.

    Returns:
        The joined set. Where tables have fewer steps or clocks than others, their last is repeated.
    """
    if not option_sets or not all(isinstance(options, Options) for options in option_sets):
        raise ValueError("join_options takes one or more Options, as separate arguments")
    sizes = [(options.num_states, options.num_actions) for options in option_sets]
    if len(set(sizes)) > 1:
        raise ValueError(f"the sets to join have different numbers of (states, actions): {sizes}")
    xp = checks.namespace(option_sets)
    steps, clocks = np.max([options.policy.shape[:2] for options in option_sets], 0).tolist()
    count = sum(options.num_options for options in option_sets)
    require_options(sizes[0][0], count, sizes[0][1], times=steps * clocks)

    def joined(name: str, leading: int) -> AnyArray:
        tables = [xp.asarray(getattr(options, name)) for options in option_sets]
        if len({1, *map(len, tables)}) > 2:
            steps = [len(table) for table in tables]
            raise ValueError(f"the sets to join have different numbers of steps: {steps}")
        for axis in range(leading):  # a short step or clock axis repeats its last entry
            places = np.arange(max(table.shape[axis] for table in tables))
            tables = [t.take(np.minimum(places, t.shape[axis] - 1), axis) for t in tables]
        return xp.concatenate(tables, leading + 1)

    return Options.clocked(
        joined("policy", 2),
        joined("termination", 2),
        initiation=joined("initiation", 1),
        max_duration=[limit for options in option_sets for limit in options.max_duration],
    )


def require_options(
    states: int, options: int, actions: int, times: int = 1, each: int = 12
) -> None:
    """Refuse options whose policy cannot be built.

    Args:
        states, options, actions: its sizes.
        times: how many steps and clocks it has.
        each: the least that building it takes for an entry, in bytes, with the checks' copies.
    """
    require_memory(
        f"Building {options:,} options for {states:,} states and {actions:,} actions",
        each * times * states * options * actions,
        "use fewer or shorter options, or a smaller problem",
    )


def _read_actions(mdp: MDP, actions: ArrayLike, **axis: None) -> AnyArray:
    table = checks.shaped("actions", actions, **axis)
    checks.is_index("actions", list(axis), table, mdp.num_actions, "actions")
    return table.astype(int)


@jax.jit
def _quickest_actions(mdp: MDP, targets: Array) -> Array:
    """`[S, O]` actions that minimise the expected number of steps to `[O, S]` targets."""
    expect, allowed = mdp.transition.expectation(), mdp.allowed.T[None] | mdp.terminal[None, None]

    def step_back(time: Array, step: Array) -> tuple[Array, None]:
        best = jnp.where(allowed, expect(step, time), jnp.inf).min(1)
        return jnp.where(targets, 0, 1 + best), None

    last = (~targets).astype(mdp.dtype)
    steps = jnp.arange(1, mdp.horizon, dtype=jnp.int32)
    time, _ = jax.lax.scan(step_back, last, steps, reverse=True)
    return greedy(-expect(0, time), allowed, axis=1).argmax(1).T


def noisy_policy(actions: AnyArray, num_actions: int, option_noise: Scalar = 0) -> AnyArray:
    """The law that takes the given actions, or with chance `option_noise` a uniform one."""
    noise = checks.bounded("option_noise", option_noise, 0, 1)
    chosen = actions[..., None] == np.arange(num_actions).reshape(*[1] * actions.ndim, -1)
    return (1 - noise) * chosen + noise / num_actions


def noisy_allowed_policy(mdp: MDP, actions: AnyArray, option_noise: Scalar) -> AnyArray:
    """Like `noisy_policy`, for `[S, O]` actions, with noise that keeps to the allowed actions."""
    noise = checks.bounded("option_noise", option_noise, 0, 1)
    allowed = checks.as_table("allowed", mdp.allowed)
    allowed = allowed | ~allowed.any(1, keepdims=True)
    uniform = allowed / allowed.sum(1, keepdims=True)
    return (1 - noise) * noisy_policy(actions, mdp.num_actions) + noise * uniform[:, None]
