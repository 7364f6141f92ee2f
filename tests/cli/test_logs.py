"""`hrljax fit` and `hrljax evaluate`, from files to files."""

import gzip
import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from hrljax.cli import app
from hrljax.cli.flags import with_flags
from hrljax.reporting.numbers import rounded_down, rounded_up
from tests.logs import SMALL, simulate_frame

STATES = ["007", "=cmd", "NA", "end"]
FRAME = simulate_frame(np.random.default_rng(0), *SMALL, episodes=2000)
FRAME = FRAME.assign(
    state=np.take(STATES, FRAME["state"]),
    next_state=np.take(STATES, FRAME["next_state"]),
    action=np.take(["+up", "-down"], FRAME["action"]),
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("log.csv", index=False)
    return lambda words: CliRunner().invoke(app, words.split())


def test_fit_says_what_it_found_and_evaluate_reads_its_policy(run):
    result = run("fit log.csv --horizon 3 -o policy.csv --reward-range -1 1 --return-range -1 3")
    assert result.exit_code == 0, result.output
    text = " ".join(result.stdout.split())
    assert text.startswith("The policy is better for certain than current practice")
    for words in (
        "episodes 2,000, from the episode column",
        "states 3 actions 2 rewards 0.04 to 0.98 coverage 6 state-action pairs",
        f"behaviour {FRAME['reward'].sum() / 2000:.6g}",
        "from 667 held-out episodes",
        "with 95% confidence (the floor is -1)",
        "Every reward lies from -1 to 1.",
        "Wrote policy.csv: 9 rows, of which 0 are unsupported",
    ):
        assert words in text
    written = pd.read_csv("policy.csv", dtype=str, keep_default_na=False)
    assert list(written) == [
        "step",
        "state",
        "action",
        "value",
        "visits",
        "supported",
        "usual_action",
        "advantage",
        "advantage_error",
    ]
    assert written["state"].tolist()[:3] == ["007", "'=cmd", "NA"]
    assert written["action"].tolist()[:3] == ["'+up", "'-down", "'-down"]

    fitted = json.loads(run("fit log.csv --horizon 3 --json").stdout)
    given = json.loads(run("evaluate log.csv --policy policy.csv --json").stdout)
    assert (given["format_version"], given["horizon"], given["uncovered"]) == (1, 3, 0)
    assert fitted["interval"][0] < given["estimate"] < fitted["interval"][1]
    assert "none: no --reward-range" in run("evaluate log.csv --policy policy.csv").stdout


def test_a_messy_file_gives_the_policy_of_a_clean_one(run, tmp_path):
    messy = FRAME.sample(frac=1, random_state=0).assign(ward="Z\u00fcrich")
    messy = messy.rename(columns={"state": "Cluster", "next_state": " Next State"})
    text = "Export\r\n\r\n" + messy.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "messy.csv.gz").write_bytes(gzip.compress(f"{text};;\r\n".encode("cp1252")))
    run("fit log.csv --horizon 3 -o clean.csv")
    run("fit messy.csv.gz --horizon 3 -o messy.csv --column state=cluster --encoding cp1252")
    assert (tmp_path / "messy.csv").read_text() == (tmp_path / "clean.csv").read_text()


def test_a_workbook_with_dates_and_a_state_of_two_columns_is_fitted_and_evaluated(run):
    table = (
        FRAME[:600].drop(columns=["step", "next_state"]).replace("=cmd", "b").assign(ward="a, b")
    )
    table = table.assign(day=[f"0{step + 1}/0{3 - step}/2024" for step in FRAME["step"][:600]])
    table[::-1].to_excel("log.xlsx", index=False)
    source = "log.xlsx --column state=state --column state=ward --column date=day --horizon 3"
    assert "--date-format %d/%m/%Y" in run(f"fit {source}").stderr
    source += " --date-format %m/%d/%Y --json"
    assert run(f"fit {source} -o policy.csv").exit_code == 0
    written = pd.read_csv("policy.csv")
    assert written["state"][0] == 'state=007, ward="a, b"'
    written.assign(weight=1).to_csv("policy.csv", index=False)
    given = json.loads(run(f"evaluate {source} --policy policy.csv").stdout)
    assert (given["states"], given["uncovered"]) == (3, 0)
    assert any("'weight' was not used" in note for note in given["notes"])


