"""All that differs between TensorFlow and JAX: compiling, differentiating, looping, and which shortcuts to take."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from pgdl.backends.tensors import Tensor
from pgdl.errors import InputError
from pgdl.network.linear import Linear

NAME: str = keras.backend.backend()

if NAME == "tensorflow":
    import tensorflow as tf

    from pgdl.backends import shortcuts

    # On a GPU, both back ends round the operands of a product to ten bits unless told not to.
    tf.config.experimental.enable_tensor_float_32_execution(False)
elif NAME == "jax":
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
else:
    raise InputError(f"Keras is set to the {NAME} back end. Set KERAS_BACKEND to tensorflow or jax.")

_SHORTCUTS = NAME == "tensorflow" and not tf.config.list_physical_devices("GPU")  # a GPU's libraries have their own


def start_sooner() -> None:
    """For a worker. A program's weights are arguments, so folding constants delays its first call for nothing."""
    if NAME == "tensorflow":
        tf.config.optimizer.set_experimental_options({"constant_folding": False})


def compiled(function: Callable[..., Any], batched: Sequence[Tensor], shared: Any, *, brief: bool = False) -> Any:
    """`function(batched, shared)`, for arguments like these. The length of a batched array may vary.

    `brief` says that it has so little to do that a quick trace matters more than a quick run.
    """
    if NAME == "jax":
        return jax.jit(function)
    rows = [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in batched]
    rest = tf.nest.map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), shared)
    with shortcuts.tracing(brief=brief):
        return tf.function(function, autograph=False).get_concrete_function(rows, rest)


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if NAME == "jax" else tf.function(function, autograph=False, jit_compile=True)


def vjp(function: Callable[[Any], tuple[Tensor, Any]], primals: Any) -> tuple[Tensor, Callable[..., Any], Any]:
    """For `function(primals) = (output, extras)`: the output, its pullback, and the extras."""
    if NAME == "jax":
        output, pullback, extras = jax.vjp(function, primals, has_aux=True)
        return output, lambda cotangent: pullback(cotangent)[0], extras
    with (
        shortcuts.tracing(differentiating=True),
        tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape,
    ):
        tape.watch(primals)
        output, extras = function(primals)
    return output, lambda cotangent: tape.gradient(output, primals, cotangent, "zero"), extras


def convolve(linear: Linear, a: Tensor, kernel: Tensor) -> Tensor:
    return shortcuts.convolve(linear, a, kernel) if _SHORTCUTS else linear.convolve(a, kernel)


def max_pool(pool: Callable[[Tensor], Tensor], a: Tensor) -> Tensor:
    return shortcuts.max_pool(pool, a) if _SHORTCUTS else pool(a)


def scan(step: Callable[[Any, Any], tuple[Any, Tensor]], state: Any, inputs: Any) -> tuple[Any, Tensor]:
    """`state, output = step(state, row)` over the rows of `inputs`: the last state, and the outputs stacked."""
    if NAME == "jax":
        return jax.lax.scan(step, state, inputs)  # type: ignore[no-any-return]
    length = tf.shape(tf.nest.flatten(inputs)[0])[0]

    def body(index: Tensor, state: Any, outputs: Any) -> tuple[Tensor, Any, Any]:
        state, output = step(state, tf.nest.map_structure(lambda rows: tf.gather(rows, index), inputs))
        return index + 1, state, outputs.write(index, output)

    # One iteration at a time: keras.ops.scan runs ten at once, with ten times the memory.
    start = (0, state, tf.TensorArray(tf.float32, length))
    _, state, outputs = tf.while_loop(lambda index, *_: index < length, body, start, parallel_iterations=1)
    return state, outputs.stack()
