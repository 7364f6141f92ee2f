"""Whether a model and an option set can be used together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import checks
from hrljax.core.arrays import Valid, at_step, is_concrete, without_nan
from hrljax.core.mdp import MDP
from hrljax.core.options import Options, Policy, tick
from hrljax.core.transitions import Sparse
from hrljax.native.dispatch import Request, Tables, dispatch


def check_single(mdp: MDP) -> MDP:
    """The model, if it is one model."""
    checks.instance("mdp", mdp, MDP)
    if mdp.initial.ndim != 1:
        raise ValueError(f"{mdp} is a stack: map over it with hrljax.batched or jax.vmap")
    return mdp


def check_sizes(options: Options, horizon: int, states: int, actions: int) -> None:
    """Raise unless the options were made for a problem of these sizes."""
    checks.instance("options", options, Options)
    if options.initiation.ndim != 3:
        raise ValueError(f"{options} is a stack: map over it with hrljax.batched or jax.vmap")
    if (options.num_states, options.num_actions) != (states, actions):
        raise ValueError(
            f"the options have {options.num_states} states and {options.num_actions} actions, "
            f"but the model has {states} and {actions}"
        )
    for name in ("policy", "termination", "initiation"):
        _check_steps(f"the options' {name}", getattr(options, name), horizon)


def check_options(mdp: MDP, options: Options, *, dead_ends: bool = True) -> Valid:
    """Raise if an option can take a forbidden action, or an episode can run out of options.

    Returns:
        True, for `nan_unless`. Traced input cannot raise, and gives False instead.
    """
    check_single(mdp)
    check_sizes(options, mdp.horizon, mdp.num_states, mdp.num_actions)
    if not is_concrete(mdp, options):
        # The masks and the options may still be concrete, and then often settle it.
        if is_concrete(mdp.allowed, mdp.terminal, options) and not _at_risk(
            mdp, options, dead_ends
        ):
            return without_nan(options)
        return _traced_check(*jax.lax.stop_gradient((mdp, options)), dead_ends)
    risk, intact = _at_risk(mdp, options, dead_ends), without_nan(options)
    if not risk:
        return intact
    # `ensure_compile_time_eval` would compile a program for each constant in the search too.
    with jax.core.eval_context():
        search = jax.device_get(_search(mdp, options, risk, dead_ends))
    if search.forbidden.any():
        option, action, state = np.argwhere(search.forbidden)[0]
        raise ValueError(
            f"policy of option {option} can take action {action} in state {state} at step "
            f"{search.step - 1}, but allowed[{state}, {action}] is False"
        )
    if search.stuck.any():
        raise ValueError(
            f"initiation is False for every option in state {search.stuck.argmax()} at step "
            f"{search.step - 1}, but an episode can need a new option there"
        )
    return intact


def check_policy(mdp: MDP, policy: Policy) -> Valid:
    """`check_options` for a policy's options, and a check of its horizon."""
    check_single(mdp)
    checks.instance("policy", policy, Policy)
    valid = check_options(mdp, policy.options)
    _check_steps("the policy's choice", policy.choice, mdp.horizon)
    return valid


def model_request(mdp: MDP, options: Options) -> tuple[dict[str, Array | None], dict[str, int]]:
    """The operands and the settings by which the native routines read a model and its options."""
    dynamics, horizon = mdp.transition, mdp.horizon
    sparse = isinstance(dynamics, Sparse)
    table = dynamics.probability if isinstance(dynamics, Sparse) else dynamics.columns
    one_step = options.longest_duration(horizon) == 1
    limits = [min(limit or horizon + 1, horizon + 1) for limit in options.max_duration]
    operands = {
        "successor": getattr(dynamics, "successor", None),
        "transition": table.astype(mdp.dtype),
        "initial": mdp.initial,
        "terminal": mdp.terminal,
        "policy": None if options.is_primitive else options.policy.astype(mdp.dtype),
        "termination": None if one_step else options.termination.astype(mdp.dtype),
        "initiation": options.initiation,
        "limits": jnp.asarray(np.array(limits, np.int32)),
    }
    settings = {
        "horizon": horizon,
        "states": mdp.num_states,
        "actions": mdp.num_actions,
        "outcomes": table.shape[-1] if sparse else mdp.num_states,
        "options": options.num_options,
        "clocks": options.num_clocks(horizon),
        "acting_clocks": options.policy.shape[1],
        "stopping_clocks": options.termination.shape[1],
    }
    return operands, settings


