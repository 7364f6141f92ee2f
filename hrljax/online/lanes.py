"""Control flow that stays control flow under `vmap`.

A loop or a branch whose condition differs between the members of a batch does the work of every
path, and copies all that it carries. These helpers give the whole batch one condition. Only the
order of the work may depend on them, never a result.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

T = TypeVar("T")
_SHORTEST_PREFIX = 64


def _over_batch(reduce: Callable[[Array], Array]) -> Callable[[Array], Array]:
    @jax.custom_batching.custom_vmap
    def shared(value: Array) -> Array:
        return value

    @shared.def_vmap
    def _(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
        return shared(reduce(value)), False

    return shared


# Each returns its scalar argument, or under `vmap` the greatest or the mean over the batch.
batch_max = _over_batch(jnp.max)
batch_mean = _over_batch(jnp.mean)


def on_prefix(used: Array, capacity: int, work: Callable[[int], T]) -> T:
    """`work(length)` for a static length that is at least `used`, and not much more."""
    lengths = [capacity]
    while lengths[0] > 2 * _SHORTEST_PREFIX:
        lengths.insert(0, -(-lengths[0] // 3))
    branch = jnp.sum(batch_max(used) > np.array(lengths[:-1], np.int32))
    return jax.lax.switch(branch, [partial(work, length) for length in lengths])