def test_a_bound_at_the_floor_is_called_that(run):
    run("fit log.csv --horizon 3 -o policy.csv")
    result = run("evaluate log.csv --policy policy.csv --reward-range -1e9 1 --return-range -5 3")
    assert "at least -5, which is no more than the floor" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("log.csv --reward-range 0 0.5", "column 'reward': the reward of one step is"),
        ("log.csv --column state", "as in --column state=cluster"),
        ("log.csv --column state=place", "log.csv, line 1: there is no column 'place'"),
        ("log.csv --encoding klingon", "klingon"),
        ("log.csv --options log.csv", "not a whole file written by hrljax.save"),
        ("log.csv --delta 2", "--delta is 2"),
        ("log.csv --scale -1", "--scale is -1"),
        ("log.csv --reward-range -1 0.5", "outside --reward-range -1 0.5: widen"),
        ("log.csv --column state= --column reward=", "--column state=NAME --column reward=NAME"),
        (
            "log.csv --episodes steps --column step=",
            "--episodes steps needs: name it with --column",
        ),
        ("gone.csv", "there is no file gone.csv"),
        ("policy.csv", "policy.csv is a folder or an input"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_output_alone(run, tmp_path, words, message):
    (tmp_path / "policy.csv").write_text("earlier")
    result = run(f"fit {words} --horizon 3 -o policy.csv")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert (tmp_path / "policy.csv").read_text() == "earlier"


def test_findings_name_flags_in_the_text_and_in_json(run):
    FRAME[["state", "action"]].drop_duplicates("state").to_csv("policy.csv", index=False)
    command = "evaluate log.csv --policy policy.csv --horizon 3 --ends cut"
    summary = json.loads(run(f"{command} --json").stdout)
    assert summary["no_bound_reason"].startswith("no --reward-range LOW HIGH was declared")
    assert summary["notes"][0].startswith("--ends cut has no effect")
    assert any(note.endswith("If not, pass --independent.") for note in summary["notes"])
    assert "`" not in run(command).stdout


def test_each_file_names_the_flag_for_its_own_encoding(run, tmp_path):
    (tmp_path / "odd.csv").write_bytes("state,action,reward\ncaf\u00e9,x,1".encode("cp1252"))
    assert "with --encoding" in run("fit odd.csv --horizon 3").stderr
    assert "with --policy-encoding" in run("evaluate log.csv --policy odd.csv").stderr


@pytest.mark.parametrize(
    ("library", "command"),
    [
        ("raise `horizon=`, or pass `horizon=5`", "raise --horizon, or pass --horizon 5"),
        ("`outcome_rows=True`", "--outcome-rows"),
        ('`decimal=","`', "--decimal ','"),
        ('`columns={"step": ""}`', "--column step="),
        ('`columns={"action": "NAME, of option"}`', "--column 'action=NAME, of option'"),
        ('`columns={"state": ["a", "b"]}`', "--column state=a --column state=b"),
        ('`date_format="%d/%m/%Y %H:%M"`', "--date-format '%d/%m/%Y %H:%M'"),
        ("the state 'horizon=3' is not in log.csv", "the state 'horizon=3' is not in log.csv"),
    ],
)
def test_arguments_become_flags(library, command):
    assert with_flags(library) == command


@pytest.mark.parametrize("bound", [0.9999999, -1.0000001, 123456789.0, 1e-20, 0.0])
def test_printing_never_raises_a_bound(bound):
    assert bound - 1e-5 * abs(bound) <= float(rounded_down(bound)) <= bound
    assert bound + 1e-5 * abs(bound) >= float(rounded_up(bound)) >= bound


def test_several_policies_are_compared_and_none_is_dropped(run, tmp_path):
    for name, action in (("up", "+up"), ("down", "-down")):
        pd.DataFrame({"state": STATES[:3], "action": action}).to_csv(f"{name}.csv", index=False)
    command = "evaluate log.csv --policy up.csv --policy down.csv --horizon 3"
    assert run(command).stdout.startswith("'down.csv' is probably better: 'up.csv' less 'down.csv'")
    found = json.loads(run(f"{command} --json --report both.html").stdout)
    up, down = (found["summaries"][name]["estimate"] for name in ("up.csv", "down.csv"))
    assert found["differences"][0]["estimate"] == pytest.approx(up - down)
    assert "pass --independent-only FILE." in " ".join(found["summaries"]["up.csv"]["notes"])
    assert "pass --independent." in " ".join(
        run(command.replace("--policy up.csv", "")).stdout.split()
    )
    assert (tmp_path / "both.html").read_text().count("<circle") == 3
    found = json.loads(run(f"{command} --json --independent-only ./up.csv").stdout)["summaries"]
    declared = ["without this log" in " ".join(found[name]["assumptions"]) for name in found]
    assert declared == [True, False]
    assert "give it as a --policy too" in run(f"{command} --independent-only log.csv").stderr
    assert "give it or" in run(f"{command} --independent --independent-only up.csv").stderr


def test_the_report_is_one_page_in_which_labels_stay_text(run, tmp_path):
    FRAME.replace("NA", "<script>$x & y").to_csv("odd.csv", index=False)
    command = "fit odd.csv --horizon 3 --reward-range 0 1 --json --report"
    summary = json.loads(run(f"{command} out/report.html").stdout)
    page = (tmp_path / "out/report.html").read_text()
    assert not re.search(r"<script|<link|<img|src=|href=", page)
    text = html.unescape(page)
    for words in (
        summary["verdict"],
        *summary["assumptions"],
        rounded_down(summary["lower_bound"], 4),
    ):
        assert words in text
    assert "<td><script>$x & y</td>" in text
    assert "give --report another name" in run(f"{command} same.csv -o ./same.csv").stderr


def test_bins_come_with_the_policy(run):
    rng = np.random.default_rng(0)
    for name, oldest in (("one", 80), ("two", 200)):
        age, dose = rng.uniform(20, oldest, 3000), rng.integers(2, size=3000)
        table = {"age": age, "ward": rng.integers(2, size=3000), "action": dose}
        pd.DataFrame(table | {"reward": 1 * (dose == (age >= 50))}).to_csv(
            f"{name}.csv", index=False
        )
    columns = "--column state=age --column state=ward"
    fitted = run(f"fit one.csv --horizon 1 {columns} --bins age=2 -o policy.csv")
    assert fitted.exit_code == 0, fitted.output
    assert re.fullmatch(
        r"age \(binned\)=under (49|50|51)[.\d]*, ward=0", pd.read_csv("policy.csv")["state"][0]
    )
    later = json.loads(run(f"evaluate two.csv --policy policy.csv {columns} --json").stdout)
    assert (later["states"], later["estimate"]) == (4, pytest.approx(1, abs=0.02))
    assert "as in --bins age=4" in run("fit one.csv --horizon 1 --bins age").stderr
