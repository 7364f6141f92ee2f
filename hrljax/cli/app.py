"""The table of commands, and how any of them ends on a mistake or a signal."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from types import FrameType
from typing import Annotated, Any, NoReturn

import typer

from hrljax import __version__
from hrljax.cli import results, studies

COMMANDS: dict[str, Callable[..., None]] = {
    "list": studies.list_studies,
    "new": studies.new,
    "check": studies.check,
    "run": studies.run,
    "status": results.status,
    "merge": results.merge,
    "report": results.report,
    "export": results.export,
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"hrljax {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Hierarchical reinforcement learning with options in finite-horizon tabular MDPs."""


def _without_traceback(command: Callable[..., None]) -> Callable[..., None]:
    """The library raises `ValueError` for bad input. HRLJAX_TRACEBACK=1 shows where."""

    @wraps(command)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            command(*args, **kwargs)
        except BrokenPipeError:
            raise  # as after `| head`, which typer ends quietly
        except (ValueError, OSError, MemoryError) as error:
            if os.environ.get("HRLJAX_TRACEBACK"):
                raise
            print(f"Error: {error or type(error).__name__}", file=sys.stderr)
            raise typer.Exit(1) from None

    return guarded


for _name, _command in COMMANDS.items():
    app.command(_name)(_without_traceback(_command))


class _Stopped(BaseException):
    """A signal has asked the process to end."""


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # a second one need not wait for the tidying up
    raise _Stopped(number)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    earlier = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        app(arguments, prog_name="hrljax")
    except _Stopped as stop:
        sys.stdout.flush()
        print("\nStopped. What was finished is saved: the same command resumes.", file=sys.stderr)
        # Compiled code cannot be interrupted, and Python would wait for the thread that runs it.
        os._exit(128 + stop.args[0])
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
