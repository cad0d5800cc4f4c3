"""`Runner`: measures on models, taken from the cache where possible and stored as they arrive."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pgdl.data.sources import Source, as_float
from pgdl.errors import InputError
from pgdl.importers.files import ModelFiles
from pgdl.plugins import catalogue as plugins
from pgdl.progress import note, progress
from pgdl.running import digests
from pgdl.running.cache import Cache, cache_folder
from pgdl.running.entries import Entry, Specs, resolve
from pgdl.running.evaluation import Request
from pgdl.running.jobs import Limits, evaluate, run_step
from pgdl.running.options import Options
from pgdl.running.pool import Pool, default_jobs
from pgdl.running.process import Worker
from pgdl.running.results import Outcome, Result
from pgdl.running.sandbox import Confinement
from pgdl.running.scratch import scratch_folder
from pgdl.tasks.task import Task


@dataclass(frozen=True, eq=False)
class _Work:
    entry: Entry
    task: Task
    model: str
    seed: int
    provenance: dict[str, Any]
    key: str
    last_change: int


class Runner:
    """With `competition`, an entry's first failure on a task ends its work there, and is remembered."""

    def __init__(
        self,
        options: Options,
        tasks: Sequence[Task] = (),
        *,
        competition: bool = False,
        strict: bool = False,
        confinement: Confinement | None = None,
        unlabelled: Callable[[Task], Source] = Task.test_source,
    ) -> None:
        assert not isinstance(options.memory_limit, str)
        self.options, self._competition, self._unlabelled = options, competition, unlabelled
        self._strict = strict
        self.limits = Limits(options.time_limit, options.memory_limit, confinement)
        self._cache = Cache(enabled=options.cache and not options.debug)
        self._models = _models_of(tasks)  # they decide how many workers start
        self._decoded: dict[tuple[Source, bool], Path] = {}
        self._digest = functools.cache(lambda *files: digests.of_files(files, self._cache.file_digest))
        self._lost_tasks: set[tuple[str, str]] = set()
        self._unimportable: dict[str, Outcome] = {}
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.scratch = self._exits.enter_context(scratch_folder(cache_folder() if self.options.scheduler else None))
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @functools.cached_property
    def pool(self) -> Pool:
        jobs = self.options.jobs or default_jobs(self._models)
        return self._exits.enter_context(Pool(min(jobs, len(self._models) or 1), in_process=self.options.debug))

    def entries(self, specs: Specs) -> list[Entry]:
        for fault in plugins.faults():
            note(fault)
        return resolve(specs, self.scratch, self._inspect)

    def run(self, tasks: Sequence[Task], entries: Sequence[Entry], seed: int | None = None) -> list[Result]:
        """A result for each entry, task and model, in that order."""
        self._models = self._models or _models_of(tasks)
        common = {"seed": self.options.seed if seed is None else seed, "harness": digests.of_package("pgdl")}
        plan = [work for entry in entries for task in tasks for work in self._plan(entry, task, common)]
        results = {work: self._result(work, found, cached=True) for work in plan if (found := self._lookup(work))}
        todo = [work for work in plan if work not in results]
        if results and any(map(self._wanted, todo)):
            note(f"{len(results)} of {len(plan)} results are cached.")
        todo = list(filter(self._wanted, todo))
        with progress("Measuring", len(todo)) as advance:
            for work, outcome in self._compute(todo) if todo else ():
                if outcome:
                    results[work] = self._result(work, outcome, cached=False)
                    for line in outcome.output.splitlines():
                        note(f"{work.entry.label} on {work.model}: {line}")
                advance(1)
        skipped = Outcome("skipped", reason="not run, since the entry had already failed this task")
        return [results.get(work) or self._result(work, skipped, cached=False) for work in plan]

    def decoded(self, source: Source, *, labelled: bool = True) -> Path:
        """The folder of the source's x.npy and y.npy. Each source is decoded once, and workers map the files."""
        if (source, labelled) not in self._decoded:
            folder = Path(tempfile.mkdtemp(dir=self.scratch, prefix="data-"))
            x, y = source.examples() if labelled else (source.inputs(), np.zeros(0))
            try:
                np.save(folder / "x.npy", as_float(x))
                np.save(folder / "y.npy", y)
            except OSError as error:
                raise InputError(f"{folder}: no room for the data ({error}). Free some, or set TMPDIR.") from None
            self._decoded[source, labelled] = folder
        return self._decoded[source, labelled]

    def _inspect(self, entry: Entry) -> list[dict[str, Any]]:
        key = digests.of_value(["describe", entry.source, entry.settings, digests.of_package("pgdl")])
        if (outcome := self._cache.get(key)) is None:
            worker = self.pool.workers[0]
            worker.dedicate(entry.owner)
            request = Request(entry, str(self.scratch), debug=self.options.debug)
            outcome = run_step(worker, "describe", request, self.limits)
            if outcome.status != "ok":
                named = str(outcome.reason).startswith(entry.location)
                raise InputError(outcome.reason if named else f"{entry.location}: {outcome.reason}")
            self._cache.put(key, outcome)
        return list(outcome.value)

    def _plan(self, entry: Entry, task: Task, common: dict[str, Any]) -> Iterator[_Work]:
        sources = [task.train, *([self._unlabelled(task)] if entry.unlabelled else [])]
        shared = common | {
            "measure": entry.name,
            "source": entry.source,
            "parameters": entry.parameters,
            "data": digests.of_value([(self._digest(*s.files) if s.files else s.name, s.variant) for s in sources]),
            "versions": digests.versions(),
            "backend": entry.backend,
            "confined": self.limits.confinement is not None,
        }
        # A confined entry's own account of what it read is not to be trusted, so any installation counts.
        environment = digests.of_environment() if self.limits.confinement else None
        for model, path in task.models.items():
            last_change = _last_change(path)
            try:
                digest = self._digest(*ModelFiles.at(path).existing())
            except (InputError, OSError):
                digest = str(path)  # the worker will say what is wrong with it
            provenance = shared | {"model": digest}
            key = digests.of_value([provenance, environment])
            yield _Work(entry, task, model, common["seed"], provenance, key, last_change)

    def _failure_key(self, work: _Work) -> str:
        return digests.of_value([work.key, self.limits.seconds, self.limits.memory, digests.of_environment()])

    def _lookup(self, work: _Work) -> Outcome | None:
        outcome = self._cache.get(work.key)
        if outcome is None or outcome.seconds > self.limits.seconds:
            outcome = self._cache.get(self._failure_key(work)) if self._competition else None
        if outcome:
            self._note_failure(work, outcome)
        return outcome

    def _store(self, work: _Work, outcome: Outcome) -> None:
        self._note_failure(work, outcome)
        if _last_change(work.task.models[work.model]) != work.last_change:
            return  # replaced while the run went on, so the key may not describe what was measured
        if outcome.status in ("ok", "undefined", "unsupported"):
            self._cache.put(work.key, outcome)
        elif self._competition and outcome.status != "bad-model":
            self._cache.put(self._failure_key(work), outcome)

    def _note_failure(self, work: _Work, outcome: Outcome) -> None:
        if self._competition and outcome.status != "ok":
            self._lost_tasks.add((work.entry.label, work.task.name))

    def _wanted(self, work: _Work) -> bool:
        return (work.entry.label, work.task.name) not in self._lost_tasks

    def _compute(self, todo: list[_Work]) -> Iterator[tuple[_Work, Outcome | None]]:
        # Each worker then imports, traces and loads as little as it can.
        todo.sort(key=lambda w: (w.entry.owner, w.task.name, self._architecture(w.task.models[w.model]), w.model))
        held_out = {w.task.name: w.task for w in todo if w.entry.unlabelled}
        inputs = {name: self.decoded(self._unlabelled(task), labelled=False) for name, task in held_out.items()}
        requests = {
            work: Request(
                work.entry,
                str(self.scratch),
                str(work.task.models[work.model].absolute()),
                str(self.decoded(work.task.train)),
                str(inputs[work.task.name] / "x.npy") if work.entry.unlabelled else None,
                work.seed,
                self.options.debug,
                self._strict,
            )
            for work in todo
        }
        if self.options.scheduler:
            from pgdl.running.cluster import on_cluster

            arrivals = on_cluster(
                self.options.scheduler, [*requests.values()], self.limits, lambda n: self._wanted(todo[n])
            )
            for number, outcome in self._exits.enter_context(contextlib.closing(arrivals)):
                if outcome:
                    self._store(todo[number], outcome)
                yield todo[number], outcome
            return

        def one_model(worker: Worker, works: Iterable[_Work]) -> Iterator[tuple[_Work, Outcome | None]]:
            for work in works:
                yield work, self._evaluate(worker, work, requests[work]) if self._wanted(work) else None

        by_model = itertools.groupby(todo, lambda work: (work.entry.owner, work.task.name, work.model))
        yield from self.pool.work_through([list(works) for _, works in by_model], one_model)

    def _evaluate(self, worker: Worker, work: _Work, request: Request) -> Outcome:
        if not (outcome := self._unimportable.get(work.entry.label)):
            step, outcome = evaluate(worker, request, self.limits)
            if step == "import":  # it would fail, or hang, in the same way on every model
                self._unimportable[work.entry.label] = replace(outcome, seconds=0.0, output="")
        self._store(work, outcome)
        return outcome

    def _architecture(self, model: Path) -> str:
        return self._digest(model / "config.json") if (model / "config.json").is_file() else ""

    def _result(self, work: _Work, outcome: Outcome, *, cached: bool) -> Result:
        found = outcome.status, outcome.value, outcome.reason, outcome.seconds
        return Result(
            work.entry.label, work.task.name, work.model, *found, cached, work.entry.unlabelled, work.provenance
        )


def _models_of(tasks: Sequence[Task]) -> list[Path]:
    return [path for task in tasks for path in task.models.values()]


def _last_change(model: Path) -> int:
    try:
        return max((file.stat().st_ctime_ns for file in ModelFiles.at(model).existing()), default=0)
    except (InputError, OSError):
        return 0
