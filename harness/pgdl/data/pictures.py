"""The preprocessing of images that a model declares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pgdl.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Preprocessing:
    """From an image of any size to what a model takes: float32, with the channels last."""

    function: "Callable[[Image], Array]"
    shape: tuple[int, ...]
    identity: str  # a digest of all that decides the result

    def of_image(self, image: "Image") -> Array:
        return self.function(image.convert("L" if self.shape[2] == 1 else "RGB"))

    def of_fractions(self, batch: Array) -> Array:
        """Of images whose pixels lie in [0, 1]."""
        from PIL import Image

        pixels = np.rint(255 * batch).astype(np.uint8)
        pixels = pixels[..., 0] if pixels.shape[3:] == (1,) else pixels
        return np.stack([self.of_image(Image.fromarray(one)) for one in pixels])
