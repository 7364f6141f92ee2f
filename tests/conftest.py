"""Strict settings for every test: float64, and no implicit rank promotion."""

import os

import jax
import pytest
from hypothesis import HealthCheck, settings

# The tests spend their time compiling, so LLVM is asked not to optimise. XLA's older CPU emitters
# halve the time again, but later versions abort on that flag. Set XLA_FLAGS= to test the defaults.
flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if jax.__version_info__ < (0, 11):
    flags += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", flags)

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
