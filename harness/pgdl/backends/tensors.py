"""Tensor operations for measures, which import Keras only when first used."""

import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

Tensor: TypeAlias = Any
KerasModel: TypeAlias = Any


class _Deferred:
    """A module that is imported on first use: defining and listing measures must not import TensorFlow."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self._module), name)


class _Ops(_Deferred):
    """`keras.ops`, and the few operations that it lacks."""

    def vjp(self, function: Callable[[Any], tuple[Tensor, Any]], primals: Any) -> tuple[Tensor, Any, Any]:
        """For `function(primals) = (output, extras)`: the output, its pullback, and the extras."""
        return backend.vjp(function, primals)  # type: ignore[no-any-return]

    def scan(self, step: Callable[[Any, Any], tuple[Any, Tensor]], state: Any, inputs: Any) -> tuple[Any, Tensor]:
        """`state, output = step(state, row)` over the rows of `inputs`: the last state and all outputs."""
        return backend.scan(step, state, inputs)  # type: ignore[no-any-return]

    def fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiled with XLA, which is faster for chains of cheap operations and slower for convolutions."""
        return backend.fused(function)  # type: ignore[no-any-return]

    def row_dot(self, first: Tensor, second: Tensor) -> Tensor:
        """The inner product of each example of one batch with the same example of another."""
        return self.sum(first * second, axis=tuple(range(1, len(first.shape))))

    def row_squares(self, batch: Tensor) -> Tensor:
        """The squared length of each example."""
        return self.row_dot(batch, batch)

    def row_scale(self, batch: Tensor, factors: Tensor) -> Tensor:
        """Each example times its own factor."""
        return batch * self.reshape(factors, (-1,) + (1,) * (len(batch.shape) - 1))

    def margin_weights(self, logits: Tensor, labels: Tensor) -> Tensor:
        """+1 on each label and -1 on its strongest rival: the weights on the logits that give the margin."""
        own = self.one_hot(labels, logits.shape[1])
        return own - self.one_hot(self.argmax(self.where(own > 0, -1e30, logits), axis=1), logits.shape[1])


backend = _Deferred("pgdl.backends.backend")
tree = _Deferred("keras.tree")
ops = _Ops("keras.ops")
