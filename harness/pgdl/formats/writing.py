"""Files and folders that appear whole or not at all."""

import contextlib
import errno
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from pgdl.errors import InputError


def is_taken(path: Path) -> bool:
    """Whether anything has that name, a link that leads nowhere included."""
    return path.exists() or path.is_symlink()


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns a failure to write into a message about `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(
                f"{path}: the disk is full. Earlier files are as they were; free some space, or choose another --out."
            ) from None
        raise InputError(f"{path}: cannot be written to ({error.strerror or error}). Choose another --out.") from None


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden name at which to make a file or a folder. It becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with draft_of(path) as draft:
        draft.write_text(text, encoding="utf-8")
