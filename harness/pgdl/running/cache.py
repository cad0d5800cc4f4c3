"""Records on disk, one small file each, named by the digest of what decided them."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args

import platformdirs

from pgdl.progress import note
from pgdl.running import digests

FORMAT_VERSION = 2
# Results that stay true; those of runs that have not finished; failures; and what `Cache.remembered` keeps.
Shelf = Literal["results", "unfinished", "failures", "digests"]
_RECORD_NAME = re.compile(r"[0-9a-f]{64}\.json(\.[0-9a-f]{32})?")  # with the ending of one that is being written


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME")  # platformdirs honours it on Linux alone
    return Path(home, "pgdl").absolute() if home else platformdirs.user_cache_path("pgdl")


def programs_folder() -> Path:
    """Where JAX keeps the programs that it has compiled."""
    return cache_folder() / "compiled-programs"


def cache_info() -> dict[str, Any]:
    records = {shelf: _records_on(shelf) for shelf in get_args(Shelf)}
    size = 0
    for paths in (*records.values(), programs_folder().rglob("*")):
        for path in paths:
            with contextlib.suppress(FileNotFoundError):  # a run may be going on
                size += path.stat().st_size
    return {"folder": str(cache_folder()), "results": len(records["results"]), "bytes": size, "version": FORMAT_VERSION}


def clear_cache() -> None:
    for shelf in get_args(Shelf):
        clear_shelf(shelf)
    shutil.rmtree(programs_folder(), ignore_errors=True)


def clear_shelf(shelf: Shelf) -> None:
    """Deletes our records, and the folders that this leaves empty. Anything else there is somebody's own."""
    records = _records_on(shelf)
    for path in records:
        path.unlink(missing_ok=True)
    for folder in [*{path.parent for path in records}, cache_folder() / shelf]:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _records_on(shelf: Shelf) -> list[Path]:
    def is_record(path: Path) -> bool:
        return bool(_RECORD_NAME.fullmatch(path.name)) and path.name.startswith(path.parent.name) and path.is_file()

    return list(filter(is_record, (cache_folder() / shelf).glob("??/*")))


class Cache:
    """Never an obstacle: what cannot be read is computed again, and what cannot be written is not kept."""

    def __init__(self, *, enabled: bool) -> None:
        self._enabled, self._folder, self._warned = enabled, cache_folder(), False

    def read(self, shelf: Shelf, key: str) -> Any:
        """What was written under this key, or None."""
        if self._enabled:
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(self._path(shelf, key).read_bytes())
                if record == _record(key, record["content"]):
                    return record["content"]
        return None

    def write(self, shelf: Shelf, key: str, content: Any) -> None:
        if not self._enabled:
            return
        path = self._path(shelf, key)
        draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(_record(key, content)))
            draft.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            if not self._warned:
                note(f"Results are not being saved in {self._folder}: {error.strerror}. The run goes on.")
            self._warned = True

    def delete(self, shelf: Shelf, key: str) -> None:
        if self._enabled:
            with contextlib.suppress(OSError):
                self._path(shelf, key).unlink()

    def remembered(self, stamp: str, compute: Callable[[], str]) -> str:
        """A costly fact, such as the digest of some files, which is found again only when its stamp changes."""
        key = digests.of_value(stamp)
        if (fact := self.read("digests", key)) is None:
            self.write("digests", key, fact := compute())
        return str(fact)

    def _path(self, shelf: Shelf, key: str) -> Path:
        return self._folder / shelf / key[:2] / f"{key}.json"


def _record(key: str, content: Any) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, "content": content, "check": digests.of_value([key, content])}
