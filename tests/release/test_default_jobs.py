"""The main jobs as users run them, in float32 with XLA's default flags, against float64 loops.

`conftest.py` changes both for the whole process, so the jobs run in another.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import hrljax as hj
from tests import oracles
from tests.offline import loops
from tests.online import reference
from tests.release import default_jobs as jobs

# Some tens of float32 roundings of returns that lie within a few units of 0.
CLOSE = {"rtol": 0, "atol": 2e-5}


def assert_close_in_float32(found, expected):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, **CLOSE)


def replicate(results, index):
    return jax.tree.map(lambda field: field[index], results)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path = tmp_path_factory.mktemp("jobs") / "results.pickle"
    changed = ("XLA_FLAGS", "JAX_ENABLE_X64", "JAX_DISABLE_MOST_OPTIMIZATIONS")
    environment = {name: value for name, value in os.environ.items() if name not in changed}
    command = [sys.executable, "-m", jobs.__name__, str(path)]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True)
    found = pickle.loads(path.read_bytes())
    assert found["flags"] is None
    assert not found["unoptimised"]
    return found


@pytest.fixture(scope="module")
def problem():
    return jobs.learned_problem()


def true_value(problem, choice):
    return problem.initial @ oracles.values(problem, choice)[0][0]


@pytest.mark.parametrize("form", jobs.PLANNED_FORMS)
def test_solve_and_evaluate(results, form):
    best, evaluated = results[form]
    problems = jobs.planned_problems(form)
    assert_close_in_float32(best, [oracles.values(p)[0] for p in problems])
    assert_close_in_float32(evaluated, [oracles.values(p, p.choice)[0] for p in problems])


def test_simulated_returns_and_actions_follow_the_model(results, problem):
    episodes = results["offline"][0]
    returns = episodes.rewards.sum(-1, dtype=np.float64).ravel()
    error = returns.std() / np.sqrt(returns.size)
    assert abs(returns.mean() - true_value(problem, problem.choice)) < 4 * error

    chance = oracles.occupancies(problem)[2]
    step, states = np.arange(problem.mdp.horizon), episodes.states[..., :-1]
    visits = np.zeros(chance.shape)
    np.add.at(visits, (step, states, episodes.actions), ~problem.terminal[states])
    error = np.sqrt(chance * (1 - chance) / returns.size)
    assert (abs(visits / returns.size - chance) <= 4.5 * error).all()


@pytest.mark.parametrize("index", [0, jobs.BATCH // 2, jobs.BATCH - 1])
def test_pevio(results, problem, index):
    episodes, values, choice, value = replicate(results["offline"], index)
    task = hj.Task.of(problem.mdp, problem.options)
    cells = loops.by_cell(loops.option_samples(episodes))
    delta = 0.05 / problem.choice.size
    expected, q, _ = loops.pevio(problem, task, cells, "hoeffding", 0.1, delta)
    assert expected[0].max() > 1  # the penalty has not flattened the answer
    assert_close_in_float32(values, expected)
    np.testing.assert_allclose(np.where(choice, q, 0).sum(-1), expected[:-1], **CLOSE)
    assert_close_in_float32(value, true_value(problem, choice))


def test_an_online_run_learns_and_its_regret_is_exact(results, problem):
    regret, choices = results["online"]
    losses = [true_value(problem, None) - true_value(problem, choice) for choice in choices]
    assert max(losses) > 0.01
    assert_close_in_float32(regret[:, -1] - regret[:, -2], losses)
    fall = regret[:, 19] - (regret[:, -1] - regret[:, -21])  # the first 20 episodes, less the last
    assert fall.mean() > 4 * fall.std() / np.sqrt(jobs.BATCH)


def test_the_optimistic_plan(results, problem):
    episodes = replicate(results["offline"][0], 0)
    expected, _ = reference.plan(problem, episodes, "weissman", jobs.UCRL_SCALE)
    assert_close_in_float32(results["optimistic"], expected)
