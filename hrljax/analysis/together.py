"""Running independent parts of an analysis at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from hrljax.core.memory import default_device


def together(*jobs: Callable[[], Any]) -> list[Any]:
    """The jobs' results. NumPy and the compiler release the GIL, so threads overlap well."""
    device = default_device()

    def run(job: Callable[[], Any]) -> Any:
        with jax.enable_x64(True), jax.default_device(device):  # JAX's settings are per thread
            return job()

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, jobs))
