"""The ends of the confidence interval that the Bernoulli divergence kl gives for a mean."""

import jax.numpy as jnp
from jax import Array


def kl_lower(mean: Array, count: Array, level: Array) -> Array:
    """The least `p <= mean` with `count * kl(mean, p) <= level`, or 0 if `count` is 0."""
    seen = (mean > 0) & (count > 0)
    q = jnp.where(seen, mean, 1)
    target = jnp.minimum(level / (jnp.where(seen, count, 1) * q), 800)
    rest = jnp.maximum(1 - q, 1e-20)
    u = target + jnp.minimum(jnp.sqrt(2 * target * rest), 1)
    u = jnp.maximum(u, 1e-30)
    for _ in range(6):
        m = -jnp.expm1(-u)
        excess = u - rest / q * jnp.log1p(q * m / rest) - target
        u = jnp.maximum(u - excess * (rest + q * m) / m, 1e-30)
    return jnp.where(seen, q * jnp.exp(-u), 0)


def kl_upper(mean: Array, count: Array, level: Array) -> Array:
    """The greatest `p >= mean` with `count * kl(mean, p) <= level`, or 1 if `count` is 0."""
    return 1 - kl_lower(1 - mean, count, level)
