"""`batched`: one function over many problems, on every core or device."""

from collections.abc import Callable
from typing import Any

import equinox as eqx


def batched(
    function: Callable[..., Any],
    in_axes: Any = 0,
    *,
    memory: int | str | None = None,
    chunk: int | None = None,
) -> Callable[..., Any]:
    """What `jit(vmap(function))` returns."""
    import jax

    return eqx.filter_jit(jax.vmap(function, in_axes))
