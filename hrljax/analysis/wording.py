"""The sentences for each finding.

They name Python arguments, in backticks, as in `ends="cut"`. The command line shows those as flags.
"""

from collections.abc import Iterable, Sequence

from hrljax.analysis.diagnostics import Effect, Finding, with_effect
from hrljax.reporting.numbers import rounded_down

_PAST = "Rows past the horizon of {horizon:,}: {count:,}, with rewards that sum to {paid:g}. "
_LONGEST = " The longest episode has {longest:,} steps."
_TIME_LIMIT = (
    "Every episode that lasts {limit:,} steps ends there, as at a time limit. A bound does not "
    "count those ends as terminal, but the policy and the estimate do: mark them in a truncated "
    "column, and not as terminated."
)
_LIMIT_IN_OPTION = (
    "a time limit seems to end episodes after {limit:,} steps, perhaps inside an option: mark "
    'those ends as truncated, or pass `ends="terminal"` if there was none'
)
_CANNOT_TELL = "We cannot tell whether the policy is better than current practice"
_MARKOV = "The state holds all that matters: the behaviour acted on nothing that the log omits."
_TOO_HIGH = (
    "If the {subject} learned from this log, the estimate is too high; the bound holds even then."
)

# For each effect, the template of each code that can have it. A finding's facts fill the braces.
SENTENCES: dict[Effect, dict[str, str]] = {
    Effect.ASSUMPTION: {
        "binned": "The behaviour acted alike throughout each bin of {columns}.",
        "markov": _MARKOV,
        "markov_passed": _MARKOV
        + " The previous step was not found to predict more than the state "
        "does, but that proves nothing.",
        "cuts_ignore_outcome": "For the estimates and intervals, whether an episode is cut off "
        "does not depend on the outcome of its last step. The bounds do not need that.",
        "approximate": "The intervals are approximate. They cannot allow for an outcome that is "
        "far worse, or better, than any that was logged.",
        "independent_episodes": "Episodes are independent, and new ones will be like the logged "
        "ones.",
        "unselected_rows": "The rows are unselected draws: none was dropped as a duplicate, or for "
        "its reward or next state.",
        "short_is_terminal": "Short episodes with no terminated flag were taken as terminal: "
        '{count:,}. If they were only cut off, pass `ends="cut"`.',
        "dead_end_is_terminal": "Rows that seem to end an episode were taken as terminal, except "
        'for the bound: {count:,}. Say what they are with `ends="terminal"` or `ends="cut"`.',
        "time_order": "The rows of each episode stand in time order.",
        "chained": "No episode starts in the state where the one before it ended with no flag: "
        "chaining would join the two.",
        "ends_flagged": "Every episode's end is flagged: none was cut off by a time limit. If some "
        "were, add a truncated or an episode column.",
        "start": "Episodes start in {state!r}.",
        "no_start": "The log has no episodes, so values start from the state of a random row.",
        "pooled": "Dynamics and rewards do not depend on the step, so the steps were pooled.",
        "reward_range": "Every reward lies from {limits[0]:g} to {limits[1]:g}.",
        "return_range": "The return from any step and state lies from {limits[0]:g} to "
        "{limits[1]:g}.",
        "independent": "The {subject} chosen without this log.",
        "uncovered_like_the_log": "For the interval, a choice outside the data does no worse, and "
        "no better, than some logged episode. With `reward_range=` it may do anything that the "
        "declared ranges allow.",
    },
    Effect.WARNING: {
        "idle_rules": "Policy states that cover no logged state: {count:,}, such as {example!r}. "
        "If that is a slip, a broader row has decided in its place.",
        "coarse_bins": "The bins of {column!r} seem too coarse: within them, its value predicts "
        "the choice. If it also affects the outcome, every figure here can be far off, the bounds "
        "too. Use more bins, or group the values where the behaviour changes.",
        "incomplete_state": "The state seems to be incomplete: the previous state and choice help "
        "to predict {what}. If the behaviour acted on something that the log omits, every figure "
        "here can be far off, the bounds too. Add what is missing to the state.",
        "hidden_resets": "Episodes seem to start afresh every {period:,} steps with no flag. If a "
        "time limit joined them, every figure here is off: add a truncated or an episode column.",
        "joined_chains": "Chains stop in states in which the log also acts. If episodes can start "
        "there, some were joined, and every figure here is off: add an episode column.",
    },
    Effect.NOTE: {
        "constant_as_good": "Always choosing {choice!r} does as well, as far as the log shows: its "
        "estimate is {value:.6g}.",
        "cross_fitted": "The log is small, so each of {folds} parts valued a policy that was "
        "learned from the others. The policy is the first of those.",
        "stuck": "Replays that ran out of rows: {stuck:,} of {replays:,}. The first of them stuck "
        "most often in these states: {states}.",
        "more_to_certify": "If the estimate is right, about {episodes:,} episodes would certify a "
        "gain.",
        "more_to_halve": "About {episodes:,} episodes would halve what chance takes from the "
        "bound.",
        "more_to_begin": "So few replays finish that a useful bound may take {episodes:,} episodes "
        "or more, or fewer states. No number helps where the behaviour never makes the policy's "
        "choices.",
        "cuts_bar_a_gain": "More episodes like these would not certify a gain: those that were cut "
        "off might have earned enough to match the policy. Log them to the horizon, or shorten it.",
        "many_states": "The log is spread thinly over {count:,} states. If a column of the state "
        "is a number, such as an age, group it with `bins=` when you fit.",
        "shared_risk": "The bounds of the {count} policies hold together, so the best can be "
        "picked.",
        "refused": "One bound did not apply, and still took its share of the risk: {reason}.",
        "reader": "{note}",
        "past_horizon": _PAST + "They were not used." + _LONGEST,
        "past_horizon_pooled": _PAST + "They count only as pooled samples." + _LONGEST,
        "cut_episodes": "Episodes cut off before the horizon: {count:,}. Their steps count, and "
        "their returns so far are part of the mean logged return.",
        "time_limit": _TIME_LIMIT + " If the problem does end there, pass `horizon={limit}`.",
        "time_limit_pooled": _TIME_LIMIT,
        "cut_options": "Options that were cut off are left out, so a policy learned here favours "
        "those that are sometimes short. Use the horizon at which the episodes were logged, or a "
        "log of steps.",
        "idle_states": "States that the log reaches but never acts in: {count:,}. They get no "
        "recommendation, and for the policy and the bound they are worth the least possible "
        "return.",
        "maybe_from_log": _TOO_HIGH + " If not, pass `independent={value}`.",
        "options_from_log": "The options were found in a log, so no episode counts as independent. "
        + _TOO_HIGH,
        "learned_nothing": "Nothing was learned: no choice at the start was found better than the "
        "least possible return, so the policy there is only the most common logged choice.",
        "labels_not_logged": "Policy {kind}s that the log lacks: {count:,}, such as {example!r}.",
        "rules": "Policy states that were matched column by column: {count:,}, such as "
        "{example!r}. Each covers every logged state that agrees with it.",
        "states_left_out": "Logged states that the policy leaves out at some step: {count:,}.",
        "steps_from_one": "The policy's steps were taken to count from 1.",
        "options_like_random": "The log guarantees next to nothing, so the options may be no "
        "better than random. Try `stationary=True` if that is true of the problem, a smaller "
        "`scale=`, or more data.",
        "single_task": "A log is a single task, so the options overfit its rewards.",
    },
    Effect.NO_BOUND: {
        "no_reward_range": "no `reward_range=(LOW, HIGH)` was declared, and the logged rewards "
        "cannot stand in for it, because a rare loss may not have been seen yet",
        "pooled_undeclared": "the rows were pooled, which is sound only if you can declare "
        "`stationary=True`",
        "no_start": "a log without episodes does not show where they start: name a state with "
        "`start=`",
        "hidden_resets": "episodes seem to start afresh every {period:,} steps, as after a time "
        'limit with no flag: add a truncated or an episode column, or pass `ends="terminal"` if '
        "there was none",
        "joined_chains": "chains stop in states in which the log also acts, so an episode that "
        "starts where the one before it ended would be joined to it: add an episode column",
        "time_limit": _LIMIT_IN_OPTION,
        "time_limit_pooled": _LIMIT_IN_OPTION,
        "maybe_cut_options": "some episodes are cut off before the horizon, perhaps inside an "
        "option: add a truncated column that says whether the last option was still running",
        "decisions_not_independent": "option decisions bound only a policy that was chosen without "
        "them",
        "range_refuted": "a replay of the policy has a return outside `return_range=`, which must "
        "hold for every policy: widen it, or add to the state what keeps the returns within it",
        "refused": "{reason}",
    },
    Effect.NO_ESTIMATE: {
        "too_few": "holding any out takes at least {least} {unit}",
        "cut_options": "the log or the horizon cuts some options off, and leaving them out favours "
        "short ones",
        "mostly_uncovered": "the policy mostly makes choices that the data for the estimate never "
        "show",
    },
}


