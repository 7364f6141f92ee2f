import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compilation():
    """These programs are large and run briefly, so optimising them would take most of the time."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
