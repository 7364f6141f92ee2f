"""What passes between the runner, which owns the folder, and whatever computes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Resources:
    """Where and in what pieces a study runs. None of it changes the results.

    Attributes:
        device: `"cpu"`, `"gpu"` or `"tpu"`; by default JAX's first choice.
        memory: Working memory, in bytes or as `"2GB"`; by default half of what the device has free.
        chunk: Replicates in a saved chunk; by default they are sized by the time they take.
        sharers: The processes between which the default budget is divided.
    """

    device: str | None = None
    memory: int | str | None = None
    chunk: int | None = None
    sharers: int = 1


@dataclass(frozen=True)
class Outline:
    """What a checked study will produce, known before anything is compiled."""

    device: str
    float64: bool
    jobs: list[list[int]]  # the settings that each compiled program computes
    coordinates: dict[str, dict[str, Any]]
    variables: dict[str, dict[str, str]]  # attributes, with `dtype`
    segments: list[int]
    files: dict[str, str]  # digests of the user's code and data
    versions: dict[str, str]


@dataclass(frozen=True)
class Rehearsal:
    """What one call of a compiled program took."""

    width: int  # replicates
    compiling: float  # seconds, once
    seconds: float  # for all of its episodes
    memory: int  # bytes


@dataclass(frozen=True)
class Chunk:
    """Some replicates of some settings, on their way from nothing to `measures`."""

    settings: np.ndarray
    replicates: np.ndarray
    done: int = 0  # episodes that `state` has behind it
    state: list[np.ndarray] = field(default_factory=list)
    measures: dict[str, np.ndarray] = field(default_factory=dict)  # [setting, episodes, replicate]
    seconds: float = 0.0

    @property
    def name(self) -> str:
        """The same at every stage of this chunk, and unlike that of any disjoint one."""
        first, last = self.replicates[[0, -1]]
        return f"setting-{self.settings[0]}-replicates-{first}-{last}"

    @property
    def cells(self) -> tuple[Any, ...]:
        """Its place in a `[setting, replicate]` table. A slice, where one serves, is far faster."""
        steps = np.diff(self.replicates)
        if steps.size and (steps == steps[0]).all():
            return self.settings, slice(self.replicates[0], self.replicates[-1] + 1, steps[0])
        return np.ix_(self.settings, self.replicates)

    def below(self, limit: int) -> "Chunk":
        """A finished chunk, less the replicates that a study of `limit` no longer asks for."""
        kept = np.searchsorted(self.replicates, limit)
        measures = {name: values[..., :kept] for name, values in self.measures.items()}
        return replace(self, replicates=self.replicates[:kept], measures=measures)
