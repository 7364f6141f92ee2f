"""A log that has been read and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hrljax.io import cells
from hrljax.io.cells import EMPTY
from hrljax.io.origin import Origin


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Logged decisions in time order, as flat NumPy arrays. `read_log` makes one.

    Attributes:
        states: the label of each state, as written.
        actions: the label of each action, or of each option in a log of option decisions.
        first: `[K]`, the row at which each episode starts. Without episodes, every row.
        ending: `[K]`, each episode's `Ending`.
        step: each row's step, from 0.
        state: each row's place in `states`.
        action: each row's place in `actions`.
        reward: each row's reward, or its option's utility.
        next_state: each row's next place in `states`, or -1 where the log does not show it.
        duration: the steps for which each row's option ran. `None` in a log of steps.
        episodes_from: how the episodes were found, as `read_log` names the ways.
        origin: the source, its columns, and the line of each row.
        notes: what the reader did, or doubts, beyond the obvious.
    """

    states: tuple[Any, ...]
    actions: tuple[Any, ...]
    first: np.ndarray
    ending: np.ndarray
    step: np.ndarray
    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    duration: np.ndarray | None
    episodes_from: str
    origin: Origin
    notes: tuple[str, ...]

    @property
    def has_episodes(self) -> bool:
        return self.episodes_from != "none"

    @property
    def has_options(self) -> bool:
        """Whether the rows are option decisions, not steps."""
        return self.duration is not None

    @property
    def choice(self) -> str:
        """What a row chooses: `action` or `option`."""
        return "option" if self.has_options else "action"

    @property
    def num_rows(self) -> int:
        return len(self.state)

    @property
    def num_episodes(self) -> int:
        return len(self.first)

    @cached_property
    def lengths(self) -> np.ndarray:
        """`[K]`, the rows of each episode."""
        return np.diff(self.first, append=self.num_rows)

    @cached_property
    def last(self) -> np.ndarray:
        """`[K]`, the last row of each episode."""
        return self.first + self.lengths - 1

    @cached_property
    def arrival(self) -> np.ndarray:
        """The step at which each row reaches its next state."""
        return self.step + (1 if self.duration is None else self.duration)

    def by_row(self, per_episode: np.ndarray) -> np.ndarray:
        """Repeat each episode's entry for each of its rows."""
        return np.repeat(per_episode, self.lengths)

    def returns(self, horizon: int) -> np.ndarray:
        """`[K]`, the sum of the rewards that each episode logged within the horizon."""
        return np.add.reduceat(np.where(self.arrival <= horizon, self.reward, 0), self.first)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def relabelled(self, states: Sequence[Any], actions: Sequence[Any], owner: str) -> Self:
        """The same log, numbered as `owner` (say, a file of options) numbers these labels.

        A next state that `owner` lacks becomes unknown. The log's spelling of a label is kept.
        """
        state_at, states = self._places("state", self.states, states, self.state, owner)
        action_at, actions = self._places(self.choice, self.actions, actions, self.action, owner)
        return replace(
            self,
            states=states,
            actions=actions,
            state=state_at[self.state],
            action=action_at[self.action],
            next_state=state_at[self.next_state],
        )

    def _places(
        self, role: str, own: Sequence[Any], known: Sequence[Any], used: np.ndarray, owner: str
    ) -> tuple[np.ndarray, tuple[Any, ...]]:
        places = cells.find_labels(own, known).astype(np.int32)
        self.origin.require(
            role,
            (places != EMPTY)[used],
            lambda row: (
                f"{own[used[row]]!r} is not one of the {len(known):,} {role}s of {owner}, which "
                f"run from {known[0]!r} to {known[-1]!r}: use the same labels in both"
            ),
        )
        spelled = dict(zip(places.tolist(), own, strict=True))
        labels = tuple(spelled.get(place, label) for place, label in enumerate(known))
        return np.append(places, np.int32(EMPTY)), labels

    def __repr__(self) -> str:
        episodes = f"episodes={self.num_episodes}" if self.has_episodes else "no episodes"
        sizes = f"rows={self.num_rows}, states={len(self.states)}"
        return f"Log({episodes}, {sizes}, {self.choice}s={len(self.actions)})"
