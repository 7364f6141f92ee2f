"""Building studies, sorting their settings into programs, and the draws of each replicate."""

import os
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest

import hrljax as hj
from hrljax.study import StudyError
from hrljax.study.kinds.kind import WIDEST_SWEEP
from hrljax.study.run.engine import Engine, Resources, evict
from hrljax.study.run.pools import open_pool
from tests.study import toy

TOY = toy.__name__
TRACES = []


class CountingPEVIO(eqx.Module):
    scale: float

    def fit(self, task, data, key):
        TRACES.append(self.scale)
        return hj.offline.PEVIO(self.scale).fit(task, data, key)


def numpy_width(evidence):
    return np.sqrt(evidence.visits)


def run(**changes):
    return hj.run_study(toy.study(**changes), quiet=True)


def jobs(**changes):
    return Engine(toy.study(**changes), Resources()).job_settings()


@pytest.mark.usefixtures("float32")
def test_every_setting_gets_its_own_numbers_and_every_replicate_its_own_draws():
    results = run(
        seed=3,
        replicates=3,
        environment={
            "name": f"{TOY}:random_state",
            "horizon": {"sweep": [1, 2]},
            "spread": {"sweep": [1.0, 3.0]},
        },
        learner={"name": "walker", "gain": {"sweep": [1, 0.5]}, "power": {"sweep": [1, 2]}},
    )
    assert dict(results.sizes) == {"setting": 16, "episodes": 2, "replicate": 3}
    gain, power, spread = (results[name].values[:, None] for name in ("gain", "power", "spread"))
    for replicate in range(3):
        key = jax.random.fold_in(jax.random.key(3), replicate)
        reward = float(jax.random.uniform(jax.random.fold_in(key, 0)))
        key, draws = jax.random.fold_in(key, 3), []
        for _ in range(6):
            key, used = jax.random.split(key)
            draws.append(float(jax.random.normal(used)))
        expected = spread * reward + (gain * np.cumsum(draws)[[1, 5]]) ** power
        np.testing.assert_allclose(results["total"][..., replicate], expected, atol=1e-5)


def test_only_structure_makes_another_program():
    fixed, random = f"{TOY}:one_state", f"{TOY}:random_state"
    assert len(jobs(environment={"name": fixed, "reward": {"sweep": [1, 2, 3]}})) == 1
    assert len(jobs(environment={"name": random, "spread": {"sweep": [1, 0.5]}})) == 1
    assert len(jobs(environment={"name": fixed, "horizon": {"sweep": [1, 2]}})) == 2
    assert len(jobs(environment={"name": f"{TOY}:branching", "spread": {"sweep": [1, 1.5]}})) == 2


def test_a_kind_can_make_more_of_a_fixed_problem_structure(monkeypatch):
    kind = replace(toy.SEGMENTED, structure=lambda mdp, _: int(mdp.reward_range[1] > 1))
    monkeypatch.setattr(toy, "SEGMENTED", kind)
    study = toy.study(
        kind="toy", environment={"name": f"{TOY}:one_state", "reward": {"sweep": [0, 1, 2]}}
    )
    built = Engine(study, Resources()).jobs.values()
    assert [list(job.settings) for job in built] == [[0, 1, 2, 3], [4, 5]]
    assert [job.trial(0, 0).structure for job in built] == [0, 1]


def test_a_flat_behaviour_chooses_among_actions():
    behaviour = {"name": "uniform", "flat": {"sweep": [False, True]}}
    built = Engine(toy.study(environment="river", behaviour=behaviour), Resources()).jobs.values()
    assert [job.trial(0, 0).behaviour.options.is_primitive for job in built] == [
        False,
        True,
    ]


def test_a_sweep_of_fifty_scales_is_traced_and_compiled_once():
    compiled = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration") and "block" in details["fun_name"]:
            compiled.append(details)

    study = hj.Study(
        replicates=5,
        episodes=[20],
        environment={"name": "river", "states": 3, "horizon": 4, "duration": 2},
        behaviour={"name": "epsilon_optimal", "epsilon": {"sweep": [0.5, 1.0]}},
        learner={"name": f"{__name__}:CountingPEVIO", "scale": {"sweep": {"linear": [0, 1, 50]}}},
    )
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        results = hj.run_study(study, chunk=2, quiet=True)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert (len(TRACES), len(compiled)) == (1, 1)
    # More pessimism never raises an estimate, also across the rounds that a wide sweep runs in.
    assert WIDEST_SWEEP < 50
    estimates = results["estimate"].values.reshape(2, 50, 5)
    assert (np.diff(estimates, axis=1) <= 1e-6).all()
    assert (estimates[:, 0].mean(-1) > estimates[:, -1].mean(-1)).all()
    assert not np.allclose(estimates[0], estimates[1])


