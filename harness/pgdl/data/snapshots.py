"""Telling whether many files have changed, without reading them again."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from pgdl.errors import InputError

Remembered: TypeAlias = Callable[[str, Callable[[], str]], str]
_SETTLED_SECONDS = 2  # a file could change again within one tick of the clock that stamps it


@dataclass(frozen=True)
class Snapshot:
    """What the file system says of some files at one moment."""

    files: Sequence[str | Path]
    stamp: str
    settled: bool

    @classmethod
    def of(cls, files: Sequence[str | Path]) -> "Snapshot":
        stamp, last_change = hashlib.sha256(), 0.0
        for file in files:
            try:
                status = os.stat(file)  # noqa: PTH116 (making a Path of each of many files doubles the time)
            except OSError as error:
                raise InputError(f"{file}: cannot be read ({error.strerror}). Restore or remove it.") from None
            marks = file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            stamp.update(repr(marks).encode())
            last_change = max(last_change, status.st_ctime)
        return cls(files, stamp.hexdigest(), settled=time.time() - last_change >= _SETTLED_SECONDS)

    def digest(self, remembered: Remembered) -> str:
        """Of the files' contents, in order."""
        return remembered(self.stamp, self._hash) if self.settled else self._hash()

    def _hash(self) -> str:
        digest = hashlib.sha256()
        for path in map(Path, self.files):
            try:
                with path.open("rb", buffering=0) as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise InputError(f"{path}: cannot be read ({error.strerror}). Restore or remove it.") from None
        return digest.hexdigest()
