"""The distinct transitions of a log, listed once so that any set of episodes is quick to count."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hrljax.core import SparseCounts, Task, checks
from hrljax.io.boundaries import Ending
from hrljax.io.log import Log

# `[K]`, which episodes to use. `None` is all of them.
Part = np.ndarray | None


class Sample(NamedTuple):
    """Some rows: the entry of each in a `Transitions`, and its reward."""

    entry: np.ndarray
    reward: np.ndarray

    def where(self, kept: np.ndarray) -> "Sample":
        return Sample(self.entry[kept], self.reward[kept])


class Transitions:
    """A sorted list of transitions. Counts made from it all have one shape.

    Args:
        log: the log.
        task: its task, as `LogProblem` describes it.
        used: which rows are data.
        next_state: each row's next state in the task.
        doubtful: `[K]`, the episodes of which it is only a guess whether they terminated.
        pooled: whether the steps share their samples.

    Attributes:
        cell: each entry's place in a flattened table of `shape`, which is `[H or 1, S, A]`.
        successor: each entry's next state.
    """

    def __init__(
        self,
        log: Log,
        task: Task,
        used: np.ndarray,
        next_state: np.ndarray,
        doubtful: np.ndarray,
        pooled: bool,
    ) -> None:
        self._log, self._task, self._used, self._pooled = log, task, used, pooled
        self._end, self._unknown = len(log.state_labels), len(log.state_labels) + 1
        states = task.num_states
        self.shape = (1 if pooled else task.horizon, states, len(log.action_labels) + 1)
        keys = log.state.astype(np.int64) if pooled else log.step * states + log.state
        for size, column in ((self.shape[2], log.action), (states, next_state)):
            keys *= size
            keys += column
        keys[~used] = 0
        self._doubtful = log.last[doubtful & used[log.last]]
        cautious = keys[self._doubtful] - next_state[self._doubtful] + self._unknown
        keys, entries = _distinct(np.append(keys, cautious))
        self._entry, self._cautious_entry = np.split(entries, [log.num_rows])
        self._keys = keys
        self.cell, self.successor = np.divmod(keys, states)

    def likely(self, part: Part = None) -> Sample:
        """The rows of some episodes, to learn from.

        Leaving out a step whose next state was not logged would favour the steps that terminate.
        So it borrows the next state of a random step of the same kind, if there is one.
        """
        log, rows = self._log, self._rows(part)
        sample = Sample(self._entry, log.reward).where(rows)
        lost = (self.successor == self._unknown)[self._entry[log.last]] & rows[log.last]
        lost &= self._pooled | (log.arrival[log.last] < self._task.horizon)
        if lost.any():
            places = np.cumsum(rows)[log.last[lost]] - 1
            first = self.cell[sample.entry[places]] * self._task.num_states
            may_end = log.ending[lost] == Ending.UNMARKED
            before = np.append(0, np.cumsum(self.outcomes(sample)))
            low, high = before[np.searchsorted(self._keys, [first, first + self._end + may_end])]
            found = high > low
            drawn = np.random.default_rng(0).integers(low[found], high[found])
            sample.entry[places[found]] = np.searchsorted(before, drawn, side="right") - 1
        return sample

    def certain(self, part: Part = None) -> Sample:
        """The rows of some episodes, to certify with. Any next state in doubt is `unknown`."""
        log, rows, entry = self._log, self._rows(part), self._entry
        if len(self._doubtful):
            entry = entry.copy()
            entry[self._doubtful] = self._cautious_entry
        if self._pooled and log.has_episodes:
            # A time limit would otherwise leak 1 / H of every state's mass at every step. The
            # lower bounds hold at all sample sizes, so a cell may stop before the final step.
            final = np.flatnonzero(rows & (log.step == log.step.max()))
            if (self.successor[entry[final]] == self._unknown).any():
                rows[final] = False
                earlier = self.by_cell(np.bincount(entry[rows], minlength=len(self.cell)))
                rows[final] = earlier.ravel()[self.cell[entry[final]]] == 0
        return Sample(entry, log.reward).where(rows)

    def outcomes(self, sample: Sample) -> np.ndarray:
        """How often a sample shows each entry."""
        return np.bincount(sample.entry, minlength=len(self.cell))

    def by_cell(self, per_entry: np.ndarray) -> np.ndarray:
        """Add up a number for each entry into an `[H or 1, S, A]` table."""
        sums = np.bincount(self.cell, per_entry, np.prod(self.shape))
        return sums.astype(per_entry.dtype).reshape(self.shape)

    def visits(self) -> np.ndarray:
        """`[H or 1, S, A]`, how often the whole log shows each action or option."""
        return self.by_cell(np.bincount(self._entry[self._used], minlength=len(self.cell)))

    def count(self, sample: Sample) -> SparseCounts:
        """The counts of a sample of steps."""
        blank, places = self._layout
        outcomes = self.outcomes(sample)
        listed = np.zeros(blank.outcomes.shape, int)
        listed[places] = outcomes
        paid = np.bincount(sample.entry, sample.reward, len(self.cell)).astype(float)
        return blank.with_fields(
            outcomes=checks.stored(listed, blank.outcomes.dtype),
            visits=checks.stored(self.by_cell(outcomes), blank.visits.dtype),
            reward_sum=checks.stored(self.by_cell(paid), blank.reward_sum.dtype),
        )

    def per_entry(self, table: np.ndarray) -> np.ndarray:
        """Each entry's number in a table that is shaped like the `outcomes` of the counts."""
        return table[self._layout[1]]

    @cached_property
    def _layout(self) -> tuple[SparseCounts, tuple[np.ndarray, np.ndarray]]:
        """Counts that list every entry, and the place of each in their lists."""
        step, state, action = np.unravel_index(self.cell, self.shape)
        columns = state, action, np.zeros(len(step)), self.successor
        blank = SparseCounts.from_rows(self._task, *columns, steps=None if self._pooled else step)
        step, position = np.nonzero(np.asarray(blank.outcomes))
        pair, successor = (np.asarray(t)[step, position] for t in (blank.pair, blank.successor))
        cell = step * self.shape[1] * self.shape[2] + pair
        order = np.argsort(cell * self.shape[1] + successor, kind="stable")
        return blank, (step[order], position[order])

    def _rows(self, part: Part) -> np.ndarray:
        return self._used.copy() if part is None else self._used & self._log.by_row(part)


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse. A sort with the positions in the low bits is 3 times faster."""
    bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        return np.unique(keys, return_inverse=True)
    keys = keys << bits
    keys |= np.arange(len(keys))
    keys.sort()
    positions = keys & ((1 << bits) - 1)
    keys >>= bits
    new = np.append(True, keys[1:] != keys[:-1])
    inverse = np.empty(len(keys), np.int32)
    inverse[positions] = np.cumsum(new, dtype=np.int32) - 1
    return keys[new], inverse
