"""`kind = "offline"`: learn from logged episodes, and score the policy on the true model."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from hrljax.core import MDP, Episodes, Options, Policy, Task
from hrljax.planning import evaluate, solve
from hrljax.sampling import simulate
from hrljax.study.kind import Learners, Measures, Trial, Variable
from hrljax.study.spec import Study

VARIABLES = {
    "value": Variable("true value of the learned policy"),
    "estimate": Variable("pessimistic estimate", "lower", of="value", valid="certified"),
    "certified": Variable("whether the estimate is a guaranteed lower bound"),
    "suboptimality": Variable("suboptimality", "headline", common="flat_suboptimality"),
    "flat_suboptimality": Variable("suboptimality to the flat optimum"),
}


def check(study: Study, mdp: MDP, options: Options, behaviour: Policy | None, learner: Any) -> None:
    """Refuse what is not an offline learner, and a problem that none can learn."""
    if not callable(getattr(learner, "fit", None)):
        raise ValueError(f"{type(learner).__name__} has no method fit(task, data, key)")
    Task.of(mdp, options).check_undiscounted()


def needs_float64(study: Study, learners: Sequence[Any]) -> bool:
    """Nothing here does."""
    return False


def measure(trial: Trial, state: None) -> list[Measures]:
    """Draw the largest dataset once. Every learner sees it, and each smaller one is its prefix."""
    data_key, fit_key = jax.random.split(trial.key)
    behaviour = trial.behaviour or Policy.uniform(trial.options)
    episodes = simulate(data_key, trial.mdp, behaviour, max(trial.episodes))
    flat_best, best = solve(trial.mdp).value, solve(trial.mdp, trial.options).value
    measures = []
    for learners in trial.learners:
        scores = _scores(trial, learners, episodes, fit_key)
        scores["suboptimality"] = (flat_best if learners.flat else best) - scores["value"]
        scores["flat_suboptimality"] = flat_best - scores["value"]
        measures.append(scores)
    return measures


def _scores(trial: Trial, learners: Learners, episodes: Episodes, key: Array) -> Measures:
    task = Task.of(trial.mdp, learners.options(trial.mdp, trial.options))

    def score(learner: Any) -> Measures:
        fits = [learner.fit(task, episodes.first(size), key) for size in trial.episodes]
        # Stacked, so that one evaluation is compiled for all the sizes.
        policies = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(fit.policy for fit in fits))
        values = jax.lax.map(lambda policy: evaluate(trial.mdp, policy).value, policies)
        return {
            "value": values,
            "estimate": jnp.stack([fit.value for fit in fits]),
            "certified": jnp.stack([getattr(fit, "certified", False) for fit in fits]),
        }

    return learners.family.map(score)
