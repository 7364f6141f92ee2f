"""A bound is withheld where its premise is in doubt, and otherwise states it."""

import numpy as np
import pandas as pd
import pytest

import hrljax as hj
from hrljax.analysis import evaluating
from hrljax.analysis.certificate import Certificate, _obstacle
from hrljax.analysis.summary import assumptions_of
from hrljax.io import LogProblem, Saved

STEPS = pd.DataFrame({"state": [0, 1] * 2, "action": 0, "reward": [1, 0] * 2, "terminated": False})


@pytest.mark.parametrize(
    ("flags", "ends", "horizon", "refused"),
    [
        ({"terminated": False}, None, 2, True),
        ({}, "cut", 2, True),
        ({"terminated": False}, None, 1, False),
        ({"terminated": True}, None, 2, False),
        ({"terminated": False, "truncated": False}, None, 2, False),
    ],
)
def test_an_option_that_may_have_been_cut_off_is_not_certified(flags, ends, horizon, refused):
    row = {"state": "a", "option": "go", "utility": 1, "duration": 1, "next_state": "b"}
    log = hj.read_log(pd.DataFrame({"episode": [0, 1], **row, **flags}), ends=ends)
    reason = _obstacle(LogProblem.of(log, horizon, reward_range=(-1, 1)), log.first >= 0)
    assert "add a truncated column" in reason if refused else reason is None


def test_unflagged_time_limits_and_selected_rows_are_named():
    def said(frame, **read):
        return " ".join(assumptions_of(LogProblem.of(hj.read_log(frame, **read), 4)))

    assert "time limit" in said(STEPS)
    assert "time limit" not in said(STEPS.assign(truncated=[False, True] * 2))
    assert "unselected" in said(STEPS.assign(next_state=[1, 0] * 2), episodes="none")
    assert "unselected" not in said(STEPS)


@pytest.mark.parametrize("discovered", [False, True])
def test_no_episode_is_fresh_for_options_that_came_from_a_log(monkeypatch, discovered):
    def certify(problem, policy, fresh, delta, seed):
        return Certificate(None, "reused" if fresh is None else "fresh")

    monkeypatch.setattr(evaluating, "certify", certify)
    monkeypatch.setattr(evaluating, "estimate_with_interval", lambda *_: "not needed")
    options = hj.Options(np.ones((2, 1, 1)), np.zeros((2, 1)))
    saved = Saved(options=options, notes={"discovered_from_log": discovered})
    policy = pd.DataFrame({"state": [0, 1], "option": 0})
    summary = hj.evaluate_log(hj.read_log(STEPS), policy, 4, options=saved, independent=True)
    assert summary.no_bound == ("reused" if discovered else "fresh")
    assert any("learned from a log" in note for note in summary.notes) == discovered
    assert any("without this log" in line for line in summary.assumptions) != discovered
