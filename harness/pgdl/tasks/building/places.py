"""Where a task that is being built keeps its files, and the care that keeps it from overwriting others."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from pgdl.arrays import Array
from pgdl.data.shards import write_shards
from pgdl.errors import InputError
from pgdl.formats.writing import is_taken, write_whole
from pgdl.tasks.task import REFERENCE_FILE


@dataclass(frozen=True)
class Places:
    root: Path
    name: str

    @property
    def task(self) -> Path:
        return self.root / "input_data" / self.name

    @property
    def reference(self) -> Path:
        return self.root / "reference_data" / self.name / REFERENCE_FILE

    def model(self, index: int) -> Path:
        return self.task / f"model_{index}"

    def record(self, index: int) -> Path:
        """A model's accuracies, from when it is trained until they are in the reference."""
        return self.reference.parent / "training" / f"{index}.json"

    def claim(self, digest: str) -> None:
        """Refuse folders that hold anything but a task of this digest, which stands for the recipe and its data."""
        stamp = self.task / "recipe.sha256"
        if stamp.is_file() and stamp.read_text() == digest:
            return
        if taken := [str(folder) for folder in (self.task, self.reference.parent) if _holds_files(folder)]:
            raise InputError(
                f"{' and '.join(taken)}: was not built from this recipe and data. Choose another --out, rename the "
                f"recipe, or move {'that folder' if len(taken) == 1 else 'both folders'} away."
            )
        write_whole(stamp, digest)

    def add_shards(self, split: str, x: Array, y: Array) -> None:
        """Write the shards that are absent, or that a stopped run left short. Others stay as they are."""
        folder = self.task / "dataset_1" / split
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".pgdl-", suffix=".part") as drafts:
            write_shards(Path(drafts), x, y)
            for draft in list(Path(drafts).iterdir()):
                shard = folder / draft.name
                if not is_taken(shard) or _is_cut_short(shard, draft):
                    draft.replace(shard)


def _holds_files(folder: Path) -> bool:
    return any(not path.is_dir() or path.is_symlink() for path in folder.rglob("*"))


def _is_cut_short(part: Path, whole: Path) -> bool:
    return part.stat().st_size < whole.stat().st_size and whole.read_bytes().startswith(part.read_bytes())
