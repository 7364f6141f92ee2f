"""What `fit_log` learns, what it says, and that `evaluate_log` agrees."""

import numpy as np
import pandas as pd
import pytest

import hrljax as hj
from hrljax.io import Saved
from tests.logs import SMALL, simulate_frame, true_value

FRAME = simulate_frame(np.random.default_rng(0), *SMALL, episodes=2000)
DECISIONS = FRAME.rename(columns={"action": "option", "reward": "utility"}).assign(duration=1)
BEST = [0, 1, 1] * SMALL.horizon
TINY = "episode,state,action,reward,terminated"


def fit(frame=FRAME, horizon=SMALL.horizon, read=None, **keywords):
    return hj.fit_log(hj.read_log(frame, **read or {}), horizon, **keywords)


def tiny(*rows):
    return pd.DataFrame([row.split(",") for row in rows], columns=TINY.split(","))


def test_the_best_policy_is_found_and_every_figure_is_right():
    result = fit(reward_range=(0, 1))
    table, summary = result.table, result.summary
    assert list(table)[:6] == ["step", "state", "action", "value", "visits", "supported"]
    assert table["action"].tolist() == BEST
    visits = FRAME.groupby(["step", "state", "action"]).size()
    assert table["visits"].tolist() == [visits[*row] for row in table.iloc[:, :3].to_numpy()]
    assert summary.behaviour_return == pytest.approx(FRAME["reward"].sum() / 2000)
    assert (summary.episodes, summary.held_out, summary.rows) == (2000, 667, len(FRAME))
    assert (summary.states, summary.actions, summary.coverage) == (3, 2, 1)
    low, high = summary.interval
    assert 0 < summary.lower_bound < low < true_value(table, *SMALL) < high < low + 0.3


