"""Files and folders that appear whole or not at all."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from pgdl.errors import DISK_FULL, InputError


def is_taken(path: Path) -> bool:
    """Whether anything has that name, a link that leads nowhere included."""
    return path.exists() or path.is_symlink()


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns a failure to write into a message about `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            raise InputError(
                f"{path}: the disk is full. Earlier files are as they were; free some space, or choose another --out."
            ) from None
        raise InputError(f"{path}: cannot be written to ({error.strerror or error}). Choose another --out.") from None


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden name at which to make a file or a folder. It becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".pgdl-{uuid.uuid4().hex[:12]}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        _remove(draft)


def write_whole(path: Path, text: str) -> None:
    with draft_of(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def sole_writer(folder: Path, *others: Path) -> Iterator[None]:
    """For a long job that fills folders: refuses a second at once, and clears the drafts of one that was killed."""
    lock_file = folder.with_name(f".{folder.name}.lock")
    lock = filelock.FileLock(lock_file, blocking=False)
    with writing_to(folder), contextlib.suppress(filelock.Timeout):
        lock.acquire()
    if not lock.is_locked:
        raise InputError(f"{folder}: another pgdl command is writing it. Wait for that one to end.")
    try:
        for draft in [draft for place in (folder, *others) for draft in place.glob("**/.pgdl-*.part")]:
            _remove(draft)
        yield
    finally:
        lock_file.unlink(missing_ok=True)
        lock.release()


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft)
    draft.unlink(missing_ok=True)
