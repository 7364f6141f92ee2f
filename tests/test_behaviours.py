import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hrljax import behaviours, stack
from tests import oracles
from tests.problems import random_problem

PROBLEM = random_problem(0)


@jax.jit
def choices(mdp, options, temperature=0.5):
    policies = (
        behaviours.uniform(mdp, options),
        behaviours.epsilon_optimal(mdp, options, 0.3),
        behaviours.softmax(mdp, options, temperature),
        behaviours.always(mdp, options, 1),
    )
    return [policy.choice for policy in policies]


def action_values():
    q, values = np.zeros((6, 5, 2)), np.zeros(5)
    for h in reversed(range(6)):
        q[h] = PROBLEM.reward[h] + PROBLEM.transition[h] @ values
        q[h][~np.asarray(PROBLEM.mdp.allowed)] = -np.inf
        values = q[h].max(1)
    return q


@pytest.mark.parametrize("flat", [False, True])
def test_behaviours_over_options_and_over_actions(flat):
    options, q = (None, action_values()) if flat else (PROBLEM.options, oracles.values(PROBLEM)[1])
    available, best = np.isfinite(q), np.eye(q.shape[-1])[q.argmax(-1)]
    even = available / available.sum(-1, keepdims=True)
    soft = np.exp(q / 0.5) / np.exp(q / 0.5).sum(-1, keepdims=True)
    one = np.where(available[..., 1:2], np.eye(q.shape[-1])[1], even)
    expected = even, 0.7 * best + 0.3 * even, soft, one
    for found, table in zip(choices(PROBLEM.mdp, options, 0.5), expected, strict=True):
        assert_allclose(np.broadcast_to(found, table.shape), table, atol=1e-12)
    cold = np.asarray(choices(PROBLEM.mdp, options, 1e-300)[2])
    assert_allclose((cold * np.where(available, q, 0)).sum(-1), q.max(-1))


@pytest.mark.parametrize(
    ("behaviour", "setting"),
    [
        (behaviours.softmax, {"temperature": 0}),
        (behaviours.softmax, {"temperature": [1, 2, 3]}),
        (behaviours.epsilon_optimal, {"epsilon": 1.5}),
        (behaviours.always, {"option": 3}),
    ],
)
def test_bad_settings_are_named(behaviour, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        behaviour(PROBLEM.mdp, PROBLEM.options, **setting)


def test_a_stack_of_models_is_refused():
    with pytest.raises(ValueError, match="is a stack"):
        behaviours.uniform(stack([PROBLEM.mdp] * 2))
