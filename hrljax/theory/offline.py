"""The two bounds of Hu and Leung that have explicit constants here: Theorems 3 and 2."""

from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from hrljax.core import MDP, Policy, Task, checks
from hrljax.planning import occupancy, solve


class Penalised(Protocol):
    """What Theorem 3 reads of a fit."""

    @property
    def policy(self) -> Policy: ...
    @property
    def penalty(self) -> Array: ...
    @property
    def certified(self) -> Array: ...


class Bound(eqx.Module):
    """An upper bound, and whether it holds with chance `1 - delta`.

    Attributes:
        value: the bound.
        certified: whether it does, which is when the fit behind it is certified.
    """

    value: Array
    certified: Array


def suboptimality_bound(mdp: MDP, fit: Penalised) -> Bound:
    """Theorem 3: `sum of theta* min(2 Gamma, span)`, on the suboptimality of the fit's policy.

    It is certified only if the fit is. It needs the true model, for theta*.
    """
    options = fit.policy.options
    task = Task.of(mdp, options)
    task.check_undiscounted()
    shape = (mdp.horizon, mdp.num_states, options.num_options)
    if jnp.shape(fit.penalty) != shape:
        raise ValueError(f"the fit's penalty has shape {jnp.shape(fit.penalty)}, but needs {shape}")
    chosen = occupancy(mdp, solve(mdp, options).policy).chosen
    return Bound(weighted_penalty(task, chosen, fit.penalty), jnp.asarray(fit.certified))


@jax.jit
def weighted_penalty(task: Task, chosen: Array, penalty: Array) -> Array:
    """Theorem 3's sum, for `[H, S, O]` tables theta* and Gamma."""
    floor, ceil = task.return_limits()
    return jnp.sum(chosen * jnp.minimum(2 * penalty, (ceil - floor)[:-1, None, None]))


def hard_instance_bound(
    episodes: Any, steps: int = 5, states: int = 3, actions: int = 2, decisions: int = 3
) -> tuple[Array, Array]:
    """Theorem 2: a gap at which K episodes are too few, and a suboptimality that none avoids.

    The suboptimality is any learner's mean over the hidden actions and the data. The other
    arguments are those of `envs.hard_instance`.

    Returns:
        `tau = min(sqrt(B n S / 32 K), 2/5)`, and `epsilon = z tau / 12`.
    """
    steps, states, actions, decisions = hard_instance_sizes(steps, states, actions, decisions)
    size = checks.number("episodes", episodes, 0, float("inf"))
    gap = jnp.minimum(jnp.sqrt(steps * states * actions / (32 * size)), 0.4)
    return gap, decisions * gap / 12


def hard_instance_sizes(steps: int, states: int, actions: int, decisions: int) -> tuple[int, ...]:
    """Read n, S, B and z, and raise unless Theorem 2's family has such a member."""
    steps = checks.whole_number("steps", steps, least=2)
    states = checks.whole_number("states", states)
    actions = checks.whole_number("actions", actions, least=2)
    if (decisions := checks.whole_number("decisions", decisions)) > steps:
        raise ValueError(f"decisions is {decisions}, but must not exceed steps, which is {steps}")
    return steps, states, actions, decisions
