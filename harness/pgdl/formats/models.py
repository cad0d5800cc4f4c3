"""The files that make up one model."""

from dataclasses import dataclass
from pathlib import Path

from pgdl.errors import InputError
from pgdl.formats.documents import a_few, children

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


def is_model_folder(path: Path) -> bool:
    return any((path / name).exists() for name in (CONFIG, WEIGHTS, INITIAL_WEIGHTS))
