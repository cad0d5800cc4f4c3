"""The importer of the competition's model folders."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cachetools

from pgdl.arrays import Array
from pgdl.backends.choice import standard_settings
from pgdl.formats.documents import read_json
from pgdl.importers.files import CONFIG, INITIAL_WEIGHTS, WEIGHTS
from pgdl.importers.keras_format import weight_shapes, with_initial_weights
from pgdl.network.graph import Graph
from pgdl.network.importing import Shape, hookimpl
from pgdl.network.lowered import Lowered, Origin
from pgdl.network.weights import Weights


@hookimpl(tryfirst=True)
def pgdl_model_files(path: Path) -> list[Path] | None:
    """A folder that has lost its config or its weights counts, so that what is missing gets named."""
    if not path.is_dir():
        return None
    alone = not any(path.glob("*.keras")) and ((path / INITIAL_WEIGHTS).exists() or _lists_layers(path / CONFIG))
    has_weights = (path / WEIGHTS).exists() and ((path / CONFIG).exists() or not any(path.glob("*.json")))
    return [path / CONFIG, path / WEIGHTS] if has_weights or alone else None


@hookimpl(tryfirst=True)
def pgdl_import_model(model: Any) -> Lowered | None:
    if not (isinstance(model, Path) and pgdl_model_files(model)):
        return None
    from pgdl.importers.keras_models.copying import ending_in_logits
    from pgdl.importers.keras_models.lowering import lower_keras_model
    from pgdl.importers.weights import read_weights

    shared = _shared_graph(model)
    read = functools.partial(_read, model)
    if shared.graph is None:
        return with_initial_weights(lower_keras_model(read(), (), read), model, shared.shapes)
    graph = shared.graph
    weights = Weights.folded(graph, [*read_weights(model / WEIGHTS, shared.shapes), *shared.constants])
    origin = Origin(read, lambda: ending_in_logits(read(), graph))
    return with_initial_weights(Lowered(graph, weights, origin), model, shared.shapes)


@dataclass(frozen=True)
class _SharedGraph:
    graph: Graph | None  # None if it has some of the first model's weights built in, and so can serve no other
    shapes: list[Shape]
    constants: tuple[Array, ...]


@cachetools.cached(cachetools.LRUCache(16), key=lambda folder: repr(read_json(folder / CONFIG)))
def _shared_graph(folder: Path) -> _SharedGraph:
    """Building Keras layers takes longer than most measures do, and a task's models share a few configs."""
    from pgdl.importers.keras_models.lowering import lower_keras_model

    model = _read(folder)
    lowered, shapes = lower_keras_model(model, ()), weight_shapes(model)
    reusable = set(range(len(shapes))) <= lowered.graph.arrays_used
    return _SharedGraph(lowered.graph if reusable else None, shapes, lowered.weights.unfolded[len(shapes) :])


def _read(folder: Path) -> Any:
    from pgdl.importers.competition import read_competition_model

    with standard_settings():
        return read_competition_model(folder / CONFIG, folder / WEIGHTS)


def _lists_layers(config: Path) -> bool:
    if not config.is_file():
        return False
    with config.open("rb") as file:
        return b'"layer_name"' in file.read(2**16).lower()
