import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hrljax as hj
from hrljax.offline import PEVIO, ActionPEVIO, Tuned
from tests.offline.logs import KEY, case, edited, with_entry

# Option 0 plays action 0 until state 1. Option 1 plays action 1 once, from state 0 or 1.
OPTIONS = hj.Options(
    np.tile(np.eye(2), (3, 1, 1)),
    [[0, 1], [1, 1], [0, 1]],
    initiation=[[1, 1], [1, 1], [1, 0]],
    max_duration=(None, 1),
)
TASK = hj.Task(OPTIONS, 0, 3, reward_range=(0, 1), return_range=(0, 2), fixed_rewards=True)
FLAT = TASK.with_fields(options=hj.Options.primitive(TASK.allowed))
EPISODES = hj.Episodes(
    states=[[0, 2, 1, 0]] * 2,
    actions=[[0, 0, 1]] * 2,
    rewards=[[1.0, 0, 1]] * 2,
    option_ids=[[0, 0, 1]] * 2,
    decisions=[[1, 0, 1]] * 2,
)
LOG = hj.OptionEpisodes([[0, 1, 0]] * 2, [[0, 1]] * 2, [[1.0, 1]] * 2, [[2, 1]] * 2)


@pytest.mark.parametrize(
    ("data", "name", "index", "value", "message"),
    [
        (EPISODES, "states", (1, 2), 3, r"episode 1, step 2\) is 3"),
        (EPISODES, "actions", (1, 0), 2, r"episode 1, step 0\) is 2"),
        (EPISODES, "option_ids", (1, 2), 2, r"episode 1, step 2\) is 2"),
        (EPISODES, "rewards", (1, 1), -0.5, r"episode 1, step 1\) is -0.5, outside the reward_r"),
        (EPISODES, "rewards", (1, 1), 1, r"episode 1, step 0\) is 3, outside the return_range"),
        (EPISODES, "actions", (1, 1), 1, r"episode 1, step 1\).*named option cannot take"),
        (EPISODES, "decisions", (1, 1), True, r"episode 1, step 1\).*termination rule"),
        (EPISODES, "terminated", 1, True, r"episode 1\).*state 0, which the task does not call"),
        (LOG, "states", (1, 1), 3, r"episode 1, decision 1\) is 3"),
        (LOG, "option_ids", (1, 1), 2, r"episode 1, decision 1\) is 2"),
        (LOG, "durations", (1, 0), 3, r"episode 1, decision 1\).*past the horizon"),
        (LOG, "option_ids", (1, 0), 1, r"episode 1, decision 0\).*max_duration"),
        (LOG, "states", (1, 1), 2, r"episode 1, decision 1\).*cannot start"),
        (LOG, "states", (1, 1), 0, r"episode 1, decision 0\).*cannot stop"),
        (LOG, "utilities", (1, 1), 1.5, r"episode 1, decision 1\).*reward_range"),
    ],
)
def test_data_that_contradict_the_task_are_named(data, name, index, value, message):
    for learner in (PEVIO(), Tuned(PEVIO())):
        with pytest.raises(ValueError, match=message):
            learner.fit(TASK, with_entry(data, name, index, value), KEY)


def counts(steps=3, reward=0.0):
    return hj.Counts(np.ones((steps, 3, 2, 3), int), np.full((steps, 3, 2), reward))


