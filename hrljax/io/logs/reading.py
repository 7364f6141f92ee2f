"""`read_log`: from a table of decisions to a checked `Log`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow

from hrljax.arguments import check_switches
from hrljax.io.labels import EMPTY, as_text, lookalike_notes
from hrljax.io.logs import boundaries, cells, ordering, tools
from hrljax.io.logs.arrays import LAYOUTS, LogSource, read_arrays
from hrljax.io.logs.boundaries import FLAGS, METHODS, Columns
from hrljax.io.logs.columns import LOG, Schema, whole_role
from hrljax.io.logs.log import Ending, Log, Origin
from hrljax.io.logs.ordering import take
from hrljax.io.logs.parts import join_parts
from hrljax.io.logs.tables import RoleColumns, read_table
from hrljax.io.logs.unused import log_notes

_UNMARKED = {None: Ending.UNMARKED, "terminal": Ending.UNMARKED, "cut": Ending.CUT}
_BLANK = "the cell is empty: fill it in, or delete the episode, or the row if it is a total"


def read_log(
    source: LogSource,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    episodes: str = "auto",
    ends: str | None = None,
    outcome_rows: bool = False,
    encoding: str = "utf-8",
    decimal: str | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
    layout: str | None = None,
    autoreset: str | None = None,
    measurements: Sequence[str] = (),
) -> Log:
    """Read a log of steps, or of option decisions.

    Args:
        source: a CSV, TSV, Parquet, Excel, JSON Lines or `.npz` file, a DataFrame, a mapping of
            arrays, a Minari dataset or its folder, a d3rlpy dataset or a Stable-Baselines3 buffer.
        columns: the name of the column for any role that has no usual name, such as
            `{"state": "cluster"}`, or a list of names for a state, an action, an episode's id
            or a date made of several. An empty name says that the role has no column.
        episodes: where episodes come from: the episode `"column"`, `"steps"` that restart, end
            `"flags"`, `"chain"` for as long as each next state starts the following row, `"none"`
            for pooled transitions, or `"rows"` if each is a whole episode. `"auto"` takes the
            first possible, and never chains.
        ends: what the end of a short episode means when no flag says: `"terminal"` (the default)
            or `"cut"`. Giving `"terminal"` also declares that no time limit went unflagged.
        outcome_rows: whether each episode's last row holds only its final state and reward.
        encoding: that of a text file.
        decimal: `"."` or `","`, for a file in which the mark could also separate thousands.
        date_format: that of the date column, such as `"%d/%m/%Y"`, where the dates do not tell.
        sheet: the name of a workbook's sheet, if several hold a log.
        layout: the axes of arrays, where their keys do not tell: `"flat"` for steps, `"padded"`
            for episodes and steps, or `"vector"` for steps and environments.
        autoreset: how a Gymnasium vector environment reset itself: `"next_step"`, `"same_step"` or
            `"disabled"`. By default rows are skipped as resets only if they can be nothing else.
        measurements: the state's columns that hold numbers to be binned later. They may be
            continuous, and are floats in `Log.state_columns`.

    Returns:
        The rows in time order, with their labels numbered and their episodes found.

    Example:
        >>> read_log({"state": ["ill", "well"], "action": ["dose", "wait"], "reward": [0, 1],
        ...           "terminated": [False, True]})
        Log(episodes=1, rows=2, states=2, actions=2)
    """
    check_switches(outcome_rows=outcome_rows)
    if episodes not in ("auto", *METHODS):
        raise ValueError(f"episodes is {episodes!r}, but must be auto, {', '.join(METHODS)}")
    if ends not in _UNMARKED:
        raise ValueError(f"ends is {ends!r}, but must be 'terminal' or 'cut'")
    for name, word, words in (
        ("layout", layout, LAYOUTS),
        ("autoreset", autoreset, tools.AUTORESETS),
    ):
        if word not in words:
            raise ValueError(
                f"{name} is {word!r}, but must be one of {', '.join(map(str, words[1:]))}"
            )
    measurements = [measurements] if isinstance(measurements, str) else measurements
    schema = LOG.choosing(columns or {}, measurements)
    named = {whole_role(role) for role, name in schema.chosen.items() if name}
    table = read_arrays(source, schema, layout)
    if table is None and layout:
        raise ValueError("the log is a table, not arrays: leave out `layout=`")
    table = table or read_table(source, schema, encoding, decimal, sheet)
    episode_ids = _episode_ids(table.origin, schema)
    notes, state_columns = table.notes, join_parts(table, schema)
    rlds = tools.resolve_flags(table, set(schema.chosen))
    has_options = _resolve_roles(table, episodes, notes)
    rows, states, actions = _as_integers(table, "option" if has_options else "action")
    pyarrow.default_memory_pool().release_unused()  # or it keeps what held the file's text
    if table.streams and episodes == "auto" and rows.keys() & set(METHODS["flags"][0]):
        episodes = "flags"
    method = boundaries.choose_method(episodes, rows, table.origin)
    rows, origin = ordering.in_episodes(table, method, named, date_format)
    if method == "rows":
        notes.append(
            "Each row was taken as an episode of one decision, which suits only horizon 1."
        )
    before = len(rows["state"])
    episode_ids = episode_ids if "episode" in origin.headings else []
    with _naming_causes(states, notes, log_notes(origin.ignored, episode_ids, only_ids=True)):
        rows, origin = _decisions(rows, origin, method, states, autoreset, notes)
    rows, origin = _without_outcome_rows(rows, origin, outcome_rows, rlds, notes)
    if not len(rows["state"]):
        raise ValueError(f"{origin.name} has no row that is a decision")
    if len(rows["state"]) < before:
        used, rows["action"] = np.unique(rows["action"], return_inverse=True)
        actions = actions[used]
        rows["action"] -= used[0] == EMPTY
    first, step = rows["first"], rows["step"]
    last = np.roll(first, -1)
    origin.require("option" if has_options else "action", rows["action"] != EMPTY, _BLANK)
    origin.require("reward", ~np.isnan(rows["reward"]), "the cell is empty: write 0 for no reward")
    for flag in sorted(rows.keys() & set(FLAGS)):
        origin.require(flag, rows[flag] != EMPTY, "the cell is empty: write true or false")
    ending = boundaries.endings(last, rows, _UNMARKED[ends])
    if method == "rows":
        ending[:] = Ending.TERMINATED
    elif method == "none":
        ending = _endings_without_episodes(ending, rows, origin, ends)
    elif ends == "cut" and "terminated" in rows:
        notes.append('`ends="cut"` has no effect, because the log has end flags.')
    log = Log(
        state_labels=tuple(states),
        action_labels=tuple(actions),
        first=np.flatnonzero(first),
        ending=ending,
        step=step,
        state=rows["state"],
        action=rows["action"].astype(np.int32, copy=False),
        reward=rows["reward"],
        next_state=rows["next_state"],
        duration=rows.get("duration"),
        episodes_from=method,
        ends=ends,
        origin=origin,
        notes=(),
        state_columns=None if state_columns is None else state_columns.loc[states],
    )
    ruled_out = schema.chosen.keys() - named
    told = rlds and "terminated" in rows  # or only a discount of 0 marks RLDS's true ends
    unused = [name for name in origin.ignored if not _explained(name, ruled_out, told)]
    return replace(log, notes=(*notes, *_signs_of_misreading(log), *log_notes(unused, episode_ids)))


def _episode_ids(origin: Origin, schema: Schema) -> list[str]:
    """The user's columns that mark the episodes. An axis or a key of lengths is not one."""
    return [
        name
        for role, name in origin.headings.items()
        if whole_role(role) == "episode"
        and role in schema.candidates([name])
        and not origin.stacked
    ]


