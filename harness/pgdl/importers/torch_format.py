"""The importer of live PyTorch modules."""

import inspect
import itertools
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pgdl.data.kinds import CHANNEL_COUNTS, is_channels_first
from pgdl.errors import InputError
from pgdl.network.importing import Shape, ShapeOfData, hookimpl
from pgdl.network.lowered import Lowered

if TYPE_CHECKING:
    from pgdl.importers.torch_models.lowering import TorchInput

BACKEND = "torch"


@hookimpl(trylast=True)  # on this back end a Keras model is a module too
def pgdl_import_model(model: Any, input_shapes: tuple[Shape, ...]) -> Lowered | None:
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        return None
    from pgdl.importers.torch_models.lowering import fault_on, lower_module, vocabulary_of

    if not input_shapes:
        raise InputError("a PyTorch module does not fix the shape of its input. Pass input_shape, as in (3, 32, 32).")
    readings = list(_readings(model, input_shapes))
    that_run = (inputs for inputs in readings if fault_on(model, inputs) is None)
    with_ids = [inputs for inputs in readings if inputs[0].dtype == "int64"]
    likeliest = with_ids[0] if with_ids and vocabulary_of(model) else readings[0]  # if none runs, this gives the error
    return lower_module(model, next(that_run, likeliest))


def _readings(module: Any, shapes: tuple[Shape, ...]) -> Iterator[list["TorchInput"]]:
    """The ways in which data of these shapes may be meant for the module. The first that runs is taken."""
    from pgdl.importers.torch_models.lowering import TorchInput

    names = _input_names(module, len(shapes))
    layouts = [[layout] for layout in _layouts(shapes[0])] if len(shapes) == 1 else [[_layouts(s)[0] for s in shapes]]
    is_mask = [name.lower().endswith("mask") and len(shape) == 1 for name, shape in zip(names, shapes, strict=True)]
    for dtypes in dict.fromkeys(_dtypes(is_mask)):
        for layout in layouts:
            yield [TorchInput(*described) for described in zip(names, layout, dtypes, strict=True)]


def _dtypes(is_mask: list[bool]) -> Iterator[tuple[str, ...]]:
    """A type for each input, in an order such that the wrong type fails before it can mislead.

    An embedding refuses floats, but most arithmetic takes integers, for which real features would be rounded. So the
    fewest inputs are ids: the first, or the last. Attention adds a mask of floats to its scores, so masks are
    tried as truth values first.
    """
    others = is_mask.count(False)
    for ids in range(others + 1):
        kinds = ["int64"] * ids + ["float32"] * (others - ids)
        for ordered, mask_dtype in itertools.product((kinds, kinds[::-1]), ("bool", "int64", "float32")):
            remaining = iter(ordered)
            yield tuple(mask_dtype if mask else next(remaining) for mask in is_mask)


def _input_names(module: Any, count: int) -> list[str]:
    """Those of `forward`'s parameters, which tell ids from masks. DataParallel and torch.compile wrap a module."""
    if type(module).__name__ in ("DataParallel", "DistributedDataParallel", "OptimizedModule"):
        return _input_names(next(module.children()), count)
    parameters = inspect.signature(module.forward).parameters.values() if inspect.ismethod(module.forward) else ()
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    return names[:count] if len(names) >= count else [f"input {number + 1}" for number in range(count)]


def _layouts(shape: Shape) -> list[Shape]:
    """The data's images are tried channels first before all else: a network that flattens them runs on any order."""
    flat = (math.prod(shape),)
    if len(shape) == 1:
        side = math.isqrt(shape[0])
        return [shape, (1, *shape), *([(1, side, side)] if side * side == shape[0] else [])]
    moved = (shape[-1], *shape[:-1])
    if len(shape) == 2:
        return [shape, (1, *shape), moved, flat, (3, *shape)]
    in_colour = [(3, *shape[:-1])] if shape[-1] == 1 else []
    if shape[-1] in CHANNEL_COUNTS and not is_channels_first(shape):
        either = [moved, shape] if isinstance(shape, ShapeOfData) else [shape, moved]
        return [*either, flat, *in_colour, *([shape[:-1]] if shape[-1] == 1 else [])]
    return [shape, moved, flat]
