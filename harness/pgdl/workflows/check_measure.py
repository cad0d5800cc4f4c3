"""`pgdl measures check`: a conformance suite for a measure's author."""

import math
from typing import Unpack

import pandas as pd

from pgdl.report.files import frame_of
from pgdl.running.entries import Specs
from pgdl.running.options import Options, Running
from pgdl.running.runner import Runner
from pgdl.tasks.specimens import write_specimens
from pgdl.tasks.task import find_tasks


def check_measure(measure: Specs, **running: Unpack[Running]) -> pd.DataFrame:
    """Run a measure twice on tiny models of every family: a row for each, whose `passed` should be true.

    To pass, it gives the same finite number both times, and leaves the weights and the data as they were.
    A measure that declines a model with `pgdl.Unsupported` passes, with the reason shown.
    """
    with Runner(Options(**running | {"cache": False}), strict=True) as runner:
        entries = runner.entries(measure)
        runner.call(write_specimens, runner.scratch / "specimens")
        groups = [task.group() for task in find_tasks(runner.scratch / "specimens")]
        first, second = runner.run(groups, entries), runner.run(groups, entries)
    rows = []
    for one, two in zip(first, second, strict=True):
        shown = one if one.status != "ok" else two
        passed, reason = shown.status in ("ok", "unsupported"), shown.reason
        if one.value is not None and two.value is not None and not math.isclose(one.value, two.value, rel_tol=1e-5):
            passed, reason = False, f"gave {one.value:.8g} and then {two.value:.8g}. Draw from data.rng()."
        case = f"{one.model.removeprefix('model_')}, {one.task}"
        rows.append({"measure": one.measure, "case": case, "passed": passed, "value": one.value, "reason": reason})
    return frame_of(rows)
