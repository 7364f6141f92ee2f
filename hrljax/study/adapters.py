"""Library functions reshaped so that a table in a study file can call them."""

from typing import Any

import hrljax as hj
from hrljax.core import MDP, Options
from hrljax.study.errors import StudyError


def gymnasium(id: str, horizon: int, **arguments: Any) -> tuple[MDP, Options]:
    """A Gymnasium environment with its actions as options; `arguments` go to `gymnasium.make`."""
    try:
        import gymnasium as gym
    except ModuleNotFoundError:
        raise StudyError('Gymnasium is not installed: pip install "hrljax[gym]"') from None
    try:
        environment = gym.make(id, **arguments)
    except gym.error.Error as error:
        raise StudyError(str(error)) from None
    mdp = hj.from_gymnasium(environment, horizon=horizon)
    return mdp, primitive(mdp)


def primitive(mdp: MDP) -> Options:
    """The model's actions, as options that last one step."""
    return Options.primitive(mdp.allowed)
