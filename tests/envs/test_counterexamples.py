import functools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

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
        mdp, options = hard_instance(key, N, S, B, Z, GAP, least_gap=GAP / 100)
        value = hj.evaluate(mdp, hj.Policy(options, choice)).value
        best = hj.solve(mdp, options)
        ratio = theory.option_concentrability(mdp, best.policy, hj.Policy.uniform(options))
        sizes = theory.decisions(mdp, best.policy), theory.decision_cells(mdp, best.policy)
        return mdp, best.value, value, ratio, *sizes

    mdps, best, value, ratio, decisions, cells = jax.device_get(jax.jit(jax.vmap(measure))(KEYS))
    gaps = N * mdps.transition.probability[:, 0, 0, :, 1].max(-1) - 1 / 2
    assert stats.kstest(np.log(GAP / gaps) / np.log(100), "uniform").pvalue > 1e-3
    assert_allclose(best, N / 2 + gaps * STAYS.sum())
    assert_allclose(decisions, STAYS[:Z].sum())
    assert_array_equal(cells, S * Z)
    assert_allclose(ratio, B)
    hidden = hidden_actions(mdps)
    right = np.take_along_axis(choice[None, :Z, :S], hidden[..., None], -1)[..., 0]
    assert_allclose(best - value, gaps / S * ((1 - right).sum(-1) @ STAYS[:Z]))
    assert (best - value >= gaps / (3 * S) * (1 - right).sum((-2, -1))).all()  # Lemma 3
    shares = np.bincount(hidden.ravel()) / hidden.size
    assert_allclose(shares, 1 / B, atol=4 * np.sqrt(2 / 9 / hidden.size))


@jax.jit
@jax.vmap
def chances(key, gap):
    mdp, options = hard_instance(key, gap=gap)
    chosen = hj.occupancy(mdp, hj.Policy.uniform(options)).chosen
    return mdp, options, chosen[..., None, None] * hj.option_model(mdp, options).stop


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, 0, None))
def learned_value(mdp, options, counts, learner):
    return hj.evaluate(mdp, learner.fit(hj.Task.of(mdp, options), counts).policy).value


def losses(size, gap, learner, folds=11):
    """At n = 5, S = 3, B = 2, z = 3, from counts that NumPy draws with `size / folds` a step."""
    mdps, options, table = chances(KEYS, np.full(len(KEYS), gap))
    cells = np.asarray(table).reshape(len(KEYS), 11, -1)
    possible = cells.any((0, 1))
    outcomes = np.zeros(cells.shape, int)
    laws = np.pad(cells[..., possible] * (1 - 1e-15), [(0, 0), (0, 0), (0, 1)])
    outcomes[..., possible] = np.random.default_rng(size).multinomial(size // folds, laws)[..., :-1]
    outcomes = outcomes.reshape(table.shape)
    paid = 5.0 * outcomes[..., 3].sum(-1)  # an option that ends in the good state was paid n
    counts = hj.OptionCounts.unchecked(outcomes=outcomes, utility_sum=paid, folded=True)
    return 2.5 + 5 * gap * (1 - 0.8**5) - np.asarray(learned_value(mdps, options, counts, learner))


def test_a_gap_that_shrinks_with_the_data_shows_the_slope_of_theorem_2():
    sizes = 10 ** np.arange(5, 9)
    scaled = np.array([losses(k, 20 / k**0.5, hj.offline.PEVIO.paper()) * k**0.5 for k in sizes])
    error = scaled.std() / np.sqrt(len(KEYS))
    assert_allclose(scaled.mean(1), 6.3, atol=4 * error)
    slope = np.polyfit(np.log(sizes), np.log(scaled.mean(1) / sizes**0.5), 1)[0]
    assert_allclose(slope, -0.5, atol=4 * error / 6.3 / np.log(10) / np.sqrt(5))


def test_not_even_every_sample_and_no_penalty_beat_the_lower_bound():
    gap, unavoidable = map(float, theory.hard_instance_bound(10**6))
    assert_allclose(2 * 5 * 3 * 3**2 / (4608 * unavoidable**2), 10**6)
    loss = losses(10**6, gap, hj.offline.PEVIO(scale=0.0, split="fold"), folds=1).mean()
    assert unavoidable < loss < 5 * unavoidable


def test_theorem_3_weights_the_capped_penalties_by_the_optimal_choices():
    mdp, options = coverage_example(horizon=1)
    policy = hj.Policy.uniform(options)
    for penalty, expected in [([0.2, 9], 0.4), ([0.7, 0], 1)]:
        fit = SimpleNamespace(policy=policy, penalty=np.array([[penalty]]), certified=False)
        bound = theory.suboptimality_bound(mdp, fit)
        assert_allclose(bound.value, expected)
        assert not bound.certified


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
