"""`pgdl.rank`: models in order of predicted generalization, with no test labels."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from pgdl.data.description import Description
from pgdl.data.options import DataOptions, Reading
from pgdl.data.scaling import AS_GIVEN, Scaling
from pgdl.data.sources import DataLike, Source, find_source
from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.formats.manifest import read_manifest
from pgdl.importers.live import Models, by_name, gathering
from pgdl.report import files
from pgdl.running.entries import Entry
from pgdl.running.options import Options, Running
from pgdl.running.plan import ModelGroup
from pgdl.running.runner import Runner
from pgdl.running.specs import Specs
from pgdl.scoring.ranking import ranking_quality
from pgdl.tasks.reference import load_reference
from pgdl.tasks.task import open_task, reference_file
from pgdl.workflows.fitness import AS_DECLARED, Fitness, assess, require_alike
from pgdl.workflows.judging import provenance
from pgdl.workflows.ranking_rows import Evidence, make_ranking, with_mean_estimates

DEFAULT_MEASURE = "synthetic-holdout:predict=error"
DEFAULT_WITH_UNLABELLED = "unlabelled-error:predict=error"
_SEED_STEP = 1_000_003  # so that rankings under the seeds 0 and 1 share no repeat


class _RankKeywords(Reading, Running, total=False):
    pass


def rank(
    models: Models,
    train: DataLike = None,
    measures: Specs | None = None,
    *,
    unlabelled: DataLike = None,
    repeats: int = 3,
    out: str | Path | None = None,
    **keywords: Unpack[_RankKeywords],
) -> pd.DataFrame:
    """Order models, best first. Those that do not fit the data come after the others, and those that fail last.

    `models` are paths, live Keras or PyTorch models, or a dict of either by name.
    `train` and `unlabelled` are whatever `load_data` takes, and its keywords apply to both. The default measure is
    `synthetic-holdout:predict=error`, or with `unlabelled` inputs `unlabelled-error:predict=error`. Both fill the
    columns `error`, `error_low` and `error_high`, or say in `doubt` why they cannot. `repeats` seeds show which
    neighbours are tied. Such estimates are the mean over them, and other values are those of the given seed.
    """
    if isinstance(models, Iterator):  # as from `Path.glob`; they are gone through twice
        models = list(models)
    with gathering(models, keywords.get("loader")) as gathered:
        keywords["loader"] = gathered.loader
        return _rank(gathered.paths, _imported_task(models), train, measures, unlabelled, repeats, out, keywords)


def _rank(
    paths: dict[str, Path],
    imported: Path | None,
    train: DataLike,
    measures: Specs | None,
    unlabelled: DataLike,
    repeats: int,
    out: str | Path | None,
    keywords: _RankKeywords,
) -> pd.DataFrame:
    running: Any = {key: value for key, value in keywords.items() if key not in Reading.__annotations__}
    reading: Any = {key: value for key, value in keywords.items() if key not in running}
    options, folder = Options(**running), files.reserve_report(out, "ranking")
    home = imported or _common_folder(paths.values())
    if train is None and not imported and not (home and (home / "dataset_1").is_dir()):
        raise InputError("the models are not those of one task. Give their training data with --train.")
    if repeats < 1:
        raise InputError(f"repeats is {repeats}. Give 1 or more.")
    reference = load_reference(home) if home and reference_file(home) else None
    source = find_source(home if train is None else train, "train", DataOptions.of(reading))
    extra = None if unlabelled is None else find_source(unlabelled, "test", like=source)
    seeds = [(options.seed + repeat * _SEED_STEP) % 2**31 for repeat in range(repeats)]

    with Runner(options) as runner:
        entries = runner.entries(measures) if measures else [_default_entry(runner, repeats, unlabelled=bool(extra))]
        if extra:
            require_alike(source.open(), extra.load_inputs(), extra.name)
        # Disagreement joins the measures that a user chose. The default orders better without it.
        everyone = _group(paths, source, extra if measures else None, AS_GIVEN)
        assessed = runner.apply(assess, everyone, "Checking models", scale_given=source.options.scale is not None)
        fitness = {model: found.value for model, found in assessed.items() if found.value}
        groups = _groups_by_scale(paths, fitness, source, extra)
        runs = runner.run_seeds(groups, entries, seeds)

    unusable = {model: str(found.reason) for model, found in assessed.items() if model not in fitness}
    _refuse_bad_files([*unusable.values(), *(result.reason for result in runs[0])], source, extra)
    labels = [entry.label for entry in entries]
    error_estimates = [entry.label for entry in entries if entry.predicts_error]
    evidence = Evidence(paths, fitness, unusable, with_mean_estimates(runs), labels, error_estimates)
    descriptions = [found.data for found in fitness.values()]
    # That of a model which took the data as it was read, if there is one.
    description = min(descriptions, key=lambda one: one.scaling == AS_DECLARED, default=None)
    ranking = make_ranking(evidence, description.scaling if description and source.options.scale else None)
    quality = reference and ranking_quality([row.model for row in ranking.rows if row.rank], reference)
    frame = files.frame_of(
        ranking.rows,
        measures=ranking.measures,
        taus_between_measures=ranking.taus,
        quality=quality,
        data=description,
        notes=_notes(fitness, description),
        **provenance(options, [replace(result, task="training data") for result in runs[0]]),
    )
    if folder:
        truth = quality and quality.test_accuracy
        charts = {"ranking": files.plain_data(ranking.rows), "measures": ranking.measures, "test_accuracy": truth}
        files.write_report(folder, "ranking", frame, charts)
    return frame


def _default_entry(runner: Runner, repeats: int, *, unlabelled: bool) -> Entry:
    """Its estimates are averaged over the seeds, so up to three of them share the stand-ins of one run."""
    label = DEFAULT_WITH_UNLABELLED if unlabelled else DEFAULT_MEASURE
    (entry,) = runner.entries(f"{label},effort={1 / min(repeats, 3)}")
    return replace(entry, label=label)


def _imported_task(models: Models) -> Path | None:
    """Its folder, if `models` name one such task and nothing else. Its sources are checked."""
    (first, *others) = by_name(models).values()
    is_task = not others and isinstance(first, str | Path) and read_manifest(Path(first).expanduser())
    return open_task(first).path if is_task else None


def _common_folder(paths: Iterable[Path]) -> Path | None:
    folders = {path.absolute().parent for path in paths}
    return folders.pop() if len(folders) == 1 else None


def _groups_by_scale(
    paths: Mapping[str, Path], fitness: Mapping[str, Fitness], train: Source, extra: Source | None
) -> list[ModelGroup]:
    by_scaling: dict[Scaling, dict[str, Path]] = {}
    for model, found in fitness.items():
        by_scaling.setdefault(found.scaling, {})[model] = paths[model]
    return [_group(models, train, extra, scaling) for scaling, models in by_scaling.items()]


def _group(models: dict[str, Path], train: Source, extra: Source | None, scaling: Scaling) -> ModelGroup:
    unlabelled = functools.partial(extra.scaled, scaling) if extra else None
    return ModelGroup(str(scaling), models, train.scaled(scaling), unlabelled)


def _refuse_bad_files(reasons: Iterable[str | None], *sources: Source | None) -> None:
    """An image is decoded only when a worker needs it, but one that is damaged is no fault of the model's."""
    if blamed := {reason.partition(": ")[0]: reason for reason in reasons if reason}:
        for file in (file for source in sources if source for file in source.files):
            if reason := blamed.get(str(file.absolute())):
                raise InputError(reason)


def _notes(fitness: Mapping[str, Fitness], description: Description | None) -> list[str]:
    """What was decided for the user, beyond what the description of the data says."""
    notes = []
    if sizes := sorted({found.input_shape for found in fitness.values() if found.resized}):
        listed = a_few("x".join(map(str, shape)) for shape in sizes)
        notes.append(f"Images were resized to each model's input ({listed}), as Keras's loader resizes them.")
    usual = description and description.numbering
    if others := {model: found.data.numbering for model, found in fitness.items() if found.data.numbering != usual}:
        notes.append(f"Classes for {a_few(others)}: {next(iter(others.values()))}.")
    return notes
