"""Fair comparisons between learners, which share every replicate's problem and data."""

import numpy as np
import pandas as pd
import xarray as xr

from hrljax.arguments import check_switches
from hrljax.reporting.text import plain_value
from hrljax.study.errors import StudyError, nearest
from hrljax.study.report.statistics import (
    TOLERANCE,
    higher_is_better,
    select_variable,
    settings_table,
    summarise,
)


def tuned_keys(results: xr.Dataset) -> list[str]:
    """The coordinates that are swept in a learner's table."""
    return [
        name
        for name in settings_table(results)
        if name != "learner" and results[name].attrs["role"] == "learner"
    ]


def world_keys(results: xr.Dataset) -> list[str]:
    """The coordinates that are swept in the environment, the options or the behaviour."""
    return [name for name in settings_table(results) if results[name].attrs["role"] != "learner"]


def row_groups(table: pd.DataFrame, keys: list[str]) -> list[np.ndarray]:
    """The positions of the rows that agree on `keys`, in order of first appearance."""
    if not keys:
        return [np.arange(len(table))]
    codes = table.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
    codes, _ = pd.factorize(codes)
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def choose_best(scores: np.ndarray, rivals: list[np.ndarray], maximise: bool = False) -> np.ndarray:
    """`[group, size]`: each group's best setting, by `scores [setting, size, replicate]`."""
    failed = np.isnan(scores).sum(-1)
    # Totals rank as means do among settings that failed equally often.
    with np.errstate(invalid="ignore"):
        totals = np.asarray(np.nansum(scores, -1, dtype=np.float64))
    loss = -totals if maximise else totals
    return np.stack(
        [group[np.lexsort((loss[group], failed[group]), axis=0)[0]] for group in rivals]
    )


def _each_at_best(results: xr.Dataset, scores: np.ndarray, maximise: bool = False) -> np.ndarray:
    """`choose_best` for each learner in each world, on every other replicate."""
    rivals = row_groups(settings_table(results), ["learner", *world_keys(results)])
    return choose_best(scores[..., ::2], rivals, maximise)


def at_best(
    results: xr.Dataset, variable: str | None = None, *, maximise: bool | None = None
) -> xr.Dataset:
    """Each learner at its best swept values, for each world and size.

    The values are chosen on every other replicate, and the result holds only the rest, so that
    luck in the choice does not flatter a learner with a wide sweep. The choice is among the
    settings with the fewest NaN in the choosing replicates, by their mean over the others.

    Args:
        results: A study's results.
        variable: The variable to choose by; by default the headline.
        maximise: Whether more is better. By default it is for a value or an estimate.

    Returns:
        Results with one setting for each learner and world. The chosen values are coordinates on
        `(setting, episodes)`.
    """
    check_switches(maximise=maximise)
    array = select_variable(results, variable)
    scores = array.values
    maximise = higher_is_better(array) if maximise is None else maximise
    if scores.shape[-1] < 2:
        raise StudyError("Choosing on some replicates and scoring on others takes at least two.")
    kept = ["learner", *world_keys(results)]
    chosen = _each_at_best(results, scores, maximise)
    sizes = np.arange(chosen.shape[1])
    firsts = chosen[:, 0]  # any of a group's settings has its learner and its world
    held_out = results.isel(replicate=slice(1, None, 2))
    variables = {str(name): select_variable(held_out, str(name)) for name in results.data_vars}
    table = settings_table(results)
    return xr.Dataset(
        {name: (v.dims, v.values[chosen, sizes], v.attrs) for name, v in variables.items()},
        coords={
            "setting": np.arange(len(chosen)),
            "episodes": np.atleast_1d(results["episodes"].values),
            "replicate": held_out["replicate"].values,
            **{k: ("setting", table[k].to_numpy()[firsts], results[k].attrs) for k in kept},
            **{
                k: (("setting", "episodes"), table[k].to_numpy()[chosen], results[k].attrs)
                for k in tuned_keys(results)
            },
        },
        attrs=results.attrs,
    )


