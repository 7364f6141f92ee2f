"""Strict settings for every test: float64, and no implicit rank promotion."""

import os

import jax
import pytest
from hypothesis import HealthCheck, settings

# The tests spend their time compiling, which XLA's older CPU emitters do in about half the time.
# Later versions have dropped them, and abort on the flag. Set XLA_FLAGS= to test the default ones.
if jax.__version_info__ < (0, 11):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def float32():
    """JAX's default precision, which is what most users have."""
    with jax.enable_x64(False):
        yield
