"""`python -m benchmarks.online_findings [PART ...]`: the figures of docs/online-results.md.

The parts are table, overtaking, two-phase, geometric, random and memory. By default all run.
"""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

import hrljax as hj
from hrljax.core.subtasks import options_from
from hrljax.online import UCBVI, UCRL, PosteriorSampling
from hrljax.online.phases import subtask_sizes
from hrljax.runtime.devices import usable_cores

SEEDS, EPISODES = 4, 20_000
DURATIONS = (1, 2, 4, 8, 12)


def seeds(count: int = SEEDS) -> jax.Array:
    return jax.random.split(jax.random.key(0), count)


def runs(mdp: hj.MDP, options: Any, learner: Any, at: Any = (EPISODES,), count: int = SEEDS) -> Any:
    """One run for each seed. The options are closed over, so their structure is used."""

    def one(key: jax.Array) -> Any:
        return hj.online.run(key, mdp, options, learner, at[-1], record_at=at)

    return jax.vmap(one)(seeds(count))


def shown(values: Any) -> str:
    """A mean with its standard error."""
    values = np.asarray(values, float).ravel()
    return f"{values.mean():,.0f} ± {values.std(ddof=1) / len(values) ** 0.5:,.0f}"


def table() -> None:
    """River: regret against the best policy over the options, by their duration."""
    learners = {
        "UCRL": UCRL(),
        "UCRL, pooled": UCRL(pool=True),
        "UCBVI, Hoeffding": UCBVI(),
        "UCBVI, Bernstein": UCBVI(bonus="bernstein"),
        "posterior sampling": PosteriorSampling(),
    }

    def cell(learner: Any, duration: int) -> str:
        mdp, options = hj.envs.river(duration=duration)
        return shown(runs(mdp, options if duration > 1 else None, learner).regret)

    print("| duration |", " | ".join(map(str, DURATIONS)), "|")
    # Each cell is a program of its own, and compiling one keeps only one core busy.
    with ThreadPoolExecutor(usable_cores()) as pool:
        rows = {name: pool.map(partial(cell, one), DURATIONS) for name, one in learners.items()}
        for name, cells in rows.items():
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


def overtaking() -> None:
    """When lazy flat UCRL overtakes biased options, and what laziness costs."""
    at = np.arange(250, 30_001, 250)
    mdp, options = hj.envs.river(option_noise=0.05)
    flat, biased = runs(mdp, None, UCRL(lazy=True), at), runs(mdp, options, UCRL(lazy=True), at)
    behind = np.asarray(flat.flat_regret).mean(0) > np.asarray(biased.flat_regret).mean(0)
    print(f"bias {biased.bias[0]:.4f}; flat leads from {at[behind.nonzero()[0].max()] + 250:,}")
    lazy = runs(mdp, None, UCRL(lazy=True), np.linspace(1, EPISODES, len(at)).astype(int))
    print(f"lazy flat: regret {shown(lazy.regret[:, -1])} with {shown(lazy.state.plans)} plans")


def two_phase() -> None:
    """The options that the first phase learns on a river of 6 states, over 64 seeds."""
    mdp, subtasks = hj.envs.river(states=6)[0], hj.envs.river_subtasks(6, rooms=2, horizon=6)
    each = hj.theory.subtask_budget(EPISODES, **subtask_sizes(mdp, subtasks))
    for output in "greedy", "last":

        def bias(key: jax.Array, output: str = output) -> jax.Array:
            options = hj.online.learn_options(key, mdp, subtasks, each, output=output)
            return hj.solve(mdp).value - hj.solve(mdp, options).value

        found = np.asarray(hj.batched(bias)(seeds(64)))
        print(
            f"output={output}, {each:,} episodes each: mean bias {found.mean():.4f}, "
            f"standard deviation {found.std():.4f}, from {found.min():.4f} to {found.max():.4f}",
            flush=True,
        )
    lowest = [hj.solve(subtask.problem(mdp)).policy.choice for subtask in subtasks]
    lost = hj.solve(mdp).value - hj.solve(mdp, options_from(mdp, subtasks, lowest)).value
    print(f"the best options, with ties to the lowest action: bias {lost:.4f}")


def geometric() -> None:
    """Options that repeat an action and stop with chance 1/4 after each step."""
    mdp, _ = hj.envs.river()
    options = hj.Options(np.broadcast_to(np.eye(2), (5, 2, 2)), np.full((5, 2), 0.25))
    print("UCRL with geometric durations:", shown(runs(mdp, options, UCRL(), count=2).regret))


def random() -> None:
    """Options that repeat an action, on 64 random problems of the river's size."""
    starts = {"state 0": np.eye(5)[0], "a uniform state": np.full(5, 0.2)}
    regrets = {}
    for duration in 1, 4, 8, 12:

        def one(key: jax.Array, start: jax.Array, duration: int = duration) -> Any:
            problem_key, run_key = jax.random.split(key)
            drawn, _ = hj.envs.random_dense(problem_key, 5, 2, 24, bernoulli=True)
            mdp = hj.MDP(drawn.transition.probability, drawn.reward, start, 24)
            options = hj.envs.repeat_options(mdp, duration, aligned=True) if duration > 1 else None
            result = hj.online.run(run_key, mdp, options, UCRL(), EPISODES, record_at=[EPISODES])
            return result.regret[0], result.bias

        for name, start in starts.items():
            regret, bias = hj.batched(one, (0, None))(seeds(64), start)
            flat = regrets.setdefault(name, regret)
            low, high = np.quantile(1 - regret / flat, [0.1, 0.9])
            print(
                f"duration {duration}, from {name}: regret {shown(regret)}, "
                f"{1 - regret.mean() / flat.mean():.0%} less (8 problems in 10: {low:.0%} to "
                f"{high:.0%}), bias {bias.mean():.2f}",
                flush=True,
            )


def memory() -> None:
    """64 seeds of UCRL on four rooms with its options, 2,000 episodes each."""
    mdp, options = hj.envs.four_rooms()
    start = time.process_time()
    result = hj.batched(lambda key: hj.online.run(key, mdp, options, UCRL(), 2000))(seeds(64))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(
        f"regret {shown(result.regret[:, -1])}; {time.process_time() - start:.0f} CPU seconds; "
        f"the process peaked at {peak / 1e9:.2f} GB"
    )


PARTS: dict[str, Callable[[], None]] = {
    part.__name__.replace("_", "-"): part
    for part in (memory, table, overtaking, two_phase, geometric, random)
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"There is no part {min(unknown)!r}. The parts are {', '.join(PARTS)}.")
    for name in sys.argv[1:] or PARTS:
        print(f"{name}: {PARTS[name].__doc__}", flush=True)
        PARTS[name]()
