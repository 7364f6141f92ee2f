"""The conformance checks pass our learners, and catch each kind of mistake."""

import dataclasses
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hrljax as hj
from hrljax.testing import ConformanceError, check_offline_learner, check_online_learner


@pytest.mark.parametrize(
    "learner",
    [
        hj.online.UCRL(),
        hj.online.UCBVI(bonus="bernstein", lazy=True, pool=True),
        hj.online.PosteriorSampling(),
        hj.online.QLearning(),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_our_online_learners(learner):
    check_online_learner(learner)


@pytest.mark.parametrize(
    "learner", [hj.offline.PEVIO(), hj.offline.ActionPEVIO()], ids=["D1", "D2"]
)
def test_our_offline_learners(learner):
    check_offline_learner(learner)


class Uniform(eqx.Module):
    def init(self, task):
        return jnp.zeros((), jnp.int32)

    def policy(self, task, state, key):
        return hj.Policy.uniform(task.options)

    def update(self, task, state, episode):
        return state + 1


class IgnoresInitiation(Uniform):
    def policy(self, task, state, key):
        return hj.Policy.unchecked(options=task.options, choice=np.full((4, 5, 3), 1 / 3))


class Transposed(Uniform):
    def policy(self, task, state, key):
        return hj.Policy.unchecked(options=task.options, choice=np.full((4, 3, 5), 0.2))


class Growing(Uniform):
    def update(self, task, state, episode):
        return jnp.append(state, 1)


class Branching(Uniform):
    def update(self, task, state, episode):
        return state + 1 if episode.lengths > 1 else state


class Impure(Uniform):
    def update(self, task, state, episode):
        return state + int(np.random.default_rng().integers(10**6))


class NotVectorised(Uniform):
    def update(self, task, state, episode):
        return jax.pure_callback(lambda x: x, jax.ShapeDtypeStruct((), jnp.int32), state)


class Wrapping(Uniform):
    def update(self, task, state, episode):
        return {"count": state}


class CountsWaiting(Uniform):
    lazy = True

    def stale(self, task, state):
        return state < 0

    def replanned(self, task, state):
        return state


class RefusesCapacity(Uniform):
    def needs(self, task):
        return hj.online.OnlineNeeds(takes_capacity=True)


@dataclasses.dataclass(frozen=True)
class StaticRate:
    rate: float = 0.1
    init, policy, update = Uniform.init, Uniform.policy, Uniform.update


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        (IgnoresInitiation(), "initiation set does not let it start"),
        (Transposed(), r"shape \(4, 3, 5\), not \(4, 5, 3\)"),
        (Growing(), r"from int32\[\] to int\d+\[2\]"),
        (Wrapping(), "changed the state's structure"),
        (Branching(), "cannot run under jit"),
        (Impure(), "not a pure function"),
        (NotVectorised(), "cannot run under vmap"),
        (CountsWaiting(), "ignore an episode of length 0"),
        (RefusesCapacity(), "init failed.*capacity"),
        (StaticRate(), "rate is static"),
        (hj.offline.PEVIO(), "no init method"),
    ],
    ids=lambda value: "" if isinstance(value, str) else type(value).__name__,
)
def test_a_faulty_online_learner_is_caught(learner, cause):
    with pytest.raises(ConformanceError, match=cause):
        check_online_learner(learner)


class MeanReturn(eqx.Module):
    axis: int | None = eqx.field(static=True)

    def fit(self, task, data, key):
        value = data.rewards.sum(self.axis) / data.num_episodes
        return types.SimpleNamespace(value=value, policy=hj.Policy.uniform(task.options))


def test_an_offline_learner_needs_only_a_value_and_a_policy():
    check_offline_learner(MeanReturn(None))
    with pytest.raises(ConformanceError, match=r"value has the shape \(40,\)"):
        check_offline_learner(MeanReturn(1))


class MeanReturnInADict(MeanReturn):
    def fit(self, task, data, key):
        return vars(super().fit(task, data, key))


def test_its_result_may_be_a_dict_as_in_a_study():
    check_offline_learner(MeanReturnInADict(None))
    with pytest.raises(ConformanceError, match=r"value has the shape \(40,\)"):
        check_offline_learner(MeanReturnInADict(1))
