"""Groups of flags that several commands share, each written once as a dataclass."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter, and hand the command the dataclass."""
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
        built = {
            name: group(**{flag.name: given.pop(flag.name) for flag in _flags(group)})
            for name, group in groups.items()
        }
        command(**given, **built)

    annotations = {flag.name: flag.annotation for flag in shown}
    vars(grouped)["__signature__"] = inspect.Signature(shown)
    grouped.__annotations__ = annotations
    return grouped


def _flags(group: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())
