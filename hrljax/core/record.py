"""The base of the records that check their input, and stacking them along a new axis."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from hrljax.core.arrays import is_concrete


class Record(eqx.Module):
    """An immutable pytree whose constructor checks and normalises its arguments."""

    @classmethod
    def unchecked(cls, **fields: object) -> Self:
        """Assemble a record from fields that are already valid and in their stored layout."""
        record = object.__new__(cls)
        for field in dataclasses.fields(cls):
            object.__setattr__(record, field.name, fields[field.name])
        return record

    def with_fields(self, **changes: object) -> Self:
        """A copy with some stored fields changed. Nothing is checked."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if unknown := changes.keys() - fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        return self.unchecked(**fields | changes)


def one_line(record: object, batch: tuple[int, ...], *traits: str | bool, **sizes: object) -> str:
    """The `repr` of a record: its sizes, then the traits that apply, then any stacked axes."""
    parts = [f"{name}={size}" for name, size in sizes.items()]
    parts += [trait for trait in traits if isinstance(trait, str)]
    if batch:
        parts.append(f"stack of {'x'.join(map(str, batch))}")
    return f"{type(record).__name__}({', '.join(parts)})"


T = TypeVar("T")


def stack(items: Iterable[T]) -> T:
    """Stack records, or any pytrees of one structure, for `batched` or `jax.vmap`.

    Args:
        items: one or more pytrees whose static fields and array shapes agree.

    Returns:
        One pytree of that structure, in which each array has a new leading axis over the items.
    """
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
    return jax.device_put(np.stack(leaves))


def is_key(leaf: Any) -> bool:
    """Whether this is an array of typed random keys, which NumPy cannot hold."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
