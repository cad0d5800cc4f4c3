"""Working out all that does not depend on the examples, so that the rest can be traced for any size of batch.

ONNX graphs compute shapes with tensors, which `torch.export` cannot follow. So the graph is rehearsed at two sizes of
batch, on tensors that have a shape and no numbers. What comes out the same is a constant, and a size that differs
is a + b * (size of the batch).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pgdl.errors import InputError
from pgdl.importers.onnx_files.control_flow import TOO_MANY_NODES, written_out
from pgdl.importers.onnx_files.operators import OPERATORS, gather_in_each
from pgdl.importers.onnx_files.reading import MAX_NODES
from pgdl.importers.onnx_files.steps import Step, StepSequence
from pgdl.importers.torch_extra import MAX_NUMBERS

_MAX_NUMBERS_PER_EXAMPLE = 2**31  # in all the results of the graph's nodes
# Exporters compute constants by turning and casting weights, so a small file has no need of large ones.
_CONSTANTS_PER_STORED_NUMBER, _SPARE_CONSTANTS = 16, 2**26
_READ_SHAPES = ("Shape", "Size")
_RESHAPES = ("Reshape", "Flatten", "Squeeze")


class Mismatch(InputError):
    """The graph does not run in the way that was tried."""


@dataclass(frozen=True)
class Growing:
    """A size that depends on that of the batch."""

    base: int
    per_example: int

    def at(self, batch: Any) -> Any:
        size = batch if self.per_example == 1 else self.per_example * batch
        return size + self.base if self.base else size


@dataclass(frozen=True)
class Rehearsed:
    sequence: StepSequence  # whose steps have no computed settings
    shapes: dict[str, tuple[int, ...]]  # of every tensor, in the smaller batch


def rehearse(sequence: StepSequence, examples: Mapping[str, Tensor], fixed_batch: int | None) -> Rehearsed:
    """`examples` has one example of each input, with no axis for the batch."""
    rehearsal = _Rehearsal(sequence, examples, fixed_batch)
    for step in sequence.steps:
        try:
            rehearsal.add(step)
        except InputError:  # a limit, which no other size of batch would meet
            raise
        except (RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise Mismatch(f"its {step.kind} node {step.outputs[0]!r} cannot be run ({cause}).") from None
    return rehearsal.finish()


class _Rehearsal:
    def __init__(self, sequence: StepSequence, examples: Mapping[str, Tensor], fixed_batch: int | None) -> None:
        self._output, self._is_fixed = sequence.output, fixed_batch is not None
        self._batches = (fixed_batch, 2 * fixed_batch) if fixed_batch else (2, 3)
        self._small, self._large = (
            sequence.constants | {name: x.to("meta").expand(batch, *x.shape) for name, x in examples.items()}
            for batch in self._batches
        )
        self._steps: list[Step] = []
        self._computed_numbers = self._numbers_per_example = self._nodes = 0
        stored = sum(tensor.numel() for tensor in sequence.constants.values())
        self._max_computed_numbers = min(MAX_NUMBERS, _CONSTANTS_PER_STORED_NUMBER * stored + _SPARE_CONSTANTS)

    def add(self, step: Step) -> None:
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise InputError(TOO_MANY_NODES)
        if step.bodies:
            for inner in written_out(step, self._known_value):
                self.add(inner)
        else:
            self._add_plain(step)

    def _known_value(self, name: str) -> Any:
        if self._small[name].is_meta or not self._is_constant(name):
            raise ValueError("its course depends on the examples")
        return self._small[name].item()

    def _add_plain(self, step: Step) -> None:
        if any(self._small[name].is_meta for name in step.computed_settings.values()):
            raise ValueError("the shape of its result depends on the example")
        small, large = step.settings_among(self._small), step.settings_among(self._large)
        if step.kind in _READ_SHAPES:
            self._small |= step.call(self._small, small)
            self._large |= step.call(self._small if self._is_fixed else self._large, large)
            return
        results = _without_numbers(step, self._small, small)
        numbers = sum(result.numel() for result in results.values())
        if numbers > MAX_NUMBERS:
            raise ValueError(f"its result passes the limit of {MAX_NUMBERS:,} numbers")
        is_live = any(self._small[name].is_meta for name in step.inputs if name)
        if is_live and self._is_fixed and step.kind in _RESHAPES:
            small = large = {"shape": self._open_shape(step.inputs[0], results[step.outputs[0]].shape)}
            step = replace(step, kind="Reshape", function=OPERATORS["Reshape"])
        if self._picks_from_one_example(step):
            small = large = {"rows": len(self._small[step.inputs[0]]), "by_tuples": step.kind == "GatherND"}
            step = replace(step, kind="GatherInEach", function=gather_in_each)
        try:
            larger = _without_numbers(step, self._large, large)
        except RuntimeError:
            step = replace(step, inputs=tuple(map(self._for_one_example, step.inputs)))
            larger = _without_numbers(step, self._large, large)
        if not is_live and all(results[name].shape == larger[name].shape for name in results):
            self._fold(step, small, large, numbers)
            return
        if not all(self._small[name].is_meta or self._is_constant(name) for name in step.inputs if name):
            raise ValueError("it computes with the size of the batch")
        self._numbers_per_example += numbers // self._batches[0]
        if self._numbers_per_example > _MAX_NUMBERS_PER_EXAMPLE:
            raise InputError(f"its tensors for one example pass the limit of {_MAX_NUMBERS_PER_EXAMPLE:,} numbers.")
        self._small |= results
        self._large |= larger
        settings = {key: self._general(small[key], large[key]) for key in small}
        self._steps.append(replace(step, settings=settings, computed_settings={}))

    def finish(self) -> Rehearsed:
        small, large = self._small[self._output], self._large[self._output]
        if small.numel() * self._batches[1] != large.numel() * self._batches[0] or not small.is_meta:
            raise Mismatch("it does not give one result for each example.")
        if sum(size > 1 for size in small.shape) > 1 + (self._batches[0] > 1):
            raise Mismatch(f"its output has the shape {tuple(small.shape)}. pgdl takes classifiers only.")
        used = {name for step in self._steps for name in step.inputs if name}
        constants = {name: tensor for name, tensor in self._small.items() if name in used and not tensor.is_meta}
        shapes = {name: tuple(tensor.shape) for name, tensor in self._small.items()}
        return Rehearsed(StepSequence(self._steps, constants, self._output), shapes)

    def _fold(self, step: Step, small: dict[str, Any], large: dict[str, Any], numbers: int) -> None:
        self._computed_numbers += numbers
        if self._computed_numbers > self._max_computed_numbers:
            raise InputError(
                f"the constants that its graph computes pass the limit of {self._max_computed_numbers:,} numbers."
            )
        results = step.call(self._small, small)
        operands = [*filter(None, step.inputs), *step.computed_settings.values()]
        self._large |= results if all(map(self._is_constant, operands)) else step.call(self._large, large)
        self._small |= results

    def _for_one_example(self, name: str) -> str:
        """A graph of fixed batch repeats a constant, such as a first state, for each example. This names one copy."""
        if not (name and self._is_fixed) or (tensor := self._small[name]).is_meta:
            return name
        for axis, size in enumerate(tensor.shape[:2]):
            if size == self._batches[0] and (tensor == (first := tensor.narrow(axis, 0, 1))).all():
                self._small[f"{name} once"] = self._large[f"{name} once"] = first
                return f"{name} once"
        return name

    def _picks_from_one_example(self, step: Step) -> bool:
        if not self._is_fixed or step.kind not in ("Gather", "GatherND") or step.settings.get("axis"):
            return False
        source, indices = step.inputs
        is_along_batch = len(self._small[source]) != len(self._large[source])
        return is_along_batch and not self._small[indices].is_meta and self._small[indices].ndim > 0

    def _is_constant(self, name: str) -> bool:
        return self._small[name] is self._large[name] or torch.equal(self._small[name], self._large[name])

    def _general(self, small: Any, large: Any) -> Any:
        if isinstance(small, list):
            return [self._general(*pair) for pair in zip(small, large, strict=True)]
        if small is large or small == large:
            return small
        per_example = (large - small) // (self._batches[1] - self._batches[0])
        return Growing(small - per_example * self._batches[0], per_example)

    def _open_shape(self, name: str, target: Sequence[int]) -> list[int]:
        """The shape that a tensor gets in a graph of fixed batch, with -1 on the axis that holds the batch."""
        source, batch = self._small[name].shape, self._batches[0]
        axis = next((axis for axis, size in enumerate(self._large[name].shape) if size != source[axis]), 0)
        opened = list(target) or [1]
        opened[_batch_axis(tuple(source), axis, tuple(opened), batch)] = -1
        return opened


def _batch_axis(source: tuple[int, ...], axis: int, target: tuple[int, ...], batch: int) -> int:
    """Where the batch lies after a reshape, given the axis of `source` that holds it.

    A graph for one example does not say, so this is a guess, which the comparison with onnxruntime checks.
    """
    ahead = math.prod(source[:axis])
    place = next((place for place in range(len(target)) if math.prod(target[:place]) >= ahead), len(target) - 1)
    if target[place] == batch:
        return place
    if source[axis] != batch:  # it was merged with another axis, and may now be split off again
        return target.index(batch) if batch in target[:-1] and len(target) > len(source) else place
    merges_backwards = place > 0 and len(target) < len(source)  # as (steps, 1, n) becomes (steps, n)
    return place - merges_backwards


def _without_numbers(step: Step, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> dict[str, Tensor]:
    """The step's results as shapes and types, which cost no memory however large the graph says that they are."""
    operands = {name: tensors[name].to("meta") for name in step.inputs if name}
    if step.kind == "Gather" and not operands[step.inputs[1]].ndim:  # indexing would ask a lone index for its value
        operands[step.inputs[1]] = torch.tensor(0)
    with torch.device("meta"):
        results = step.call(operands, settings)
    return {name: result.to("meta") for name, result in results.items()}