def short_sweeps(results: xr.Dataset, variable: str | None = None) -> str:
    """A note on the sweeps whose best value is at one end, and clearly beats its neighbour.

    A better value may then lie beyond. Clearly means by two standard errors of the paired
    difference. An end at 0 is left alone, since most settings stop there.
    """
    array, table = select_variable(results, variable), settings_table(results)
    if not (keys := tuned_keys(results)) or array.sizes["replicate"] < 2:
        return ""
    loss = array.values * np.float32(-1 if higher_is_better(array) else 1)
    is_chosen = np.zeros(loss.shape[:2], bool)
    is_chosen[_each_at_best(results, loss), np.arange(loss.shape[1])] = True
    found: dict[tuple[str, str, str], float] = {}
    for key in keys:
        values = pd.to_numeric(table[key], errors="coerce").to_numpy(float)
        for line in row_groups(table, [name for name in table if name != key]):
            if len(line) < 3 or np.isnan(values[line]).any():  # of two values, each is an end
                continue
            line = line[np.argsort(values[line])]
            for side, (end, neighbour) in ("below", line[:2]), ("above", line[:-3:-1]):
                best = is_chosen[end]
                if values[end] != 0 and _clearly_less(loss[end, best], loss[neighbour, best]):
                    found[table["learner"].iloc[end], key, side] = values[end]
    said = [f"{key} {side} {plain_value(x)} for {name!r}" for (name, key, side), x in found.items()]
    opening = "At some sizes the best value is at the end of its sweep, so a better one may lie"
    return f"{opening} beyond it. Try {'; '.join(said)}." if said else ""


def _clearly_less(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the mean is, at any size of two paired `[size, replicate]` tables."""
    with np.errstate(invalid="ignore"):
        lead = second.astype(np.float64) - first
        error = lead.std(-1, ddof=1) / np.sqrt(lead.shape[-1])
        rounding = TOLERANCE[first.dtype] * np.abs(second).max(-1)
        return bool((lead.mean(-1) > 2 * error + rounding).any())


def paired_differences(
    results: xr.Dataset,
    baseline: str | None = None,
    variable: str | None = None,
    *,
    level: float = 0.95,
    drop_failed: bool = False,
) -> pd.DataFrame:
    """A summary of each other learner minus `baseline` (by default the first), per replicate.

    A setting is paired with the baseline's setting that has the same swept values. If there is
    none, its rows have NaN statistics and 0 `replicates`. Where learners sweep different things,
    compare them at their best: `paired_differences(at_best(results))`.

    Args:
        results: A study's results.
        baseline: The label of the learner to subtract.
        variable: The variable; by default the headline.
        level: The confidence of the interval.
        drop_failed: Leave NaN replicates out. Otherwise they make the statistics NaN.

    Returns:
        The table that `summarise` gives of the differences, with a column `baseline`.
    """
    check_switches(drop_failed=drop_failed)
    array, table = select_variable(results, variable), settings_table(results)
    labels = list(dict.fromkeys(table["learner"]))
    baseline = labels[0] if baseline is None else baseline
    if baseline not in labels:
        raise StudyError(f"No learner is labelled {baseline!r}. {nearest(baseline, labels)}")
    is_base = (table["learner"] == baseline).to_numpy()
    shared = [key for key in table if table.loc[is_base, key].nunique(dropna=False) > 1]
    partners = np.full(len(table), -1)
    for group in row_groups(table, shared):
        if is_base[group].any():
            partners[group] = group[is_base[group]][0]
    others, bases = np.flatnonzero(~is_base), partners[~is_base]
    if (bases < 0).all():
        raise StudyError(
            f"No other learner has the swept values of {baseline!r}. "
            "Compare learners at their best, or choose another baseline."
        )
    with np.errstate(invalid="ignore"):
        gaps = array.values[others].astype(np.float64) - array.values[bases]
    gaps[bases < 0] = np.nan
    name = f"{array.attrs.get('long_name', array.name)} minus that of {baseline}"
    difference = array.isel(setting=others).copy(data=gaps).assign_attrs(long_name=name)
    summary = summarise(
        difference.to_dataset(), str(array.name), level=level, drop_failed=drop_failed
    )
    summary.loc[np.repeat(bases < 0, gaps.shape[1]), ["replicates", "failed"]] = 0
    summary.insert(summary.columns.get_loc("mean"), "baseline", baseline)
    return summary
