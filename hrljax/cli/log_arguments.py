"""The arguments of every command that reads a log."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from hrljax.io import Log

Delta = Annotated[float, Option(help="The chance with which the bound or the interval may fail.")]


@dataclass(frozen=True)
class LogFile:
    """A log, and how to read it."""

    log: Annotated[
        Path, Argument(metavar="LOG", help="A CSV, TSV, Parquet or .npz file, or a Minari folder.")
    ]
    column: Annotated[
        list[str] | None,
        Option(
            metavar="ROLE=NAME",
            help="Name a column, as in state=cluster, or rule one out with step=. May be repeated. "
            "The roles are episode, step, state, action, reward, next_state, terminated, "
            "truncated, done, option, utility and duration.",
        ),
    ] = None
    episodes: Annotated[
        str,
        Option(
            metavar="auto|column|steps|flags|chain|none",
            help="Where episodes come from. chain follows next states; none pools the rows.",
        ),
    ] = "auto"
    ends: Annotated[
        str | None,
        Option(
            metavar="terminal|cut",
            help="What a short episode means when the log has no end flags. By default terminal.",
        ),
    ] = None
    outcome_rows: Annotated[
        bool,
        Option(
            "--outcome-rows", help="Each episode's last row holds only its final state and reward."
        ),
    ] = False
    encoding: Annotated[str, Option(metavar="NAME", help="The log's encoding, such as cp1252.")] = (
        "utf-8"
    )
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="The decimal mark, where it is ambiguous.")
    ] = None

    def read(self) -> "Log":
        from hrljax.io import read_log

        settings = dict(vars(self))
        return read_log(settings.pop("log"), columns=_roles(settings.pop("column")), **settings)


@dataclass(frozen=True)
class Declarations:
    """What the user knows of the problem, under the library's keywords."""

    reward_range: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH", help="Limits on every reward, logged or not. Needed to certify."
        ),
    ] = None
    return_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Limits on the return from any step and state, if known."),
    ] = None
    stationary: Annotated[
        bool,
        Option("--stationary", help="Dynamics and rewards do not depend on the step: pool them."),
    ] = False
    start: Annotated[
        str | None,
        Option(metavar="STATE", help="The state in which episodes start, if it is known."),
    ] = None


def _roles(columns: list[str] | None) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for given in columns or []:
        role, equals, name = (part.strip() for part in given.partition("="))
        role = role.lower().replace("-", "_")
        if not equals or role in chosen:
            raise ValueError(f"--column {given}: give each role once, as in --column state=cluster")
        chosen[role] = name
    return chosen
