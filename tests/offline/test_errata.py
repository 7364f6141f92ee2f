"""Where the learners depart from Hu and Leung as printed, a number shows why."""

import numpy as np
import pytest

import hrljax as hj
from hrljax.offline import PEVIO, ActionPEVIO
from tests.offline.logs import KEY, case

# One state, and one option that earns 1 a step and never stops.
TASK = hj.Task(hj.Options([[[1.0]]], [[0.0]]), 0, 4, reward_range=(0, 1))
ZEROS = np.zeros((2, 5), int)
EPISODES = hj.Episodes(ZEROS, ZEROS[:, 1:], np.ones((2, 4)), ZEROS[:, 1:], [[1, 0, 0, 0]] * 2)


def test_subroutine_2_must_count_a_sample_at_its_own_duration_only():
    _, task, episodes = case()
    states, first = np.asarray(episodes.states), np.asarray(episodes.option_ids)[:, 0]
    option = np.bincount(first[states[:, 0] == 0]).argmax()
    chosen = states[(states[:, 0] == 0) & (first == option)]
    # As printed, line 5 asks only that the episode be in that state after that many steps.
    printed = (chosen[:, 1:, None] == np.arange(task.num_states)).mean(0)
    assert printed.sum() == pytest.approx(task.horizon)
    model = PEVIO.paper().option_model(task, episodes, KEY)
    assert np.asarray(model.stop)[0, 0, option].sum() == pytest.approx(1)


def test_subroutine_2_works_with_fewer_episodes_than_folds_and_warns():
    with pytest.warns(UserWarning, match="2 episodes are too few for 4 folds"):
        fit = PEVIO(0, "fold").fit(TASK, EPISODES, KEY)
    assert fit.visits.ravel().tolist() == [1, 0, 0, 0]
    assert fit.value == 4


def test_subroutine_3_needs_its_utility_worked_out_backwards():
    printed = np.zeros(5)
    for step in range(4):
        printed[step] = 1 + printed[step + 1]
    assert printed[0] == 1
    assert ActionPEVIO("paper", scale=0).fit(TASK, EPISODES).value == 4


def test_a_start_law_taken_from_the_fitted_episodes_voids_the_certificate():
    rng, states = np.random.default_rng(0), 10_000
    paying, starts = rng.integers(4, size=states), rng.integers(states, size=1000)
    options = hj.Options.primitive(np.ones((states, 4), bool))
    task = hj.Task(options, np.full(states, 1 / states), 1, reward_range=(0, 1), fixed_rewards=True)
    episodes = hj.Episodes(np.stack([starts] * 2, 1), paying[starts, None], np.ones((1000, 1)))
    fit = ActionPEVIO().fit(task, episodes)
    truth = np.asarray(fit.policy.choice)[0, np.arange(states), paying].mean()
    own_starts = np.asarray(fit.values)[0, starts].mean() - np.sqrt(np.log(1 / 0.025) / 2000)
    assert own_starts == pytest.approx(0.96, abs=0.005)
    assert truth == pytest.approx(0.32, abs=0.02)
    assert fit.value < truth
