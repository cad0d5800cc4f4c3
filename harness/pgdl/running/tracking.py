"""Which files a measure's code reads, so that editing any of them invalidates its results."""

import contextlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pgdl.running import digests

_UNTRACKED = ("/proc", "/sys", sysconfig.get_path("stdlib"), Path(__file__).parents[1])


class Reads:
    """Fingerprints, taken as each file is first opened: it may be edited again while the run goes on."""

    def __init__(self) -> None:
        self.fingerprints: dict[str, str] = {}
        self._written: set[Path] = set()
        self._skipped: list[Path] | None = None
        sys.addaudithook(self._hear)

    @contextlib.contextmanager
    def tracked(self, *covered: str | Path) -> Iterator[None]:
        """`covered` is what the cache key holds already."""
        self._skipped = [Path(os.path.realpath(path)) for path in (*covered, *_UNTRACKED)]
        try:
            yield
        finally:
            self._skipped = None

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or (skipped := self._skipped) is None or isinstance(arguments[0], int):
            return
        self._skipped = None  # taking a fingerprint opens the file too
        try:
            with contextlib.suppress(OSError, ValueError, TypeError):
                self._record(os.fsdecode(arguments[0]), arguments[2], skipped)
        finally:
            self._skipped = skipped

    def _record(self, name: str, flags: int, skipped: list[Path]) -> None:
        path = Path(importlib.util.source_from_cache(name) if name.endswith(".pyc") else name).absolute()
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        elif library := next((folder for folder in digests.LIBRARY_FOLDERS if path.is_relative_to(folder)), None):
            top = library / path.relative_to(library).parts[0]
            self._keep(top / "__init__.py" if (top / "__init__.py").exists() else top)
        elif path not in self._written and not any(map(path.resolve().is_relative_to, skipped)):
            self._keep(path)
            if not Path(name).is_absolute():
                self._keep(Path())

    def _keep(self, path: Path) -> None:
        if str(path) not in self.fingerprints:
            self.fingerprints[str(path)] = digests.fingerprint(path)
