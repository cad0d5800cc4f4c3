"""A competition's rules for running entries: the first failure on a task ends the entry's work there."""

from collections.abc import Sequence
from dataclasses import replace

from pgdl.progress import note
from pgdl.running import digests
from pgdl.running.entries import Entry
from pgdl.running.messages import Reply
from pgdl.running.plan import Job
from pgdl.running.results import Result
from pgdl.running.runner import Rules, Runner
from pgdl.tasks.task import Task

_HOW_TO_RETRY = "`pgdl cache clear --failures` has it tried again."
_OWN_FAILURES = ("error", "invalid", "timeout", "out-of-memory", "crashed")


def run_competition(runner: Runner, tasks: Sequence[Task], entries: Sequence[Entry]) -> list[Result]:
    return runner.run([task.group() for task in tasks], entries, rules=_CompetitionRules(runner))


class _CompetitionRules(Rules):
    """A confined entry's own failure is remembered, so that one that hangs does not delay every later run.

    An entry that is not confined may have failed for a cause that has since gone, and is always tried again.
    """

    def __init__(self, runner: Runner) -> None:
        self._store, self._limits = runner.store, runner.limits
        self._lost: set[tuple[str, str]] = set()  # entries' labels, each with a task's name

    def recall(self, job: Job) -> Reply | None:
        if not (failure := self._store.get("failures", self._failure_key(job))):
            return None
        return replace(failure, reason=f"{failure.reason}\nThis is remembered from an earlier run. {_HOW_TO_RETRY}")

    def permit(self, job: Job) -> bool:
        return (job.entry.label, job.group) not in self._lost

    def observe(self, job: Job, reply: Reply, *, cached: bool) -> None:
        if reply.status == "ok":
            return
        if reply.status in _OWN_FAILURES:
            if cached and self.permit(job):
                note(f"{job.entry.label} failed {job.group} in an earlier run. {_HOW_TO_RETRY}")
            elif not cached and self._limits.confinement and not reply.accident and job.is_unchanged():
                self._store.put("failures", self._failure_key(job), reply)
        self._lost.add((job.entry.label, job.group))

    def _failure_key(self, job: Job) -> str:
        return digests.of_value([job.key, self._limits.seconds, self._limits.memory_here()])
