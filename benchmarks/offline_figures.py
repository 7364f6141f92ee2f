"""What the offline learners achieve on four rooms and Taxi.

python -m benchmarks.offline_figures {rooms,taxi,certified} [--seeds N]
"""

import argparse
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array
from scipy.stats import sem

import hrljax as hj
from hrljax.offline import PEVIO, ActionPEVIO, OfflineLearner

Row = tuple[str, hj.Task, OfflineLearner, Sequence[int]]


@jax.jit
def true_value(
    learner: OfflineLearner, mdp: hj.MDP, task: hj.Task, data: hj.Episodes, key: Array
) -> Array:
    return hj.evaluate(mdp, learner.fit(task, data, key).policy).value


def show(mdp: hj.MDP, behaviour: hj.Policy, rows: Sequence[Row], seeds: int) -> None:
    """Print each row's mean true values with their standard errors. All share their episodes."""
    largest = max(max(sizes) for *_, sizes in rows)
    values: dict[str, list[list[Array]]] = {name: [] for name, *_ in rows}
    for seed in range(seeds):
        data_key, fit_key = jax.random.split(jax.random.key(seed))
        episodes = hj.simulate(data_key, mdp, behaviour, largest)
        for name, task, learner, sizes in rows:
            data = map(episodes.first, sizes)
            values[name].append([true_value(learner, mdp, task, d, fit_key) for d in data])
    for name, *_, sizes in rows:
        cells = zip(sizes, np.mean(values[name], 0), sem(np.array(values[name])), strict=True)
        print(name, *(f"{k:,}: {mean:.2f} ± {error:.2f}" for k, mean, error in cells), sep=" | ")


def rooms(seeds: int) -> None:
    """True values with noisy options and without any, from the same episodes."""
    mdp, options = hj.envs.four_rooms(option_noise=0.1)
    sizes = (30, 100, 300, 1_000, 3_000, 10_000, 30_000)
    rows: list[Row] = [("options, scale 0.1", hj.Task.of(mdp, options), PEVIO(0.1), sizes)]
    rows += [(f"flat, scale {x}", hj.Task.of(mdp), PEVIO(x), sizes) for x in (0.1, 0.01, 0)]
    show(mdp, hj.Policy.uniform(options), rows, seeds)


def taxi(seeds: int) -> None:
    """True values under two behaviours."""
    mdp, options = hj.envs.taxi()
    task, sizes = hj.Task.of(mdp, options), (1_000, 3_000, 10_000, 30_000)
    print(f"the best policy over the options: {hj.solve(mdp, options).value:.2f}")
    for make, small in ((hj.behaviours.uniform, 0.003), (hj.behaviours.epsilon_optimal, 0.01)):
        rows = [(f"{make.__name__}, scale {x}", task, PEVIO(x), sizes) for x in (small, 0.1)]
        show(mdp, make(mdp, options), rows, seeds)


def certified(seeds: int) -> None:
    """True values of certified settings on four rooms, around the size at which each passes 10."""
    jax.config.update("jax_enable_x64", True)
    mdp, options = hj.envs.four_rooms()
    task, uniform = hj.Task.of(mdp, options), hj.Policy.uniform(options)
    trim = PEVIO(1.0, "trim", width="best")
    rows: list[Row] = [
        ("paper", task, PEVIO.paper(), (30_000, 100_000)),
        ("trim", task, trim, (10_000, 30_000)),
        ("lower", task, ActionPEVIO(), (30, 100, 300)),
        ("pooled lower", task, ActionPEVIO(pool=True), (10, 30)),
    ]
    show(mdp, uniform, rows, seeds)

    mdp, options = hj.envs.four_rooms(option_noise=0.1)
    tasks = {"options": hj.Task.of(mdp, options), "flat": hj.Task.of(mdp)}
    noisy = [(f"noise 0.1, trim, {name}", task, trim, (100_000,)) for name, task in tasks.items()]
    show(mdp, hj.Policy.uniform(options), noisy, seeds)


if __name__ == "__main__":
    tables = {"rooms": rooms, "taxi": taxi, "certified": certified}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    tables[arguments.table](arguments.seeds)
