"""For plugins that add commands: what pgdl's own commands are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgdl.arrays import Array
from pgdl.backends.startup import start_keras
from pgdl.cli.options import format_option
from pgdl.cli.output import show
from pgdl.data.examples import Data
from pgdl.data.rows import Rows
from pgdl.data.sources import as_float, find_source, is_raw_pixels
from pgdl.errors import InputError
from pgdl.network.fitting import conform, conform_inputs
from pgdl.network.network import Network
from pgdl.progress import note, progress
from pgdl.report import tables
from pgdl.workflows.fitness import Scaling, assess

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "Trained",
    "conform",
    "format_option",
    "note",
    "open_trained",
    "progress",
    "read_inputs",
    "reserve_files",
    "save_frame",
    "show_frame",
    "start_keras",
]


@dataclass(frozen=True)
class Trained:
    """A network with its training data, in the shape and at the scale that it takes."""

    network: Network
    data: Data
    _scaling: Scaling

    def inputs(self, location: str | Path) -> Array:
        """Other inputs, prepared as the training data was."""
        x = read_inputs(location)
        try:
            return self.prepare(x)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None

    def prepare(self, x: Array) -> Array:
        return conform_inputs(self.network, Rows.of(self._scaling(as_float(x))), self.data)[:]


def read_inputs(location: str | Path) -> Array:
    """As stored, with or without labels; the test split, where there are splits."""
    return find_source(location, "test").inputs()


def open_trained(model: str | Path | Network, train: str | Path, *, seed: int = 0) -> Trained:
    """Eight-bit pixels get the scale that the model fits. A model that does not fit the data is noted."""
    x, y = find_source(train).examples()
    start_keras(hurry=False)
    from pgdl.importers.loading import load_network

    network = model if isinstance(model, Network) else load_network(model, input_shape=x.shape[1:])
    conform(network, data := Data(as_float(x), y, seed))
    fitness = assess(network, data, raw_pixels=is_raw_pixels(x))
    if fitness.fault:
        note(f"{model} has a training accuracy of {fitness.accuracy:.1%}; {fitness.fault}.")
    return Trained(network, conform(network, Data(fitness.scaling(data.x), y, seed)), fitness.scaling)


def show_frame(key: str, frame: "pd.DataFrame", style: str, notes: Sequence[str] = ()) -> None:
    """As a table, as CSV, or as JSON with the rows under `key`."""
    show(key, frame, style, lambda rows, _: tables.plain(rows, notes))


def reserve_files(folder: str | Path, key: str, *, figure: bool = False) -> None:
    """Call it before a long run: it raises `InputError` now if `save_frame` would then."""
    from pgdl.report.files import reserve_frame

    reserve_frame(folder, key, figure=figure)


def save_frame(folder: str | Path, key: str, frame: "pd.DataFrame", figure: Any = None) -> None:
    """Write `key`.json, `key`.csv, and a Matplotlib figure as `key`.png, .pdf and .svg, over no file of the user's."""
    from pgdl.report.files import write_frame

    write_frame(folder, key, frame, figure)
