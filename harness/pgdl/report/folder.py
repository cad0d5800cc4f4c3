"""`OutputFolder`: a folder given as `--out`, in which pgdl replaces its own files and touches no others.

A hidden manifest lists the files that pgdl wrote, with their digests. A file that it does not list, or whose
contents have changed since, is the user's.
"""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

import filelock

from pgdl.errors import InputError
from pgdl.formats.documents import a_few, children, read_json
from pgdl.formats.writing import is_taken, write_whole, writing_to
from pgdl.report.unlisted import unlisted_files
from pgdl.running import digests
from pgdl.tasks.predictions import SUFFIX

MANIFEST = ".pgdl-manifest"
_LOCK = ".pgdl-lock"
_DRAFTS = ".pgdl-drafts"

FileContents = Mapping[str, str | bytes | Path]  # by path below the folder: the contents, or a file to copy


@dataclass(frozen=True)
class _Written:
    name: str
    group: str  # the files of a group describe one run, so they are replaced together
    sha256: str


class OutputFolder:
    """Made before a run, so that a folder that cannot take the run's files is refused before any work is done."""

    def __init__(self, path: str | Path, replaces: Collection[str]) -> None:
        """`replaces` names the groups whose earlier files go, whether or not the new run has files of those names."""
        self.path, self._replaces = Path(path).expanduser(), replaces
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()

    def require_free(self, names: Collection[str]) -> None:
        """Refuse if writing files of these names would touch a file of the user's."""
        # Where there is no lock file, no run is writing, and a refusal should leave nothing behind.
        with writing_to(self.path), self._lock() if (self.path / _LOCK).exists() else contextlib.nullcontext():
            self._refuse_clashes(names, self._own_files(names))

    def write(self, groups: Mapping[str, FileContents]) -> None:
        """Put the new files in place of the earlier ones: all of them or, after any failure, none."""
        drafts = self.path / _DRAFTS
        with writing_to(self.path), self._lock():
            names = [name for contents in groups.values() for name in contents]
            own = self._own_files(names)
            self._refuse_clashes(names, own)
            old = [file for file in own if file.group in self._replaces or file.name in names]
            shutil.rmtree(drafts, ignore_errors=True)  # of a run that was killed
            try:
                new = [
                    _write_draft(drafts / "new", name, group, content)
                    for group, contents in groups.items()
                    for name, content in contents.items()
                ]
                # Both generations are listed during the exchange, so that a run killed there leaves none unlisted.
                self._write_manifest([*own, *new])
                self._exchange([file.name for file in old], names)
            finally:
                shutil.rmtree(drafts, ignore_errors=True)
            self._write_manifest([*(file for file in own if file not in old), *new])

    def _lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / _LOCK)

    def _own_files(self, names: Collection[str]) -> list[_Written]:
        listed = self._read_manifest()
        unlisted = unlisted_files(self.path, self._replaces, names, {file.name for file in listed})
        own = {file.name: file for file in listed if self._digest(file.name) == file.sha256}
        for name, group in unlisted.items():
            if digest := self._digest(name):
                own[name] = _Written(name, group, digest)
        return list(own.values())

    def _digest(self, name: str) -> str | None:
        """None for anything but a plain file that lies in the folder, with no link on the way to it."""
        path = self.path.resolve() / name
        if not (path.is_file() and path.resolve() == path and path.is_relative_to(self.path.resolve())):
            return None
        return digests.of_file(path)

    def _refuse_clashes(self, names: Collection[str], own: list[_Written]) -> None:
        in_the_way = [self.path / name for name in names if is_taken(self.path / name)]
        for name in map(PurePosixPath, names):
            holder = self.path / name.parent
            if holder != self.path and is_taken(holder) and (holder.is_symlink() or not holder.is_dir()):
                in_the_way.append(holder)
            if name.suffix == SUFFIX:  # all such files in a folder are scored as one measure
                in_the_way += [path for path in children(holder) if path.suffix == SUFFIX]
        ours = {self.path / file.name for file in own}
        if theirs := sorted({str(path.relative_to(self.path)) for path in in_the_way if path not in ours}):
            raise InputError(
                f"{self.path}: holds {a_few(theirs)}, which pgdl did not write or which changed since, and which the "
                f"new results would overwrite or mix with. Move {'it' if len(theirs) == 1 else 'them'} away, or "
                "choose another --out."
            )

    def _exchange(self, old: list[str], new: list[str]) -> None:
        """Every old file leaves before any new one arrives, so that the folder never holds a mix of two runs."""
        drafts = self.path / _DRAFTS
        moves = [(self.path / name, drafts / "old" / name) for name in old]
        moves += [(drafts / "new" / name, self.path / name) for name in new]
        begun = []
        try:
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                begun.append((source, target))
                source.rename(target)
        except BaseException:
            for source, target in reversed(begun):
                if not source.exists():
                    target.rename(source)
            raise
        finally:
            for holder in {(self.path / name).parent for name in old + new} - {self.path}:
                if holder.is_dir() and not any(holder.iterdir()):
                    holder.rmdir()

    def _read_manifest(self) -> list[_Written]:
        path = self.path / MANIFEST
        try:
            return [_Written(**file) for file in read_json(path)["files"]] if path.exists() else []
        except (InputError, KeyError, TypeError):
            raise InputError(f"{path}: is damaged. Delete it, or choose another --out.") from None

    def _write_manifest(self, files: list[_Written]) -> None:
        write_whole(self.path / MANIFEST, json.dumps({"version": 1, "files": list(map(asdict, files))}, indent=1))


def _write_draft(folder: Path, name: str, group: str, content: str | bytes | Path) -> _Written:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("w+b") as file:
        if isinstance(content, Path):
            with content.open("rb") as original:
                shutil.copyfileobj(original, file)
        else:
            file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())  # a network file system may report a full disk no sooner
        file.seek(0)
        return _Written(name, group, hashlib.file_digest(file, "sha256").hexdigest())
