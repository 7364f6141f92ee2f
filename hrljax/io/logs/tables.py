"""Reading the columns of a file or a DataFrame, each as its role requires."""

import codecs
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hrljax.io.logs import cells, records
from hrljax.io.logs.cells import Coded
from hrljax.io.logs.columns import HINTS, Kind, Schema, whole_role
from hrljax.io.logs.csv_file import CsvFile
from hrljax.io.logs.log import Origin
from hrljax.io.logs.numbers import read_numbers
from hrljax.io.logs.unused import nested_columns

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_FOREIGN = {
    **dict.fromkeys((".xls", ".xlsb", ".ods"), "a workbook: save it as .xlsx, or its sheet as CSV"),
    **dict.fromkeys(
        (".h5", ".hdf5", ".pkl", ".pickle"),
        "in a library's own format: load it with that library, and pass the dataset, the buffer "
        "or its arrays to read_log",
    ),
}
_CLOSING_ROWS = 100
_TOTAL = (
    r"(?i)(.*[ _-])?((grand|sub)?totals?|totale|totaal|sum|summe|gesamt\w*|ergebnis|average|mean)"
    r"( .*|:)?"
)


@dataclass(frozen=True)
class RoleColumns:
    """A table's columns by role, as `cells` reads them, without the rows that are empty in all.

    Labels are `Coded`, and dates are as they came. Numbers, flags and ids are `[N]` arrays.

    Attributes:
        notes: what the reader did, or doubts.
        streams: whether the episode column only tells apart environments that play many episodes.
    """

    origin: Origin
    columns: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    streams: bool = False

    def whole_numbers(self, role: str, least: int, cure: str = "correct it") -> np.ndarray:
        """A column of steps or durations, as integers."""
        numbers = self.columns[role]

        def problem(row: int) -> str:
            value = "empty" if np.isnan(numbers[row]) else f"{numbers[row]:.15g}"
            rule = f"must be a whole number of steps, at least {least}"
            return f"the {role} is {value}, but {rule}: {cure}"

        with np.errstate(invalid="ignore"):  # what does not fit comes out unequal
            whole = numbers.astype(np.int32)
        self.origin.require(role, (whole == numbers) & (whole >= least), problem)
        return whole


