"""Turning the cells of one column into flags, ids or labels.

Text is read once for each distinct value, so a long column costs little more than a short one.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hrljax.io.labels import EMPTY, Label, as_text, label_keys, lookalike_notes, only_digits

# `fault(row, problem)` is the error to raise for a row of the column being read.
Fault = Callable[[int, str], ValueError]
_FLAGS = {
    # A spreadsheet writes truth values in its user's language.
    **dict.fromkeys(("1", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n", "falsch", "faux", "falso"), 0),
    "": EMPTY,
}
# How databases, R and spreadsheets write a missing value.
_MISSING = r"(?i)null|none|nil|nan?|n/a|<na>|\(null\)|\(blank\)|\\n|#.*[!?]|#n/a|[-.?]"
# How a spreadsheet names a row of sums, alone or beside the name of its group.
TOTAL = r"(?i)(.* )?(sub)?totals?:?|(sub)?total:? .*"
# A fraction, alone or in a vector. `3,4` may be a pair, so a decimal comma needs more digits.
_MEASUREMENT = r"[-+\[(\d\s.,eE]*\d(?:\.\d*[1-9]|,\d{4})[-+\])\d\s.,eE]*"


class Coded(NamedTuple):
    """A column of labels: row i holds `values[codes[i]]`, or nothing if its code is `EMPTY`."""

    codes: np.ndarray
    values: pd.Index

    @classmethod
    def of(cls, column: "pd.Series | Coded") -> "Coded":
        if isinstance(column, Coded):
            return column
        try:
            codes, values = pd.factorize(column)
        except (TypeError, NotImplementedError):  # lists and dictionaries
            codes, values = pd.factorize(pd.Series(map(_as_label, column), dtype=object))
        if values.dtype.kind in "OS" and isinstance(next(iter(values), None), bytes):
            values = pd.Index(map(_as_label, values), object)
        return cls(codes.astype(np.int32), values)

    def text(self) -> pd.Series:
        return pd.Series(self.values).astype(str)

    def by_row(self, table: ArrayLike, empty: float) -> np.ndarray:
        """For each row, the entry of `table` that belongs to its value."""
        table = np.asarray(table)
        return np.append(table, np.array(empty, table.dtype))[self.codes]

    def first_row(self, marked: ArrayLike) -> int:
        """The first row whose value is marked."""
        return int(self.by_row(marked, False).argmax())

    def refuse(self, marked: pd.Series | np.ndarray, fault: Fault, problem: str) -> None:
        """Raise at the first row whose value is marked, quoting the value."""
        if marked.any():
            row = self.first_row(marked)
            raise fault(row, f"{self.text()[self.codes[row]]!r} {problem}")


def _as_label(cell: Any) -> Label:
    """Bytes as text, a list as a label such as `(14, 10, 0)`, and a dictionary as its JSON."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, dict):
        return json.dumps(cell, sort_keys=True, ensure_ascii=False, default=_as_label)
    if isinstance(cell, list | np.ndarray | np.generic):
        entries = [_as_label(entry) for entry in np.array(cell, object).ravel().tolist()]
        return entries[0] if len(entries) == 1 else str(tuple(entries))
    return cell


def is_empty(column: np.ndarray | Coded) -> np.ndarray:
    """Which rows of a column that has been read hold nothing but spaces."""
    if isinstance(column, Coded):
        if pd.api.types.is_numeric_dtype(column.values):
            return column.codes == EMPTY
        blank = column.text().str.strip() == ""
        return column.by_row(blank, True) if blank.any() else column.codes == EMPTY
    return np.isnan(column) if column.dtype.kind == "f" else column == EMPTY


def take(column: Any, rows: np.ndarray) -> Any:
    """Some rows of a column, be it `Coded`, a Series or an array."""
    if isinstance(column, Coded):
        return _without_unused(Coded(column.codes[rows], column.values))
    return column.iloc[rows] if isinstance(column, pd.Series) else column[rows]


def read_flags(column: pd.Series | Coded, fault: Fault) -> np.ndarray:
    """1 for true, 0 for false, and `EMPTY` for an empty cell."""
    coded = Coded.of(column)
    flags = coded.text().str.strip().str.lower().str.replace(r"^([01])[.,]0+$", r"\1", regex=True)
    flags = flags.map(_FLAGS)
    coded.refuse(flags.isna(), fault, "is not a flag: write true or false, or 1 or 0")
    return coded.by_row(flags.to_numpy(np.int8), EMPTY)


