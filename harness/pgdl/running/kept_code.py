"""The code of entries in the caller's own process, kept from one call of `pgdl.evaluate` to the next."""

import contextlib
import functools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pgdl.data.examples import Data
from pgdl.inspection.authored import importing_from_text, unimport
from pgdl.network.network import Network
from pgdl.running import digests
from pgdl.running.entries import Entry
from pgdl.running.importing import EntryCode


class KeptCode:
    """A measure's file, imported again only when it or a helper changes: traces are kept by function."""

    _last_used: ClassVar["KeptCode | None"] = None

    def __init__(self, location: str) -> None:
        self._folder = Path(location).parent
        self._code = EntryCode()
        self._modules: dict[str, str] = {}  # the digest of each of the author's files that it imported
        self._set_aside: dict[str, ModuleType] = {}

    def describe(self, entry: Entry) -> list[dict[str, Any]]:
        self._take_turn()
        if any(not Path(file).is_file() or digests.of_file(Path(file)) != was for file, was in self._modules.items()):
            unimport(self._modules)
            self._code, self._modules = EntryCode(), {}
        with importing_from_text(self._modules):
            return self._code.describe(entry)

    def run(self, entry: Entry, network: Network, data: Data) -> Any:
        if entry.kind != "file":
            return self._code.load(entry)(network, data)
        self._take_turn()
        with importing_from_text(self._modules):
            return self._code.load(entry)(network, data)

    def _take_turn(self) -> None:
        """Two files may each have a helper of one name, for which Python holds a single module."""
        previous, KeptCode._last_used = KeptCode._last_used, self
        if previous is None or previous is self:
            return
        previous._step_aside()
        sys.modules.update(self._set_aside)
        with contextlib.suppress(ValueError):
            sys.path.remove(str(self._folder))
        sys.path.insert(0, str(self._folder))

    def _step_aside(self) -> None:
        self._set_aside = unimport({file for file in self._modules if Path(file).is_relative_to(self._folder)})


@functools.lru_cache(maxsize=64)
def code_at(location: str) -> KeptCode:
    return KeptCode(location)
