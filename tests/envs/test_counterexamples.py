import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hrljax as hj
from hrljax import theory
from hrljax.envs import coverage_example, hard_instance

N, S, B, Z, GAP = 4, 3, 3, 3, 0.2
STAYS = (1 - 1 / N) ** np.arange(N)
KEYS = jax.random.split(jax.random.key(0), 200)


def hidden_actions(mdp):
    return np.asarray(mdp.transition.probability)[..., :Z, :S, :, 1].argmax(-1)


def test_the_hard_instance_has_its_closed_forms_and_no_option_that_is_always_best():
    choice = np.random.default_rng(0).dirichlet(np.ones(B), (2 * N + 1, S + 2))

    def measure(key):
        mdp, options = hard_instance(key, N, S, B, Z, GAP)
        value = hj.evaluate(mdp, hj.Policy(options, choice)).value
        return mdp, hj.solve(mdp, options).value, value, theory.quantities(mdp, options)

    mdps, best, value, found = jax.device_get(jax.jit(jax.vmap(measure))(KEYS))
    assert_allclose(best, N / 2 + GAP * STAYS.sum())
    assert_allclose(found.decisions, STAYS[:Z].sum())
    assert_array_equal(found.decision_cells, S * Z)
    assert_allclose(found.option_concentrability, B)
    assert_array_equal(found.bias, 0)
    hidden = hidden_actions(mdps)
    right = np.take_along_axis(choice[None, :Z, :S], hidden[..., None], -1)[..., 0]
    assert_allclose(best - value, GAP / S * (1 - right).sum(-1) @ STAYS[:Z])
    shares = np.bincount(hidden.ravel()) / hidden.size
    assert_allclose(shares, 1 / B, atol=4 * np.sqrt(2 / 9 / hidden.size))


def test_erratum_the_printed_instance_is_solved_without_data():
    """As printed, option 0 is the one that plays the hidden action."""
    mdp, repaired = hard_instance(KEYS[0], N, S, B, Z, GAP)
    policy = np.array(repaired.policy[:, 0])
    policy[:Z, :S] = np.eye(B)[(hidden_actions(mdp)[..., None] + np.arange(B)) % B]
    printed = hj.Options(policy, repaired.termination[:, 0])
    blind = [hj.evaluate(mdp, hj.behaviours.always(mdp, o)).value for o in (printed, repaired)]
    assert_allclose(blind[0], N / 2 + GAP * STAYS.sum())
    assert float(blind[1]) < float(blind[0]) - GAP / 2


def test_erratum_one_step_is_enough_to_cover_the_actions_and_not_the_options():
    mdp, options = coverage_example(epsilon=0.25)
    found = theory.quantities(mdp, options, hj.behaviours.always(mdp, options, option=1))
    assert found.horizon == 1
    assert found.option_concentrability == np.inf
    assert_allclose(found.action_concentrability, 1 / (1 - 0.25))


@pytest.mark.parametrize(
    "bad", [{"steps": 1}, {"actions": 1}, {"decisions": 6}, {"gap": 0}, {"gap": 0.6}]
)
def test_settings_outside_the_family_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        hard_instance(KEYS[0], **bad)
