import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hrljax as hj
from hrljax.sampling import sample_paired_counts
from tests import oracles
from tests.problems import random_problem

HUGE, TABLES = 10**12, 400
KEYS = jax.random.split(jax.random.key(0), TABLES)
# Clocks, a terminal state, and a state listed twice with two rewards.
PROBLEM = random_problem(3, sparse=True, clocks=2, limits=(4, 1, None), rewards="outcome")
# Few tables have the huge size, and the rest have 7, so one program serves both checks.
SIZES = np.where(np.arange(TABLES) < 40, HUGE, 7)
LARGE = SIZES == HUGE


@jax.jit(static_argnums=0, static_argnames="folded")
def draw_tables(sample, mdp, policy, sizes, **keywords):
    return jax.lax.map(lambda row: sample(row[0], mdp, policy, row[1], **keywords), (KEYS, sizes))


def draw(sample, problem, **keywords):
    return jax.device_get(draw_tables(sample, problem.mdp, problem.policy, SIZES, **keywords))


def dense(counts):
    """`[table, H, S, A, S]` outcomes."""
    if counts.successor is None:
        return counts.outcomes
    places = np.eye(counts.outcomes.shape[2], dtype=int)[counts.successor[0]]
    return (counts.outcomes[..., None] * places[None]).sum(-2)


def assert_standard_normal(counts, sizes, chances):
    """Each cell is binomial, and so normal here. Tables are independent, but cells are not."""
    assert not counts[:, chances == 0].any()
    mean = (sizes * chances)[chances > 0]
    z = (counts[:, chances > 0] - mean) / np.sqrt(mean * (1 - chances[chances > 0]))
    assert abs(z).max() < 5.5
    for moment, exact in [(1, 0), (2, 1), (3, 0), (4, 3)]:
        assert stats.ttest_1samp((z**moment).mean(1), exact).pvalue > 1e-4


def assert_same_law(ours, simulated):
    """The cells have the same means and variances, and so do sums over cells at many steps."""
    ours, simulated = (table.reshape(len(table), -1) for table in (ours, simulated))
    common = (simulated != 0).sum(0) > 30
    mixes = np.random.default_rng(0).normal(size=(ours.shape[1], 50))
    ours, simulated = (np.hstack([x[:, common], x @ mixes]) for x in (ours, simulated))
    centre = simulated.mean(0)
    for power in (1, 2):
        test = stats.ttest_ind((ours - centre) ** power, (simulated - centre) ** power)
        assert test.pvalue.min() > 1e-3 / ours.shape[1]


def simulated_episodes(problem):
    episodes = hj.simulate(jax.random.key(1), problem.mdp, problem.policy, 7 * TABLES)
    return jax.device_get(episodes), np.arange(7 * TABLES) // 7


def check_action_counts(problem, counts):
    taken = oracles.occupancies(problem)[2]
    outcomes = dense(counts)
    assert_standard_normal(outcomes[LARGE], HUGE, taken[..., None] * problem.transition)
    assert_allclose(counts.reward_sum[0], HUGE * taken * problem.reward, atol=1e7)
    going_on = outcomes[:, :-1].sum((2, 3)) * ~problem.terminal
    assert_array_equal(outcomes[:, 1:].sum((3, 4)), going_on)

    episodes, table = simulated_episodes(problem)
    cell = (table[:, None], np.arange(6), episodes.states[:, :-1], episodes.actions)
    moves, paid = np.zeros(outcomes.shape), np.zeros(counts.reward_sum.shape)
    np.add.at(moves, (*cell, episodes.states[:, 1:]), np.asarray(episodes.taken))
    np.add.at(paid, cell, episodes.rewards)
    ours = np.concatenate([outcomes, counts.reward_sum[..., None]], -1)
    assert_same_law(ours[~LARGE], np.concatenate([moves, paid[..., None]], -1))


