"""Score complexity measures against the generalization of trained Keras models."""

import importlib
from typing import TYPE_CHECKING, Any

from pgdl.data import Array, Data, Samples
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.measures import Measure, measure
from pgdl.network.forward import Forward, Trace
from pgdl.network.graph import Site
from pgdl.network.network import Network
from pgdl.network.operators import Layer
from pgdl.plugins import hookimpl
from pgdl.sharing import per_task
from pgdl.tensors import Tensor, ops

if TYPE_CHECKING:
    from pgdl.building.build import build_task
    from pgdl.checks.measure import check_measure
    from pgdl.checks.task import check_task, list_tasks
    from pgdl.codabench.bundle import export_task
    from pgdl.fetching import fetch_task
    from pgdl.formats.datasets import load_data
    from pgdl.network.loading import load_network
    from pgdl.tasks import Task, open_task
    from pgdl.workflows.leaderboard import leaderboard
    from pgdl.workflows.rank import rank
    from pgdl.workflows.score import predict, score

# Imported on first use: `pgdl --help` must not wait for pandas, nor a cached run for TensorFlow.
_HOMES = {
    "building.build": ["build_task"],
    "checks.measure": ["check_measure"],
    "checks.task": ["check_task", "list_tasks"],
    "codabench.bundle": ["export_task"],
    "fetching": ["fetch_task"],
    "formats.datasets": ["load_data"],
    "network.loading": ["load_network"],
    "tasks": ["Task", "open_task"],
    "workflows.leaderboard": ["leaderboard"],
    "workflows.rank": ["rank"],
    "workflows.score": ["predict", "score"],
}

__all__ = [
    "Array", "Data", "Forward", "InputError", "Layer", "Measure", "Network", "Samples", "Site", "Task", "Tensor",
    "Trace", "Undefined", "Unsupported", "build_task", "check_measure", "check_task", "export_task", "fetch_task",
    "hookimpl", "leaderboard", "list_tasks", "load_data", "load_network", "measure", "open_task", "ops",
    "per_task", "predict", "rank", "score",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"pgdl.{home}"), name)
    raise AttributeError(f"module 'pgdl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
