"""Concrete input raises, naming the array, the index and the value. Traced input gives NaN."""

import re

import jax
import numpy as np
import pytest

import hrljax as hj

MOVES = np.full((3, 2, 3), 1 / 3)
PAID = np.arange(6.0).reshape(3, 2)
ACTS, STOPS = np.full((3, 2, 2), 0.5), np.full((3, 2), 0.5)
LISTS = np.zeros((3, 2, 2), int)


def changed(table, index, value):
    table = np.array(table)
    table[index] = value
    return table


def mdp(transition=MOVES, reward=PAID, initial=0, horizon=4, **keywords):
    return hj.MDP(transition, reward, initial, horizon=horizon, **keywords)


def options(policy=ACTS, termination=STOPS, **keywords):
    return hj.Options(policy, termination, **keywords)


def sparse(index, value):
    return mdp(hj.Sparse(changed(LISTS, index, value), ACTS))


VARYING = np.broadcast_to(MOVES, (4, 3, 2, 3))
ALLOWED = np.ones((3, 2), bool)
NOT_IN_2 = changed(ALLOWED, (2, 1), False)
NONE_IN_2 = changed(ALLOWED, 2, False)

CASES = {
    "transition[1, 0] (state 1, action 0) sums to 1.8": lambda: mdp(
        changed(MOVES, (1, 0), [0.9, 0.9, 0])
    ),
    "transition[2, 1, 0, 1] (step 2, state 1, action 0, next state 1) is -0.2": lambda: mdp(
        changed(VARYING, (2, 1, 0), [1.2, -0.2, 0])
    ),
    "(state 0, action 1, next state 2) is nan": lambda: mdp(changed(MOVES, (0, 1, 2), np.nan)),
    "(state 2, action 1) sums to 0": lambda: mdp(changed(MOVES, (2, 1), 0)),
    "transition has shape (2, 3, 3)": lambda: mdp(MOVES.swapaxes(0, 1)),
    "transition has shape (4, 3, 2, 3), but needs the axes [step=5": lambda: mdp(
        VARYING, horizon=5
    ),
    "transition must be a rectangular array": lambda: mdp([[[1.0]], [[0.5, 0.5]]]),
    "stationary is 'false'": lambda: hj.Task(
        options(), 0, 4, reward_range=(0, 1), stationary="false"
    ),
    "transition must hold real numbers": lambda: mdp("moves"),
    "successor[1, 1, 0] (state 1, action 1, outcome 0) is 3": lambda: sparse((1, 1, 0), 3),
    "(state 0, action 0, outcome 1) is -1": lambda: sparse((0, 0, 1), -1),
    "is 4294967297": lambda: sparse((0, 0, 1), 2**32 + 1),
    "reward[2, 0] (state 2, action 0) is inf": lambda: mdp(reward=changed(PAID, (2, 0), np.inf)),
    "reward has shape (2, 3)": lambda: mdp(reward=PAID.T),
    "Bernoulli reward[1, 0] (state 1, action 0) is 2": lambda: mdp(reward=hj.Bernoulli(PAID)),
    "(state 2, action 1) can be 5, outside the reward_range (0, 4)": lambda: mdp(
        reward_range=(0, 4)
    ),
    "can be 1, outside the reward_range (0, 0.5)": lambda: mdp(
        reward=hj.Bernoulli(STOPS), reward_range=(0, 0.5)
    ),
    "return_range has the lower end 2": lambda: mdp(return_range=(2, 1)),
    "return_range[0] (end 0) is 6, which the rewards cannot": lambda: mdp(return_range=(6, 20)),
    "initial[2] (state 2) is 1, but no option": lambda: hj.Task(
        options(initiation=NONE_IN_2), 2, 4, reward_range=(0, 1)
    ),
    "(state 2, option 0, action 1) is 0.5, but that action": lambda: hj.Task(
        options(), 0, 4, reward_range=(0, 1), allowed=NOT_IN_2
    ),
    "initial is 3": lambda: mdp(initial=3),
    "initial is 0.5": lambda: mdp(initial=0.5),
    "initial sums to 3": lambda: mdp(initial=[1, 1, 1]),
    "horizon is 0": lambda: mdp(horizon=0),
    "horizon is 2.5": lambda: mdp(horizon=2.5),
    "discount is 1.1": lambda: mdp(discount=1.1),
    "allowed[2] (state 2) has no action": lambda: mdp(allowed=NONE_IN_2),
    "terminal[2] (state 2) is 2, not True or False": lambda: mdp(terminal=[0, 1, 2]),
    "policy[1, 0] (state 1, option 0) sums to 0.7": lambda: options(changed(ACTS, (1, 0, 0), 0.2)),
    "termination[0, 1] (state 0, option 1) is 1.5": lambda: options(
        termination=changed(STOPS, (0, 1), 1.5)
    ),
    "(clock 1, state 2, option 0) is -1": lambda: hj.Options.clocked(
        [ACTS] * 2, changed([STOPS] * 2, (1, 2, 0), -1)
    ),
    "policy has 2 clocks, but termination has 3": lambda: hj.Options.clocked(
        [ACTS] * 2, [STOPS] * 3
    ),
    "different numbers of steps": lambda: options([ACTS] * 2, [STOPS] * 3),
    "max_duration of option 1 is 0": lambda: options(max_duration=[None, 0]),
    "max_duration has 3 entries": lambda: options(max_duration=[1, 2, 3]),
    "choice[0] (state 0) sums to 2": lambda: hj.Policy(options(), np.ones((3, 2))),
    "choice[2, 1] (state 2, option 1) is 0.5, but the option's initiation": lambda: hj.Policy(
        options(initiation=NOT_IN_2), STOPS
    ),
    "options have 2 states and 2 actions, but the model has 3": lambda: hj.solve(
        mdp(), options(ACTS[:2], STOPS[:2])
    ),
    "termination has 3 steps, but the horizon is 4": lambda: hj.solve(
        mdp(), options(termination=[STOPS] * 3)
    ),
    "choice has 3 steps, but the horizon is 4": lambda: hj.evaluate(
        mdp(), hj.Policy(options(), [STOPS] * 3)
    ),
    "option 0 can take action 1 in state 2": lambda: hj.solve(mdp(allowed=NOT_IN_2), options()),
    "every option in state 2 at step 1": lambda: hj.solve(mdp(), options(initiation=NONE_IN_2)),
    "every option in state 2 at step 0": lambda: hj.Task.of(
        mdp(initial=2), options(initiation=NONE_IN_2)
    ),
    "is a stack": lambda: hj.solve(hj.stack([mdp()] * 2)),
    "policy must be a Policy, not Options": lambda: hj.evaluate(mdp(), options()),
    "durations is 0": lambda: hj.option_model(mdp(), options(), durations=0),
    "needs 288.0 TB of memory": lambda: hj.option_model(mdp(horizon=10**6), options()),
    "Simulating 1,000,000,000,000 episodes": lambda: hj.simulate(
        jax.random.key(0), mdp(), hj.Policy.uniform(options()), 10**12
    ),
    "episodes is -1": lambda: hj.simulate(
        jax.random.key(0), mdp(), hj.Policy.uniform(options()), -1
    ),
}


