"""A rule on part of the state is worth what the table of every combination is."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import hrljax as hj
from hrljax.analysis.rules import spelled_out
from hrljax.io import read_policy
from hrljax.io.logs.parts import label_parts

WARDS = ["1", "2", "x=1, y"]
ROWS = pd.DataFrame(product([30, 70], WARDS, ["wait", "treat"]), columns=["age", "ward", "action"])
ROWS["reward"] = 2.0 ** np.arange(len(ROWS))  # so that a value tells every choice
LOG = hj.read_log(ROWS, columns={"state": ["age", "ward"]})


def policy(*rows, columns=("state", "action")):
    return pd.DataFrame(rows, columns=columns)


@pytest.mark.parametrize(
    ("rows", "treats"),
    [
        ([("age=30", "wait"), ("age=70", "treat")], lambda age, ward: age == 70),
        (
            [("age=30", "wait"), ("age=70", "treat"), ("ward=2, age=70", "wait")],
            lambda age, ward: age == 70 and ward != "2",
        ),
        (
            [("ward=1", "wait"), ("ward=2", "wait"), ('ward="x=1, y"', "treat")],
            lambda age, ward: ward == "x=1, y",
        ),
        (
            [
                ("age (binned)=under 65", "wait"),
                ("age (binned)=65 or more", "treat"),
                ("age (binned)=65 or more, ward=1", "wait"),
            ],
            lambda age, ward: age >= 65 and ward != "1",
        ),
        (  # one row's edge cuts another's bin in two
            [("age (binned)=20 or more", "treat"), ("ward=1,age (binned) = 50 or more", "wait")],
            lambda age, ward: age < 50 or ward != "1",
        ),
        (
            [("age=30.0", "wait"), ("age = 70", "treat"), ("age=70 ,ward=2.0", "wait")],
            lambda age, ward: age == 70 and ward != "2",
        ),
    ],
)
def test_a_rule_is_worth_the_mean_reward_of_its_choices(rows, treats):
    taken = [treats(row.age, row.ward) == (row.action == "treat") for row in ROWS.itertuples()]
    summary = hj.evaluate_log(LOG, policy(*rows), 1)
    assert summary.estimate == pytest.approx(ROWS["reward"][taken].mean())
    assert any("column by column" in note for note in summary.notes)
    assert not any("cover no logged state" in warning for warning in summary.warnings)


def test_a_mistyped_exception_is_a_warning():
    rows = ("age=30", "wait"), ("age=70", "treat"), ("age=70, wrad=2", "wait")
    assert "such as 'age=70, wrad=2'" in " ".join(hj.evaluate_log(LOG, policy(*rows), 1).warnings)


def test_rules_overlap_only_within_a_step_and_keep_their_probabilities():
    rows = [(0, "ward=1", "wait", 0.25), (0, "ward=1", "treat", 0.75), (1, "age=70", "wait", 1)]
    rows += [(1, "age=70, ward=2", "treat", 1), (1, "ward=9", "wait", 1), (1, "bed=1", "wait", 1)]
    given = read_policy(policy(*rows, columns=["step", "state", "action", "probability"]))
    table, findings = spelled_out(given, LOG.state_labels)
    states = np.array(table.state_labels)[table.state]
    choices = np.array(table.choice_labels)[table.choice]
    assert sorted(zip(table.step, states, choices, table.probability, strict=True)) == [
        (0, "age=30, ward=1", "treat", 0.75),
        (0, "age=30, ward=1", "wait", 0.25),
        (0, "age=70, ward=1", "treat", 0.75),
        (0, "age=70, ward=1", "wait", 0.25),
        (1, 'age=70, ward="x=1, y"', "wait", 1),
        (1, "age=70, ward=1", "wait", 1),
        (1, "age=70, ward=2", "treat", 1),
        (1, "bed=1", "wait", 1),
        (1, "ward=9", "wait", 1),
    ]
    assert [(found.code, found.facts["count"]) for found in findings] == [
        ("rules", 2),
        ("idle_rules", 2),
    ]


@pytest.mark.parametrize(
    "clash", [("age=70", "ward=2"), ("age=70, ward=2", "ward=2, age=70")], ids=["crossed", "twice"]
)
def test_rules_that_clash_are_refused(clash):
    with pytest.raises(ValueError, match="both cover the state 'age=70, ward=2'"):
        hj.evaluate_log(LOG, policy((clash[0], "treat"), (clash[1], "wait")), 1)


@pytest.mark.parametrize("first", ["age=30", "age=30, ward=1"], ids=["rule", "whole state"])
def test_a_row_that_covers_nothing_is_reported_once(first):
    notes = hj.evaluate_log(LOG, policy((first, "wait"), ("ward=9", "wait")), 1).notes
    assert sum("'ward=9'" in note for note in notes) == 1


def test_a_rule_may_join_the_bins_of_a_binned_log_but_not_cut_one():
    ages, columns = ["under 30", "30 to under 60", "60 or more"], ["age (binned)", "ward"]
    rows = pd.DataFrame(product(ages, [1], ["wait", "treat"]), columns=[*columns, "action"])
    log = hj.read_log(rows.assign(reward=[0, 1] * 3), columns={"state": columns})

    def value(treated):
        rules = policy(("ward=1", "wait"), (f"age (binned)={treated}, ward=1", "treat"))
        return hj.evaluate_log(log, rules, 1).estimate

    assert value("under 60") == pytest.approx(2 / 3)
    for cutting in "under 59", "31 or more", "40 to under 50":
        with pytest.raises(ValueError, match="only part of the log's bin '30 to under 60'"):
            value(cutting)


def test_a_row_for_both_settles_a_clash():
    rows = ("age=70", "treat"), ("ward=2", "treat"), ("age=70, ward=2", "wait")
    table, _ = spelled_out(read_policy(policy(*rows)), LOG.state_labels)
    waits = table.state[table.choice == table.choice_labels.index("wait")]
    assert ([table.state_labels[n] for n in waits], len(table.state)) == (["age=70, ward=2"], 4)


@pytest.mark.parametrize("label", [7, "plain", "a=1, a=2", "a=1, and more", "a==1"])
def test_other_labels_have_no_parts(label):
    assert label_parts(label) == {}
