"""A bound is withheld where its premise is in doubt, and otherwise states it."""

import pandas as pd
import pytest

import hrljax as hj
from hrljax.analysis.certificate import _obstacle
from hrljax.io import LogProblem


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
