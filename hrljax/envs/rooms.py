"""Four rooms joined by four hallways."""

from functools import cache
from typing import Any

import numpy as np

from hrljax.core import MDP, Options, OutcomeReward, Sparse, checks
from hrljax.core.checks import Table
from hrljax.envs.arguments import parameter
from hrljax.envs.grid import Grid, toward
from hrljax.envs.noise import noisy

ROOMS = Grid("""\
#############
#     #     #
#     #     #
#           #
#     #     #
#     #     #
## ####     #
#     ### ###
#     #     #
#     #     #
#           #
#     #     #
#############""")
"""The map of `four_rooms` and `sutton_rooms`."""

HALLWAYS = ((3, 6), (7, 9), (10, 6), (6, 2))
"""The `(row, column)` of each hallway, clockwise from the top."""

# Room i, which holds corner i, lies between hallways i - 1 and i.
_CORNERS = ((1, 1), (1, 11), (11, 11), (11, 1))


def four_rooms(
    horizon: int = 50,
    slip: Any = 0.1,
    option_noise: Any = 0,
    *,
    goal: Any = (11, 11),
    start: Any = (1, 1),
) -> tuple[MDP, Options]:
    """Four rooms with a goal that absorbs and pays 1 for every step spent in it.

    The actions are up, down, left and right. The three options head for the next hallway
    clockwise, the next one anticlockwise, and the nearest outer corner. All stop in hallways, the
    third also in outer corners, and none in the goal.

    Args:
        horizon: the number of steps.
        slip: the chance that one of the other three actions happens.
        option_noise: the chance that an option takes a uniform action instead of its own.
        goal: `(row, column)` on the map `ROOMS`, or a state number.
        start: the same, or `"uniform"`.

    Example:
        >>> four_rooms(horizon=30)[1]
        Options(options=3, states=104, actions=4)
    """
    at_goal = _place("goal", goal)
    xp = checks.namespace(at_goal)
    reached = xp.where(at_goal[:, None] > 0, np.arange(ROOMS.num_states)[:, None], ROOMS.moves)
    reward = xp.broadcast_to(at_goal[:, None], ROOMS.moves.shape)
    mdp = MDP(_slipping(reached, slip), reward, _start_law(start), horizon)
    hallway, corner = ROOMS.mark(*HALLWAYS), ROOMS.mark(*_CORNERS)
    stop = np.stack([hallway, hallway, hallway | corner], 1) * (1 - at_goal[:, None])
    return mdp, Options(noisy(_touring_actions(), 4, option_noise), stop)


def sutton_rooms(
    horizon: int = 100,
    slip: Any = 1 / 3,
    option_noise: Any = 0,
    *,
    goal: Any = (7, 9),
    start: Any = (1, 1),
    discount: Any = 0.9,
) -> tuple[MDP, Options]:
    """The rooms of Sutton, Precup and Singh. Reaching the goal pays 1 and ends the episode.

    Each room has two options, one to each of its hallways. An option starts in its room or in the
    room's other hallway, and stops outside the room. The arguments are those of `four_rooms`;
    the learners need `discount=1`.
    """
    at_goal = _place("goal", goal)
    xp = checks.namespace(at_goal)
    reward = xp.broadcast_to(at_goal[ROOMS.moves][:, None], (ROOMS.num_states, 4, 4))
    mdp = MDP(
        _slipping(ROOMS.moves, slip),
        OutcomeReward(reward),
        _start_law(start),
        horizon,
        terminal=at_goal > 0,
        return_range=(0, 1),
        discount=discount,
    )
    actions, inside, entrance = _hallway_options()
    return mdp, Options(noisy(actions, 4, option_noise), ~inside, initiation=inside | entrance)


def _place(name: str, place: Any) -> Table:
    """`[S]`, 1 in one cell and 0 elsewhere. A traced place that is off the map gives NaN."""
    here = np.arange(ROOMS.num_states) == ROOMS.state(place, name=name)
    return checks.namespace(here).where(here.any(), here, np.nan)


def _start_law(start: Any) -> Table:
    if not isinstance(start, str):
        return _place("start", start)
    if start != "uniform":
        raise ValueError(f'start is {start!r}, but must be (row, column), a state or "uniform"')
    return np.full(ROOMS.num_states, 1 / ROOMS.num_states)


def _slipping(reached: Table, slip: Any) -> Sparse:
    """Dynamics whose outcome b is the `[S, 4]` state reached by going in direction b."""
    slip = parameter("slip", slip)
    chance = (1 - slip) * np.eye(4) + slip / 3 * (1 - np.eye(4))
    shape = (ROOMS.num_states, 4, 4)
    successor = checks.namespace(reached).broadcast_to(reached[:, None], shape)
    return Sparse(successor, checks.namespace(chance).broadcast_to(chance, shape))


@cache
def _rooms() -> np.ndarray:
    """`[4, S]`, the cells of each room, without its hallways."""
    rooms, indoors = np.stack([ROOMS.mark(c) for c in _CORNERS]), ~ROOMS.mark(*HALLWAYS)
    while ((grown := rooms[:, ROOMS.moves].any(2) & indoors) > rooms).any():
        rooms = rooms | grown
    return rooms


@cache
def _touring_actions() -> np.ndarray:
    """`[S, 3]`, the actions of the clockwise, anticlockwise and corner options."""
    hallways = [ROOMS.mark(cell) for cell in HALLWAYS]
    actions = np.zeros((ROOMS.num_states, 3), int)
    for i, room in enumerate(_rooms()):
        for option, (origin, target) in enumerate([(i - 1, i), (i, i - 1)]):
            served = room | hallways[origin]
            actions[served, option] = toward(ROOMS.moves, hallways[target])[served]
    actions[:, 2] = toward(ROOMS.moves, ROOMS.mark(*_CORNERS))
    return actions


@cache
def _hallway_options() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `[S, 8]` actions, rooms and starting hallways: each room's clockwise option first."""
    ends = [(i - 1 + turn, i - turn) for i in range(4) for turn in (0, 1)]
    entrance = np.stack([ROOMS.mark(HALLWAYS[origin]) for origin, _ in ends], 1)
    actions = np.stack([toward(ROOMS.moves, ROOMS.mark(HALLWAYS[end])) for _, end in ends], 1)
    return actions, _rooms().repeat(2, axis=0).T, entrance
