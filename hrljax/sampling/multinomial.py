"""Dealing large counts over outcomes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core.transitions import entry
from hrljax.sampling.binomial import any_in_batch, try_binomial

# Above this, float64 no longer holds every whole number.
LARGEST_COUNT = 2**53


@jax.jit
def multinomial(seed: Array, count: Array, weights: Array) -> Array:
    """Deal `[...]` counts over `[B, ...]` weights, to `[B, ...]`.

    A row is a chain of binomial draws, and a draw may be rejected. Each row goes down its chain at
    its own pace, so that none waits at every outcome for the unluckiest of the others. Every item
    is dealt, and never to an outcome without weight. A row with no weight deals nothing.

    Args:
        seed: two uint32 words.
        count: whole numbers, as float64.
        weights: broadcast against `count`. They need not sum to 1.
    """
    outcomes, rows = len(weights), count.size
    weights = jax.lax.stop_gradient(jnp.where(weights > 0, weights, 0).astype(np.float64))
    # Setting a weight against the later ones keeps a chance near 1 as exact as one near 0.
    later = jax.lax.cumsum(jnp.concatenate([weights[1:], 0 * weights[:1]]), reverse=True)
    signed = jnp.where(weights > later, -later, weights) / (weights + later)  # -(1 - p) above 1/2
    place = jax.lax.broadcasted_iota(np.int32, weights.shape, 0)
    # The first outcome from here on that needs a draw. The last possible one takes the rest.
    needed = jax.lax.cummin(jnp.where(abs(signed) > 0, place, outcomes - 1), reverse=True)
    signed, needed = (
        jnp.broadcast_to(table, (outcomes, *count.shape)).reshape(outcomes, rows)
        for table in (signed, needed)
    )
    row = jnp.arange(rows, dtype=np.int32)

    def unfinished(at: Array, left: Array) -> Array:
        return (at < outcomes - 1) & (left > 0)

    def attempt(carry: tuple) -> tuple:
        counter, at, left, dealt = carry
        chance = jnp.where(unfinished(at, left), entry(signed, at, row), 0)
        drawn = try_binomial(seed, counter, left, abs(chance))
        taken = jnp.where(drawn < 0, 0, jnp.where(chance < 0, left - drawn, drawn))
        following = entry(needed, jnp.minimum(at + 1, outcomes - 1), row)
        dealt = dealt.at[at, row].set(taken, unique_indices=True, mode="promise_in_bounds")
        at = jnp.where(drawn < 0, at, following)
        return counter + 2, at, left - taken, dealt

    left = jax.lax.stop_gradient(count).ravel()
    start = jnp.uint32(0), needed[0], left, jnp.zeros((outcomes, rows))
    *_, left, dealt = jax.lax.while_loop(
        lambda carry: any_in_batch(unfinished(*carry[1:3])), attempt, start
    )
    last = (weights > 0) & (later == 0)
    return jnp.where(last, left.reshape(1, *count.shape), dealt.reshape(outcomes, *count.shape))


def expected_deal(seed: Array, count: Array, weights: Array) -> Array:
    """The mean of `multinomial`."""
    weights = weights.astype(np.float64)
    total = weights.sum(0, keepdims=True)
    return count[None] * weights / jnp.where(total > 0, total, 1)
