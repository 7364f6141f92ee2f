"""The tables of a study's report: which there are, their captions, and their cells as text."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hrljax.reporting.controls import visible
from hrljax.reporting.spreadsheets import as_csv
from hrljax.reporting.text import as_latex, as_text, counted, plain_value
from hrljax.study.errors import StudyError, nearest
from hrljax.study.report import statistics
from hrljax.study.report.compare import (
    at_best,
    paired_differences,
    row_groups,
    short_sweeps,
    tuned_keys,
    world_keys,
)

ESTIMATES = ("mean", "share", "slope", "needed")  # each table of statistics has one
MOST_ROWS = 60


@dataclass(frozen=True)
class Report:
    """Results, with the choices that all their tables share.

    Attributes:
        variable: what to summarise; by default the headline.
        target: the level for the table `needed`; by default the study's own.
        baseline: the learner that `differences` subtracts; by default the first.
        drop_failed: leave NaN replicates out of the means. They are still counted.
    """

    results: xr.Dataset
    variable: str | None = None
    target: float | None = None
    baseline: str | None = None
    drop_failed: bool = False

    def text(self, full: bool = True) -> str:
        """The summary and the learners at their best; if `full`, every table that applies."""
        results, replicates = self.results, self.results.sizes["replicate"]
        tuned, tables = bool(tuned_keys(results)), [self._summary()]
        if not self.variable:
            tables += map(self._summary, statistics.with_role(results, "shown"))
        if tuned and replicates > 1:
            tables.append(self._best())
        if full and (replicates > 1 or not tuned) and len(set(results["learner"].values)) > 1:
            tables.append(self._differences())
        if full and results.sizes["episodes"] > 1:
            tables.append(self._slopes())
        if self._target is not None:
            tables.append(self._needed())
        if full:
            tables += map(self._coverage, statistics.bounds(results))
        sections = [
            visible(results.attrs["title"]),
            self.shortfall(),
            self._worlds(),
            *(
                f"{visible(caption)}\n{as_text(readable(table), MOST_ROWS)}"
                for caption, table in tables
            ),
            self._risks() if full else "",
            self._idle_learners(),
            visible(short_sweeps(results, self._name)),
            statistics.few_replicates_caution(max(replicates // 2, 1) if tuned else replicates),
        ]
        return "\n\n".join(filter(None, sections))

    def export(self, name: str, *, latex: bool = False) -> tuple[str, list[str]]:
        """One table by its name, as CSV or LaTeX, and the warnings that its reader should see."""
        tables = {
            "summary": self._summary,
            "best": self._best,
            "differences": self._differences,
            "slopes": self._slopes,
            "needed": self._needed,
            "coverage": self._coverage,
            "replicates": self._replicates,
        }
        if name not in tables:
            raise StudyError(f"There is no table {name!r}. {nearest(name, tables)}")
        if latex and name == "replicates":
            raise StudyError("The table of all replicates is too long for LaTeX. Export it as CSV.")
        caption, table = tables[name]()
        warnings = [self.shortfall(), self.warning()]
        if name not in ("coverage", "replicates"):  # the others are bootstrapped
            warnings.append(statistics.few_replicates_caution(table["replicates"].max()))
        return as_latex(readable(table), caption) if latex else as_csv(table), warnings

    def warning(self) -> str:
        """A count of the replicates that are NaN, or nothing if there are none."""
        failed = statistics.failures(self.results)
        if failed.empty:
            return ""
        fate = (
            "They are left out of the means."
            if self.drop_failed
            else "Their means are NaN; `drop_failed=True` leaves them out."
        )
        if "covered" in self.results and self.results.attrs.get("kind") == "estimators":
            covered = statistics.select_variable(self.results, "covered").values[failed.index]
            if (covered == 0).any():
                fate += " Importance weights give NaN if the behaviour does not cover the target."
        listed = as_text(failed.map(plain_value), 10)
        settings = counted(len(failed), "setting")
        return f"Warning: {settings} gave NaN in some replicates. {fate}\n{listed}"

    def shortfall(self) -> str:
        """How partial the results are, or nothing if they are complete."""
        have = self.results.sizes["replicate"]
        wanted = json.loads(self.results.attrs["study"])["replicates"]
        return f"Partial results: {have:,} of {wanted:,} replicates." if have < wanted else ""

    @property
    def _name(self) -> str:
        return str(statistics.select_variable(self.results, self.variable).name)

    def _at_best(self) -> xr.Dataset:
        wanted = {self._name, *statistics.AGAINST_BEHAVIOUR}
        return at_best(self.results[[name for name in self.results if name in wanted]], self._name)

    def _summary(self, variable: str | None = None) -> tuple[str, pd.DataFrame]:
        variable = variable or self._name
        table = statistics.summarise(self.results, variable, drop_failed=self.drop_failed)
        over = counted(table["replicates"].max(), "replicate")
        name = table.attrs["long_name"]
        return f"Mean {name} by episodes, ± a 95% bootstrap interval, over {over}.", table

    def _best(self) -> tuple[str, pd.DataFrame]:
        best = self._at_best()
        scored = best.sizes["replicate"]
        table = statistics.summarise(best, self._name, drop_failed=self.drop_failed)
        table.attrs["chosen"] = tuned_keys(self.results)
        return (
            f"Each learner at its best {', '.join(tuned_keys(self.results)) or 'setting'} for each "
            f"size, chosen on {counted(self.results.sizes['replicate'] - scored, 'replicate')} and "
            f"scored on the other {scored:,}.",
            table,
        )

    def _differences(self) -> tuple[str, pd.DataFrame]:
        tuned = bool(tuned_keys(self.results))
        results = self._at_best() if tuned else self.results
        table = paired_differences(results, self.baseline, self._name, drop_failed=self.drop_failed)
        return f"Paired {table.attrs['long_name']}{', each at its best' if tuned else ''}.", table

    def _slopes(self) -> tuple[str, pd.DataFrame]:
        table = statistics.slopes(self.results, self._name, drop_failed=self.drop_failed)
        name = table.attrs["long_name"]
        return f"Log-log slope of mean {name} against episodes (95% interval).", table

    def _needed(self) -> tuple[str, pd.DataFrame]:
        if self._target is None:
            raise StudyError("The table 'needed' takes a level to reach, such as `target=0.5`.")
        table = statistics.episodes_needed(
            self.results, self._target, self._name, drop_failed=self.drop_failed
        )
        side = "above" if statistics.higher_is_better(self.results[self._name]) else "below"
        goal = f"{table.attrs['long_name']} stays at or {side} {self._target:g}"
        return f"Episodes until mean {goal} (95% interval).", table

    @property
    def _target(self) -> float | None:
        """The study's own target is a level of its headline, and of no other variable."""
        if self.target is None and self._name == statistics.headline(self.results):
            return json.loads(self.results.attrs["study"]).get("target")
        return self.target

    def _worlds(self) -> str:
        """A row for each world, with the variables that describe it whatever the learner."""
        names = statistics.with_role(self.results, "problem")
        if not names:
            return ""
        keys, settings = world_keys(self.results), statistics.settings_table(self.results)
        firsts = [rows[0] for rows in row_groups(settings, keys)]
        worlds = self.results.isel(setting=firsts, episodes=[0])
        cells = settings.loc[firsts, keys].map(plain_value).reset_index(drop=True)
        for name in names:
            table = statistics.summarise(worlds, name, drop_failed=self.drop_failed)
            cells[name] = readable(table).iloc[:, -1]
        return f"The problems, ± a 95% bootstrap interval.\n{as_text(cells, MOST_ROWS)}"

    def _risks(self) -> str:
        """How bad the worst runs are, and how often learning did harm."""
        _, table = self._summary()
        if "below_behaviour" not in table:
            return ""

        def cell(row: dict[Any, Any]) -> str:
            share = row["below_behaviour"]
            below = "NaN" if math.isnan(share) else f"{100 * share:.3g}%"
            return f"{_plus_minus(row['cvar5'], math.nan)} ({below})"

        return (
            f"Mean {visible(table.attrs['long_name'])} of the worst 5% of replicates (CVaR), and "
            "in brackets the share that learned a policy worse than the behaviour.\n"
        ) + as_text(_by_size(table, table.attrs["keys"], cell), MOST_ROWS)

    def _idle_learners(self) -> str:
        """Offline learners that, however swept, fell short and gained nothing from more data."""
        if "suboptimality" not in self.results or self.results.sizes["episodes"] < 2:
            return ""
        gaps = statistics.select_variable(self.results, "suboptimality").values
        labels = self.results["learner"].values
        close = statistics.TOLERANCE[gaps.dtype] * np.maximum(np.abs(gaps[:, -1]), 1)
        idle = (np.ptp(gaps, axis=1) <= close).all(-1) & (gaps[:, -1] > 100 * close).any(-1)
        names = [visible(label) for label in dict.fromkeys(labels) if idle[labels == label].all()]
        if not names:
            return ""
        return (
            f"Note: more episodes changed nothing for {', '.join(names)}. A penalty that is too "
            "large for the data does that: try scale = { sweep = [0, 0.001, 0.01] }."
        )

    def _coverage(self, bound: str | None = None) -> tuple[str, pd.DataFrame]:
        bound = bound or self.variable or next(iter(statistics.bounds(self.results)), self._name)
        table = statistics.coverage(self.results, bound)
        table.attrs["keys"] = [*table.attrs["keys"], "guaranteed"]
        side = "at most" if table.attrs["role"] == "lower" else "at least"
        return f"How often {bound} was {side} {table.attrs['of']} (95% binomial interval).", table

    def _replicates(self) -> tuple[str, pd.DataFrame]:
        chosen = self.results[[self._name]] if self.variable else self.results
        table = chosen.to_dataframe(["setting", "episodes", "replicate"]).reset_index()
        keys = ["setting", *statistics.settings_table(self.results), "episodes", "replicate"]
        return "Every replicate.", table[[*keys, *chosen.data_vars]]


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table of statistics as text cells: a row for each setting, a column for each size."""
    keys = [*table.attrs["keys"], *(["baseline"] if "baseline" in table else [])]
    estimate = next(name for name in ESTIMATES if name in table)
    sizes = table[estimate].abs()
    negligible = sizes[np.isfinite(sizes)].max() * table.attrs["precision"]
    negligible *= "log" not in table.attrs  # such a variable spans more than its precision
    chosen = table.attrs.get("chosen", ())

    def cell(row: dict[Any, Any]) -> str:
        return _cell(row, estimate, negligible) + _choice(row, chosen)

    return _by_size(table, keys, cell, estimate)


def _by_size(
    table: pd.DataFrame, keys: list[str], cell: Callable[[dict[Any, Any]], str], heading: str = ""
) -> pd.DataFrame:
    """Each row's cell, under its size or, in a table with no sizes, under `heading`."""
    records, rows = table.to_dict("records"), []
    for members in row_groups(table, keys):
        row = {key: plain_value(records[members[0]][key]) for key in keys}
        for record in (records[member] for member in members):
            row[_heading(record["episodes"]) if "episodes" in record else heading] = cell(record)
        rows.append(row)
    return pd.DataFrame(rows)


