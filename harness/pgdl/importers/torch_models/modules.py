"""Running and copying a user's module, so that it stays as it was."""

import contextlib
import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import optree
import torch

from pgdl.backends.choice import backend_named, running_on
from pgdl.backends.tensors import Tensor
from pgdl.errors import Unsupported
from pgdl.importers.endings import ToLogits
from pgdl.network.graph import Ending

State = Mapping[str, Tensor]


class Classifier(torch.nn.Module):
    """Takes a tuple of inputs, and gives one tensor."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return scores_in(self.module(*inputs))


class EndingInLogits(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, ending: Ending) -> None:
        super().__init__()
        self.module, self._to_logits = module, ToLogits(ending)

    def forward(self, *inputs: Tensor) -> Tensor:
        with running_on(backend_named("torch")):
            return self._to_logits([scores_in(self.module(*inputs))], [])


def scores_in(output: Any) -> Tensor:
    """Of all that a module returns, what it calls `logits`, or else the only tensor with a row for each example."""
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else list(output.values())
    output = getattr(output, "logits", output)
    if not isinstance(output, list | tuple):
        return output
    tensors = [part for part in output if torch.is_tensor(part)]
    if len(tensors) > 1:  # beside the scores there may be maps of attention, or a recurrent layer's state
        tensors = [tensor for tensor in tensors if tensor.ndim in (1, 2)]
    if len(tensors) != 1:
        raise Unsupported(f"the model has {len(output)} outputs, and a classifier has one. Wrap it to give the logits")
    return tensors[0]


def tensors_of(module: torch.nn.Module) -> Iterator[Tensor]:
    return itertools.chain(module.parameters(), module.buffers())


def copy_of(module: torch.nn.Module) -> torch.nn.Module:
    """PyTorch refuses to copy results that are still tied to their gradients, as hooks and `weight_norm` keep."""
    kept = [item for part in module.modules() for item in optree.tree_leaves(vars(part))]
    untied = {id(item): item.detach().clone() for item in kept if torch.is_tensor(item) and not item.is_leaf}
    return copy.deepcopy(module, untied)


def copy_with(module: torch.nn.Module, state: State) -> torch.nn.Module:
    twin = copy_of(module)
    _set_training(twin, False)
    twin.load_state_dict(state, strict=False)
    return twin


@contextlib.contextmanager
def in_inference(module: torch.nn.Module) -> Iterator[None]:
    """Afterwards the modes of the module's parts, and PyTorch's random state, are what they were."""
    modes = [(part, part.training) for part in module.modules()]
    _set_training(module, False)
    try:
        with torch.random.fork_rng(devices=[]), plain_attention():
            yield
    finally:
        # Parents come first. `train` is called, since a module may do more in it, as LoRA's merge their weights.
        for part, training in modes:
            if part.training != training:
                _set_training(part, training)


@contextlib.contextmanager
def plain_attention() -> Iterator[None]:
    """Where no gradient is asked for, PyTorch's encoders take a shortcut that gives other values at padding."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _set_training(module: torch.nn.Module, training: bool) -> None:
    with contextlib.suppress(NotImplementedError):  # what torch.export made keeps the mode that it was exported in
        if training:
            module.train()
        else:
            module.eval()
