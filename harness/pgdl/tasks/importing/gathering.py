"""The models and the data of a task that is being imported: where each lies, or will lie in the task."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgdl.data.finding import KERAS_DATASETS
from pgdl.data.options import DataOptions
from pgdl.data.sources import DataLike, Source, behind_task, find_source
from pgdl.errors import InputError
from pgdl.formats.locations import locate
from pgdl.formats.manifest import Link, NamedDataset
from pgdl.importers.files import ModelFiles, find_models
from pgdl.importers.live import Models, by_name, one_model
from pgdl.tasks import fingerprints
from pgdl.tasks.importing import keras_tuner
from pgdl.tasks.importing.storing import store_data
from pgdl.tasks.predictions import folder_name

STORED = "stored"  # in a task, the folder of what had no files of its own


@dataclass(frozen=True)
class GivenModels:
    paths: dict[str, Path]
    live: dict[str, Any]
    tuner: Path | None  # the KerasTuner folder among them
    unnamed: bool  # they are live models in a list


@dataclass(frozen=True)
class PlacedData:
    location: Path | str  # a path, or the name of one of Keras's data sets
    source: Source


@dataclass(frozen=True)
class Staging:
    """A scratch folder, whose `STORED` folder will become the task's."""

    folder: Path
    task: Path

    def stem(self, number: int, name: str) -> Path:
        return self.folder / STORED / f"{number}-{folder_name(name).replace('.', '_')}"

    def files(self) -> dict[str, Path]:
        found = sorted(file for file in (self.folder / STORED).rglob("*") if file.is_file())
        return {file.relative_to(self.folder).as_posix(): file for file in found}

    def link(self, path: Path, fingerprint: Callable[[], str] = str) -> Link:
        if path.is_relative_to(self.folder):
            return Link(path.relative_to(self.folder).as_posix(), None, fingerprint())
        if path.resolve().is_relative_to(self.task.resolve() / STORED):
            raise InputError(f"{path}: belongs to the task that this import would replace. Choose another --out.")
        return Link.to(path, self.task, fingerprint())

    def link_to_data(self, data: PlacedData) -> Link | NamedDataset:
        if isinstance(data.location, str):
            return NamedDataset(data.location)
        return self.link(data.location, lambda: fingerprints.of_data(data.source))


def gather_models(models: Models, *, loader: bool) -> GivenModels:
    listed = by_name(models)
    live = {name: model for name, model in listed.items() if not isinstance(model, str | Path)}
    stored = {name: model for name, model in listed.items() if name not in live}
    if isinstance(models, Mapping) and listed:
        return GivenModels({name: one_model(path, loader=loader) for name, path in stored.items()}, live, None, False)
    if live and stored:
        raise InputError(
            "the models are a mix of paths and live ones. Give them in a dict, by the names of their runs."
        )
    if live:
        return GivenModels({}, live, None, True)
    trials = {location: keras_tuner.trials_in(locate(location)) for location in stored.values()}
    others = [location for location, found in trials.items() if not found]
    paths = _shortened(find_models(others, loader=loader)) if others or not trials else {}
    every_trial = [trial for found in trials.values() for trial in found]
    if len(projects := {trial.absolute().parent for trial in every_trial}) > 1:
        raise InputError(f"{min(projects)} and {max(projects)} are two of KerasTuner's projects. Import each alone.")
    paths |= {trial.name: model for trial in every_trial if (model := _model_in(trial))}
    if not paths:
        raise InputError(f"{min(projects)}: none of its trials has saved weights. Run the search again.")
    return GivenModels(paths, {}, min(projects, default=None), False)


def place_data(
    train: DataLike, test: DataLike, options: DataOptions, staging: Staging
) -> tuple[PlacedData, PlacedData | None]:
    """Data that has no files gets some. The sources are read as the finished task will read them."""
    given_train = find_source(train, "train", options)
    given_test = None if test is None else find_source(test, "test", like=given_train)
    train_at, test_at = _location(train, "train", staging), _location(test, "test", staging)
    options = given_train.options
    if train_at is None:
        stored = store_data(given_train, staging.folder / STORED / "train")
        train_at, options, test_at = stored.path, stored.options, None  # the test set's columns may not be read alike
    placed_train = PlacedData(train_at, find_source(train_at, "train", options))
    if given_test is None:
        return placed_train, None
    if test_at is None:
        test_at = store_data(given_test, staging.folder / STORED / "test").path
    placed_test = PlacedData(test_at, find_source(test_at, "test", like=placed_train.source))
    if _are_one(placed_train.source, placed_test.source):
        raise InputError(f"{given_test.name}: is the training data, so every gap would be zero. Give the test set.")
    return placed_train, placed_test


def _are_one(train: Source, test: Source) -> bool:
    same_part = train.contents.found.variant == test.contents.found.variant
    return same_part and fingerprints.of_data(train) == fingerprints.of_data(test)


def _location(data: DataLike, split: Any, staging: Staging) -> Path | str | None:
    if not isinstance(data, str | Path):
        return None
    location = behind_task(data, split, DataOptions())[0]
    if not (path := locate(location)).exists() and (name := str(location).lower().replace("-", "_")) in KERAS_DATASETS:
        return name
    if path.resolve() in staging.task.resolve().parents:
        raise InputError(
            f"{staging.task}: lies in the data's folder {data}, and would change it. Choose another --out."
        )
    return path


def _model_in(trial: Path) -> Path | None:
    """A whole model that the user saved there; or the weights, which a loader or a hypermodel must build."""
    whole = [path for path in sorted(trial.iterdir()) if path.is_file() and ModelFiles.at(path).recognized]
    if len(whole) == 1:
        return whole[0]
    return trial if any(trial.glob("checkpoint*")) or whole else None


def _shortened(paths: dict[str, Path]) -> dict[str, Path]:
    """Models whose files share a name are called by their paths, less the folder that holds them all."""
    long = [name for name, path in paths.items() if name == str(path) and path.parent != Path()]
    if len(long) < 2:
        return paths
    home = _common_folder(paths[name] for name in long)
    short = {os.path.relpath(path, home) if name in long else name: path for name, path in paths.items()}
    return short if len(short) == len(paths) else paths


def _common_folder(paths: Iterable[Path]) -> str:
    return os.path.commonpath([path.absolute().parent for path in paths])
