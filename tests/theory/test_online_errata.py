"""Each place where the online paper is corrected, shown by a number.

The loss of the last step is shown in `test_online.py`, with Lemma 7.1.
"""

import jax
import numpy as np
import pytest
from scipy import stats

import hrljax as hj
from hrljax import theory
from hrljax.confidence import radii

SIZES = {"states": 100, "options": 4, "horizon": 50}


def test_eq_4_lacks_the_range_of_the_reward():
    """A reward of 20 with chance 0.02, seen 50 times."""
    wins = np.arange(51)
    chance, mean = stats.binom.pmf(wins, 50, 0.02), 20 * wins / 50
    variance, error = mean * (20 - mean), abs(mean - 0.4)
    paper = jax.jit(radii.paper_reward_radius)(50.0, variance, 0.05)
    ours = jax.jit(radii.reward_radius)(50.0, variance, 20.0, np.log(6 / 0.05))
    assert chance[error > paper].sum() == pytest.approx(0.364, abs=1e-3)
    assert chance[error > ours].sum() < 0.05


def test_eq_5_lacks_the_durations():
    """5 states and 24 equally likely durations, seen 1,000 times."""
    counts = np.random.default_rng(0).multinomial(1000, np.full(120, 1 / 120), 4000)
    distance = abs(counts / 1000 - 1 / 120).sum(1)
    assert np.mean(distance > float(radii.paper_transition_radius(1000.0, 5, 0.05))) > 0.99
    assert np.mean(distance > float(radii.weissman_radius(1000.0, 120, np.log(20)))) < 0.05


def test_algorithm_2_must_move_mass_between_durations():
    """Half the runs stop a step later. A maximum for each duration apart cannot move them."""
    law, values = np.array([[0.5, 0], [0.5, 0]]), np.array([[2.0, 2.0], [1.0, 1.0]])
    assert hj.online.optimistic_mean(law.ravel(), values.ravel(), 0.6) == pytest.approx(1.8)
    assert law.sum(1) @ values.max(1) == 1.5


def test_lemma_6_5_is_false_for_the_realised_count():
    """Durations of 1, with chance 0.9, or 1,000. A decision is made while time remains."""
    sizes = {"horizon": 10_000, "mean": 100.9, "shortest": 1, "longest": 1000, "delta": 0.05}
    counts = np.arange(10_001)
    at_least = stats.binom.cdf((9999 - counts) // 999, counts, 0.1)  # of counts + 1 decisions

    def exceeds(bound):
        return at_least[int(bound)]

    paper = theory.paper_decision_bound(**sizes)
    assert exceeds(paper) == pytest.approx(0.139, abs=0.001)
    assert exceeds(paper + 1) > 0.13  # even if the option that is cut short is not counted
    valid = theory.decision_bound(**sizes)
    assert exceeds(valid.realised) < 0.05
    assert at_least.sum() <= valid.expected


def test_lemma_6_5_misses_the_option_that_is_cut_short():
    sizes = {"horizon": 10, "mean": 4, "shortest": 4, "longest": 4}
    assert theory.paper_decision_bound(**sizes) == 2.5
    assert theory.decision_bound(**sizes).realised == 3


def test_lemma_7_2_counts_too_few_cells():
    """One state and option, and two decisions: at step 0, and at a uniform one of 400 others."""
    episodes = 40_000
    visits = np.bincount(np.random.default_rng(0).integers(400, size=episodes))
    total = sum(np.sum(np.arange(1, n + 1) ** -0.5) for n in [episodes, *visits])
    assert total > 9 * theory.visit_sum_bound(episodes, cells=2, decisions=2)
    assert total <= theory.visit_sum_bound(episodes, cells=401, decisions=2)


def test_corollary_6_6_has_root_s_times_h():
    """With steps of 1 it must give the flat rate, which the printed `sqrt(S H)` undercuts."""
    flat = theory.flat_ucrl_rate(1e4, states=100, actions=4, horizon=50)
    assert theory.fixed_duration_rate(1e4, **SIZES, duration=1) / flat == pytest.approx(1.002)
    printed = 50 * np.sqrt(100 * 4 * 1e4) * (1 + np.sqrt(100 * 50))
    assert printed / flat < 0.15
    longer = theory.fixed_duration_rate(1e4, **SIZES, duration=8)
    assert longer == pytest.approx(2000 * 7 * (8 + 500))


@pytest.mark.parametrize(("charge", "power"), [("paper", 16), ("regret", 10)])
def test_eq_6_has_the_exponent_8_thirds_and_theorem_6_2_undercharges(charge, power):
    small = {"subtask_states": 20, "subtask_actions": 2, "subtask_horizon": 10}
    sizes = SIZES | {"actions": 10, "share": 0.2, "charge": charge}
    rate = theory.two_phase_rate(1e6, **SIZES, **small, charge=charge)
    first_term = rate - 50**2 * 100 / 10 * np.sqrt(4e6)
    assert first_term == pytest.approx(
        1e4 * (1e5 * 400 * 2 * 4) ** (1 / 3) * (5 if power == 10 else 1)
    )
    ratio = first_term / theory.flat_ucrl_rate(1e6, states=100, actions=10, horizon=50)
    assert theory.two_phase_ratio(1e6, **sizes) == pytest.approx(ratio)
    printed = 1e6 ** (1 / 6) * 0.2 ** (3 / 8) * 4 ** (1 / 3) / (5000 ** (1 / 3) * 10 ** (1 / 6))
    assert printed > 7 * ratio
    assert theory.two_phase_crossover(**sizes) == pytest.approx(5000**2 * 10 / (0.2**power * 16))


def test_the_subtask_budget_is_cut_where_the_formula_overspends():
    sizes = {"options": 4, "subtask_states": 3, "subtask_actions": 2, "subtask_horizon": 6}
    assert theory.subtask_budget(20_000, **sizes) == 1594
    assert 4 * (100**2 * 18**2 * 2 / 64) ** (1 / 3) > 100
    assert theory.subtask_budget(100, **sizes) == 12
    with pytest.raises(ValueError, match="duration is 0"):
        theory.fixed_duration_rate(10, **SIZES, duration=0)
