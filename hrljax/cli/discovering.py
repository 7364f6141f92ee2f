"""The command that finds options in a log: `discover`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import hrljax as hj
from hrljax.cli.groups import with_groups
from hrljax.cli.log_arguments import Declarations, Delta, LogFile
from hrljax.cli.log_report import aligned, caveat_lines, rounded_down
from hrljax.cli.outputs import AsJson, print_json, refuse_overwriting

if TYPE_CHECKING:
    from hrljax.discovery import LogDiscovery

_IN_JSON = (
    "lower_bound unrounded_bound flat_bound no_bound_reason learned_nothing cost assumptions notes"
)


@with_groups
def discover(
    *,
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
    declared: Declarations,
    source: LogFile,
    delta: Delta = 0.05,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Draws the first options.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Find options in a log of steps, with a certified value."""
    refuse_overwriting(out, source.log)
    log = source.read()
    if horizon is None and not log.has_episodes:
        raise ValueError("the log has no episodes to take a length from: give --horizon")
    horizon = int(log.arrival.max()) if horizon is None else horizon

    import jax

    with jax.enable_x64(True):
        found = hj.discovery.from_log(
            jax.random.key(seed),
            log,
            horizon,
            num_options,
            cost,
            rounded=rounded,
            steps=steps,
            scale=scale,
            delta=delta,
            **asdict(declared),
        )
        hj.save(out, found.options, notes={"cost": found.cost, "lower_bound": found.lower_bound})
    if as_json:
        summary = {name: getattr(found, name) for name in _IN_JSON.split()}
        past = int((log.arrival > horizon).sum())
        return print_json(
            {"horizon": horizon, "rows_past_horizon": past, **summary, "options": str(out)}
        )
    sizes = {"steps": log.num_rows, "states": len(log.state_labels)}
    sizes["actions"] = len(log.action_labels)
    print(
        f"Read {log.origin.name}",
        *aligned({name: f"{size:,}" for name, size in sizes.items()}),
        f"\nFound {num_options:,} options at horizon {horizon:,}",
        *aligned(_findings(found, delta, rounded)),
        *caveat_lines(found.assumptions, found.notes),
        f"\nWrote {out}. Use it with `hrljax fit --options`, or in a study.",
        sep="\n",
    )


def _findings(found: "LogDiscovery", delta: float, rounded: bool) -> dict[str, str]:
    facts = {
        "cost of a decision": f"{found.cost:.3g}",
        "search": "took the cautious value, less those costs, from {:.4g} to {:.4g}".format(
            *found.history[[0, -1]]
        ),
        "certified bound": f"none: {found.no_bound_reason}",
    }
    bounds = {
        "certified bound": found.lower_bound,
        "before rounding": found.unrounded_bound if rounded else None,
        "primitive actions": found.flat_bound,
    }
    for name, bound in bounds.items():
        if bound is not None:
            facts[name] = f"at least {rounded_down(bound)}"
    if found.lower_bound is not None:
        level = f"{100 * (1 - delta):g}%"
        facts["certified bound"] += f" for the best policy over them, with {level} confidence"
    return facts
