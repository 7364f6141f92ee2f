"""Subtasks for two-phase learning on the built-in problems."""

from typing import Any

import numpy as np

from hrljax.core import checks
from hrljax.core.subtasks import Subtask
from hrljax.envs.rooms import HALLWAYS, ROOMS, sutton_rooms


def river_subtasks(states: int = 5, rooms: int = 2, horizon: int = 6) -> list[Subtask]:
    """For each stretch of the `river`, a subtask of going left and then one of going right.

    Each pays for leaving its stretch on that side or, at an end of the river, for pushing on.

    Args:
        states: the length of the river.
        rooms: the number of stretches, of nearly equal length.
        horizon: that of each subtask.
    """
    states, rooms = checks.whole_number("states", states, 2), checks.whole_number("rooms", rooms)
    if rooms > states:
        raise ValueError(f"rooms is {rooms}, but the river has only {states} states")
    place, subtasks = np.arange(states), []
    for room in np.array_split(place, rooms):
        for action, end, beyond in (0, 0, place < room[0]), (1, states - 1, place > room[-1]):
            reward = np.zeros((states, 2))
            reward[end, action] = 1
            subtasks.append(
                Subtask(np.isin(place, room), horizon, reward=reward, exit_reward=beyond)
            )
    return subtasks


def four_rooms_subtasks(horizon: int = 12, *, goal: Any = (11, 11)) -> list[Subtask]:
    """Nine subtasks for `four_rooms`: in each room one for each hallway, and one for the goal.

    The region of a hallway's subtask is the room and its other hallway. That of the last is the
    goal's room and both its hallways, and it pays for every step spent in the goal.

    Args:
        horizon: that of each subtask.
        goal: `(row, column)` on the map `ROOMS`, or a state number.
    """
    # Each room's clockwise option comes first, and room i lies between hallways i - 1 and i.
    regions = np.asarray(sutton_rooms()[1].initiation)[0].T
    targets = [HALLWAYS[room - turn] for room in range(4) for turn in (0, 1)]
    subtasks = [
        Subtask(region, horizon, exit_reward=ROOMS.mark(target))
        for region, target in zip(regions, targets, strict=True)
    ]
    at_goal = np.arange(ROOMS.num_states) == ROOMS.state(goal, name="goal")
    rooms = regions.reshape(4, 2, -1).any(1)
    around = rooms[rooms[:, at_goal].any(1)].any(0)
    return [*subtasks, Subtask(around, horizon, reward=at_goal[:, None].repeat(4, 1))]
