"""Compiling a loop of small steps into one native function on a CPU.

XLA's CPU runtime launches each operation of a loop's body on its own, which costs more than the
arithmetic of a step with a few thousand numbers. For the tiniest loops XLA avoids that itself, by
moving them into a call that it marks (`SmallWhileLoopHoistingPass`). We put the same mark on larger
ones. A version that ignored it would compile an ordinary call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from hrljax.core.arrays import Step, at_step

T = TypeVar("T")
_ROWS_AT_ONCE = 10


def one_kernel(loop: Callable[[], T]) -> T:
    """`loop()`, as one function on one core. Loops inside it then cost next to nothing.

    It fails to compile if it holds a scatter, a sort, or a product or reduction that XLA hands to
    a library. Derivatives bring those in, so reach it through `with_cpu_form`. It must also end in
    a loop of two or more steps: any other large last operation is split over cores, which fails.
    """
    return set_xla_metadata(jax.jit(loop)(), xla_cpu_small_call="true", inlineable="false")


def with_cpu_form(plain: Callable[..., T], on_cpu: Callable[..., T]) -> Callable[..., T]:
    """`plain`, which is computed by `on_cpu` on a CPU unless it is being differentiated."""

    @eqx.filter_custom_jvp
    def either(*args: Any) -> T:
        return jax.lax.platform_dependent(*args, cpu=on_cpu, default=plain)

    either.def_jvp(lambda args, tangents: eqx.filter_jvp(plain, args, tangents))
    return either


def sum_of_rows(weights: Array, rows: Array, first: Step = 0) -> Array:
    """`sum_x weights[..., x, None] * rows[first + x]`, as a loop that suits only `one_kernel`.

    Unlike a matrix product, it reads the rows where they lie, with no copy of their slice.
    """
    weights = jnp.moveaxis(weights, -1, 0)[..., None]
    shape = jnp.broadcast_shapes(weights.shape[1:], rows.shape[1:])

    def add_row(x: Array, total: Array) -> Array:
        return total + at_step(weights, x) * jnp.broadcast_to(at_step(rows, first + x), shape)

    # Rows that are read once come from main memory, which is fastest strictly in order.
    together = _ROWS_AT_ONCE if len(rows) == len(weights) else 1
    nothing = jnp.zeros(shape, jnp.result_type(weights, rows))
    return jax.lax.fori_loop(np.int32(0), np.int32(len(weights)), add_row, nothing, unroll=together)
