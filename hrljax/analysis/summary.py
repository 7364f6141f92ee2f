"""What was understood of a log, what was found, and what that rests on."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrljax.analysis.certificate import Certificate
from hrljax.analysis.interval import Interval
from hrljax.core import checks
from hrljax.io import Ending, LogProblem

# With more of its episodes outside the data than this, a policy gets only an interval.
_MOST_UNCOVERED = 0.5
# A bound within this share of the reward range from the floor says nothing.
_NEGLIGIBLE = 1e-6
OPTIONS_FROM_LOG = (
    "The options were learned from a log. If it was this one, the estimate is too high; "
    "the bound holds even then."
)


@dataclass(frozen=True)
class Summary:
    """The findings of `fit_log` or `evaluate_log`, in plain Python values.

    Attributes:
        log: the name of the source.
        columns: the column that played each role.
        ignored_columns: the others.
        episodes_from: how the episodes were found.
        episodes: how many, or `None` if the log has none.
        rows: the steps, or option decisions, that were read.
        rows_past_horizon: those that end after the horizon.
        states: the states in which the log acts.
        actions: the actions logged, or `None` in a log of option decisions.
        options: the options planned with, or `None`.
        horizon: the steps planned over.
        pooled: whether the steps shared their samples.
        logged_rewards: the least and the greatest reward or utility.
        pairs_seen: the pairs of a state and a choice that the log shows.
        coverage: their share of all such pairs.
        behaviour_return: the mean logged return within the horizon.
        held_out: the episodes, or rows, kept from the learner for the estimate.
        scale: that of the learner's penalty.
        learned_nothing: whether no choice at the start was found better than the worst case.
        estimate: of the policy's value, or `None` if `no_estimate` says why.
        interval: an approximate interval for that value.
        uncovered: the chance that the policy makes a choice that the data behind these never show.
        no_estimate: why there is no estimate.
        certified: whether there is a `lower_bound`.
        lower_bound: at most the policy's true value, with chance `confidence`.
        floor: the least return that the declared ranges allow.
        bound_is_floor: whether the bound is no more than that.
        no_bound: why there is no bound.
        confidence: of the interval, and of the bound.
        assumptions: what the findings rest on.
        notes: everything else that the user should know.
    """

    log: str
    columns: dict[str, str]
    ignored_columns: tuple[str, ...]
    episodes_from: str
    episodes: int | None
    rows: int
    rows_past_horizon: int
    states: int
    actions: int | None
    options: int | None
    horizon: int
    pooled: bool
    logged_rewards: tuple[float, float]
    pairs_seen: int
    coverage: float
    behaviour_return: float | None
    estimate: float | None
    interval: tuple[float, float] | None
    uncovered: float | None
    no_estimate: str | None
    certified: bool
    lower_bound: float | None
    floor: float | None
    bound_is_floor: bool
    no_bound: str | None
    confidence: float
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    held_out: int | None = None
    scale: float | None = None
    learned_nothing: bool = False

    def as_dict(self) -> dict[str, Any]:
        """The fields for JSON, with the version of this layout."""
        return {"format_version": 1, **dataclasses.asdict(self)}


def check_settings(delta: float, seed: int) -> None:
    """Refuse, before any work is done, what would stop an analysis later."""
    checks.require_float64("the analysis of a log")
    checks.number("delta", delta, 0, 1, closed=False)
    checks.whole_number("seed", seed, least=0)


def summarise(
    problem: LogProblem,
    interval: Interval | str,
    certificate: Certificate,
    delta: float,
    assumptions: list[str],
    notes: list[str],
) -> Summary:
    """Put the findings together. A text in place of the interval says why there is none."""
    log, task = problem.log, problem.task
    seen = problem.visits.sum(0) > 0
    states, choices = int(seen.any(1).sum()), int(seen.any(0).sum())
    past = int(np.count_nonzero(log.arrival > task.horizon))
    found = interval if isinstance(interval, Interval) else None
    no_estimate = interval if isinstance(interval, str) else None
    if found and found.uncovered > _MOST_UNCOVERED:
        no_estimate = "the policy mostly makes choices that the data for the estimate never show"
    bound, spread = certificate.bound, float(np.ptp(np.asarray(task.reward_range)))
    return Summary(
        log=log.origin.name,
        columns=dict(log.origin.headings),
        ignored_columns=log.origin.ignored,
        episodes_from=log.episodes_from,
        episodes=log.num_episodes if log.has_episodes else None,
        rows=log.num_rows,
        rows_past_horizon=past,
        states=states,
        actions=None if log.has_options else choices,
        options=None if task.options.is_primitive else len(problem.choices),
        horizon=task.horizon,
        pooled=problem.pooled,
        logged_rewards=(float(log.reward.min()), float(log.reward.max())),
        pairs_seen=int(seen.sum()),
        coverage=float(seen.sum() / max(states * choices, 1)),
        behaviour_return=float(log.returns(task.horizon).mean()) if log.has_episodes else None,
        estimate=found.value if found and not no_estimate else None,
        interval=(found.low, found.high) if found else None,
        uncovered=found.uncovered if found else None,
        no_estimate=no_estimate,
        certified=bound is not None,
        lower_bound=bound,
        floor=problem.floor if problem.declared else None,
        bound_is_floor=bound is not None and bound <= problem.floor + _NEGLIGIBLE * spread,
        no_bound=certificate.reason,
        confidence=1 - delta,
        assumptions=(*assumptions_of(problem), *assumptions),
        notes=(*log.notes, *_notes(problem, past), *notes),
    )


def assumptions_of(problem: LogProblem) -> list[str]:
    """What any finding from this log rests on, in sentences."""
    log, task = problem.log, problem.task
    said = ["The state holds all that matters: the behaviour acted on nothing that the log omits."]
    guessed = np.count_nonzero(problem.terminated & (log.ending == Ending.UNMARKED))
    if log.has_episodes:
        said.append("Episodes are independent, and new ones will be like the logged ones.")
        if guessed:
            said.append(
                f"Short episodes with no terminated flag were taken as terminal: {guessed:,}. If "
                "they were only cut off, pass --ends cut."
            )
        if "step" not in log.origin.headings:
            said.append("The rows of each episode stand in time order.")
        shows_resets = log.origin.headings.keys() & {"truncated", "done", "next_state"}
        if log.episodes_from == "flags" and not shows_resets:
            said.append(
                "Every episode's end is flagged: none was cut off by a time limit. If some were, "
                "add a truncated or an episode column."
            )
    else:
        said.append(
            "The rows are unselected draws: none was dropped as a duplicate, or for its reward "
            "or next state."
        )
        if guessed:
            said.append(
                f"Rows that seem to end an episode were taken as terminal, except for the bound: "
                f"{guessed:,}. Say what they are with --ends terminal or --ends cut."
            )
        if not problem.start_known:
            said.append("The log has no episodes, so values start from the state of a random row.")
    if problem.start_known:
        said.append(f"Episodes start in {log.states[int(np.argmax(task.initial))]!r}.")
    if problem.pooled:
        said.append("Dynamics and rewards do not depend on the step, so the steps were pooled.")
    if problem.declared:
        said.append("Every reward lies from {:g} to {:g}.".format(*np.asarray(task.reward_range)))
    if np.isfinite(limits := np.asarray(task.return_range)).any():
        said.append("The return from any step and state lies from {:g} to {:g}.".format(*limits))
    return said


def _notes(problem: LogProblem, past: int) -> list[str]:
    log, horizon = problem.log, problem.task.horizon
    notes = []
    if past:
        use = "count only as pooled samples" if problem.used.all() else "were not used"
        paid = log.reward[log.arrival > horizon].sum()
        notes.append(
            f"Rows past the horizon of {horizon:,}: {past:,}, with rewards that sum to {paid:g}. "
            f"They {use}. The longest episode has {log.arrival.max():,} steps."
        )
    cut = np.count_nonzero(~problem.terminated & (log.arrival[log.last] < horizon))
    if cut and log.has_episodes:
        notes.append(
            f"Episodes cut off before the horizon: {cut:,}. Their steps count, and their returns "
            "so far are part of the behaviour's mean."
        )
    reached = np.zeros(problem.task.num_states, bool)
    reached[problem.next_state[log.arrival < horizon]] = True
    if idle := np.count_nonzero((reached & ~problem.visits.any((0, 2)))[: problem.end]):
        notes.append(
            f"States that the log reaches but never acts in: {idle:,}. They get no recommendation, "
            "and for the policy and the bound they are worth the least possible return."
        )
    return notes
