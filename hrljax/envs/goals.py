"""Four rooms as a family of tasks, one for each goal, split for training and testing options."""

from typing import Any

import jax
import numpy as np
from jax import Array

from hrljax.core import MDP, Options, checks
from hrljax.envs.rooms import ROOMS, four_rooms


def room_tasks(
    horizon: int = 30, slip: Any = 0.1, *, held_out: bool = False, split: int = 0
) -> list[MDP]:
    """Four rooms with a uniform start, for each of 80 training goals or the 24 `held_out` ones.

    `split` seeds the division of the 104 cells between the two.
    """
    goals = _goals(split)[held_out]
    return [four_rooms(horizon, slip, goal=goal, start="uniform")[0] for goal in goals]


def held_out_room(
    key: Array, horizon: int = 30, slip: Any = 0.1, *, split: int = 0
) -> tuple[MDP, Options]:
    """One of the held-out `room_tasks`, drawn from the key, with the options of `four_rooms`."""
    goal = jax.random.choice(key, _goals(split)[True])
    return four_rooms(horizon, slip, goal=goal, start="uniform")


def _goals(split: int) -> dict[bool, np.ndarray]:
    # NumPy keeps the stream of this generator the same in every release.
    generator = np.random.RandomState(checks.whole_number("split", split, 0))
    cells = generator.permutation(ROOMS.num_states)
    return {False: cells[:80], True: cells[80:]}
