"""The main jobs, for a process with JAX's default settings. It pickles what they give.

Run it as `python -m tests.release.default_jobs FILE`.
"""

import os
import pickle
import sys
from pathlib import Path

import jax
import numpy as np

import hrljax as hj
from tests.problems import FORMS, random_problem

PLANNED_FORMS = ("dense-markov", "sparse-varying-clocked")
# An odd number, so that chunks and vectors of any usual size end with a part of one.
BATCH = 67
EPISODES = 500
ONLINE_EPISODES = 200
UCRL_SCALE = 0.05


def planned_problems(form):
    return [random_problem(seed, **FORMS[form]) for seed in range(BATCH)]


def learned_problem():
    return random_problem(0, sparse=True, limits=3, rewards="bernoulli")


def planning(form):
    def solve_and_evaluate(mdp, policy):
        return hj.solve(mdp, policy.options).values, hj.evaluate(mdp, policy).values

    problems = planned_problems(form)
    return hj.batched(solve_and_evaluate)(*hj.stack((p.mdp, p.policy) for p in problems))


def offline(problem, keys):
    def replicate(key, mdp, behaviour):
        episodes = hj.simulate(key, mdp, behaviour, EPISODES)
        fit = hj.offline.PEVIO().fit(hj.Task.of(mdp, behaviour.options), episodes)
        return episodes, fit.values, fit.policy.choice, hj.evaluate(mdp, fit.policy).value

    return hj.batched(replicate, (0, None, None))(keys, problem.mdp, problem.policy)


def online(problem, keys):
    def replicate(key, mdp, options):
        run = hj.online.run(key, mdp, options, hj.online.UCRL(UCRL_SCALE), ONLINE_EPISODES)
        return run.regret, run.policy.choice

    return hj.batched(replicate, (0, None, None))(keys, problem.mdp, problem.options)


@jax.jit
def optimistic_values(task, episodes):
    learner = hj.online.UCRL(UCRL_SCALE)

    def update(index, state):
        return learner.update(task, state, hj.online.Episode.of(episodes, index))

    state = jax.lax.fori_loop(0, EPISODES, update, learner.init(task, episodes=EPISODES))
    return learner.plan(task, state).values


def main(path):
    problem, keys = learned_problem(), jax.random.split(jax.random.key(0), BATCH)
    results = {form: planning(form) for form in PLANNED_FORMS}
    results |= {"offline": offline(problem, keys), "online": online(problem, keys)}
    first = jax.tree.map(lambda field: field[0], results["offline"][0])
    results["optimistic"] = optimistic_values(hj.Task.of(problem.mdp, problem.options), first)
    results = jax.tree.map(np.asarray, results) | {"flags": os.environ.get("XLA_FLAGS")}
    results["unoptimised"] = jax.config.values["jax_disable_most_optimizations"]
    Path(path).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
