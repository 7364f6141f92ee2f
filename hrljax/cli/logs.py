"""Commands that analyse a log: `fit` and `evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from hrljax.cli import log_arguments as given
from hrljax.cli.log_report import report_lines

OptionsFile = Annotated[
    Path | None, Option(metavar="FILE", help="Options to choose among, from hrljax.save.")
]
AsJson = Annotated[bool, Option("--json", help="Print the summary as JSON.")]


def fit(
    log: given.LogFile,
    horizon: Annotated[int, Option(metavar="H", help="The number of steps to plan over.")],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Where to write the policy, as CSV."),
    ] = None,
    reward_range: given.RewardRange = None,
    return_range: given.ReturnRange = None,
    stationary: given.Stationary = False,
    options: OptionsFile = None,
    start: given.Start = None,
    column: given.Columns = None,
    episodes: given.Episodes = "auto",
    ends: given.Ends = None,
    outcome_rows: given.OutcomeRows = False,
    encoding: given.Encoding = "utf-8",
    decimal: given.Decimal = None,
    scale: Annotated[
        float | None, Option(help="The scale of the penalty. By default chosen from the data.")
    ] = None,
    delta: given.Delta = 0.05,
    seed: given.Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a policy from a log, and say what it is worth."""
    given.refuse_overwriting(out, log, options)
    read = given.open_log(log, column, episodes, ends, outcome_rows, encoding, decimal)

    import jax

    import hrljax as hj

    with jax.enable_x64(True):
        result = hj.fit_log(
            read,
            horizon,
            options=hj.load(options) if options else None,
            reward_range=reward_range,
            return_range=return_range,
            stationary=stationary,
            start=start,
            scale=scale,
            delta=delta,
            seed=seed,
        )
    if out:
        hj.io.write_policy(result.table, out)
    if as_json:
        print(json.dumps(result.summary.as_dict() | {"policy": out and str(out)}, indent=2))
        return
    rows, weak = len(result.table), (~result.table["supported"]).sum()
    where = f"Wrote {out}" if out else "Pass -o FILE to write the policy"
    print(*report_lines(result.summary), "", sep="\n")
    print(f"{where}: {rows:,} rows, of which {weak:,} are unsupported. Steps count from 0.")


def evaluate(
    log: given.LogFile,
    policy: Annotated[Path, Option(metavar="FILE", help="A CSV such as fit writes.")],
    horizon: Annotated[
        int | None, Option(metavar="H", help="By default, the steps that the policy lists.")
    ] = None,
    independent: Annotated[
        bool, Option("--independent", help="The policy was chosen without this log.")
    ] = False,
    reward_range: given.RewardRange = None,
    return_range: given.ReturnRange = None,
    stationary: given.Stationary = False,
    options: OptionsFile = None,
    start: given.Start = None,
    column: given.Columns = None,
    episodes: given.Episodes = "auto",
    ends: given.Ends = None,
    outcome_rows: given.OutcomeRows = False,
    encoding: given.Encoding = "utf-8",
    policy_encoding: Annotated[str, Option(metavar="NAME", help="The policy's.")] = "utf-8",
    decimal: given.Decimal = None,
    delta: given.Delta = 0.05,
    seed: given.Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Estimate the value of a given policy from a log."""
    import jax

    import hrljax as hj

    table = hj.io.read_policy(policy, encoding=policy_encoding)
    read = given.open_log(log, column, episodes, ends, outcome_rows, encoding, decimal)
    with jax.enable_x64(True):
        summary = hj.evaluate_log(
            read,
            table,
            horizon,
            options=hj.load(options) if options else None,
            reward_range=reward_range,
            return_range=return_range,
            stationary=stationary,
            start=start,
            independent=independent,
            delta=delta,
            seed=seed,
        )
    print(json.dumps(summary.as_dict(), indent=2) if as_json else "\n".join(report_lines(summary)))
