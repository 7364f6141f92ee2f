"""What a log's figures rest on, and the warning signs in it, as data. `wording` has the sentences.

Each sign is looked for in one place, which also decides everything that follows from it.
"""

from collections.abc import Iterable, Iterator, Mapping
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from hrljax.analysis import signs
from hrljax.analysis.problem import LogProblem
from hrljax.io import Ending


class Effect(Flag):
    """What follows from a finding. Several are joined with `|`."""

    NOTE = auto()
    ASSUMPTION = auto()
    NO_BOUND = auto()
    NO_ESTIMATE = auto()
    WARNING = auto()  # a note that puts every figure in doubt


NOTE, ASSUMPTION, NO_BOUND, NO_ESTIMATE, WARNING = Effect


class Finding(NamedTuple):
    """One thing that the user should know.

    Attributes:
        code: its key in `wording.SENTENCES`.
        effect: what follows from it.
        facts: the numbers and labels that its sentences name.
    """

    code: str
    effect: Effect
    facts: Mapping[str, object] = {}


def diagnose(problem: LogProblem) -> list[Finding]:
    """All that can be found before there is a policy.

    Where several findings rule out a bound, the first is the one to mend first.
    """
    checks = [_state, _reading, _declarations, _coverage_of_horizon, _joined_episodes]
    checks += [_cut_options, _idle]
    return [finding for check in checks for finding in check(problem)]


def doubts_about_ends(problem: LogProblem) -> list[Finding]:
    """The signs that episodes or options were ended by something that the log does not mark."""
    unmarked = (found for found in _cut_options(problem) if NO_BOUND in found.effect)
    return [*_joined_episodes(problem), *unmarked]


def with_effect(findings: Iterable[Finding], effect: Effect) -> list[Finding]:
    """The findings that have an effect, among any others."""
    return [finding for finding in findings if effect in finding.effect]


def dependence(problem: LogProblem, subject: str, *, independent: bool, rivals: int = 1) -> Finding:
    """Whether the `"policy was"`, or the `"options were"`, chosen without this log."""
    if independent:
        return Finding("independent", ASSUMPTION, {"subject": subject})
    code = "options_from_log" if problem.options_from_log else "maybe_from_log"
    # Among several policies, True would vouch for the others too.
    return Finding(code, NOTE, {"subject": subject, "value": "[NAME]" if rivals > 1 else True})


def _state(problem: LogProblem) -> Iterator[Finding]:
    """Whether the past predicts what follows a state, which then cannot hold all that matters."""
    predicted = signs.predicted_by_the_past(problem.log, problem.next_state)
    if predicted:
        facts = {"what": " and ".join(f"the {name}" for name in predicted)}
        yield Finding("incomplete_state", WARNING, facts)
    yield Finding("markov_passed" if predicted == [] else "markov", ASSUMPTION)


def _reading(problem: LogProblem) -> Iterator[Finding]:
    """What it takes on trust to read the rows as episodes, or as separate transitions."""
    log = problem.log
    yield from (Finding("reader", NOTE, {"note": note}) for note in log.notes)
    yield Finding("independent_episodes" if log.has_episodes else "unselected_rows", ASSUMPTION)
    if guessed := np.count_nonzero(problem.terminated & (log.ending == Ending.UNMARKED)):
        code = "short_is_terminal" if log.has_episodes else "dead_end_is_terminal"
        yield Finding(code, ASSUMPTION, {"count": guessed})
    if log.lengths.max() > 1 and not log.origin.headings.keys() & {"step", "date"}:
        yield Finding("time_order", ASSUMPTION)
    if log.episodes_from == "chain":
        yield Finding("chained", ASSUMPTION)
    if _ends_only_at_terminations(problem) and "next_state" not in log.origin.headings:
        yield Finding("ends_flagged", ASSUMPTION)


