"""Importing this makes a process trace and lower faster. It changes no result."""

import atexit
import gc
import threading
from functools import cache
from multiprocessing.process import BaseProcess

import pytest
from jax._src import api, linear_util, pjit, util
from jax._src.interpreters import mlir, partial_eval
from jax.extend.mlir import ir
from jaxlib import _jax

# JAX would copy pytest's deep stack for every operation and array. Exceptions keep their own.
_jax.set_tracebacks_enabled(False)

# These name each operation and each leaf of an argument, for profiles and for JAX's own messages.
mlir.source_info_to_location = lambda *_: ir.Location.unknown()
linear_util._clean_keystr_arg_names = lambda _: ""

# A suite meets far more shapes than the 2,048 for which JAX remembers a trace or a result's type.
pjit._infer_params_cached = util.weakref_lru_cache(
    lambda *_: pjit.InferParamsCacheEntry(), maxsize=None
)
partial_eval._cached_abstract_eval = util.multi_weakref_lru_cache(
    lambda primitive, *types, **params: primitive.abstract_eval(*types, **params), maxsize=None
)

# It would take seconds to free thousands of programs, just before the system frees them all.
atexit.unregister(api.clean_up)

# JAX makes an MLIR context for each program and keeps it, and each that is alive slows the next.
# So a thread reuses one, except in a nested lowering, which would inherit its insertion point.
new_context = mlir.make_ir_context
context_of = cache(lambda thread: new_context())
mlir.make_ir_context = lambda: (
    new_context() if ir.Context.current else context_of(threading.get_ident())
)

# Tracing leaves millions of lasting objects, which Python would search again and again for cycles.
gc.set_threshold(200_000, 50, 1000)

# CPython keeps frames in 16 KB chunks, and maps and unmaps one whenever calls cross a chunk's end.
# A first frame of 256 KB gets a chunk of twice that, whose other half holds all the later ones.
for first in (pytest.CallInfo.from_call.__func__, threading.Thread.run, BaseProcess.run):
    first.__code__ = first.__code__.replace(co_stacksize=2**15)
