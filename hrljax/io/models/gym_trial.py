"""Playing a copy of an environment, to see whether it does what its table says.

An outcome of chance p that is seen k times in n departs from the table if

    n KL(k / n, p) > 25,

which has a chance below 2 exp(-25) if the table is right, and is certain if p is 0.
"""

import copy
import io
import operator
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import rel_entr

from hrljax.io.models.gym_source import Outcomes, Source, action_masks, action_reader

_RESETS, _STEPS, _EPISODE_STEPS = 200, 5000, 200
_SECONDS = 5.0  # for an environment that is slow to step
_SURPRISE = 25
_ENDED = -1  # the next state of an outcome that terminates, as the model has only one


@dataclass
class Trial:
    """What an environment did.

    Attributes:
        starts: how often `reset` gave each state.
        steps: for each `(state, action)`, how often `step` gave each `(next state, reward)`.
        masks: for each state, the `[A]` actions that the environment ever called legal there.
        doubts: about how those masks were read.
        failure: why the trial stopped early, if it did.
    """

    starts: Counter[int] = field(default_factory=Counter)
    steps: dict[tuple[int, int], Counter] = field(default_factory=lambda: defaultdict(Counter))
    masks: dict[int, np.ndarray] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    failure: str = ""

    def departures_from(self, outcomes: Outcomes, actions: int) -> list[str]:
        """A warning about the first step that contradicts the table, if one does."""
        doubt = "the table P may not be what step does"
        for (state, action), seen in self.steps.items():
            pair = state * actions + action
            own = outcomes.where(slice(*np.searchsorted(outcomes.pair, [pair, pair + 1])))
            successors = np.where(own.ends, _ENDED, own.successor)
            for (successor, reward), count in seen.items():
                same = (successors == successor) & np.isclose(own.reward, reward, 1e-5, 1e-7)
                chance = own.probability[same].sum()
                if _is_surprising(count, seen.total(), chance):
                    led = "terminated" if successor == _ENDED else f"led to state {successor}"
                    return [
                        f"{doubt}: action {action} in state {state} {led} with reward {reward:g} "
                        f"in {count} of {seen.total()} tries, but P gives that the chance "
                        f"{chance:.3g}"
                    ]
        unchecked = f"{doubt}: it could not be played ({self.failure}). `play=False` skips that"
        return [unchecked] if self.failure else []

    def departures_at_start(self, name: str, law: np.ndarray) -> list[str]:
        """A warning if `reset` contradicts the `[S]` start law."""
        total = self.starts.total()
        for state, count in self.starts.items():
            if _is_surprising(count, total, law[state]):
                return [
                    f"{name} may not be the start law: reset gave state {state} in {count} of "
                    f"{total} tries, but it gives that the chance {law[state]:.3g}. Give "
                    "from_gymnasium a state or a law as `initial=`"
                ]
        return []

    def masked(self, listed: np.ndarray, outcomes: Outcomes, doubts: list[str]) -> np.ndarray:
        """The `[S, A]` listed actions, less those that the environment's masks ruled out."""
        legal, seen = listed.copy(), list(self.masks)
        doubts += self.doubts[:1]
        for state, mask in self.masks.items():
            legal[state] &= mask
        going_on = np.isin(outcomes.pair // legal.shape[1], seen) & ~outcomes.ends
        going_on &= legal.ravel()[outcomes.pair] & (outcomes.probability > 0)
        if len(unseen := np.setdiff1d(outcomes.successor[going_on], seen)):
            doubts.append(
                "the environment shows its action mask only as it is played, and play never "
                f"reached some states, such as {unseen[0]}, whose listed actions are all assumed "
                "legal: give from_gymnasium the legal actions as `allowed=`"
            )
        return legal


def play(source: Source, listed: np.ndarray) -> Trial:
    """Reset and step a copy, always taking the least tried of the `[S, A]` listed actions."""
    trial = Trial()
    if source.is_toy_text or not hasattr(source.holder, "reset"):
        return trial
    try:
        with _undisturbed():
            _play(source, listed, trial)
    except NotImplementedError:  # it is only a table, with no `step` to differ from
        pass
    except Exception as error:  # the user's code
        trial.failure = repr(error)
    return trial


def _play(source: Source, listed: np.ndarray, trial: Trial) -> None:
    table, (states, actions) = source.holder.P, source.shape
    env = copy.deepcopy(source.holder, {} if isinstance(table, defaultdict) else {id(table): table})
    core = getattr(env, "unwrapped", env)
    vars(core)["render_mode"] = None
    for name in vars(core).keys() & {"_np_random", "np_random"}:
        if not isinstance(vars(core)[name], np.random.RandomState):
            vars(core)[name] = np.random.default_rng(0)
    rng, tries = np.random.default_rng(0), np.zeros(listed.shape)
    shown_actions, deadline = action_reader(env), time.monotonic() + _SECONDS

    def observe(observation: Any, info: Any) -> tuple[int, np.ndarray]:
        """The state, and the actions that may be tried in it."""
        if not 0 <= (state := operator.index(observation)) < states:
            raise ValueError(f"it gave the state {state}, but has {states}")
        if source.is_taxi or not (shown := shown_actions(info)):
            return state, listed[state]
        [mask] = action_masks(shown[0], [shown[1]], actions, trial.doubts)
        trial.masks[state] = mask | trial.masks.get(state, False)
        return state, mask & listed[state]

    def reset() -> tuple[int, np.ndarray]:
        first = env.reset()
        if first is None:  # the `reset` of `Env` itself
            raise NotImplementedError
        state, legal = observe(*first) if isinstance(first, tuple) else observe(first, None)
        trial.starts[state] += 1
        return state, legal

    for _ in range(_RESETS):
        state, legal = reset()
        if time.monotonic() > deadline - _SECONDS / 2:
            break
    length = 0
    for _ in range(_STEPS if hasattr(env, "step") else 0):
        if time.monotonic() > deadline:
            return
        if length == _EPISODE_STEPS or not legal.any():
            (state, legal), length = reset(), 0
            continue
        action = int(np.where(legal, tries[state] + rng.random(actions), np.inf).argmin())
        tries[state, action] += 1
        observation, reward, ended, *cut, info = env.step(action)  # gym has one flag, not two
        if not cut and isinstance(info, dict) and info.get("TimeLimit.truncated"):
            ended, cut = False, [True]
        origin, length = (state, action), _EPISODE_STEPS if ended or any(cut) else length + 1
        if not ended:
            state, legal = observe(observation, info)
        trial.steps[origin][_ENDED if ended else state, float(reward)] += 1


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Hide what the block prints, and seed the global generators for it alone."""
    before = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def _is_surprising(count: int, total: int, chance: float) -> bool:
    share, chance = count / total, min(chance, 1)
    return total * (rel_entr(share, chance) + rel_entr(1 - share, 1 - chance)) > _SURPRISE
