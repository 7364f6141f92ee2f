"""The cost of `sample_counts` at 1e12 episodes, against its own cost at 1,000."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import hrljax as hj
from benchmarks.harness import Race, Workload

LARGE, SMALL = 10**12, 10**3


def race(problem: Callable[[], tuple[hj.MDP, hj.Options]], tables: int) -> Race:
    mdp, options = problem()
    behaviour = hj.Policy.uniform(options)
    keys = jax.random.split(jax.random.key(0), tables)
    sample = hj.batched(hj.sample_counts, in_axes=(0, None, None, None))
    exact = np.asarray(hj.occupancy(mdp, behaviour).state_action)

    def check(large: Any, small: Any) -> None:
        for counts, size in ((large, LARGE), (small, SMALL)):
            visits = np.asarray(counts.visits)
            np.testing.assert_array_equal(visits.sum((2, 3)), size)
            expected = tables * size * exact
            assert (abs(visits.sum(0) - expected) <= 6 * np.sqrt(expected) + 6).all()

    def run(size: int) -> Any:
        return sample(keys, mdp, behaviour, np.asarray(size))

    return Race(partial(run, LARGE), partial(run, SMALL), check)


def random_problem() -> tuple[hj.MDP, hj.Options]:
    return hj.envs.random_dense(jax.random.key(0), states=10, actions=3, horizon=20, options=3)


WORKLOADS = [
    Workload(
        f"count sampling at K=1e12: {name}",
        "ours at K=1e3",
        0.8,
        partial(race, problem, tables),
        x64=True,
    )
    for name, problem, tables in [
        ("256 tables, S=10, A=3, O=3, H=20", random_problem, 256),
        ("16 tables, four rooms", partial(hj.envs.four_rooms, option_noise=0.1), 16),
    ]
]
