"""Radii of the confidence sets of online learning, which hold for every sample size at once.

Each takes `visits` (n) as floats. Its value at 0 visits is finite, and is not to be used.
"""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def log_term(visits: ArrayLike, cells: ArrayLike, delta: ArrayLike) -> Array:
    """`L = ln(8 N / delta) + ln n + ln(n + 1)`, for N cells.

    Events of chance `7 exp(-L)`, one for each cell and each n, add up to `7 delta / 8`.
    """
    n = jnp.maximum(visits, 1.0)
    return jnp.log(8.0 * cells / delta) + jnp.log(n * (n + 1))


def hoeffding_radius(visits: ArrayLike, span: ArrayLike, log: ArrayLike) -> Array:
    """`span sqrt(L / 2n)`. A mean misses by more with chance at most `2 exp(-L)`."""
    return jnp.sqrt(log / (2 * jnp.maximum(visits, 1.0))) * span


def reward_radius(visits: ArrayLike, variance: ArrayLike, span: ArrayLike, log: ArrayLike) -> Array:
    """The smaller of the radii of Hoeffding and of Maurer and Pontil (beta_r).

    `variance` has the divisor n. At one visit only Hoeffding's applies.
    """
    return _tighter(visits, variance, span, log, 7 / 3)


def value_radius(visits: ArrayLike, variance: ArrayLike, span: ArrayLike, log: ArrayLike) -> Array:
    """The Bernstein bonus of UCBVI, or Hoeffding's where that is smaller.

    Its second term exceeds that of `reward_radius` by `span L / 2(n - 1)`, which pays for taking
    the variance of the optimistic values in place of the optimal ones.
    """
    return _tighter(visits, variance, span, log, 17 / 6)


def weissman_radius(visits: ArrayLike, outcomes: ArrayLike, log: ArrayLike) -> Array:
    """`sqrt(2 (m ln 2 + L) / n)`, an L1 radius for a law on m outcomes."""
    return jnp.sqrt(2 * (outcomes * math.log(2) + log) / jnp.maximum(visits, 1.0))


def dkw_radius(visits: ArrayLike, log: ArrayLike) -> Array:
    """`sqrt(2 L / n)`, twice the radius of Dvoretzky, Kiefer and Wolfowitz.

    The L1 ball need not hold the true law, but its best member dominates the true law of any one
    function of the outcome. That keeps optimism, with no regret bound.
    """
    return jnp.sqrt(2 * log / jnp.maximum(visits, 1.0))


def paper_reward_radius(visits: ArrayLike, variance: ArrayLike, delta: ArrayLike) -> Array:
    """Eq. 4 of Drappo, Metelli and Restelli with constant 1. It omits the range of the reward."""
    log, others = jnp.log(2 / delta), jnp.maximum(visits - 1, 1.0)
    return jnp.sqrt(2 * variance * log / others) + 7 * log / (3 * others)


def paper_transition_radius(visits: ArrayLike, states: int, delta: ArrayLike) -> Array:
    """Their Eq. 5 with constant 1. It counts the states, but not the durations."""
    n = jnp.maximum(visits, 1.0)
    return jnp.sqrt(states * jnp.log(n / delta) / n)


def _tighter(
    visits: ArrayLike, variance: ArrayLike, span: ArrayLike, log: ArrayLike, constant: float
) -> Array:
    hoeffding = hoeffding_radius(visits, span, log)
    ratio = log / jnp.maximum(visits - 1, 1.0)
    bernstein = jnp.sqrt(2 * variance * ratio) + constant * span * ratio
    return jnp.where(jnp.asarray(visits) > 1, jnp.minimum(hoeffding, bernstein), hoeffding)
