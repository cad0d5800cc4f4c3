"""The options that every workflow shares."""

import re
from dataclasses import dataclass
from typing import TypedDict

from pgdl.errors import InputError
from pgdl.importers.loaders import Loader


class Running(TypedDict, total=False):
    seed: int
    jobs: int | None
    time_limit: float
    memory_limit: int | str | None
    cache: bool
    scheduler: str | None
    debug: bool
    loader: Loader | None


@dataclass(frozen=True)
class Options:
    seed: int = 0
    jobs: int | None = None
    time_limit: float = 300
    memory_limit: int | str | None = None  # bytes, or a size such as "4GB"
    cache: bool = True
    scheduler: str | None = None
    debug: bool = False
    loader: Loader | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**31:
            raise InputError(f"the seed is {self.seed}. Give a whole number from 0 to {2**31 - 1}.")
        if not self.time_limit > 0 or (self.jobs is not None and self.jobs < 1):
            raise InputError("the time limit and the number of jobs must be positive.")
        if self.debug and self.scheduler:
            raise InputError("--debug runs in this process. Leave out --scheduler.")
        object.__setattr__(self, "time_limit", min(self.time_limit, 1e9))  # JSON has no infinity
        object.__setattr__(self, "memory_limit", _bytes(self.memory_limit))

    @property
    def memory_bytes(self) -> int | None:
        return _bytes(self.memory_limit)


def _bytes(size: int | str | None) -> int | None:
    if size is None:
        return None
    if found := re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*(?:([KMGT])I?)?B?\s*", str(size).upper()):
        count = int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))
        if count >= 2**20:
            return count
    raise InputError(f"the memory limit is {size!r}. Give a size with its unit, such as 4GB or 1500MB.")
