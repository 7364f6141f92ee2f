"""Tables for terminals, spreadsheets and papers."""

import csv
import io

import numpy as np
import pytest

from hrljax.reporting.spreadsheets import as_csv
from hrljax.reporting.text import as_latex, as_text
from hrljax.study import summarise
from hrljax.study.report.tables import Report, readable
from tests.study.fixtures import results_of

LABELS = ["=1+1", "a_b%", "$x", "@cmd, -2", "[\\input{x}~^&#"]


@pytest.fixture
def table():
    return summarise(results_of(np.full((5, 1, 2), -1 / 3), [1000], LABELS))


def test_labels_stay_text_in_csv_and_numbers_stay_numbers(table):
    rows = list(csv.DictReader(io.StringIO(as_csv(table))))
    assert [row["learner"] for row in rows] == ["'=1+1", "a_b%", "$x", "'@cmd, -2", LABELS[-1]]
    assert float(rows[0]["mean"]) == -1 / 3


def test_labels_stay_text_in_latex(table):
    lines = as_latex(readable(table), "two\nlines").splitlines()
    assert lines[0].startswith("% two lines")
    assert lines[5] == r"=1+1 & $-$0.3333 $\pm$ 0.0000 \\"
    assert [line.split(" & ")[0] for line in lines[6:8]] == [r"a\_b\%", r"\$x"]
    assert lines[9].startswith(
        r"{[}\textbackslash{}input\{x\}\textasciitilde{}\textasciicircum{}\&\#"
    )


def test_greek_letters_need_no_package_in_latex():
    table = summarise(results_of(np.ones((1, 1, 2)), [10], ["ε-greedy --x"]))
    assert r"$\varepsilon$-greedy -{}-x &" in as_latex(readable(table), "")


def test_text_rounds_to_the_interval_and_shows_failures():
    values = [[[10.123, 12.123] * 8, [1.4e-6] * 16, [np.nan] + [1] * 15]]
    text = as_text(readable(summarise(results_of(values, [1, 2, 3000]))))
    assert text.splitlines()[0].split() == ["learner", "1", "2", "3,000"]
    for cell in ("11.12 ± 0.56", "1.4e-06", "NaN [1 NaN]"):
        assert cell in text


def test_what_float32_cannot_tell_from_zero_is_printed_as_zero():
    results = results_of([[[20, 20], [1e-9, 2e-9]]], [1, 2])
    assert readable(summarise(results)).iloc[0, -1].startswith("1.5e-09")
    assert readable(summarise(results.astype(np.float32))).iloc[0, -1] == "0.00 ± 0.00"


def test_a_report_describes_each_world_once_and_uses_the_studys_target():
    ones = np.ones((4, 2, 3))
    extra = {"bias": (ones * np.array([5, 5, 7, 7])[:, None, None], {"role": "problem"})}
    results = results_of(ones, [10, 20], list("abab"), {"slip": [0, 0, 1, 1]}, extra)
    results.attrs["study"] = '{"replicates": 3, "target": 4}'
    text = Report(results).text(full=False)
    assert "slip           bias\n0     5.000 ± 0.000\n1     7.000 ± 0.000\n" in text
    assert "stays at or below 4" in text
    assert "stays at or below" not in Report(results, "bias").text(full=False)


def test_a_report_names_the_best_value_and_a_learner_that_learned_nothing():
    gaps = np.array([[3, 3], [2, 1], [3, 3], [3, 3], [0, 0]], float)[..., None] * np.ones(4)
    extra = {"suboptimality": (gaps, {})}
    results = results_of(gaps, [10, 20], list("aabbc"), extra=extra, scale=[1, 0.5, 1, 2, np.nan])
    text = Report(results).text(full=False)
    assert "2.000 ± 0.000 at 0.5" in text
    assert "changed nothing for b. " in text


@pytest.mark.parametrize(
    ("replicates", "scales", "warned"),
    [(19, [], True), (20, [], False), (39, [1, 2], True), (40, [1, 2], False)],
)
def test_intervals_from_few_replicates_get_a_caution(replicates, scales, warned):
    swept = {"scale": scales} if scales else {}
    results = results_of(np.ones((len(scales) or 1, 1, replicates)), [10], **swept)
    results.attrs.update(title="Few", study=f'{{"replicates": {replicates}}}')
    assert ("fewer than 20 replicates" in Report(results).text(full=False)) == warned


@pytest.mark.parametrize(
    ("scales", "means", "better", "advice"),
    [
        ([0.1, 0.01, 1], [2, 1, 3], "lower", "Try scale below 0.01 for 'a'."),
        ([0.1, 0.01, 1], [2, 1, 3], "higher", "Try scale above 1 for 'a'."),
        ([0.1, 0.01, 1], [1, 2, 3], "lower", None),
        ([0.1, 0.01, 1], [1, 1, 3], "lower", None),
        ([0.1, 0.01, 1], [1, 0.99, 3], "lower", None),  # within the noise
        ([0.1, 0, 1], [2, 1, 3], "lower", None),
        (["a", "b", "c"], [1, 2, 3], "lower", None),
    ],
)
def test_a_sweep_that_ends_too_soon_is_pointed_out(scales, means, better, advice):
    noise = 0.1 * np.array([[1, 1, -1, -1], [-1, -1, 1, 1], [0, 0, 0, 0]])
    results = results_of((np.c_[means] + noise)[:, None], [10], scale=scales)
    results["loss"].attrs["better"] = better
    text = Report(results).text()
    assert advice in text if advice else "end of its sweep" not in text
