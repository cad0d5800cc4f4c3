"""A stand-in for the test set, as a measure."""

from typing import Literal

import pgdl
from pgdl import Samples
from pgdl_measures.holdout.estimation import IGNORES_SHIFTS, examine, ignores_shifts
from pgdl_measures.parameters import Positive


@pgdl.measure(predicts_error={"predict": "error"})
def synthetic_holdout(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    predict: Literal["gap", "error"] = "gap",
    effort: Positive = 1.0,
) -> float:
    """The gap, estimated from the model's mistakes on stand-ins for test examples, made from the training set.

    Images are moved slightly and given a classmate's appearance; rows of a table borrow their neighbours' differences;
    rare tokens are swapped as if their text had been left out. `predict=error` gives the test error, with an interval.
    `samples` is the number of examples to make stand-ins from: by default 8,000 images, 18,000 texts or 20,000 rows.
    `effort` scales how many stand-ins the model is run on.
    """
    findings = examine(net, data, samples, effort)
    if predict == "gap":
        return findings.gap
    if ignores_shifts(net, data, findings):
        return pgdl.Estimate(findings.error, doubt=IGNORES_SHIFTS)
    return findings.estimate()