def two_step_options():
    outcomes = np.zeros((3, 3, 2, 2, 3), int)
    outcomes[0, 0, 0, 1, 1] = 1
    return hj.OptionCounts(outcomes, np.zeros((3, 3, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PEVIO(split="folds"), "split is 'folds', but must be one of"),
        (lambda: PEVIO(width="kl"), "width is 'kl'"),
        (lambda: PEVIO(scale=-1), "scale is -1"),
        (lambda: PEVIO(delta=1), "delta is 1"),
        (lambda: ActionPEVIO("upper"), "penalty is 'upper'"),
        (lambda: ActionPEVIO(split="trim"), "split does not apply to penalty='lower'"),
        (lambda: PEVIO([0.1, 1]).fit(TASK, EPISODES), "map over it"),
        (lambda: PEVIO.paper().fit(TASK, EPISODES), "needs a key"),
        (lambda: PEVIO().fit(case()[0].mdp, EPISODES), "must be a Task"),
        (lambda: PEVIO().fit(TASK.with_fields(discount=0.9), EPISODES), "undiscounted"),
        (lambda: PEVIO().fit(TASK, hj.stack([EPISODES] * 2)), "is a stack"),
        (lambda: PEVIO().fit(TASK, edited(EPISODES, option_ids=None, decisions=None)), "not say"),
        (lambda: PEVIO().fit(FLAT, LOG.with_fields(hides_actions=np.ones(2, bool))), "not actions"),
        (lambda: PEVIO().fit(TASK, counts()), "use ActionPEVIO"),
        (lambda: PEVIO(width="best").fit(FLAT, counts()), "no variance"),
        (lambda: PEVIO.paper().fit(FLAT, counts()), "folded=True"),
        (lambda: ActionPEVIO().fit(TASK, LOG), "PEVIO learns from"),
        (lambda: ActionPEVIO().fit(TASK, counts(steps=2)), "2 steps.*the task has 3"),
        (lambda: ActionPEVIO().fit(TASK, counts(steps=1)), "set pool=True"),
        (lambda: ActionPEVIO().fit(TASK, counts(reward=6.0)), r"action 0\) is 2, outside"),
        (lambda: ActionPEVIO("additive", split="trim").fit(TASK, counts(), KEY), "a pair of"),
        (lambda: ActionPEVIO().fit(TASK, with_entry(EPISODES, "rewards", (0, 0), 0)), "fixed_rew"),
        (lambda: hj.offline.estimate(TASK, LOG, hj.Policy.uniform(FLAT.options)), "not the task's"),
        (lambda: PEVIO().fit(TASK, LOG.with_fields(only_actions=np.ones(2, bool))), "hold actions"),
        (lambda: PEVIO().fit(FLAT, two_step_options()), "cannot stop there after so long"),
        (lambda: ActionPEVIO("additive", split="trim").fit(TASK, [counts()] * 2, KEY), "twice"),
        (lambda: hj.Counts.of(TASK, with_entry(EPISODES, "rewards", (0, 0), 0)), "fixed_rewards"),
        (lambda: hj.SparseCounts.from_rows(TASK, [0], [0], [0], [3]), r"row 0\) is 3"),
    ],
)
def test_misuse_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_lower_says_how_to_turn_float64_on(float32):
    with pytest.raises(ValueError, match="jax_enable_x64"):
        ActionPEVIO().fit(TASK, EPISODES)


def test_bad_data_give_nan_under_jit_and_new_numbers_do_not_trace_again():
    traces = []

    @jax.jit
    def values(learner, episodes):
        traces.append(1)
        fit = learner.fit(TASK, episodes)
        return jnp.stack(
            [fit.value, fit.policy.choice.sum(), hj.Counts.of(TASK, episodes).reward_sum.sum()]
        )

    assert np.isfinite(values(PEVIO(0), EPISODES)).all()
    for name, value in [("states", 3), ("actions", 2), ("rewards", 1.5)]:
        assert np.isnan(
            values(PEVIO(0.5, delta=0.1), with_entry(EPISODES, name, (1, 2), value))
        ).all()
    assert len(traces) == 1


def test_episodes_that_break_the_options_rules_are_not_certified_under_vmap():
    broken = [("actions", (1, 1), 1), ("decisions", (1, 1), True), ("states", (1, 2), 2)]
    stack = hj.stack([EPISODES, *(with_entry(EPISODES, *change) for change in broken)])
    stack = jax.tree.map(lambda field: np.tile(field, (1, 2, 1)[: field.ndim]), stack)
    fits = jax.jit(jax.vmap(PEVIO.paper().fit, (None, 0, None)))(TASK, stack, KEY)
    assert fits.certified.tolist() == [True, False, False, False]
    assert np.isnan(np.asarray(fits.value)[1:]).all()


@pytest.mark.parametrize(
    ("learner", "count"), [(PEVIO.safe(), 0), (ActionPEVIO(), 0), (Tuned(PEVIO()), 1)]
)
def test_little_or_no_data_give_a_valid_fit(learner, count):
    fit = learner.fit(TASK, EPISODES.first(count), KEY)
    assert fit.value == 0
    assert "learned nothing" in fit.explain()
    assert np.isfinite(fit.penalty).all()
    hj.Policy(OPTIONS, fit.policy.choice)


def test_a_state_with_no_option_is_worth_the_floor():
    options = hj.Options([[[1.0]]], [[1.0]], initiation=[[[True]], [[False]]])
    task = hj.Task(options, 0, 2, reward_range=(-1, 0), fixed_rewards=True)
    data = hj.Counts(np.full((2, 1, 1, 1), 9), np.full((2, 1, 1), -9.0))
    assert ActionPEVIO().fit(task, data).value == -2
