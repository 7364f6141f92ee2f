import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hrljax as hj
from tests import oracles
from tests.problems import FORMS, random_problem

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize("form", ["dense-markov", "sparse-varying-clocked"])
@given(seeds)
def test_lemma_1_and_theorem_1(form, seed):
    problem = random_problem(seed, **FORMS[form])
    model = jax.device_get(hj.option_model(problem.mdp, problem.options))
    assert_allclose(model.stop.sum((-2, -1)), 1)
    result = jax.device_get(hj.evaluate(problem.mdp, problem.policy))
    later = np.pad(result.values, ((0, 6), (0, 0)))[np.add.outer(range(6), range(1, 7))]
    q = model.utility + np.einsum("hsodx,hdx->hso", model.stop, later)
    assert_allclose(np.where(problem.initiation, q, -np.inf), result.q, atol=1e-12)


@given(seeds)
def test_lemma_2_kernels_compose(seed):
    problem = random_problem(seed)
    model = jax.device_get(hj.option_model(problem.mdp, problem.options))
    for kernel, first, second in itertools.product((model.stop, model.survive), (1, 2), (1, 3)):
        survived = model.survive[:-first, :, :, first - 1]
        composed = np.einsum("hsoy,hyox->hsox", survived, kernel[first:, :, :, second - 1])
        assert_allclose(composed, kernel[:-first, :, :, first + second - 1], atol=1e-14)


@pytest.mark.parametrize("form", ["dense-markov", "sparse-markov"])
def test_cutting_the_durations_leaves_the_rest_in_survive(form):
    problem = random_problem(0, **FORMS[form])
    model = jax.device_get(hj.option_model(problem.mdp, problem.options, durations=2))
    assert_allclose(model.stop.sum((-2, -1)) + model.survive[:, :, :, -1].sum(-1), 1)
    assert_allclose(model.utility, oracles.kernels(problem)[2], atol=1e-12)


@given(seeds)
def test_occupancy_prices_the_policy(seed):
    problem = random_problem(seed)
    seen = jax.device_get(hj.occupancy(problem.mdp, problem.policy))
    value = hj.evaluate(problem.mdp, problem.policy).value
    assert_allclose((seen.state_action * problem.reward).sum(), value, atol=1e-12)
    assert_allclose((seen.chosen * oracles.kernels(problem)[2]).sum(), value, atol=1e-12)


@given(seeds)
def test_one_step_options_are_flat_planning(seed):
    problem = random_problem(seed)
    mdp, values = problem.mdp, np.zeros(5)
    for _ in range(6):
        q = problem.reward[0] + problem.transition[0] @ values
        values = np.where(mdp.allowed, q, -np.inf).max(1)
    identity = np.broadcast_to(np.eye(2), (5, 2, 2))
    by_hand = hj.Options(identity, np.ones((5, 2)), initiation=mdp.allowed)
    flat, spelled_out = hj.solve(mdp), hj.solve(mdp, by_hand)
    assert_allclose(flat.values[0], values, atol=1e-12)
    assert_allclose(flat.q, spelled_out.q, atol=1e-12)
    chex.assert_trees_all_close(
        hj.occupancy(mdp, flat.policy), hj.occupancy(mdp, spelled_out.policy), atol=1e-12
    )


def test_vmap_equals_a_loop():
    def everything(mdp, policy):
        return (
            hj.evaluate(mdp, policy),
            hj.occupancy(mdp, policy),
            hj.option_model(mdp, policy.options),
        )

    items = [(p.mdp, p.policy) for p in map(random_problem, range(3))]
    mapped = jax.jit(jax.vmap(everything))(*hj.stack(items))
    chex.assert_trees_all_close(mapped, hj.stack(everything(*item) for item in items), atol=1e-12)


@pytest.mark.parametrize("form", ["dense-markov", "sparse-varying-clocked"])
def test_gradients_match_finite_differences(form):
    problem = random_problem(1, **FORMS[form])

    def value(parts):
        mdp, policy = parts
        return hj.evaluate(mdp, policy).value

    def moved(size):
        return jax.tree.map(lambda x, d: x + size * d if d is not None else x, parts, direction)

    rng = np.random.default_rng(0)
    parts = jax.device_get((problem.mdp, problem.policy))
    # Zeros stay, so that no forbidden action or impossible outcome appears.
    direction = jax.tree.map(
        lambda x: rng.random(x.shape) * ((x > 0) & (x < 1)) if x.dtype.kind == "f" else None, parts
    )
    gradient = jax.device_get(jax.jit(jax.grad(value, allow_int=True))(parts))
    slopes = jax.tree.map(lambda g, d: 0 if d is None else (g * d).sum(), gradient, direction)
    difference = (value(moved(1e-6)) - value(moved(-1e-6))) / 2e-6
    assert_allclose(sum(jax.tree.leaves(slopes)), difference, rtol=1e-6)


def test_a_long_duration_limit_costs_no_clocks():
    options = hj.Options(np.ones((2, 1, 1)), np.zeros((2, 1)), max_duration=10**12)
    assert options.num_clocks(horizon=5) == 1
    mdp = hj.MDP(np.full((2, 1, 2), 0.5), np.ones((2, 1)), 0, horizon=5)
    assert hj.solve(mdp, options).value == 5


def test_a_large_sparse_model_stays_sparse():
    states = 50_000
    ring = (np.arange(states)[:, None, None] + np.array([[-1], [1]])) % states
    reward = np.broadcast_to((np.arange(states) == 4)[:, None], (states, 2))
    mdp = hj.MDP(hj.Sparse(ring, jnp.ones(ring.shape)), reward, 0, horizon=10)
    solve = jax.jit(hj.solve).lower(mdp).compile()
    assert solve.memory_analysis().temp_size_in_bytes < 5e7
    assert solve(mdp).value == 3  # in state 4 at steps 4, 6 and 8
