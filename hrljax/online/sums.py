"""Sums that stay accurate in float32 over any number of terms."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from hrljax.core.arrays import computed_once
from hrljax.online.tables import from_rows, has_few_columns, in_rows, with_in_rows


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

    def plus_in_rows(self, place: Array, amount: Array) -> "Sum":
        """Add `in_rows(shape, amount, place)`."""
        if len(amount) > len(self.total) or not has_few_columns(self.total):
            return self.plus(in_rows(self.total.shape, amount, place))
        # Only the entries that change are worked on, so that both tables are updated in place.
        old = jax.tree.map(lambda table: computed_once(from_rows(table, place)), self)
        new = jax.tree.map(computed_once, old.plus(amount))
        return jax.tree.map(lambda table, entries: with_in_rows(table, entries, place), self, new)

    def plus_at(self, place: tuple[Array, ...], amount: Array) -> "Sum":
        """Add to some entries, which must be distinct. Places out of range are ignored."""
        old = Sum(self.total.at[place].get(mode="clip"), self.lost.at[place].get(mode="clip"))
        new = old.plus(amount)
        return Sum(
            self.total.at[place].set(new.total, mode="drop"),
            self.lost.at[place].set(new.lost, mode="drop"),
        )