def read_ids(column: pd.Series, fault: Fault, notes: list[str] | None = None) -> np.ndarray:
    """Numbers in the order of `number_labels`, for labels that are never shown, as of episodes.

    With `notes`, the ids are those of episodes, and are checked for what would join or split one.
    """
    if pd.api.types.is_signed_integer_dtype(column) and not (column < 0).any():
        return column.to_numpy(np.int64, na_value=EMPTY)  # there may be millions, all in order
    coded = Coded.of(column)
    ids, labels = number_labels(coded)
    if notes is None:
        return ids
    text = coded.text().str.strip()
    if (missing := text.str.fullmatch(_MISSING)).any():
        rows = np.flatnonzero(coded.by_row(missing, False))
        scattered = np.count_nonzero(np.diff(rows) > 1) >= missing.sum()
        if scattered or text[~missing].str.fullmatch(r"[\d.]*").all():
            problem = "says that the episode is missing: fill it in, or delete the row"
            coded.refuse(missing, fault, problem)
        notes.append(f"{text[missing].iloc[0]!r} was taken as an episode's name, not as missing.")
    if (totals := text.str.fullmatch(TOTAL)).any():
        summed = text[totals].str.replace(r"(?i) ?\b(sub)?totals?\b:? ?", "", regex=True)
        problem = "is a spreadsheet's subtotal of another episode: delete such rows"
        summed = summed.isin(text[~totals]) & (summed != "")
        coded.refuse(summed.reindex(text.index, fill_value=False), fault, problem)
        notes.append(
            f"{text[totals].iloc[0]!r} was taken as an episode: delete it if it is a total."
        )
    if (rounded := text.str.fullmatch(r"\d([.,]\d+)?E\+\d\d")).any():
        notes.append(
            f"A spreadsheet seems to have rounded episodes' ids, as to {text[rounded].iloc[0]}, "
            "which joins different episodes: save that column as text."
        )
    if lookalike_notes(episodes=text):  # which is quicker, but has spellings that were merged
        notes += lookalike_notes(episodes=labels)
    return ids


def read_labels(column: pd.Series | Coded, fault: Fault) -> Coded:
    """Labels as written. Measurements, which are fractions that seldom repeat, are refused."""
    coded = Coded.of(column)
    if len(coded.values) > min(max(20, len(coded.codes) // 2), 10_000):
        fractional = coded.text().str.fullmatch(_MEASUREMENT)
        if fractional.mean() > 0.5:
            raise fault(
                coded.first_row(fractional),
                f"the column looks continuous, with {len(coded.values):,} different values in "
                f"{len(coded.codes):,} rows, such as {coded.text()[fractional].iloc[0]}: group "
                "the values into bins or clusters, and log their names or numbers",
            )
    return coded


def _without_unused(column: Coded) -> Coded:
    """The column without the values of rows that were taken out."""
    used = np.zeros(len(column.values) + 1, bool)
    used[column.codes] = True
    places = np.cumsum(used[:-1], dtype=np.int32) - 1
    return Coded(column.by_row(places, EMPTY), column.values[used[:-1]])


def number_labels(*columns: Coded) -> list[np.ndarray]:
    """Each column's codes, then the labels: each once, in an order that is not the rows'."""
    given = np.concatenate([np.asarray(column.values, object) for column in columns])
    textual = all(column.values.dtype.kind == "U" for column in columns)  # pyarrow's, from a file
    text = pd.concat(map(Coded.text, columns), ignore_index=True) if textual else as_text(given)
    keys = label_keys(text)
    # Of several spellings of one label, the one that needed no cleaning stands for it.
    kinds, distinct = pd.factorize(keys, sort=True)
    changed = (keys != text).to_numpy()
    order = np.lexsort((changed, kinds))
    spellings = order[np.diff(kinds[order], prepend=-1) > 0]
    lengths = distinct.str.len().to_numpy(int)
    listed = np.flatnonzero(lengths)
    if only_digits(distinct):  # so that 10 follows 9
        listed = listed[np.argsort(lengths[listed], kind="stable")]
    codes = np.full(len(distinct), EMPTY, np.int32)
    codes[listed] = np.arange(len(listed))
    codes, spellings = codes[kinds], spellings[listed]
    values = given[spellings]
    if changed.any():
        padded = (text.str.strip() != text).to_numpy()[spellings]
        values[padded] = keys.iloc[spellings[padded]]
    tables = np.split(codes, np.cumsum([len(column.values) for column in columns])[:-1])
    return [*(c.by_row(table, EMPTY) for c, table in zip(columns, tables, strict=True)), values]
