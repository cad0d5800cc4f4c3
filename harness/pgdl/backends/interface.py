"""`Backend`: all that differs between TensorFlow, JAX and PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from pgdl.arrays import Array
from pgdl.backends.convolution import Convolution
from pgdl.backends.strips import Strips

Tensor: TypeAlias = Any
Pullback: TypeAlias = Callable[[Tensor], Any]


class InPlace(NamedTuple):
    """Operations that write their result over their first argument."""

    relu: Callable[[Tensor], Tensor]
    add: Callable[[Tensor, Tensor], Tensor]


class Backend(ABC):
    """`ops` has the functions of `keras.ops`, for this library's tensors."""

    name: str
    ops: Any
    on_cpu: bool
    gains_from_bfloat16 = False

    def start_sooner(self) -> None:  # noqa: B027 (most have nothing to do)
        """Settings for a process of our own, which would be rude in the user's."""

    def tensor(self, array: Array) -> Tensor:
        return self.ops.convert_to_tensor(array)

    def kernel(self, array: Array) -> Tensor:
        """A layer's kernel, laid out in memory as this library multiplies fastest."""
        return self.tensor(array)

    def array(self, tensor: Tensor) -> Array:
        return self.ops.convert_to_numpy(tensor)  # type: ignore[no-any-return]

    @abstractmethod
    def compiled(
        self, function: Callable[..., Any], batched: Sequence[Tensor], shared: Any, *, brief: bool = False
    ) -> Callable[..., Any]:
        """`function(batched, shared)`, for arguments like these. The length of a batched array may vary.

        `brief` says that it has so little to do that a quick trace matters more than a quick run.
        """

    def fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function with its chains of cheap operations merged, where `compiled` does not do that itself."""
        return function

    @abstractmethod
    def vjp(self, function: Callable[[Any], tuple[Tensor, Any]], primals: Any) -> tuple[Tensor, Pullback, Any]:
        """For `function(primals) = (output, extras)`: the output, its pullback, and the extras."""

    @abstractmethod
    def scan(self, step: Callable[[Any, Any], tuple[Any, Tensor]], state: Any, inputs: Any) -> tuple[Any, Tensor]:
        """`state, output = step(state, row)` over the rows of `inputs`: the last state, and the outputs stacked."""

    def in_place(self) -> InPlace | None:
        """None where a compiler reuses memory by itself, or a gradient may need what would be lost."""
        return None

    def add_scaled(self, start: Tensor, factor: Tensor, addend: Tensor) -> Tensor:
        return start + factor * addend

    def affine(self, geometry: Convolution, a: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """W a + b. `a` is (examples, *positions, channels), and the kernel (*taps, inputs per group, outputs)."""
        z = self.convolve(geometry, a, kernel) if geometry.taps else self.ops.matmul(a, kernel)
        return z if bias is None else self.ops.add(z, bias)

    def convolve(self, convolution: Convolution, a: Tensor, kernel: Tensor) -> Tensor:
        return convolution.by_keras(self.ops, a, kernel)

    def affine_in_loop(self, geometry: Convolution, a: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """`affine`, for where it is differentiated inside a compiled loop."""
        return self.affine(geometry, a, kernel, bias)

    def affine_in_strips(self, strips: Strips, a: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        """`affine` for a 3x3 convolution, by the method of `strips.py`."""
        ops, (height, points, count), (width, inputs) = self.ops, strips.to_output.shape, a.shape[2:]
        examples, outputs = a.shape[0], kernel.shape[-1]

        def mixed(matrix: Array, rows: Tensor) -> Tensor:
            return self.tensor(matrix) @ ops.reshape(rows, (matrix.shape[1], -1))

        kernels = ops.reshape(mixed(strips.of_kernel, kernel), (points, 1, 3, inputs, outputs))
        values = mixed(strips.of_input.reshape(points * count, -1), ops.swapaxes(a, 0, 1))
        values = ops.reshape(values, (points, count, examples, width, inputs))
        pairs = zip(ops.unstack(values), ops.unstack(kernels), strict=True)
        products = ops.stack([self.affine_in_loop(strips.along_rows, row, taps, None) for row, taps in pairs])
        z = ops.reshape(mixed(strips.to_output.reshape(height, -1), products), (height, examples, -1, outputs))
        return ops.swapaxes(z, 0, 1) + bias

    def max_pool(self, pool: Callable[[Tensor], Tensor], a: Tensor) -> Tensor:
        """`pool(a)`, with the fastest gradient that there is for it."""
        return pool(a)
