"""Joining records along a new leading axis."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from hrljax.core.arrays import is_concrete

T = TypeVar("T")


def stack(items: Iterable[T]) -> T:
    """Stack records, or any pytrees of one structure, for `batched` or `jax.vmap`."""
    items = list(items)
    if not items:
        raise ValueError("there is nothing to stack")
    paths, structure = jax.tree.flatten_with_path(items[0])
    rows = []
    for position, item in enumerate(items):
        leaves, item_structure = jax.tree.flatten(item)
        if item_structure != structure:  # type: ignore[operator]
            raise ValueError(
                f"item {position} is {item}, but item 0 is {items[0]}: a stack needs one form of "
                "transition and reward, one horizon and one max_duration"
            )
        for (path, first), leaf in zip(paths, leaves, strict=True):
            if np.shape(leaf) != np.shape(first):
                raise ValueError(
                    f"item {position} has {jax.tree_util.keystr(path).lstrip('.') or 'an array'} "
                    f"of shape {np.shape(leaf)}, but item 0 has {np.shape(first)}"
                )
        rows.append(leaves)
    return jax.tree.unflatten(structure, map(_stack_leaves, zip(*rows, strict=True)))


def _stack_leaves(leaves: tuple[Any, ...]) -> jax.Array:
    if not is_concrete(leaves) or is_key(leaves[0]):
        return jnp.stack(leaves)
    # JAX would compile a program with one argument for each item.
    return jnp.asarray(np.stack(leaves))


def is_key(leaf: Any) -> bool:
    """Whether this is an array of typed random keys, which NumPy cannot hold."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
