"""FH-SMDP-UCRL on the river with exact regret: 64 seeds of 2,000 episodes, against numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import hrljax as hj
from benchmarks.harness import Race, Workload

SEEDS, EPISODES = 64, 2000


def river_race(duration: int, states: int = 5, horizon: int = 24) -> Race:
    from benchmarks.online_peer import ucrl_regret

    mdp, repeats = hj.envs.river(states, horizon, duration)
    options = None if duration == 1 else repeats
    keys = jax.random.split(jax.random.key(0), SEEDS)
    ours = hj.batched(
        lambda key: hj.online.run(key, mdp, options, hj.online.UCRL(), EPISODES).regret
    )

    successor, chance = (np.asarray(table[0]) for table in jax.tree.leaves(mdp.transition))
    transition = np.einsum("sab,sabx->sax", chance, np.eye(states)[successor])
    model = transition, np.asarray(mdp.mean_reward[0], float)
    peer = partial(ucrl_regret, *model, horizon, duration, SEEDS, EPISODES, 0.05)
    return Race(partial(ours, keys), peer, same_mean_regret)


def lazy_race() -> Race:
    """What lazy replanning saves in a batch, where planning is most of the work."""
    mdp, _ = hj.envs.random_garnet(jax.random.key(0), states=10, actions=3, horizon=20)
    keys = jax.random.split(jax.random.key(0), 16)

    def runs(lazy: bool) -> Callable[[], Any]:
        learner = hj.online.UCRL(pool=True, lazy=lazy)
        return partial(
            hj.batched(lambda key: hj.online.run(key, mdp, None, learner, 3000).regret), keys
        )

    def similar_regret(lazy: jax.Array, eager: jax.Array) -> None:
        np.testing.assert_allclose(np.mean(lazy[:, -1]), np.mean(eager[:, -1]), rtol=0.5)

    return Race(runs(lazy=True), runs(lazy=False), similar_regret)


def same_mean_regret(ours: jax.Array, peer: np.ndarray) -> None:
    """The two sides have different random numbers, so their means agree to 4 standard errors."""
    first, second = np.asarray(ours)[:, 99::100], peer[:, 99::100]
    error = np.sqrt((first.var(0) + second.var(0)) / SEEDS)
    np.testing.assert_array_less(abs(first.mean(0) - second.mean(0)), 4 * error)


WORKLOADS = [
    Workload("online UCRL, river, flat", "numba", 2.5, partial(river_race, 1)),
    Workload("online UCRL, river, duration 4", "numba", 2.5, partial(river_race, 4)),
    Workload(
        "online lazy replanning, random problem", "ours, planning every episode", None, lazy_race
    ),
]
