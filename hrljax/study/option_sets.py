"""The discovery methods, as `[options]` tables of a study.

Each takes `tasks`, a table that names a function which returns the models to find options on. By
default that is the study's own model. `primitives` adds the actions to the set.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from hrljax import discovery
from hrljax.core import MDP, Options
from hrljax.core.arrays import is_concrete
from hrljax.discovery.tasks import read_tasks
from hrljax.envs import join_options, primitive_options

# A table that follows a random environment is called again whenever a program is traced.
_FOUND: dict[str, Options] = {}


def gradient(
    mdp: MDP,
    tasks: Any = None,
    num_options: int = 4,
    cost: float = 0.2,
    steps: int = 300,
    temperature: float = 0.1,
    diversity: float = 2.0,
    seed: int = 0,
    rounded: bool = False,
    primitives: bool = False,
) -> Options:
    """Options from `by_gradient`. All replicates share them, unless they are their own tasks."""

    def find(tasks: MDP, **settings: Any) -> Options:
        return discovery.by_gradient(jax.random.key(seed), tasks, **settings).options

    settings = {"num_options": num_options, "cost": cost, "steps": steps}
    settings |= {"temperature": temperature, "diversity": diversity}
    options = _once(f"gradient {seed}", find, mdp if tasks is None else tasks, settings)
    return environment(mdp, discovery.rounded(options) if rounded else options, primitives)


def environment(mdp: MDP, options: Options, primitives: bool = False) -> Options:
    """The environment's own options."""
    return join_options(options, primitive_options(mdp)) if primitives else options


def _baseline(
    method: str,
    mdp: MDP,
    tasks: Any = None,
    num_options: int = 4,
    threshold: float = 0.0,
    primitives: bool = False,
) -> Options:
    tasks = mdp if tasks is None else tasks
    if not is_concrete(tasks):
        raise ValueError("a baseline cannot be found anew for each replicate: give it fixed tasks")
    settings = {"num_options": num_options, "threshold": threshold}
    return environment(mdp, _once(method, getattr(discovery, method), tasks, settings), primitives)


eigen = partial(_baseline, "eigenoptions")
covering = partial(_baseline, "covering_options")
bottleneck = partial(_baseline, "bottleneck_options")


def _once(name: str, find: Callable[..., Options], tasks: Any, settings: dict[str, Any]) -> Options:
    """`find(tasks, **settings)`, remembered by its arguments' contents if they are concrete."""
    tasks = read_tasks(tasks)
    if not is_concrete(tasks, settings):
        return find(tasks, **settings)
    digest = hashlib.sha256(f"{name} {settings} {tasks}".encode())
    for table in jax.tree.leaves(tasks):
        digest.update(np.asarray(table).tobytes())
    if (known := _FOUND.get(digest.hexdigest())) is not None:
        return known
    options = find(tasks, **settings)
    if is_concrete(options):
        _FOUND[digest.hexdigest()] = options
    return options
