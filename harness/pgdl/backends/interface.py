"""`Backend`: all that differs between TensorFlow, JAX and PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pgdl.arrays import Array
from pgdl.backends.convolution import Convolution

Tensor: TypeAlias = Any
Pullback: TypeAlias = Callable[[Tensor], Any]


class Backend(ABC):
    """`ops` has the functions of `keras.ops`, for this library's tensors."""

    name: str
    ops: Any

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

    def affine(self, geometry: Convolution, a: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """W a + b. `a` is (examples, *positions, channels), and the kernel (*taps, inputs per group, outputs)."""
        z = self.convolve(geometry, a, kernel) if geometry.taps else self.ops.matmul(a, kernel)
        return z if bias is None else self.ops.add(z, bias)

    def convolve(self, convolution: Convolution, a: Tensor, kernel: Tensor) -> Tensor:
        return convolution.by_keras(self.ops, a, kernel)

    def max_pool(self, pool: Callable[[Tensor], Tensor], a: Tensor) -> Tensor:
        """`pool(a)`, with the fastest gradient that there is for it."""
        return pool(a)
