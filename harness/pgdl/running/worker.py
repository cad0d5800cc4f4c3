"""`Worker`: a Python process, like the caller's, in which functions are called."""

import base64
import math
import pickle
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pgdl.running.process import Process, serve_lines
from pgdl.running.scratch import Caller

T = TypeVar("T")
_BOOTSTRAP = f"import sys; sys.path[:], sys.argv[1:] = sys.argv[1:], []; from {__name__} import serve; serve()"


class Worker:
    """It has the caller's environment, with `settings` added, and its own folder for temporary files.

    With `resident`, it makes one such object, and passes it as the first argument of every call.
    """

    def __init__(
        self,
        scratch: Path,
        settings: Mapping[str, str],
        stopped: Callable[[], bool] = bool,
        resident: Callable[[], object] | None = None,
    ) -> None:
        caller = Caller.recorded_in(scratch)
        self._resident = resident
        self._temporary = tempfile.TemporaryDirectory(prefix="worker-", dir=scratch, ignore_cleanup_errors=True)
        environment = {**caller.environment_here(), **settings, "TMPDIR": self._temporary.name}
        command = [sys.executable, "-P", "-c", _BOOTSTRAP, *caller.import_path]
        working_folder = caller.working_folder if Path(caller.working_folder).is_dir() else None
        self._process = Process(command, environment, scratch, stopped, working_folder)

    def call(
        self, function: Callable[..., T], *arguments: Any, seconds: float = math.inf, memory: float = math.inf
    ) -> T:
        """Raises what the function raises, or `ProcessLost`."""
        answer = self._process.exchange(_encode((self._resident, function, arguments)), seconds, memory)
        returned: T
        returned, raised = _decode(answer)
        if raised:
            raise raised
        return returned

    def memory(self) -> int:
        return self._process.memory()

    def close(self) -> None:
        self._process.close()
        self._temporary.cleanup()


def serve() -> None:
    """In the worker."""
    residents: list[object] = []

    def answer(line: bytes) -> bytes:
        try:
            make_resident, function, arguments = _decode(line)
            if make_resident and not residents:
                residents.append(make_resident())
            return _encode((function(*residents, *arguments), None))
        except Exception as error:
            error.add_note(f"In a worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
            return _encode((None, error))

    serve_lines(answer, keep_log=True)


def _encode(message: object) -> bytes:
    return base64.b64encode(pickle.dumps(message))


def _decode(line: bytes) -> Any:
    return pickle.loads(base64.b64decode(line))
