"""`python -m benchmarks.growth [WORD ...]`: time and memory at one size and at ten times it.

Each measurement is a new process, so that its peak memory and its compilation are its own.
"""

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import jax
import numpy as np

import hrljax as hj
from benchmarks import report
from benchmarks.harness import timed

Job = Callable[[], Any]


def sparse_planning(states: int, horizon: int = 50) -> Job:
    """A ring, on which each of 4 actions has 3 nearby outcomes."""
    rng = np.random.default_rng(0)
    successor = (np.arange(states)[:, None, None] + rng.integers(-5, 6, (states, 4, 3))) % states
    sparse = hj.Sparse(successor, np.broadcast_to(np.float32([0.5, 0.3, 0.2]), successor.shape))
    return partial(hj.solve, hj.MDP(sparse, rng.random((states, 4)), 0, horizon=horizon))


def offline(horizon: int = 50, episodes: int = 1000, replicates: int = 32) -> Job:
    """Simulate, PEVIO and evaluate on four rooms."""
    mdp, options = hj.envs.four_rooms(horizon=horizon, option_noise=0.1)

    def replicate(key: jax.Array) -> jax.Array:
        data = hj.simulate(key, mdp, hj.Policy.uniform(options), episodes)
        fit = hj.offline.PEVIO().fit(hj.Task.of(mdp, options), data, key)
        return hj.evaluate(mdp, fit.policy).value

    return partial(hj.batched(replicate), jax.random.split(jax.random.key(0), replicates))


def online(environment: Callable[[], tuple[hj.MDP, hj.Options]], episodes: int) -> Job:
    """UCRL with long options."""
    mdp, options = environment()
    return lambda: (
        hj.online.run(jax.random.key(0), mdp, options, hj.online.UCRL(), episodes=episodes).regret
    )


CASES: dict[str, tuple[int, Callable[[int], Job]]] = {
    "sparse planning: states": (100_000, sparse_planning),
    "sparse planning: horizon": (200, lambda size: sparse_planning(5000, size)),
    "offline: horizon": (50, lambda size: offline(horizon=size)),
    "offline: episodes": (3000, lambda size: offline(episodes=size)),
    "offline: replicates": (128, lambda size: offline(replicates=size)),
    "online, four rooms: episodes": (100, partial(online, hj.envs.four_rooms)),
    "online, Taxi: episodes": (100, partial(online, hj.envs.taxi)),
}


def measure(name: str, size: int) -> tuple[float, float, float]:
    """Seconds to run, seconds to compile, and the peak gigabytes of the process."""
    job = CASES[name][1](size)
    first = timed(job)[0]
    seconds = min(timed(job)[0] for _ in range(2 if first < 5 else 1))
    return seconds, first - seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    print(report.machine(), end="\n\n")
    print("| what grows | sizes | seconds | growth | compiling, s | peak GB |")
    print("| --- | --- | --- | --: | --- | --- |")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for name, (size, _) in CASES.items():
            if any(word in name for word in sys.argv[1:] or [""]):
                small, large = fresh.map(measure, [name] * 2, [size, 10 * size])
                pairs = [f"{a:.2f}, {b:.2f}" for a, b in zip(small, large, strict=True)]
                cells = [f"{size:,}; {10 * size:,}", pairs[0], f"{large[0] / small[0]:.1f}x"]
                print("|", " | ".join([name, *cells, *pairs[1:]]), "|", flush=True)


if __name__ == "__main__":
    main()
