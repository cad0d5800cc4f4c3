"""Which earlier results may stand in for new ones.

What arbitrary code depends on cannot be known, so its results are kept only until their run finishes, and a run that
resumes first computes one of them again. Results are kept for good where the key does hold all that decides them: for
our own code, for a measure that declares itself pure, and for an entry in the sandbox, which can see nothing else.
"""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from pgdl.running import digests
from pgdl.running.cache import Cache, Shelf
from pgdl.running.messages import Reply
from pgdl.running.plan import Job

_ANSWERS = ("ok", "undefined", "unsupported")
_ROUNDING = 1e-6  # another number of threads sums in another order
# Looking at 100,000 files takes half a second, so where it is slow it is not done for every reply.
_SLOW_LOOK_SECONDS = 0.05
_SHARE_SPENT_LOOKING = 0.05


class ReplyStore:
    """Replies in the cache. One is served only while the author's modules that it ran are as they were."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._digest_of_module = functools.cache(_digest_if_present)

    def get(self, shelf: Shelf, key: str) -> Reply | None:
        if (stored := self._cache.read(shelf, key)) is None:
            return None
        reply = Reply(**stored)
        unchanged = all(self._digest_of_module(path) == digest for path, digest in reply.modules.items())
        return reply if unchanged else None

    def put(self, shelf: Shelf, key: str, reply: Reply) -> None:
        self._cache.write(shelf, key, asdict(replace(reply, output="")))

    def delete(self, shelf: Shelf, key: str) -> None:
        self._cache.delete(shelf, key)


class Reuse:
    """The earlier results of one list of jobs, and the keeping of new ones."""

    def __init__(self, store: ReplyStore, jobs: Iterable[Job], *, confined: bool) -> None:
        self._store = store
        self._waiting: dict[Job, Reply] = {}  # to be stored, once the data's files are seen to be unchanged
        self._next_flush = 0.0
        self._lasting: list[Job] = []
        self._resumable: dict[tuple[str, str], list[Job]] = defaultdict(list)  # by entry and group
        for job in jobs:
            if confined or job.entry.built_in or job.entry.pure:
                self._lasting.append(job)
            else:
                self._resumable[job.entry.label, job.group].append(job)
        # Only the same jobs resume a run. Else results that passed no common check could be mixed.
        self._unfinished_keys: dict[Job, str] = {}
        for siblings in self._resumable.values():
            whole = digests.of_value([job.key for job in siblings])
            self._unfinished_keys |= {job: digests.of_value([whole, job.key]) for job in siblings}

    def lasting(self) -> dict[Job, Reply]:
        return {job: reply for job in self._lasting if (reply := self._store.get("results", job.key))}

    def unfinished(self) -> list[dict[Job, Reply]]:
        """For each entry and group, what an interrupted run left. It must pass `confirm` before it is used."""
        left = [
            {job: reply for job in siblings if (reply := self._store.get("unfinished", self._unfinished_keys[job]))}
            for siblings in self._resumable.values()
        ]
        return list(filter(None, left))

    def confirm(self, job: Job, earlier: Reply, again: Reply) -> bool:
        """Whether a job gave the same value again. If not, all that was left with it is dropped."""
        if again.status == "ok" and math.isclose(again.value, earlier.value, rel_tol=_ROUNDING):
            return True
        for sibling in self._resumable[job.entry.label, job.group]:
            self._store.delete("unfinished", self._unfinished_keys[sibling])
        return False

    def keep(self, job: Job, reply: Reply) -> None:
        """Store the reply, now or by the next `flush`, unless one of the job's files has changed."""
        statuses = ("ok",) if job in self._unfinished_keys else _ANSWERS
        if reply.status in statuses and job.entry.is_unchanged() and job.model.is_unchanged():
            self._waiting[job] = reply
        if time.monotonic() >= self._next_flush:
            self.flush()

    def flush(self) -> None:
        """Store the replies that wait. Data that is unchanged now was so all along, so one look serves them all."""
        waiting, self._waiting = self._waiting, {}
        start = time.monotonic()
        used = {data for job in waiting for data in job.data}
        changed = {data for data in used if not data.is_unchanged()}
        if (seconds := time.monotonic() - start) > _SLOW_LOOK_SECONDS:
            self._next_flush = time.monotonic() + seconds / _SHARE_SPENT_LOOKING
        for job, reply in waiting.items():
            if not changed.isdisjoint(job.data):
                continue
            if job in self._unfinished_keys:
                self._store.put("unfinished", self._unfinished_keys[job], reply)
            else:
                self._store.put("results", job.key, reply)

    def finish(self) -> None:
        for key in self._unfinished_keys.values():
            self._store.delete("unfinished", key)


def most_telling(left: Mapping[Job, Reply]) -> Job:
    """The job to compute again: a value of zero would survive many changes."""
    return max(left, key=lambda job: abs(left[job].value))


def _digest_if_present(path: str) -> str | None:
    try:
        return digests.of_file(Path(path))
    except OSError:
        return None
