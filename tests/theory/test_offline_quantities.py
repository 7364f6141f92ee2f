import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hrljax as hj
from hrljax import theory
from tests import oracles
from tests.problems import random_problem


def by_loops(problem):
    """The definitions, through the option kernels."""
    values, q = oracles.values(problem)
    best = dataclasses.replace(problem, choice=np.eye(3)[q.round(12).argmax(-1)])
    wanted, (seen, _, taken) = oracles.occupancies(best)[0], oracles.occupancies(problem)
    survive = oracles.kernels(problem)[1]
    c2 = 0
    for h, s, o in np.argwhere(wanted > 0):
        total = 0
        for d in range(6 - h):
            running = survive[h, s, o, d - 1] if d else np.eye(5)[s]
            total += (1 / taken[h + d][running[:, None] * problem.pi[h + d, d, :, o] > 0]).sum()
        c2 = max(c2, wanted[h, s, o] * total)

    flat, actions, state = np.zeros(5), [], problem.initial
    for h in reversed(range(6)):
        q = problem.reward[h] + problem.transition[h] @ flat
        q = np.where(np.asarray(problem.mdp.allowed), q, -np.inf)
        flat, actions = q.max(1), [q.round(12).argmax(1), *actions]
    c = 0
    for h, action in enumerate(actions):
        live = np.flatnonzero((state > 0) & ~problem.terminal)
        c = max(c, (state[live] / taken[h, live, action[live]]).max())
        state = state @ problem.transition[h, np.arange(5), action]
    return {
        "decisions": wanted.sum(),
        "decision_cells": (wanted > 0).sum(),
        "option_concentrability": (wanted[wanted > 0] / seen[wanted > 0]).max(),
        "action_concentrability": c2,
        "flat_concentrability": c,
        "bias": problem.initial @ (flat - values[0]),
        "behaviour_decisions": seen.sum(),
        "behaviour_steps": taken.sum(),
    }


def test_quantities_under_vmap_match_their_definitions():
    problems = [
        random_problem(seed, varying=True, clocks=2, limits=(4, 1, None)) for seed in range(4)
    ]
    stacks = hj.stack([(p.mdp, p.options, p.policy) for p in problems])
    found = jax.jit(jax.vmap(theory.quantities))(*stacks)
    for number, problem in enumerate(problems):
        for name, expected in by_loops(problem).items():
            assert_allclose(np.asarray(getattr(found, name))[number], expected, err_msg=name)
    assert jax.eval_shape(lambda: found.action_rate([10, 100, 1000])).shape == (4, 3)


def test_other_options_and_a_discount_are_refused():
    problem = random_problem(0)
    mdp, best = problem.mdp, problem.policy
    with pytest.raises(ValueError, match="the same options"):
        theory.option_concentrability(mdp, best, random_problem(0, limits=2).policy)
    with pytest.raises(ValueError, match="undiscounted"):
        theory.quantities(random_problem(0, discount=0.9).mdp)


def test_chances_that_underflow_are_still_counted_and_compared():
    """State 0 lasts with chance 1e-200 a step. The behaviour leaves it half of the time."""
    transition = np.array([[[1e-200, 1], [0, 1]], [[0, 1], [0, 1]]])
    mdp = hj.MDP(transition, [[1.0, 0], [0, 0]], 0, horizon=6, terminal=[False, True])
    target, behaviour = hj.behaviours.always(mdp), hj.behaviours.uniform(mdp)
    assert theory.decision_cells(mdp, target) == 6
    assert_allclose(theory.option_concentrability(mdp, target, behaviour), 2**6)
    assert_allclose(theory.action_concentrability(mdp, target, behaviour), 2**6)
    assert_allclose(theory.flat_concentrability(mdp, target, behaviour), 2**6)


