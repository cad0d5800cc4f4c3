"""The forms in which Keras saves a model, told apart by their contents and without importing Keras."""

import contextlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from pgdl.formats.documents import MAX_BYTES, children

MODEL_CLASSES = ("Sequential", "Functional", "Model")
CONFIG_MEMBER, WEIGHTS_MEMBER = "config.json", "model.weights.h5"
_SUFFIXES = (".keras", ".h5", ".hdf5")
_INITIAL_WEIGHTS = "weights_init.hdf5"


@dataclass(frozen=True)
class SingleFile:
    """A zip archive or an HDF5 file with a whole model. It may be damaged, which reading it will report."""

    path: Path

    def files(self) -> list[Path]:
        return [self.path]


@dataclass(frozen=True)
class Pair:
    """What `to_json` and `save_weights` write, and what Keras 3 writes with `zipped=False`."""

    architecture: Path
    weights: Path

    def files(self) -> list[Path]:
        return [self.architecture, self.weights]


@dataclass(frozen=True)
class SavedModelFolder:
    """Keras 2's SavedModel. Before TensorFlow 2.5 the architecture was in `saved_model.pb` itself."""

    metadata: Path

    def files(self) -> list[Path]:
        return [self.metadata, *children(self.metadata.parent / "variables")]


Form = SingleFile | Pair | SavedModelFolder


def saved_model_files(path: Path) -> list[Path] | None:
    """The files that make up the Keras model at this file or folder, or None if there is not exactly one."""
    form = form_at(path)
    return form.files() if form else None


def form_at(path: Path) -> Form | None:
    forms = forms_in(path) if path.is_dir() else [_form_of_file(path)]
    return forms[0] if len(forms) == 1 else None


def forms_in(folder: Path) -> list[Form]:
    """The model that the folder is, or else those that it holds directly."""
    if form := _saved_model_folder(folder):
        return [form]
    found = [_saved_model_folder(child) if child.is_dir() else _form_of_file(child) for child in children(folder)]
    return list(dict.fromkeys(form for form in found if form))


def holds_weights_only(path: Path) -> bool:
    with contextlib.suppress(OSError), h5py.File(path, "r", locking=False) as file:
        return "model_config" not in file.attrs
    return False


def architecture_in(path: Path) -> dict[str, Any] | None:
    """The Keras model that a JSON file describes, if it describes one."""
    if path.suffix.lower() != ".json" or not path.is_file() or path.stat().st_size > MAX_BYTES:
        return None
    with contextlib.suppress(OSError, ValueError, RecursionError):
        document = json.loads(path.read_bytes())
        if isinstance(document, str):  # json.dump(model.to_json(), file)
            document = json.loads(document)
        if isinstance(document, dict) and "class_name" in document and "config" in document:
            return document
    return None


def archive_prefix(archive: zipfile.ZipFile) -> str | None:
    """Where a model's members lie: at the root, or in a folder if someone unpacked the file and zipped it again."""
    names = set(archive.namelist())
    prefixes = [name.removesuffix(WEIGHTS_MEMBER) for name in names if PurePosixPath(name).name == WEIGHTS_MEMBER]
    return prefixes[0] if len(prefixes) == 1 and prefixes[0] + CONFIG_MEMBER in names else None


def _saved_model_folder(folder: Path) -> SavedModelFolder | None:
    metadata, graph = folder / "keras_metadata.pb", folder / "saved_model.pb"
    if metadata.is_file():
        return SavedModelFolder(metadata)
    if graph.is_file() and graph.stat().st_size <= MAX_BYTES and b"_tf_keras_" in graph.read_bytes():
        return SavedModelFolder(graph)
    return None


def _form_of_file(path: Path) -> Form | None:
    if not path.is_file() or path.name == _INITIAL_WEIGHTS:
        return None
    if path.name in ("saved_model.pb", "keras_metadata.pb"):
        return _saved_model_folder(path.parent)
    if architecture_in(path):
        stores = [file for file in children(path.parent) if _is_hdf5(file) and file.name != _INITIAL_WEIGHTS]
        weights = _partner(path, stores)
        return _form_of_file(weights) if weights else None
    if holds_weights_only(path):
        architecture = _partner(path, [file for file in path.parent.glob("*.json") if architecture_in(file)])
        return Pair(architecture, path) if architecture else None
    whole = path.suffix.lower() in _SUFFIXES or _is_hdf5(path) or _is_archive(path)
    return SingleFile(path) if whole else None


def _partner(path: Path, candidates: list[Path]) -> Path | None:
    """The one whose name differs only in words such as "weights", or else the only one."""
    namesakes = [candidate for candidate in candidates if _subject(candidate) == _subject(path)]
    partners = namesakes or candidates
    return partners[0] if len(partners) == 1 else None


def _subject(path: Path) -> list[str]:
    words = path.stem.lower().replace("-", "_").replace(".", "_").split("_")
    return [word for word in words if word not in ("model", "weights", "weight", "architecture", "arch", "config")]


def _is_hdf5(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return bool(h5py.is_hdf5(path))
    return False


def _is_archive(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive_prefix(archive) is not None
    return False