def _heading(size: int) -> str:
    """`1,000`, and `2e6` for a round number of millions."""
    digits = str(size).rstrip("0")
    return f"{digits}e{len(str(size)) - 1}" if size >= 10**6 and len(digits) == 1 else f"{size:,}"


def _cell(row: dict[Any, Any], estimate: str, negligible: float) -> str:
    middle, low, high = row[estimate], row["low"], row["high"]
    if not row["replicates"]:
        return "unpaired" if "baseline" in row else "not recorded"
    if row["failed"] == row["replicates"] and estimate == "share":
        text = "no bound"
    elif estimate == "mean" and 0 < abs(low) + abs(high) < negligible:
        text = "0.00 ± 0.00"  # beside the largest mean it is less than a rounding error
    elif estimate == "mean":
        text = _plus_minus(middle, max(high - middle, middle - low))
    elif estimate == "share":
        text = f"{row['held']}/{row['replicates']} ({low:.3f} to {high:.3f})"
    else:
        word = _slope if estimate == "slope" else _size
        spread = np.isfinite(middle) and not np.isnan(low)
        ends = "no interval" if low == -math.inf else f"{word(low)} to {word(high)}"
        text = f"{word(middle)} ({ends})" if spread else word(middle)
    if row.get("skipped"):
        text += f" [{row['sizes']} of {row['sizes'] + row['skipped']} sizes]"
    return f"{text} [{row['failed']:,} NaN]" if row["failed"] else text


