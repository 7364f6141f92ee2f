"""Episodes that record decisions only: the state-option data (D1) of Hu and Leung."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hrljax.core import checks
from hrljax.core.checks import Table
from hrljax.core.record import Record, one_line

_AXES = ("episode", "decision")
_LARGEST_ID = np.iinfo(np.int32).max


class OptionEpisodes(Record):
    """K episodes of up to N decisions, each starting at step 0.

    Whatever stands past an episode's length is ignored, and is stored as the last state and zeros.

    Args:
        states: `[K, N + 1]`, where each option was chosen, then where the last one led.
        option_ids: `[K, N]`.
        utilities: `[K, N]`, the sum of the rewards while each option ran.
        durations: `[K, N]`, the steps for which it ran, at least 1.
        lengths: `[K]`, the decisions made. By default N.
        terminated: `[K]`, whether the episode ended in a terminal state. By default, those whose
            last state the task calls terminal.
        unfinished: `[K]`, whether the log ends while the last option is still running. Such a
            decision is no sample of that option, unless it ran to the horizon.

    Example:
        >>> OptionEpisodes([[0, 2, 1]], [[1, 0]], utilities=[[0.0, 1.5]], durations=[[3, 2]]).steps
        Array([[0, 3, 5]], dtype=int32)
    """

    states: Array
    option_ids: Array
    utilities: Array
    durations: Array
    lengths: Array
    terminated: Array
    unfinished: Array
    # `[K]`, set by `Episodes.decisions_only` where the ids are known not to be the actions.
    hides_actions: Array
    # `[K]`, set by it where the episodes named no options, so that the ids are only actions.
    only_actions: Array

    def __init__(
        self,
        states: Any,
        option_ids: Any,
        utilities: Any,
        durations: Any,
        lengths: Any = None,
        terminated: Any = None,
        unfinished: Any = None,
    ) -> None:
        option_ids = checks.as_table("option_ids", option_ids)
        if option_ids.ndim != 2 or option_ids.shape[1] == 0:
            raise ValueError(
                f"option_ids has shape {option_ids.shape}, but needs axes [episode, decision]"
            )
        count, width = option_ids.shape
        lengths = np.full(count, width) if lengths is None else lengths
        lengths = checks.shaped("lengths", lengths, episode=count)
        checks.is_index("lengths", _AXES[:1], lengths, width + 1, "lengths")
        lengths = lengths.astype(np.int32)
        made = np.arange(width)[None] < lengths[:, None]

        def padded(name: str, value: Any) -> Table:
            table = checks.shaped(name, value, episode=count, decision=width)
            return checks.namespace(table, made).where(made, table, 0)

        def flags(name: str, value: Any) -> Table:
            value = np.zeros(count, bool) if value is None else value
            return checks.mask(name, value, episode=count)

        states = checks.shaped("states", states, episode=count, decision=width + 1)
        xp = checks.namespace(states, lengths)
        last = xp.minimum(np.arange(width + 1)[None], lengths[:, None])
        self.states = stored_ids("states", _AXES, xp.take_along_axis(states, last, axis=1))
        self.option_ids = stored_ids("option_ids", _AXES, padded("option_ids", option_ids))

        durations = padded("durations", durations)
        ok = ~made | ((durations >= 1) & (durations <= _LARGEST_ID // width) & (durations % 1 == 0))
        fault = "is {}, but an option lasts a whole number of steps, and at least 1"
        checks.require("durations", _AXES, ok, durations, fault)
        self.durations = checks.stored(durations, np.int32)

        utilities = padded("utilities", utilities)
        dtype = checks.float_type(utilities)
        ok = abs(utilities) < np.inf
        utilities = checks.checked("utilities", _AXES, ok, utilities, "is {}, not finite")
        self.utilities = checks.stored(utilities, dtype)

        terminated, unfinished = flags("terminated", terminated), flags("unfinished", unfinished)
        fault = "is {}, but that episode terminated, which ends its option"
        checks.require("unfinished", _AXES[:1], ~(terminated & unfinished), unfinished, fault)
        self.lengths = checks.stored(lengths, np.int32)
        self.terminated = checks.stored(terminated, bool)
        self.unfinished = checks.stored(unfinished, bool)
        self.hides_actions = self.only_actions = checks.stored(np.zeros(count), bool)

    @property
    def num_episodes(self) -> int:
        return self.option_ids.shape[-2]

    @property
    def made(self) -> Array:
        """`[K, N]`, whether each decision lies within its episode."""
        return jnp.arange(self.option_ids.shape[-1])[None] < self.lengths[:, None]

    @property
    def steps(self) -> Array:
        """`[K, N + 1]`, the step at which each of `states` was reached."""
        return jnp.pad(jnp.cumsum(self.durations, axis=1, dtype=np.int32), ((0, 0), (1, 0)))

    def first(self, count: int) -> Self:
        """The first `count` episodes."""
        if checks.whole_number("count", count, least=0) > self.num_episodes:
            raise ValueError(f"count is {count}, but there are {self.num_episodes} episodes")
        return jax.tree.map(lambda field: field[:count], self)

    def __repr__(self) -> str:
        *batch, count, width = self.option_ids.shape
        return one_line(self, tuple(batch), episodes=count, decisions=width)


def stored_ids(name: str, axes: tuple[str, ...], table: Table) -> Array:
    """Ids as int32, once it is certain that narrowing them changes none."""
    checks.is_index(name, axes, table, _LARGEST_ID, "ids")
    return checks.stored(table, np.int32)
