"""`pgdl measures check`: a conformance suite for a measure's author."""

import importlib.util
import math
from dataclasses import dataclass, replace
from typing import Unpack

import pandas as pd

from pgdl.backends.startup import chosen_backend
from pgdl.report.files import frame_of
from pgdl.running.options import Options, Running
from pgdl.running.results import Result
from pgdl.running.runner import Runner
from pgdl.running.specs import Specs
from pgdl.tasks.specimens import write_specimens
from pgdl.tasks.task import find_tasks

_BACKENDS = ("tensorflow", "jax", "torch")
_ON_EVERY_BACKEND = ("model_vgg", "model_residual")  # of the colour task
_SAME_RUN, _OTHER_BACKEND = 1e-5, 0.02  # a search can amplify the differences in rounding between back ends


@dataclass(frozen=True)
class Check:
    measure: str
    case: str
    passed: bool
    value: float | None
    reason: str | None


def check_measure(measure: Specs, **running: Unpack[Running]) -> pd.DataFrame:
    """Run a measure on tiny models of every family: a row for each, whose `passed` should be true.

    To pass, it gives the same finite number twice, leaves the weights and the data as they were, and gives that
    number on each other back end that is installed. A measure that declines a model with `pgdl.Unsupported` passes,
    with the reason shown.
    """
    options = Options(**running | {"cache": False})
    with Runner(options, strict=True) as runner:
        entries = runner.entries(measure)
        runner.call(write_specimens, runner.scratch / "specimens")
        groups = [task.group() for task in find_tasks(runner.scratch / "specimens")]
        first, second = runner.run(groups, entries), runner.run(groups, entries)
        checks = [_repeated(*pair) for pair in zip(first, second, strict=True)]
        usual = {(result.measure, result.task, result.model): result for result in first}
        colour = next(group for group in groups if group.name == "colour")
        portable = [entry for entry in entries if entry.kind != "kit"]
        for backend in _other_backends() if portable and not options.debug else ():
            few = replace(colour, models={name: colour.models[name] for name in _ON_EVERY_BACKEND}, backend=backend)
            for result in runner.run([few], portable):
                checks.append(_elsewhere(backend, result, usual[result.measure, result.task, result.model]))
    return frame_of(checks)


def _other_backends() -> list[str]:
    return [name for name in _BACKENDS if name != chosen_backend() and importlib.util.find_spec(name)]


def _repeated(one: Result, two: Result) -> Check:
    if _differ(one, two, _SAME_RUN):
        return _check(one, f"gave {one.value:.8g} and then {two.value:.8g}. Draw from data.rng().")
    return _check(two if one.status == "ok" else one)


def _elsewhere(backend: str, result: Result, usual: Result) -> Check:
    fault = None
    if _differ(result, usual, _OTHER_BACKEND):
        fault = f"gave {usual.value:.8g} on {chosen_backend()}. Use pgdl.ops, and draw from data.rng()."
    check = _check(result, fault)
    return replace(check, case=f"{check.case}, on {backend}")


def _differ(one: Result, two: Result, tolerance: float) -> bool:
    if one.value is None or two.value is None:
        return False
    return not math.isclose(one.value, two.value, rel_tol=tolerance, abs_tol=0 if tolerance == _SAME_RUN else 1e-5)


def _check(result: Result, fault: str | None = None) -> Check:
    passed = fault is None and result.status in ("ok", "unsupported")
    case = f"{result.model.removeprefix('model_')}, {result.task}"
    return Check(result.measure, case, passed, result.value, fault or result.reason)
