import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hrljax as hj
from hrljax.planning.reach import reach_superset, reachable, sum_over_reach
from tests import oracles
from tests.problems import FORMS, random_problem


def sums_by_loops(problem, weights):
    """Eq. 30: X^t is where T-bar times the option's policy is positive."""
    _, survive, _ = oracles.kernels(problem)
    sums = np.zeros(survive.shape[:-1])
    for h, s, o, d in np.ndindex(sums.shape):
        if h + d < len(weights) and not problem.terminal[s]:
            running = survive[h, s, o, d - 1] if d else np.eye(len(problem.terminal))[s]
            pairs = running[:, None] * problem.pi[h + d, d, :, o] > 0
            sums[h, s, o, d] = weights[h + d][pairs].sum()
    return sums


@pytest.mark.parametrize("form", ["dense-clocked", "sparse-varying-clocked", "one-step"])
def test_sums_follow_the_survival_kernel_and_stay_within_the_superset(form):
    problem = random_problem(1, **FORMS[form])
    weights = np.random.default_rng(0).random(problem.reward.shape)
    sums = np.asarray(
        sum_over_reach(reachable(problem.mdp, problem.options), problem.options, weights)
    )
    expected = sums_by_loops(problem, weights)
    assert_allclose(sums, expected[..., : sums.shape[-1]])
    assert not expected[..., sums.shape[-1] :].any()

    superset = reach_superset(problem.options, problem.terminal, 6)
    larger = np.asarray(sum_over_reach(superset, problem.options, weights))
    assert_allclose(larger[..., 0], sums[..., 0])
    assert (larger >= sums - 1e-12).all()


def test_a_path_too_unlikely_for_a_float_is_still_reachable():
    stay, move = np.eye(4), np.eye(4)[[1, 2, 3, 3]]
    mdp = hj.MDP((stay + 1e-200 * move)[:, None], np.zeros((4, 1)), 0, horizon=4)
    reach = reachable(mdp, hj.Options(np.ones((4, 1, 1)), np.zeros((4, 1))))
    assert_array_equal(np.asarray(reach)[0, 0, 0], np.tri(4, dtype=bool))
