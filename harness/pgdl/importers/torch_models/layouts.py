"""How a tensor of PyTorch's graph is held at a site of ours, where examples come first and channels last."""

from dataclasses import dataclass, replace

import torch

from pgdl.backends.tensors import Tensor
from pgdl.network.operations import Constant


@dataclass(frozen=True)
class Merged:
    """An axis along which PyTorch has the examples together with `size` of something else, such as positions."""

    axis: int
    size: int
    examples_outermost: bool


@dataclass(frozen=True)
class SiteLayout:
    order: tuple[int, ...]  # for each of the site's axes, PyTorch's, once any merged axis has been split in two
    merged: Merged | None = None
    columns: Constant | None = None  # of a flattened image: for each of PyTorch's columns, the site's

    @classmethod
    def plain(cls, rank: int, examples_axis: int = 0) -> "SiteLayout":
        return cls((examples_axis, *(axis for axis in range(rank) if axis != examples_axis)))

    @classmethod
    def channels_last(cls, rank: int) -> "SiteLayout":
        return cls((0, *range(2, rank), 1))

    @classmethod
    def split(cls, rank: int, merged: Merged) -> "SiteLayout":
        return replace(cls.plain(rank + 1, merged.axis + (not merged.examples_outermost)), merged=merged)

    @property
    def simple(self) -> bool:
        """Whether it only reorders the axes."""
        return self.merged is None and self.columns is None

    def to_site(self, native: Tensor) -> Tensor:
        if merged := self.merged:
            native = native.unflatten(
                merged.axis, (-1, merged.size) if merged.examples_outermost else (merged.size, -1)
            )
        return native.permute(self.order)

    def to_native(self, site: Tensor) -> Tensor:
        if self.columns:
            return site[:, torch.from_numpy(self.columns.array).to(site.device)]
        native = site.permute([self.order.index(axis) for axis in range(len(self.order))])
        return native.flatten(self.merged.axis, self.merged.axis + 1) if self.merged else native

    def site_shape(self, native_shape: tuple[int, ...]) -> tuple[int, ...]:
        """One example's, from PyTorch's shape for a batch of one."""
        return tuple(self.to_site(torch.empty(native_shape, device="meta")).shape[1:])
