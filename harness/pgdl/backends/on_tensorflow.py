"""The TensorFlow back end, with faster ways to the same results on a CPU."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from pgdl.backends import narrow, winograd
from pgdl.backends.borrowed import ops_for
from pgdl.backends.convolution import Convolution
from pgdl.backends.interface import Backend, Pullback, Tensor
from pgdl.backends.processor import multiplies_bfloat16


@dataclass(frozen=True)
class _Tracing:
    """What is known about the code that is being traced."""

    differentiating: bool = False
    brief: bool = False


class TensorFlowBackend(Backend):
    name, ops = "tensorflow", ops_for("tensorflow")

    def __init__(self) -> None:
        # On a GPU it rounds the operands of a product to ten bits unless told not to.
        tf.config.experimental.enable_tensor_float_32_execution(False)
        self.on_cpu = not tf.config.list_physical_devices("GPU")  # a GPU's libraries have shortcuts of their own
        self.gains_from_bfloat16 = self.on_cpu and multiplies_bfloat16()
        self._tracing = ContextVar("tracing", default=_Tracing())  # noqa: B039 (it is frozen)

    def start_sooner(self) -> None:
        # A program's weights are arguments, so folding constants delays its first call for nothing.
        tf.config.optimizer.set_experimental_options({"constant_folding": False})

    def compiled(
        self, function: Callable[..., Any], batched: Sequence[Tensor], shared: Any, *, brief: bool = False
    ) -> Callable[..., Any]:
        rows = [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in batched]
        rest = tf.nest.map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), shared)
        with self._knowing(brief=brief):
            return tf.function(function, autograph=False).get_concrete_function(rows, rest)  # type: ignore[no-any-return]

    def fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, autograph=False, jit_compile=True)  # type: ignore[no-any-return]

    def vjp(self, function: Callable[[Any], tuple[Tensor, Any]], primals: Any) -> tuple[Tensor, Pullback, Any]:
        tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
        with self._knowing(differentiating=True), tape:
            tape.watch(primals)
            output, extras = function(primals)

        def pullback(cotangent: Tensor) -> Any:
            gradients = tape.gradient(output, primals, cotangent, "zero")
            return tf.nest.map_structure(tf.convert_to_tensor, gradients)  # an embedding's comes as a list of rows

        return output, pullback, extras

    def scan(self, step: Callable[[Any, Any], tuple[Any, Tensor]], state: Any, inputs: Any) -> tuple[Any, Tensor]:
        length = tf.shape(tf.nest.flatten(inputs)[0])[0]

        def body(index: Tensor, state: Any, outputs: Any) -> tuple[Tensor, Any, Any]:
            state, output = step(state, tf.nest.map_structure(lambda rows: tf.gather(rows, index), inputs))
            return index + 1, state, outputs.write(index, output)

        # One iteration at a time: keras.ops.scan runs ten at once, with ten times the memory.
        start = (0, state, tf.TensorArray(tf.float32, length))
        _, state, outputs = tf.while_loop(lambda index, *_: index < length, body, start, parallel_iterations=1)
        return state, outputs.stack()

    def affine(self, geometry: Convolution, a: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """Narrow convolutions are widened, unless a gradient is taken: that of a strided one is slow."""
        may_widen = self.on_cpu and bias is not None and not self._tracing.get().differentiating
        if may_widen and narrow.outputs_at_once(geometry) > 1:
            return narrow.affine(geometry, a, kernel, bias)
        return super().affine(geometry, a, kernel, bias)

    def convolve(self, convolution: Convolution, a: Tensor, kernel: Tensor) -> Tensor:
        """By Winograd's method, where that pays."""
        tracing, examples = self._tracing.get(), a.shape[0]
        quick_trace_matters = examples is None and tracing.brief and not tracing.differentiating
        applies = self.on_cpu and a.dtype == tf.float32 and winograd.pays(convolution, examples)
        if quick_trace_matters or not applies:
            return super().convolve(convolution, a, kernel)
        if not tracing.differentiating:
            return winograd.convolve(a, winograd.transform(kernel), convolution.pads)
        # Its rounding would break the exact ties and zeros by which pooling and ReLU route a gradient, so here it
        # serves the way back alone, which is linear.
        transposed = winograd.transform(kernel, transposed=True)

        def pullback(cotangent: Tensor) -> list[Tensor]:
            pads_back = tuple((2 - before, 2 - after) for before, after in convolution.pads)
            padded = tf.pad(a, [(0, 0), *convolution.pads, (0, 0)])
            return [
                winograd.convolve(cotangent, transposed, pads_back),
                tf.compat.v1.nn.conv2d_backprop_filter(padded, kernel.shape, cotangent, [1] * 4, "VALID"),
            ]

        return _with_pullback(lambda *arguments: convolution.by_keras(self.ops, *arguments), pullback, a, kernel)

    def max_pool(self, pool: Callable[[Tensor], Tensor], a: Tensor) -> Tensor:
        """oneDNN's gradient is ten times as fast as the other, but only beside its own forward operation.

        So the gradient pools again, for where it is taken inside a loop. Elsewhere TensorFlow merges the two.
        """
        if not (self.on_cpu and self._tracing.get().differentiating):
            return pool(a)
        return _with_pullback(pool, lambda cotangent: self.vjp(lambda b: (pool(b), ()), a)[1](cotangent), a)

    @contextlib.contextmanager
    def _knowing(self, **facts: bool) -> Iterator[None]:
        before = self._tracing.set(replace(self._tracing.get(), **facts))
        try:
            yield
        finally:
            self._tracing.reset(before)


def _with_pullback(function: Callable[..., Tensor], pullback: Pullback, *primals: Tensor) -> Tensor:
    return tf.custom_gradient(lambda *arguments: (function(*arguments), pullback))(*primals)
