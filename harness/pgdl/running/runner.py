"""`Runner`: entries on models, taken from the cache where possible and stored as they arrive."""

import contextlib
import functools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pgdl.backends.startup import keras_environment
from pgdl.errors import InputError
from pgdl.plugins import catalogue
from pgdl.progress import note
from pgdl.running import digests, machine
from pgdl.running.cache import Cache, cache_folder, programs_folder
from pgdl.running.dispatch import Dispatcher
from pgdl.running.entries import Entry, function_entry, return_adapter
from pgdl.running.loading import SentLoader, digest_of_network
from pgdl.running.messages import Reply, Request
from pgdl.running.options import Options
from pgdl.running.plan import Job, ModelGroup, Planner
from pgdl.running.results import Result
from pgdl.running.reuse import ReplyStore, Reuse, most_telling
from pgdl.running.sandbox import Confinement
from pgdl.running.scratch import scratch_folder
from pgdl.running.specs import Specs, resolve
from pgdl.running.supervisor import Limits, Supervisor
from pgdl.running.worker import Worker

T = TypeVar("T")
_SKIPPED = Reply("skipped", reason="not run, since the entry had already failed this task")


class Rules:
    """A caller's say in which jobs are run. These run them all."""

    def recall(self, job: Job) -> Reply | None:
        """A reply for a job that has no cached result, if the rules have one."""
        return None

    def permit(self, job: Job) -> bool:
        return True

    def observe(self, job: Job, reply: Reply, *, cached: bool) -> None:
        """Called with each reply, before the next job is asked about."""


@dataclass(frozen=True)
class Applied(Generic[T]):
    """What a function returned for one model, or else why it did not."""

    value: T | None
    reason: str | None


