"""Simulated data that the offline tests share, so that each program is compiled once."""

import dataclasses
from functools import cache

import jax
import numpy as np

import hrljax as hj
from tests.problems import FORMS, random_problem

KEY = jax.random.key(7)
EPISODES = 3000


@cache
def case(form="dense-markov", cut=False):
    """A problem, its task and episodes. With `cut`, a third of the episodes are cut off."""
    problem = random_problem(1, **FORMS[form])
    episodes = hj.simulate(jax.random.key(0), problem.mdp, problem.policy, EPISODES)
    if cut:
        rng = np.random.default_rng(0)
        lengths = np.minimum(episodes.lengths, rng.integers(15, size=EPISODES))
        terminated = np.asarray(episodes.terminated) & (lengths == episodes.lengths)
        episodes = edited(episodes, lengths=lengths, terminated=terminated)
    return problem, hj.Task.of(problem.mdp, problem.options), episodes


def edited(record, **changes):
    """The record, built again with some fields changed."""
    names = [field.name for field in dataclasses.fields(record) if "_actions" not in field.name]
    return type(record)(**{name: getattr(record, name) for name in names} | changes)


def with_entry(record, name, index, value):
    table = np.array(getattr(record, name))
    table[index] = value
    return edited(record, **{name: table})


def as_flat(problem):
    """The problem with its actions as options."""
    horizon, states, actions = problem.reward.shape
    pi = np.broadcast_to(np.eye(actions), (horizon, horizon, states, actions, actions))
    return dataclasses.replace(problem, pi=pi, beta=np.ones(pi.shape[:-1]))


def assert_matches(fit, values, q, tolerance=1e-9):
    np.testing.assert_allclose(fit.values, values, atol=tolerance, rtol=0)
    np.testing.assert_allclose(fit.q, q, atol=tolerance, rtol=0)