def test_neither_the_order_of_the_rows_nor_the_first_steps_number_matters():
    clean, other = fit(), fit(FRAME.assign(step=FRAME["step"] + 1).sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(clean.table, other.table)
    assert clean.summary == other.summary


def test_held_out_episodes_do_not_reach_the_policy():
    """Not through their rewards, nor through the labels that they alone have."""
    held_out = (np.random.default_rng(0).permutation(2000) < 667)[FRAME["episode"]]
    changed = FRAME.assign(reward=np.where(held_out, 0, FRAME["reward"]))
    changed["action"] += 5 * (held_out & (FRAME["episode"] % 2 == 0))
    for scale in (None, 0.1):
        clean, other = (fit(frame, reward_range=(0, 1), scale=scale) for frame in (FRAME, changed))
        assert clean.table["action"].tolist() == other.table["action"].tolist()
        np.testing.assert_allclose(clean.table["value"], other.table["value"], rtol=1e-12)
        assert other.summary.estimate < 0.1 < 1 < clean.summary.estimate


def test_the_gain_and_the_advantages_are_those_of_the_true_model():
    result = fit(reward_range=(0, 1))
    summary, table, values = result.summary, result.table, np.zeros((2, 4))
    advantages = []
    for step in reversed(range(SMALL.horizon)):
        own, practice = (SMALL.transition * (SMALL.reward + values[:, None, None])).sum(-1)
        usual = table["usual_action"][table["step"] == step].astype(int)
        advantages[:0] = own[range(3), BEST[:3]] - own[range(3), usual]
        values[:, :3] = own[range(3), BEST[:3]], practice.mean(1)
    policy, practice = values[:, :3] @ SMALL.initial
    for low, high in (summary.practice_bounds, summary.practice_interval):
        assert practice - 0.1 < low < practice < high < practice + 0.1
    assert 0 < summary.gain_lower_bound < summary.gain_interval[0] < policy - practice
    assert policy - practice < summary.gain_interval[1]
    assert summary.gain == pytest.approx(summary.estimate - summary.practice)
    assert summary.verdict.startswith("The policy is better for certain")
    assert (abs(table["advantage"] - advantages) <= 3 * table["advantage_error"]).all()
    assert 0 < table["advantage_error"].max() < 0.2
    usual = FRAME.groupby(["step", "state"])["action"].agg(lambda own: own.mode()[0])
    assert table["usual_action"].tolist() == usual.tolist()
    assert sum(change.gain for change in summary.changes) == pytest.approx(summary.gain)
    assert summary.best_constant == "1"
    assert not any("does as well" in note for note in summary.notes)


def test_an_advantage_from_a_few_rows_that_agree_still_has_an_error():
    rng = np.random.default_rng(0)
    draws = {name: rng.integers(size, size=3000) for name, size in (("s", 200), ("a", 2), ("r", 2))}
    table = fit(pd.DataFrame(draws), 1).table
    departures = table[table["action"] != table["usual_action"]].dropna()
    assert len(departures) > 10
    assert (departures["advantage"].abs() < 3.5 * departures["advantage_error"]).all()


def test_a_constant_action_that_does_as_well_is_named():
    summary = fit(FRAME.assign(reward=FRAME["action"] * 0.5)).summary
    assert summary.best_constant_value == pytest.approx(summary.estimate)
    assert any("Always choosing '1' does as well" in note for note in summary.notes)


def test_a_policy_that_can_be_certified_is_preferred_only_if_a_bound_is_possible():
    """The rare action pays a little more than the good one, which most episodes avoid."""
    action = np.repeat(["poor", "good", "rare"], [2000, 980, 20])
    frame = pd.DataFrame({"episode": range(3000), "state": 0, "action": action})
    frame["reward"] = frame["action"].map({"poor": 0, "good": 0.9, "rare": 0.95})
    assert fit(frame, 1).table["action"][0] == "rare"
    certified = fit(frame, 1, reward_range=(0, 1))
    assert (certified.table["action"][0], certified.summary.visit_penalty) == ("good", 1)
    assert certified.summary.lower_bound > 0.85


def test_policies_are_compared_in_pairs():
    def policy(*actions):
        return pd.DataFrame({"state": range(3), "action": actions})

    policies = {"best": policy(0, 1, 1), "same": policy(0, 1, 1), "worse": policy(1, 1, 1)}
    log, settings = hj.read_log(FRAME), {"reward_range": (0, 1), "independent": True}
    found = hj.analysis.compare_policies(log, policies, 3, **settings)
    same, worse, _ = found.differences
    assert (same.estimate, same.interval, same.better) == (0, (0, 0), None)
    best, other = (
        true_value(pd.concat([policies[name].assign(step=h) for h in range(3)]), *SMALL)
        for name in ("best", "worse")
    )
    assert worse.interval[0] < best - other < worse.interval[1]
    assert worse.verdict.startswith("'best' is probably better")
    alone = hj.evaluate_log(log, policies["best"], 3, delta=0.05 / 3, **settings)
    assert found.summaries["best"].lower_bound == alone.lower_bound
    assert "probably worse" in hj.evaluate_log(log, policy(1, 0, 0), 3).verdict


def test_independence_may_be_declared_of_some_policies_only():
    rules = {"best": [0, 1, 1], "worse": [1, 1, 1]}
    policies = {name: pd.DataFrame({"state": range(3), "action": x}) for name, x in rules.items()}

    def compare(independent):
        settings = {"reward_range": (0, 1), "independent": independent}
        return hj.analysis.compare_policies(hj.read_log(FRAME), policies, 3, **settings)

    every, none, best, worse = map(compare, (True, False, ["best"], np.array(["worse"])))
    for name, declared, other in ("best", best, worse), ("worse", worse, best):
        assert declared.summaries[name].lower_bound == every.summaries[name].lower_bound
        assert other.summaries[name].lower_bound == none.summaries[name].lower_bound
        assert every.summaries[name].lower_bound > none.summaries[name].lower_bound
    doubted = ["if it was not learned" in x.differences[0].verdict for x in (best, worse)]
    assert doubted == [False, True]
    with pytest.raises(ValueError, match="independent names 'bets'"):
        compare(["bets"])
    with pytest.raises(ValueError, match="a list of names"):
        compare({"best": True, "worse": False})


def test_there_is_no_bound_without_a_declared_range():
    summary = fit().summary
    assert (summary.certified, summary.lower_bound, summary.floor) == (False, None, None)
    assert "`reward_range=(LOW, HIGH)`" in summary.no_bound_reason


def test_a_step_that_terminates_at_once_is_counted():
    result = fit(tiny("1,a,x,1,1", "2,a,y,0,1", "3,b,y,0,1"), reward_range=(0, 1))
    assert result.summary.behaviour_return == pytest.approx(1 / 3)
    assert result.table["action"][0] == "x"
    assert 0.9 < result.table["value"][0] <= 1
    assert result.summary.estimate is None
    assert "at least 50 episodes" in result.summary.no_estimate_reason
    assert result.summary.bound_is_floor


@pytest.mark.parametrize(("ends", "first"), [(None, "x"), ("cut", "y")])
def test_a_short_episode_is_terminal_unless_it_is_said_to_be_cut(ends, first):
    """After x the log stops. If that is the end, x costs 1 in all; if not, it may cost more."""
    frame = tiny("1,a,x,-1,", "2,a,y,-1,", "2,b,y,-0.5,", "2,b,y,0,").drop(columns="terminated")
    result = fit(frame, read={"ends": ends})
    assert result.table["action"][0] == first
    assert any("taken as terminal" in line for line in result.summary.assumptions) == (not ends)
    assert any("cut off before the horizon: 1." in line for line in result.summary.notes) == bool(
        ends
    )


def test_an_unseen_choice_is_never_preferred_and_is_marked_where_there_is_no_other():
    result = fit(tiny("1,a,y,-1,0", "1,b,x,-1,0", "1,b,x,-1,0", "1,b,x,-1,1"))
    table = result.table
    assert table["action"].tolist() == ["y", "x"] * 3
    assert table["supported"].tolist() == [True, False, False, True, False, True]
    assert result.summary.learned_nothing
    assert result.summary.rows_past_horizon == 1
    assert "past the horizon of 3: 1, with rewards that sum to -1" in result.summary.notes[0]


def test_rows_without_episodes_are_pooled_and_need_two_declarations_to_be_certified():
    rows = FRAME.drop(columns=["episode", "step"])
    settings = {"read": {"episodes": "none"}, "reward_range": (0, 1), "scale": 0.03}
    result = fit(rows, **settings, stationary=True)
    assert result.table["action"].tolist() == BEST
    assert (result.summary.episodes, result.summary.behaviour_return) == (None, None)
    assert "`start=`" in result.summary.no_bound_reason
    summary = fit(rows, **settings, stationary=True, start=1).summary
    truth = true_value(result.table, *SMALL._replace(initial=np.eye(3)[1]))
    assert truth / 2 < summary.lower_bound < summary.interval[0] < truth < summary.interval[1]
    assert "`stationary=True`" in fit(rows, **settings, start=1).summary.no_bound_reason


def test_options_are_planned_with_from_a_log_of_steps():
    """Each option repeats one action for two steps."""
    options = hj.Options(np.tile(np.eye(2), (4, 1, 1)), np.zeros((4, 2)), max_duration=2)
    saved = Saved(options=options, option_labels=["left", "right"])
    result = fit(options=saved, reward_range=(0, 1), scale=0.03)
    choice = np.full((SMALL.horizon, 4, 2), 0.5)
    choice[:, :3] = np.eye(2)[(result.table["option"] == "right").astype(int)].reshape(-1, 3, 2)
    mdp = hj.MDP(
        np.concatenate([SMALL.transition, np.eye(4)[[[3, 3]]]]),
        np.pad((SMALL.transition * SMALL.reward).sum(-1), ((0, 1), (0, 0))),
        np.append(SMALL.initial, 0),
        horizon=SMALL.horizon,
    )
    truth, summary = hj.evaluate(mdp, hj.Policy(options, choice)).value, result.summary
    assert 0 < summary.lower_bound < summary.interval[0] < truth < summary.interval[1]
    log = hj.read_log(FRAME)
    again = hj.evaluate_log(log, result.table, options=saved)
    assert again.interval[0] < truth < again.interval[1]
    with pytest.raises(ValueError, match="give the file that holds them with `options=`"):
        hj.evaluate_log(log, result.table)


def test_a_log_of_option_decisions_is_certified_even_if_an_option_is_marked_as_cut_off():
    result = fit(DECISIONS, reward_range=(0, 1))
    assert result.table["option"].tolist() == BEST
    truth = true_value(result.table.rename(columns={"option": "action"}), *SMALL)
    assert result.summary.certified
    assert result.summary.lower_bound < result.summary.interval[0] < truth

    cut = DECISIONS.assign(truncated=False)
    cut.loc[cut.index[(cut["step"] < 2) & cut["terminated"]][0], ["terminated", "truncated"]] = (
        False,
        True,
    )
    summary = fit(cut, reward_range=(0, 1), scale=0.03).summary
    assert truth / 2 < summary.lower_bound < truth
    assert "cuts some options off" in summary.no_estimate_reason
    summary = hj.evaluate_log(hj.read_log(DECISIONS), result.table, reward_range=(0, 1))
    assert "chosen without them" in summary.no_bound_reason


@pytest.mark.parametrize("independent", [False, True])
def test_a_given_policy_is_bounded_and_warned_about(independent):
    policy = pd.DataFrame({"state": [0, 0, 1, 2], "action": [0, 1, 1, 1], "prob": [0.5, 0.5, 1, 1]})
    summary = hj.evaluate_log(
        hj.read_log(FRAME), policy, SMALL.horizon, reward_range=(0, 1), independent=independent
    )
    chances, values = np.array([[0.5, 0.5], [0, 1], [0, 1]]), np.zeros(4)
    for _ in range(SMALL.horizon):
        values[:3] = (chances * (SMALL.transition * (SMALL.reward + values)).sum(-1)).sum(-1)
    assert 0.5 < summary.lower_bound < summary.interval[0] < SMALL.initial @ values[:3]
    assert SMALL.initial @ values[:3] < summary.interval[1]
    assert any("too high" in note for note in summary.notes) != independent


@pytest.mark.parametrize(
    ("policy", "horizon", "message"),
    [
        ({"state": [0], "action": [0]}, None, "give `horizon=`"),
        ({"step": [0], "state": [0], "action": [0]}, 3, "lists 1 steps, but the horizon is 3"),
        ({"state": ["a"], "action": [0]}, 3, "none of the policy's states, such as 'a'"),
        ({"state": ["a"], "action": [0]}, 3, "whose states look like 0: use the same"),
        ({"state": [0], "action": ["go"]}, 3, "none of the policy's actions.*look like 0: use"),
        ({"status": [0], "offer": [0]}, 3, "name one column 'state' and one 'action'"),
        ({"state": [0], "offer": [0]}, 3, "name one column 'action'$"),
    ],
)
def test_a_policy_that_does_not_fit_the_log_is_refused(policy, horizon, message):
    with pytest.raises(ValueError, match=message):
        hj.evaluate_log(hj.read_log(FRAME), pd.DataFrame(policy), horizon)


def test_float32_is_refused_with_the_cure(float32):
    with pytest.raises(ValueError, match="jax_enable_x64"):
        fit()
