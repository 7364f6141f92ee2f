"""Policies that collect data. Each takes `(mdp, options)`, with `None` for primitive actions."""

from typing import Any

from hrljax.core import MDP, Options, Policy, checks
from hrljax.planning import solve

__all__ = ["epsilon_optimal", "uniform"]


def uniform(mdp: MDP, options: Options | None = None) -> Policy:
    """Choose evenly among the options that can start."""
    return Policy.uniform(Options.primitive(mdp.allowed) if options is None else options)


def epsilon_optimal(mdp: MDP, options: Options | None = None, epsilon: Any = 0.3) -> Policy:
    """Choose the best option, except for a uniform choice with chance `epsilon`."""
    epsilon = checks.number("epsilon", epsilon, 0, 1)
    best = solve(mdp, options).policy
    choice = (1 - epsilon) * best.choice + epsilon * Policy.uniform(best.options).choice
    return best.with_fields(choice=choice.astype(mdp.dtype))