def read_table(
    source: TableSource,
    schema: Schema,
    encoding: str,
    decimal: str | None,
    sheet: str | None = None,
) -> RoleColumns:
    """Read a file or a DataFrame."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal is {decimal!r}, but must be '.' or ','")
    if isinstance(source, pd.DataFrame):
        return read_frame(source, schema, "the DataFrame", decimal)
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"there is no encoding {encoding!r}: try utf-8 or cp1252") from None
    path = Path(os.fspath(source))
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ValueError(f"{path} is not a file" if path.exists() else f"there is no file {path}")
    if suffix in _FOREIGN:
        raise ValueError(f"{path} is {_FOREIGN[suffix]}")
    if suffix in (".xlsx", ".xlsm"):
        frame, describe = records.read_workbook(path, schema, sheet)
    elif sheet is not None:
        raise ValueError(f"{path} is no workbook: leave out `sheet=`")
    elif suffix in (".parquet", ".pq"):
        return read_frame(records.read_parquet(path), schema, str(path), decimal)
    elif records.is_json_lines(path, encoding):
        frame, describe = records.read_json_lines(path, encoding)
    else:
        return _read_csv(path, schema, encoding, decimal)
    return read_frame(frame, schema, str(path), decimal, describe)


def read_frame(
    frame: pd.DataFrame,
    schema: Schema,
    name: str,
    decimal: str | None = None,
    describe: Callable[[int], str] = "row {} (counting from 0)".format,
) -> RoleColumns:
    """Read a DataFrame. The named levels of its index count as columns, and so do its dates."""
    if isinstance(frame.index, pd.DatetimeIndex) and not frame.index.name:
        frame = frame.rename_axis("timestamp")
    if frame.index.nlevels > 1 and not any(frame.index.names):  # as `concat(keys=...)` leaves it
        frame = frame.rename_axis([f"index id {level}" for level in range(frame.index.nlevels)])
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    nested = nested_columns(dict(frame.items()), schema)
    if nested := {key: values for key, values in nested.items() if key not in frame.columns}:
        frame = frame.assign(**nested)
    places = schema.match(list(frame.columns), name)
    origin = table_origin(name, list(frame.columns), places, describe)
    columns = {role: frame.iloc[:, place] for role, place in places.items()}
    return convert(columns, schema, origin, decimal)


def _read_csv(path: Path, schema: Schema, encoding: str, decimal: str | None) -> RoleColumns:
    file = CsvFile(path, encoding, schema)
    places = schema.match(file.header, f"{path}, line {file.header_line}")
    semicolons = file.separator == ";"
    kinds = {role: schema.roles[role][0] for role in places}
    if semicolons or decimal == ",":  # a point may separate thousands, so `cells` must see the text
        kinds |= {role: "label" for role in kinds if kinds[role] == "number"}
    columns = file.read(places, kinds)
    origin = table_origin(str(path), file.header, places, file.describe)
    return convert(columns, schema, origin, decimal, semicolons)


def table_origin(
    name: str, header: Sequence[Hashable], places: Mapping[str, int], describe: Callable[[int], str]
) -> Origin:
    """The origin of a table's rows, given the place in its header of each role's column."""
    names = [str(name).strip() for name in header]
    ignored = tuple(name for i, name in enumerate(names) if name and i not in places.values())
    headings = {role: names[place] for role, place in places.items()}
    return Origin(name, headings, ignored, describe)


def convert(
    raw: Mapping[str, pd.Series | Coded],
    schema: Schema,
    origin: Origin,
    decimal: str | None = None,
    semicolons: bool = False,
) -> RoleColumns:
    """Read each role's cells. Empty rows, and a spreadsheet's rows of totals, are left out."""
    notes: list[str] = []
    readers: dict[Kind, Callable] = {
        "number": partial(read_numbers, decimal=decimal, semicolons=semicolons),
        "flag": cells.read_flags,
        "id": cells.read_ids,
        "label": cells.read_labels,
        "date": lambda column, _: column,
    }

    def read(role: str) -> Any:
        reader = readers[schema.roles[role][0]]
        if role == "episode":
            reader = partial(reader, notes=notes)
        return reader(columns[role], partial(_cell_fault, origin, role))

    columns: dict[str, Any] = dict(raw)
    labelled = [role for role in raw if schema.roles[role][0] == "label"]
    rest = [role for role in raw if role not in labelled]
    with ThreadPoolExecutor() as pool:
        columns |= dict(zip(labelled, pool.map(read, labelled), strict=True))
        if len(totals := np.union1d(_total_rows(columns), _closing_total(columns))):
            more = f", and {len(totals) - 1:,} more" if len(totals) > 1 else ""
            notes.append(f"A Total row was skipped: {origin.place(totals[0])}{more}.")
            kept = np.delete(np.arange(len(columns[labelled[0]].codes)), totals)
            origin = origin.take(kept)
            columns = {role: cells.take(column, kept) for role, column in columns.items()}
        columns |= dict(zip(rest, pool.map(read, rest), strict=True))
    *others, final = (column for role, column in columns.items() if whole_role(role) not in HINTS)
    empty = cells.is_empty(final)
    for column in reversed(others):
        if empty.any():
            empty &= cells.is_empty(column)
    if empty.all():
        raise ValueError(f"{origin.name} has a header but no rows")
    if empty.any():
        notes.append(f"Empty rows were skipped: {np.count_nonzero(empty):,}.")
        origin = origin.take(~empty)
        columns = {role: cells.take(column, ~empty) for role, column in columns.items()}
    return RoleColumns(origin, columns, notes)


def _cell_fault(origin: Origin, role: str, row: int, problem: str) -> ValueError:
    """The error for a cell. `problem` opens with the cell, which may be its column's name."""
    if problem.startswith(repr(origin.headings.get(role))):
        problem = "the header is repeated, as when files are joined: delete the row"
    return origin.fault(role, row, problem)


def _closing_total(columns: Mapping[str, Any]) -> np.ndarray:
    """A last row whose episode is `Total`, even if the states and actions were summed as well."""
    rows = np.zeros(0, np.int64)
    ids = columns.get("episode")
    if isinstance(ids, pd.Series) and not pd.api.types.is_numeric_dtype(ids):
        text = ids.iloc[-_CLOSING_ROWS:].astype("string").fillna("").str.strip()
        named = np.flatnonzero(text != "")
        total = np.flatnonzero(text.str.fullmatch("(?i)(grand )?totals?:?"))
        if len(total) == 1 and total[0] == named[-1]:
            rows = total + len(ids) - len(text)
    return rows


def _total_rows(columns: Mapping[str, Any]) -> np.ndarray:
    """The rows that say `Total` or the like, and otherwise hold neither a state nor a choice."""
    decision = [
        column
        for role, column in columns.items()
        if whole_role(role) in ("state", "action", "option") and isinstance(column, Coded)
    ]
    rows = np.flatnonzero(np.logical_or.reduce([cells.is_empty(column) for column in decision]))
    if not len(rows):
        return rows

    def says_total(column: Coded) -> np.ndarray:
        return column.by_row(column.text().str.strip().str.fullmatch(_TOTAL), False)

    for column in decision:
        some = Coded(column.codes[rows], column.values)
        rows = rows[says_total(some) | cells.is_empty(some)]
    taken = {role: Coded.of(cells.take(column, rows)) for role, column in columns.items()}
    total = np.logical_or.reduce([says_total(column) for column in taken.values()])
    if "state" in taken and "episode" in taken:  # a final state may be called `total` too
        total &= ~says_total(taken["state"]) | cells.is_empty(taken["episode"])
    return rows[total]
