"""PyTorch's `Dataset`s and `DataLoader`s, as batches of arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL.Image import Image
from torch.utils import data as torch_data

_BATCH = 64


def batches_of(data: Any) -> Iterator[Any]:
    """Each is (x, y), a dict or x alone. A loader's examples come once each and in order, however it shuffles them."""
    if not isinstance(data, torch_data.DataLoader):
        data = torch_data.DataLoader(data, _BATCH, collate_fn=_collate)
    elif data.batch_size and not isinstance(data.dataset, torch_data.IterableDataset):
        is_subset = isinstance(data.sampler, torch_data.SubsetRandomSampler)
        draws_from_all = isinstance(data.sampler, torch_data.RandomSampler | torch_data.WeightedRandomSampler)
        order = sorted(map(int, data.sampler)) if is_subset else None if draws_from_all else data.sampler
        data = torch_data.DataLoader(
            data.dataset, data.batch_size, sampler=order, num_workers=data.num_workers, collate_fn=data.collate_fn
        )
    for batch in data:
        yield tuple(batch[:2]) if isinstance(batch, list | tuple) and len(batch) > 1 else _alone(batch)


def class_names_of(data: Any) -> tuple[str, ...]:
    """As torchvision's data sets list them, unless their labels are changed on the way."""
    while isinstance(data, torch_data.DataLoader | torch_data.Subset):
        data = data.dataset
    names = getattr(data, "classes", None)
    return tuple(map(str, names)) if isinstance(names, list) and not getattr(data, "target_transform", None) else ()


def _alone(batch: Any) -> Any:
    return batch[0] if isinstance(batch, list | tuple) else batch


def _collate(examples: list[Any]) -> Any:
    return torch_data.default_collate([_with_arrays(example) for example in examples])


def _with_arrays(example: Any) -> Any:
    """PyTorch would not stack images that have had no transform, and would take a list of ids for several inputs."""
    if isinstance(example, Image) or (isinstance(example, list) and all(map(np.isscalar, example))):
        return np.array(example)
    if isinstance(example, Mapping):
        return {key: _with_arrays(part) for key, part in example.items()}
    return tuple(map(_with_arrays, example)) if isinstance(example, tuple | list) else example
