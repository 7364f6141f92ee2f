"""The bound from a file holds where an obvious one would not, and is worth having."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import hrljax as hj
from hrljax.analysis.certificate import over_any_starts, over_fresh_starts
from tests.logs import SMALL, simulate_frame, true_value

DATASETS = 40


def too_many(failures, trials):
    """Whether this many failures rule out a chance of 5%."""
    return binom.sf(failures - 1, trials, 0.05) < 0.001


@pytest.fixture
def fit_file(tmp_path):
    def fit_file(frame, horizon, **keywords):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return hj.fit_log(hj.read_log(tmp_path / "log.csv"), horizon, **keywords)

    return fit_file


def test_many_start_states(fit_file):
    """An expert always pays 1, but most of the 10,000 starts are never logged.

    Half of the episodes start in state 0, so that there is something to certify.
    """
    initial = np.append(0.5, np.full(10_000, 0.5 / 10_000))
    failures = missed = 0
    for seed in range(DATASETS):
        rng = np.random.default_rng(seed)
        paying = rng.integers(4, size=len(initial))
        starts = rng.permutation(np.append(rng.integers(1, 10_001, 500), [0] * 500))
        frame = pd.DataFrame({"episode": range(1000), "state": starts, "action": paying[starts]})
        fit = fit_file(frame.assign(reward=1), 1, reward_range=(0, 1), scale=0.03)
        chosen = np.zeros(len(initial), int)
        chosen[fit.table["state"].astype(int)] = fit.table["action"].astype(int)
        truth = initial @ (chosen == paying)
        assert fit.summary.behaviour_return == 1 > truth + 0.3
        assert fit.summary.lower_bound > 0.3
        failures += fit.summary.lower_bound > truth
        missed += not fit.summary.interval[0] <= truth <= fit.summary.interval[1]
    assert failures == 0
    assert not too_many(missed, DATASETS)


@pytest.mark.parametrize("luck", ["start", "move", "reward"])
def test_no_width_can_be_left_out(tmp_path, luck):
    """One fair coin decides the return, so the other widths are too small to hide a missing one."""
    count, path, found = 10_000, tmp_path / "log.csv", []
    policy = pd.DataFrame({"state": [0, 1], "action": 0})
    for seed in range(DATASETS):
        coin, sure = np.random.default_rng(seed).integers(2, size=count), np.ones(count, int)
        states = {"start": [coin, coin], "move": [sure, coin], "reward": [0 * sure, sure]}[luck]
        rows = {"t": [0 * sure, sure], "state": states, "reward": [0 * sure, coin]}
        frame = pd.DataFrame({name: np.ravel(steps, "F") for name, steps in rows.items()})
        frame.assign(action=0).to_csv(path, index=False)
        log = hj.read_log(path)
        fit = hj.fit_log(log, 2, reward_range=(0, 1), scale=0.03).summary
        # With no fresh episodes, only the average over the starts is another.
        given = hj.evaluate_log(log, policy, 2, reward_range=(0, 1)) if luck == "start" else fit
        found.append([fit.lower_bound, given.lower_bound, fit.estimate])
    *bounds, no_width = np.transpose(found)
    assert too_many(np.sum(no_width > 0.5), DATASETS)
    assert np.max(bounds) <= 0.5
    assert np.mean(bounds, 1).min() > 0.45


def test_a_rare_large_loss(fit_file):
    """The risky action pays 1, but once in 500 loses 1,000. Trusting the logged range fails."""
    worth = {"risky": 0.998 - 2, "safe": 0.5}
    declared = trusting = 0
    for seed in range(DATASETS):
        rng = np.random.default_rng(seed)
        risky = rng.permutation(400) < 200
        reward = np.where(risky, np.where(rng.random(400) < 0.002, -1000, 1), 0.5)
        frame = pd.DataFrame({"episode": range(400), "state": "start", "reward": reward})
        frame["action"] = np.where(risky, "risky", "safe")

        def fails(reward_range, frame=frame):
            fit = fit_file(frame, 1, reward_range=reward_range, scale=1e-5)
            return fit.summary.lower_bound > worth[fit.table["action"][0]]

        declared += fails((-1000, 1))
        trusting += seed < 20 and fails((reward.min(), reward.max()))
    assert declared == 0
    assert too_many(trusting, 20)


def test_a_small_problem_is_certified_to_half_its_value(fit_file):
    frame = simulate_frame(np.random.default_rng(0), *SMALL, episodes=10_000)
    fit = fit_file(frame, SMALL.horizon, reward_range=(0, 1))
    truth = true_value(fit.table, *SMALL)
    assert truth / 2 < fit.summary.lower_bound < truth
    assert not fit.summary.bound_is_floor


@pytest.mark.parametrize("bound", [over_fresh_starts, over_any_starts])
def test_the_average_over_starts_holds_and_is_close(bound):
    rng = np.random.default_rng(0)
    gains, initial = np.array([0, 2.0]), [0.3, 0.7]
    bounds = np.array([bound(gains, rng.choice(2, 400, p=initial), 0.05) for _ in range(1000)])
    assert np.mean(bounds > 1.4) <= 0.05
    assert bounds.mean() > 1.1


def test_gains_that_were_fitted_to_the_starts_need_the_wider_bound():
    starts = np.random.default_rng(0).integers(10_000, size=1000)
    gains = np.isin(np.arange(10_000), starts) * 1.0
    assert (
        over_any_starts(gains, starts, 0.05) < gains.mean() < over_fresh_starts(gains, starts, 0.05)
    )
