"""Strict settings for every test: float64, and no implicit rank promotion."""

import gc
import os
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tests.quicker  # noqa: F401

# Idle BLAS threads spin on the other workers' cores. The workers inherit this.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# One cache of compiled programs serves every worker, every child process and the next run.
SHARED = {
    "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR")
    or str(Path(__file__).parents[1] / ".pytest_cache" / "compiled"),
    "jax_persistent_cache_min_compile_time_secs": 0,
    # Lowering would copy pytest's deep stack into every operation.
    "jax_traceback_in_locations_limit": 0,
}
# The tests spend their time compiling, so LLVM is asked not to optimise, and XLA to skip passes
# that only move work about. Its older CPU emitters halve the time again, but later versions abort
# on that flag. Every core has a worker already, so compiling in parallel gains nothing.
# Set XLA_FLAGS= to test the defaults.
SKIPPED_PASSES = (
    "while-loop-invariant-code-motion,cpu-parallel-task-assigner,reshape-mover,simplify-conditional"
)
if "XLA_FLAGS" not in os.environ:
    SHARED["jax_disable_most_optimizations"] = True
    if jax.__version_info__ < (0, 11):
        os.environ["XLA_FLAGS"] = (
            "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
            f"--xla_disable_hlo_passes={SKIPPED_PASSES}"
        )
for name, value in SHARED.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)
# With no next run, storing a worker's programs costs more than it saves. Its children still share.
if os.environ.get("HRLJAX_TESTS_RUN_ONCE"):
    jax.config.update("jax_enable_compilation_cache", False)

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

# QuantEcon, an independent answer, imports numba, which still names what NumPy has removed.
if not hasattr(np, "row_stack"):
    np.row_stack, np.trapz, np.in1d = map(partial, (np.vstack, np.trapezoid, np.isin))

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Idle workers take tests from the end, so long ones and those with a long set-up go first."""
    pages = Path(__file__).parent
    items.sort(key=lambda item: item.path.parent != pages and item.path.stem != "test_processes")


def pytest_collection_finish():
    """Hypothesis starts by finding what refers to its generators, and would miss frozen objects."""
    given(st.none())(lambda _: None)()


def pytest_runtest_logfinish():
    """JAX's caches keep millions of objects, which every later collection would search again."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def float32():
    """JAX's default precision, which is what most users have."""
    with jax.enable_x64(False):
        yield


@pytest.fixture
def optimised():
    """For a test that spends longer running its programs than compiling them."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