def _explained(name: str, ruled_out: set[str], rlds_ends: bool) -> bool:
    """Whether the user has ruled a column out, or it adds nothing to a tool's log."""
    if name in tools.SETTINGS or (rlds_ends and name == "discount"):
        return True
    return bool(ruled_out & LOG.candidates([name]).keys())


def _resolve_roles(table: RoleColumns, episodes: str, notes: list[str]) -> bool:
    """Whether the rows are option decisions. Drops the columns that will not be used."""
    found, headings = table.columns, table.origin.headings
    has_options = "option" in found and not {"action", "reward"} <= found.keys()
    if has_options and "duration" not in found:
        raise ValueError(
            f"{table.origin.name} has an option column but no duration column: name it with "
            '`columns={"duration": NAME}`, or pass '
            f'`columns={{"action": "{headings["option"]}"}}` if every option lasts one step'
        )
    if has_options and episodes == "none":
        raise ValueError("a log of option decisions needs episodes, so `episodes=` cannot be none")
    if "utility" in found and (has_options or "reward" not in found):
        if "reward" in found:
            notes.append(f"Column {headings['reward']!r} was not used.")
        found["reward"], headings["reward"] = found.pop("utility"), headings.pop("utility")
    unused = ["action"] if has_options else ["option", "utility", "duration"]
    unused += ["episode", "step"] if episodes in ("none", "chain", "rows") else []
    for role in unused:
        if found.pop(role, None) is not None:
            notes.append(f"Column {headings.pop(role)!r} was not used.")
    return has_options


