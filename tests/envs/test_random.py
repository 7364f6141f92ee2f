import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import hrljax as hj


def many(build, **arguments):
    draw = jax.vmap(lambda key: build(key, 5, 2, 3, **arguments))
    return jax.device_get(jax.jit(draw)(jax.random.split(jax.random.key(0), 300)))


@pytest.mark.parametrize("concentration", [None, 0.3])
def test_dense_rows_are_dirichlet(concentration):
    mdps, options = many(hj.envs.random_dense, concentration=concentration, mean_duration=5)
    alpha = concentration or 1
    first = mdps.transition.probability[..., 0].ravel()
    assert stats.kstest(first, stats.beta(alpha, 4 * alpha).cdf).pvalue > 1e-3
    assert stats.kstest(mdps.reward.mean.ravel(), "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(first, mdps.reward.mean.ravel())[0, 1]) < 4 / np.sqrt(first.size)
    assert np.allclose(options.termination, 1 / 5)


def test_garnet_successors_are_a_uniform_subset():
    mdps, _ = many(hj.envs.random_garnet, stationary=False, bernoulli=True)
    assert mdps.transition.successor.shape == (300, 3, 5, 2, 3)
    assert isinstance(mdps.reward, hj.Bernoulli)
    rows = np.sort(mdps.transition.successor.reshape(-1, 3))
    subsets, counts = np.unique(rows, axis=0, return_counts=True)
    assert list(map(tuple, subsets)) == list(itertools.combinations(range(5), 3))
    assert stats.chisquare(counts).pvalue > 1e-3


def test_a_traced_draw_equals_a_concrete_one():
    def build(key, duration):
        return hj.envs.random_garnet(key, 12, mean_duration=duration, branching=10)

    arguments = jax.random.key(3), 2.5
    traced, concrete = jax.jit(build)(*arguments), build(*arguments)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-15), traced, concrete)


def test_bad_sizes_are_refused():
    key = jax.random.key(0)
    with pytest.raises(ValueError, match="branching is 11, but there are only 10 states"):
        hj.envs.random_garnet(key, branching=11)
    with pytest.raises(ValueError, match=r"needs .*B of memory"):
        hj.envs.random_dense(key, states=10**6)
    with pytest.raises(ValueError, match=r"mean_duration is 0\.5"):
        hj.envs.random_garnet(key, 12, mean_duration=0.5, branching=10)
