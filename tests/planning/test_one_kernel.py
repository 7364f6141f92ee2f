"""The form of planning for a CPU, against the plain form that other devices and gradients use."""

import chex
import jax
import jax.numpy as jnp
import pytest

import hrljax as hj
from hrljax.core.one_kernel import with_cpu_form
from hrljax.planning import values
from hrljax.planning.backward import has_small_steps
from tests.problems import FORMS, random_problem


@pytest.mark.parametrize("form", [form for form in FORMS if form.startswith("dense")])
def test_both_forms_give_the_same_tables(form):
    problem = random_problem(0, discount=0.9, **FORMS[form])
    assert has_small_steps(problem.mdp, problem.options)
    best = hj.solve(problem.mdp, problem.options)
    plain = jax.jit(values._tables)(problem.mdp, problem.options, None, jnp.zeros(()))
    chex.assert_trees_all_close((best.values, best.q_by_option), plain, atol=1e-13)


def test_derivatives_come_from_the_plain_form():
    either = with_cpu_form(lambda x, y: 2 * x * y, lambda x, y: 3 * x * y)
    with jax.default_device("cpu"):
        assert either(jnp.ones(()), 5) == 15
        assert jax.value_and_grad(either)(jnp.ones(()), 5) == (10, 10)


@pytest.mark.parametrize("horizon", [1, 2])
def test_it_compiles_when_each_operation_is_large_enough_to_split_over_cores(horizon):
    mdp = random_problem(0, horizon=horizon).mdp
    many = jax.tree.map(lambda table: table[None].repeat(100_000, 0), mdp)
    found = jax.jit(jax.vmap(lambda mdp: hj.solve(mdp).values))(many)
    chex.assert_trees_all_close(found[-1], hj.solve(mdp).values)