def _as_integers(table: RoleColumns, choice: str) -> tuple[Columns, np.ndarray, np.ndarray]:
    """The columns with labels and counts as integers, then the state and the action labels."""
    rows, origin = table.columns, table.origin
    visited = [rows[role] for role in ("state", "next_state") if role in rows]
    *codes, states = cells.number_labels(*visited)
    rows["action"], actions = cells.number_labels(rows.pop(choice))
    rows |= zip(("state", "next_state"), codes, strict=False)
    origin.require("state", rows["state"] != EMPTY, _BLANK)
    if "episode" in rows:
        origin.require("episode", rows["episode"] != EMPTY, "the cell is empty: fill it in")
    for role, least in (("step", 0), ("duration", 1)):
        if role in rows:
            cure = f'correct it, or name the right column with `columns={{"{role}": NAME}}`'
            rows[role] = table.whole_numbers(role, least, cure)
    return rows, states, actions


@contextmanager
def _naming_causes(states: np.ndarray, notes: list[str], unused_ids: list[str]) -> Iterator[None]:
    """Rows that contradict each other may spell a label in two ways, or be those of two agents."""
    try:
        yield
    except ValueError as error:
        doubts = [note for note in notes if "look alike" in note] + lookalike_notes(states=states)
        error.args = (". ".join([str(error), *(doubt[:-1] for doubt in doubts + unused_ids)]),)
        raise


def _decisions(
    rows: Columns,
    origin: Origin,
    method: str,
    states: np.ndarray,
    autoreset: str | None,
    notes: list[str],
) -> tuple[Columns, Origin]:
    """The rows with their steps and next states, and without a vector environment's resets."""
    first, continues = rows["first"], rows.pop("continues")
    rows["step"] = boundaries.count_steps(first, rows, origin)
    resets = np.zeros(len(first), bool)
    if method != "rows" and "duration" not in rows:
        resets = tools.reset_rows(first, continues, rows, origin, autoreset, notes)
    rows["next_state"] = boundaries.next_states(np.roll(first, -1), rows, origin, states)
    if resets.any():
        rows["next_state"][np.roll(resets, -1)] = rows["state"][resets]
        first |= np.roll(resets, 1)
        rows, origin = take(rows, origin, ~resets)
        del rows["step"]
        rows["step"] = boundaries.count_steps(rows["first"], rows, origin)
    return rows, origin


def _without_outcome_rows(
    rows: Columns, origin: Origin, declared: bool, rlds: bool, notes: list[str]
) -> tuple[Columns, Origin]:
    """Move what the last rows that are no decisions say to the steps before them."""
    first = rows["first"]
    if rlds and not declared:
        outcome = (rows["done"] == 1) | (rows.get("terminated", 0) == 1)
        paid = np.count_nonzero(np.nan_to_num(rows["reward"][outcome]))
        notes.append(
            "As in RLDS, a row with 'is_last' holds only the final observation, and its action and "
            "reward were not used."
        )
        if paid:
            notes[-1] += (
                f" Yet {paid:,} of those rewards are not 0: pass `outcome_rows=True` to add each "
                'to the step before, or `columns={"is_first": ""}` if the rows are decisions. '
                "If each row holds the reward for arriving, as in Dreamer, move them up one row."
            )
        rows["reward"] = np.where(outcome, np.nan, rows["reward"])
        rows, origin = take(rows | {"outcome": outcome}, origin, ~(outcome & first))
        outcome = rows.pop("outcome")
    else:
        outcome = _outcome_rows(first, np.roll(first, -1), rows, origin, declared)
        if outcome.any():
            notes.append(
                f"Last rows that hold only an outcome: {np.count_nonzero(outcome):,}. Their "
                "rewards were added to the steps before them."
            )
        elif origin.headings.get("done", "").lower() == "is_last":
            notes.append(
                "The rows with 'is_last' were read as decisions. If they hold only the final "
                "observation, as in RLDS, pass `outcome_rows=True`."
            )
    return (
        take(_merge_outcome_rows(rows, outcome), origin, ~outcome)
        if outcome.any()
        else (rows, origin)
    )


