"""`Exported`: what `torch.export` makes of a module, and the facts about its nodes that lowering needs."""

import contextlib
import functools
import inspect
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.export.graph_signature import InputKind

from pgdl.backends.tensors import Tensor
from pgdl.importers.torch_models.fragments import name_of, writes_in_place


class Exported:
    def __init__(self, module: torch.nn.Module, probes: Sequence[Tensor]) -> None:
        """`module` takes the probes as one tuple."""
        self._program, self._probes = _export(module, tuple(probes)), probes
        self.nodes: list[fx.Node] = list(self._program.graph.nodes)
        specs = {spec.arg.name: spec for spec in self._program.graph_signature.input_specs}
        placeholders = [node for node in self.nodes if node.op == "placeholder"]
        self.inputs = [node for node in placeholders if specs[node.name].kind == InputKind.USER_INPUT]
        self.state_keys = {node: str(specs[node.name].target) for node in placeholders if node not in self.inputs}
        self.parameters = {node for node in placeholders if specs[node.name].kind == InputKind.PARAMETER}
        self.output: fx.Node = self.nodes[-1].all_input_nodes[-1]
        self._of_examples, self._of_parameters = set(self.inputs), set(self.parameters)
        for node in self.nodes:
            for marked in (self._of_examples, self._of_parameters):
                if marked.intersection(node.all_input_nodes):
                    marked.add(node)

    def depends_on_examples(self, node: Any) -> bool:
        return isinstance(node, fx.Node) and node in self._of_examples

    def is_weight(self, node: Any) -> bool:
        """A parameter, or an expression of parameters alone."""
        return isinstance(node, fx.Node) and node in self._of_parameters and node not in self._of_examples

    def stored_tensor(self, node: fx.Node) -> Tensor:
        return (self._program.state_dict | self._program.constants)[self.state_keys[node]]

    def on_twins(self, node: fx.Node) -> Tensor:
        """Its value for a batch whose first and last examples are the same."""
        return self._twin_run.env[node]

    @functools.cached_property
    def _twin_run(self) -> fx.Interpreter:
        given = {node: torch.cat([probe, probe[:1]]) for node, probe in zip(self.inputs, self._probes, strict=True)}
        placeholders = [node for node in self.nodes if node.op == "placeholder"]
        interpreter = fx.Interpreter(self._program.graph_module, garbage_collect_values=False)
        with torch.no_grad():
            interpreter.run(*(given[node] if node in given else self.stored_tensor(node) for node in placeholders))
        return interpreter


def _export(module: torch.nn.Module, probes: tuple[Tensor, ...]) -> Any:
    any_batch = tuple({0: torch.export.Dim.DYNAMIC} for _ in probes)
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)  # a failure is logged at great length, and we go on without the export
    try:
        with warnings.catch_warnings(action="ignore"), _symbolic_len(module):
            program = torch.export.export(module, (probes,), dynamic_shapes=(any_batch,))
            # Writing through a view, as in `x[:, 0] = 0`, leaves no trace in the graph's edges until it is rewritten.
            if any(writes_in_place(node.target) and not node.users for node in program.graph.nodes):
                return program.run_decompositions({})
            return program
    finally:
        logging.disable(disabled)


@contextlib.contextmanager
def _symbolic_len(module: torch.nn.Module) -> Iterator[None]:
    """Python's `len(x)` is a plain number, which would tie the export to one size of batch. `x.shape[0]` does not.

    So for the time of the export, the files that define the module's parts have a `len` of their own.
    """

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)

    forwards = [part.forward for part in module.modules() if hasattr(part, "forward")]
    files = [getattr(inspect.unwrap(forward), "__globals__", None) for forward in forwards]
    with contextlib.ExitStack() as restoring:
        for names in files:
            if names and "len" not in names and not names.get("__name__", "").startswith("torch."):
                names["len"] = length
                restoring.callback(names.pop, "len")
        yield


def examples_multiple(size: Any) -> int | None:
    """m, for a size that is m times the number of examples."""
    if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
        return None
    for_one, for_two = (_with_examples(size, count) for count in (1, 2))
    return for_one if for_two == 2 * for_one else None


def shape_for_one(node: fx.Node) -> tuple[int, ...]:
    """A tensor's shape in a batch of one example."""
    return tuple(_with_examples(size, 1) for size in node.meta["val"].shape)


def examples_axis(node: fx.Node) -> tuple[int, int] | None:
    """The one axis of a tensor that grows with the examples, and its size for one."""
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return None
    growing = [axis for axis, size in enumerate(value.shape) if _with_examples(size, 1) != _with_examples(size, 2)]
    multiple = examples_multiple(value.shape[growing[0]]) if len(growing) == 1 else None
    return (growing[0], multiple) if multiple else None


def arguments(node: fx.Node) -> dict[str, Any]:
    """By the names in the operation's schema, with its defaults."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def label(node: fx.Node) -> str:
    """The name of the submodule that made the call, or else the operation's."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return str(paths[-1].removeprefix("module").removeprefix(".") if paths else "") or name_of(node.target)


def _with_examples(size: Any, count: int) -> int:
    if not isinstance(size, torch.SymInt):
        return int(size)
    return int(size.node.expr.xreplace(dict.fromkeys(size.node.expr.free_symbols, count)))
