import numpy as np
import pytest

import hrljax as hj
from hrljax.offline import estimate
from tests.offline import loops
from tests.offline.logs import assert_matches, case


def test_an_estimate_from_steps_is_the_value_under_the_observed_frequencies():
    problem, task, episodes = case()
    cells = loops.by_cell(loops.option_samples(episodes, flat=True))
    counts, mean = loops.action_tables(task, cells, pool=False)
    counts[2, 0, 1] = mean[2, 0, 1] = 0
    data, unseen = hj.Counts(counts, mean * counts.sum(-1)), np.arange(6.0) - 50

    def backup(assumed, paid):
        def action_value(h, s, a, arrival):
            n = counts[h, s, a].sum()
            return paid[h, s, a] + counts[h, s, a] @ arrival / n if n else assumed[h]

        return loops.recursion(problem, task, action_value, choice=problem.choice)

    found = estimate(task, data, problem.policy, unseen=unseen)
    assert_matches(found, *backup(unseen, mean))
    chance = problem.initial @ backup(np.ones(6), 0 * mean)[0][0]
    assert chance > 0.01
    assert found.uncovered == pytest.approx(chance)


def test_an_estimate_from_decisions_is_the_plain_average():
    problem, task, episodes = case()
    cells = loops.by_cell(loops.option_samples(episodes))
    values, q, _ = loops.pevio(problem, task, cells, "hoeffding", 0, 0.05, problem.choice)
    found = estimate(task, episodes.decisions_only(), problem.policy)
    assert_matches(found, values, q)
    assert found.uncovered == 0


def test_an_unseen_choice_is_guessed_from_its_state_or_else_from_the_worst_state():
    options = hj.Options.primitive(np.ones((3, 3), bool))
    task = hj.Task(options, 0, 1, reward_range=(-9, 9))
    counts = hj.SparseCounts.from_rows(task, [0, 0, 0, 1], [0, 0, 1, 0], [1, 1, 4, 5.0], [0] * 4)
    found = estimate(task, counts, hj.Policy.uniform(options))
    np.testing.assert_allclose(found.q[0], [[1, 4, 2], [5, 5, 5], [2, 2, 2]])
    assert found.uncovered == pytest.approx(1 / 3)
