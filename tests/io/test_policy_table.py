"""Policy files."""

import csv

import pandas as pd
import pytest

from hrljax.io import read_policy, write_policy

LABELS = [
    "=cmd|' /C calc'!A0",
    "+1+1",
    "-2+3",
    "@SUM(A1)",
    "'=x",
    "'plain",
    "-1",
    "007",
    "NA",
    "a,b",
]


def test_formulas_stay_text_and_every_label_round_trips(tmp_path):
    path = tmp_path / "policy.csv"
    write_policy(pd.DataFrame({"step": 0, "state": LABELS, "action": LABELS[::-1]}), path)
    written = [row["state"] for row in csv.DictReader(path.read_text().splitlines())]
    assert written == [f"'{label}" for label in LABELS[:5]] + LABELS[5:]
    policy = read_policy(path)
    assert [policy.state_labels[state] for state in policy.state] == LABELS
    assert [policy.choice_labels[choice] for choice in policy.choice] == LABELS[::-1]


def test_a_policy_may_be_random_stationary_or_count_from_one(tmp_path):
    path = tmp_path / "policy.csv"
    path.write_text("State;Option;Probability\na;x;0,25\na;y;0,75\n")
    policy = read_policy(path)
    assert (policy.horizon, policy.over_options) == (None, True)
    assert policy.probability.tolist() == [0.25, 0.75]
    path.write_text("step,state,action\n1,a,x\n2,a,y\n")
    assert read_policy(path).step.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,state,action\n0,a,x\n0,a,y", "line 3, column 'state': line 2 already covers"),
        ("state,action,probability\na,x,0.5\na,y,0.4", "line 2.*sum to 0.9"),
        ("state,action,probability\na,x,1.5\na,y,-0.5", "line 3.*between 0 and 1"),
        ("state,action\na,", "line 2, column 'action': the cell is empty"),
        ("step,state,action\n-1,a,x", "line 2, column 'step'"),
        ("state,action,option\na,x,o", "both an action and an option column"),
    ],
)
def test_a_policy_that_contradicts_itself_is_refused(tmp_path, text, message):
    (tmp_path / "policy.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_policy(tmp_path / "policy.csv")
