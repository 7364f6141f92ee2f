"""Fitting a file's options to a model that may number its states and actions otherwise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hrljax.core import MDP, Options, checks
from hrljax.core.compatibility import check_sizes
from hrljax.io.cells import EMPTY, find_labels
from hrljax.io.saving import Saved


def options_for(
    mdp: MDP,
    saved: Saved,
    state_labels: Sequence[Any] | None = None,
    action_labels: Sequence[Any] | None = None,
) -> Options:
    """The saved options, renumbered for a model by their labels.

    Options found in a log know only the logged states. In any other they take a uniform allowed
    action, and they stop on arriving there.

    Args:
        mdp: the model. Only its sizes are read, and its allowed actions if states are missing.
        saved: a loaded file. If it has no labels, its numbering is taken to be the model's.
        state_labels: the model's own labels. By default its state numbers.
        action_labels: the same for its actions.
    """
    options = saved.options
    if options is None:
        raise ValueError("the file holds no options: write them with hrljax.save(path, options)")
    sizes = mdp.num_states, mdp.num_actions
    state = _places("state", saved.state_labels, state_labels, options.num_states, sizes[0])
    action = _places("action", saved.action_labels, action_labels, options.num_actions, sizes[1])
    check_sizes(options, mdp.horizon, options.num_states, options.num_actions)
    if np.array_equal(state, range(sizes[0])) and np.array_equal(action, range(sizes[1])):
        return options

    def spread(table: Any, axis: int, elsewhere: Any) -> Any:
        listed = np.full(sizes[0], EMPTY)
        listed[state] = np.arange(len(state))
        known = (listed != EMPTY).reshape(-1, *[1] * (table.ndim - axis - 1))
        moved = np.asarray(table).take(listed, axis)
        xp = checks.namespace(elsewhere)
        return xp.where(np.broadcast_to(known, moved.shape), moved, elsewhere)

    policy = np.zeros((*options.policy.shape[:-1], sizes[1]), options.policy.dtype)
    policy[..., action] = options.policy
    allowed = checks.as_table("allowed", mdp.allowed)
    allowed = allowed | ~allowed.any(1, keepdims=True)
    uniform = (allowed / allowed.sum(1, keepdims=True)).astype(policy.dtype)
    return Options.clocked(
        spread(policy, 2, uniform[None, None, :, None]),
        spread(options.termination, 2, 1),
        initiation=spread(options.initiation, 1, True),
        max_duration=options.max_duration,
    )


def _places(role: str, own: Any, known: Any, count: int, size: int) -> np.ndarray:
    """The model's number for each of the file's `count` states or actions."""
    if own is None:
        if count != size:
            raise ValueError(f"the options have {count} {role}s, but the model has {size}")
        return np.arange(size)
    known = range(size) if known is None else known
    places = find_labels(own, known)
    if (places == EMPTY).any():
        raise ValueError(
            f"the options have the {role} {own[np.argmax(places == EMPTY)]!r}, but the model's "
            f"{role}s run from {known[0]!r} to {known[-1]!r}: use the same labels in both"
        )
    if len(set(places)) < count:
        twice = known[np.bincount(places).argmax()]
        raise ValueError(f"two of the options' labels stand for the model's {role} {twice!r}")
    return places
