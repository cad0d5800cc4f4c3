"""From an exported graph to a draft of ours.

A tensor with a row for each example becomes a site. Whatever else an operation needs (sizes, views, masks,
expressions of weights) is computed inside its own node, as a `Fragment`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor
from pgdl.importers.draft import Draft
from pgdl.importers.torch_models import exported, fragments
from pgdl.importers.torch_models.exported import Exported
from pgdl.importers.torch_models.fragments import Fragment, name_of
from pgdl.importers.torch_models.layouts import Merged, SiteLayout
from pgdl.network.graph import Input, Kind, Node
from pgdl.network.operations import Constant, Operation

_KINDS: dict[Kind, tuple[str, ...]] = {
    "activation": (
        *("hardswish", "hardsigmoid", "hardtanh", "prelu", "mish", "celu", "elu", "selu", "softplus", "threshold"),
        *("rrelu", "softmax", "log_softmax", "gelu", "clamp", "clamp_min"),
    ),
    "normalization": ("layer_norm", "group_norm", "instance_norm", "rms_norm", "native_layer_norm"),
    "attention": ("scaled_dot_product_attention", "bmm", "baddbmm", "matmul", "einsum"),
}
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div")
# These may combine parameters with the examples and still hide no layer.
_TRANSPARENT = (
    *_ARITHMETIC,
    *_KINDS["normalization"],
    *("addcmul", "batch_norm", "prelu", "scaled_dot_product_attention", "where"),
    *("cat", "concat", "expand", "expand_as", "repeat", "reshape", "to", "type_as", "view"),
)


@dataclass(frozen=True)
class Held:
    """Where and how our graph holds one of PyTorch's tensors."""

    node: int
    layout: SiteLayout


@dataclass(frozen=True)
class ArrayRule:
    """How one of the graph's arrays is made from a module's state: an expression, then a change of order."""

    expression: Fragment
    keys: tuple[str, ...]  # of the state, for the expression's weights
    axes: tuple[int, ...] | None = None
    rows: Constant | None = None

    def __call__(self, state: Mapping[str, Tensor]) -> Array:
        array: Array = self.expression([], [state[key] for key in self.keys]).numpy()
        array = array.transpose(self.axes) if self.axes else array
        return array[self.rows.array] if self.rows else array


@dataclass
class _FragmentParts:
    """The parts of a fragment, as they are found."""

    calls: list[fragments.AtenCall] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    weights: list[fx.Node] = field(default_factory=list)
    seen: dict[fx.Node, Any] = field(default_factory=dict)
    hidden_layer: str | None = None


