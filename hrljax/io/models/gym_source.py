"""Where an environment keeps its table, its start law and its legal actions.

Gymnasium defines none of the three. By the custom of gym's `DiscreteEnv`, `P[state][action]` lists
`(probability, next state, reward, terminated)`. Toy text and gym-walk keep it on the environment,
and bettermdptools on a wrapper that also supplies the spaces.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from hrljax.core import checks

# These wrappers leave states, actions and rewards as the table has them.
_HARMLESS_WRAPPERS = {
    "HumanRendering",
    "Monitor",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}
_LIBRARIES = ("gym", "gymnasium", "stable_baselines3")
_START_LAWS = ("initial_state_distrib", "isd", "initial_state_dist", "initial_state_distribution")
_START_STATES = ("start_state_index", "start_state", "initial_state")
# Each holds a mask or action numbers: for every state, or for the current one alone.
LEGAL_ACTIONS = tuple(
    prefix + name
    for prefix in ("", "get_")
    for name in (
        *("action_mask", "action_masks", "legal_actions", "valid_actions", "available_actions"),
        *("admissible_actions", "allowed_actions", "possible_actions", "valid_action_mask"),
    )
)
_OUTCOME = "(probability, next state, reward, terminated)"


class Outcomes(NamedTuple):
    """The outcomes of a table, in the order of `pair`, which is `state * A + action`."""

    pair: np.ndarray
    probability: np.ndarray
    successor: np.ndarray
    reward: np.ndarray
    ends: np.ndarray

    def where(self, kept: np.ndarray | slice) -> "Outcomes":
        """Those that are marked."""
        return Outcomes(*(column[kept] for column in self))


@dataclass(frozen=True)
class Source:
    """An environment with a table.

    Attributes:
        layers: its wrappers from the outermost in, and then itself.
        holder: the one whose `P` is the model.
        shape: `(S, A)`.
    """

    layers: list[Any]
    holder: Any
    shape: tuple[int, int]

    @classmethod
    def of(cls, env: Any) -> Self:
        """Find the table, and refuse if it is known not to be the whole of the dynamics."""
        if not hasattr(env, "unwrapped") and not _has(env, "P"):
            raise ValueError(f"env must be a Gymnasium environment or id, not {type(env).__name__}")
        layers, core = [env], getattr(env, "unwrapped", env)
        if _has(core, "num_envs") and not _has(core, "P"):
            raise ValueError("env is a vector of environments: pass one, such as env.envs[0]")
        while layers[-1] is not core:
            layers.append(layers[-1].env)
        holder = _holder(layers)
        for wrapper in layers[: layers.index(holder)]:
            if not _is_harmless(wrapper):
                raise ValueError(
                    f"the wrapper {type(wrapper).__name__} may change states, actions or rewards, "
                    f"which {type(holder).__name__}.P would not show: pass what it wraps, or give "
                    "it a table P of its own"
                )
        if getattr(core, "fickle_passenger", False):
            raise ValueError(
                "a fickle passenger changes destination outside env.unwrapped.P, so the table is "
                "not the model: make Taxi with fickle_passenger=False"
            )
        shape = _size(holder, "observation_space", "nS"), _size(holder, "action_space", "nA")
        return cls(layers, holder, shape)

    @property
    def name(self) -> str:
        """What messages call it."""
        return type(self.holder).__name__

    @property
    def is_toy_text(self) -> bool:
        """Whether `step` and `reset` are Gymnasium's own, which only draw from the tables."""
        methods = (getattr(self.holder, name, None) for name in ("step", "reset"))
        return all(".envs.toy_text." in getattr(method, "__module__", "") for method in methods)

    @property
    def is_taxi(self) -> bool:
        """Taxi's mask marks the actions that change the state. The others are legal too."""
        return any(cls.__name__ == "TaxiEnv" for cls in type(self.layers[-1]).__mro__)

    def doubts(self, horizon: int) -> list[str]:
        """The reasons, short of playing it, why the environment may differ from the model."""
        found = []
        for layer in self.layers:
            if type(layer).__name__ == "TimeLimit" and horizon > layer._max_episode_steps:
                found.append(
                    f"the horizon is {horizon}, but the environment cuts episodes off after "
                    f"{layer._max_episode_steps} steps, so it cannot reach the model's values"
                )
        for wrapper in self.layers[: self.layers.index(self.holder)]:
            kind = type(wrapper)
            if kind.__module__.partition(".")[0] not in _LIBRARIES and not _passes_on(wrapper):
                found.append(
                    f"the wrapper {kind.__name__} has a usual name, but comes from "
                    f"{kind.__module__}: the model leaves out anything that it changes"
                )
            if _has(wrapper, "P") and wrapper.P is not self.holder.P:
                found.append(
                    f"the P that was set on the wrapper {type(wrapper).__name__} is not the table "
                    "that step reads, and is ignored: set env.unwrapped.P"
                )
        if self.holder is self.layers[-1] and _overrides_step(self.holder):
            found.append(
                f"{self.name} overrides the step that it inherits, so its table P may not be what "
                "step does: the model holds only what is in P"
            )
        return found

    def outcomes(self) -> Outcomes:
        """Read the table. It may leave out a state or an action."""
        table, (states, actions) = self.holder.P, self.shape
        if scipy.sparse.issparse(table) or getattr(table, "dtype", object) != np.dtype(object):
            raise ValueError(
                f"{self.name}.P is an array, not lists of {_OUTCOME}: give it and its rewards to "
                "MDP if it is [S, A, S], or to from_mdptoolbox if it is [A, S, S]"
            )
        rows = [
            (state * actions + action, *_outcome(outcome, state, action, states))
            for state, by_action in _entries("P", table, states, "states")
            for action, listed in _entries(f"P[{state}]", by_action, actions, "actions")
            for outcome in (listed if np.iterable(listed) else [listed])
        ]
        pair, probability, successor, reward, ends = np.array(rows).reshape(-1, 5).T
        return Outcomes(pair.astype(int), probability, successor.astype(int), reward, ends > 0)

    def start(self) -> tuple[str, Any] | None:
        """The name and the value of the start law or the start state, if one is kept."""
        for name in (*_START_LAWS, *_START_STATES):
            value = self._attribute(name)
            is_law = name in _START_LAWS and np.iterable(value) and not isinstance(value, str)
            if is_law or isinstance(value, Integral):
                return f"{self.name}.{name}", value
        return None

    def legal_actions(self, doubts: list[str]) -> np.ndarray | None:
        """`[S, A]`, if the environment lists the legal actions of every state."""
        states, actions = self.shape
        for name in () if self.is_taxi else LEGAL_ACTIONS:
            kept = self._attribute(name)
            if not _is_by_state(kept):
                continue
            try:
                read = kept if callable(kept) else kept.__getitem__
                entries = [list(read(state)) for state in range(states)]
                return action_masks(f"{self.name}.{name}", entries, actions, doubts)
            except Exception as error:  # the user's code, which may expect another kind of state
                doubts.append(
                    f"{self.name}.{name} could not be read for each state number, and is ignored "
                    f"({error!r}): give from_gymnasium the legal actions as `allowed=`"
                )
        return None

    def _attribute(self, name: str) -> Any:
        """From the holder or a layer inside it, then from a wrapper, if it has the same states."""
        place = self.layers.index(self.holder)
        space = getattr(self.holder, "observation_space", None)
        for layer in self.layers[place:] + self.layers[:place]:
            own = getattr(layer, "observation_space", None)
            if _has(layer, name) and (own is space or own == space):
                return getattr(layer, name)
        return None


