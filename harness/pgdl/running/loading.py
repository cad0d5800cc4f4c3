"""The user's loader on its way to a worker, and all that it reads there."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgdl.importers.files import ModelFiles
from pgdl.importers.loaders import Loader, LoaderFile, LoaderFunction
from pgdl.plugins.authored import is_authored
from pgdl.running import digests

_PICKLE = ".pickle"
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/")
_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@dataclass(frozen=True)
class SentLoader:
    location: str  # "FILE.py:FUNCTION", or the path of a pickle
    digest: str  # of its own code. The modules and files that it goes on to read are listed in each reply.

    @classmethod
    def of(cls, loader: Loader, scratch: Path) -> "SentLoader":
        """The same text beside other modules, or with its relative paths read from elsewhere, is another loader."""
        if not callable(loader):
            file = LoaderFile.of(loader)
            return cls(str(file), digests.of_value([str(file), digests.of_file(file.path), Path.cwd()]))
        from pgdl.running.shipping import pack_function

        with tempfile.NamedTemporaryFile(dir=scratch, suffix=_PICKLE, delete=False) as packed:
            packed.write(pack_function(loader, loader, "the loader"))
        return cls(packed.name, digests.of_value([digests.of_file(Path(packed.name)), Path.cwd()]))


def receive_loader(location: str, read: dict[str, str]) -> LoaderFunction:
    """In a worker. `read` gains the digest of each of the user's files that the loader opens, but for a model's own."""
    with _recording(read):
        if location.endswith(_PICKLE):
            from pgdl.running.shipping import unpack

            function: LoaderFunction = unpack(Path(location).read_bytes())
        else:
            function = LoaderFile.of(location).load()
    read.pop(location, None)  # a pickle, which lasts only for this run

    def load(path: Path) -> Any:
        with _recording(read, ModelFiles.for_loader(path)):
            return function(path)

    return load


@contextlib.contextmanager
def _recording(read: dict[str, str], known: ModelFiles | None = None) -> Iterator[None]:
    _listen()
    opened: set[str] = set()
    token = _opened.set(opened)
    try:
        yield
    finally:
        _opened.reset(token)
        for path in {Path(name).absolute() for name in opened} - set(known.paths if known else ()):
            is_users = is_authored("", str(path)) and not str(path).startswith(_SYSTEM) and path.suffix != ".pyc"
            if is_users and str(path) not in read and path.is_file():
                read[str(path)] = digests.of_file(path)


@functools.cache
def _listen() -> None:
    """Once, since Python cannot remove such a hook."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := _opened.get()) is not None:
            file, _, flags = arguments
            if not isinstance(file, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                opened.add(os.fsdecode(file))

    sys.addaudithook(hear)
