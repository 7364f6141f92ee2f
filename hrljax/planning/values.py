"""Optimal values, and the values of a given policy."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from hrljax.core import MDP, Options, Policy
from hrljax.core.arrays import contract, greedy
from hrljax.core.compatibility import check_options, check_policy, check_single
from hrljax.core.record import one_line
from hrljax.planning.backward import average_under, backward_pass, best_available, exact_backup


class Solution(eqx.Module):
    """A policy with its exact values.

    Attributes:
        value: the expected return from the start law.
        values: `[H + 1, S]`, V: the value when an option is about to be chosen.
        q: `[H, S, O]`, Q: the value of starting each option, `-inf` where it cannot start.
        policy: the policy that has these values.
    """

    value: Array
    values: Array
    q: Array
    policy: Policy

    def __repr__(self) -> str:
        *batch, horizon, states, options = self.q.shape
        shown = {} if batch or isinstance(self.value, jax.core.Tracer) else {"value": self.value}
        return one_line(
            self, tuple(batch), **shown, horizon=horizon, states=states, options=options
        )


def solve(mdp: MDP, options: Options | None = None) -> Solution:
    """The best policy over the options, or over primitive actions. Ties go to the lowest index.

    Example:
        >>> mdp = MDP([[[0.5, 0.5]], [[0.0, 1.0]]], [[0.0], [1.0]], 0, horizon=3)
        >>> float(solve(mdp).value)
        1.25
    """
    if options is None:
        return _solve_flat(check_single(mdp))
    return _solve(mdp, options, check_options(mdp, options))


def evaluate(mdp: MDP, policy: Policy) -> Solution:
    """The exact values of a hierarchical policy. They can be differentiated."""
    value, values, q = _evaluate(mdp, policy, check_policy(mdp, policy))
    return Solution(value, values, q, policy)


@jax.jit
def _solve_flat(mdp: MDP) -> Solution:
    return _solve(mdp, Options.primitive(mdp.allowed), jnp.zeros((), mdp.dtype))


@jax.jit
def _solve(mdp: MDP, options: Options, final: Array) -> Solution:
    backup, decide = exact_backup(mdp, options), best_available(options)
    values, q = backward_pass(backup, decide, options, mdp.terminal, mdp.horizon, final)
    policy = Policy.unchecked(options=options, choice=greedy(q, options.initiation))
    return Solution(*_report(mdp, options, values, q), policy)


@jax.jit
def _evaluate(mdp: MDP, policy: Policy, final: Array) -> tuple[Array, Array, Array]:
    options = policy.options
    backup, decide = exact_backup(mdp, options), average_under(policy.choice, options)
    values, q = backward_pass(backup, decide, options, mdp.terminal, mdp.horizon, final)
    return _report(mdp, options, values, q)


def _report(mdp: MDP, options: Options, values: Array, q: Array) -> tuple[Array, Array, Array]:
    # The last row is NaN if the input was bad, and the masks can hide that from the others.
    value = contract("s,s->", mdp.initial, values[0]) + values[-1, 0]
    return value, values, jnp.where(options.initiation, q, -jnp.inf)
