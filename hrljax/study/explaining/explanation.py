"""`explain`: from a study's results to a comparison for each of its worlds.

The verdict needs only the results. Where the bias arises needs the problem, and what the data are
worth needs a control run. Where one of those is out of reach, a note says so and the rest stands.
"""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from hrljax.arguments import check_switches
from hrljax.envs import Grid
from hrljax.reporting.text import counted, plain_value
from hrljax.study.errors import StudyError
from hrljax.study.explaining import wording
from hrljax.study.explaining.control import control_study, data_gains
from hrljax.study.explaining.problems import Problem, WrongMap, prepared, rebuild, recorded_bias
from hrljax.study.report import verdict
from hrljax.study.report.compare import short_sweeps
from hrljax.study.report.statistics import few_replicates_caution
from hrljax.study.report.tables import Report
from hrljax.study.report.verdict import LOSSES, Contest, Pairing
from hrljax.study.spec.schema import Study, locate
from hrljax.study.spec.sweeps import Variant
from hrljax.study.store.manifest import MANIFEST, Manifest
from hrljax.study.store.results import load_results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_QUANTITIES = (
    "flat_optimum",
    "options_optimum",
    "behaviour_value",
    "decisions",
    "flat_decisions",
    "decision_cells",
    "flat_decision_cells",
    "option_concentrability",
    "flat_concentrability",
)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Learning with options against flat learning, in one world of a study.

    Attributes:
        world: The swept values of its environment, options and behaviour.
        verdict: Who wins at each size, in one sentence.
        bias: The flat optimum less the options' optimum. For random problems it is their mean.
        crossover: The episodes at which flat learning overtakes, or None if that was not seen.
        crossover_interval: The last size at which options win, and the next at which they lose.
        predicted_crossover: Where the papers' rates meet. It is 0 if they never favour options,
            infinite if they always do, and None if it is not known.
        sizes: A row for each size, with the `winner`, the `gain` of options and its interval, each
            side's loss and setting, and offline the coverage and the `data_gain`.
        bias_terms: A row for each state and option that has a part of the bias, largest first. The
            column `bias` sums to the whole. None if the problem could not be built again.
        quantities: The optima, the decisions and the concentrabilities that are known, by name.
        replicates: How many pairs were scored.
    """

    world: dict[str, Any]
    verdict: str
    bias: float
    crossover: float | None
    crossover_interval: tuple[int, int] | None
    predicted_crossover: float | None
    sizes: pd.DataFrame
    bias_terms: pd.DataFrame | None
    quantities: dict[str, float]
    replicates: int
    _problem: Problem | None


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `explain` found. Printing it gives the text of `hrljax explain`.

    Attributes:
        kind: That of the study.
        title: The study's title.
        verdict: The answer for the whole study, in one sentence.
        comparisons: One for each world.
        notes: How the comparison was made, and what is missing from it.
    """

    kind: str
    title: str
    verdict: str
    comparisons: list[Comparison]
    notes: list[str]

    def __repr__(self) -> str:
        return wording.text(self)

    def to_dict(self) -> dict[str, Any]:
        """All of it as JSON would hold it. A number that is not finite becomes None."""
        return _plain(self)

    def figure(self) -> "Figure":
        """A row of panels for each world. `pyplot` does not manage it: save it with `savefig`."""
        from hrljax.study.explaining.figure import draw

        return draw(self)


