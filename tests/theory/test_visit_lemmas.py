"""The counting lemmas in the appendix of Drappo, Metelli and Restelli."""

import numpy as np
import pytest
from scipy import stats

import hrljax as hj


def test_lemma_d_1_holds_with_the_true_variance():
    """Durations of 1, with chance 0.9, or 1,000: the case in which Lemma 6.5 fails."""
    horizon, mean, variance = 10_000, 100.9, 0.9 * 0.1 * 999**2
    bound = np.sqrt(32 * variance * horizon * np.log(2 / 0.05) / mean**3) + horizon / mean
    count = int(np.ceil(bound))  # so many runs end in time only if few of them are long
    assert 0 < stats.binom.cdf((horizon - count) // 999, count, 0.1) < 0.05


@pytest.mark.parametrize("duration", [1, 4], ids=["lemma-e-1", "lemma-e-3"])
def test_lemmas_e_1_and_e_3_hold_for_fixed_durations(duration):
    """Visits spread evenly over the cells make the sum as large as it can be."""
    states, options, episodes, decisions = 5, 2, 20_000, 24 // duration
    cells = np.random.default_rng(0).integers(states * options, size=(decisions, episodes))
    total = sum(np.sum(np.arange(1, n + 1) ** -0.5) for step in cells for n in np.bincount(step))
    bound = hj.theory.visit_sum_bound(
        episodes, cells=states * options * decisions, decisions=decisions
    )
    assert bound == pytest.approx(2 * decisions * np.sqrt(states * options * episodes))
    assert 0.95 * bound < total <= bound


def test_lemma_e_4_counts_too_few_cells():
    """One state, and two decisions: at step 0, and at a uniform one of 400 others."""
    horizon = 401
    step = np.arange(horizon)[:, None, None]
    stop = np.array([[[1, 0]]]) / (horizon - step)
    starts = np.concatenate([step == 0, step > 0], -1)
    options = hj.Options(np.ones((1, 2, 1)), stop, initiation=starts)
    mdp = hj.MDP(np.ones((1, 1, 1)), np.zeros((1, 1)), 0, horizon)
    chosen = np.asarray(hj.occupancy(mdp, hj.Policy.uniform(options)).chosen)
    assert chosen.sum() == pytest.approx(2)
    # The most lenient good set: a cell joins it once one visit to it is expected.
    outside = sum(chosen[episode * chosen < 1 - 1e-9].sum() for episode in range(1000))
    assert outside == pytest.approx(horizon)  # where S O d is 4
