"""Options that remember the log in which they were found."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx

from hrljax.core import Options


class OptionsFromLog(Options):
    """Options that were found in a log, with the labels by which that log numbers them.

    The labels let them be matched to another log or to a model. The type tells an analysis that no
    logged episode can be taken as independent of them. `save` and `load` keep both.
    """

    state_labels: tuple[Any, ...] = eqx.field(static=True)
    action_labels: tuple[Any, ...] = eqx.field(static=True)

    @classmethod
    def of(
        cls, options: Options, state_labels: Sequence[Any], action_labels: Sequence[Any]
    ) -> Self:
        labels = {"state_labels": tuple(state_labels), "action_labels": tuple(action_labels)}
        return cls.unchecked(**_fields(options), **labels)


def unlabelled(options: Options) -> Options:
    """The same options as a plain record, which stacks with any other."""
    return Options.unchecked(**_fields(options))


def _fields(options: Options) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for field in dataclasses.fields(Options)}
