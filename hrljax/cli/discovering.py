"""The command that finds options in a log: `discover`."""

import json
from decimal import ROUND_FLOOR, Context
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hrljax.cli import log_arguments as given

if TYPE_CHECKING:
    from hrljax.discovery import LogDiscovery


def discover(
    log: given.LogFile,
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="Where to save the options.")],
    horizon: Annotated[
        int | None, Option(metavar="H", help="By default, the length of the longest episode.")
    ] = None,
    num_options: Annotated[int, Option(metavar="N", help="How many options to find.")] = 4,
    cost: Annotated[
        float | None, Option(help="The price of a decision. By default set by the rewards.")
    ] = None,
    steps: Annotated[int, Option(metavar="N", help="The number of gradient steps.")] = 300,
    scale: Annotated[
        float, Option(help="Below 1 the search trusts the log more. The bound holds for any.")
    ] = 1.0,
    rounded: Annotated[bool, Option("--rounded", help="Make the options deterministic.")] = False,
    reward_range: given.RewardRange = None,
    return_range: given.ReturnRange = None,
    stationary: given.Stationary = False,
    start: given.Start = None,
    column: given.Columns = None,
    episodes: given.Episodes = "auto",
    ends: given.Ends = None,
    outcome_rows: given.OutcomeRows = False,
    encoding: given.Encoding = "utf-8",
    decimal: given.Decimal = None,
    delta: given.Delta = 0.05,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Draws the first options.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Find options in a log of steps, with a certified value."""
    given.refuse_overwriting(out, log)
    read = given.open_log(log, column, episodes, ends, outcome_rows, encoding, decimal)
    if horizon is None and not read.has_episodes:
        raise ValueError("the log has no episodes to take a length from: give --horizon")
    horizon = int(read.arrival.max()) if horizon is None else horizon

    import jax

    from hrljax.discovery import from_log

    with jax.enable_x64(True):
        found = from_log(
            jax.random.key(seed),
            read,
            horizon,
            num_options,
            cost,
            reward_range=reward_range,
            return_range=return_range,
            stationary=stationary,
            start=start,
            delta=delta,
            rounded=rounded,
            steps=steps,
            scale=scale,
        )
        found.save(out)
    past = int((read.arrival > horizon).sum())
    if as_json:
        names = "lower_bound unrounded_bound flat_bound no_bound_reason learned_nothing cost"
        summary = {name: getattr(found, name) for name in names.split()}
        summary |= {"horizon": horizon, "steps_past_horizon": past, "notes": read.notes}
        print(
            json.dumps(summary | {"assumptions": found.assumptions, "options": str(out)}, indent=2)
        )
        return
    print(
        f"Read {read.num_rows:,} steps with {len(read.states):,} states and "
        f"{len(read.actions):,} actions. The horizon is {horizon}, and {past:,} steps lie past it.",
        *read.notes,
        *_findings(found, delta, rounded),
        "Assumed",
        *(f"  - {sentence}" for sentence in found.assumptions),
        f"Wrote {out}. Use it with `hrljax fit --options`, or in a study.",
        sep="\n",
    )


def _findings(found: "LogDiscovery", delta: float, rounded: bool) -> list[str]:
    first, last = found.history[[0, -1]]
    lines = [
        f"Found {found.options.num_options} options at a cost of {found.cost:.3g} a decision. "
        f"The cautious value less that cost went from {first:.4g} to {last:.4g}."
    ]
    if found.lower_bound is None:
        lines.append(f"There is no certified value: {found.no_bound_reason}.")
    else:
        before = f", {_floor(found.unrounded_bound)} before rounding" if rounded else ""
        lines.append(
            f"With chance {1 - delta:g}, the best policy over them is worth at least "
            f"{_floor(found.lower_bound)}{before} (primitive actions: {_floor(found.flat_bound)})."
        )
    if found.learned_nothing:
        lines.append(
            "The log guarantees next to nothing, so the options may be no better than random. "
            "Try --stationary if that is true of the problem, a smaller --scale, or more data."
        )
    return [*lines, "A log is a single task, so the options overfit its rewards."]


def _floor(bound: float | None) -> str:
    """Four digits, rounded down so that the printed bound holds too."""
    return f"{Context(4, ROUND_FLOOR).create_decimal(repr(bound)):g}"
