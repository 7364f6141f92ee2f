"""The estimate is the value in the logged model, and its interval covers the true value."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import hrljax as hj
from benchmarks import log_coverage
from hrljax.analysis.frequencies import Frequencies
from hrljax.analysis.problem import LogProblem
from tests.logs import SMALL, simulate_frame, true_value

POLICY = pd.DataFrame(
    [(step, state, (step + state) % 2) for step in range(SMALL.horizon) for state in range(3)],
    columns=["step", "state", "action"],
)


def test_the_pooled_estimate_is_the_value_under_the_logged_frequencies():
    frame = simulate_frame(np.random.default_rng(0), *SMALL, episodes=2000)
    counts = np.zeros(SMALL.transition.shape)
    np.add.at(counts, (frame["state"], frame["action"], frame["next_state"]), 1)
    starts = np.bincount(frame["state"][frame["step"] == 0]) / 2000
    logged = counts / counts.sum(-1, keepdims=True), SMALL.reward, starts, SMALL.horizon
    summary = hj.evaluate_log(hj.read_log(frame), POLICY, stationary=True)
    assert summary.estimate == pytest.approx(true_value(POLICY, *logged), abs=1e-12)
    assert summary.uncovered == 0


@pytest.mark.parametrize("form", ["by step", "pooled, no next state", "decisions"])
def test_the_interval_has_the_width_of_the_estimates_error(form):
    truth, trials = true_value(POLICY, *SMALL), 40
    choice = "option" if form == "decisions" else "action"
    policy, scores = hj.io.read_policy(POLICY.rename(columns={"action": choice})), []
    for seed in range(trials):
        frame = simulate_frame(np.random.default_rng(seed), *SMALL, episodes=2000)
        if "no next state" in form:
            frame = frame.drop(columns="next_state")
        if form == "decisions":
            frame = frame.rename(columns={"action": "option"}).assign(duration=1)
        summary = hj.evaluate_log(hj.read_log(frame), policy, stationary="pooled" in form)
        scores.append((summary.estimate - truth) / (summary.interval[1] - summary.estimate) * 1.96)
    # Standard normal scores, to within three standard errors.
    assert abs(np.mean(scores)) < 3 / np.sqrt(trials)
    assert abs(np.std(scores) - 1) < 3 / np.sqrt(2 * trials)


def test_a_choice_with_no_data_widens_the_interval_and_then_withholds_the_estimate():
    frame = simulate_frame(np.random.default_rng(0), *SMALL, episodes=2000)
    log, truth = hj.read_log(frame), true_value(POLICY, *SMALL)
    summary = hj.evaluate_log(log, POLICY.iloc[1:])
    assert summary.uncovered == pytest.approx(np.mean(frame["state"][frame["step"] == 0] == 0))
    assert summary.interval[0] < truth - 0.1 < truth + 0.1 < summary.interval[1]
    assert "leaves out at some step: 1." in summary.notes[0]
    summary = hj.evaluate_log(log, POLICY.iloc[2:])
    assert summary.estimate is None
    assert "never show" in summary.no_estimate_reason


@pytest.mark.parametrize(("stays", "trusted"), [(2, False), (10, True)])
def test_a_pooled_choice_that_never_moved_is_no_trap_unless_it_was_seen_often(stays, trusted):
    frame = pd.DataFrame({"s": ["a"] * stays + ["b"], "a": "x", "r": 0, "sp": "a"})
    problem = LogProblem.of(hj.read_log(frame), 3)
    everything = np.ones(stays + 1, bool)
    table = Frequencies(problem, everything, everything * 0).tables[0]
    assert table.visits[:, 0].sum() == 1 + stays * trusted


@pytest.mark.parametrize("reward_range", [None, (-1, 0)])
def test_an_experts_returns_do_not_vouch_for_a_policy_that_strays(reward_range):
    """The expert leaves at once. Staying was never logged, and costs 1 at each of the 3 steps."""
    rows = {"episode": range(300), "s": 0, "a": "leave", "r": -1, "terminated": True}
    policy = pd.DataFrame({"state": 0, "action": ["leave", "stay"], "probability": [0, 1]})
    summary = hj.evaluate_log(hj.read_log(pd.DataFrame(rows)), policy, 3, reward_range=reward_range)
    assert summary.interval[0] <= -3


def test_borrowed_next_states_do_not_narrow_the_interval():
    """A fair coin pays 1 in state 1. Half of the rows are last ones, which show no next state."""
    policy, margins = hj.io.read_policy(pd.DataFrame({"state": [0, 1], "action": 0})), []
    for seed in range(30):
        states = np.random.default_rng(seed).integers(2, size=8000)
        frame = pd.DataFrame({"episode": np.arange(8000) // 2, "s": states, "a": 0, "r": states})
        summary = hj.evaluate_log(hj.read_log(frame), policy, 2, stationary=True, start=0)
        margins.append(np.ptp(summary.interval) / 2)
    # Only 2,000 tosses were seen from state 0. Student's margin over 20 groups varies by 16%.
    assert np.mean(margins) == pytest.approx(2.09 * np.sqrt(0.25 / 2000), rel=3 * 0.16 / 30**0.5)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("decisions", [False, True])
def test_the_estimate_over_options_is_that_of_the_offline_estimator(decisions, pooled):
    rng, key = np.random.default_rng(0), jax.random.key(0)
    mdp = hj.MDP(rng.dirichlet([1] * 3, (3, 2)), rng.random((3, 2)), np.full(3, 1 / 3), 5)
    steps = 1 if decisions else 5
    options = hj.Options.clocked(
        rng.dirichlet([1] * 2, (steps, 2, 3, 2)),
        rng.random((steps, 2, 3, 2)),
        max_duration=(3, None),
    )
    played = hj.simulate(key, mdp, hj.Policy.uniform(options), 1000)
    frame = log_coverage.as_frame(played.decisions_only() if decisions else played)
    problem = LogProblem.of(hj.read_log(frame), 5, options=options, stationary=pooled)
    choice = np.pad(rng.dirichlet([1] * 2, (5, 3)), ((0, 0), (0, 2), (0, 1)))
    choice[:, 3:, 2] = 1
    policy, everything = problem.policy(choice), np.ones(1000, bool)
    expected = hj.offline.estimate(
        problem.task.with_fields(options=policy.options), problem.episodes(), policy, pool=pooled
    )
    model = Frequencies(problem, everything, np.arange(1000) % 20)
    flow = model.follow_policy(policy)
    *_, (_, values, _, _) = model.values(policy, np.zeros(5))
    assert flow.earned[0, 0] == pytest.approx(float(expected.value), abs=1e-10)
    np.testing.assert_allclose(values[:3, 0], expected.values[0, :3])

    # Counting a group half is the same as logging all the others twice.
    others = frame[frame["episode"] % 20 != 3]
    twice = pd.concat([frame, others.assign(episode=others["episode"] + 1000)])
    again = LogProblem.of(hj.read_log(twice), 5, options=options, stationary=pooled)
    doubled = Frequencies(again, np.ones(1950, bool), np.zeros(1950, int)).follow_policy(policy)
    # Pooled runs keep the weights that correct for the horizon.
    tolerance = 2e-3 if decisions and pooled else 1e-10
    assert flow.earned[0, 4] == pytest.approx(doubled.earned[0, 0], abs=tolerance)


@pytest.mark.parametrize("case", ["sticky", "uncovered share", "rare loss", "equal arms"])
def test_the_interval_covers_where_the_delta_method_does_not(case):
    """`python -m benchmarks.log_coverage` runs far more logs of these."""
    trials = 10 if case == "sticky" else 40
    covered = sum(log_coverage.trial(case, seed, 0.05)["covers"] for seed in range(trials))
    assert binom.cdf(covered, trials, 0.95) > 0.01


def test_a_small_log_gives_every_episode_a_part_in_the_estimate():
    frame = pd.DataFrame({"episode": range(105), "s": 0, "a": 0, "r": np.arange(105) ** 2})
    summary = hj.fit_log(hj.read_log(frame), 1).summary
    assert (summary.held_out, summary.estimate) == (105, pytest.approx(frame["r"].mean()))
