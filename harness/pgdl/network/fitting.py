"""Data in the shape that a network takes."""

import math
from dataclasses import replace

import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data
from pgdl.errors import InputError
from pgdl.network.network import Network


def conform(net: Network, data: Data) -> Data:
    """`data` with the model's input shape, where it differs only in layout; else an error that says how."""
    if data.y.max() >= net.classes:
        raise InputError(f"the model has {net.classes} classes, and the data has the label {data.y.max()}.")
    unlabelled = None if data._unlabelled is None else conform_inputs(net, data._unlabelled)
    stored_shape = data.stored_shape or data.x.shape[1:]
    return replace(data, x=conform_inputs(net, data.x), stored_shape=stored_shape, _unlabelled=unlabelled)


def conform_inputs(net: Network, x: Array) -> Array:
    wanted, given = net.input_shape, x.shape[1:]
    sides = [[size for size in shape if size > 1] for shape in (wanted, given)]
    if sides[0] == sides[1] or (math.prod(wanted) == math.prod(given) and 1 in map(len, sides)):
        return x.reshape(len(x), *wanted)
    if sides[0] == [*sides[1], 3] and len(wanted) == 3:  # grey files that were loaded as colour for training
        return np.broadcast_to(x.reshape(len(x), *wanted[:-1], 1), (len(x), *wanted))
    raise InputError(f"the model takes inputs of shape {wanted}, and the data has {given}. Use its own data.")