def sentences(findings: Iterable[Finding], effect: Effect) -> tuple[str, ...]:
    """What to say of the findings that have an effect."""
    templates = SENTENCES[effect]
    return tuple(
        templates[code].format_map(facts) for code, _, facts in with_effect(findings, effect)
    )


def reason(findings: Iterable[Finding], effect: Effect) -> str | None:
    """The first reason why there is no bound, or no estimate, if there is any."""
    return next(iter(sentences(findings, effect)), None)


def verdict(
    gain: float | None,
    interval: tuple[float, float] | None,
    bound: float | None,
    confidence: float,
    findings: Sequence[Finding],
) -> str:
    """One sentence on whether the policy is better than current practice."""
    flattered = False
    if bound is not None and bound > 0:
        said = (
            "The policy is better for certain than current practice: it gains at least "
            f"{rounded_down(bound, 3)} an episode, with {100 * confidence:g}% confidence"
        )
    elif interval is None:
        said = f"{_CANNOT_TELL}: {reason(findings, Effect.NO_ESTIMATE)}"
    elif flattered := interval[0] > 0:
        said = "The policy is probably better than current practice: its gain an episode is "
        said += sized(gain, interval)
    elif interval[1] < 0:
        said = "We cannot tell of any gain: the policy is probably worse than current practice, "
        said += f"and the difference is {sized(gain, interval)}"
    else:
        said = f"{_CANNOT_TELL}: the difference is {sized(gain, interval)}"
    return with_provisos(said, findings, flattered=flattered)


def sized(estimate: float | None, interval: tuple[float, float]) -> str:
    """An estimate with its interval, in words."""
    ends = "{:.3g} to {:.3g}".format(*interval)
    return f"somewhere from {ends}" if estimate is None else f"about {estimate:.3g} ({ends})"


def with_provisos(claim: str, findings: Sequence[Finding], *, flattered: bool) -> str:
    """A claim as a sentence. It is `flattered` if fitting to this log could explain it."""
    if flattered and any(
        found.code in ("maybe_from_log", "options_from_log") for found in findings
    ):
        claim += ", if it was not learned from this log"
    return claim + (
        ", unless the warning applies." if with_effect(findings, Effect.WARNING) else "."
    )
