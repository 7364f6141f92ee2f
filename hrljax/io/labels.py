"""The user's names for states, actions and options: when two are the same, and who keeps them."""

import re
from collections.abc import Hashable, Sequence
from typing import Self

import equinox as eqx
import numpy as np
import pandas as pd

from hrljax.core import Options

# Text or a number, as it was written.
Label = Hashable
# The number that stands for no label: that of an empty cell, or of one that was not found.
EMPTY = -1
# Characters that take no room.
_UNSEEN = "[\u00ad\u200b-\u200f\u2060\ufeff]"
# What NumPy and PyTorch print around numbers, and the text of numbers that may have another form.
_WRAPPERS = r"np\.[a-z]+\d*|tensor|array"
_NUMBERS = rf"(?:[-+\d.,e ()\[\]]|true|false|{_WRAPPERS})+"
_PLAIN_NUMBERS = r"\d+|\(-?\d+(?:, -?\d+)+\)"


def as_text(values: Sequence[Label] | np.ndarray) -> pd.Series:
    """Each label as a string."""
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.StringDtype):
        return values
    return pd.Series(values, dtype=object).astype(str)


def only_digits(text: pd.Series | pd.Index) -> bool:
    """Whether no label has anything but the digits 0 to 9."""
    return not text.str.contains("[^0-9]").any()


def label_keys(text: pd.Series) -> pd.Series:
    """The spelling under which labels are compared.

    Unicode forms are unified, `7.0` is `7`, `(1.0,2.0)` is `(1, 2)`, and outer spaces are dropped
    unless their position tells labels apart, as it does in the boards `"X  "` and `" X "`.
    """
    if not text.str.contains(r"[^!-+\-/-~]").any():  # plain ASCII, with no space, comma or point
        return text
    text = text.str.normalize("NFC")
    keys = text.str.rstrip("\0").str.strip()
    if (keys != text).any():
        shapes = pd.DataFrame({"core": keys, "width": text.str.len()})[~text.duplicated()]
        keys = text if shapes.duplicated().any() else keys
    keys = keys.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True).mask(keys == "-0.0", "0")
    if (vector := keys.str.fullmatch(r"\([-\d., ]*,[-\d., ]*\)")).any():
        plain = keys[vector].str.replace(r"\.0*([,)])", r"\1", regex=True)
        keys = keys.mask(vector, plain.str.replace(r", *(\S)", r", \1", regex=True))
    return keys


def find_labels(wanted: Sequence[Label] | np.ndarray, known: Sequence[Label]) -> np.ndarray:
    """The place of each wanted label among the known ones, or `EMPTY`."""
    text = as_text([*known, *wanted])

    def find(keys: pd.Series) -> np.ndarray:
        places = keys[: len(known)].drop_duplicates()
        return np.append(places.index, EMPTY)[pd.Index(places).get_indexer(keys[len(known) :])]

    exact = find(text)  # a model's own labels may hold both `7` and `7.0`
    return np.where(exact != EMPTY, exact, find(label_keys(text)))


def lookalike_notes(**named: Sequence[Label] | np.ndarray) -> list[str]:
    """A note on two labels of each kind that differ only in spelling, if there are any."""
    notes = []
    for kind, labels in named.items():
        keys = as_text(labels)
        keys = keys if only_digits(keys) else _by_look(keys)
        if (repeated := keys.duplicated()).any():
            first, second = (labels[i] for i in keys.index[keys == keys[repeated].min()][:2])
            notes.append(f"The {kind} {first!r} and {second!r} look alike, and were kept apart.")
    return notes


def _by_look(keys: pd.Series) -> pd.Series:
    """One spelling for the labels that a reader would take for the same."""
    if keys.str.contains("[^!-~]").any():
        keys = keys.str.normalize("NFKC").str.casefold().str.replace(_UNSEEN, "", regex=True)
        keys = keys.str.replace(r"(\w\w) +(\w\w)", r"\1 \2", regex=True)
        keys = keys.str.replace("[\u2018\u2019]", "'", regex=True)
        keys = keys.str.replace("[\u2010-\u2014\u2212]", "-", regex=True)
        if keys.str.len().nunique() > 1:  # or they may be boards, where each space counts
            keys = keys.str.strip()
    keys = keys.str.lower().str.rstrip(".")
    if (numeric := keys.str.fullmatch(_NUMBERS) & ~keys.str.fullmatch(_PLAIN_NUMBERS)).any():
        keys = keys.mask(numeric, keys[numeric].map(_by_value))
    return keys


def _by_value(text: str) -> str:
    """One spelling for a number or a vector: `[1. 2.]` is `(1, 2)`, and `true` is `1`.

    Fractions are rounded to float32, in which one of the columns may have been stored.
    """
    plain = text.replace(",", "") if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", text) else text
    plain = re.sub(_WRAPPERS, "", plain).replace("true", "1").replace("false", "0")
    try:
        numbers = list(map(float, re.findall(r"[^ ,()\[\]]+", plain)))
    except ValueError:
        return text
    if not numbers or max(map(abs, numbers)) >= 2**53 or re.search("^ | $", text):
        return text
    parts = [str(int(x) if x.is_integer() else np.float32(x)) for x in numbers]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


class OptionsFromLog(Options):
    """Options that were found in a log, with the labels by which that log numbers them.

    The labels let them be matched to another log or to a model. The type tells an analysis that no
    logged episode can be taken as independent of them. `save` and `load` keep both.
    """

    state_labels: tuple[Label, ...] = eqx.field(static=True)
    action_labels: tuple[Label, ...] = eqx.field(static=True)

    @classmethod
    def of(
        cls, options: Options, state_labels: Sequence[Label], action_labels: Sequence[Label]
    ) -> Self:
        labels = {"state_labels": tuple(state_labels), "action_labels": tuple(action_labels)}
        return cls.unchecked(**vars(options) | labels)


def unlabelled(options: Options) -> Options:
    """The same options as a plain record, which stacks with any other."""
    return Options.unchecked(**vars(options))
