"""How a workload is described and timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax


@dataclass(frozen=True)
class Race:
    """Two ways to do one job, with their inputs already built.

    Attributes:
        ours: runs hrljax, through its public functions.
        peer: runs the other side.
        check: given both results, raises unless they agree.
        peer_repeats: how many times longer the peer would take on the whole job, if it is so slow
            that it runs only a part.
    """

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    check: Callable[[Any, Any], None]
    peer_repeats: float = 1


@dataclass(frozen=True)
class Workload:
    """One row of the table. A module lists its rows in `WORKLOADS`.

    Attributes:
        name: what `make bench ONLY=...` matches.
        peer: who we are compared with.
        target: the ratio of the peer's time to ours that we aim for, if any.
        prepare: builds the inputs and returns the race.
        x64: whether it runs with `jax_enable_x64`.
    """

    name: str
    peer: str
    target: float | None
    prepare: Callable[[], Race]
    x64: bool = False


@dataclass(frozen=True)
class Timing:
    """Seconds: our first call, which includes compilation, and each side's best."""

    first_call: float
    ours: float
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that a call takes, once its result is really there, and that result."""
    start = time.perf_counter()
    result = jax.block_until_ready(run())
    return time.perf_counter() - start, result


def _settled(run: Callable[[], Any]) -> float:
    """The best of the calls in a fifth of a second, or of one longer call.

    The other side's threads spin for a while after it ends, which slows a short first call.
    """
    times = [timed(run)[0]]
    while sum(times) < 0.2:
        times.append(timed(run)[0])
    return min(times)


def measure(workload: Workload, seconds: float = 3.0) -> Timing:
    """Check that the sides agree, then alternate them for about `seconds` and keep the best times.

    On a shared machine one program varies by 40%, and alternating exposes both to the same load.
    """
    with jax.enable_x64(workload.x64):
        race = workload.prepare()
        first_call, result = timed(race.ours)
        race.check(result, race.peer())
        del result
        rounds: list[tuple[float, float]] = []
        deadline = time.perf_counter() + seconds
        while len(rounds) < 3 or time.perf_counter() < deadline:
            rounds.append((_settled(race.ours), _settled(race.peer)))
    ours, peer = map(min, zip(*rounds, strict=True))
    return Timing(first_call, ours, peer * race.peer_repeats)
