"""A stand-in for the test set, as a measure."""

from typing import Literal

import numpy as np

import pgdl
from pgdl import Samples
from pgdl_measures.sampling import affordable
from pgdl_measures.stand_ins import originals, stand_ins, usual_count


@pgdl.measure(needs="continuous-inputs", predicts_error={"predict": "error"})
def synthetic_holdout(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, predict: Literal["gap", "error"] = "gap"
) -> float:
    """The drop in accuracy from training examples to stand-ins for test examples made from them.

    Images are mirrored where their class allows it, moved slightly, and given the appearance of a classmate; other
    inputs are blended with one. `predict=error` gives the error on the stand-ins. `samples` defaults to 6,000, or
    fewer for very large inputs.
    """
    sample = originals(data, samples)
    altered = stand_ins(sample, usual_count(data))
    if samples is None:
        altered = altered.sample(affordable(net, len(altered), least=500))
    error = np.mean(net.margins(altered) <= 0)
    if predict == "error":
        return float(error)
    return float(error - np.mean(net.margins(sample.sample(affordable(net, 2000, least=200))) <= 0))
