"""Commands that analyse a log: `fit` and `evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import hrljax as hj
from hrljax.cli.groups import with_groups
from hrljax.cli.log_arguments import Declarations, Delta, LogFile
from hrljax.cli.log_report import report_lines
from hrljax.cli.outputs import AsJson, print_json, refuse_overwriting

OptionsFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Options to choose among, from discover or hrljax.save."),
]
Seed = Annotated[int, Option(help="Decides which episodes are held out.")]


@with_groups
def fit(
    *,
    horizon: Annotated[int, Option(metavar="H", help="The number of steps to plan over.")],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Where to write the policy, as CSV."),
    ] = None,
    declared: Declarations,
    source: LogFile,
    options: OptionsFile = None,
    independent: Annotated[
        bool, Option("--independent", help="The options were chosen without this log.")
    ] = False,
    scale: Annotated[
        float | None, Option(help="The scale of the penalty. By default chosen from the data.")
    ] = None,
    delta: Delta = 0.05,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a policy from a log, and say what it is worth."""
    refuse_overwriting(out, source.log, options)
    log = source.read()

    import jax

    with jax.enable_x64(True):
        result = hj.fit_log(
            log,
            horizon,
            options=hj.load(options) if options else None,
            independent=independent,
            scale=scale,
            delta=delta,
            seed=seed,
            **asdict(declared),
        )
    if out:
        hj.io.write_policy(result.table, out)
    if as_json:
        return print_json(asdict(result.summary) | {"policy": out and str(out)})
    rows, weak = len(result.table), (~result.table["supported"]).sum()
    where = f"Wrote {out}" if out else "Pass -o FILE to write the policy"
    print(*report_lines(result.summary), "", sep="\n")
    print(f"{where}: {rows:,} rows, of which {weak:,} are unsupported. Steps count from 0.")
    if weak and not result.summary.pooled:
        print(
            "An unsupported choice was never logged at that step and state. If the step does not "
            "matter,\n--stationary lets all steps share their data."
        )


@with_groups
def evaluate(
    *,
    policy: Annotated[Path, Option(metavar="FILE", help="A CSV such as fit writes.")],
    horizon: Annotated[
        int | None, Option(metavar="H", help="By default, the steps that the policy lists.")
    ] = None,
    independent: Annotated[
        bool, Option("--independent", help="The policy was chosen without this log.")
    ] = False,
    declared: Declarations,
    source: LogFile,
    policy_encoding: Annotated[
        str, Option(metavar="NAME", help="The policy file's encoding.")
    ] = "utf-8",
    options: OptionsFile = None,
    delta: Delta = 0.05,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Estimate the value of a given policy from a log."""
    import jax

    table = hj.io.read_policy(policy, encoding=policy_encoding, decimal=source.decimal)
    with jax.enable_x64(True):
        summary = hj.evaluate_log(
            source.read(),
            table,
            horizon,
            options=hj.load(options) if options else None,
            independent=independent,
            delta=delta,
            seed=seed,
            **asdict(declared),
        )
    if as_json:
        return print_json(asdict(summary))
    print(*report_lines(summary), sep="\n")
