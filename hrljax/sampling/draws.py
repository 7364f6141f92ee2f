"""Random bits and inverse-CDF sampling, written so that XLA fuses them into a simulation step."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core.platforms import by_platform
from hrljax.core.transitions import entry, flat_index

# A draw is a uniform integer below this. One spare bit lets a threshold say "never".
DRAW_RANGE = 2**31
_SHORT_ROW = 8
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


@jax.jit(inline=True)  # so that its 120 operations are traced once for a shape
def threefry(seed: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds: JAX's own generator, as plain array operations.

    On a CPU JAX runs the rounds as a loop that nothing fuses with, which is several times slower.

    Args:
        seed: two uint32 words.
        first, second: the uint32 halves of the counter.
    """
    keys = (seed[0], seed[1], seed[0] ^ seed[1] ^ np.uint32(0x1BD11BDA))
    x, y = first + keys[0], second + keys[1]
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            x = x + y
            y = ((y << np.uint32(bits)) | (y >> np.uint32(32 - bits))) ^ x
        x = x + keys[(group + 1) % 3]
        y = y + (keys[(group + 2) % 3] + np.uint32(group + 1))
    return x, y


def draws(seed: Array, episodes: Array, steps: Array, count: int) -> tuple[Array, ...]:
    """`count` tables of independent draws, `[*steps, episodes]`, from uint32 numbers of both."""
    blocks = (count + 1) // 2
    words: list[Array] = []
    for block in range(blocks):
        # The high bit keeps these apart from the draws of a random problem with the same key.
        counter = steps[..., None] * np.uint32(blocks) + np.uint32(2**31 + block)
        words += threefry(seed, jnp.expand_dims(episodes, range(steps.ndim)), counter)
    return tuple(word >> np.uint32(1) for word in words[:count])


def threshold(chance: Array) -> Array:
    """The number that a draw is below with the given chance. 0 and 1 are exact."""
    return jnp.round(chance * float(DRAW_RANGE)).astype(np.uint32)


@jax.jit(inline=True)
def thresholds(probability: Array) -> Array:
    """The cumulative thresholds of each row, for `pick`.

    However the sums round, an outcome with probability 0 gets an empty interval and the last
    possible outcome ends at exactly `DRAW_RANGE`.
    """
    axis = probability.ndim - 1
    ends = jax.lax.cummax(jnp.where(probability > 0, jnp.cumsum(probability, axis), 0), axis)
    total = ends[..., -1:]
    return threshold(jnp.where(ends < total, ends / total, 1))


def pick(table: Array, draw: Array, *row: Array) -> Array:
    """The outcome of each draw in its row of a table of thresholds."""

    def passed(outcome: Array) -> Array:
        return draw >= entry(table, *row, outcome)

    return count_leading(passed, table.shape[-1], draw.shape, unroll=bool(row))


def pick_by_rows(table: Array, draw: Array, *row: Array) -> Array:
    """`pick`, by one gather of each short row on a GPU, which stores what lies between gathers."""

    def whole_rows() -> Array:
        rows = table.reshape(-1, table.shape[-1]).at[flat_index(table.shape[:-1], *row)]
        ends = jnp.unstack(rows.get(mode="promise_in_bounds", wrap_negative_indices=False), axis=-1)
        return sum(((draw >= end).astype(np.int32) for end in ends[:-1]), jnp.zeros_like(row[0]))

    bisect = functools.partial(pick, table, draw, *row)
    return bisect() if table.shape[-1] > _SHORT_ROW else by_platform(cpu=bisect, gpu=whole_rows)


def count_leading(
    holds: Callable[[Array], Array], length: int, shape: tuple[int, ...], *, unroll: bool = False
) -> Array:
    """Bisect for the first position at which `holds` fails, as it must at the last and later.

    Unrolling suits a search inside another loop. Elsewhere a loop compiles sooner, and keeps XLA
    from computing what `holds` reads again for every probe.
    """
    bits = (length - 1).bit_length()

    def probe(done: Array | int, count: Array) -> Array:
        position = jnp.minimum(count + (np.int32(1) << bits - 1 - done) - 1, length - 1)
        return jnp.where(holds(position), position + 1, count).astype(np.int32)

    count = jnp.zeros(shape, np.int32)
    if unroll:
        return functools.reduce(lambda count, done: probe(done, count), range(bits), count)
    return jax.lax.fori_loop(np.int32(0), np.int32(bits), probe, count)