@pytest.mark.parametrize("device", [None, "cpu"])
def test_the_thread_that_computes_has_the_callers_default_device(device):
    with jax.default_device(device), open_pool(toy.study(), Resources()) as pool:
        assert pool.submit(lambda engine: jax.default_device.value).result() == device


def test_precision_is_the_studys_own():
    assert run()["total"].dtype == np.float32
    with jax.enable_x64(False):
        assert run(float64=True)["total"].dtype == np.float64


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"environment": {"name": "four_room"}}, "environment: .*Did you mean 'four_rooms'"),
        ({"environment": {"name": "river", "horizn": 3}}, "'horizn'.*Did you mean 'horizon'"),
        ({"environment": {"name": "river", "replicates": 3}}, "top of the file"),
        ({"environment": {"name": "four_rooms", "slip": {"sweep": [0.1, 2.0]}}}, "with slip = 2.0"),
        ({"environment": {"name": "gymnasium", "horizon": 3}}, "needs the key 'id'"),
        ({"environment": {"name": "gymnasium", "id": "Taxy-v4", "horizon": 3}}, "Taxy"),
        ({"environment": {"name": f"{TOY}:Walker"}}, r"must return \(mdp, options\)"),
        ({"environment": {"name": "no_such_module:f"}}, "no module 'no_such_module'"),
        ({"environment": {"name": f"{TOY}:one_stat"}}, "Did you mean 'one_state'"),
        ({"behaviour": {"name": "epsilon_optimal", "epsilon": 2}}, "behaviour: epsilon"),
        ({"learner": {"name": "pevi"}}, "Did you mean 'pevio'"),
        ({"learner": {"name": "ucrl"}}, 'kind = "online"'),
        ({"environment": {"name": "Taxi-v4"}}, 'id = "Taxi-v4"'),
        ({"environment": {"name": "gymnasium", "is_rainy": "False"}}, "true or false"),
        ({"learner": {"name": "pevio", "width": f"{__name__}:numpy_width"}}, "use jax.numpy"),
        ({"learner": {"name": "pevio", "scal": 1}}, "Did you mean 'scale'"),
        ({"learner": {"name": "pevio", "scale": [0.1, 1]}}, "sweep"),
        ({"learner": {"name": "pevio", "scale": "0,1"}}, "must be a number"),
        ({"learner": {"name": "pevio", "scale": {"sweep": [1, -1]}}}, "with scale = -1"),
        ({"learner": {"name": "pevio", "flat": "false"}}, "true or false"),
        ({"learner": {"name": f"{TOY}:Walker"}}, "no method fit"),
        ({"learner": {"name": "pevio", "width": len}}, "my_module:name"),
    ],
)
def test_a_mistake_stops_the_study_before_any_work(tmp_path, changes, message):
    study = toy.study(**{"kind": "offline", "learner": {"name": "pevio"}} | changes)
    with pytest.raises(StudyError, match=message):
        hj.run_study(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, '`device="tpu"`: JAX finds no such device'),
        ({"device": "cuda"}, "cpu, gpu or tpu"),
        ({"memory": "lots"}, "`memory=`.*2GB"),
        ({"chunk": 0}, "`chunk=` is 0"),
        ({"workers": 2, "dask": "somewhere"}, "`dask=` .*`workers=` .*only one"),
        ({"shard": "4/3"}, '`shard="4/3"`: write i/n'),
        ({"overrides": ["seed"]}, "`overrides=` 'seed'"),
        ({"overrides": ["headline=totl"]}, "Did you mean 'total'"),
        ({"overrides": ["replicates=2e9", "learner.gain={sweep={log=[1,2,999]}}"]}, "take 32.0 TB"),
    ],
)
def test_an_impossible_request_is_refused(tmp_path, options, message):
    with pytest.raises(StudyError, match=message) as refusal:
        hj.run_study(toy.study(), tmp_path / "out", **options)
    assert "--" not in str(refusal.value)
    assert not (tmp_path / "out").exists()


def test_an_empty_cache_folder_turns_off_the_caches_of_xla_too():
    names = "jax_compilation_cache_dir", "jax_enable_compilation_cache"
    before = {name: jax.config.values[name] for name in names}
    try:
        jax.config.update("jax_compilation_cache_dir", "")
        jax.config.update("jax_enable_compilation_cache", True)
        Engine(toy.study(), Resources())
        assert not jax.config.values["jax_enable_compilation_cache"]
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    for name, read, written in (
        ("old", 1, 1),
        ("read again", 4, 1),
        ("new", 2, 3),
        ("older", 0, 0),
    ):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (read, written))
    evict(tmp_path, 25)
    evict(tmp_path / "absent", 25)
    assert {path.name for path in tmp_path.iterdir()} == {"read again", "new"}
