"""One model's measures on one worker, under the limits. The same code runs here and on a cluster."""

from dataclasses import dataclass, replace

import psutil

from pgdl.running import evaluation, sandbox
from pgdl.running.evaluation import Request, Step
from pgdl.running.process import Worker, WorkerLost
from pgdl.running.results import Outcome

OPENING_SECONDS = 600  # importing TensorFlow and reading a model are not the measure's time
IMPORT_GRACE_SECONDS = 15


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int | None
    confinement: sandbox.Confinement | None = None


def run_step(worker: Worker, step: Step, request: Request, limits: Limits, spent: float | None = None) -> Outcome:
    """With `spent`, the step is charged to the time limit, of which that much has gone."""
    allowed = {"open": max(limits.seconds, OPENING_SECONDS), "evaluate": limits.seconds}
    seconds = allowed.get(step, limits.seconds + IMPORT_GRACE_SECONDS) if spent is None else limits.seconds
    left = max(seconds - (spent or 0), 1e-3)
    memory = limits.memory or int(0.8 * psutil.virtual_memory().total)
    try:
        if limits.confinement:
            arguments = step, request, limits.confinement, worker.share
            outcome = worker.call(sandbox.relay, *arguments, seconds=left, memory=memory)
        else:
            outcome = worker.call(evaluation.perform, step, request, seconds=left, memory=memory)
    except WorkerLost as lost:
        outcome = Outcome(lost.status, reason=lost.reason, seconds=left if lost.status == "timeout" else 0.0)
    if outcome.status == "timeout" or (outcome.status == "ok" and outcome.seconds > left and not request.debug):
        return Outcome("timeout", reason=f"ran past the time limit of {seconds:g} s", seconds=outcome.seconds)
    return outcome


def evaluate(worker: Worker, request: Request, limits: Limits) -> tuple[Step, Outcome]:
    """The step that was reached, and its outcome. The model stays open in the worker for its next measure."""
    opened = request.model, request.data
    worker.dedicate(request.entry.owner, may_recycle=worker.holding != opened)
    printed = ""
    steps: list[Step] = ["import", "evaluate"] if worker.holding == opened else ["open", "import", "evaluate"]
    # Once a confined entry has been imported, every step runs in a process that it controls.
    spent = 0.0 if limits.confinement and worker.imported_beside == request.data else None
    worker.holding = worker.imported_beside = None
    for step in steps:
        outcome = run_step(worker, step, request, limits, spent)
        if spent is not None:
            spent += outcome.seconds
        printed += outcome.output
        if outcome.status != "ok":
            break
    if outcome.status in ("crashed", "out-of-memory", "timeout"):
        worker.close()
    elif step != "open":
        worker.holding, worker.imported_beside = opened, request.data
    elif spent is not None:
        worker.imported_beside = request.data
    return step, replace(outcome, output=printed, seconds=spent or outcome.seconds)
