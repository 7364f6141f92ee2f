"""Four rooms as a family of problems, one for each goal, divided for training and testing."""

from typing import Any

import jax
import numpy as np
from jax import Array

from hrljax.core import MDP, Options, checks
from hrljax.envs.arguments import switch
from hrljax.envs.rooms import ROOMS, four_rooms

_TRAINING_GOALS = 80


def room_family(
    horizon: int = 30, slip: Any = 0.1, *, held_out: bool = False, seed: int = 0
) -> list[MDP]:
    """Four rooms with a uniform start, for each of 80 training goals or the 24 `held_out` ones.

    `seed` decides how the 104 cells are divided between the two.
    """
    goals = _goals(seed, switch("held_out", held_out))
    return [four_rooms(horizon, slip, goal=goal, start="uniform")[0] for goal in goals]


def held_out_room(
    key: Array, horizon: int = 30, slip: Any = 0.1, *, seed: int = 0
) -> tuple[MDP, Options]:
    """A held-out member of `room_family`, drawn from the key, with the options of `four_rooms`."""
    goal = jax.random.choice(key, _goals(seed, held_out=True))
    return four_rooms(horizon, slip, goal=goal, start="uniform")


def _goals(seed: int, held_out: bool) -> np.ndarray:
    # NumPy keeps the stream of this generator the same in every release.
    generator = np.random.RandomState(checks.whole_number("seed", seed, 0))
    cells = generator.permutation(ROOMS.num_states)
    return cells[_TRAINING_GOALS:] if held_out else cells[:_TRAINING_GOALS]
