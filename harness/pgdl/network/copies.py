"""Many copies of one network, each with its own weights, run together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pgdl.backends.tensors import Tensor, ops
from pgdl.network.graph import Graph, Step


@dataclass(frozen=True)
class _Batch:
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
    count = biases[0].shape[0]
    batches = [_Batch(x, "shared" if shared else "rows")]
    for site, step in zip(graph.sites[1:], graph.steps[1:], strict=True):
        inputs = [batches[source] for source in site.inputs]
        layouts = {batch.layout for batch in inputs}
        if step.linear:
            kernel, bias = (weights[graph.layers.index(site.index)] for weights in (kernels, biases))
            if len(site.shape) == 1:
                batches.append(_Batch(_dense(inputs[0], kernel) + bias[:, :, None], "columns"))
            else:
                a = inputs[0].tensor if layouts == {"shared"} else inputs[0].rows(count)
                batches.append(_Batch(step.linear.copies(a, kernel, bias, shared=layouts == {"shared"}), "rows"))
        elif layouts == {"shared"} or _elementwise(step):
            batches.append(_Batch(apply(site, *(batch.tensor for batch in inputs)), inputs[0].layout))
        else:
            batches.append(_Batch(apply(site, *(batch.rows(count) for batch in inputs)), "rows"))
    return batches[-1].columns(count)


def _dense(a: _Batch, kernels: Tensor) -> Tensor:
    count, outputs, inputs = kernels.shape
    if a.layout == "shared":  # one large product in place of many thin ones
        return ops.reshape(ops.reshape(kernels, (-1, inputs)) @ ops.transpose(a.tensor), (count, outputs, -1))
    return kernels @ a.columns(count)


def _elementwise(step: Step) -> bool:
    known = ("relu", "relu6", "leakyrelu", "elu", "selu", "gelu", "silu", "tanh", "sigmoid", "softplus")
    return step.kind == "activation" and step.operation in known
