"""Theorem 2 with its constants, on the family of `envs.hard_instance`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from hrljax.core import checks


def hard_instance_bound(
    episodes: Any, steps: int = 5, states: int = 3, actions: int = 2, decisions: int = 3
) -> tuple[Array, Array]:
    """A gap at which K episodes are too few, and the suboptimality that no learner then avoids.

    The suboptimality is a mean over the hidden actions and the data. The other arguments are
    those of `envs.hard_instance`.

    Returns:
        `tau = min(sqrt(B n S / 32 K), 2/5)`, and `epsilon = z tau / 12`.
    """
    steps = checks.whole_number("steps", steps, least=2)
    cells = checks.whole_number("states", states) * checks.whole_number("actions", actions, least=2)
    if (decisions := checks.whole_number("decisions", decisions)) > steps:
        raise ValueError(f"decisions is {decisions}, but must not exceed steps, which is {steps}")
    size = checks.number("episodes", episodes, 0, float("inf"))
    gap = jnp.minimum(jnp.sqrt(steps * cells / (32 * size)), 0.4)
    return gap, decisions * gap / 12
