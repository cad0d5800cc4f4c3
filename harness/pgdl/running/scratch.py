"""A run's private folder, for decoded data and unpacked submissions."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

_PREFIX = "pgdl-run-"


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Also removes the folders of runs that were killed, which are those whose lock nobody holds."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    for lock in parent.glob(f"{_PREFIX}*/started"):
        with contextlib.suppress(OSError), filelock.FileLock(lock.with_name("lock"), timeout=0):
            shutil.rmtree(lock.parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        with filelock.FileLock(folder / "lock"):
            (folder / "started").touch()
            yield folder
