"""`python -m benchmarks.scale [growth] [overhead]`: how the study runner behaves at size.

`growth` runs the command line on 1e5 and on 1e6 replicates of a small random problem, each in a
new process with an empty compilation cache, and gives their times and peak memory. `overhead`
races the runner against one bare call of `batched` on the same replicates.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hrljax as hj
from benchmarks.harness import timed

PROBLEM: dict[str, Any] = {"states": 4, "actions": 2, "horizon": 5, "options": 2}
EPISODES = 30
STUDY = f"""
replicates = 1
episodes = [{EPISODES}]
learner = {{ name = "pevio" }}
environment = {{ name = "random_dense", {", ".join(f"{k} = {v}" for k, v in PROBLEM.items())} }}
"""


def run_command(study: Path, replicates: int) -> tuple[float, float, int]:
    """The seconds of a whole cold command, those spent on its chunks, and its peak bytes."""
    from hrljax.study.store import Store

    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        words = ["run", str(study), "-o", str(out), "--set", f"replicates={replicates}"]
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "hrljax.cli", *words],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        if status or hj.study.load_results(out / "results.nc").sizes["replicate"] != replicates:
            raise RuntimeError(f"the run of {replicates:,} replicates failed")
        # The first chunk also holds the compilation, so the others give the pace.
        _, *later = sorted(Store.open(out).chunks(), key=lambda chunk: chunk.replicates[0])
        pace = sum(chunk.seconds for chunk in later) / sum(chunk.replicates.size for chunk in later)
    return seconds, pace * replicates, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def growth(study: Path) -> None:
    """Time should grow at most 11 times, and memory stay under 2 GB."""
    figures = {replicates: run_command(study, replicates) for replicates in (10**5, 10**6)}
    for replicates, (seconds, computing, peak) in figures.items():
        print(
            f"{replicates:>9,}: {seconds:.1f} s, {computing:.1f} s computing, {peak / 1e9:.2f} GB"
        )
    small, large = figures.values()
    print(f"growth: {large[0] / small[0]:.1f}x in all, {large[1] / small[1]:.1f}x in computing")


def replicate(root: jax.Array, number: jax.Array) -> dict[str, jax.Array]:
    """What the study computes, as a user would write it, on the same random streams."""
    key = jax.random.fold_in(root, number)
    mdp, options = hj.envs.random_dense(jax.random.fold_in(key, 0), **PROBLEM)
    data_key, fit_key = jax.random.split(jax.random.fold_in(key, 3))
    episodes = hj.simulate(data_key, mdp, hj.Policy.uniform(options), EPISODES)
    fit = hj.offline.PEVIO().fit(hj.Task.of(mdp, options), episodes, fit_key)
    value = hj.evaluate(mdp, fit.policy).value
    return {
        "value": value,
        "estimate": fit.value,
        "certified": fit.certified,
        "suboptimality": hj.solve(mdp, options).value - value,
        "flat_suboptimality": hj.solve(mdp).value - value,
    }


def overhead(study: Path, replicates: int = 10**6, rounds: int = 2) -> None:
    """The runner should take under 10% longer, with its tracing, its chunks and `results.nc`.

    The sides alternate, each from a new function as in a new script, after a first round that
    fills the compilation cache.
    """

    def runner() -> np.ndarray:
        with tempfile.TemporaryDirectory() as out:
            changes = [f"replicates={replicates}"]
            results = hj.run_study(study, out, overrides=changes, report=False, quiet=True)
        return results["suboptimality"].values.ravel()

    def bare() -> np.ndarray:
        mapped = hj.batched(lambda root, number: replicate(root, number), in_axes=(None, 0))
        return np.asarray(mapped(jax.random.key(0), np.arange(replicates))["suboptimality"])

    # Rounding can break a tie the other way, and so change the policy of a rare replicate.
    differing = np.mean(~np.isclose(runner(), bare(), atol=1e-4))
    if differing > 1e-4:
        raise RuntimeError(f"the two sides differ in a share {differing} of the replicates")
    times = [(timed(runner)[0], timed(bare)[0]) for _ in range(rounds)]
    ours, theirs = map(min, zip(*times, strict=True))
    print(f"{replicates:,} replicates: runner {ours:.1f} s, bare batched {theirs:.1f} s")
    print(f"overhead: {100 * (ours / theirs - 1):+.1f}%; share that differ: {differing:.0e}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.toml")
        study.write_text(STUDY)
        for part in (growth, overhead):
            if len(sys.argv) == 1 or part.__name__ in sys.argv:
                part(study)


if __name__ == "__main__":
    main()
