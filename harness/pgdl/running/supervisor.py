"""Taking requests through their stages in one worker, under the limits. A pool and a cluster both do it this way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import click

from pgdl.backends.startup import keeping_programs, keras_environment
from pgdl.running import machine
from pgdl.running.evaluation import Evaluator
from pgdl.running.messages import Reply, Request, Stage
from pgdl.running.process import ProcessLost
from pgdl.running.sandbox import Confinement, Sandbox
from pgdl.running.worker import Worker

OPENING_SECONDS = 600  # importing TensorFlow and reading a model are not the measure's time
IMPORT_GRACE_SECONDS = 15
DEFAULT_MEMORY_FRACTION = 0.8
_WORKER_LOST = ("crashed", "out-of-memory", "timeout")


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int | None
    confinement: Confinement | None = None
    programs: Path | None = None  # where a worker may keep what it compiles; one in the sandbox never does

    def memory_here(self) -> int:
        return self.memory or int(DEFAULT_MEMORY_FRACTION * machine.memory())


class _Performer(Protocol):
    """Where an `Evaluator` lives: in a worker, in a sandbox, or in this process."""

    def perform(self, stage: Stage, request: Request, seconds: float, memory: int) -> Reply: ...
    def memory(self) -> int: ...
    def close(self) -> None: ...


class _Unconfined(Worker):
    def perform(self, stage: Stage, request: Request, seconds: float, memory: int) -> Reply:
        return self.call(Evaluator.perform, stage, request, seconds=seconds, memory=memory)


class _InThisProcess:
    """For debugging, with no limits."""

    def __init__(self) -> None:
        self._evaluator = Evaluator()

    def perform(self, stage: Stage, request: Request, seconds: float, memory: int) -> Reply:
        return self._evaluator.perform(stage, request)

    def memory(self) -> int:
        return 0

    def close(self) -> None:
        self._evaluator.forget_imports()


@dataclass
class _Engagement:
    """A running worker, and what has happened in it."""

    performer: _Performer
    dedication: tuple[str | None, ...]  # it serves only requests that agree on this
    open_model: tuple[str | None, ...] | None = None  # the path, the stamp, and the data that it was opened for
    has_imported: bool = False
    usual_memory: int = 0  # what it held after its first model


class Supervisor:
    """It starts a worker when one is needed, and replaces one that is lost. Use it from one thread."""

    def __init__(self, limits: Limits, share: machine.Share, stopped: Callable[[], bool]) -> None:
        self.share, self._limits, self._stopped = share, limits, stopped
        self._memory_limit = limits.memory_here()
        self._engagement: _Engagement | None = None

    def describe(self, request: Request) -> Reply:
        reply = self._perform(self._engage(request), "describe", request, self._allowance("describe", request))
        if reply.status in _WORKER_LOST:
            self.close()
        return reply

    def evaluate(self, request: Request) -> Reply:
        """The reply of the last stage that was reached. The model stays open for its next measure."""
        engagement, model = self._engage(request), _model_of(request)
        stages: list[Stage] = ["import", "evaluate"]
        if engagement.open_model != model:
            stages.insert(0, "open")
        # A confined entry that has been imported controls its process, and could do its work during any stage.
        charge_all = self._limits.confinement is not None and engagement.has_imported
        spent, printed = 0.0, ""
        for stage in stages:
            if charge_all:
                reply = self._perform(engagement, stage, request, self._limits.seconds, spent)
            else:
                reply = self._perform(engagement, stage, request, self._allowance(stage, request))
            spent = spent + reply.seconds if charge_all else reply.seconds
            printed += reply.output
            if reply.status != "ok":
                break
        accident = reply.accident or (stage == "open" and not charge_all)  # none of the entry's code was running
        engagement.open_model = None if stage == "open" else model
        engagement.has_imported |= stage != "open"
        if reply.status in _WORKER_LOST:
            self.close()
        return replace(reply, output=click.unstyle(printed), seconds=spent, accident=accident)

    def close(self) -> None:
        if engagement := self._engagement:
            self._engagement = None
            engagement.performer.close()

    def _allowance(self, stage: Stage, request: Request) -> float:
        if stage == "open":
            return max(self._limits.seconds, OPENING_SECONDS)
        if request.entry.kind == "function":  # the time limit is for measures
            return max(self._limits.seconds, 2 * OPENING_SECONDS)
        return self._limits.seconds + (0 if stage == "evaluate" else IMPORT_GRACE_SECONDS)

    def _perform(
        self, engagement: _Engagement, stage: Stage, request: Request, allowed: float, spent: float = 0.0
    ) -> Reply:
        left = max(allowed - spent, 1e-3)
        try:
            reply = engagement.performer.perform(stage, request, left, self._memory_limit)
        except ProcessLost as lost:
            seconds = left if lost.status == "timeout" else 0.0
            reply = Reply(lost.status, reason=lost.reason, seconds=seconds, accident=lost.accident)
        if reply.status == "timeout" or (reply.status == "ok" and reply.seconds > left and not request.debug):
            # An answer comes late without the worker being killed if we were suspended, as by Ctrl-Z.
            accident = reply.accident or reply.status == "ok"
            reason = f"ran past the time limit of {allowed:g} s"
            reply = Reply("timeout", reason=reason, seconds=reply.seconds, accident=accident)
        return replace(reply, stage=stage, reason=reply.reason and click.unstyle(reply.reason))

    def _engage(self, request: Request) -> _Engagement:
        """The running worker, unless it has run other code, which may have changed anything in it, or it leaks."""
        dedication = request.entry.owner, request.backend, request.data if self._limits.confinement else None
        if current := self._engagement:
            same_model = current.open_model == _model_of(request)
            if current.dedication == dedication and (same_model or not _leaks(current)):
                return current
        self.close()
        self._engagement = _Engagement(self._start(request), dedication)
        return self._engagement

    def _start(self, request: Request) -> _Performer:
        if request.debug:
            return _InThisProcess()
        settings = self.share.environment() | keras_environment(request.backend or "")
        if confinement := self._limits.confinement:
            return Sandbox(request, confinement, settings, self._stopped)
        if self._limits.programs:
            settings |= keeping_programs(self._limits.programs)
        return _Unconfined(Path(request.scratch), settings, self._stopped, Evaluator)


def _model_of(request: Request) -> tuple[str | None, ...]:
    return request.model, request.model_stamp, request.data, request.unlabelled


def _leaks(engagement: _Engagement) -> bool:
    held = engagement.performer.memory()
    engagement.usual_memory = engagement.usual_memory or held
    return held > 2 * engagement.usual_memory
