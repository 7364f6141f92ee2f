"""Ending promptly and tidily on Ctrl-C or SIGTERM."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

GRACE_SECONDS = 2


class Stopped(BaseException):
    """A signal has asked the process to end. The argument is its number."""


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # a second one need not wait for the tidying up
    stop = Stopped(number)
    if any("importlib" in caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)):
        _exit(stop)  # an exception can crash a compiled module that is half imported
    # A library may swallow the exception, or wait for a long computation while it unwinds.
    deadline = threading.Timer(GRACE_SECONDS, _exit, [stop])
    deadline.daemon = True
    deadline.start()
    raise stop


def _exit(stop: Stopped) -> NoReturn:
    """Exit with the status that a shell gives to a death by the signal."""
    sys.stdout.flush()
    print(" ".join(["\nStopped.", *getattr(stop, "__notes__", [])]), file=sys.stderr, flush=True)
    # Compiled code cannot be interrupted, and Python would wait for the thread that runs it.
    os._exit(128 + stop.args[0])


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Unwind on a signal, then exit."""
    earlier = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    report = sys.unraisablehook

    def unraisable(event: Any) -> None:
        # Python drops an exception that is raised inside JAX's garbage-collection callback.
        if isinstance(event.exc_value, Stopped):
            _exit(event.exc_value)
        report(event)

    sys.unraisablehook = unraisable
    try:
        yield
    except Stopped as stop:
        _exit(stop)
    finally:
        sys.unraisablehook = report
        for number, handler in earlier.items():
            signal.signal(number, handler)
