"""`pgdl tasks list` and `pgdl tasks check`."""

from typing import Unpack

import pandas as pd

from pgdl.data.examples import Data
from pgdl.network.network import Network
from pgdl.plugins.measure import measure
from pgdl.report.files import frame_of
from pgdl.running.options import Options, Running
from pgdl.running.runner import Runner
from pgdl.tasks.reference import load_reference
from pgdl.tasks.task import Locations, find_tasks, reference_file


def list_tasks(tasks: Locations = None) -> pd.DataFrame:
    """A row for each task there; by default, the bundled one."""
    rows = []
    for task in find_tasks(tasks):
        reference = load_reference(task.path) if reference_file(task.path) else None
        rows.append({
            "task": task.name,
            "models": len(task.models),
            "hyperparameters": reference and list(reference.hyperparameters),
            "lowest_test_accuracy": reference and float(reference.test_accuracy.min()),
            "highest_test_accuracy": reference and float(reference.test_accuracy.max()),
            "path": str(task.path),
        })  # fmt: skip
    return frame_of(rows)


def check_task(tasks: Locations = None, *, tolerance: float = 0.005, **running: Unpack[Running]) -> pd.DataFrame:
    """Read every file, and recompute each model's training accuracy against the reference: a row for each model."""
    opened = find_tasks(tasks)
    references = {task.name: load_reference(task.path) for task in opened if reference_file(task.path)}
    for task in opened:
        if task.has_test_data:
            task.test_source().check()
    defaults: Running = {"time_limit": 24 * 3600}
    with Runner(Options(**defaults | running | {"cache": False})) as runner:
        results = runner.run([task.group() for task in opened], runner.entries(measure(_training_accuracy)))
    rows = []
    for task in opened:
        found = {result.model: result for result in results if result.task == task.name}
        reference = references.get(task.name)
        expected = dict(zip(reference.models, reference.train_accuracy.tolist(), strict=True)) if reference else {}
        for model in found | expected:
            result, wanted = found.get(model), expected.get(model)
            if result is None:
                fault = f"{task.path / model} is missing, and the reference lists it. Restore it, or drop the entry."
            elif result.value is None:
                fault = str(result.reason)
            elif reference and wanted is None:
                fault = f"{reference_file(task.path)} has no entry for it. Add one, or remove the model."
            elif wanted is not None and abs(result.value - wanted) > tolerance:
                fault = f"{task.models[model]} does not give the reference's accuracy. Check its weights and the data."
            else:
                fault = None
            accuracies = {"train_accuracy": result and result.value, "reference_accuracy": wanted}
            rows.append({"task": task.name, "model": model, "passed": not fault} | accuracies | {"reason": fault})
    return frame_of(rows)


def _training_accuracy(net: Network, data: Data) -> float:
    if net.origin.initial_weights:
        net.origin.initial_weights()
    return net.accuracy(data)
