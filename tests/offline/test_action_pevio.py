import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hrljax as hj
from hrljax.offline import ActionPEVIO
from hrljax.offline.splits import trim_counts
from hrljax.planning.reach import reach_superset, reachable
from tests.offline import loops
from tests.offline.logs import EPISODES, KEY, as_flat, assert_matches, case


def tables(task, episodes, pool=False):
    cells = loops.by_cell(loops.option_samples(episodes, flat=True))
    return loops.action_tables(task, cells, pool)


@pytest.mark.parametrize(
    ("form", "pool", "worst"),
    [
        ("dense-markov", False, "state"),
        ("dense-clocked", True, "floor"),
    ],
)
def test_lower_matches_loops(form, pool, worst):
    problem, task, episodes = case(form, cut=True)
    counts = hj.Counts.of(task, episodes)
    narrow = task.with_fields(return_range=jnp.array([-2.0, 4.0]))
    for known, scale in [(task, 1.0), (narrow, 0.3)]:
        fit = ActionPEVIO(scale=scale, pool=pool, worst=worst).fit(known, counts)
        backup = loops.lower(known, *tables(task, episodes, pool), scale, 0.05, pool, worst)
        assert_matches(fit, *loops.recursion(problem, known, backup))
        assert fit.certified == (scale == 1)


def test_flat_lower_matches_loops_and_is_never_below_options():
    problem, task, episodes = case()
    flat = hj.Task.of(problem.mdp)
    fit = ActionPEVIO().fit(flat, episodes)
    backup = loops.lower(flat, *tables(flat, episodes), 1, 0.05, False)
    assert_matches(fit, *loops.recursion(as_flat(problem), flat, backup))
    assert (np.asarray(fit.values) >= ActionPEVIO().fit(task, episodes).values).all()


def test_lower_bounds_a_given_policy_and_can_be_differentiated():
    problem, task, episodes = case()
    backup = loops.lower(task, *tables(task, episodes), 1, 0.05, False)
    fit = hj.offline.lower_bound(hj.Task.of(problem.mdp), episodes, problem.policy)
    assert_matches(fit, *loops.recursion(problem, task, backup, choice=problem.choice))
    assert fit.certified

    model = ActionPEVIO().model(task, episodes)
    options = problem.options
    towards = np.random.default_rng(0).dirichlet(np.ones(2), options.policy.shape[:-1])

    @jax.jit
    @jax.value_and_grad
    def value(share):
        moved = options.with_fields(
            policy=(1 - share) * options.policy + share * towards,
            termination=(1 - share) * options.termination + share / 2,
        )
        return model.value(problem.policy.with_fields(options=moved))

    (start, _), (left, _), (_, slope), (right, _) = np.array(
        [value(share) for share in (0.0, 0.09999, 0.1, 0.10001)]
    )
    assert start == pytest.approx(float(fit.value))
    assert slope == pytest.approx((right - left) / 2e-5, rel=1e-5)


def test_every_form_of_counts_gives_the_same_fit():
    problem, task, episodes = case("sparse-varying-clocked")
    backup = loops.lower(task, *tables(task, episodes, pool=True), 1, 0.05, pool=True)
    expected = loops.recursion(problem, task, backup)
    listed = hj.Counts.of(task, episodes, problem.mdp.transition.successor)
    half = np.asarray(listed.outcomes) // 2
    outcomes = np.concatenate([half, listed.outcomes - half], -1)
    twice = hj.Counts(outcomes, listed.reward_sum, np.tile(listed.successor, 2))
    for counts in (twice, jax.jit(hj.SparseCounts.of)(task, episodes)):
        fit = ActionPEVIO(pool=True).fit(task, counts)
        assert_matches(fit, *expected)
        assert "does not say that the problem is stationary" in fit.explain()