def action_masks(name: str, entries: Sequence[Any], actions: int, doubts: list[str]) -> np.ndarray:
    """`[N, A]` truth values from N masks, or from N lists of action numbers.

    They are read all alike, since with two actions `[1, 0]` could be either.
    """
    rows = [checks.as_table(name, list(entry)) for entry in entries]
    repeats = any(row.dtype == bool or len(set(row.tolist())) < len(row) for row in rows)
    if repeats or "mask" in name.rpartition(".")[2]:
        return np.array([checks.mask(name, row, action=actions) for row in rows])
    for row in rows:
        checks.is_index(name, ["entry"], row, actions, "actions")
    if actions == 2 and all(len(row) == 2 for row in rows) and any(row[0] for row in rows):
        doubts.append(
            f"{name} holds [1, 0], which was read as the numbers of both actions: if it is a "
            "mask, give from_gymnasium the legal actions as `allowed=`"
        )
    return np.array([np.isin(np.arange(actions), row) for row in rows])


def action_reader(env: Any) -> Callable[[Any], tuple[str, Any] | None]:
    """From a step's `info` to the name and the value of what is said of the current actions."""
    # Asking a class for a name that it lacks is slow, so it is not done at each step.
    layers = [
        (layer, {name for name in LEGAL_ACTIONS if hasattr(type(layer), name)})
        for layer in (env, getattr(env, "unwrapped", env))
    ]

    def shown_actions(info: Any) -> tuple[str, Any] | None:
        for name in LEGAL_ACTIONS if isinstance(info, dict) else ():
            if info.get(name) is not None:
                return name, info[name]
        for layer, inherited in layers:
            for name in LEGAL_ACTIONS:
                own = name in inherited or name in vars(layer)
                if own and not _is_by_state(kept := getattr(layer, name)):
                    shown = kept() if callable(kept) else kept
                    if np.iterable(shown) and not any(isinstance(entry, str) for entry in shown):
                        return name, shown
        return None

    return shown_actions


