"""A state, an action, an episode's id or a date that is made of several columns."""

import json
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from hrljax.io.labels import EMPTY, Label, as_text, label_keys
from hrljax.io.logs import cells
from hrljax.io.logs.cells import Coded
from hrljax.io.logs.columns import Schema, part_roles
from hrljax.io.logs.tables import RoleColumns

# A name or a value as `quoted` writes it, with any spaces that a person types around it.
_TEXT = r' *"(?:[^"\\]|\\.)*" *|[^,="]*'
_PART = re.compile(rf"({_TEXT})=({_TEXT})")
_PARTS = re.compile(rf"{_PART.pattern}(?:,{_PART.pattern})*")


def join_parts(table: RoleColumns, schema: Schema) -> pd.DataFrame | None:
    """Replace the parts of each role by one column, with labels such as `age=old, ward=3`.

    Returns:
        If the state has parts, their values: a row for each label and a column for each part.
    """
    states, headings = None, table.origin.headings
    if pieces := part_roles("date", table.columns):  # such as a day and a time of day
        first, *others = (table.columns.pop(piece).astype("string") for piece in pieces)
        first = first.str.removesuffix(" 00:00:00")  # which a workbook adds to a day
        table.columns["date"] = first.str.cat([other.to_numpy() for other in others], " ")
        headings["date"] = ", ".join(headings.pop(piece) for piece in pieces)
    for roles in (("state", "next_state"), ("action",), ("option",), ("episode",)):
        names = [str(schema.chosen[part]) for part in part_roles(roles[0], table.columns)]
        parts = {role: part_roles(role, table.columns) for role in roles}
        parts = {role: found for role, found in parts.items() if found}
        if parts:
            values = _join(table, parts, names)
            states = values if "state" in roles else states
            if "episode" in roles:
                table.columns["episode"] = table.columns["episode"].codes
    return states


def _join(table: RoleColumns, parts: dict[str, list[str]], names: Sequence[str]) -> pd.DataFrame:
    """Join the parts of roles that share their labels."""
    numbered = [
        _numbered([table.columns.pop(part) for part in alike])
        for alike in zip(*parts.values(), strict=True)
    ]
    rows = len(numbered[0][0]) // len(parts)
    absent = np.logical_and.reduce([codes == EMPTY for codes, _ in numbered])
    combined = np.zeros(len(absent), np.int64)
    for place, (codes, labels) in enumerate(numbered):
        filled = ((codes != EMPTY) | absent).reshape(-1, rows)
        for own, ok in zip(parts.values(), filled, strict=True):
            table.origin.require(own[place], ok, "the cell is empty: fill it in, as with 'unknown'")
        combined = pd.factorize(combined * (len(labels) + 1) + codes + 1, sort=True)[0]
    combined -= absent.any()  # the rows with no part sort first, and so become `EMPTY`
    examples = np.empty(combined.max() + 1, np.int64)
    examples[combined[~absent]] = np.flatnonzero(~absent)

    columns = {
        name: Coded(codes[examples], labels)
        for name, (codes, labels) in zip(names, numbered, strict=True)
    }
    labels = joined_labels(columns)
    headings = table.origin.headings
    for (role, own), codes in zip(parts.items(), combined.reshape(-1, rows), strict=True):
        table.columns[role] = Coded(codes.astype(np.int32), labels)
        headings[role] = ", ".join(headings.pop(part) for part in own)
    return pd.DataFrame({name: values[codes] for name, (codes, values) in columns.items()}, labels)


def joined_labels(columns: Mapping[str, Coded]) -> pd.Index:
    """A label such as `age=old, ward=3` for each row of some named columns."""
    texts = []
    # Sorted, so that a policy fits a log whatever the order in which the columns were named.
    for name, (codes, values) in sorted(columns.items()):
        shown = [f"{quoted(name)}={quoted(key)}" for key in label_keys(as_text(values))]
        texts.append(np.array(shown, object)[codes])
    return pd.Index([", ".join(shown) for shown in zip(*texts, strict=True)], object)


def label_parts(label: Label) -> dict[str, str]:
    """The names and values in one of `joined_labels`, still quoted. Other labels have none."""
    if not isinstance(label, str) or not _PARTS.fullmatch(label):
        return {}
    found = re.findall(rf"(?:^|,){_PART.pattern}", label)
    pairs = [(name.strip(), value.strip()) for name, value in found]
    return dict(pairs) if len(dict(pairs)) == len(pairs) else {}


def _numbered(columns: Sequence[Coded | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The codes of columns of labels, or of measurements, one after another, and their values."""
    coded = [column for column in columns if isinstance(column, Coded)]
    if not coded:
        return pd.factorize(np.concatenate(columns), sort=True)
    *codes, labels = cells.number_labels(*coded)
    return np.concatenate(codes), labels


def quoted(text: str) -> str:
    """In quotes if it could be taken for more or less than one part."""
    needed = re.search(r'[,="]|^\s|\s$', text)
    return json.dumps(text, ensure_ascii=False) if needed else text
