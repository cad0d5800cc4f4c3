"""Models that exist only in the caller's Python, written to files so that workers can open them."""

import contextlib
import functools
import importlib
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from pgdl.errors import InputError
from pgdl.importers.files import find_models
from pgdl.importers.loaders import Loader, LoaderFile

# A path, or a Keras or PyTorch model; several of these; or several by name.
Models: TypeAlias = Any
Opener: TypeAlias = Callable[[Path], Any]


@dataclass(frozen=True)
class Gathered:
    paths: dict[str, Path]
    loader: Loader | None  # the user's, behind one for the live models if there are any


@contextlib.contextmanager
def gathering(models: Models, loader: Loader | None) -> Iterator[Gathered]:
    """Live models with no name are called model 1, model 2 and so on, by their place in the list."""
    listed = by_name(models)
    live = {name: model for name, model in listed.items() if not isinstance(model, str | Path)}
    stored = {name: model for name, model in listed.items() if name not in live}
    if isinstance(models, Mapping) and listed:
        paths = {name: one_model(location, loader=loader is not None) for name, location in stored.items()}
    else:
        paths = find_models(list(stored.values()), loader=loader is not None) if stored or not live else {}
    if not live:
        yield Gathered(paths, loader)
        return
    with tempfile.TemporaryDirectory(prefix="pgdl-models-") as folder:
        openers: dict[Path, Opener] = {}
        for number, (name, model) in enumerate(live.items()):
            paths[name], opener = _write(name, model, Path(folder, str(number)))
            openers[paths[name]] = opener
        users = loader if loader is None or callable(loader) else LoaderFile.of(loader)
        yield Gathered(paths, functools.partial(_open, openers, users))


def by_name(models: Models) -> dict[str, Any]:
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    is_one = isinstance(models, str | Path) or callable(models) or not isinstance(models, Iterable)
    return {f"model {number}": model for number, model in enumerate([models] if is_one else models, 1)}


def one_model(location: str | Path, *, loader: bool) -> Path:
    first, *others = find_models([location], loader=loader).values()
    if others:
        raise InputError(f"{location}: holds several models. Give each under a name of its own.")
    return first


def keras_package_of(name: str, model: Any) -> ModuleType | None:
    """`keras` or `tf_keras`; None for a PyTorch module. Anything else is refused."""
    keras = next((k for k in map(sys.modules.get, ("keras", "tf_keras")) if k and isinstance(model, k.Model)), None)
    if not (keras or ("torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module))):
        raise InputError(f"{name} is a {type(model).__name__}. Give a path, a Keras model or a PyTorch module.")
    return keras


def own_classes(model: Any) -> dict[str, type]:
    """Those of a Keras model's layers that are not Keras's, as `load_model` takes them."""
    return {kind.__name__: kind for kind in _classes_in(model) if "keras" not in kind.__module__.split(".")[0]}


def _write(name: str, model: Any, stem: Path) -> tuple[Path, Opener]:
    import cloudpickle

    keras = keras_package_of(name, model)
    path = stem.with_suffix(".keras" if keras else ".pt")
    try:
        if keras is None:
            path.write_bytes(cloudpickle.dumps(model))
            return path, _unpickle
        model.save(path)
    except Exception as error:  # saving runs whatever the model defines
        raise InputError(f"{name} cannot be sent to a worker ({error}). Save its weights, and give a loader.") from None
    return path, functools.partial(_load_keras, keras.__name__, own_classes(model))


def _classes_in(layer: Any) -> set[type]:
    inner = getattr(layer, "layers", None) or filter(None, [getattr(layer, "layer", None)])
    return {type(layer)}.union(*map(_classes_in, inner))


def _open(openers: Mapping[Path, Opener], users: Opener | LoaderFile | None, path: Path) -> Any:
    """Only files that `_write` made are unpickled."""
    opener = openers.get(path) or (users.load() if isinstance(users, LoaderFile) else users)
    return opener(path) if opener else None


def _unpickle(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


def _load_keras(package: str, classes: dict[str, type], path: Path) -> Any:
    return importlib.import_module(package).models.load_model(path, classes, compile=False, safe_mode=False)