@jax.jit(static_argnames="dead_ends")
def _traced_check(mdp: MDP, options: Options, dead_ends: bool) -> Array:
    return dispatch(_suits_natively, _suits, mdp, options, dead_ends=dead_ends)["valid"]


def _suits(mdp: MDP, options: Options, dead_ends: bool) -> Tables:
    search = _search(mdp, options, _at_risk(mdp, options, dead_ends), dead_ends)
    return {"valid": ~search.found & without_nan(options)}


def _suits_natively(mdp: MDP, options: Options, dead_ends: bool) -> Request:
    operands, settings = model_request(mdp, options)
    operands |= {"allowed": mdp.allowed, "termination": options.termination.astype(mdp.dtype)}
    return Request("option_checks", mdp.dtype, operands, {}, settings | {"dead_ends": dead_ends})


def _check_steps(name: str, table: Array, horizon: int) -> None:
    if len(table) not in (1, horizon):
        raise ValueError(f"{name} has {len(table)} steps, but the horizon is {horizon}")


def _at_risk(mdp: MDP, options: Options, dead_ends: bool) -> Any:
    """A quick test that clears most problems without following their dynamics."""
    allowed, terminal, initiation = (
        checks.as_table("mask", mask) for mask in (mdp.allowed, mdp.terminal, options.initiation)
    )
    forbidden = ~allowed & ~terminal[:, None]
    if options.is_primitive:
        forbidden = forbidden & initiation.any(0)
    stuck = ~initiation.any(-1) & ~terminal[None]
    return forbidden.any() | (stuck.any() & dead_ends)


class _Search(NamedTuple):
    step: Array
    deciding: Array  # [S]: an episode can need a new option here
    continuing: Array  # [2, C, O, S]: an option can go on here, in an episode or from any start
    forbidden: Array  # [O, A, S]
    stuck: Array  # [S]
    found: Array
    settled: Array  # no later step can reach anything new


@jax.jit(static_argnames="dead_ends")
def _search(mdp: MDP, options: Options, risk: Array, dead_ends: bool) -> _Search:
    """Follow what can be reached, with booleans, up to the first step with a fault.

    A `while_loop`, unlike a `cond`, costs nothing under `vmap` when no problem is at risk.
    """
    horizon, live = min(mdp.horizon, 2**31 - 2), ~mdp.terminal
    tables = jax.tree.leaves((mdp.transition, options))
    stationary = all(len(table) == 1 for table in tables)

    def advance(search: _Search) -> _Search:
        acting = options.acting(horizon, mdp.dtype)
        step = search.step
        available = at_step(options.initiation, step).T
        starting = jnp.stack([available & search.deciding[None], available])
        running = search.continuing.at[:, 0].max(starting) & live[None, None, None]
        taken = running[:, :, :, None] & (acting(step) > 0)[None]
        forbidden = taken[1].any(0) & ~mdp.allowed.T[None]
        stuck = search.deciding & live & ~available.any(0) & dead_ends
        arrived = mdp.transition.push(step, jnp.swapaxes(taken, -1, -2).astype(mdp.dtype)) > 0
        stop = options.stopping(horizon, mdp.terminal, mdp.dtype)(step + 1)
        deciding = (arrived[0] & (stop > 0)).any((0, 1))
        continuing = jax.vmap(tick)(arrived & (stop < 1)[None])
        found = forbidden.any() | stuck.any()
        settled = search.settled
        if stationary:  # a fault is then one at any step, so what was reached earlier can stay
            deciding, continuing = deciding | search.deciding, continuing | search.continuing
            settled = (deciding == search.deciding).all() & (continuing == search.continuing).all()
        return _Search(step + 1, deciding, continuing, forbidden, stuck, found, settled)

    shape = (options.num_options, mdp.num_actions, mdp.num_states)
    start = _Search(
        step=jnp.int32(0),
        deciding=mdp.initial > 0,
        continuing=jnp.zeros((2, options.num_clocks(horizon), shape[0], shape[2]), bool),
        forbidden=jnp.zeros(shape, bool),
        stuck=jnp.zeros(shape[2], bool),
        found=jnp.bool_(False),
        settled=jnp.bool_(False),
    )
    return jax.lax.while_loop(
        lambda s: risk & ~s.found & ~s.settled & (s.step < horizon), advance, start
    )