def explain(
    source: str | Path | xr.Dataset,
    *,
    study: str | Path | Study | None = None,
    learner: str | None = None,
    baseline: str | None = None,
    grid: Grid | str | None = None,
    control: bool = True,
    drop_failed: bool = False,
) -> Explanation:
    """Say whether options help in a study, and why. It writes nothing.

    Args:
        source: A study's folder, finished or not, its `results.nc`, or its results.
        study: The study's file, or the `Study`. Only its folder is used, to find your own code and
            data files. Without it none of that code runs, and the parts that need it are left out.
        learner: The label of the learner with options. By default the best of them at each size.
        baseline: The same for the flat learner.
        grid: The map, or its text, for a grid world that your own code makes.
        control: Whether to run the flat learners again, on up to 64 replicates of data that were
            collected without options. Only offline studies have that control.
        drop_failed: Leave out the replicates in which either side gave NaN.

    Returns:
        The verdict, and a comparison for each world.

    Raises:
        StudyError: If the study lacks a learner with options or one without, saying what to add.
    """
    check_switches(control=control, drop_failed=drop_failed)
    if not isinstance(grid, Grid | str | None):
        raise StudyError(f"`grid=` takes a Grid or the text of a map, not {type(grid).__name__}.")
    results = source if isinstance(source, xr.Dataset) else load_results(source)
    contest = Contest.of(results, learner, baseline)
    pairing = verdict.pair_up(contest.loss, contest.sides)
    tables = contest.gains(pairing, drop_failed)
    notes, count = _method_notes(contest, pairing, tables, drop_failed), len(tables)

    files = _folder_of(study), _digests(source)
    problems: list[Any] = [None] * count
    if learned := verdict.learns_options(contest.learner(contest.sides[0][0][0])):
        notes.append(
            "Two-phase learning makes new options in every run. The bias is their mean at the "
            "largest size and its best setting, and has neither a place on the map nor a predicted "
            "crossover."
        )
    else:
        try:
            own = prepared(contest.study.model_copy(update={"learner": []}), *files)
            problems = rebuild(contest, own, grid)
        except WrongMap:
            raise
        except StudyError as error:
            notes.append(f"The prediction, and where the bias arises, are left out: {error}")
    controls: list[Any] = [None] * count
    logs_options = any(table.get("flat") is not True for table in contest.study.behaviour or [{}])
    has_options = any(problem and not problem.facts["primitive"] for problem in problems)
    if not logs_options:
        notes.append("The behaviour is flat, so no part of the gain comes from options' data.")
    elif control and has_options and not contest.online:
        try:
            controls = data_gains(contest, prepared(control_study(contest), *files), drop_failed)
        except StudyError as error:
            notes.append(f"The control on data collected without options is left out: {error}")

    worlds, rounding = contest.world_table(), contest.rounding(pairing)
    losses, comparisons = _losses(contest, pairing, drop_failed), []
    for index, table in enumerate(tables):
        swept = zip(worlds.columns, worlds.to_numpy(object)[index], strict=True)
        world = {key: value for key, value in swept if not pd.isna(value) and value != ""}
        for side, name in enumerate(("options", "flat")):
            table[f"{name}_setting"] = [
                _setting(contest.learner(at)) for at in pairing.chosen[index, side]
            ]
        table = table.assign(**{name: loss[index] for name, loss in losses.items()})
        if problems[index]:
            bias = problems[index].terms.sum()
        elif learned:  # each setting learns other options
            bias = pd.Series(pairing.pick(contest.values("bias"))[index, 0, -1]).mean()
        else:
            bias = pd.Series(recorded_bias(contest, index)).mean()
            bias = 0 if not contest.online and abs(bias) <= rounding[index, -1] else bias
        parts = problems[index], controls[index], _scored(contest, pairing), contest.online
        comparisons.append(_comparison(world, float(bias), table, *parts))
    return Explanation(
        contest.study.kind, contest.study.title, verdict.sentence(tables), comparisons, notes
    )


def _scored(contest: Contest, pairing: Pairing) -> int:
    return len(range(contest.loss.shape[-1])[pairing.scored])


def _comparison(
    world: dict[str, Any],
    bias: float,
    table: pd.DataFrame,
    problem: Problem | None,
    control: pd.DataFrame | None,
    replicates: int,
    online: bool,
) -> Comparison:
    facts = problem.facts if problem else {}
    table = table.assign(**{k: facts[k] for k in ("options_unseen", "flat_unseen") if k in facts})
    if control is not None:
        names = "winner", "gain", "low", "high"
        table = table.assign(**{f"data_{name}": control[name] for name in names})
        table.attrs["control_replicates"] = control.attrs["replicates"]
    crossover, interval = verdict.measured_crossover(table, online) or (None, None)
    return Comparison(
        world=world,
        verdict=verdict.sentence([table]),
        bias=bias,
        crossover=crossover,
        crossover_interval=interval,
        predicted_crossover=float(facts["predicted_crossover"]) if problem else None,
        sizes=table,
        bias_terms=_terms_table(problem) if problem else None,
        quantities={name: float(facts[name]) for name in _QUANTITIES if name in facts},
        replicates=replicates,
        _problem=problem,
    )


