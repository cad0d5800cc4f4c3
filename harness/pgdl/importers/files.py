"""Finding models, and the files that make up one, without importing any framework."""

import hashlib
import inspect
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pgdl.errors import InputError
from pgdl.formats.documents import children
from pgdl.formats.locations import locate
from pgdl.importers.unreadable import describe_unreadable
from pgdl.network.importing import importers

WEIGHTS, INITIAL_WEIGHTS, CONFIG = "weights.hdf5", "weights_init.hdf5", "config.json"
# Files of these names count as models even if no importer takes them, so that each is reported and none passed over.
_MODEL_SUFFIXES = (".keras", ".h5", ".hdf5", ".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".onnx", ".tflite")
_DEPTH = 3


@dataclass(frozen=True)
class ModelFiles:
    """All that decides a model's values."""

    paths: tuple[Path, ...]
    importer: str = ""  # stands for the code that reads them, where that is not ours
    backend: str | None = None  # the one that runs it, where that is not Keras's own
    config: Path | None = None  # of a competition model
    recognized: bool = True

    @classmethod
    def at(cls, path: Path) -> "ModelFiles":
        initial = [path / INITIAL_WEIGHTS] if (path / INITIAL_WEIGHTS).is_file() else []
        for hook in reversed(importers().hook.pgdl_model_files.get_hookimpls()):
            if claimed := hook.function(path):
                paths = tuple(dict.fromkeys([*claimed, *initial]))  # type: ignore[misc]
                config = path / CONFIG if path / WEIGHTS in paths else None
                return cls(paths, _foreign_code(hook.plugin), getattr(hook.plugin, "BACKEND", None), config)
        return cls((path,), recognized=False)

    def existing(self) -> list[Path]:
        return [path for path in self.paths if path.is_file()]


def find_models(locations: Sequence[str | Path]) -> dict[str, Path]:
    """By name: the file's or folder's own, or its path where two share one."""
    found: dict[Path, Path] = {}
    for path in map(locate, locations):
        if not (models := list(_models_below(path, _DEPTH)) if path.is_dir() else [path] * path.exists()):
            raise InputError(f"{path}: {describe_unreadable(path)}")
        found |= {model.resolve(): model for model in models}
    if not found:
        raise InputError("no model was given.")
    uses = Counter(path.absolute().name for path in found.values())
    return {path.absolute().name if uses[path.absolute().name] == 1 else str(path): path for path in found.values()}


def _models_below(folder: Path, depth: int) -> Iterator[Path]:
    """The folder itself if it is one model, and not only the home of a file that is."""
    whole = ModelFiles.at(folder)
    own_files = [path for path in whole.paths if path.parent == folder]
    if whole.recognized and own_files and (len(whole.paths) > 1 or own_files[0].stem == "model"):
        yield folder
        return
    inner = children(folder) if depth else []
    files = {child: ModelFiles.at(child) for child in inner if child.is_file()}
    # A model of several files is listed once, by the last of them.
    parts = {part: found.paths[-1] for found in files.values() if found.recognized for part in found.paths}
    for child in inner:
        if child.is_dir() and child.name not in ("dataset_1", "reference_data"):
            yield from _models_below(child, depth - 1)
        elif parts.get(child) == child or (child not in parts and child.suffix.lower() in _MODEL_SUFFIXES):
            yield child


def _foreign_code(plugin: object) -> str:
    """The name of a plugin's package, and a digest of its source."""
    module = plugin.__name__ if inspect.ismodule(plugin) else type(plugin).__module__
    package = sys.modules[module.partition(".")[0]]
    if package.__name__ == "pgdl":
        return ""
    sources = [file for folder in getattr(package, "__path__", ()) for file in sorted(Path(folder).rglob("*.py"))]
    contents = b"".join(file.read_bytes() for file in sources or [Path(package.__file__ or "")])
    return f"{package.__name__} {hashlib.sha256(contents).hexdigest()}"
