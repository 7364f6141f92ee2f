"""Array helpers that every algorithm shares: products, ties, and the optional time axis."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")
Step = int | Array


def contract(subscripts: str, *operands: Array) -> Array:
    """`einsum` at full precision. By default a GPU rounds float32 products to 10 bits."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def at_step(table: Array, step: Step) -> Array:
    """Read one step of a table whose leading axis has length H, or 1 if it is stationary."""
    if len(table) == 1:
        return table[0]
    return jax.lax.dynamic_index_in_dim(table, step, keepdims=False, allow_negative_indices=False)


def per_step(prepare: Callable[..., T], *tables: Array) -> Callable[[Step], T]:
    """Turn `prepare(*tables at a step)` into a function of the step.

    Stationary tables are prepared once, here, because XLA would repeat the work in every
    iteration of a scan.
    """
    if all(len(table) == 1 for table in tables):
        prepared = prepare(*(table[0] for table in tables))
        return lambda step: prepared
    return lambda step: prepare(*(at_step(table, step) for table in tables))


def masked_max(scores: Array, available: Array, axis: int = -1) -> Array:
    """The largest available score, or 0 where nothing is available."""
    best = jnp.where(available, scores, -jnp.inf).max(axis)
    return jnp.where(available.any(axis), best, 0)


def near_best(scores: Array, available: Array, axis: int = -1) -> Array:
    """Mark the available scores that differ from the best one by no more than rounding."""
    best = jnp.where(available, scores, -jnp.inf).max(axis, keepdims=True)
    tolerance = max(4 * float(jnp.finfo(scores.dtype).eps), 1e-13)
    return available & (scores >= best - tolerance * jnp.abs(best))


def greedy(scores: Array, available: Array, axis: int = -1) -> Array:
    """The choice table that puts all its mass on the best available score.

    Ties, up to rounding, go to the lowest index. A row with nothing available is all zero.
    """
    tied = near_best(scores, available, axis)
    index = jax.lax.broadcasted_iota(jnp.int32, tied.shape, axis % tied.ndim)
    lowest = jnp.where(tied, index, tied.shape[axis]).min(axis, keepdims=True)
    return (index == lowest).astype(scores.dtype)


def is_concrete(*trees: Any) -> bool:
    """Whether every value can be read now, that is, none is being traced by JAX."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
