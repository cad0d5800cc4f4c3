"""`Lowered`: what an importer makes of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pgdl.arrays import Array
from pgdl.errors import Unsupported
from pgdl.network.declared import Declared
from pgdl.network.graph import Graph
from pgdl.network.weights import Weights


def _no_model() -> Any:
    raise Unsupported("a network with changed weights has no model of its framework")


@dataclass(frozen=True)
class Origin:
    """Where a network came from. Each function makes what it returns anew."""

    model: Callable[[], Any] = _no_model  # of its own framework, with whatever ending it was given
    logits_model: Callable[[], Any] = _no_model  # the same, ending in the logits
    initial_weights: Callable[[], Sequence[Array]] | None = None  # like `model.get_weights()`, before training
    path: Path | None = None
    declared: Declared = field(default_factory=Declared)


@dataclass(frozen=True)
class Lowered:
    """A graph whose output is logits, and its weights."""

    graph: Graph
    weights: Weights
    origin: Origin = Origin()
