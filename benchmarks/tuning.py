"""How much of the gap between the default scale and the best in hindsight `Tuned` closes.

python -m benchmarks.tuning [--seeds N] [--sepsis]
"""

import argparse
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import hrljax as hj
from hrljax.offline import PEVIO, ActionPEVIO, Tuned
from hrljax.offline.tuning import SCALES

SIZES = (1_000, 3_000, 10_000)
# The criterion was designed on seeds below 5.
FIRST_SEED = 100


# Each problem, from a key, and its behaviour.
PROBLEMS: dict[str, tuple[Callable, Callable]] = {
    "four rooms": (lambda key: hj.envs.four_rooms(option_noise=0.1), hj.behaviours.uniform),
    "Taxi, uniform": (lambda key: hj.envs.taxi(), hj.behaviours.uniform),
    "Taxi, epsilon-optimal": (lambda key: hj.envs.taxi(), hj.behaviours.epsilon_optimal),
    "random": (hj.envs.random_dense, hj.behaviours.uniform),
}


@jax.jit
def true_values(mdp: hj.MDP, task: hj.Task, episodes: hj.Episodes) -> Array:
    """What PEVIO's policy is worth at each scale."""
    return jax.lax.map(
        lambda scale: hj.evaluate(mdp, PEVIO(scale).fit(task, episodes).policy).value,
        jnp.array(SCALES),
    )


def value_ranges(mdp: hj.MDP, task: hj.Task) -> tuple[float, float]:
    """From the worst policy to the best, and from the least possible return to the greatest."""
    negated = mdp.with_fields(reward=jax.tree.map(jnp.negative, mdp.reward))
    floor, ceil = task.return_limits()
    best, worst = (float(hj.solve(model, task.options).value) for model in (mdp, negated))
    return best + worst, float(ceil[0] - floor[0])


def trials(name: str, seed: int) -> Iterator[tuple[float, ...]]:
    """For each size: the default's, the tuned and the best true value, then the value ranges."""
    problem_key, data_key, fit_key = jax.random.split(jax.random.key(seed), 3)
    problem, behaviour = PROBLEMS[name]
    mdp, options = problem(problem_key)
    task = hj.Task.of(mdp, options)
    episodes = hj.simulate(data_key, mdp, behaviour(mdp, options), max(SIZES))
    for size in SIZES:
        data = episodes.first(size)
        values = np.asarray(true_values(mdp, task, data))
        tuned = hj.evaluate(mdp, Tuned(PEVIO()).fit(task, data, fit_key).policy).value
        yield values[SCALES.index(0.1)], float(tuned), values.max(), *value_ranges(mdp, task)


def gap_closed(seeds: int) -> None:
    """Print each case, then the share of all the gaps that was closed."""
    print("| problem | episodes | default | tuned | best in hindsight |\n" + "| --- " * 5 + "|")
    results = []
    for name in PROBLEMS:
        results.append([list(trials(name, FIRST_SEED + seed)) for seed in range(seeds)])
        for size, means in zip(SIZES, np.mean(results[-1], 0), strict=True):
            print(f"| {name} | {size:,} |", *(f"{x:.2f} |" for x in means[:3]), flush=True)
    default, tuned, best, *ranges = np.reshape(results, (-1, 5)).T
    for name, size in zip(("policy values", "possible returns"), ranges, strict=True):
        share = np.sum((tuned - default) / size) / np.sum((best - default) / size)
        print(f"Over the range of {name}, the tuned scale closes {share:.1%} of the gap.")


def sepsis(episodes: int = 100_000) -> None:
    """Print what pooled, tuned `ActionPEVIO` learns from the logs of ICU-Sepsis's expert."""
    mdp, admissible = hj.envs.icu_sepsis()
    data_key, fit_key = jax.random.split(jax.random.key(FIRST_SEED))
    data = hj.simulate(data_key, mdp, hj.envs.sepsis_expert(mdp), episodes)
    for name, options, penalty in [("admissible", admissible, "lower"), ("all", None, "additive")]:
        fit = Tuned(ActionPEVIO(penalty, pool=True)).fit(hj.Task.of(mdp, options), data, fit_key)
        value = hj.evaluate(mdp, fit.policy).value
        print(f"{name} actions, {penalty}: scale {fit.scale:g}, true value {value:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--sepsis", action="store_true")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", arguments.sepsis)
    sepsis() if arguments.sepsis else gap_closed(arguments.seeds)
