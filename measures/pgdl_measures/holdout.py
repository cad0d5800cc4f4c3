"""A stand-in for the test set, as a measure."""

from typing import Literal

import numpy as np

import pgdl
from pgdl import Samples
from pgdl_measures.stand_ins import affordable, stand_ins


@pgdl.measure
def synthetic_holdout(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, predict: Literal["gap", "error"] = "gap"
) -> float:
    """The drop in accuracy from training examples to stand-ins for test examples made from them.

    Images are mirrored where their class allows it, moved slightly, and given the appearance of a classmate; other
    inputs are blended with one. `predict=error` gives the error on the stand-ins. `samples` defaults to 6,000, or
    fewer for very large inputs.
    """
    sample = data.sample(samples or affordable(data))
    error = np.mean(net.margins(stand_ins(sample, affordable(data))) <= 0)
    return float(error - (np.mean(net.margins(sample.sample(2000)) <= 0) if predict == "gap" else 0))
