"""Noticing that a model or a data set is no longer the one that a task was imported from."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from pgdl.data.snapshots import Snapshot
from pgdl.data.sources import Source
from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.formats.manifest import Link, Manifest
from pgdl.importers.files import INITIAL_WEIGHTS, ModelFiles
from pgdl.running import digests
from pgdl.running.cache import Cache


def of_model(path: Path) -> str:
    """Initial weights may be added later. Of a folder that only a loader reads, every file counts."""
    files = ModelFiles.at(path)
    files = files if files.recognized else ModelFiles.for_loader(path)
    return _of_files([file for file in files.existing() if file.name != INITIAL_WEIGHTS])


def of_data(source: Source) -> str:
    """The folders that hold the files count too, since they may be the classes."""
    folders = [file.parent.name for file in source.files]
    return digests.of_value([_of_files(source.files), folders if len(set(folders)) > 1 else None])


def require_unchanged_models(task: Path, manifest: Manifest) -> None:
    faults = [_fault(task, model.link, of_model) for model in manifest.models.values()]
    _refuse(task, [fault for fault in faults if fault])


def unchanged_data(task: Path, link: Link, open_source: Callable[[Path], Source]) -> Source:
    opened = functools.cache(open_source)
    if fault := _fault(task, link, lambda path: of_data(opened(path))):
        _refuse(task, [fault])
    return opened(link.follow(task))


def _of_files(files: Sequence[Path]) -> str:
    return Snapshot.of(files).digest(Cache(enabled=True).remembered)


def _fault(task: Path, link: Link, fingerprint: Callable[[Path], str]) -> str | None:
    if not (path := link.follow(task)).exists():
        return f"{path} is gone"
    return None if fingerprint(path) == link.fingerprint else f"{path} has changed"


def _refuse(task: Path, faults: Sequence[str]) -> None:
    if faults:
        raise InputError(
            f"{task}: since this task was imported, {a_few(faults, 3)}. Restore "
            f"{'it' if len(faults) == 1 else 'them'}, or run `pgdl tasks import` again."
        )
