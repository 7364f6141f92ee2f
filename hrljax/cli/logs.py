"""The commands that read a log, and the flags that they share: `fit`, `evaluate` and `discover`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import hrljax as hj
from hrljax.cli.flags import errors_with_flags, library_command, out_option, with_flags
from hrljax.cli.log_report import comparison_lines, discovery_lines, report_lines
from hrljax.cli.outputs import AsJson, print_json, refuse_overwriting

_DISCOVERY_IN_JSON = (
    "lower_bound unrounded_bound flat_bound no_bound_reason learned_nothing cost assumptions notes"
)
OptionsFile = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="A file of options to choose among, from `hrljax discover` or hrljax.save.",
    ),
]
Seed = Annotated[int, Option(help="The random seed for splitting and shuffling the episodes.")]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write the findings as one web page.")
]


@dataclass(frozen=True)
class LogFile:
    """A log, and how to read it."""

    log: Annotated[
        Path,
        Argument(
            metavar="LOG",
            help="A CSV, TSV, Parquet, Excel, JSON Lines or .npz file, or a Minari folder.",
        ),
    ]
    column: Annotated[
        list[str] | None,
        Option(
            metavar="ROLE=NAME",
            help="Say which column has a role, as in state=cluster, or that none has, as in "
            "step=. Repeat a role to build a state, action, episode or date from several "
            "columns. The roles are episode, step, date, state, action, reward, next_state, "
            "terminated, truncated, done, is_first, is_last, user_id, option, utility and "
            "duration.",
        ),
    ] = None
    episodes: Annotated[
        str,
        Option(
            metavar="auto|column|steps|flags|chain|none|rows",
            help="Where an episode starts: at each label of the episode column (column), where "
            "the step restarts (steps), after an end flag (flags), where a state is not the "
            "previous row's next state (chain), nowhere, as the rows are separate transitions "
            "(none), or at every row, for horizon 1 (rows). With auto the columns decide.",
        ),
    ] = "auto"
    ends: Annotated[
        str | None,
        Option(
            metavar="terminal|cut",
            help="Whether a short episode with no end flag really ended (terminal) or was only "
            "cut off (cut). By default terminal.",
        ),
    ] = None
    outcome_rows: Annotated[
        bool,
        Option(
            "--outcome-rows",
            help="Each episode's last row is no decision: it holds only the "
            "final state and reward.",
        ),
    ] = False
    encoding: Annotated[str, Option(metavar="NAME", help="The log's encoding, such as cp1252.")] = (
        "utf-8"
    )
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="The decimal mark, where it is ambiguous.")
    ] = None
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", help="How dates are written, such as %d/%m/%Y.")
    ] = None
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The workbook's sheet, if several hold a log.")
    ] = None
    layout: Annotated[
        str | None,
        Option(
            metavar="flat|padded|vector",
            help="The axes of the arrays in an .npz: steps (flat), episodes by steps (padded), "
            "or steps by environments (vector).",
        ),
    ] = None
    autoreset: Annotated[
        str | None,
        Option(
            metavar="next_step|same_step|disabled",
            help="For a log of a Gymnasium vector environment: the row after each end is a reset "
            "(next_step), an end's next state is already the new start (same_step), or every "
            "row is a decision (disabled).",
        ),
    ] = None

    def read(self, measurements: Sequence[str] = ()) -> "hj.io.Log":
        settings: dict[str, Any] = vars(self) | {"measurements": measurements}
        return hj.read_log(settings.pop("log"), columns=_roles(settings.pop("column")), **settings)


@dataclass(frozen=True)
class Declarations:
    """What the user knows, and the risk that they accept, under the library's keywords."""

    reward_range: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH",
            help="The least and greatest reward that could ever occur. Needed "
            "for a certified bound.",
        ),
    ] = None
    return_range: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH",
            help="The least and greatest total reward from any step and state "
            "on. Tightens the bound.",
        ),
    ] = None
    stationary: Annotated[
        bool,
        Option(
            "--stationary",
            help="Dynamics and rewards are the same at every step, so all steps "
            "can share their data.",
        ),
    ] = False
    start: Annotated[
        str | None,
        Option(metavar="STATE", help="The state in which episodes start, if it is known."),
    ] = None
    delta: Annotated[
        float, Option(help="The chance with which the bound or the interval may fail.")
    ] = 0.05


def _roles(columns: list[str] | None) -> dict[str, list[str]]:
    chosen: dict[str, list[str]] = {}
    for given in columns or []:
        role, equals, name = (part.strip() for part in given.partition("="))
        if not equals:
            raise ValueError(
                f"--column {given}: give a role and a name, as in --column state=cluster"
            )
        chosen.setdefault(role.lower().replace("-", "_"), []).append(name)
    return chosen


def _bin_counts(bins: list[str] | None) -> dict[str, int]:
    counts = {}
    for given in bins or []:
        name, _, count = (part.strip() for part in given.rpartition("="))
        if not name or not count.isdecimal() or name in counts:
            raise ValueError(f"--bins {given}: give each column once, as in --bins age=4")
        counts[name] = int(count)
    return counts


