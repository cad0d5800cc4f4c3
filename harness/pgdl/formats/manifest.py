"""`pgdl-task.json`: where the models and the data of an imported task lie, and how they are to be read."""

import json
import os
import shlex
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from pgdl.errors import InputError
from pgdl.formats.documents import read_json

MANIFEST_FILE = "pgdl-task.json"
VERSION = 1


@dataclass(frozen=True)
class Link:
    """To a file or folder. It holds if the task is moved together with it, and if the task is moved alone."""

    path: str  # from the task's folder
    absolute: str | None = None  # None for what the task holds itself
    fingerprint: str = ""  # of the contents

    @classmethod
    def to(cls, target: Path, task: Path, fingerprint: str = "") -> "Link":
        # A link to a file keeps its own name, which may be all that tells the file's format.
        target = target.resolve() if target.is_dir() else target.parent.resolve() / target.name
        return cls(Path(os.path.relpath(target, task.resolve())).as_posix(), str(target), fingerprint)

    def follow(self, task: Path) -> Path:
        beside = Path(os.path.normpath(task.resolve() / self.path))
        stayed = self.absolute and not beside.exists() and Path(self.absolute).exists()
        return Path(self.absolute or "") if stayed else beside


@dataclass(frozen=True)
class NamedDataset:
    """One of Keras's."""

    name: str

    def follow(self, task: Path) -> str:
        return self.name


@dataclass(frozen=True)
class ListedModel:
    link: Link
    scaling: dict[str, Any] | None = None  # the fields of a `Scaling`; None for the data as it is read


@dataclass(frozen=True)
class Manifest:
    models: dict[str, ListedModel]
    train: Link | NamedDataset
    test: Link | NamedDataset | None = None
    reading: dict[str, Any] = field(default_factory=dict)  # the keywords of `load_data`
    table: Link | None = None  # never read again, but it holds the answers
    loader: Link | None = None  # only for messages: a task never runs code
    loader_function: str | None = None
    unusable: dict[str, str] = field(default_factory=dict)  # why each model that has a run was left out
    version: Literal[1] = 1

    def text(self) -> str:
        return json.dumps({"version": VERSION} | asdict(self), indent=1, ensure_ascii=False) + "\n"

    def model_paths(self, task: Path) -> dict[str, Path]:
        return {name: model.link.follow(task) for name, model in self.models.items()}

    def loader_hint(self, task: Path) -> str | None:
        """What to pass as --loader, if the models were imported with one."""
        file = self.loader.follow(task) if self.loader else "FILE.py"
        return shlex.quote(f"{file}:{self.loader_function}") if self.loader_function else None

    def linked_paths(self, task: Path) -> list[Path]:
        others = [link.follow(task) for link in (self.train, self.test, self.table) if isinstance(link, Link)]
        return [*self.model_paths(task).values(), *others]


def read_manifest(task: Path) -> Manifest | None:
    """None for anything but the folder of an imported task."""
    if not os.path.isfile(path := task / MANIFEST_FILE):  # noqa: PTH113 (this raises nothing, whatever the path)
        return None
    from pgdl.formats.schema import validate

    document = read_json(path)
    if isinstance(document, dict) and document.get("version") != VERSION:
        raise InputError(
            f"{path}: is of version {document.get('version')}, and this pgdl reads version {VERSION}. Upgrade pgdl, "
            "or import the task again."
        )
    return validate(Manifest, document, path)
