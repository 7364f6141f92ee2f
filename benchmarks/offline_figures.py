"""What the offline learners achieve on four rooms and Taxi.

python -m benchmarks.offline_figures {rooms,taxi,certified} [--seeds N]
"""

import argparse
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import Array

import hrljax as hj
from hrljax.offline import PEVIO, ActionPEVIO, OfflineLearner

Row = tuple[str, hj.Task, OfflineLearner, Sequence[int]]


@jax.jit
def true_value(
    learner: OfflineLearner, mdp: hj.MDP, task: hj.Task, data: hj.Episodes, key: Array
) -> Array:
    return hj.evaluate(mdp, learner.fit(task, data, key).policy).value


def first(episodes: hj.Episodes, size: int, shapes: Sequence[int]) -> hj.Episodes:
    """The first episodes, padded with empty ones to one of a few shapes, to save compilations."""
    shape = min(shape for shape in shapes if shape >= size)
    episodes = jax.tree.map(lambda field: np.asarray(field)[:shape], episodes)
    return episodes.with_fields(lengths=episodes.lengths * (np.arange(shape) < size))


def table(
    mdp: hj.MDP, behaviour: hj.Policy, rows: Sequence[Row], seeds: int, padded: bool = True
) -> Iterator[tuple[str, np.ndarray]]:
    """Each row's `[seed, size]` true values. All rows share their episodes."""
    largest = max(max(sizes) for *_, sizes in rows)
    values: dict[str, list[list[Array]]] = {name: [] for name, *_ in rows}
    for seed in range(seeds):
        data_key, fit_key = jax.random.split(jax.random.key(seed))
        episodes = hj.simulate(data_key, mdp, behaviour, largest)
        for name, task, learner, sizes in rows:
            shapes = (min(3_000, max(sizes)), max(sizes)) if padded else sizes
            data = (first(episodes, size, shapes) for size in sizes)
            values[name].append([true_value(learner, mdp, task, d, fit_key) for d in data])
    return ((name, np.array(found)) for name, found in values.items())


def show(name: str, values: np.ndarray, sizes: Sequence[int]) -> None:
    """Print means with their standard errors."""
    errors = values.std(0, ddof=1) / np.sqrt(len(values))
    cells = zip(sizes, values.mean(0), errors, strict=True)
    print(
        name,
        *(f"{size:,}: {mean:.2f} ± {error:.2f}" for size, mean, error in cells),
        sep=" | ",
        flush=True,
    )


def rooms(seeds: int) -> None:
    """True values with noisy options and without any, from the same episodes."""
    mdp, options = hj.envs.four_rooms(option_noise=0.1)
    sizes = (30, 100, 300, 1_000, 3_000, 10_000, 30_000)
    rows: list[Row] = [("options, scale 0.1", hj.Task.of(mdp, options), PEVIO(0.1), sizes)]
    rows += [(f"flat, scale {x}", hj.Task.of(mdp), PEVIO(x), sizes) for x in (0.1, 0.01, 0)]
    for name, values in table(mdp, hj.Policy.uniform(options), rows, seeds):
        show(name, values, sizes)


def taxi(seeds: int) -> None:
    """Suboptimality under two behaviours."""
    mdp, options = hj.envs.taxi()
    task, best = hj.Task.of(mdp, options), float(hj.solve(mdp, options).value)
    sizes = (1_000, 3_000, 10_000, 30_000)
    for make, small in ((hj.behaviours.uniform, 0.003), (hj.behaviours.epsilon_optimal, 0.01)):
        rows = [(f"{make.__name__}, scale {x}", task, PEVIO(x), sizes) for x in (small, 0.1)]
        for name, values in table(mdp, make(mdp, options), rows, seeds):
            show(name, best - values, sizes)


def certified(seeds: int) -> None:
    """True values of certified settings on four rooms, around the size at which each passes 10."""
    jax.config.update("jax_enable_x64", True)
    mdp, options = hj.envs.four_rooms()
    task, uniform = hj.Task.of(mdp, options), hj.Policy.uniform(options)
    lower: list[Row] = [
        ("lower", task, ActionPEVIO(), (10, 30, 100, 300)),
        ("pooled lower", task, ActionPEVIO(pool=True), (10, 30, 100, 300)),
    ]
    # A split would count empty episodes as data.
    trim = PEVIO(1.0, "trim", width="best")
    split: list[Row] = [
        ("paper", task, PEVIO.paper(), (30_000, 100_000)),
        ("trim", task, trim, (10_000, 30_000)),
    ]
    for rows in (lower, split):
        found = table(mdp, uniform, rows, seeds, padded=rows is lower)
        for (name, values), (*_, sizes) in zip(found, rows, strict=True):
            show(name, values, sizes)

    mdp, options = hj.envs.four_rooms(option_noise=0.1)
    tasks = {"options": hj.Task.of(mdp, options), "flat": hj.Task.of(mdp)}
    noisy = [(f"noise 0.1, trim, {name}", task, trim, (100_000,)) for name, task in tasks.items()]
    for name, values in table(mdp, hj.Policy.uniform(options), noisy, seeds, padded=False):
        show(name, values, (100_000,))


if __name__ == "__main__":
    tables = {"rooms": rooms, "taxi": taxi, "certified": certified}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    tables[arguments.table](arguments.seeds)
