import numpy as np
import pytest

import hrljax as hj
from hrljax.discovery import report, rounding_cost

# Walk right along four cells into a terminal fifth. The last move pays 1; action 0 stays.
MOVES = np.minimum(np.arange(5)[:, None] + np.arange(2), 4)
PAID = np.outer(np.arange(5) == 3, [0.0, 1])


def corridor(start):
    transition = hj.Sparse(MOVES[..., None], np.ones((5, 2, 1)))
    return hj.MDP(transition, PAID, start, 4, terminal=np.arange(5) == 4)


def options(right=1.0, stop=1.0):
    """Go right and stop in cell 2; stay for ever."""
    policy = np.broadcast_to([[1 - right, right], [1, 0]], (5, 2, 2))
    return hj.Options(policy, np.outer(np.arange(5) == 2, [stop, 0]))


def test_a_report_that_can_be_worked_out_by_hand():
    found = report([corridor(0), corridor(3)], options())
    assert (found.value, found.bias, found.value_kept) == (1, 0, 1)
    assert found.decisions == found.decision_cells == (2 + 1) / 2
    assert found.chosen[:, 0].tolist() == [0.5, 0, 0.5, 0.5, 0]
    assert found.running[:, 0].tolist() == [0.5, 0.5, 0.5, 1, 0]
    assert found.durations[0] == pytest.approx(5 / 3)
    assert found.flat_decisions == 4  # a tie goes to staying, so it waits for the last moment
    assert found.never_chosen == [1]
    assert str(found).endswith("0       1.5      1.67  0, 2, 3\n     1  never chosen")


def test_what_rounding_costs():
    rounding = rounding_cost([corridor(0), corridor(3)], options(right=0.4, stop=0.6))
    assert rounding.value_lost == pytest.approx((0.4**4 + 1 - 0.6**4) / 2)
    assert np.array_equal(rounding.options.policy, options(right=0.0).policy)
    assert np.array_equal(rounding.options.termination, options().termination)


def test_options_that_do_not_fit_a_task_are_refused():
    masked = corridor(0).with_fields(allowed=np.arange(10).reshape(5, 2) != 3)
    with pytest.raises(ValueError, match="can take action 1 in state 1"):
        report([corridor(0), masked], options())
