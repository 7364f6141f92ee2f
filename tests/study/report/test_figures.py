"""Which panels a report lays out for a sweep."""

import re

import matplotlib
import numpy as np
import pytest

from hrljax.study import StudyError
from hrljax.study.report import figures
from hrljax.study.report.figures import save_figures
from tests.study.fixtures import offline_results, results_of


def texts(results, folder):
    """By figure, the words that it shows."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        paths = save_figures(results, folder, ["svg"])
    return {path.stem: re.findall(r">([^<>]+)</text>", path.read_text()) for path in paths}


def test_rivals_get_a_panel_each_and_one_at_their_best_and_labels_stay_text(tmp_path):
    values = np.random.default_rng(0).random((4, 2, 6))
    results = results_of(values, [10, 20], ["$x^$", "$x^$", "_a%", "_a%"], scale=[1, 2] * 2)
    shown = texts(results.assign_attrs(title="$1 or $2"), tmp_path)
    assert list(shown) == ["figure"]
    assert [shown["figure"].count(text) for text in ("$x^$", "_a%", "$1 or $2")] == [2, 2, 1]
    assert "each at its best scale" in shown["figure"]


def test_a_wide_sweep_is_thinned_and_mapped(tmp_path):
    shown = texts(results_of(np.ones((20, 2, 2)), [10, 20], scale=range(20)), tmp_path)
    assert any("8 of 20 settings" in text for text in shown["figure"])
    assert "scale" in shown["sweep"]


def test_with_one_size_each_learner_is_drawn_against_its_own_key(tmp_path):
    swept = {"scale": [1, 2, 3, np.nan, np.nan], "split": ["", "", "", "fold", "trim"]}
    shown = texts(results_of(np.ones((5, 1, 2)), [10], list("aaabb"), **swept), tmp_path)
    assert {"scale", "split", "fold", "a", "b", "10 episodes"} <= set(shown["figure"])


def test_theory_is_drawn_and_says_what_it_promises(tmp_path):
    ones = np.ones((1, 2, 2))
    extra = {
        "bound": (
            2 * ones,
            {"long_name": "Theorem", "role": "upper", "of": "loss", "valid": "sure"},
        ),
        "rate": (3 * ones, {"long_name": "Order", "role": "rate", "of": "loss"}),
        "sure": (ones < 0, {}),
    }
    shown = texts(results_of(ones, [10, 20], extra=extra), tmp_path)
    assert {"Theorem (not certified)", "Order (rate)", "measured"} <= set(shown["bounds"])
    shown = texts(results_of(ones, [10, 20], extra=extra | {"sure": (ones > 0, {})}), tmp_path)
    assert "Theorem (certified)" in shown["bounds"]
    with pytest.raises(StudyError, match="jpg"):
        save_figures(results_of(ones, [10, 20]), tmp_path, ["jpg"])


def test_the_footer_size_and_axes_are_those_that_were_used(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(figures.Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    values = np.random.default_rng(0).random((4, 2, 6))
    values[0, 0, :2], values[2, 0] = np.nan, 0
    results = results_of(values, [10, 20], list("aabb"), scale=[1, 2] * 2)
    save_figures(results, tmp_path, drop_failed=True, size=(7, 4), log_x=False, log_y=True)
    (figure,) = drawn
    footer = figure.get_supxlabel()
    assert (
        "4 to 6 replicates (panel 1) and 6 replicates (panel 2) and 3 replicates (panel 3)"
        in footer
    )
    assert "off the log axis" in footer
    assert tuple(figure.get_size_inches()) == (7, 4)
    assert {(ax.get_xscale(), ax.get_yscale()) for ax in figure.axes} == {("linear", "log")}


def test_offline_curves_show_the_optima_and_the_behaviour(tmp_path):
    results = offline_results(np.full((2, 2, 3), 4), 3, {"behaviour_value": 2.0})
    shown = texts(results, tmp_path)["figure"]
    assert {"flat optimum", "options' optimum", "behaviour"} <= set(shown)