class Translation:
    def __init__(self, program: Exported, inputs: Sequence[Input], state_keys: Mapping[str, str]) -> None:
        """`state_keys` gives, for each name under which the export knows a tensor of the state, its key there."""
        self.program, self.draft, self._state_keys = program, Draft(inputs, []), state_keys
        self.draft.backend = "torch"
        self.recipes: list[ArrayRule] = []
        self.held: dict[fx.Node, Held] = {}
        for node, start, given in zip(program.inputs, self.draft.starts, inputs, strict=True):
            rank = len(given.shape) + 1
            self.held[node] = Held(
                start, SiteLayout.channels_last(rank) if given.channels_moved else SiteLayout.plain(rank)
            )

    def site(self, tensor: fx.Node, layout: SiteLayout | None = None) -> Held:
        """The tensor at a site, which is made now if need be; in that layout, if one is asked for."""
        held = self.held.get(tensor)
        if held and layout in (None, held.layout):
            return held
        gathered = _FragmentParts()
        result = self._reference(tensor, gathered)
        layout = layout or self._layout_for(tensor)
        node = Node(
            name=exported.label(tensor),
            kind=self._kind(tensor, gathered),
            operation=Fragment(tuple(gathered.calls), result, layout),
            inputs=tuple(gathered.sources or [0]),
            shape=layout.site_shape(exported.shape_for_one(tensor)),
            weights=tuple(map(self.array, gathered.weights)),
            dtype=dtype_name(tensor),
            description=gathered.hidden_layer or "",
        )
        made = Held(self.draft.add(node), layout)
        self.held.setdefault(tensor, made)
        return made

    def add(self, tensor: fx.Node, kind: Kind, operation: Operation, *sources: Held, **details: Any) -> Held:
        """A node of our own operation, whose output is `tensor` in the layout of its first source."""
        layout = details.pop("layout", None) or sources[0].layout
        shape = layout.site_shape(exported.shape_for_one(tensor))
        node = Node(exported.label(tensor), kind, operation, tuple(source.node for source in sources), shape, **details)
        return Held(self.draft.add(node), layout)

    def array(self, weight: fx.Node, axes: tuple[int, ...] | None = None, rows: Constant | None = None) -> int:
        """The position among the graph's arrays of an expression of the state, so reordered."""
        gathered = _FragmentParts()
        result = self._reference(weight, gathered, whole_state=True)
        keys = tuple(self._state_keys[self.program.state_keys[node]] for node in gathered.weights)
        recipe = ArrayRule(Fragment(tuple(gathered.calls), result, None), keys, axes, rows)
        return self._position(recipe, fixed=not self.program.is_weight(weight))

    def constant(self, array: Array) -> int:
        return self._position(ArrayRule(Fragment((), Constant.of(array), None), ()), fixed=True)

    def evaluated(self, tensor: fx.Node) -> Array:
        """One that depends on neither the examples nor the parameters."""
        gathered = _FragmentParts()
        result = self._reference(tensor, gathered)
        values: Array = Fragment(tuple(gathered.calls), result, None)([], []).numpy()
        return values

    def _position(self, recipe: ArrayRule, *, fixed: bool) -> int:
        if recipe not in self.recipes:
            self.recipes.append(recipe)
        if fixed:
            self.draft.fixed_arrays.add(self.recipes.index(recipe))
        return self.recipes.index(recipe)

    def _reference(self, item: Any, gathered: _FragmentParts, *, whole_state: bool = False) -> Any:
        """What stands for `item` in a fragment. Buffers are constants, but for statistics, or with `whole_state`."""
        if isinstance(item, list | tuple):
            return tuple(self._reference(part, gathered, whole_state=whole_state) for part in item)
        if not isinstance(item, fx.Node):
            return item
        if item not in gathered.seen:
            gathered.seen[item] = self._new_reference(item, gathered, whole_state=whole_state)
        return gathered.seen[item]

    def _new_reference(self, node: fx.Node, gathered: _FragmentParts, *, whole_state: bool) -> Any:
        value = node.meta.get("val")
        if held := self.held.get(node):
            gathered.sources.append(held.node)
            return fragments.FromInput(len(gathered.sources) - 1, held.layout, node.meta["val"].dtype)
        if multiple := exported.examples_multiple(value):
            return fragments.PerExample(multiple)
        if node in self.program.state_keys:
            key = self.program.state_keys[node]
            in_state = key in self._state_keys and node.meta["val"].is_floating_point()
            is_weight = node in self.program.parameters or (in_state and (whole_state or is_statistic(key)))
            if not is_weight:
                return Constant.of(self.program.stored_tensor(node).detach().numpy())
            gathered.weights.append(node)
            return fragments.FromWeight(len(gathered.weights) - 1)
        if node.op != "call_function" or isinstance(node.target, torch._ops.HigherOrderOperator):
            raise NotImplementedError(f"its graph has control flow ({node.name})")
        mixes = self.program.depends_on_examples(node) and any(map(self.program.is_weight, node.all_input_nodes))
        if mixes and name_of(node.target) not in _TRANSPARENT:
            gathered.hidden_layer = name_of(node.target)
        function, args = fragments.without_side_effects(node.target), node.args
        if node.target is torch.ops.aten.squeeze.default:  # in a batch of one it would take the examples' axis too
            sizes = node.all_input_nodes[0].meta["val"].shape
            always_one = [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size == 1]
            function, args = torch.ops.aten.squeeze.dims, (*args, always_one)
        args = self._reference(args, gathered, whole_state=whole_state)
        kwargs = tuple(
            (name, self._reference(item, gathered, whole_state=whole_state)) for name, item in node.kwargs.items()
        )
        gathered.calls.append(fragments.AtenCall(function, args, kwargs))
        return fragments.FromCall(len(gathered.calls) - 1)

    def _layout_for(self, tensor: fx.Node) -> SiteLayout:
        """That of an input of the same rank, so that images stay channels last; else with the examples first."""
        if (found := exported.examples_axis(tensor)) is None:
            raise NotImplementedError(f"{tensor.name} has no row for each example")
        (axis, size), rank = found, len(tensor.meta["val"].shape)
        if size > 1:
            outermost, innermost = (SiteLayout.split(rank, Merged(axis, size, outer)) for outer in (True, False))
            rows = outermost.to_site(self.program.on_twins(tensor)).float()
            return outermost if torch.allclose(rows[0], rows[-1], rtol=1e-3, atol=1e-4) else innermost
        for source in tensor.all_input_nodes:
            layout = self.held[source].layout if source in self.held else None
            if layout and layout.simple and len(layout.order) == rank and layout.order[0] == axis:
                return layout
        return SiteLayout.plain(rank, axis)

    def _kind(self, tensor: fx.Node, gathered: _FragmentParts) -> Kind:
        if gathered.hidden_layer:
            return "unknown"
        if tensor in self.held:  # only its layout changes
            return "other"
        name = name_of(tensor.target)
        if gathered.sources and any(name_of(call.function) in _KINDS["attention"] for call in gathered.calls):
            return "attention"
        for kind, names in _KINDS.items():
            if name in names:
                return kind if kind != "activation" or len(gathered.sources) == 1 else "other"
        varying = [source for source in tensor.all_input_nodes if self.program.depends_on_examples(source)]
        keeps_site = len(varying) == 1 and varying[0] in self.held and varying[0] is tensor.args[0]
        if name in _ARITHMETIC and keeps_site and tensor.args.count(varying[0]) == 1:
            same_shape = exported.shape_for_one(varying[0]) == exported.shape_for_one(tensor)
            return "affine" if same_shape and self.held[varying[0]].layout.simple else "other"
        return "pooling" if "pool" in name else "other"


def is_statistic(key: str) -> bool:
    """Whether a buffer is one that a normalization keeps, and so differs among the checkpoints of one architecture."""
    return key.rpartition(".")[2] in ("running_mean", "running_var", "num_batches_tracked")


def dtype_name(tensor: fx.Node) -> str:
    dtype = tensor.meta["val"].dtype
    return "float32" if dtype.is_floating_point else "bool" if dtype == torch.bool else "int32"