def _losses(contest: Contest, pairing: Pairing, drop_failed: bool) -> dict[str, np.ndarray]:
    """`[world, size]` means. The options' loss is their `bias_loss` plus their `learning_loss`."""
    options, flat = pairing.pick(contest.loss).swapaxes(0, 1)
    bias = options - pairing.pick(contest.values(LOSSES[contest.study.kind][1]))[:, 0]
    if "bias_regret" in contest.results:  # two-phase learning has no options to be measured from
        learned = pairing.pick(contest.values("bias_regret"))[:, 0]
        bias = np.where(np.isnan(learned), bias, learned)
    kept = ~np.isnan(options + flat) | (not drop_failed)
    parts = {"options_loss": options, "bias_loss": bias, "learning_loss": options - bias}
    with np.errstate(invalid="ignore"):
        return {
            name: np.where(kept, loss, 0).sum(-1) / kept.sum(-1)
            for name, loss in (parts | {"flat_loss": flat}).items()
        }


def _terms_table(problem: Problem) -> pd.DataFrame:
    states, options = np.nonzero(problem.terms)
    columns: dict[str, Any] = {"state": states}
    if problem.grid is not None:
        columns["row"], columns["column"] = problem.grid.cells[states].T
    table = pd.DataFrame(columns | {"option": options, "bias": problem.terms[states, options]})
    return table.sort_values("bias", ascending=False, kind="stable", ignore_index=True)


def _setting(variant: Variant) -> str:
    swept = (f"{'.'.join(path)} = {plain_value(value)}" for path, value in variant.swept.items())
    return ", ".join([variant.label, *swept])


def _method_notes(
    contest: Contest, pairing: Pairing, tables: list[pd.DataFrame], drop_failed: bool
) -> list[str]:
    total = contest.loss.shape[-1]
    scored = _scored(contest, pairing)
    method = f"Differences are paired over {counted(total, 'replicate')}."
    if scored < total:
        method = (
            f"Each side's best setting for each size was chosen on {total - scored:,} of the "
            f"replicates and scored on the other {scored:,}, so the choice does not flatter it."
        )
    elif total == 1 and max(map(len, contest.sides[0])) > 1:
        method = "The one replicate both chose the settings and scored them, which flatters them."
    notes = [f"{method} Intervals are 95%, for each size on its own."]
    if failed := max(table["failed"].max() for table in tables):
        fate = "They are left out." if drop_failed else "`drop_failed=True` leaves them out."
        notes.append(f"Up to {failed:,} of the scored replicates gave NaN at a size. {fate}")
    options, flat = ({contest.learner(at).table["name"] for at in s} for s in contest.sides[0])
    if options != flat and "two_phase" not in options:
        notes.append(
            f"The sides use different algorithms ({', '.join(sorted(options))} against "
            f"{', '.join(sorted(flat))}), so the gain is not that of options alone. Pick a pair "
            "with `learner=` and `baseline=`, or give each learner a flat twin."
        )
    if "action_pevio" in options:
        notes.append(
            "action_pevio learns from actions. Corollary 1, C1 and the options' unseen decisions "
            "are about learning from the options that were logged, so they do not describe it."
        )
    playing = np.concatenate([side for sides in contest.sides for side in sides])
    notes.append(short_sweeps(contest.results.isel(setting=playing), LOSSES[contest.study.kind][0]))
    notes += [Report(contest.results).shortfall(), few_replicates_caution(scored)]
    return list(filter(None, notes))


def _folder_of(study: str | Path | Study | None) -> Path | None:
    if isinstance(study, Study):
        return study.folder
    return None if study is None else locate(study).resolve().parent


def _digests(source: str | Path | xr.Dataset) -> dict[str, str] | None:
    if isinstance(source, xr.Dataset) or not Path(source, MANIFEST).is_file():
        return None
    return Manifest.read(Path(source)).files


def _plain(value: Any) -> Any:
    if isinstance(value, Explanation | Comparison):
        value = {f.name: getattr(value, f.name) for f in fields(value) if f.name[0] != "_"}
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