@library_command
def fit(
    *,
    horizon: Annotated[int, Option(metavar="H", help="The number of steps to plan over.")],
    out: Annotated[Path | None, out_option("FILE", "Where to write the policy, as CSV.")] = None,
    declared: Declarations,
    source: LogFile,
    options: OptionsFile = None,
    independent: Annotated[
        bool,
        Option(
            "--independent",
            help="Declare that the --options were chosen without this log. Tightens the bound.",
        ),
    ] = False,
    scale: Annotated[
        float | None,
        Option(
            help="How much to penalise choices with little data. By default chosen from the log."
        ),
    ] = None,
    bins: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=N",
            help="Group a numeric column of the state into N bins at its "
            "quantiles. May be repeated.",
        ),
    ] = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Learn a policy from a log; test it against current practice."""
    refuse_overwriting(out, source.log, options)
    refuse_overwriting(report, source.log, options, out, flag="--report")
    counts = _bin_counts(bins)
    result = hj.fit_log(
        source.read(list(counts)),
        horizon,
        options=hj.load(options) if options else None,
        independent=independent,
        scale=scale,
        seed=seed,
        bins=counts,
        **asdict(declared),
    )
    summary = result.summary
    if out:
        hj.io.write_policy(result.table, out)
    if report:
        hj.analysis.write_report(summary, report, reword=with_flags)
    if as_json:
        return print_json(asdict(summary) | {"policy": out and str(out)})
    rows, unsupported = len(result.table), (~result.table["supported"]).sum()
    where = f"Wrote {out}" if out else "Pass -o FILE to write the policy"
    print(*report_lines(summary), "", sep="\n")
    print(f"{where}: {rows:,} rows, of which {unsupported:,} are unsupported. Steps count from 0.")
    if unsupported and not summary.pooled:
        print(
            "An unsupported choice was never logged at that step and state. If the step does not "
            "matter,\n--stationary lets all steps share their data."
        )


@library_command
def evaluate(
    *,
    policy: Annotated[
        list[Path],
        Option(
            metavar="FILE",
            help="A CSV of states and actions, as `hrljax fit` writes. Repeat it "
            "to compare several.",
        ),
    ],
    horizon: Annotated[
        int | None,
        Option(
            metavar="H",
            help="The number of steps to evaluate over. By default as many as the policy lists.",
        ),
    ] = None,
    independent: Annotated[
        bool,
        Option(
            "--independent",
            help="Declare that the policy was chosen without this log. Tightens the bound.",
        ),
    ] = False,
    independent_only: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="A --policy file that was chosen without this log, where others were not. "
            "It may be repeated.",
        ),
    ] = None,
    declared: Declarations,
    source: LogFile,
    policy_encoding: Annotated[
        str, Option(metavar="NAME", help="The policy file's encoding.")
    ] = "utf-8",
    options: OptionsFile = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a policy's value from a log, or compare several."""
    from hrljax.analysis.bins import edges_of

    refuse_overwriting(report, source.log, options, *policy, flag="--report")
    if independent and independent_only:
        raise ValueError("--independent covers every policy: give it or --independent-only")
    for path in independent_only or ():
        if path not in policy:
            raise ValueError(f"--independent-only names {path}: give it as a --policy too")
    declared_of = [str(path) for path in (policy if independent else independent_only or ())]
    with errors_with_flags(encoding="policy_encoding"):
        reading: dict[str, Any] = {"encoding": policy_encoding, "decimal": source.decimal}
        tables = {str(path): hj.io.read_policy(path, **reading) for path in policy}
    log = source.read(sorted({name for table in tables.values() for name in edges_of(table)}))
    settings = {"options": hj.load(options) if options else None, "seed": seed, **asdict(declared)}
    found: hj.analysis.Summary | hj.analysis.Comparison
    if len(policy) == 1:
        table = tables[str(policy[0])]
        found = hj.evaluate_log(log, table, horizon, independent=bool(declared_of), **settings)
        lines = report_lines(found)
    else:
        found = hj.analysis.compare_policies(
            log, tables, horizon, independent=declared_of, **settings
        )
        lines = comparison_lines(found)
    if report:
        hj.analysis.write_report(found, report, reword=with_flags)
    if as_json:
        return print_json(asdict(found))
    print(*lines, sep="\n")


@library_command
def discover(
    *,
    out: Annotated[Path, out_option("FILE", "Where to save the options.")],
    horizon: Annotated[
        int | None,
        Option(
            metavar="H",
            help="The number of steps to plan over. By default the length of the longest episode.",
        ),
    ] = None,
    num_options: Annotated[int, Option(metavar="N", help="How many options to find.")] = 4,
    cost: Annotated[
        float | None,
        Option(
            help="The reward charged for each decision, to favour long options. "
            "By default set from the log."
        ),
    ] = None,
    steps: Annotated[int, Option(metavar="N", help="The number of gradient steps.")] = 300,
    scale: Annotated[
        float,
        Option(
            help="How much the search penalises choices with little data. The "
            "bound holds for any value."
        ),
    ] = 1.0,
    rounded: Annotated[bool, Option("--rounded", help="Make the options deterministic.")] = False,
    declared: Declarations,
    source: LogFile,
    seed: Annotated[
        int,
        Option(
            min=0,
            max=2**32 - 1,
            help="The random seed for the options that the search starts from.",
        ),
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Find options in a log of actions, and bound their value."""
    refuse_overwriting(out, source.log)
    log = source.read()
    if horizon is None and not log.has_episodes:
        raise ValueError("the log has no episodes to take a length from: give --horizon")
    horizon = int(log.arrival.max()) if horizon is None else horizon

    import jax

    found = hj.discovery.from_log(
        jax.random.key(seed),
        log,
        horizon,
        num_options,
        cost,
        rounded=rounded,
        steps=steps,
        scale=scale,
        **asdict(declared),
    )
    hj.save(out, found.options, notes={"cost": found.cost, "lower_bound": found.lower_bound})
    if as_json:
        summary = {name: getattr(found, name) for name in _DISCOVERY_IN_JSON.split()}
        past = int((log.arrival > horizon).sum())
        return print_json(
            {"horizon": horizon, "rows_past_horizon": past, **summary, "options": str(out)}
        )
    print(*discovery_lines(log, found, horizon, declared.delta, rounded), "", sep="\n")
    print(f"Wrote {out}. Use it with `hrljax fit --options`, or in a study.")
