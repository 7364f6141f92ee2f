"""Confidence widths for the mean of bounded samples."""

from typing import Protocol

import equinox as eqx
import jax.numpy as jnp
from jax import Array


class Evidence(eqx.Module):
    """What a width may depend on. The fields broadcast against each other.

    Attributes:
        visits: the number of samples, as floats. A width's value at 0 is not used.
        variance: their variance, with divisor `visits`.
        span: the length of the interval that holds every sample.
        delta: the chance with which this one width may fail.
    """

    visits: Array
    variance: Array
    span: Array
    delta: Array


class Width(Protocol):
    """How far a sample mean may be from the true mean."""

    def __call__(self, evidence: Evidence) -> Array: ...


def hoeffding(evidence: Evidence) -> Array:
    """`span * sqrt(ln(2 / delta) / 2n)`."""
    log_term = jnp.log(2 / evidence.delta)
    return evidence.span * jnp.sqrt(log_term / (2 * jnp.maximum(evidence.visits, 1)))
