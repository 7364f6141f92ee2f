"""Online studies give what the library's functions give."""

import jax
import numpy as np
import pytest

import hrljax as hj
from hrljax.study.errors import StudyError
from hrljax.study.kinds import online
from hrljax.study.spec.build import stream

RIVER = {"name": "river", "states": 3, "horizon": 6, "duration": 2, "option_noise": 0.1}


def study(**keys):
    return hj.Study(kind="online", replicates=2, environment=RIVER, float64=True, **keys)


def test_segments_give_the_regret_of_one_long_run(monkeypatch):
    monkeypatch.setattr(online, "_SEGMENT_EPISODES", 110)
    at = [1, 100, 250, 299]
    setup = study(
        episodes=at, theory=True, learner={"name": "ucrl", "scale": {"sweep": [0.3, 1.0]}}
    )
    assert online.segment_lengths(setup) == [100, 100, 100]
    results = hj.run_study(setup, quiet=True)
    mdp, options = hj.envs.river(states=3, horizon=6, duration=2, option_noise=0.1)
    key = stream(jax.random.fold_in(jax.random.key(0), 1), "kind")
    direct = hj.online.run(key, mdp, options, hj.online.UCRL(0.3), 299, record_at=at)
    found = results.isel(setting=0, replicate=1)
    np.testing.assert_allclose(found.regret, direct.regret, rtol=1e-10)
    np.testing.assert_allclose(found.flat_regret, direct.flat_regret, rtol=1e-10)
    assert (results.plans == 299).all()
    rate = hj.theory.fixed_duration_rate(at, states=3, options=2, horizon=6, duration=2)
    np.testing.assert_allclose(found.ucrl_rate, rate)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"learner": "ucrl", "behaviour": "uniform"}, r"no \[behaviour\]"),
        ({"learner": "hrljax.offline:PEVIO"}, "no init method"),
        (
            {"learner": {"name": "two_phase", "subtasks": {"name": "river_subtasks", "states": 3}}},
            "too small a budget",
        ),
    ],
)
def test_a_mistake_is_named_before_anything_runs(keys, cause):
    with pytest.raises(StudyError, match=cause):
        hj.run_study(study(episodes=[5], **keys), quiet=True)