def _outcome_rows(
    first: np.ndarray, last: np.ndarray, rows: Columns, origin: Origin, declared: bool
) -> np.ndarray:
    """The last rows that are no decisions. Unless declared, most episodes must end in one."""
    if declared:
        problem = (
            "the episode has only its outcome row: delete it, or leave out `outcome_rows=True`"
        )
        origin.require("", ~(first & last), problem)
        return last
    outcome = last & ~first & (rows["action"] == EMPTY)
    return outcome & (2 * np.count_nonzero(outcome) > np.count_nonzero(last))


def _merge_outcome_rows(rows: Columns, outcome: np.ndarray) -> Columns:
    """Move the reward and flags of each outcome row to the step before it."""
    before = np.roll(outcome, -1)
    paid = rows["reward"][before]
    # A log may leave the last step's reward empty, and write it on the outcome row.
    final = rows["reward"][outcome]
    total = np.where(np.isnan(paid), final, paid + np.nan_to_num(final))
    rows["reward"] = rows["reward"].copy()  # it may be a read-only view of the source
    rows["reward"][before] = total
    for flag in rows.keys() & set(FLAGS):
        rows[flag][before] = np.maximum(rows[flag][before], rows[flag][outcome])
    return rows


def _endings_without_episodes(
    ending: np.ndarray, rows: Columns, origin: Origin, ends: str | None
) -> np.ndarray:
    """Without episodes or flags, only a step into a state that is never left may be an end."""
    if "done" not in rows:
        left = np.isin(rows["next_state"], rows["state"]) | (rows["next_state"] == EMPTY)
        ending[(ending == Ending.UNMARKED) & left] = Ending.CUT
    known = (rows["next_state"] != EMPTY) | (ending != Ending.CUT)
    origin.require("next_state", known, "the cell is empty: fill it in, or delete the row")
    if ends == "terminal":
        ending[ending == Ending.UNMARKED] = Ending.TERMINATED
    return ending


def _signs_of_misreading(log: Log) -> list[str]:
    """Signs that the log means something other than what was read."""
    notes = lookalike_notes(states=log.state_labels, **{f"{log.choice}s": log.action_labels})
    if not log.has_episodes and 2 * np.sum(log.next_state[:-1] == log.state[1:]) > log.num_rows:
        notes.append('Most rows continue the row before: `episodes="chain"` would find episodes.')
    notes += _signs_of_a_total(log)
    final = log.action[log.last]
    alike = len(final) > 1 and log.lengths.min() > 1 and (final == final[0]).all()
    if alike and np.count_nonzero(log.action == final[0]) == len(final):
        notes.append(
            f"Every episode ends with {log.action_labels[final[0]]!r}, which occurs nowhere else: "
            "if those rows hold only the outcome, pass `outcome_rows=True`."
        )
    return notes


def _signs_of_a_total(log: Log) -> list[str]:
    """Signs that an episode of one row is a spreadsheet's total."""
    if not len(alone := log.first[log.lengths == 1]):
        return []
    notes = []
    if np.count_nonzero(log.reward) > 3 and (whole := log.reward.sum()):
        notes += [
            f"The reward at {log.origin.place(row)} is the sum of all others: if the row is a "
            "total, delete it."
            for row in alone[np.isclose(2 * log.reward[alone], whole, rtol=1e-6, atol=0)][:1]
        ]
    named = as_text(log.state_labels).str.fullmatch(cells.TOTAL).to_numpy(bool)
    if len(totals := alone[named[log.state[alone]]]) and len(totals) == named[log.state].sum():
        notes.append(
            f"{log.state_labels[log.state[totals[0]]]!r} at {log.origin.place(totals[0])} was "
            "taken as a state: delete the row if it is a total."
        )
    return notes
