"""The arguments of every command that reads a log."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from hrljax.io import Log

LogFile = Annotated[
    Path, Argument(metavar="LOG", help="A CSV, TSV, Parquet or .npz file, or a Minari folder.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name a column, as in state=cluster, or rule one out with step=. May be repeated.",
    ),
]
Episodes = Annotated[
    str,
    Option(
        metavar="auto|column|steps|flags|chain|none",
        help="Where episodes come from. chain follows next states; none pools the rows.",
    ),
]
Ends = Annotated[
    str | None,
    Option(
        metavar="terminal|cut",
        help="What a short episode means when the log has no end flags. By default terminal.",
    ),
]
OutcomeRows = Annotated[
    bool,
    Option("--outcome-rows", help="Each episode's last row holds only its final state and reward."),
]
Encoding = Annotated[str, Option(metavar="NAME", help="The log's encoding, such as cp1252.")]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, where it is ambiguous.")
]
RewardRange = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="Limits on every reward, logged or not. Needed to certify."),
]
ReturnRange = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="Limits on the return from any step and state, if known."),
]
Stationary = Annotated[
    bool, Option("--stationary", help="Dynamics and rewards do not depend on the step: pool them.")
]
Start = Annotated[
    str | None, Option(metavar="STATE", help="The state in which episodes start, if it is known.")
]
Delta = Annotated[float, Option(help="The chance with which the bound or the interval may fail.")]
Seed = Annotated[int, Option(help="Decides which episodes are held out.")]


def open_log(
    path: Path,
    columns: list[str] | None,
    episodes: str,
    ends: str | None,
    outcome_rows: bool,
    encoding: str,
    decimal: str | None,
) -> "Log":
    """Read the log that the arguments describe."""
    from hrljax.io import read_log

    chosen: dict[str, str] = {}
    for given in columns or []:
        role, equals, name = (part.strip() for part in given.partition("="))
        role = role.lower().replace("-", "_")
        if not equals or role in chosen:
            raise ValueError(f"--column {given}: give each role once, as in --column state=cluster")
        chosen[role] = name
    return read_log(
        path,
        columns=chosen,
        episodes=episodes,
        ends=ends,
        outcome_rows=outcome_rows,
        encoding=encoding,
        decimal=decimal,
    )


def refuse_overwriting(out: Path | None, *inputs: Path | None) -> None:
    """Raise if the output would replace one of the inputs, or is a folder."""
    if out is None or not out.exists():
        return
    if out.is_dir() or any(path and path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"{out} is a folder or an input: give -o another name")