def example(**changes):
    numbers = {
        "decisions": 3.0,
        "decision_cells": 12.0,
        "option_concentrability": 4.0,
        "action_concentrability": 7.0,
        "flat_concentrability": 9.0,
        "bias": 0.5,
        "behaviour_decisions": 2.5,
        "behaviour_steps": 10.0,
        "reward_span": 1.0,
    } | changes
    sizes = {"horizon": 10, "num_states": 5, "num_actions": 2, "num_options": 3}
    return theory.Quantities(**jax.tree.map(np.float64, numbers), **sizes)


def test_the_rates_are_the_papers_in_the_users_units():
    def rates(found):
        methods = found.minimax_rate, found.option_rate, found.action_rate, found.flat_rate
        return np.array([method(1e4) for method in methods])

    squares = np.array([4 * 10 * 36, 4 * 10**3 * 36, 7 * 10**3 * 5 * 36, 10**5 * 5 * 9])
    expected = np.sqrt(squares / 1e4) + np.array([0, 0, 7 * 5**5 * 2 * 3, 0])
    assert_allclose(rates(example()), expected)
    assert_allclose(rates(example(reward_span=3.0)), 3 * expected)
    assert_allclose(example().storage(100), (250, 1000))


def test_the_crossover_is_where_the_two_rates_meet():
    found = example(reward_span=2.0)
    size = found.crossover
    assert_allclose(found.option_rate(size) + found.bias, found.flat_rate(size))
    assert example(bias=0.0).crossover == np.inf
    assert example(flat_concentrability=np.inf).crossover == np.inf
    assert example(bias=0.0, option_concentrability=1e9).crossover == 0
    assert example(option_concentrability=np.inf, flat_concentrability=np.inf).crossover == 0


def test_erratum_only_the_proofs_second_term_gives_the_threshold_stated_with_theorem_5():
    threshold = 7 * 10**5 * 5**9 * 2**2 * 3**2 / 36  # C2 H^5 S^9 A^2 O^2 / (Z Zbar)
    leading = np.sqrt(7 * 10**3 * 5 * 36 / threshold)
    assert_allclose(example().action_rate(threshold) - leading, leading)
    assert 7 * 10**2 * 5 * 3 / threshold < 1e-4 * leading  # the term as printed


def test_erratum_primitive_options_need_not_fill_every_cell():
    """Proposition 1 claims Zbar = H S. A fixed start has one cell at the first step."""
    mdp = hj.MDP(np.full((5, 2, 5), 0.2), np.ones((5, 2)), 0, horizon=6)
    best = hj.solve(mdp).policy
    assert theory.decision_cells(mdp, best) == 1 + 5 * 5
    assert_allclose(theory.decisions(mdp, best), 6)


def test_errata_on_four_rooms():
    mdp, options = hj.envs.four_rooms()
    found = theory.quantities(mdp, options)
    # Assumption 2 is the weaker one only as to being finite.
    assert_allclose(found.option_concentrability, 27, rtol=1e-5)
    assert_allclose(found.action_concentrability, 2.8e8, rtol=0.01)

    # Stopping in the absorbing goal changes no value, and Z* ninefold.
    termination = np.array(options.termination[0, 0])
    termination[-1] = 1
    restless = theory.quantities(mdp, hj.Options(options.policy[0, 0], termination))
    assert_allclose(restless.bias, found.bias)
    assert_allclose(theory.option_bias(mdp, options), 26.933564761 - 25.935676465)
    assert_allclose([found.decisions, restless.decisions], [3.3, 29.3], atol=0.05)

    # Corollary 1 favours noisy options up to 1e14 episodes. Flat learning beats them all by 1e4.
    mdp, options = hj.envs.four_rooms(option_noise=0.1)
    assert theory.quantities(mdp, options).crossover > 1e14
    episodes = hj.simulate(jax.random.key(0), mdp, hj.Policy.uniform(options), 10_000)
    flat = hj.offline.PEVIO(scale=0.01).fit(hj.Task.of(mdp), episodes)
    assert hj.evaluate(mdp, flat.policy).value > hj.solve(mdp, options).value + 3