@pytest.mark.parametrize("message", CASES)
def test_the_error_names_the_place_and_the_cause(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        CASES[message]()


def test_a_state_without_options_is_fine_if_no_option_can_stop_there():
    passing = options(termination=changed(STOPS, 2, 0), initiation=NONE_IN_2)
    best = hj.solve(mdp(), passing)
    assert best.value > 0
    assert not best.values[:, 2].any()
    assert not best.policy.choice[:, 2].any()
    assert np.isneginf(best.q[:, 2]).all()


def test_a_forbidden_action_is_fine_where_the_option_cannot_be_running():
    policy = changed(ACTS, (2, 0), [1, 0])
    avoiding = options(policy, changed(STOPS, (2, 1), 1), initiation=NOT_IN_2)
    assert hj.solve(mdp(allowed=NOT_IN_2), avoiding).value > 0


def test_traced_faults_become_nan():
    def results(transition, initiation, allowed):
        model = mdp(transition, allowed=allowed)
        policy = hj.Policy.uniform(options(initiation=initiation))
        rewards = hj.simulate(jax.random.key(0), model, policy, 2).rewards
        return hj.solve(model, policy.options).value, rewards.sum()

    cases = hj.stack(
        [
            (MOVES, ALLOWED, ALLOWED),
            (changed(MOVES, (1, 0), 0.6), ALLOWED, ALLOWED),
            (MOVES, NONE_IN_2, ALLOWED),
            (MOVES, ALLOWED, NOT_IN_2),
        ]
    )
    for result in jax.jit(jax.vmap(results))(*cases):
        assert np.isnan(result).tolist() == [False, True, True, True]


def test_more_traced_faults_become_nan():
    @jax.jit
    def results(choice, mean, no_action, forbidding):
        coins = mdp(reward=hj.Bernoulli(mean))
        return (
            hj.evaluate(mdp(), hj.Policy(options(initiation=NOT_IN_2), choice)).value,
            hj.simulate(jax.random.key(0), coins, hj.behaviours.uniform(coins), 2).rewards.sum(),
            hj.solve(mdp(allowed=no_action)).value,
            hj.option_model(mdp(allowed=forbidding), options()).stop.sum(),
        )

    assert np.isfinite(results(changed(STOPS, 2, [1, 0]), STOPS, ALLOWED, ALLOWED)).all()
    assert np.isnan(results(STOPS, 3 * STOPS, NONE_IN_2, NOT_IN_2)).all()
