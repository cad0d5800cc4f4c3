"""Reading safetensors, and holding a model to them."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch

from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.importers.pretrained.folders import weight_files
from pgdl.importers.torch_extra import MAX_NUMBERS
from pgdl.importers.unreadable import describe_damage


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    weights: dict[str, torch.Tensor] = {}
    for file in weight_files(folder):
        if not file.is_file():
            raise InputError(f"{file}: is missing. Download all the model's shards.")
        try:
            weights |= safetensors.torch.load_file(file)
        except safetensors.SafetensorError:
            raise InputError(f"{file}: {describe_damage(file)}") from None
        if sum(tensor.numel() for tensor in weights.values()) > MAX_NUMBERS:
            raise InputError(f"{folder}: the model's weights pass the limit of {MAX_NUMBERS:,} numbers.")
    # As copies, since the tensors map files that may be overwritten.
    return {
        name: one.to(torch.float32 if one.is_floating_point() else one.dtype, copy=True)
        for name, one in weights.items()
    }


@contextlib.contextmanager
def building(folder: Path, weights: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """Stops a config that asks for far more than its weights could fill, before that memory is touched."""
    # A library may register a weight several times: empty, then loaded, then tied to another.
    numbers_left, tensors_left = 4 * sum(one.numel() for one in weights.values()) + 2**26, 4 * len(weights) + 1000

    def count(_module: Any, _name: str, parameter: torch.Tensor) -> None:
        nonlocal numbers_left, tensors_left
        numbers_left, tensors_left = numbers_left - parameter.numel(), tensors_left - 1
        if min(numbers_left, tensors_left) < 0:
            raise InputError(f"{folder}: its config describes a far larger model than its weights. Save both again.")

    with torch.nn.modules.module.register_module_parameter_registration_hook(count), reading(folder, "its model"):
        yield


@contextlib.contextmanager
def reading(folder: Path, what: str) -> Iterator[None]:
    """Keeps the libraries offline and the caller's random numbers as they were, and reports their errors as ours."""
    try:
        with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True), torch.random.fork_rng(devices=[]):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # they raise many kinds for a bad config
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(f"{folder}: {what} cannot be rebuilt ({cause}). Save it again, or pass --loader.") from None


def require_complete(
    folder: Path, missing: Collection[str], misshapen: Collection[str], unused: Collection[str]
) -> None:
    """The libraries would leave such weights random, or drop them, and go on."""
    for fault, names in (("lack", missing), ("have other shapes for", misshapen), ("also hold", unused)):
        if names:
            raise InputError(
                f"{folder}: its weights do not match its config: they {fault} {a_few(sorted(names), 3)}. Give the "
                "trained classifier, with the config that was saved with it."
            )
