"""`explain`, in Python and on the command line, on small real studies."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import hrljax as hj
from hrljax.study import StudyError, explain, load_results
from hrljax.study.explaining.problems import _unseen
from tests.cli.test_studies import hrljax
from tests.study.fixtures import offline_results

MAP = "S...G\n##T##"
TRAP = f"""
replicates = 8
episodes = [3, 300]
[environment]
name = "gridworld"
text = '''{MAP}'''
horizon = 9
terminal = "T"
subgoals = "G"
primitives = false
option_noise = {{ sweep = [0.0, 0.2] }}
[[learner]]
name = "pevio"
label = "$options$"
scale = {{ sweep = [0.0, 0.1] }}
[[learner]]
name = "pevio"
label = "flat"
flat = true
scale = {{ sweep = [0.0, 0.1] }}
"""
OWN = """
import jax, hrljax as hj

def line(key):
    open(__file__ + ".ran", "w").close()
    mdp = hj.envs.gridworld("S.G", 3, slip=0.5 * jax.random.uniform(key))[0]
    return mdp, hj.envs.repeat_options(mdp, 2, option_noise=0.3)
"""
STORED = Path(__file__).parents[2] / "release/stored/0.1.0"


@pytest.fixture(scope="module")
def trap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trap")
    (folder / "trap.toml").write_text(TRAP)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        printed = hrljax("run", "trap.toml", "--chunk", 4)
    return folder / "runs/trap", printed


@pytest.fixture(scope="module")
def explained(trap):
    return explain(trap[0])


def test_each_world_gets_its_bias_and_the_cell_beside_the_trap(trap, explained):
    assert trap[1].splitlines()[-1] == explained.verdict == str(explained).splitlines()[0]
    clean, noisy = explained.comparisons
    assert (clean.world, clean.bias, clean.predicted_crossover) == ({"option_noise": 0}, 0, np.inf)
    mdp, options = hj.envs.gridworld(
        MAP, 9, terminal="T", subgoals="G", primitives=False, option_noise=0.2
    )
    found = hj.theory.quantities(mdp, options)
    assert noisy.bias == pytest.approx(1 - float(hj.solve(mdp, options).value), abs=1e-12)
    assert noisy.bias_terms["bias"].sum() == pytest.approx(noisy.bias, abs=1e-15)
    assert noisy.bias_terms.loc[0, ["row", "column"]].tolist() == [0, 2]
    assert noisy.predicted_crossover == pytest.approx(float(found.crossover))
    assert noisy.quantities["flat_concentrability"] == pytest.approx(
        float(found.flat_concentrability)
    )
    assert "in cell (0, 2), under option 0 (to G)" in " ".join(str(explained).split())
    assert "Hu and Leung's Corollary 1 predicts" in " ".join(str(explained).split())
    # With one option there is nothing to learn, so all of its loss is bias.
    np.testing.assert_allclose(noisy.sizes["bias_loss"], noisy.bias, atol=1e-6)
    np.testing.assert_allclose(noisy.sizes["learning_loss"], 0, atol=1e-6)
    np.testing.assert_allclose(noisy.sizes.eval("flat_loss - options_loss"), noisy.sizes["gain"])


def test_the_control_is_flat_learning_on_a_flat_behaviours_data(trap, explained):
    changes = ['behaviour={name="uniform", flat=true}']
    study = hj.study.load_study(trap[0].parents[1] / "trap.toml", changes)
    study = study.model_copy(update={"learner": study.learner[1:]})
    flat_data = hj.study.at_best(hj.run_study(study, quiet=True), "flat_suboptimality")
    sizes = explained.comparisons[1].sizes
    expected = flat_data["flat_suboptimality"][1].mean("replicate") - sizes["flat_loss"]
    np.testing.assert_allclose(sizes["data_gain"], expected, atol=1e-6)
    assert sizes["data_gain"][0] > 0.1


def test_the_command_prints_strict_json_and_draws_a_partial_folder(trap, tmp_path):
    folder = shutil.copytree(trap[0], tmp_path / "partial")
    next(folder.glob("chunks/*replicates-4-7*")).unlink()
    printed = hrljax("explain", folder, "--json", "--no-control", "--format", "svg")
    found = json.loads(printed, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
    names = {"bias", "crossover", "crossover_interval", "predicted_crossover"}
    assert [names <= set(comparison) for comparison in found["comparisons"]] == [True, True]
    assert found["comparisons"][0]["predicted_crossover"] is None
    assert "Partial results: 4 of 8 replicates." in found["notes"]
    assert "most in (0, 2)" in (folder / "explanation.svg").read_text()
    assert "jpg" in hrljax("explain", folder, "--format", "jpg", status=1)


def test_results_of_another_problem_are_not_explained_by_this_one(trap):
    results = load_results(trap[0])
    results.attrs["study"] = results.attrs["study"].replace("0.2]", "0.3]")
    found = explain(results, control=False)
    assert found.comparisons[1].bias_terms is None
    assert any("does not have the optima" in note for note in found.notes)


def test_own_code_runs_only_on_request_and_random_problems_are_averaged(tmp_path):
    (tmp_path / "own_line.py").write_text(OWN)
    (tmp_path / "own.toml").write_text(
        'replicates = 4\nepisodes = [10]\nenvironment = "own_line:line"\n'
        'learner = [{ name = "pevio" }, { name = "pevio", flat = true }]'
    )
    results = hj.run_study(tmp_path / "own.toml", tmp_path / "out", report=False, quiet=True)
    biases = (results["flat_suboptimality"] - results["suboptimality"]).values[0, 0]
    assert np.ptp(biases) > 0.01
    (tmp_path / "own_line.py.ran").unlink()
    printed = " ".join(hrljax("explain", tmp_path / "out").split())
    assert f"costs {biases.mean():.4g}" in printed
    assert "name the study's file with --study" in printed
    assert not (tmp_path / "own_line.py.ran").exists()

    given = {"study": tmp_path / "own.toml", "control": False}
    [found] = explain(tmp_path / "out", grid="S.G", **given).comparisons
    assert found.bias_terms["bias"].sum() == pytest.approx(biases.mean(), abs=1e-6)
    assert set(found.bias_terms["column"]) == {0, 1}
    with pytest.raises(StudyError, match="4 open cells"):
        explain(tmp_path / "out", grid="S..G", **given)
    (tmp_path / "own_line.py").write_text(OWN + "# edited")
    assert "is not the file" in explain(tmp_path / "out", **given).notes[-1]


def test_online_the_bias_is_paid_in_every_episode():
    sizes = {"states": 2, "horizon": 4}
    study = hj.Study(
        kind="online",
        replicates=2,
        episodes=[10, 100],
        environment={"name": "river", **sizes, "duration": 2, "option_noise": 0.2},
        learner=[{"name": "q_learning"}, {"name": "q_learning", "flat": True}],
    )
    explanation = explain(hj.run_study(study, report=False, quiet=True))
    [found] = explanation.comparisons
    np.testing.assert_allclose(found.sizes["bias_loss"], found.bias * np.array([10, 100]), 1e-4)
    size = found.predicted_crossover
    ours = hj.theory.fixed_duration_rate(size, **sizes, options=2, duration=2) + size * found.bias
    assert ours == pytest.approx(hj.theory.flat_ucrl_rate(size, **sizes, actions=2))
    assert "Restelli's Theorem 6.1" in " ".join(str(explanation).split())
    bars = explanation.figure().axes[2]
    assert (bars.get_xlabel(), bars.get_ylabel()) == ("value lost per episode", "state")
    assert sum(bar.get_width() for bar in bars.patches) == pytest.approx(found.bias)


def test_the_unseen_share_is_the_chance_that_no_episode_makes_the_decision():
    wanted, seen = np.array([0.5, 1.0, 0.5, 0.0]), np.array([0.1, 1.0, 0.0, 0.3])
    found = jax.jit(lambda *x: _unseen(*map(jax.numpy.log, x), (1, 10)))(wanted, seen)
    np.testing.assert_allclose(found, [(0.5 * 0.9**size + 0.5) / 2 for size in (1, 10)])


def test_rival_algorithms_are_flagged_and_can_be_paired():
    learners = [{"name": "pevio"}, {"name": "action_pevio"}, {"name": "pevio", "flat": True}]
    results = offline_results(np.c_[[3, 1, 2]][..., None] * np.ones((1, 2, 4)), 1, learner=learners)
    found = explain(results)
    assert found.verdict == "Options help from 10 to 100 episodes."
    assert "different algorithms" in found.notes[1]
    assert "do not describe it" in found.notes[2]
    paired = explain(results, learner="pevio")
    assert "do not describe it" not in " ".join(paired.notes)
    assert paired.verdict == "Flat learning does better from 10 to 100 episodes."
    assert "different algorithms" not in " ".join(paired.notes)


def test_a_side_whose_sweep_ends_too_soon_is_named():
    loss = np.c_[[1, 2, 3, 2, 1, 3]][..., None] * np.ones((1, 2, 4))
    notes = explain(offline_results(loss, scales=[0.1, 0.2, 0.3])).notes
    assert any(note.endswith("Try scale below 0.1 for 'options'.") for note in notes)


def test_a_released_folder_with_one_side_says_what_to_add():
    assert "flat = true" in hrljax("explain", STORED / "offline", status=1)


def test_the_bias_of_learned_options_is_that_of_the_setting_that_plays():
    learners = [
        {"name": "two_phase", "subtask_episodes": {"sweep": [1, 2]}},
        {"name": "ucrl", "flat": True},
    ]
    regret, bias = (np.c_[x][..., None] * np.ones((1, 2, 4)) for x in ([9, 5, 7], [0.8, 0.1, 0]))
    extra = {"regret": regret, "flat_regret": regret, "bias": bias}
    [found] = explain(
        offline_results(regret, 0, extra, kind="online", learner=learners)
    ).comparisons
    assert found.sizes["options_setting"].str.endswith("= 2").all()
    assert found.bias == pytest.approx(0.1)


def test_a_late_shard_is_explained_without_the_control(trap):
    results = load_results(trap[0])
    found = explain(results.assign_coords(replicate=results["replicate"] + 1000))
    assert "first 256 replicates" in found.notes[-1]
    assert "data_gain" not in found.comparisons[0].sizes