def _declarations(problem: LogProblem) -> Iterator[Finding]:
    """What the user declared, and what a bound would need them to."""
    log, task = problem.log, problem.task
    if not problem.range_declared:
        yield Finding("no_reward_range", NO_BOUND)
    if problem.pooled and not task.stationary:
        yield Finding("pooled_undeclared", NO_BOUND)
    if problem.start_known:
        yield Finding("start", ASSUMPTION, {"state": log.state_labels[np.argmax(task.initial)]})
    elif not log.has_episodes:
        yield Finding("no_start", ASSUMPTION | NO_BOUND)
    if problem.pooled:
        yield Finding("pooled", ASSUMPTION)
    if problem.range_declared:
        yield Finding("reward_range", ASSUMPTION, {"limits": task.reward_range.tolist()})
    if np.isfinite(np.asarray(task.return_range)).any():
        yield Finding("return_range", ASSUMPTION, {"limits": task.return_range.tolist()})


def _coverage_of_horizon(problem: LogProblem) -> Iterator[Finding]:
    """Episodes that run past the horizon, or stop short of it."""
    log, horizon = problem.log, problem.task.horizon
    if (past := log.arrival > horizon).any():
        facts = {"horizon": horizon, "count": past.sum(), "paid": log.reward[past].sum()}
        code = "past_horizon_pooled" if problem.used.all() else "past_horizon"
        yield Finding(code, NOTE, facts | {"longest": log.arrival.max()})
    cut = np.count_nonzero(~problem.terminated & (log.arrival[log.last] < horizon))
    if cut and log.has_episodes:
        yield Finding("cut_episodes", NOTE, {"count": cut})
    # A time limit, at which the longest episodes stop, depends on no outcome.
    early = log.last[(log.lengths < log.lengths.max()) | (not log.has_episodes)]
    unlogged = problem.pooled and (problem.next_state[early] == problem.unknown).any()
    if (cut and log.has_episodes) or (unlogged and horizon > 1):
        yield Finding("cuts_ignore_outcome", ASSUMPTION)


def _joined_episodes(problem: LogProblem) -> Iterator[Finding]:
    """Signs that an episode's end was missed, or that a time limit passed for termination."""
    log = problem.log
    may_hide_resets = _ends_only_at_terminations(problem) and log.ends != "terminal"
    if may_hide_resets and (period := signs.reset_period(log)):
        yield Finding("hidden_resets", WARNING | NO_BOUND, {"period": period})
    if log.episodes_from == "chain" and not _flags_cuts(problem):
        stops = log.next_state[log.last[log.ending != Ending.TERMINATED]]
        if np.isin(stops, log.state).any():
            yield Finding("joined_chains", WARNING | NO_BOUND)
    if limit := problem.time_limit:
        # A bound from steps does without those ends. An option may have been cut off at one.
        effect = NOTE | NO_BOUND if log.has_options else NOTE
        code = "time_limit_pooled" if problem.pooled else "time_limit"
        yield Finding(code, effect, {"limit": limit})


def _cut_options(problem: LogProblem) -> Iterator[Finding]:
    """Options that the log or the horizon stops, whose rows are then no samples of them."""
    log, horizon = problem.log, problem.task.horizon
    if not log.has_options:
        return
    early = log.ending[log.arrival[log.last] < horizon]
    if Ending.UNFINISHED in early or ((log.step < horizon) & (log.arrival > horizon)).any():
        yield Finding("cut_options", NOTE | NO_ESTIMATE)
    if Ending.CUT in early and "truncated" not in log.origin.headings:
        yield Finding("maybe_cut_options", NO_BOUND)


def _idle(problem: LogProblem) -> Iterator[Finding]:
    """States that the log reaches within the horizon, but never acts in."""
    log = problem.log
    rows = slice(None) if log.has_options else log.last  # other steps are followed by one
    reached = np.unique(problem.next_state[rows][log.arrival[rows] < problem.task.horizon])
    acted = problem.visits.sum((0, 2)) > 0
    if idle := np.count_nonzero(~acted[reached] & (reached < problem.end)):
        yield Finding("idle_states", NOTE, {"count": idle})


def _flags_cuts(problem: LogProblem) -> bool:
    """Whether a column marks the episodes that end without terminating."""
    return bool(problem.log.origin.headings.keys() & {"truncated", "done"})


def _ends_only_at_terminations(problem: LogProblem) -> bool:
    """Whether only terminations separate the episodes, so that a time limit would join two."""
    return problem.log.episodes_from == "flags" and not _flags_cuts(problem)
