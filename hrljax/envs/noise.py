"""The action laws of options that sometimes act at random."""

from typing import Any

import numpy as np

from hrljax.core import MDP, checks
from hrljax.core.checks import Table
from hrljax.envs.arguments import parameter


def noisy(actions: Table, num_actions: int, option_noise: Any = 0) -> Table:
    """The law that takes the given actions, or with chance `option_noise` a uniform one."""
    noise = parameter("option_noise", option_noise)
    chosen = actions[..., None] == np.arange(num_actions).reshape(*[1] * actions.ndim, -1)
    return (1 - noise) * chosen + noise / num_actions


def noisy_allowed(mdp: MDP, actions: Table, option_noise: Any) -> Table:
    """Like `noisy`, for `[S, O]` actions, with noise that keeps to the allowed actions."""
    noise = parameter("option_noise", option_noise)
    allowed = checks.as_table("allowed", mdp.allowed)
    allowed = allowed | ~allowed.any(1, keepdims=True)
    uniform = allowed / allowed.sum(1, keepdims=True)
    return (1 - noise) * noisy(actions, mdp.num_actions) + noise * uniform[:, None]
