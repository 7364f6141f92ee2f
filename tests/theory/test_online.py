"""The online paper's quantities, against the option kernels in float64 loops."""

import dataclasses

import numpy as np
import pytest

import hrljax as hj
from hrljax import theory
from tests import oracles
from tests.problems import random_problem

FORM = {"clocks": 2, "limits": (4, 2, None)}
PROBLEM = random_problem(0, **FORM)
STOP, _, UTILITY = oracles.kernels(PROBLEM)
USABLE = PROBLEM.initiation & ~PROBLEM.terminal[:, None]


def later(values):
    """`T values`, as `[H, S, O]`."""
    ahead = np.pad(values, ((0, 6), (0, 0)))[np.arange(6)[:, None] + np.arange(1, 7)]
    return np.einsum("hsodx,hdx->hso", STOP, ahead)


def test_durations_and_the_most_decisions():
    law, lengths = STOP.sum(-1), np.arange(1, 7)
    problem = PROBLEM.mdp, PROBLEM.options
    assert theory.duration_scale(*problem) == pytest.approx((law @ lengths**2)[USABLE].max() ** 0.5)
    counted = np.where(np.arange(6)[:, None] + lengths == 6, 6, lengths)
    mean = np.einsum("hsod,hd->hso", law, counted)
    assert theory.least_mean_duration(*problem) == pytest.approx(mean[USABLE].min())
    values = np.zeros((7, 5))
    for h in reversed(range(6)):
        values[h] = np.where(USABLE[h], 1 + later(values)[h], 0).max(1)
    most = theory.most_decisions(*problem)
    assert most == pytest.approx(PROBLEM.initial @ values[0])
    assert most > oracles.occupancies(PROBLEM)[0].sum()


def test_the_gap_is_zero_exactly_for_optimal_options():
    flat = np.asarray(hj.solve(PROBLEM.mdp).values)
    expected = np.where(USABLE, flat[:-1, :, None] - UTILITY - later(flat), 0)
    np.testing.assert_allclose(
        theory.option_gap(PROBLEM.mdp, PROBLEM.options), expected, atol=1e-12
    )
    assert expected.max() > 0.1
    optimal = hj.Options(hj.solve(PROBLEM.mdp).policy.choice[:, :, None], np.full((5, 1), 0.3))
    np.testing.assert_allclose(theory.option_gap(PROBLEM.mdp, optimal), 0, atol=1e-12)


def test_lemma_7_1_is_an_identity_and_needs_the_last_step():
    rng, mdp = np.random.default_rng(1), PROBLEM.mdp
    masks = {"allowed": mdp.allowed, "terminal": mdp.terminal}
    other = hj.MDP(rng.dirichlet(np.ones(5), (5, 2)), rng.random((5, 2)), mdp.initial, 6, **masks)
    second = dataclasses.replace(
        PROBLEM,
        transition=np.asarray(other.transition.probability).repeat(6, 0),
        reward=np.asarray(other.mean_reward).repeat(6, 0),
    )
    values = [oracles.values(problem, PROBLEM.choice)[0][0] for problem in (PROBLEM, second)]
    difference = PROBLEM.initial @ (values[0] - values[1])
    terms = np.asarray(theory.performance_difference(mdp, other, PROBLEM.policy))
    assert terms.sum() == pytest.approx(difference, abs=1e-12)
    # The paper's indicator 1{h < H}, with steps from 1 to H, drops these.
    assert abs(terms[-1].sum()) > 0.01
    with pytest.raises(ValueError, match="start law"):
        theory.performance_difference(mdp, other.with_fields(initial=np.eye(5)[0]), PROBLEM.policy)