class Runner:
    """Use it in a `with` block, at whose end no worker or temporary file is left.

    `strict` fails a measure that changes the weights or the data. With `confinement`, entries run in the sandbox.
    With `echo`, what they print is shown.
    """

    def __init__(
        self, options: Options, *, strict: bool = False, confinement: Confinement | None = None, echo: bool = True
    ) -> None:
        self.options, self._strict, self._confined = options, strict, confinement is not None
        self._echo = echo
        if options.loader and self._confined:
            raise InputError("a loader cannot run in the sandbox. Save the models in a format that pgdl reads.")
        self._caching = options.cache and not options.debug
        programs = programs_folder() if self._caching else None
        self.limits = Limits(options.time_limit, options.memory_bytes, confinement, programs)
        self._cache = Cache(enabled=self._caching)
        self.store = ReplyStore(self._cache)
        self._runs: list[Reuse] = []
        self._loaded: dict[Path, str] = {}  # the digest of the network that the loader gave for each model

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as exits:
            self.scratch = exits.enter_context(scratch_folder(cache_folder() if self.options.scheduler else None))
            loader = SentLoader.of(self.options.loader, self.scratch) if self.options.loader else None
            self._dispatcher = Dispatcher(self.options, self.limits, self.scratch, self._cache, strict=self._strict)
            exits.callback(self._dispatcher.close)
            self._exits = exits.pop_all()
        self._planner = Planner(self._cache, confined=self._confined, loader=loader)
        return self

    def __exit__(self, interruption: type[BaseException] | None, *_: object) -> None:
        with self._exits:
            for run in self._runs if interruption is None else []:
                run.finish()

    def entries(self, specs: Specs) -> list[Entry]:
        for fault in catalogue.faults():
            note(fault)
        # Its worker serves all the settings of a sweep, and no more: a file may import Keras before we set it up.
        describer = Supervisor(self.limits, machine.Share(1), stopped=lambda: False)
        with contextlib.closing(describer):
            describe = functools.partial(self._describe, describer)
            return resolve(specs, self.scratch, describe, in_this_process=self.options.debug)

    def run(self, groups: Sequence[ModelGroup], entries: Sequence[Entry], rules: Rules | None = None) -> list[Result]:
        """A result for each entry, group and model, in that order."""
        return self.run_seeds(groups, entries, [self.options.seed], rules)[0]

    def run_seeds(
        self, groups: Sequence[ModelGroup], entries: Sequence[Entry], seeds: Sequence[int], rules: Rules | None = None
    ) -> list[list[Result]]:
        """What `run` gives for each seed. A model is opened once for them all."""
        plans = [self._plan(groups, entries, seed) for seed in seeds]
        cached, computed = self._answer([job for plan in plans for job in plan], rules or Rules(), "Measuring")
        return [
            [_result(job, cached.get(job) or computed.get(job) or _SKIPPED, cached=job in cached) for job in plan]
            for plan in plans
        ]

    def apply(
        self, function: Callable[..., T], group: ModelGroup, title: str, **arguments: Any
    ) -> dict[str, Applied[T]]:
        """`function(network, data, **arguments)` for each model, in workers and cached as a built-in measure is.

        The function is at the top level of one of pgdl's modules. Its arguments are JSON, and its annotated return
        type is one that pydantic can write as JSON. The data has seed 0, is not yet shaped for the network, and
        holds the group's unlabelled inputs, if it has any.
        """
        entry = function_entry(function, arguments, unlabelled=group.unlabelled is not None)
        jobs = self._plan([group], [entry], seed=0)
        cached, computed = self._answer(jobs, Rules(), title)
        adapter, replies = return_adapter(function), cached | computed
        applied = {}
        for job in jobs:
            reply = replies[job]
            value = adapter.validate_json(reply.value) if reply.status == "ok" else None
            applied[job.model.name] = Applied(value, reply.reason)
        return applied

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """One of pgdl's own functions, in a worker of its own, so that this process need not import Keras."""
        with contextlib.closing(Worker(self.scratch, keras_environment())) as worker:
            return worker.call(function, *arguments)

    def _plan(self, groups: Sequence[ModelGroup], entries: Sequence[Entry], seed: int) -> list[Job]:
        """With a loader, each key also stands for the network that the loader gives in this run."""
        jobs = self._planner.jobs(groups, entries, seed)
        if not (self.options.loader and self._caching):
            return jobs
        openings = self._planner.jobs(groups, [function_entry(digest_of_network, {}, unlabelled=False)], seed=0)
        openings = [job for job in openings if job.model.path not in self._loaded]
        for job, reply in self._dispatcher.compute(openings, jobs, "Opening models", arrived=self._show_output).items():
            self._loaded[job.model.path] = reply.value if reply.status == "ok" else uuid.uuid4().hex
        return [replace(job, key=digests.of_value([job.key, self._loaded[job.model.path]])) for job in jobs]

    def _show_output(self, job: Job, reply: Reply) -> None:
        speaker = job.model.name if job.entry.kind == "function" else f"{job.entry.label} on {job.model.name}"
        for line in reply.output.splitlines() if self._echo else []:
            note(f"{speaker}: {line}")

    def _describe(self, supervisor: Supervisor, entry: Entry) -> list[dict[str, Any]]:
        key = self._planner.description_key(entry)
        if (reply := self.store.get("results", key)) is None:
            reply = supervisor.describe(Request(entry, str(self.scratch), debug=self.options.debug))
            if reply.status != "ok":
                names_file = str(reply.reason).startswith(entry.location)
                raise InputError(reply.reason if names_file else f"{entry.location}: {reply.reason}")
            if all(fields.get("pure") for fields in reply.value):
                self.store.put("results", key, reply)
        return list(reply.value)

    def _answer(self, jobs: list[Job], rules: Rules, title: str) -> tuple[dict[Job, Reply], dict[Job, Reply]]:
        """The replies that were reused, and those that were computed. A job that the rules forbade is in neither."""
        reuse = Reuse(self.store, jobs, confined=self._confined)
        self._runs.append(reuse)
        cached = {job: reply for job, reply in reuse.lasting().items() if self._is_in_time(job, reply)}
        cached |= {job: reply for job in jobs if job not in cached and (reply := rules.recall(job))}
        resumed, computed = self._resume(reuse, jobs)
        cached |= resumed
        for job, reply in (cached | computed).items():
            rules.observe(job, reply, cached=job in cached)
        todo = [job for job in jobs if job not in cached and job not in computed and rules.permit(job)]
        if cached and todo:
            note(f"{len(cached)} of {len(jobs)} results are cached.")

        def arrived(job: Job, reply: Reply) -> None:
            rules.observe(job, reply, cached=False)
            reuse.keep(job, reply)
            self._show_output(job, reply)

        try:
            return cached, computed | self._dispatcher.compute(todo, jobs, title, rules.permit, arrived)
        finally:
            reuse.flush()

    def _resume(self, reuse: Reuse, jobs: list[Job]) -> tuple[dict[Job, Reply], dict[Job, Reply]]:
        """What an interrupted run left and a check confirms; and the replies of the checks."""
        left_with = {most_telling(left): left for left in reuse.unfinished()}
        checks = self._dispatcher.compute(list(left_with), jobs, "Checking the interrupted run")
        resumed: dict[Job, Reply] = {}
        for checked, again in checks.items():
            left = left_with[checked]
            if reuse.confirm(checked, left[checked], again):
                resumed |= {job: reply for job, reply in left.items() if self._is_in_time(job, reply)}
            else:
                note(f"{checked.entry.label} now gives another value than in the interrupted run, and starts again.")
                reuse.keep(checked, again)
        return resumed, {job: reply for job, reply in checks.items() if job not in resumed}

    def _is_in_time(self, job: Job, reply: Reply) -> bool:
        return reply.seconds <= self.limits.seconds or job.entry.kind == "function"


def _result(job: Job, reply: Reply, *, cached: bool) -> Result:
    return Result(
        measure=job.entry.label,
        task=job.group,
        model=job.model.name,
        status=reply.status,
        value=reply.value,
        reason=reply.reason,
        seconds=reply.seconds,
        cached=cached,
        outside_rule=job.entry.unlabelled,
        provenance=job.provenance,
        interval=reply.interval,
    )
