"""Data in a run's scratch folder, from which any worker opens it."""

from pathlib import Path
from typing import TypeAlias

import numpy as np

from pgdl.data.examples import Data

Handle: TypeAlias = str  # the path of a folder


def open_published(train: Handle, seed: int = 0, unlabelled: Handle | None = None) -> Data:
    """A fresh `Data`: what a measure writes to it is never seen by the next."""
    x, y = (np.asarray(np.load(Path(train, name), mmap_mode="c")) for name in ("x.npy", "y.npy"))
    return Data(x, y, seed, held_out=np.load(Path(unlabelled, "x.npy"), mmap_mode="c") if unlabelled else None)
