"""The hooks by which a plugin adds a format of models. Ours are registered as anybody's are."""

import functools
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeAlias

import pluggy

from pgdl.errors import InputError
from pgdl.network.lowered import Lowered
from pgdl.progress import note

GROUP = "pgdl.importers"
Shape: TypeAlias = tuple[int, ...]
Shapes: TypeAlias = Sequence[int] | Sequence[Sequence[int]]  # of a model's one input, or of each of several
hookimpl = pluggy.HookimplMarker("pgdl")
_hookspec = pluggy.HookspecMarker("pgdl")


class ShapeOfData(tuple[int, ...]):
    """One that nobody gave for the model, so that the model may want it in another layout."""


class ImporterHooks:
    @_hookspec(firstresult=True)
    def pgdl_model_files(self, path: Path) -> Sequence[Path] | None:
        """All the files that make up the model at `path`, or None if that is no model of this format.

        The last is the one by which the model is named. This is asked of every file and folder in which models
        are sought, so it should import no framework.
        """

    @_hookspec(firstresult=True)
    def pgdl_import_model(self, model: Any, input_shapes: tuple[Shape, ...]) -> Any:
        """`model` is a `Path` or a live object. Return None, or a model that another importer takes (Keras's, say).

        `input_shapes` are those of the data, if any, for a model that leaves its own open.
        """


@functools.cache
def importers() -> pluggy.PluginManager:
    """Each loads under its own guard, so that a broken one breaks nothing else. Others' are asked before ours."""
    manager = pluggy.PluginManager("pgdl")
    manager.add_hookspecs(ImporterHooks)
    for point in sorted(
        entry_points(group=GROUP), key=lambda point: (not point.value.startswith("pgdl."), point.value)
    ):
        try:
            manager.register(point.load(), point.value)
        except (Exception, SystemExit) as error:
            note(f"The importer {point.value} is skipped: {type(error).__name__}: {error}. Fix or uninstall it.")
    return manager


def import_model(model: Any, input_shape: Shapes | None) -> Lowered:
    shapes = _as_shapes(input_shape)
    while not isinstance(model, Lowered):
        imported = importers().hook.pgdl_import_model(model=model, input_shapes=shapes)
        if imported is None or imported is model:
            what = model if isinstance(model, Path) else f"a {type(model).__name__}"
            raise InputError(f"{what} is no model that an installed importer takes. Give a Keras or PyTorch model.")
        model = imported
    return model


def _as_shapes(given: Shapes | None) -> tuple[Shape, ...]:
    if not given:
        return ()
    several: Any = given if isinstance(given[0], Sequence) else [given]
    return tuple(shape if isinstance(shape, ShapeOfData) else tuple(map(int, shape)) for shape in several)
