"""`python -m benchmarks.discovery`: find options on 80 goals of four rooms, and test on 24.

It times the search, compilation included, and fails if the options keep under 90% of the flat
optimum on the held-out goals.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp

import hrljax as hj
from benchmarks.harness import timed
from hrljax import discovery


def option_sets(training: list[hj.MDP], found: hj.Options) -> dict[str, hj.Options]:
    """Everything that is compared, each made without the held-out goals."""
    actions = hj.envs.primitive_options(training[0])
    others = {
        "eigen": discovery.eigenoptions(training),
        "covering": discovery.covering_options(training),
        "bottleneck": discovery.bottleneck_options(training),
        "hand-built": hj.envs.four_rooms()[1],
    }
    joined = {f"{name} + actions": hj.envs.join_options(o, actions) for name, o in others.items()}
    ours = {"discovered": found, "discovered, rounded": discovery.rounded(found)}
    return ours | others | joined | {"primitive actions": actions}


@jax.jit
def measure(tasks: hj.MDP, options: hj.Options) -> jax.Array:
    """Means of the value, the decisions, and those made outside the goal, which alone pays."""

    def of_task(task: hj.MDP) -> jax.Array:
        best = hj.solve(task, options)
        starts = hj.occupancy(task, best.policy).chosen.sum((0, 2))
        early = jnp.where(task.mean_reward[0, :, 0] == 0, starts, 0)
        return jnp.stack([best.value, starts.sum(), early.sum()])

    return jax.vmap(of_task)(tasks).mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the split and of the search")
    parser.add_argument("--cost", type=float, default=0.2)
    parser.add_argument("--diversity", type=float, default=2.0)
    parser.add_argument("--compare", action="store_true", help="add the other option sets")
    parser.add_argument("--figure", type=Path, help="where to draw the options")
    given = parser.parse_args()

    training = hj.envs.room_family(seed=given.seed)
    held_out = hj.envs.room_family(seed=given.seed, held_out=True)
    key, settings = jax.random.key(given.seed), {"cost": given.cost, "diversity": given.diversity}
    seconds, found = timed(lambda: discovery.by_gradient(key, training, **settings).options)
    print(f"The search took {seconds:.1f} s.", flush=True)
    report = discovery.report(held_out, found)
    print(report)
    if given.compare:
        print(f"{'':24}{'kept':>8}{'decisions':>11}{'before the goal':>17}")
        for name, options in option_sets(training, found).items():
            value, decisions, early = measure(hj.stack(held_out), options).tolist()
            print(f"{name:24}{value / report.flat_value:8.1%}{decisions:11.1f}{early:17.1f}")
    if given.figure:
        hj.plots.grid_option_set(found, report=report).savefig(given.figure, dpi=80)
    if report.value_kept < 0.9:
        raise SystemExit("The options keep less than 90% of the flat optimum.")


if __name__ == "__main__":
    main()