def _has(layer: Any, name: str) -> bool:
    """Unlike `hasattr`, it is not fooled by gym's wrappers, which forward every attribute."""
    return inspect.getattr_static(layer, name, None) is not None


def _holder(layers: list[Any]) -> Any:
    """The outermost layer with a table of its own making."""
    holders = [layer for layer in layers if _has(layer, "P")]
    if not holders:
        name = type(layers[-1]).__name__
        cure = "give its arrays to MDP if it has any, or learn from its episodes"
        raise ValueError(
            f"{name} has no table of outcomes (a P on it or on a wrapper), so its model is "
            f"unknown: {'use hrljax.envs.icu_sepsis' if name == 'ICUSepsisEnv' else cure}"
        )
    # `env.P = ...` after `gymnasium.make` lands on a wrapper, where `step` never looks.
    holders = [h for h in holders if type(h).__name__ not in _HARMLESS_WRAPPERS] or holders
    table = holders[0].P
    return [holders[0], *(layer for layer in holders[1:] if layer.P is table)][-1]


def _is_harmless(wrapper: Any) -> bool:
    return _passes_on(wrapper) or type(wrapper).__name__ in _HARMLESS_WRAPPERS


def _passes_on(wrapper: Any) -> bool:
    methods = (getattr(getattr(wrapper, name), "__qualname__", "") for name in ("step", "reset"))
    return list(methods) == ["Wrapper.step", "Wrapper.reset"]


def _overrides_step(env: Any) -> bool:
    """Whether its `step` replaces another, apart from the abstract one of `Env`."""
    owners = [env, *(cls for cls in type(env).__mro__ if cls.__name__ != "Env")]
    return sum("step" in getattr(owner, "__dict__", ()) for owner in owners) > 1


def _size(holder: Any, space_name: str, count_name: str) -> int:
    space = getattr(holder, space_name, None)
    count = getattr(space, "n", getattr(holder, count_name, None))
    if not isinstance(count, Integral) or np.any(getattr(space, "start", 0)):
        raise ValueError(f"{space_name} must be Discrete and start at 0, not {space}")
    return int(count)


def _is_by_state(kept: Any) -> bool:
    """Whether it has an entry for each state, and not just one for the current state."""
    if callable(kept):
        with suppress(ValueError):  # a built-in function may have no signature
            return bool(inspect.signature(kept).parameters)
        return True
    entries = kept.values() if isinstance(kept, Mapping) else kept
    return np.iterable(entries) and any(np.iterable(e) and not isinstance(e, str) for e in entries)


def _entries(name: str, table: Any, size: int, what: str) -> list[tuple[int, Any]]:
    """The numbered entries of a list or a dictionary."""
    if isinstance(table, Sequence | np.ndarray):
        return list(enumerate(table))[:size]
    if not hasattr(table, "__getitem__") or np.isscalar(table):
        raise ValueError(f"{name} must be a list or a dictionary, not {type(table).__name__}")
    if not isinstance(table, Mapping):
        return [(number, table[number]) for number in range(size)]
    if isinstance(table, defaultdict):
        table = table.copy()  # reading fills it
    found = []
    for number in range(size):
        with suppress(KeyError):
            found.append((number, table[number]))
    if len(found) < size and (stray := [key for key in table if key not in range(size)]):
        raise ValueError(
            f"{name} has the key {stray[0]!r}, but {what} are whole numbers from 0 to {size - 1}"
        )
    return found


def _outcome(outcome: Any, state: int, action: int, states: int) -> tuple[float, ...]:
    place = f"P[{state}][{action}] (state {state}, action {action})"
    try:
        *numbers, ends = outcome
        probability, successor, reward = map(float, numbers)
    except (TypeError, ValueError):
        raise ValueError(f"{place} must be a list of {_OUTCOME}") from None
    if not (0 <= successor < states and successor.is_integer()):
        raise ValueError(f"{place} leads to {successor:g}, but states run from 0 to {states - 1}")
    if ends not in (0, 1, "0", "1"):
        raise ValueError(f"{place} has terminated = {ends!r}, but that must be True or False")
    return probability, successor, reward, float(ends)
