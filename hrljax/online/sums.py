"""Sums that stay accurate in float32 over any number of terms."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array


class Sum(eqx.Module):
    """A table of sums, with what rounding has taken from each (Kahan's method)."""

    total: Array
    lost: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: Any) -> Self:
        return cls(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))

    def plus(self, amount: Array) -> "Sum":
        """Add to every entry."""
        amount = amount + self.lost
        total = self.total + amount
        return Sum(total, amount - (total - self.total))

    def plus_at(self, place: tuple[Array, ...], amount: Array) -> "Sum":
        """Add to some entries, which must be distinct. Places out of range are ignored."""
        old = Sum(self.total.at[place].get(mode="clip"), self.lost.at[place].get(mode="clip"))
        new = old.plus(amount)
        return Sum(
            self.total.at[place].set(new.total, mode="drop"),
            self.lost.at[place].set(new.lost, mode="drop"),
        )
