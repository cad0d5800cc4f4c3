"""A one-file entry."""

import dataclasses

import numpy as np

import pgdl


@pgdl.measure
def shifted_error(net: pgdl.Network, data: pgdl.Data, *, pixels: int = 1) -> float:
    """The error on training images that are rolled sideways."""
    sample = data.sample(3000)
    return 1 - net.accuracy(dataclasses.replace(sample, x=np.roll(sample.x, pixels, axis=2)))