def check_option_counts(problem, counts):
    chosen, (stop, _, utility) = oracles.occupancies(problem)[0], oracles.kernels(problem)
    sizes = np.full(6, HUGE)
    if counts.folded:
        sizes = HUGE // 6 + (np.arange(6) < HUGE % 6)
    chances = chosen[..., None, None] * stop
    assert_standard_normal(counts.outcomes[LARGE], sizes.reshape(6, 1, 1, 1, 1), chances)
    assert_allclose(counts.utility_sum[0], sizes[:, None, None] * chosen * utility, atol=3e7)

    episodes, table = simulated_episodes(problem)
    stops, paid = np.zeros(counts.outcomes.shape), np.zeros(counts.utility_sum.shape)
    for k, length in enumerate(episodes.lengths):
        starts = np.flatnonzero(episodes.decisions[k])
        for h, end in zip(starts, [*starts[1:], length], strict=False):
            if not counts.folded or k % 7 % 6 == h:
                cell = (table[k], h, episodes.states[k, h], episodes.option_ids[k, h])
                stops[(*cell, end - h - 1, episodes.states[k, end])] += 1
                paid[cell] += episodes.rewards[k, h:end].sum()
    assert_same_law(counts.outcomes[~LARGE], stops)
    assert_same_law(counts.utility_sum[~LARGE], paid)


def test_state_action_counts_have_the_law_of_simulated_ones():
    counts = draw(hj.sample_counts, PROBLEM)
    check_action_counts(PROBLEM, counts)
    # A state that is listed twice is counted once.
    successor = counts.successor[0, 0]
    repeated = np.tril(successor[..., None] == successor[..., None, :], -1).any(-1)
    assert repeated[:-1].any()
    assert not counts.outcomes[:, :, repeated].any()


def test_paired_counts_describe_the_same_episodes():
    actions, options = draw(sample_paired_counts, PROBLEM)
    check_action_counts(PROBLEM, actions)
    check_option_counts(PROBLEM, options)
    steps = options.outcomes.sum((1, 2, 3, 5)) @ np.arange(1, 7)
    assert_array_equal(steps, actions.outcomes.sum((1, 2, 3, 4)))
    assert_allclose(options.utility_sum.sum((1, 2, 3)), actions.reward_sum.sum((1, 2, 3)))


def test_folded_counts_have_the_law_of_simulated_folds():
    check_option_counts(PROBLEM, draw(hj.sample_option_counts, PROBLEM, folded=True))


def test_every_one_of_a_trillion_episodes_is_counted_at_every_step():
    endless = PROBLEM.mdp.with_fields(terminal=np.zeros(5, bool))
    sizes = np.concatenate([[HUGE, 2**53, 1, -1], np.zeros(TABLES - 4, int)])
    counts = jax.device_get(draw_tables(hj.sample_counts, endless, PROBLEM.policy, sizes))
    assert_array_equal(counts.visits.sum((2, 3)).T, np.tile(sizes.clip(0), (6, 1)))
    spoiled = np.isnan(counts.reward_sum).all((1, 2, 3))
    assert_array_equal(spoiled, sizes < 0)  # a traced size cannot raise


def test_one_step_options_and_bernoulli_rewards_in_float32_under_vmap():
    problem = random_problem(3, varying=True, limits=1, rewards="bernoulli")
    narrow = jax.tree.map(
        lambda x: np.asarray(x, np.float32 if x.dtype == float else x.dtype),
        (problem.mdp, problem.policy),
    )
    sample = jax.jit(jax.vmap(hj.sample_counts, (0, None, None, None)))
    counts = jax.device_get(sample(KEYS[:40], *narrow, HUGE))
    taken = oracles.occupancies(problem)[2]
    assert_standard_normal(counts.outcomes, HUGE, taken[..., None] * problem.transition)
    assert_standard_normal(counts.reward_sum, HUGE, taken * problem.reward)


@pytest.mark.parametrize(
    ("episodes", "message"),
    [(-1, "whole number"), (2.5, "whole number"), (10**16, "exact only"), (10**30, "exact only")],
)
def test_a_bad_size_is_refused(episodes, message):
    with pytest.raises(ValueError, match=message):
        hj.sample_counts(KEYS[0], PROBLEM.mdp, PROBLEM.policy, episodes)


def test_without_float64_the_error_gives_the_cure(float32):
    with pytest.raises(ValueError, match="jax_enable_x64"):
        hj.sample_counts(KEYS[0], PROBLEM.mdp, PROBLEM.policy, 10)
