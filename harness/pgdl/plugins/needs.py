"""What a measure can declare that it needs of the model and the data."""

from collections.abc import Iterable
from typing import Literal, get_args

from pgdl.data.examples import Data
from pgdl.errors import InputError, Unsupported, suggestion
from pgdl.network.network import Network

Need = Literal["layers", "initial-weights", "continuous-inputs", "images"]


def parse_needs(needs: Need | Iterable[Need]) -> tuple[Need, ...]:
    listed: tuple[Need, ...] = (needs,) if isinstance(needs, str) else tuple(needs)
    for need in listed:
        if need not in get_args(Need):
            raise InputError(f"a measure cannot need {need!r}; {suggestion(str(need), get_args(Need))}")
    return listed


def require(need: Need, net: Network, data: Data) -> None:
    """Raises `Unsupported`, with the reason, unless the network and the data meet the need."""
    match need:
        case "layers":
            net.graph.require_layers()
        case "initial-weights" if net.origin.initial_weights is None:
            raise Unsupported("it needs the initial weights, and the model comes without them (weights_init.hdf5)")
        case "continuous-inputs" | "images" if net.takes_tokens:
            raise Unsupported("it blends or perturbs the inputs, and this model's are ids, with nothing between them")
        case "images" if not _takes_images(net.input_shape):
            raise Unsupported(f"it needs grey or colour images, and inputs have shape {net.input_shape}")


def _takes_images(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) >= 2
