import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hrljax as hj
from hrljax.offline import PEVIO
from tests.offline import loops
from tests.offline.logs import EPISODES, KEY, assert_matches, case, edited


def by_loops(problem, task, episodes, split, width, scale, choice=None):
    samples = loops.option_samples(episodes, task.options.is_primitive)
    order = np.asarray(jax.random.permutation(KEY, EPISODES))
    delta = 0.05 / (task.horizon * task.num_states * task.num_options * (1 + (split == "trim")))
    cells = {
        "none": lambda: loops.by_cell(samples),
        "fold": lambda: loops.folded(samples, order, task.horizon),
        "trim": lambda: loops.trimmed(samples, order, -np.log(delta)),
    }[split]()
    return loops.pevio(problem, task, cells, width, scale, delta, choice)


@pytest.mark.parametrize(
    ("learner", "width"),
    [(PEVIO(), "hoeffding"), (PEVIO.paper(), "hoeffding"), (PEVIO.safe(), "best")],
    ids=["none", "fold", "trim"],
)
@pytest.mark.parametrize("cut", [False, True])
def test_it_matches_loops(learner, width, cut):
    problem, task, episodes = case(cut=cut)
    to_go = np.asarray(episodes.rewards)[:, ::-1].cumsum(1)
    narrow = task.with_fields(return_range=jnp.array([to_go.min(), to_go.max()]))
    for known, scale in [(task, 0.1), (narrow, 0.3), (task, 1.0)]:
        fit = learner.with_fields(scale=PEVIO(scale).scale).fit(known, episodes, KEY)
        values, q, gamma = by_loops(problem, known, episodes, learner.split, width, scale)
        assert_matches(fit, values, q)
        np.testing.assert_allclose(fit.penalty, gamma, atol=1e-9)
        np.testing.assert_allclose(
            np.where(fit.policy.choice, q, 0).sum(-1), values[:-1], atol=1e-9
        )
        assert fit.value == pytest.approx(problem.initial @ values[0])
        assert fit.certified == (scale == 1 and learner.split != "none" and not cut)
    assert ("ends inside an option" in fit.explain()) == cut


def test_a_primitive_task_reads_the_actions_from_episodes_or_counts():
    problem, _, episodes = case(cut=True)
    task = hj.Task.of(problem.mdp)
    values, q, _ = by_loops(problem, task, episodes, "none", "hoeffding", 0.1)
    assert_matches(PEVIO().fit(task, episodes), values, q)
    assert_matches(PEVIO().fit(task, hj.SparseCounts.of(task, episodes)), values, q)


def test_decisions_and_their_counts_give_the_same_fit_as_episodes():
    _, task, episodes = case(cut=True)
    fit = PEVIO().fit(task, episodes, KEY)
    log = episodes.decisions_only()
    for data in (log, hj.OptionCounts.of(task, log)):
        other = PEVIO().fit(task, data)
        assert_matches(other, fit.values, fit.q)
        np.testing.assert_array_equal(other.visits, fit.visits)


def test_the_estimated_kernel_reproduces_the_fit():
    _, task, episodes = case()
    learner = PEVIO(0.1, "fold")
    fit, model = learner.fit(task, episodes, KEY), learner.option_model(task, episodes, KEY)
    stop, visits = np.asarray(model.stop), np.asarray(model.visits)
    np.testing.assert_allclose(stop.sum((-2, -1)), visits > 0)
    ahead = np.pad(fit.values, ((0, task.horizon), (0, 0)))
    ahead = np.stack([ahead[h + 1 : h + 1 + task.horizon] for h in range(task.horizon)])
    q = model.utility + np.einsum("hsodx,hdx->hso", stop, ahead) - fit.penalty
    q = np.maximum(q, loops.limits(task)[0][:-1, None, None])
    np.testing.assert_allclose(q[visits > 0], np.asarray(fit.q)[visits > 0], atol=1e-9)

    outcomes = np.rint(stop * visits[..., None, None])
    counts = hj.OptionCounts(outcomes, model.utility * visits, folded=True)
    assert_matches(learner.fit(task, counts), fit.values, fit.q)
    assert PEVIO.paper().fit(task, counts).certified


def test_a_given_policy_is_evaluated_by_its_average_and_certified_only_if_held_out():
    problem, task, episodes = case()
    values, q, _ = by_loops(problem, task, episodes, "trim", "best", 1, problem.choice)
    log = episodes.decisions_only()
    fit = hj.offline.lower_bound(task, log, problem.policy, KEY)
    assert_matches(fit, values, q)
    assert "chosen on these data" in fit.explain()
    assert hj.offline.lower_bound(task, log, problem.policy, KEY, held_out=True).certified


def test_pooling_one_step_options_uses_every_sample_at_every_step():
    problem, _, episodes = case()
    task = hj.Task.of(problem.mdp)
    samples = sum(loops.option_samples(episodes, flat=True), [])  # noqa: RUF017
    moved = [[(h, s, a, r, h + 1, x) for _, s, a, r, _, x in samples] for h in range(task.horizon)]
    values, q, _ = loops.pevio(problem, task, loops.by_cell(moved), "hoeffding", 0.5, 0.05 / 60)
    assert_matches(PEVIO(0.5, pool=True).fit(task, episodes), values, q)


def test_pooling_long_options_lowers_the_error_and_adds_no_bias():
    problem, task, _ = case()
    truth = np.asarray(hj.evaluate(problem.mdp, problem.policy).q)

    @jax.jit
    @jax.vmap
    def estimates(key):
        episodes = hj.simulate(key, problem.mdp, problem.policy, 2000)
        learners = PEVIO(0.0, pool=True), PEVIO(0.0)
        return [learner.evaluate(task, episodes, problem.policy).q for learner in learners]

    chosen = np.asarray(hj.occupancy(problem.mdp, problem.policy).chosen) > 0.01
    pooled, apart = (
        np.asarray(q)[:, chosen] - truth[chosen] for q in estimates(jax.random.split(KEY, 100))
    )
    assert np.abs(pooled.mean(0) / pooled.std(0) * 10).max() < 4.5
    assert pooled.var() < 0.8 * apart.var()


def test_safe_follows_the_default_where_it_has_learned_nothing():
    _, task, episodes = case()
    few = edited(
        episodes, lengths=np.where(np.arange(EPISODES) < 30, episodes.lengths, 0), terminated=None
    )
    safe, default = PEVIO.safe().fit(task, few, KEY), PEVIO().fit(task, few, KEY)
    assert safe.certified
    assert "learned nothing" in safe.explain()
    assert not default.learned_nothing
    np.testing.assert_array_equal(safe.policy.choice, default.policy.choice)


def test_float32_is_accurate_over_millions_of_episodes(float32):
    count = 3_000_000
    options = hj.Options.primitive(np.ones((1, 1), bool))
    task = hj.Task(options, 0, 1, reward_range=(0, 1))
    zeros = np.zeros((count, 2), np.int32)
    episodes = hj.Episodes(zeros, zeros[:, :1], np.full((count, 1), 0.1))
    fit = PEVIO(0.0).fit(task, episodes)
    assert fit.value.dtype == np.float32
    assert fit.value == pytest.approx(0.1, rel=3e-5)
    assert fit.visits.item() == count
    assert hj.Counts.of(task, episodes).reward_sum.item() == pytest.approx(0.1 * count, rel=1e-6)
