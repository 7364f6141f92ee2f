"""Certificates hold in 95% of 1,000 data sets, and the same check fails a learner with scale 0.

The problems have negative rewards, a terminal state and a random start.
"""

from functools import cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hrljax as hj
from hrljax.confidence import bernstein, best, hoeffding
from hrljax.offline import PEVIO, ActionPEVIO
from tests.offline import loops
from tests.offline.logs import KEY
from tests.oracles import kernels
from tests.problems import random_problem

DATASETS, EPISODES, BATCH = 1000, 1500, 100
SCALES, WIDTHS = np.array([0.0, 1, 1, 1]), np.array([0, 0, 1, 2])


class AnyWidth(eqx.Module):
    """The three built-in widths behind one compiled program."""

    index: jax.Array

    def __call__(self, evidence):
        return jnp.stack([width(evidence) for width in (hoeffding, bernstein, best)])[self.index]


@jax.jit
def simulate(keys, mdp, policy):
    return jax.vmap(lambda key: hj.simulate(key, mdp, policy, EPISODES))(keys)


@cache
def datasets(rewards):
    problem = random_problem(2, horizon=3, rewards=rewards)
    keys = jax.random.split(KEY, (2, DATASETS // BATCH, BATCH))
    batches = [simulate(batch, problem.mdp, problem.policy) for batch in keys[0]]
    return problem, list(zip(batches, keys[1], strict=True))


@jax.jit
def fit_all(learner, task, data, keys):
    """Every data set, at scale 0 and with each width."""

    def fit(data, key, scale, index):
        found = learner.with_fields(scale=scale, width=AnyWidth(index)).fit(task, data, key)
        return found.values[0], found.policy.choice, found.penalty

    settings = jax.vmap(fit, (None, None, 0, 0))
    return jax.vmap(lambda data, key: settings(data, key, SCALES, WIDTHS))(data, keys)


def true_values(problem, choice):
    """`[..., S]` at step 0, for a stack of choice tables."""
    stop, _, utility = kernels(problem)
    values = np.zeros((4, *choice.shape[:-3], 5))
    for h in reversed(range(3)):
        q = utility[h] + np.einsum("sodx,d...x->...so", stop[h, :, :, : 3 - h], values[h + 1 :])
        values[h] = (choice[..., h, :, :] * q).sum(-1)
    return values[0]


@pytest.mark.parametrize(
    ("learner", "rewards"),
    [
        (PEVIO.paper(), "outcome"),
        (PEVIO(split="trim"), "outcome"),
        (ActionPEVIO(), "fixed"),
        (ActionPEVIO(pool=True, worst="floor"), "outcome"),
        (ActionPEVIO("additive", split="trim"), "fixed"),
    ],
    ids=["fold", "trim", "lower", "pooled-lower", "additive"],
)
def test_certificates_hold_and_an_unpenalised_estimate_does_not(learner, rewards):
    problem, batches = datasets(rewards)
    task = hj.Task.of(problem.mdp, problem.options)
    results = [fit_all(learner, task, *batch) for batch in batches]
    values, choice, penalty = map(np.concatenate, zip(*results, strict=True))
    truth = true_values(problem, choice)

    missed = (values @ problem.initial > truth @ problem.initial).mean(0)
    assert missed[0] > 0.05 + 4 * np.sqrt(0.05 * 0.95 / DATASETS)
    assert (missed[1:] <= 0.05).all()
    assert ((values > truth + 1e-12).any(-1).mean(0)[1:] <= 0.05).all()
    floor, ceil = loops.limits(task)
    assert (np.median(values[..., ~problem.terminal].max(-1), 0) > floor[0]).all()

    # Theorem 3, which reads the penalty.
    optimal = hj.solve(problem.mdp, problem.options)
    chosen = np.asarray(hj.occupancy(problem.mdp, optimal.policy).chosen)
    bound = (chosen * np.minimum(2 * penalty, (ceil - floor)[:-1, None, None])).sum((-3, -2, -1))
    lost = float(optimal.value) - values @ problem.initial
    assert ((lost > bound).mean(0)[1:] <= 0.05).all()


def test_lower_certifies_half_of_the_value_of_small_random_problems():
    for seed in range(3):
        mdp, options = hj.envs.random_dense(jax.random.key(seed), states=5, actions=2, horizon=6)
        episodes = hj.simulate(KEY, mdp, hj.Policy.uniform(options), 30_000)
        fit = ActionPEVIO().fit(hj.Task.of(mdp, options), episodes)
        truth = float(hj.evaluate(mdp, fit.policy).value)
        assert fit.certified
        assert truth / 2 <= float(fit.value) <= truth
