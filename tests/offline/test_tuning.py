import jax
import numpy as np
import pytest

import hrljax as hj
from hrljax.offline import PEVIO, ActionPEVIO, Tuned
from tests.offline.logs import KEY

STATES = 100


def bandits(rare_pays, common_pays):
    """In each state, action 0 is taken often and each of the nine others seldom."""
    means = np.tile([common_pays] + [rare_pays] * 9, (STATES, 1))
    stay = hj.Sparse(np.zeros((STATES, 10, 1), int), np.ones((STATES, 10, 1)))
    mdp = hj.MDP(stay, hj.Bernoulli(means), np.full(STATES, 1 / STATES), horizon=1)
    options = hj.Options.primitive(mdp.allowed)
    behaviour = hj.Policy(options, np.tile([0.55] + [0.05] * 9, (STATES, 1)))
    return mdp, hj.Task.of(mdp), hj.simulate(KEY, mdp, behaviour, 6000)


def test_it_trusts_rare_actions_only_when_they_deserve_it_and_does_the_same_under_jit():
    tuned = Tuned(PEVIO(), scales=[0.5, 0.01])
    for pays, scale in [((0.6, 0.4), 0.01), ((0.4, 0.6), 0.5)]:
        mdp, task, episodes = bandits(*pays)
        fit = tuned.fit(task, episodes, KEY)
        assert fit.scale == scale
        assert fit.value == PEVIO(scale).fit(task, episodes).value
    assert fit.scores[1] == pytest.approx(float(hj.evaluate(mdp, fit.policy).value), abs=0.04)
    assert "the scale was chosen on these data" in fit.explain()
    traced = jax.jit(Tuned.fit)(tuned, task, episodes, KEY)
    assert traced.scale == fit.scale
    np.testing.assert_allclose(traced.scores, fit.scores)


def test_lower_stays_certified_and_can_be_tuned_on_counts():
    _, task, episodes = bandits(0.4, 0.6)
    tuned = Tuned(ActionPEVIO(), scales=[1, 2], folds=2)
    fit = tuned.fit(task, episodes, KEY)
    assert fit.certified
    halves = [jax.tree.map(lambda field, k=k: field[k::2], episodes) for k in range(2)]
    pair = [hj.SparseCounts.of(task, half) for half in halves]
    _, scores = tuned.choose(task, [pair], KEY)
    np.testing.assert_allclose(scores, 0.6, atol=0.04)
    with pytest.raises(ValueError, match="holds out episodes"):
        tuned.fit(task, pair[0], KEY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PEVIO(), [0.1, -1]), r"scales\[0\].*is -1"),
        ((PEVIO(), []), "scales has shape"),
        ((PEVIO(), None, 1), "folds is 1"),
        (("pevio",), "must be a pytree"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Tuned(*arguments)
