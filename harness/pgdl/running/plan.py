"""From entries and groups of models to jobs, each with a key that stands for all that decides its result."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pgdl.backends.startup import chosen_backend
from pgdl.data.scaling import AS_GIVEN, Scaling
from pgdl.data.snapshots import Snapshot
from pgdl.data.sources import Source
from pgdl.errors import InputError
from pgdl.importers.files import CONFIG, ModelFiles
from pgdl.running import digests
from pgdl.running.cache import Cache
from pgdl.running.entries import Entry
from pgdl.running.loading import SentLoader


@dataclass(frozen=True, eq=False)
class ModelGroup:
    """Models, by name, that were trained on the same data."""

    name: str
    models: Mapping[str, Path]
    train: Source
    unlabelled: Callable[[], Source] | None = None  # called only for an entry that wants such inputs
    scalings: Mapping[str, Scaling] = field(default_factory=dict)  # of the data, for models that take another
    without_loader: str | None = None  # what to say if no loader is given, where the models need one
    backend: str | None = None  # for those of its models that can run on any; by default the user's choice


@dataclass(frozen=True)
class PlannedModel:
    """A model's files as they were when the jobs were planned."""

    name: str
    path: Path
    stamp: str = ""
    digest: str = ""
    size: int = 0  # of its largest file, in bytes
    architecture: str = ""  # the same for models that can share a trace, where that is cheap to tell
    backend: str | None = None  # where it has no choice
    importer: str = ""  # stands for the plugin that reads it
    loader: SentLoader | None = None

    def is_unchanged(self) -> bool:
        try:
            return Snapshot.of(_files_of(self.path, self.loader).existing()).stamp == self.stamp
        except (InputError, OSError):
            return False


@dataclass(frozen=True)
class PlannedData:
    """A source's files as they were when it was first used."""

    source: Source
    stamp: str
    digest: str

    def is_unchanged(self) -> bool:
        try:
            return self.source.stamp() == self.stamp
        except (InputError, OSError):
            return False


@dataclass(frozen=True, eq=False)
class Job:
    """One entry on one model."""

    entry: Entry
    group: str
    model: PlannedModel
    train: PlannedData
    unlabelled: PlannedData | None
    seed: int
    backend: str
    provenance: dict[str, Any]
    key: str

    @property
    def data(self) -> list[PlannedData]:
        return [self.train, self.unlabelled] if self.unlabelled else [self.train]

    def is_unchanged(self) -> bool:
        """Whether the key still describes the files. If not, we cannot tell which version a worker read."""
        return self.entry.is_unchanged() and self.model.is_unchanged() and all(d.is_unchanged() for d in self.data)


class Planner:
    def __init__(self, cache: Cache, *, confined: bool, loader: SentLoader | None = None) -> None:
        self._cache, self._confined, self._loader = cache, confined, loader
        self._harness, self._libraries = digests.of_harness(), digests.of_libraries()
        self._data = functools.cache(self._look_at_data)
        self._unlabelled = functools.cache(_unlabelled_source)
        self._scaled = functools.cache(Source.scaled)

    def jobs(self, groups: Sequence[ModelGroup], entries: Iterable[Entry], seed: int) -> list[Job]:
        """One for each entry, group and model, in that order."""
        for group in groups:
            if group.without_loader and not self._loader:
                raise InputError(group.without_loader)
        models = {group: [self._look_at_model(*named) for named in group.models.items()] for group in groups}
        return [
            self._job(entry, group, model, seed) for entry in entries for group in groups for model in models[group]
        ]

    def description_key(self, entry: Entry) -> str:
        return digests.of_value(["describe", entry.source, entry.settings, self._harness, self._libraries])

    def _job(self, entry: Entry, group: ModelGroup, model: PlannedModel, seed: int) -> Job:
        scaling = group.scalings.get(model.name, AS_GIVEN)
        train = self._data(self._scaled(group.train, scaling))
        unlabelled = self._data(self._scaled(self._unlabelled(group), scaling)) if entry.unlabelled else None
        backend = "tensorflow" if entry.kind == "kit" else model.backend or group.backend or chosen_backend()
        provenance = {
            "seed": seed,
            "harness": self._harness,
            "measure": entry.name,
            "source": entry.source,
            "parameters": entry.parameters,
            "data": digests.of_value([data.digest for data in (train, unlabelled) if data]),
            "versions": digests.versions(backend),
            "backend": backend,
            "confined": self._confined,
            "model": model.digest,
        }
        # Code that is not ours may import any library, and a parameter's repr may abbreviate it.
        foreign = None if entry.built_in else [self._libraries, entry.settings]
        loader = model.loader and [model.loader.digest, self._libraries, model.path]  # it may go by a file's name
        key = digests.of_value([provenance, model.importer, foreign, loader])
        return Job(entry, group.name, model, train, unlabelled, seed, backend, provenance, key)

    def _look_at_data(self, source: Source) -> PlannedData:
        stamp = source.stamp()  # first, so that a change while the files are hashed shows later
        return PlannedData(source, stamp, source.digest(self._cache.remembered))

    def _look_at_model(self, name: str, path: Path) -> PlannedModel:
        path = path.absolute()
        try:
            model_files = _files_of(path, self._loader)
            files = model_files.existing()
            snapshot = Snapshot.of(files)
            names = [str(file.relative_to(path)) if path.is_dir() else file.suffix for file in files]
            return PlannedModel(
                name,
                path,
                snapshot.stamp,
                digest=digests.of_value([names, snapshot.digest(self._cache.remembered)]),
                size=max((file.stat().st_size for file in files), default=0),
                architecture=digests.of_file(path / CONFIG) if path / CONFIG in files else "",
                backend=model_files.backend,
                importer=model_files.importer,
                loader=self._loader,
            )
        except (InputError, OSError):  # the worker will say what is wrong with it
            return PlannedModel(name, path, digest=str(path), loader=self._loader)


def _files_of(path: Path, loader: SentLoader | None) -> ModelFiles:
    return ModelFiles.for_loader(path) if loader else ModelFiles.at(path)


def _unlabelled_source(group: ModelGroup) -> Source:
    if group.unlabelled is None:
        raise InputError("a measure wants unlabelled inputs. Give them with --unlabelled.")
    return group.unlabelled()
