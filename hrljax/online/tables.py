"""Reading and adding to tables, by comparison where they are small and by index elsewhere.

A gather or a scatter is scalar code. Comparing an index with every place does more arithmetic, but
it vectorises and fuses with its neighbours, which wins on small tables.
"""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core.transitions import entry, flat_index

_FEW_TO_READ = 32
_FEW_TO_ADD = 256


def read(table: Array, *indices: Array, row: Array | int | None = None) -> Array:
    """`table[indices]`, or `table[row][indices]` for a scalar row. All must be in range.

    An axis of length 1 is broadcast.
    """
    table = table[None] if row is None else table
    row = 0 if row is None or len(table) == 1 else row
    if table[0].size > _FEW_TO_READ:
        return entry(table, jnp.zeros_like(indices[0]) + row, *indices)
    place = flat_index(table.shape[1:], *indices)
    # A sum, because LLVM turns a choice between two entries back into a gather.
    entries = parts(table.reshape(len(table), -1), row)
    terms = (jnp.where(place == i, value, jnp.zeros_like(value)) for i, value in enumerate(entries))
    return reduce(jnp.add, terms)


def parts(table: Array, row: Array | int) -> list[Array]:
    """`list(table[row])`, each sliced from the table itself.

    XLA does not vectorise an operation that reads one dynamic slice at several places.
    """
    if len(table) == 1:
        return list(table[0])
    starts = (
        [row, *np.array([i] + [0] * (table.ndim - 2), np.int32)] for i in range(table.shape[1])
    )
    slices = (
        jax.lax.dynamic_slice(table, start, (1, 1, *table.shape[2:]), allow_negative_indices=False)
        for start in starts
    )
    return [part.reshape(table.shape[2:]) for part in slices]


def computed_once(table: Array) -> Array:
    """The same floats. XLA would work a cheap result out again at every use, but not a quotient."""
    return table / jnp.where(jnp.isnan(table), table, 1)


def has_short_rows(table: Array) -> bool:
    """Whether to add to a table with `in_rows` rather than with a scatter."""
    return math.prod(table.shape[1:]) <= _FEW_TO_ADD


def in_rows(shape: tuple[int, ...], amount: Array, *place: Array) -> Array:
    """A table of zeros, with `amount[j]` at `place[j]` in row j.

    If there are more amounts than rows, the first row is shared by the surplus.
    """
    shared, shape = len(amount) - shape[0] + 1, (len(amount), *shape[1:])

    def along_rows(column: Array) -> Array:
        return jax.lax.broadcast_in_dim(column, shape, (0,))

    table = along_rows(amount)
    for axis, index in enumerate(place, 1):
        here = along_rows(index) == jax.lax.broadcasted_iota(np.int32, shape, axis)
        table = jnp.where(here, table, 0)
    if shared == 1:
        return table
    return jnp.concatenate([table[:shared].sum(0, table.dtype, keepdims=True), table[shared:]])
