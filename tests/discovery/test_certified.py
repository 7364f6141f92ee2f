import jax
import numpy as np
import pytest
from scipy import stats

import hrljax as hj
from hrljax.discovery import from_data

REPLICATES, DELTA = 100, 0.1


@pytest.fixture(scope="module")
def mdp():
    """A river with random rewards that are never positive, so that the floor is not 0."""
    river, _ = hj.envs.river(states=3, horizon=5)
    paid = np.asarray(river.reward.mean)[..., None] * np.array([0.5, 1, 1]) - 1
    return hj.MDP(river.transition, hj.OutcomeReward(paid), 0, 5, reward_range=(-1, 0))


def draw_counts(mdp, visits, seed=0):
    """Pooled counts with these visits for every state and action."""
    chance, paid = np.asarray(mdp.transition.probability), np.asarray(mdp.reward.values)
    outcomes = np.random.default_rng(seed).multinomial(visits, chance)
    return hj.Counts(outcomes, (outcomes * paid).sum(-1), mdp.transition.successor)


def test_certificates_cover_and_are_not_vacuous(mdp):
    task = hj.Task.of(mdp)

    @jax.jit
    @jax.vmap
    def replicate(key, counts):
        found = from_data(key, task, counts, 2, delta=DELTA, pool=True, steps=100)
        return found, hj.evaluate(mdp, found.fit.policy).value

    sizes = np.resize([30, 3000], REPLICATES)
    data = hj.stack(draw_counts(mdp, size, seed) for seed, size in enumerate(sizes))
    keys = jax.random.split(jax.random.key(0), REPLICATES)
    found, truth = jax.device_get(replicate(keys, data))
    assert found.fit.certified.all()
    assert (found.fit.value > truth).sum() <= stats.binom.ppf(0.99, REPLICATES, DELTA)
    assert (found.fit.value <= found.flat.value + 1e-12).all()
    # An episode makes at least one decision, and the history has paid for it.
    assert (found.history[:, -1] <= found.fit.value - found.cost + 1e-3).all()
    gain, flat_gain = found.fit.value + 5, found.flat.value + 5
    assert (gain > 0.9 * flat_gain).all()
    assert (gain[sizes == 3000] > 0.6 * (truth[sizes == 3000] + 5)).all()


def test_other_rewards_train_options_that_keep_to_the_logged_actions(mdp):
    counts = draw_counts(mdp, np.array([[0, 3000], [3000, 3000], [3000, 3000]]))
    rewards = np.eye(3)[[0, 2], :, None].repeat(2, -1)
    found = from_data(jax.random.key(0), hj.Task.of(mdp), counts, 2, rewards=rewards, pool=True)
    policy = np.asarray(found.options.policy)[0, 0]
    assert not policy[0, :, 0].any()
    assert sorted(policy[1].argmax(-1)) == [0, 1]  # one option for each end of the river


def test_bad_input(mdp):
    arguments = jax.random.key(0), hj.Task.of(mdp), draw_counts(mdp, 30)
    with pytest.raises(ValueError, match="cost is -1"):
        from_data(*arguments, cost=-1, pool=True)
    with pytest.raises(ValueError, match=r"The gradient needs .* fewer tasks or options"):
        from_data(*arguments, 10**12, pool=True)
    with pytest.raises(ValueError, match="rewards has shape"):
        from_data(*arguments, rewards=np.zeros((3, 2)), pool=True)
    with jax.enable_x64(False), pytest.raises(ValueError, match="needs float64"):
        from_data(*arguments, pool=True)
