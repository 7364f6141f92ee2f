"""The value of a given policy, or of several side by side, from a log."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, Unpack

import numpy as np

from hrljax.analysis.assessment import Assessed, assess_policy
from hrljax.analysis.bins import binned_like
from hrljax.analysis.diagnostics import Effect, Finding, dependence, diagnose
from hrljax.analysis.problem import Declared, LogProblem
from hrljax.analysis.rules import spelled_out
from hrljax.analysis.split import split_for_evaluating
from hrljax.analysis.summary import Summary, check_settings, summarise
from hrljax.analysis.wording import sized, with_provisos
from hrljax.arguments import check_switches
from hrljax.core import Options, Policy
from hrljax.io import Log, PolicyTable, Saved, read_policy
from hrljax.io.labels import EMPTY, Label, find_labels
from hrljax.io.logs.tables import TableSource
from hrljax.io.saving import with_labels


@dataclass(frozen=True)
class Difference:
    """How much more one policy is worth than another, on the same episodes.

    Attributes:
        first: the name of one.
        second: that of the other.
        estimate: the first's value less the second's, or `None` if either has no estimate.
        interval: an approximate interval for that.
        better: the name of the one that is probably better, or `None` if the log cannot tell.
        verdict: all that in one sentence.
    """

    first: str
    second: str
    estimate: float | None
    interval: tuple[float, float] | None
    better: str | None
    verdict: str


@dataclass(frozen=True)
class Comparison:
    """Several policies, side by side.

    Attributes:
        summaries: of each policy, under its name.
        differences: between each two.
    """

    summaries: dict[str, Summary]
    differences: tuple[Difference, ...]

    def caveats(self) -> tuple[list[str], list[str], list[str]]:
        """The warnings, the assumptions and the other notes. Those that all share stand once."""

        def merged(lists: dict[str, tuple[str, ...]]) -> list[str]:
            lines = [
                line if all(line in other for other in lists.values()) else f"{name!r}: {line}"
                for name, own in lists.items()
                for line in own
            ]
            return list(dict.fromkeys(lines))

        named = self.summaries.items()
        notes = {name: summary.notes[len(summary.warnings) :] for name, summary in named}
        warnings = merged({name: summary.warnings for name, summary in named})
        assumptions = merged({name: summary.assumptions for name, summary in named})
        return warnings, assumptions, merged(notes)


def evaluate_log(
    log: Log,
    policy: PolicyTable | TableSource,
    horizon: int | None = None,
    *,
    options: Options | Saved | None = None,
    independent: bool = False,
    delta: float = 0.05,
    seed: int = 0,
    **declared: Unpack[Declared],
) -> Summary:
    """Estimate a policy's value from a log, and bound it from below. It needs float64.

    Args:
        log: from `read_log`.
        policy: a `PolicyTable`, or a file or DataFrame for `read_policy`. If `fit_log` binned its
            states, the log's are put in the same bins.
        horizon: by default, the steps that the policy lists.
        options: those that the policy chooses among, as for `fit_log`.
        independent: whether the policy was chosen without this log. It can then be replayed, which
            gives a far tighter bound, and the only one from a log of option decisions.
            It is ignored if the options were found in a log.
        delta: the chance with which each bound, or each interval, may fail.
        seed: shuffles the episodes. Fix it beforehand: the best of several tries is no bound.
        declared: `reward_range`, `return_range`, `stationary` and `start`, as for `fit_log`.

    Returns:
        What the policy is worth, and what that rests on.
    """
    return _evaluated(log, policy, horizon, options, independent, delta, seed, 1, declared)[0]


def compare_policies(
    log: Log,
    policies: Mapping[str, PolicyTable | TableSource],
    horizon: int | None = None,
    *,
    options: Options | Saved | None = None,
    independent: bool | Collection[str] = False,
    delta: float = 0.05,
    seed: int = 0,
    **declared: Unpack[Declared],
) -> Comparison:
    """`evaluate_log` for several policies, and the paired difference between each two.

    Args:
        log: from `read_log`.
        policies: each under its name.
        horizon: by default, the steps that the policies list.
        options: those that some or all of the policies choose among.
        independent: whether every policy was chosen without this log, or the names of those that
            were.
        delta: the chance with which each interval may fail. The policies share it for their bounds,
            so that the best of them may be picked.
        seed: shuffles the episodes.
        declared: `reward_range`, `return_range`, `stationary` and `start`, as for `fit_log`.

    Returns:
        A summary for each policy, and the differences.
    """
    check_switches(independent=independent)
    if not isinstance(policies, Mapping) or not policies:
        raise ValueError('policies must map names to policies, as in {"new": "new.csv"}')
    if isinstance(independent, Mapping):  # whose keys alone would declare every policy
        raise ValueError('independent must be true, false or a list of names, such as ["rule"]')
    named: Any = independent
    apart = list(named) if np.iterable(named) else list(policies) if named else []
    for name in apart:
        if name not in policies:
            raise ValueError(f"independent names {name!r}, but the policies are {list(policies)}")
    tables = {name: _as_table(policy) for name, policy in policies.items()}
    listed = {name: steps for name, t in tables.items() if (steps := _steps_covered(t, options))}
    if len(set(listed.values())) > 1:
        raise ValueError(f"the policies list different numbers of steps: {listed}")
    horizon = next(iter(listed.values()), None) if horizon is None else horizon
    primitive = options is None or with_labels(options)[0].is_primitive
    found = {}
    for name, table in tables.items():
        own = options if table.over_options or primitive else None
        try:
            found[name] = _evaluated(
                log, table, horizon, own, name in apart, delta, seed, len(tables), declared
            )
        except ValueError as error:
            error.args = (f"{name}: {error}",)
            raise
    pairs = [_difference(*pair) for pair in combinations(found.items(), 2)]
    return Comparison({name: summary for name, (summary, *_) in found.items()}, tuple(pairs))


class _Evaluated(NamedTuple):
    summary: Summary
    assessed: Assessed
    labels: tuple[tuple[Label, ...], ...]  # by which its cells are numbered


def _difference(first: tuple[str, _Evaluated], second: tuple[str, _Evaluated]) -> Difference:
    (one, own), (other, theirs) = first, second
    estimator, values = own.assessed.estimator, (own.assessed.valued, theirs.assessed.valued)
    if estimator is None or values[0] is None or values[1] is None:
        said = f"We cannot tell {one!r} from {other!r}: {own.summary.no_estimate_reason}."
        return Difference(one, other, None, None, None, said)
    paired = values[0].minus(values[1], same_cells=own.labels == theirs.labels)
    estimate, interval, *_ = estimator.assess(paired, difference=True)
    assert interval is not None
    better = one if interval[0] > 0 else other if interval[1] < 0 else None
    said = "We cannot tell which is better" if better is None else f"{better!r} is probably better"
    said += f": {one!r} less {other!r} is {sized(estimate, interval)}"
    findings = own.assessed.findings + theirs.assessed.findings
    leader = (own if better == one else theirs).assessed.findings
    flattered = better is not None and all(found.code != "independent" for found in leader)
    said = with_provisos(said, findings, flattered=flattered)
    return Difference(one, other, estimate, interval, better, said)


def _as_table(policy: PolicyTable | TableSource) -> PolicyTable:
    return policy if isinstance(policy, PolicyTable) else read_policy(policy)


def _evaluated(
    log: Log,
    policy: PolicyTable | TableSource,
    horizon: int | None,
    options: Options | Saved | None,
    independent: bool,
    delta: float,
    seed: int,
    rivals: int,
    declared: Declared,
) -> _Evaluated:
    check_settings(delta, seed)
    check_switches(independent=independent)
    table = _as_table(policy)
    steps = _steps_covered(table, options)
    horizon = steps if horizon is None else horizon
    if horizon is None:
        raise ValueError("the policy has no step column to take the horizon from: give `horizon=`")
    if steps not in (None, horizon):
        raise ValueError(
            f"the policy lists {steps} steps, but the horizon is {horizon}: leave out "
            "`horizon=`, or delete the step column of a policy that is the same at every step"
        )
    log, of_bins = binned_like(log, table)
    problem = LogProblem.of(log, horizon, options=options, **declared)
    given, findings = _as_policy(table, problem)
    independent = independent and not problem.options_from_log  # they are part of the policy
    findings = [*of_bins, *diagnose(problem), *findings]
    findings.append(dependence(problem, "policy was", independent=independent, rivals=rivals))
    split = split_for_evaluating(problem, seed, independent=independent)
    assessed = assess_policy(problem, [given], split, delta, findings, rivals=rivals)
    if rivals > 1 and assessed.figures.policy.bound is not None:
        assessed.findings.append(Finding("shared_risk", Effect.NOTE, {"count": rivals}))
    summary = summarise(problem, assessed.figures, assessed.findings, delta)
    return _Evaluated(summary, assessed, (problem.log.state_labels, problem.log.action_labels))


def _steps_covered(table: PolicyTable, options: Options | Saved | None) -> int | None:
    """Those that the table lists, and any later ones at which no option can start."""
    if options is None or table.horizon is None:
        return table.horizon
    initiation = np.asarray(with_labels(options)[0].initiation)
    return (
        table.horizon if initiation[table.horizon :].any() else max(len(initiation), table.horizon)
    )


def _as_policy(table: PolicyTable, problem: LogProblem) -> tuple[Policy, list[Finding]]:
    """The policy over the task's options. What it leaves open goes to the unknown choice."""
    log, options = problem.log, problem.task.options
    if table.over_options and options.is_primitive:
        raise ValueError(
            "the policy chooses options: give the file that holds them with `options=`"
        )
    if not table.over_options and not options.is_primitive:
        cure = "evaluate it on a log of steps" if log.has_options else "leave out `options=`"
        raise ValueError(f"the policy chooses actions, not options: {cure}")
    kind = "option" if table.over_options else "action"
    table, findings = spelled_out(table, log.state_labels)
    states = find_labels(table.state_labels, log.state_labels)
    choices = find_labels(table.choice_labels, problem.choice_labels)
    for name, places, labels, logged in (
        ("state", states, table.state_labels, log.state_labels),
        (kind, choices, table.choice_labels, problem.choice_labels),
    ):
        absent = [label for label, place in zip(labels, places, strict=True) if place == EMPTY]
        if absent and len(absent) == len(labels):
            raise ValueError(
                f"none of the policy's {name}s, such as {absent[0]!r}, is in {log.origin.name}, "
                f"whose {name}s look like {logged[0]!r}: use the same labels in both"
            )
        warned = name == "state" and any(found.code == "idle_rules" for found in findings)
        if absent and not warned:
            facts = {"kind": name, "count": len(absent), "example": absent[0]}
            findings.append(Finding("labels_not_logged", Effect.NOTE, facts))

    listed = states[table.state] != EMPTY
    step = np.zeros(len(listed), int) if table.step is None else table.step
    choice = np.zeros((problem.task.horizon, options.num_states, options.num_options))
    entries = step[listed], states[table.state][listed], choices[table.choice][listed]
    np.add.at(choice, entries, table.probability[listed])  # EMPTY is the last, unknown, choice
    choice[1:] = choice[:1] if table.step is None else choice[1:]
    unlisted = choice.sum(-1) == 0
    choice[unlisted, -1] = 1
    available = np.asarray(options.initiation)[..., :-1]
    if missing := np.count_nonzero((unlisted & problem.visits.any(-1) & available.any(-1)).any(0)):
        findings.append(Finding("states_left_out", Effect.NOTE, {"count": missing}))
    findings += [Finding("reader", Effect.NOTE, {"note": note}) for note in table.notes]
    if table.counts_from == 1:
        findings.append(Finding("steps_from_one", Effect.NOTE))
    if len(faults := np.argwhere((choice[..., :-1] > 0) & ~available)):
        step, state, option = faults[0]
        raise ValueError(
            f"the policy starts {problem.choice_labels[option]!r} in state "
            f"{log.state_labels[state]!r} at step {step}, where the options do not let it start: "
            "use the options that it was made for"
        )
    return problem.policy(choice), findings
