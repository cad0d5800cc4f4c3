"""Work that depends only on the data, done once for all the models of a task."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from pgdl.data.examples import Data

T = TypeVar("T")
P = ParamSpec("P")
# Set in a worker: where the workers of one run meet, and the files that this one's results depend on.
folder: Path | None = None
depends: dict[str, str] = {}
_KEPT = 8
_kept: dict[tuple[Any, str], bytes] = {}


def per_task(function: Callable[Concatenate[Data, P], T]) -> Callable[Concatenate[Data, P], T]:
    """Run `function(data, ...)` once for each data set, seed and arguments, whichever worker asks first.

    Each caller gets its own copy of the result, which must be picklable.
    """

    @functools.wraps(function)
    def shared(data: Data, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _once(function, data, args, kwargs)  # type: ignore[no-any-return]

    return shared


def _once(function: Callable[..., Any], data: Data, args: Any, kwargs: dict[str, Any]) -> Any:
    code = function.__code__
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    identity = (function.__module__, function.__qualname__, code.co_firstlineno, code.co_code, repr(cells))
    digest = hashlib.sha256(
        pickle.dumps((identity, data.seed, data.x.shape, data.stored_shape, args, sorted(kwargs.items())))
    )
    for array in (data.x, data.y, data.held_out):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    key = function, digest.hexdigest()
    if key not in _kept:
        if len(_kept) >= _KEPT:
            del _kept[next(iter(_kept))]
        _kept[key] = _among_workers(key[1], lambda: pickle.dumps(function(data, *args, **kwargs)))
    return pickle.loads(_kept[key])


def _among_workers(name: str, compute: Callable[[], bytes]) -> bytes:
    if folder is None:
        return compute()
    import filelock

    folder.mkdir(exist_ok=True)
    with filelock.FileLock(folder / f"{name}.lock"):
        if not (folder / name).exists():
            (folder / f"{name}.part").write_bytes(pickle.dumps((compute(), depends)))
            (folder / f"{name}.part").rename(folder / name)
        result, read_by_then = pickle.loads((folder / name).read_bytes())
    depends.update(read_by_then | depends)
    return bytes(result)
