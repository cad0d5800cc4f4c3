"""The PyTorch back end. Nothing is compiled: a program runs as it is written."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import optree
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from pgdl.arrays import Array
from pgdl.backends import torch_strips
from pgdl.backends.borrowed import ops_for
from pgdl.backends.convolution import Convolution
from pgdl.backends.interface import Backend, InPlace, Pullback, Tensor
from pgdl.backends.processor import multiplies_bfloat16
from pgdl.backends.strips import Strips

_CONVOLUTIONS: dict[int, Callable[..., Tensor]] = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}

_LEAST_PRODUCTS = 2**24  # in a smaller matrix product, oneDNN's setting up outweighs its speed
_HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _linear(a: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """a weight' + bias. PyTorch gives this to MKL, which on AMD's processors has half the speed of oneDNN."""
    if _HAS_ONEDNN and a.device.type == "cpu" and a.numel() * len(weight) >= _LEAST_PRODUCTS:
        rows = _OneDnnLinear.apply(a.reshape(-1, a.shape[-1]), weight, bias)
        return rows.reshape(*a.shape[:-1], -1)
    return functional.linear(a, weight, bias)


class _OneDnnLinear(torch.autograd.Function):
    """Its gradients are products of the same kind, so it has derivatives of any order."""

    @staticmethod
    def forward(context: Any, a: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(a if context.needs_input_grad[1] else None, weight)
        dense = weight if weight.is_contiguous() or weight.T.is_contiguous() else weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(a, dense, None if bias is None else bias.contiguous(), "none", [], "")

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (a, weight), (by_input, by_weight, by_bias) = context.saved_tensors, context.needs_input_grad
        return (
            _linear(cotangent, weight.T) if by_input else None,
            _linear(cotangent.T, a.T) if by_weight else None,
            cotangent.sum(0) if by_bias else None,
        )


def _add_in_place(first: Tensor, second: Tensor) -> Tensor:
    """The first may be one row that serves all examples, which has no room for the sum."""
    return first.add_(second) if first.shape == second.shape else first + second


class TorchBackend(Backend):
    name, ops = "torch", ops_for("torch")

    def __init__(self) -> None:
        self.device = self.ops.zeros(()).device  # Keras's choice: a GPU if there is one
        self.on_cpu = self.device.type == "cpu"
        self.gains_from_bfloat16 = self.on_cpu and multiplies_bfloat16()
        self._differentiating = ContextVar("differentiating", default=False)

    def tensor(self, array: Array) -> Tensor:
        if any(stride < 0 for stride in array.strides):
            array = array.copy()
        with warnings.catch_warnings(action="ignore"):  # that the array is read-only; no operation writes to it
            return torch.from_numpy(array).to(self.device)

    def kernel(self, array: Array) -> Tensor:
        """In memory, (outputs, *taps, inputs): PyTorch's own order for channels-last convolutions."""
        if array.ndim == 2:
            return self.tensor(array)
        return self.tensor(np.ascontiguousarray(np.moveaxis(array, -1, 0))).movedim(0, -1)

    def array(self, tensor: Tensor) -> Array:
        if not isinstance(tensor, torch.Tensor):
            return np.array(tensor)
        borrowed = (
            not tensor.untyped_storage().resizable()
        )  # from NumPy, as the weights are, which must stay as they are
        array: Array = tensor.detach().cpu().numpy()
        return array.copy() if borrowed else array

    def compiled(
        self, function: Callable[..., Any], batched: Sequence[Tensor], shared: Any, *, brief: bool = False
    ) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            # On a GPU, convolutions round their operands to ten bits unless told not to.
            precise = torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if self.device.type == "cuda" else None
            with torch.inference_mode(False), torch.no_grad(), precise or contextlib.nullcontext():
                return function(*arguments)

        return run

    def vjp(self, function: Callable[[Any], tuple[Tensor, Any]], primals: Any) -> tuple[Tensor, Pullback, Any]:
        nested = self._differentiating.get()
        # The fused kernels of attention have no second derivative.
        attention = sdpa_kernel(SDPBackend.MATH) if nested else contextlib.nullcontext()
        before = self._differentiating.set(True)
        try:
            with torch.enable_grad(), attention:
                leaves, structure = optree.tree_flatten(primals)
                watched = [t.view_as(t) if nested and t.requires_grad else t.detach().requires_grad_() for t in leaves]
                output, extras = function(optree.tree_unflatten(structure, watched))
        finally:
            self._differentiating.reset(before)

        def pullback(cotangent: Tensor) -> Any:
            if not output.requires_grad:
                return optree.tree_map(torch.zeros_like, primals)
            cotangent = torch.as_tensor(cotangent, dtype=output.dtype, device=output.device)
            options = {"retain_graph": True, "create_graph": torch.is_grad_enabled(), "materialize_grads": True}
            return optree.tree_unflatten(structure, torch.autograd.grad(output, watched, cotangent, **options))

        return output, pullback, extras

    def scan(self, step: Callable[[Any, Any], tuple[Any, Tensor]], state: Any, inputs: Any) -> tuple[Any, Tensor]:
        leaves, structure = optree.tree_flatten(inputs)
        outputs = []
        for row in zip(*leaves, strict=True):
            state, output = step(state, optree.tree_unflatten(structure, row))
            outputs.append(output)
        return state, torch.stack(outputs)

    def in_place(self) -> InPlace | None:
        return None if torch.is_grad_enabled() else InPlace(torch.Tensor.relu_, _add_in_place)

    def add_scaled(self, start: Tensor, factor: Tensor, addend: Tensor) -> Tensor:
        return torch.addcmul(start, factor, addend)

    def affine(self, geometry: Convolution, a: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """With the bias added inside PyTorch's own kernel, which saves a pass over the output."""
        if not geometry.taps:
            return _linear(a, kernel.T, bias)
        a, padding = a.movedim(-1, 1), [before for before, _ in geometry.pads]
        if any(before != after for before, after in geometry.pads):
            a, padding = (
                functional.pad(a, [side for pads in reversed(geometry.pads) for side in pads]),
                [0] * len(padding),
            )
        weight = kernel.movedim((-1, -2), (0, 1))
        convolve = _CONVOLUTIONS[len(geometry.taps)]
        return convolve(a, weight, bias, geometry.strides, padding, geometry.dilation, geometry.groups).movedim(1, -1)

    def affine_in_strips(self, strips: Strips, a: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        return torch_strips.affine(strips, a, kernel, bias)
