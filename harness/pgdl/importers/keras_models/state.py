"""All that decides what a layer with code or state of its own computes, apart from its weights."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgdl.importers.keras_models import dialects
from pgdl.inspection.authored import names_in
from pgdl.inspection.identity import identify

# What `compile` and `fit` keep on a model.
_OF_TRAINING = {
    *("compiled", "compiled_loss", "compiled_metrics", "history", "jit_compile", "loss", "optimizer", "run_eagerly"),
    *("steps_per_execution", "unrolled_steps_per_execution", "stop_evaluating", "stop_predicting", "stop_training"),
    *("predict_function", "test_function", "train_function", "train_tf_function"),
}
_IDLE_IN_INFERENCE = {"Metric", "SeedGenerator", "RandomGenerator", "BaseOptimizer", "Callback"}


@dataclass(frozen=True, eq=False)
class LiveLayer:
    """Equal for one layer object, for as long as its code and attributes, and the globals that these name, stay."""

    layer: Any
    digest: str

    @classmethod
    def of(cls, layer: Any) -> "LiveLayer":
        parts = dialects.layers_in(layer) or [layer]
        known = {id(item): number for number, item in enumerate([*parts, *getattr(layer, "weights", ())])}

        def stand_in(value: Any) -> Any:
            return ("part", known[id(value)]) if id(value) in known else _plain(value)

        return cls(layer, identify([(type(part), _attributes(part)) for part in parts], stand_in))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LiveLayer) and other.layer is self.layer and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def _attributes(part: Any) -> dict[str, Any]:
    """Keras's private bookkeeping changes with every call, so a private attribute counts if other code names it."""
    own_classes = [kind for kind in type(part).__mro__ if not dialects.is_builtin(kind)]
    members = [getattr(member, "fget", member) for kind in own_classes for member in vars(kind).values()]
    codes = [code for member in members if (code := getattr(inspect.unwrap(member), "__code__", None))]
    named = set().union(*map(names_in, codes))
    of_training = _OF_TRAINING if hasattr(part, "fit") else ()
    return {
        name: value
        for name, value in vars(part).items()
        if name not in of_training and (name in named or not name.startswith("_"))
    }


def _plain(value: Any) -> Any:
    """What stands for one of a framework's objects, whose own state is more than what it computes with; else None."""
    kinds = {kind.__name__ for kind in type(value).__mro__ if dialects.is_builtin(kind)}
    if kinds & _IDLE_IN_INFERENCE:
        return "idle"
    if isinstance(value, type | np.ndarray | np.generic):
        return None
    if all(hasattr(type(value), name) for name in ("shape", "dtype", "__array__")):  # a tensor, or a loose variable
        return "tensor", _contents(value)
    if isinstance(value, list | dict) and type(value) not in (list, dict):  # as Keras wraps them, to track them
        return "tracked", dict(value) if isinstance(value, Mapping) else list(value)
    return None


def _contents(tensor: Any) -> Any:
    try:
        return np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)
    except Exception:  # a symbolic tensor, or one left over from a trace, has none
        return "symbolic"
