import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hrljax as hj
from tests import oracles
from tests.problems import FORMS, random_problem

each_form = pytest.mark.parametrize("form", FORMS)
seeds = st.integers(0, 10**6)
discounts = st.sampled_from([1.0, 0.9])
EXACT = {"rtol": 0, "atol": 1e-12}


@each_form
@given(seeds, discounts)
def test_solve(form, seed, discount):
    problem = random_problem(seed, discount=discount, **FORMS[form])
    values, q = oracles.values(problem)
    best = hj.solve(problem.mdp, problem.options)
    assert_allclose(best.values, values, **EXACT)
    assert_allclose(best.q, q, **EXACT)
    assert_allclose(best.value, problem.initial @ values[0], **EXACT)
    assert_allclose(oracles.values(problem, np.asarray(best.policy.choice))[0], values, **EXACT)


@each_form
@given(seeds, discounts)
def test_evaluate(form, seed, discount):
    problem = random_problem(seed, discount=discount, **FORMS[form])
    values, q = oracles.values(problem, problem.choice)
    result = hj.evaluate(problem.mdp, problem.policy)
    assert_allclose(result.values, values, **EXACT)
    assert_allclose(result.q, q, **EXACT)
    assert_allclose(result.value, problem.initial @ values[0], **EXACT)


@each_form
@given(seeds)
def test_occupancy(form, seed):
    problem = random_problem(seed, **FORMS[form])
    chosen, running, taken = oracles.occupancies(problem)
    seen = hj.occupancy(problem.mdp, problem.policy)
    assert_allclose(seen.chosen, chosen, **EXACT)
    assert_allclose(seen.running, running, **EXACT)
    assert_allclose(seen.state_action, taken, **EXACT)


@each_form
@given(seeds, discounts)
def test_option_model(form, seed, discount):
    problem = random_problem(seed, discount=discount, **FORMS[form])
    stop, survive, utility = oracles.kernels(problem)
    model = hj.option_model(problem.mdp, problem.options)
    durations = model.stop.shape[3]
    assert not stop[:, :, :, durations:].any()
    assert_allclose(model.stop, stop[:, :, :, :durations], **EXACT)
    assert_allclose(model.survive, survive[:, :, :, :durations], **EXACT)
    assert_allclose(model.utility, utility, **EXACT)
