"""Between flags and the library's arguments: groups of flags, and messages that name them."""

import dataclasses
import inspect
import logging
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from typer import Option

from hrljax.study.errors import StudyError

# How the library's messages name an argument: `horizon=`, `ends="cut"` or `stationary=True`.
_ARGUMENT = re.compile(r"`([a-z_]+)=([^`]*)`")
# Its checks start with the bare name, as in "delta is 2, but must be".
_CHECKED = re.compile(
    r"^(autoreset|cost|decimal|delta|ends|episodes|horizon|layout|num_options|scale|seed|steps"
    r"|re(?:ward|turn)_range)(?= is |\[)"
)
# Only the runner's own arguments: one that a message quotes from a table is a key of the file.
_RUNNER_ARGUMENT = re.compile(
    r'`(baseline|chunk|dask|device|learner|memory|shard|study|target|workers)="?([^`"]*)"?`'
)
_SPELLINGS = {
    "`overrides=`": "--set",
    "`ignore_edits=True`": "--ignore-edits",
    "`drop_failed=True`": "`hrljax report --drop-failed`",
    "`load_results`": "`hrljax report`",
}


def out_option(metavar: str, help: str) -> Any:
    """The flag that says where a command writes."""
    return Option("--out", "-o", metavar=metavar, help=help)


def library_command(command: Callable[..., None]) -> Callable[..., None]:
    """Run a command in float64, with the library's errors naming flags.

    A parameter that is a dataclass is a group of flags: typer sees its fields, and the command
    gets the dataclass.
    """
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }
    shown = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for name, parameter in own.items()
        for flag in (_flags(groups[name]) if name in groups else [parameter])
    ]

    @wraps(command)
    def grouped(**given: Any) -> None:
        import jax  # slow, and --help does not need it

        built = {
            name: group(**{flag.name: given.pop(flag.name) for flag in _flags(group)})
            for name, group in groups.items()
        }
        with jax.enable_x64(True), errors_with_flags():
            command(**given, **built)

    vars(grouped)["__signature__"] = inspect.Signature(shown)
    grouped.__annotations__ = {flag.name: flag.annotation for flag in shown}
    return grouped


def _flags(group: type) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())


def with_flags(message: str, **renamed: str) -> str:
    """A message of the library, with its arguments written as flags.

    Args:
        message: an error, a note or an assumption.
        renamed: the name of any flag that differs from its argument's.

    Example:
        >>> with_flags('Pass `reward_range=(0, 1)` and `columns={"step": ""}`.')
        'Pass --reward-range 0 1 and --column step=.'
    """

    def flag(name: str, value: str = "") -> str:
        if name == "columns":
            entries = re.findall(r'"(\w+)": (NAME|"[^"]*"|\[[^]]*\])', value)
            return " ".join(
                f"--column {shlex.quote(f'{role}={column}')}"
                for role, names in entries
                for column in re.findall(r'"([^"]*)"', names) or [names]
            )
        if (name, value) == ("independent", "[NAME]"):
            return "--independent-only FILE"
        if name == "date_format":
            return f"--date-format {shlex.quote(value[1:-1]) if value else ''}".rstrip()
        words = [] if value == "True" else value.strip('()"').split(", ")
        words = [f"'{word}'" if word in (".", ",") else word for word in words if word]
        return " ".join(["--" + renamed.get(name, name).replace("_", "-"), *words])

    message = _CHECKED.sub(lambda match: flag(match[1]), message)
    return _ARGUMENT.sub(lambda match: flag(match[1], match[2]), message)


@contextmanager
def errors_with_flags(**renamed: str) -> Iterator[None]:
    """Apply `with_flags` to the library's errors in a block."""
    try:
        yield
    except ValueError as error:
        error.args = (with_flags(str(error), **renamed),)
        raise


def with_study_flags(message: str) -> str:
    """A message about a study, with the library's arguments and functions as a user types them.

    Example:
        >>> with_study_flags('Give `shard="1/2"`, a lower `memory=` or `ignore_edits=True`.')
        'Give --shard 1/2, a lower --memory or --ignore-edits.'
    """
    for python, typed in _SPELLINGS.items():
        message = message.replace(python, typed)
    return _RUNNER_ARGUMENT.sub(lambda match: f"--{match[1]} {match[2]}".rstrip(), message)


@contextmanager
def naming_flags() -> Iterator[None]:
    """Apply `with_study_flags` to the errors and warnings of studies within the block."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = with_study_flags(record.msg)
        return True

    log = logging.getLogger("hrljax.study")
    log.addFilter(reword)
    try:
        yield
    except StudyError as error:
        error.args = (with_study_flags(str(error)),)
        raise
    finally:
        log.removeFilter(reword)