def _choice(row: dict[Any, Any], keys: list[str]) -> str:
    """The swept values that `at_best` chose for a cell."""
    values = ", ".join(filter(None, (plain_value(row[key]) for key in keys)))
    return f" at {values}" if values else ""


def _slope(slope: float) -> str:
    return "NaN" if math.isnan(slope) else f"{round(slope, 2) + 0.0:.2f}"


def _size(size: float) -> str:
    if not math.isfinite(size):
        return "NaN" if math.isnan(size) else "beyond the largest size"
    return f"{size:,.0f}"


def _plus_minus(mean: float, spread: float) -> str:
    """Rounded to the spread's first two digits, and to no more than the mean's first four."""
    if not math.isfinite(mean):
        return "NaN" if math.isnan(mean) else str(mean)
    if mean == spread == 0:
        return "0 ± 0"
    if abs(mean) >= 1e7 or (0 < abs(mean) < 1e-3 and not spread >= 1e-3):
        return f"{mean:.1e}" + (f" ± {spread:.0e}" if math.isfinite(spread) else "")
    places = 3 - math.floor(math.log10(max(abs(mean), 1e-3)))
    if math.isfinite(spread) and spread > 0:
        places = min(places, 1 - math.floor(math.log10(spread)))
    places = min(max(places, 0), 5)
    text = f"{round(mean, places) + 0.0:,.{places}f}"
    return f"{text} ± {spread:,.{places}f}" if math.isfinite(spread) else text
