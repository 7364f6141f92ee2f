"""Strict settings for every test: float64, and no implicit rank promotion."""

import gc
import os
import threading
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from jax._src.interpreters import mlir
from jax.extend.mlir import ir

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
# The tests spend their time compiling, so LLVM is asked not to optimise. XLA's older CPU emitters
# halve the time again, but later versions abort on that flag. Every core has a worker already, so
# compiling in parallel gains nothing. Set XLA_FLAGS= to test the defaults.
if "XLA_FLAGS" not in os.environ:
    SHARED["jax_disable_most_optimizations"] = True
    if jax.__version_info__ < (0, 11):
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ["XLA_FLAGS"] = flags
for name, value in SHARED.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)

# JAX makes an MLIR context for each program and keeps it, and each that is alive slows the next.
# So a thread reuses one, except in a nested lowering, which would inherit its insertion point.
new_context = mlir.make_ir_context
context_of = cache(lambda thread: new_context())
mlir.make_ir_context = lambda: (
    new_context() if ir.Context.current else context_of(threading.get_ident())
)

# Tracing leaves millions of lasting objects, which Python would search again and again for cycles.
gc.set_threshold(200_000, 50, 1000)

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
