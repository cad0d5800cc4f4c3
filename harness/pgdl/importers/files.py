"""Finding models, and the files that make up one."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pgdl.errors import InputError
from pgdl.formats.documents import a_few, children
from pgdl.formats.locations import locate

SAVED_SUFFIXES = (".keras", ".h5", ".hdf5")
WEIGHTS, INITIAL_WEIGHTS, CONFIG = "weights.hdf5", "weights_init.hdf5", "config.json"


@dataclass(frozen=True)
class ModelFiles:
    """Either a `config` and its `weights`, or, with no config, a whole saved model in `weights`."""

    config: Path | None
    weights: Path
    initial: Path | None

    @classmethod
    def at(cls, path: Path) -> "ModelFiles":
        if not path.is_dir():
            return cls(None, path, None)
        initial = path / INITIAL_WEIGHTS if (path / INITIAL_WEIGHTS).exists() else None
        saved = [file for file in children(path) if file.suffix == ".keras"]
        if (path / CONFIG).exists() or not saved:
            return cls(path / CONFIG, path / WEIGHTS, initial)
        if len(saved) > 1:
            raise InputError(f"{path}: holds {a_few(file.name for file in saved)}. Keep one model in a folder.")
        return cls(None, saved[0], initial)

    def existing(self) -> list[Path]:
        return [path for path in (self.config, self.weights, self.initial) if path and path.is_file()]


def _is_model_folder(path: Path) -> bool:
    return any((path / name).exists() for name in (CONFIG, WEIGHTS, INITIAL_WEIGHTS))


def find_models(locations: list[str | Path]) -> dict[str, Path]:
    """By name: the file's or folder's own, or its path where two share one."""

    def below(path: Path, depth: int) -> list[Path]:
        if not path.is_dir():
            return [path] if path.suffix.lower() in SAVED_SUFFIXES and path.name != INITIAL_WEIGHTS else []
        if _is_model_folder(path) or [child.name for child in children(path)] == ["model.keras"]:
            return [path]
        inner = [child for child in children(path) if depth and child.name not in ("dataset_1", "reference_data")]
        return [model for child in inner for model in below(child, depth - 1)]

    found: dict[Path, Path] = {}
    for path in map(locate, locations):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Give model folders, or .keras or .h5 files.")
        if not (models := below(path, 3) if path.is_dir() else [path]):
            raise InputError(f"{path}: holds no model. Give PGDL model folders, or .keras or .h5 files.")
        found |= {model.resolve(): model for model in models}
    if not found:
        raise InputError("no model was given.")
    uses = Counter(path.absolute().name for path in found.values())
    return {path.absolute().name if uses[path.absolute().name] == 1 else str(path): path for path in found.values()}
