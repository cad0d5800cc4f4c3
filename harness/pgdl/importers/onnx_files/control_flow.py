"""`If` and `Loop`, written out as plain steps. That takes a course which is the same for every example.

PyTorch writes an `If` for a `squeeze`, and tf2onnx a `Loop` for a recurrent layer that it does not recognize.
"""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from pgdl.errors import InputError
from pgdl.importers.onnx_files.operators import OPERATORS, STACK
from pgdl.importers.onnx_files.reading import MAX_NODES
from pgdl.importers.onnx_files.recurrent import hidden_product
from pgdl.importers.onnx_files.steps import Body, Step

TOO_MANY_NODES = f"with its loops written out, its graph passes the limit of {MAX_NODES:,} nodes."


def written_out(step: Step, value_of: Callable[[str], Any]) -> Iterator[Step]:
    """Each step must be rehearsed before the next is asked for, since `value_of` gives what they have computed."""
    if step.kind == "If":
        branch = step.bodies["then_branch" if value_of(step.inputs[0]) else "else_branch"]
        results = yield from _Calls(step, branch).once([])
    else:
        results = yield from _loop(step, value_of)
    for result, name in zip(results, step.outputs, strict=False):
        yield Step("Identity", OPERATORS["Identity"], (result,), (name,))


def _loop(step: Step, value_of: Callable[[str], Any]) -> Generator[Step, None, list[str]]:
    """The body takes (round, condition, *carried), and gives (condition, *carried, *values to stack)."""
    most_rounds, condition, *carried = step.inputs
    body, collected = _Calls(step, _as_recurrent(step.bodies["body"])), []
    heeds_condition = bool(condition)
    if not heeds_condition:
        yield _constant(condition := f"{step.outputs[0]} condition", torch.tensor(True))
    rounds, first_condition = value_of(most_rounds) if most_rounds else sys.maxsize, condition
    for number in range(rounds):
        if heeds_condition and not value_of(condition):
            break
        yield _constant(counter := f"{step.outputs[0]} round {number}", torch.tensor(number))
        condition, *results = yield from body.once([counter, condition, *carried])
        never_breaks = not heeds_condition or condition == first_condition
        if never_breaks and rounds > MAX_NODES:
            raise InputError(TOO_MANY_NODES)
        collected.append(results[len(carried) :])
        carried = results[: len(carried)]
    stacked = []
    for position, parts in enumerate(zip(*collected, strict=True)):
        stacked.append(f"{step.outputs[0]} stack {position}")
        yield Step("Stack", STACK, parts, (stacked[-1],))
    return [*carried, *stacked]


def _as_recurrent(body: Body) -> Body:
    hidden = [
        replace(s, kind="HiddenProduct", function=hidden_product) if s.kind == "MatMul" else s for s in body.steps
    ]
    return replace(body, steps=hidden)


class _Calls:
    """The calls of one body. What a step has computed from the same operands keeps its name, and so a kernel that
    every round uses stays one weight.
    """

    def __init__(self, owner: Step, body: Body) -> None:
        self._prefix, self._body, self._outer_names = owner.outputs[0], body, owner.outer_names
        self._computed: dict[tuple[str, ...], tuple[str, ...]] = {}

    def once(self, arguments: Sequence[str]) -> Generator[Step, None, list[str]]:
        """Yields the steps under names of their own, and returns those of the results."""
        names = dict(self._outer_names) | dict(zip(self._body.inputs, arguments, strict=True))
        constants = [_constant(name, tensor) for name, tensor in self._body.constants.items()]
        for step in (*constants, *self._body.steps):
            inputs = tuple(names.get(name, name) for name in step.inputs)
            settings = {key: names.get(name, name) for key, name in step.computed_settings.items()}
            key = (*step.outputs, *inputs, *settings.values(), *(arguments if step.bodies else ()))
            if step.kind == "Identity":
                self._computed[key] = inputs
            elif key not in self._computed:
                outputs = self._computed[key] = tuple(
                    f"{self._prefix}/{name} {len(self._computed)}" for name in step.outputs
                )
                outer_names = dict(names) if step.bodies else {}
                yield replace(step, inputs=inputs, outputs=outputs, computed_settings=settings, outer_names=outer_names)
            names.update((name, new) for name, new in zip(step.outputs, self._computed[key], strict=True) if name)
        return [names.get(name, name) for name in self._body.outputs]


def _constant(name: str, tensor: torch.Tensor) -> Step:
    return Step("Constant", lambda: tensor, (), (name,))
