import jax
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from numpy.testing import assert_array_equal

from hrljax.sampling.draws import DRAW_RANGE, pick, threefry, thresholds


def test_threefry_gives_the_bits_of_jax():
    rng = np.random.default_rng(0)
    seed, counters = (
        rng.integers(2**32, size=2, dtype=np.uint32),
        rng.integers(2**32, size=(2, 50), dtype=np.uint32),
    )
    assert_array_equal(np.array(jax.jit(threefry)(seed, *counters)), threefry_2x32(seed, counters))


@pytest.mark.parametrize("outcomes", [1, 2, 7, 300])
def test_no_draw_picks_an_impossible_outcome(outcomes):
    rng = np.random.default_rng(0)
    weights = rng.random((200, outcomes)) * (rng.random((200, outcomes)) < 0.5)
    weights[np.arange(200), rng.integers(outcomes, size=200)] = 1
    probability = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    table = np.asarray(jax.jit(thresholds)(probability))
    edges = np.c_[np.zeros(200), table, table - 1.0].clip(0, DRAW_RANGE - 1).astype(np.uint32)
    rows = np.indices(edges.shape, np.int32)[0]
    picked = np.asarray(jax.jit(pick)(table, edges, rows))
    assert (probability[rows, picked] > 0).all()
    assert_array_equal(picked, (edges[..., None] >= table[:, None]).sum(-1))
    assert abs(np.diff(table / DRAW_RANGE, prepend=0) - probability).max() < 1e-6
