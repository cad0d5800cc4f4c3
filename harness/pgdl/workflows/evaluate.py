"""`pgdl.evaluate`: measures on a live model, in the caller's own process."""

import copy
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from pgdl.backends.startup import start_keras
from pgdl.backends.undisturbed import model_state_kept, own_random_state
from pgdl.data.examples import Data
from pgdl.data.options import DataOptions, Reading
from pgdl.data.scaling import AS_GIVEN
from pgdl.data.sources import DataLike, find_source
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.importers.loading import load_network_for, shapes_of
from pgdl.network.fitting import conform
from pgdl.network.importing import Shapes
from pgdl.network.lowered import Lowered
from pgdl.network.network import Network
from pgdl.progress import note
from pgdl.running.entries import Entry
from pgdl.running.failures import reply_for_value
from pgdl.running.importing import kit_file
from pgdl.running.kept_code import code_at
from pgdl.running.options import Options
from pgdl.running.specs import Specs, resolve
from pgdl.workflows.fitness import fitting_scale, scaled
from pgdl.workflows.score import DEFAULT_MEASURE


def evaluate(
    model: Any,
    data: DataLike,
    measures: Specs = DEFAULT_MEASURE,
    *,
    initial_weights: Any = None,
    input_shape: Shapes | None = None,
    unlabelled: DataLike = None,
    seed: int = 0,
    **reading: Unpack[Reading],
) -> dict[str, float]:
    """Each measure's value on a Keras model, a PyTorch module or a `Network`, which is left as it was.

    `data` is its training set, in any form that `load_data` takes, and `measures` are as for `score`. A measure that
    has no value on this model gives NaN, and the reason is printed. `initial_weights` are what `get_weights()`, or a
    copy of `state_dict()`, gave before training.
    """
    return Evaluation(data, measures, unlabelled, seed, reading).of(model, initial_weights, input_shape)


class Evaluation:
    """Measures and data, read once, for a model at any stage of its training. It says each thing only once."""

    def __init__(self, data: DataLike, measures: Specs, unlabelled: DataLike, seed: int, reading: Reading) -> None:
        self._seed = Options(seed=seed).seed
        self._said: set[str] = set()
        with own_random_state(seed):  # a data loader shuffles
            start_keras(hurry=False)
            self._entries = _entries(measures)
            self.data = _read(data, unlabelled, seed, DataOptions.of(reading))

    @property
    def labels(self) -> list[str]:
        return [entry.label for entry in self._entries]

    def of(self, model: Any, initial_weights: Any = None, input_shape: Shapes | None = None) -> dict[str, float]:
        with model_state_kept(model):
            try:
                with own_random_state(self._seed):
                    network = _network(model, self.data, initial_weights, input_shape)
                    data = conform(network, self._at_its_scale(network))
            except (Undefined, Unsupported) as error:  # as when training has diverged
                self._say_once("the model", f"No measure has a value: {error}.")
                return dict.fromkeys(self.labels, math.nan)
            return {entry.label: self._value(entry, network, data) for entry in self._entries}

    def _at_its_scale(self, network: Network) -> Data:
        """Whole-number pixels have no scale of their own, so they get the one that the model fits."""
        if not self.data.encoding.pixel_range:
            return self.data
        scaling = fitting_scale(network, self.data, scale_given=self.data.encoding.scale_given)[1]
        if scaling != AS_GIVEN:
            self._say_once(scaling.name, f"Inputs: {scaling.name}, which the model fits best. scale= overrules that.")
        return scaled(self.data, scaling)

    def _value(self, entry: Entry, network: Network, data: Data) -> float:
        try:
            if entry.unlabelled and data.held_out is None:
                raise Unsupported("it wants unlabelled inputs; pass them as unlabelled=")
            with own_random_state(self._seed):
                given = replace(data, held_out=data.held_out if entry.unlabelled else None)
                reply = reply_for_value(code_at(entry.location).run(entry, copy.copy(network), given))
            if reply.status == "ok":
                return float(reply.value)
            reason = reply.reason
        except (Undefined, Unsupported) as error:
            reason = str(error)
        self._say_once(entry.label, f"{entry.label} has no value: {reason}.")
        return math.nan

    def _say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            note(text)


def _entries(measures: Specs) -> list[Entry]:
    with tempfile.TemporaryDirectory() as scratch:
        entries = resolve(measures, Path(scratch), lambda e: code_at(e.location).describe(e), in_this_process=True)
    for entry in entries:
        if entry.kind == "kit" or kit_file(entry):
            raise InputError(f"{entry.label}: a kit submission resets Keras's session. Run it with pgdl.predict.")
    return entries


def _read(data: DataLike, unlabelled: DataLike, seed: int, options: DataOptions) -> Data:
    if isinstance(data, Data) and options == DataOptions() and unlabelled is None:
        return replace(data, seed=seed)
    source = find_source(data, "train", options)
    held_out = None if unlabelled is None else find_source(unlabelled, "test", like=source).load_inputs()
    return replace(source.load(seed), held_out=held_out)


def _network(model: Any, data: Data, initial_weights: Any, input_shape: Shapes | None) -> Network:
    if isinstance(model, str | Path):
        model = load_network_for(model, data)
    if isinstance(model, Network):
        if initial_weights is None:
            return model
        model = Lowered(model.graph, model.weights, model.origin)
    return Network(model, input_shape=input_shape or shapes_of(data), initial_weights=initial_weights)
