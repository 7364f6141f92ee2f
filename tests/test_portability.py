"""What can be checked of the GPU programs on a machine without a GPU."""

import re

import jax
import pytest

import hrljax as hj
from tests.problems import FORMS, random_problem


def episodes(key, mdp, policy):
    return hj.simulate(key, mdp, policy, 12)


def fitted(learner):
    return lambda key, mdp, policy: learner.fit(
        hj.Task.of(mdp, policy.options), episodes(key, mdp, policy), key
    )


def played(learner):
    return lambda key, mdp, policy: hj.online.run(key, mdp, policy.options, learner, episodes=3)


FUNCTIONS = {
    "solve": lambda key, mdp, policy: (hj.solve(mdp), hj.solve(mdp, policy.options)),
    "evaluate": lambda key, mdp, policy: hj.evaluate(mdp, policy),
    "occupancy": lambda key, mdp, policy: hj.occupancy(mdp, policy),
    "option_model": lambda key, mdp, policy: hj.option_model(mdp, policy.options),
    "sample_counts": lambda key, mdp, policy: hj.sample_counts(key, mdp, policy, 10**9),
    "PEVIO": fitted(hj.offline.PEVIO()),
    "ActionPEVIO": fitted(hj.offline.ActionPEVIO()),
    "UCRL": played(hj.online.UCRL()),
}


@pytest.mark.parametrize("form", ["dense-markov", "sparse-varying-clocked"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_lowers_for_cuda_at_full_precision_without_the_host(name, form):
    problem = random_problem(0, **FORMS[form])
    export = jax.export.export(jax.jit(FUNCTIONS[name]), platforms=["cuda"])
    program = export(jax.random.key(0), problem.mdp, problem.policy).mlir_module()
    assert "stablehlo.while" in program
    assert not re.search(r"custom_call @\w*callback", program)
    for product in re.findall(r"stablehlo\.dot_general.*", program):
        assert "precision = [HIGHEST, HIGHEST]" in product
