"""Two-phase learning."""

import numpy as np
import pytest

import hrljax as hj
from hrljax.core.subtasks import options_from
from hrljax.online import Subtask, solve_subtasks, two_phase
from tests.online.test_running import KEY, Coin


def test_a_subtask_keeps_the_dynamics_inside_and_absorbs_outside():
    rng = np.random.default_rng(0)
    transition, reward = rng.dirichlet(np.ones(4), (4, 2)), rng.random((4, 2))
    mdp = hj.MDP(transition, np.zeros((4, 2)), 0, 9, terminal=[0, 0, 1, 0])
    subtask = Subtask([1, 1, 1, 0], 3, reward=reward, exit_reward=[0, 0, 0.2, 0.7])
    values = np.zeros(4)
    for left in 1, 2, 3:
        values = np.append((reward + transition @ values).max(1)[:2], [0.2 * left, 0.7 * left])
    assert hj.solve(subtask.problem(mdp)).value == pytest.approx(values[:2].mean())


def test_two_phases_learn_the_subtasks_and_account_for_every_episode():
    mdp, subtasks = hj.envs.river(states=3, horizon=6)[0], hj.envs.river_subtasks(3, horizon=2)
    result = two_phase(KEY, mdp, subtasks, 1000)
    each = int(np.ceil((1000**2 * 2**2 * 2**2 * 2 / (4 * 4**2)) ** (1 / 3)))
    assert result.subtask_episodes == each
    assert result.options.max_duration == (2, 2, 2, 2)

    flat, best = float(hj.solve(mdp).value), float(hj.solve(mdp, result.options).value)
    assert best == pytest.approx(float(hj.solve(mdp, solve_subtasks(mdp, subtasks)).value))
    curve = np.asarray(result.flat_regret)
    np.testing.assert_allclose(curve[: 4 * each], flat * np.arange(1, 4 * each + 1))
    last = flat - float(hj.evaluate(mdp, result.policy).value)
    assert curve[-1] - curve[-2] == pytest.approx(last)
    parts = np.array([result.subtask_regret, result.bias_regret, result.learning_regret])
    np.testing.assert_allclose(parts[:2], [4 * each * flat, (1000 - 4 * each) * (flat - best)])
    assert parts.sum() == pytest.approx(curve[-1])


def test_an_option_keeps_its_course_when_its_exit_is_out_of_reach():
    mdp = hj.envs.river(states=6)[0]
    subtasks = hj.envs.river_subtasks(6, rooms=2, horizon=6)
    options = solve_subtasks(mdp, subtasks)
    rightward = np.asarray(options.policy)[0, ..., 1]
    assert rightward[:, :3, 1].all()
    assert rightward[:, 3:, 3].all()
    lowest = options_from(mdp, subtasks, [hj.solve(s.problem(mdp)).policy.choice for s in subtasks])
    assert hj.solve(mdp).value - hj.solve(mdp, options).value < 0.004
    assert hj.solve(mdp).value - hj.solve(mdp, lowest).value == pytest.approx(1.94, abs=0.005)


def test_an_invalid_policy_in_either_phase_is_an_error():
    mdp, subtasks = hj.MDP(np.ones((1, 2, 1)), [[1.0, 0.0]], 0, horizon=1), [Subtask([1], 1)] * 2
    fair, broken = Coin(np.array(0.5)), Coin(np.array(1.5))
    for first, second in (broken, fair), (fair, broken):
        with pytest.raises(ValueError, match=r"Coin\.policy gave a choice that is not"):
            two_phase(KEY, mdp, subtasks, 8, subtask_learner=first, learner=second, output="last")


def test_the_subtasks_of_four_rooms_nearly_reach_the_flat_optimum():
    mdp, subtasks = hj.envs.four_rooms()[0], hj.envs.four_rooms_subtasks()
    assert [s.region_size for s in subtasks] == [26, 26, 31, 31, 21, 21, 26, 26, 22]
    assert 26 < hj.solve(mdp, solve_subtasks(mdp, subtasks)).value <= 26.9335648