def test_pooled_transitions_need_no_episodes():
    _, task, episodes = case()
    counts, mean = tables(task, episodes, pool=True)
    taken, states = np.asarray(episodes.taken), np.asarray(episodes.states)
    columns = states[:, :-1], episodes.actions, episodes.rewards, states[:, 1:]
    state, action, reward, arrival = (np.asarray(column)[taken] for column in columns)
    rows = hj.SparseCounts.from_rows(task, state, action, reward, arrival)
    steps = hj.Episodes(np.stack([state, arrival], 1), action[:, None], reward[:, None])
    for found in (rows, hj.SparseCounts.of(task, steps, pool=True)):
        table = np.zeros((10, 5))
        np.add.at(table, (np.asarray(found.pair), np.asarray(found.successor)), found.outcomes)
        np.testing.assert_array_equal(table.reshape(counts[0].shape), counts[0])
        np.testing.assert_allclose(found.reward_sum, (mean * counts.sum(-1))[:1])


def test_additive_matches_loops():
    problem, task, episodes = case()
    samples = loops.option_samples(episodes, flat=True)
    order = np.asarray(jax.random.permutation(KEY, EPISODES))
    level = np.log(2 * 6 * 5 * 2 / 0.05)
    cells = loops.trimmed(samples, order, level)
    delta = 0.05 / (2 * 6 * 5 * 2 * 3)
    backup = loops.additive(task, *loops.action_tables(task, cells, False), "best", 1, delta)
    fit = ActionPEVIO("additive", split="trim", width="best").fit(task, episodes, KEY)
    assert_matches(fit, *loops.recursion(problem, task, backup))
    assert fit.certified


def test_trimming_counts_draws_without_replacement():
    rows = 4000
    outcomes = np.broadcast_to([30, 60, 10], (rows, 3, 1, 3)).copy()
    outcomes[0, 0, 0] *= 10**10
    counts = hj.Counts(outcomes, outcomes.sum(-1) * 0.5)
    kept = jax.jit(trim_counts)(counts, counts, KEY, jnp.array(9.0))
    m = outcomes.sum(-1)
    np.testing.assert_array_equal(kept.visits, np.floor(m + 9 - np.sqrt(81 + 36 * m)))
    np.testing.assert_allclose(kept.reward_sum, 0.5 * kept.visits)
    drawn = np.asarray(kept.outcomes)[1:, :, 0, 0].ravel()
    variance = 48 * 0.3 * 0.7 * (100 - 48) / 99  # hypergeometric; a binomial has twice as much
    assert drawn.mean() == pytest.approx(48 * 0.3, abs=4 * np.sqrt(variance / drawn.size))
    assert drawn.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / drawn.size))


@pytest.mark.parametrize("known", [False, True])
def test_the_papers_penalty_matches_loops(known):
    problem, task, episodes = case()
    counts, mean = tables(task, episodes)
    gamma = loops.paper_penalty(problem, counts, 0.05, known) * np.ptp(task.reward_range)
    chance = counts / np.maximum(counts.sum(-1, keepdims=True), 1)
    superset = reach_superset(problem.options, task.terminal, task.horizon)
    reach = reachable(problem.mdp, problem.options) if known else superset
    fit = ActionPEVIO("paper", 1e-6, reach=reach).fit(task, episodes)
    np.testing.assert_allclose(fit.penalty, 1e-6 * gamma, rtol=1e-9)
    expected = loops.recursion(
        problem, task, lambda h, s, a, w: mean[h, s, a] + chance[h, s, a] @ w, 1e-6 * gamma
    )
    assert_matches(fit, *expected)
    assert not fit.learned_nothing
    full = ActionPEVIO("paper", reach=reach).fit(task, episodes)
    assert full.learned_nothing
    assert not full.certified


def test_lower_ranks_options_however_near_the_floor_and_wherever_it_is():
    mdp, options = hj.envs.four_rooms()
    episodes = hj.simulate(KEY, mdp, hj.Policy.uniform(options), 100)
    task = hj.Task.of(mdp, options)
    fit = ActionPEVIO().fit(task, episodes)
    assert 0 < fit.value < 1e-15
    assert hj.evaluate(mdp, fit.policy).value > 5
    lowered = ActionPEVIO().fit(
        task.with_fields(reward_range=task.reward_range - 1.1),
        episodes.with_fields(rewards=episodes.rewards - 1.1),
    )
    np.testing.assert_array_equal(lowered.policy.choice, fit.policy.choice)
    assert not lowered.learned_nothing
