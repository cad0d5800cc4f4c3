"""`Lowered`: what an importer makes of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pgdl.arrays import Array
from pgdl.errors import Unsupported
from pgdl.network.declared import Declared
from pgdl.network.graph import Graph
from pgdl.network.weights import Weights


def _no_model() -> Any:
    raise Unsupported("a network with changed weights has no model of its framework")


def _copies(arrays: Any) -> list[Array]:
    return [np.array(array) for array in arrays]


@dataclass(frozen=True)
class Origin:
    """Where a network came from. Each function makes what it returns anew."""

    model: Callable[[], Any] = _no_model  # of its own framework, with whatever ending it was given
    logits_model: Callable[[], Any] = _no_model  # the same, ending in the logits
    initial_weights: Callable[[], Sequence[Array]] | None = None  # the graph's arrays before training
    path: Path | None = None
    as_arrays: Callable[[Any], list[Array]] = _copies  # from weights as its framework lists them to the graph's arrays
    declared: Declared = field(default_factory=Declared)


@dataclass(frozen=True)
class Lowered:
    """A graph whose output is logits, and its weights."""

    graph: Graph
    weights: Weights
    origin: Origin = Origin()
