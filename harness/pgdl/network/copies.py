"""Many copies of one network, each with its own weights, run together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pgdl.backends.tensors import Tensor, ops
from pgdl.network.graph import Graph, Node
from pgdl.network.linear import Convolve
from pgdl.network.operations import Activation


@dataclass(frozen=True)
class _Arranged:
    """shared: (examples, ...). rows: (copies x examples, ...). columns: (copies, units, examples).

    Dense layers keep to columns, where a few units do not leave the vector lanes empty.
    """

    tensor: Tensor
    layout: Literal["shared", "rows", "columns"]

    def rows(self, count: int) -> Tensor:
        if self.layout == "shared":
            return ops.tile(self.tensor, (count,) + (1,) * (len(self.tensor.shape) - 1))
        if self.layout == "columns":
            return ops.reshape(ops.swapaxes(self.tensor, 1, 2), (-1, self.tensor.shape[1]))
        return self.tensor

    def columns(self, count: int) -> Tensor:
        if self.layout == "columns":
            return self.tensor
        return ops.swapaxes(ops.reshape(self.rows(count), (count, -1, self.tensor.shape[1])), 1, 2)


def run_copies(
    graph: Graph,
    apply: Callable[..., Tensor],
    x: Tensor,
    kernels: Sequence[Tensor],
    biases: Sequence[Tensor],
    *,
    shared: bool,
) -> Tensor:
    """See `Forward.copies`. `apply(site, *inputs)` runs what is not a layer."""
    count = biases[0].shape[0]
    batches = [_Arranged(x, "shared" if shared else "rows")]
    for site, node in zip(graph.sites[1:], graph.nodes[1:], strict=True):
        inputs = [batches[source] for source in site.inputs]
        all_shared = all(batch.layout == "shared" for batch in inputs)
        if (layer := graph.layer_at.get(site.index)) is not None:
            batches.append(_layer(node, inputs[0], kernels[layer], biases[layer]))
        elif all_shared or (isinstance(node.operation, Activation) and node.operation.elementwise):
            batches.append(_Arranged(apply(site, *(batch.tensor for batch in inputs)), inputs[0].layout))
        else:
            batches.append(_Arranged(apply(site, *(batch.rows(count) for batch in inputs)), "rows"))
    return batches[-1].columns(count)


def _layer(node: Node, a: _Arranged, kernels: Tensor, biases: Tensor) -> _Arranged:
    """Kernels have the shape (copies, outputs, *taps, inputs), and biases (copies, outputs)."""
    count = biases.shape[0]
    if len(node.shape) == 1 and isinstance(node.operation, Convolve):
        return _Arranged(_dense(a, kernels) + biases[:, :, None], "columns")
    inputs = [a.tensor] * count if a.layout == "shared" else ops.split(a.rows(count), count)
    each = zip(inputs, ops.unstack(ops.moveaxis(kernels, 1, -1)), ops.unstack(biases), strict=True)
    return _Arranged(ops.concatenate([node.operation([own], [kernel, bias]) for own, kernel, bias in each]), "rows")


def _dense(a: _Arranged, kernels: Tensor) -> Tensor:
    count, outputs, inputs = kernels.shape
    if a.layout == "shared":  # one large product in place of many thin ones
        return ops.reshape(ops.reshape(kernels, (-1, inputs)) @ ops.transpose(a.tensor), (count, outputs, -1))
    return kernels @ a.columns(count)
