"""Each figure draws the numbers that it is given, on the axes that it is given."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver

import hrljax as hj
from hrljax import plots

GRID = hj.envs.Grid("# #\n   ")  # state 0 above states 1, 2 and 3


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture
def table():
    mean = np.array([4.0, 2.0, 3.0, 0.0])
    keys = {"learner": "a", "scale": [1, 1, 0.1, 0.1], "episodes": [10, 100] * 2}
    return pd.DataFrame({**keys, "mean": mean, "low": mean - 1, "high": mean + 2, "failed": 0})


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def arrows(ax):
    """By the cell that it starts in, the sign of each black arrow as (right, down)."""
    quiver = next(item for item in ax.collections if isinstance(item, Quiver))
    tails = np.round(quiver.get_offsets()).astype(int).tolist()
    return dict(zip(map(tuple, tails), np.sign([quiver.U, quiver.V]).T.tolist(), strict=True))


def test_learning_curves(ax, table):
    assert plots.learning_curves(table, ax) is ax
    assert legend(ax) == ["scale = 0.1", "scale = 1"]
    assert ax.lines[1].get_xydata().tolist() == [[10, 4], [100, 2]]
    assert set(ax.collections[1].get_paths()[0].vertices[:, 1]) == {3, 1, 6, 4}


def test_what_cannot_be_drawn_is_said(ax, table):
    table.loc[0, ["mean", "failed"]] = np.nan, 3
    plots.regret_curves(table, ax, slopes=())
    notes = " ".join(text.get_text() for text in ax.texts)
    assert "NaN in up to 3 of the replicates" in notes
    assert "off the log axis" in notes


def test_a_long_legend_lies_clear_of_the_axes(ax):
    many = pd.DataFrame({"scale": np.repeat(range(4), 2), "episodes": [1, 2] * 4, "mean": 1.0})
    plots.learning_curves(many, ax)
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1


def test_sweep_curves_have_a_band_over_numbers_and_bars_over_text(ax, table):
    assert plots.sweep_curves(table, "scale", ax) is ax
    assert legend(ax) == ["episodes = 10", "episodes = 100"]
    assert ax.lines[0].get_xydata().tolist() == [[0.1, 3], [1, 4]]
    other = Figure().add_subplot()
    plots.sweep_curves(table[::2].assign(learner=["$b", "a"], scale=1), "learner", other)
    assert [label.get_text() for label in other.get_xticklabels()] == [r"\$b", "a"]
    bars = np.array(other.collections[-1].get_segments())
    assert bars.tolist() == [[[0, 3], [0, 6]], [[1, 2], [1, 5]]]


def test_a_guide_line_has_its_slope(ax):
    sizes = np.array([1, 10, 100, 1000])
    plots.regret_curves(pd.DataFrame({"episodes": sizes, "mean": sizes}), ax, slopes=(2 / 3,))
    assert np.polyfit(*np.log(ax.lines[-1].get_xydata().T), 1)[0] == pytest.approx(2 / 3)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")


def test_bounds_and_rates_are_told_apart(ax, table):
    one = table[:2]
    plots.bound_curves(one, {"bound": one.assign(mean=np.inf)}, ax, rates={"order": one})
    assert legend(ax) == ["measured", "bound: infinite", "order (rate)"]
    assert [line.get_linestyle() for line in ax.lines] == ["-", "--", ":"]
    with pytest.raises(ValueError, match="one setting"):
        plots.bound_curves(table, ax=ax)


def test_heat_map(ax, table):
    assert plots.heat_map(table, "scale", ax=ax) is ax
    assert ax.collections[0].get_array().tolist() == [[3, 0], [4, 2]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0.1", "1"]
    with pytest.raises(ValueError, match="several rows"):
        plots.heat_map(table, "learner", ax=ax)


def test_grid_values(ax):
    assert plots.grid_values([5, 6, 7, 8], GRID, ax) is ax
    assert ax.collections[0].get_array().tolist() == [[None, 5, None], [6, 7, 8]]
    assert ax.yaxis_inverted()
    with pytest.raises(ValueError, match="4 cells"):
        plots.grid_values([1, 2], GRID, ax)


def test_grid_policy_and_option(ax):
    moves = np.eye(4)[[[1, 0], [3, 0], [0, 0], [2, 0]]]  # option 0: down, right, up, left
    starts = np.array([[1, 1], [1, 1], [1, 1], [0, 1]], bool)
    options = hj.Options(moves, [[0, 1], [0.5, 1], [1, 1], [0, 1]], initiation=starts)
    plots.grid_option(options, 0, GRID, ax)
    assert arrows(ax) == {(1, 0): [0, 1], (0, 1): [1, 0], (1, 1): [0, -1]}
    assert ax.collections[0].get_array().tolist() == [[None, 0, None], [0.5, 1, 0]]
    other = Figure().add_subplot()
    plots.grid_policy(hj.Policy(options, np.eye(2)[[0, 0, 0, 1]]), GRID, other, names=["in", "up"])
    assert arrows(other) == arrows(ax) | {(2, 1): [0, -1]}
    assert legend(other) == ["in", "up"]
