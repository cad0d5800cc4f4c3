"""The network inside a compiled program: tensors in, tensors out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pgdl.backends.choice import current_backend
from pgdl.backends.tensors import Tensor, ops
from pgdl.errors import Unsupported
from pgdl.network import copies
from pgdl.network.graph import Graph, Site
from pgdl.network.weights import fold_layers, parameters_of

Edit = Callable[[Site, Tensor, "Trace"], Tensor]


class Trace(list[Tensor]):
    """The tensor at every site, indexed by a site or its number; `trace[-1]` is the logits."""

    def __getitem__(self, site: Any) -> Tensor:
        return super().__getitem__(site.index if isinstance(site, Site) else site)


@dataclass(frozen=True)
class Forward:
    """What `Network.map` and `Network.run` pass to a program as its first argument."""

    graph: Graph
    kernels: Sequence[Tensor]
    biases: Sequence[Tensor]
    others: Sequence[Tensor]  # the weights of what is not a layer
    unfolded: Sequence[Tensor]  # the model's own arrays, where derivatives are taken by those

    @property
    def layers(self) -> list[tuple[Site, Site]]:
        """Each layer's input `a`, and its output `z` before the activation, where it is first called."""
        self.graph.require_layers()
        sites = self.graph.sites
        return [(sites[sites[index].inputs[0]], sites[index]) for index in self.graph.layers]

    def __call__(self, x: Tensor, edit: Edit | None = None) -> Tensor:
        """The logits."""
        if edit:
            return self.trace(x, edit)[-1]
        tensors, in_place = {0: x}, current_backend().in_place()
        for site in self.graph.sites[1:]:
            inputs = [tensors[source] for source in site.inputs]
            if in_place and site.index in self.graph.overwriting:
                tensors[site.index] = (in_place.relu if site.kind == "activation" else in_place.add)(*inputs)
            else:
                tensors[site.index] = self.apply(site, *inputs)
            for spent in self.graph.last_read[site.index]:  # uncompiled, nothing else would free them
                del tensors[spent]
        return tensors[len(self.graph.sites) - 1]

    def trace(self, x: Tensor, edit: Edit | None = None, *, until: Site | None = None) -> Trace:
        """Every tensor, or those up to `until`. `edit(site, tensor, trace so far)` gives the one to go on with."""
        trace = Trace()
        for site in self.graph.sites[: until.index + 1 if until else None]:
            value = self.apply(site, *(trace[source] for source in site.inputs)) if site.index else x
            trace.append(edit(site, value, trace) if edit else value)
        return trace

    def apply(self, site: Site, *inputs: Tensor) -> Tensor:
        """The one operation whose output is `site`."""
        node = self.graph.nodes[site.index]
        if (layer := self.graph.layer_at.get(site.index)) is not None:
            return node.operation(inputs, [self.kernels[layer], self.biases[layer]])
        return node.operation(inputs, [self.others[self.graph.other_weights.index(w)] for w in node.weights])

    def linear(self, layer: int, a: Tensor) -> Tensor:
        """W a, without the bias."""
        return self.graph.linear_map(self.graph.layers[layer]).apply(a, self.kernels[layer])

    def linearize(self, x: Tensor, sites: Sequence[Site]) -> tuple[Trace, Callable[[Tensor], list[Tensor]]]:
        """The trace, and the function from weights on the logits to their gradient at each of `sites`."""
        distinct = list(dict.fromkeys(sites))
        for site in distinct:
            if site.discrete:
                raise Unsupported(f"it takes a gradient at {site.name!r}, which holds ids, with nothing between them")

        def shifted(offsets: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            at = dict(zip(distinct, offsets, strict=True))
            trace = self.trace(x, lambda site, value, _: value + at[site] if site in at else value)
            return trace[-1], list(trace)

        zeros = [ops.zeros((ops.shape(x)[0], *site.shape)) for site in distinct]
        _, pullback, trace = ops.vjp(shifted, zeros)

        def gradients(weights: Tensor) -> list[Tensor]:
            at = dict(zip(distinct, pullback(weights), strict=True))
            return [at[site] for site in sites]

        return Trace(trace), gradients

    def margin_gradients(self, x: Tensor, y: Tensor, site: Site) -> tuple[Tensor, Tensor, Tensor]:
        """Each example's margin, the length of that margin's gradient at `site`, and the tensor there."""
        trace, gradients = self.linearize(x, [site])
        contrast = ops.margin_weights(trace[-1], y)
        return ops.row_dot(contrast, trace[-1]), ops.sqrt(ops.row_squares(gradients(contrast)[0])), trace[site]

    def with_weights(self, kernels: Sequence[Tensor], biases: Sequence[Tensor]) -> "Forward":
        """As `Network.with_weights`."""
        return replace(self, kernels=kernels, biases=biases)

    @property
    def parameters(self) -> list[Tensor]:
        """As `Network.parameters`."""
        return parameters_of(self.graph, self.kernels, self.biases, self.unfolded)

    def with_parameters(self, parameters: Sequence[Tensor]) -> "Forward":
        """The same network, with these tensors in place of its `parameters`."""
        if self.graph.own_parameters:
            moved = dict(zip(self.graph.trainable_arrays, parameters, strict=True))
            arrays = [moved.get(position, array) for position, array in enumerate(self.unfolded)]
            others = [arrays[position] for position in self.graph.other_weights]
            return Forward(self.graph, *fold_layers(self.graph, arrays, ops), others, arrays)
        kernels, given = parameters[: len(self.kernels)], iter(parameters[len(self.kernels) :])
        biases = [
            next(given) if stored.has_bias else bias
            for bias, stored in zip(self.biases, self.graph.stored, strict=True)
        ]
        return self.with_weights(kernels, biases)

    def losses(self, x: Tensor, y: Tensor) -> Tensor:
        """Each example's cross-entropy, in nats."""
        return ops.cross_entropy(self(x), y)

    def loss_gradients(self, x: Tensor, y: Tensor, weights: Tensor = 1.0) -> list[Tensor]:
        """The gradient of the sum of the losses, each times its weight, by each of `parameters`."""
        return list(ops.value_and_grad(self._total_loss(x, y, weights), self.parameters)[1])

    def example_gradients(self, x: Tensor, y: Tensor) -> Tensor:
        """Each example's loss gradient, with `parameters` flattened and joined: shape (examples, numbers)."""

        def of_example(_: tuple[()], example: list[Tensor]) -> tuple[tuple[()], Tensor]:
            gradients = self.loss_gradients(example[0][None], example[1][None])
            return (), ops.concatenate([ops.ravel(gradient) for gradient in gradients])

        return ops.scan(of_example, (), [x, y])[1]

    def hessian_times(self, x: Tensor, y: Tensor, vectors: Sequence[Tensor], weights: Tensor = 1.0) -> list[Tensor]:
        """H v, for the Hessian H of that sum. v and the result have the shapes of `parameters`."""
        return ops.hvp(self._total_loss(x, y, weights), self.parameters, vectors)

    def _total_loss(self, x: Tensor, y: Tensor, weights: Tensor) -> Callable[[list[Tensor]], Tensor]:
        return lambda parameters: ops.sum(weights * self.with_parameters(parameters).losses(x, y))

    @property
    def for_training(self) -> "Forward":
        """The same network, for many steps of gradient descent on batches of one size.

        On a CPU its wide 3x3 convolutions take under half the multiplications. They round differently, so exact ties
        are broken: gradients by the weights are the same, and those by the input may not be.
        """
        return replace(self, graph=self.graph.in_strips)

    def replicated(self, count: int) -> list[Tensor]:
        """`parameters` for that many `copies`. Each has the shape (copies, outputs, inputs or 1)."""
        return [ops.repeat(copies.as_one_copy(parameter), count, axis=0) for parameter in self.parameters]

    def copies(self, x: Tensor, parameters: Sequence[Tensor], *, shared: bool) -> Tensor:
        """Logits of shape (copies, classes, examples) from copies of the network that have their own `parameters`.

        Either all copies see the same `x` (`shared`), or its rows run copy by copy. It needs `Network.all_dense`.
        """
        layers = copies.dense_layers(self.graph, parameters, self.unfolded)
        return copies.run_copies(self.graph, self.apply, x, layers, shared=shared)
