"""Finding models, and the files that make up one, without importing any framework."""

import functools
import hashlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pgdl.errors import InputError
from pgdl.formats.documents import children, is_debris
from pgdl.formats.locations import locate
from pgdl.formats.manifest import read_manifest
from pgdl.importers.torch_extra import is_installed
from pgdl.importers.unreadable import describe_unreadable
from pgdl.network.declared import Declared
from pgdl.network.importing import importers

WEIGHTS, INITIAL_WEIGHTS, CONFIG = "weights.hdf5", "weights_init.hdf5", "config.json"
# Files of these names count as models even if no importer takes them, so that each is reported and none passed over.
_MODEL_SUFFIXES = (".keras", ".h5", ".hdf5", ".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".onnx", ".tflite")
_LOADER_SUFFIXES = (".bin", ".th", ".tar", ".pkl", ".pickle", ".index")  # which count too, where there is a loader
_TORCH_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".bin", ".th", ".tar")
_DEPTH = 3


@dataclass(frozen=True)
class ModelFiles:
    """All that decides a model's values."""

    paths: tuple[Path, ...]
    importer: str = ""  # stands for the code that reads them, where that is not ours
    backend: str | None = None  # the one that runs it, where that is not Keras's own
    config: Path | None = None  # of a competition model
    recognized: bool = True
    declared: Callable[[], Declared] = Declared  # reads what they say of the model's inputs and classes

    @classmethod
    def at(cls, path: Path) -> "ModelFiles":
        initial = [path / INITIAL_WEIGHTS] if (path / INITIAL_WEIGHTS).is_file() else []
        for hook in reversed(importers().hook.pgdl_model_files.get_hookimpls()):
            if claimed := hook.function(path):
                paths = tuple(dict.fromkeys([*claimed, *initial]))  # type: ignore[misc]
                config = path / CONFIG if path / WEIGHTS in paths else None
                backend = _if_installed(getattr(hook.plugin, "BACKEND", None))
                declare = getattr(hook.plugin, "declared_by", lambda _: Declared())
                return cls(paths, _foreign_code(hook.plugin), backend, config, True, functools.partial(declare, path))
        return cls((path,), recognized=False)

    @classmethod
    def for_loader(cls, path: Path) -> "ModelFiles":
        """A loader may read anything in a folder. What it will return is guessed from the names of the files."""
        files = cls.at(path)
        if path.is_dir():
            others = sorted(file for file in path.rglob("*") if not any(map(is_debris, file.relative_to(path).parts)))
        else:  # a TensorFlow checkpoint has its numbers beside its index
            others = [file for file in children(path.parent) if file.name.startswith(f"{path.stem}.data-")]
        paths = tuple(dict.fromkeys([*others, *files.paths]))
        is_torch = not files.recognized and any(file.suffix.lower() in _TORCH_SUFFIXES for file in paths)
        return replace(files, paths=paths, backend=_if_installed("torch") if is_torch else files.backend)

    def existing(self) -> list[Path]:
        return [path for path in self.paths if path.is_file()]


def find_models(locations: Sequence[str | Path], *, loader: bool = False) -> dict[str, Path]:
    """By name: the file's or folder's own, or its path where two share one. With a loader, more files count."""
    found: dict[Path, Path] = {}
    suffixes = _MODEL_SUFFIXES + _LOADER_SUFFIXES if loader else _MODEL_SUFFIXES
    of_tasks: dict[Path, str] = {}  # an imported task has names for its models
    for path in map(locate, locations):
        if manifest := read_manifest(path):
            of_tasks |= {model: name for name, model in manifest.model_paths(path).items()}
            found |= {model.resolve(): model for model in manifest.model_paths(path).values()}
            continue
        models = list(_models_below(path, suffixes, _DEPTH)) if path.is_dir() else []
        if not models and not (path.exists() and (loader or not path.is_dir())):
            raise InputError(f"{path}: {describe_unreadable(path)}")
        found |= {model.resolve(): model for model in models or [path]}
    if not found:
        raise InputError("no model was given.")
    names = {path: of_tasks.get(path) or _name(path) for path in found.values()}
    uses = Counter(names.values())
    return {name if uses[name] == 1 else str(path): path for path, name in names.items()}


def anonymous_name(model: Path, file: Path) -> str:
    """For a copy of one of a model's files, in a folder of its own, that does not tell which model it is."""
    if model.is_dir() or (model.suffix.lower() == ".onnx" and file != model):  # which it finds by name
        return file.relative_to(model if model.is_dir() else model.parent).as_posix()
    return f"model{file.suffix}"


def only_model_file(folder: Path) -> Path | None:
    """The one file of a model in a folder that is nothing more than its home."""
    models = list(_model_files_in(folder, _MODEL_SUFFIXES + _LOADER_SUFFIXES))
    return models[0] if len(models) == 1 and not _needs_its_folder(ModelFiles.at(folder), folder) else None


def _name(path: Path) -> str:
    """A snapshot in the Hub's cache is named by its repository, and not by its commit."""
    path = path.absolute()
    repository = path.parent.parent.name
    if path.parent.name == "snapshots" and repository.startswith("models--"):
        return repository.removeprefix("models--").replace("--", "/")
    return path.name


def _models_below(folder: Path, suffixes: tuple[str, ...], depth: int) -> Iterator[Path]:
    """The folder itself if it is one model, and not only the home of a file that is."""
    whole = ModelFiles.at(folder)
    if _needs_its_folder(whole, folder):
        yield folder
        return
    files = list(_model_files_in(folder, suffixes))
    own_files = [path for path in whole.paths if path.parent == folder] if whole.recognized else []
    if own_files and set(files) <= set(own_files) and (len(whole.paths) > 1 or own_files[0].stem == "model"):
        yield folder
        return
    for child in children(folder) if depth else []:
        if child.is_dir() and child.name not in ("dataset_1", "reference_data") and not read_manifest(child):
            yield from _models_below(child, suffixes, depth - 1)
        elif child in files:
            yield child


def _needs_its_folder(whole: ModelFiles, folder: Path) -> bool:
    """Whether the folder is a model of which no file is one by itself."""
    own_files = [path for path in whole.paths if path.parent == folder]
    return whole.recognized and bool(own_files) and not any(ModelFiles.at(path).recognized for path in own_files)


def _model_files_in(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """A model of several files is listed once, by the last of them."""
    files = {child: ModelFiles.at(child) for child in children(folder) if child.is_file()}
    parts = {part: found.paths[-1] for found in files.values() if found.recognized for part in found.paths}
    for file in files:
        is_unclaimed = file not in parts and file.name != INITIAL_WEIGHTS
        if parts.get(file) == file or (is_unclaimed and file.suffix.lower() in suffixes):
            yield file


def _if_installed(backend: str | None) -> str | None:
    """Else a worker could not start, and so not say what to install."""
    return backend if backend and is_installed(backend) else None


def _foreign_code(plugin: object) -> str:
    """The name of a plugin's package, and a digest of its source."""
    module = plugin.__name__ if inspect.ismodule(plugin) else type(plugin).__module__
    package = sys.modules[module.partition(".")[0]]
    if package.__name__ == "pgdl":
        return ""
    sources = [file for folder in getattr(package, "__path__", ()) for file in sorted(Path(folder).rglob("*.py"))]
    contents = b"".join(file.read_bytes() for file in sources or [Path(package.__file__ or "")])
    return f"{package.__name__} {hashlib.sha256(contents).hexdigest()}"
