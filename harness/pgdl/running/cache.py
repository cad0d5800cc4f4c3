"""Results on disk, one small file each, named by the digest of what decided them."""

import contextlib
import functools
import json
import os
import shutil
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import platformdirs

from pgdl.progress import note
from pgdl.running import digests
from pgdl.running.results import Outcome

FORMAT_VERSION = 1
_KINDS = ("results", "digests")
_WORTH_REMEMBERING = 2**20  # a smaller file is hashed as fast as its digest is looked up
_SETTLED_SECONDS = 2  # a file could change again within one tick of the clock that stamps it


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME")  # platformdirs honours it on Linux alone
    return Path(home, "pgdl") if home else platformdirs.user_cache_path("pgdl")


def cache_info() -> dict[str, Any]:
    files = {kind: list((cache_folder() / kind).glob("*/*.json")) for kind in _KINDS}
    size = sum(path.stat().st_size for paths in files.values() for path in paths)
    return {"folder": str(cache_folder()), "results": len(files["results"]), "bytes": size, "version": FORMAT_VERSION}


def clear_cache() -> None:
    for kind in _KINDS:
        shutil.rmtree(cache_folder() / kind, ignore_errors=True)


class Cache:
    """Never an obstacle: what cannot be read is computed again, and what cannot be written is not kept."""

    def __init__(self, *, enabled: bool) -> None:
        self._enabled, self._folder, self._warned = enabled, cache_folder(), False
        self._fingerprint = functools.cache(digests.fingerprint)

    def get(self, key: str) -> Outcome | None:
        if (stored := self._read("results", key)) is None:
            return None
        outcome = Outcome(**stored)
        fresh = all(self._fingerprint(Path(path)) == mark for path, mark in outcome.depends.items())
        return outcome if fresh else None

    def put(self, key: str, outcome: Outcome) -> None:
        self._write("results", key, asdict(outcome) | {"output": ""})

    def file_digest(self, path: Path) -> str:
        """Remembered for as long as the file keeps its inode, size, and times of modification and change."""
        status = path.stat()
        if status.st_size < _WORTH_REMEMBERING or time.time() - status.st_ctime < _SETTLED_SECONDS:
            return digests.of_file(path)
        key = digests.of_value([path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
        if (digest := self._read("digests", key)) is None:
            self._write("digests", key, digest := digests.of_file(path))
        return str(digest)

    def _path(self, kind: str, key: str) -> Path:
        return self._folder / kind / key[:2] / f"{key}.json"

    def _read(self, kind: str, key: str) -> Any:
        if self._enabled:
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(self._path(kind, key).read_bytes())
                if record["version"] == FORMAT_VERSION and record["check"] == digests.of_value(
                    [key, record["content"]]
                ):
                    return record["content"]
        return None

    def _write(self, kind: str, key: str, content: Any) -> None:
        if not self._enabled:
            return
        path = self._path(kind, key)
        record = {"version": FORMAT_VERSION, "content": content, "check": digests.of_value([key, content])}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as draft:
                Path(draft, "record").write_text(json.dumps(record))
                Path(draft, "record").replace(path)
        except OSError as error:
            if not self._warned:
                note(f"Results are not being saved in {self._folder}: {error.strerror}. The run goes on.")
            self._warned = True
