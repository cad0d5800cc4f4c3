"""Other people's code, confined with bubblewrap. Messages are lines of JSON: nothing from inside is ever unpickled."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pgdl.errors import InputError
from pgdl.importers.files import ModelFiles, anonymous_name
from pgdl.inspection.authored import LIBRARY_FOLDERS
from pgdl.running.entries import Entry
from pgdl.running.evaluation import Evaluator
from pgdl.running.messages import OUTPUT_KEPT, Reply, Request, Stage
from pgdl.running.process import Process, ProcessLost, serve_lines
from pgdl.running.results import STATUSES

_MODEL_FOLDER = "/pgdl/model"  # as the entry sees it
SCRATCH_BYTES = 2**30
_MAX_REPLY = 2**20
_SYSTEM = [
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/bin",
    "/lib",
    "/lib64",
    "/etc/ld.so.cache",
    "/sys/devices/system/cpu",
]
_ISOLATION = ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent"]
_ISOLATION += ["--new-session", "--proc", "/proc", "--dev", "/dev"]


@dataclass(frozen=True)
class Confinement:
    libraries: tuple[str, ...]  # our own packages, which an editable install keeps outside the Python installation
    hidden: tuple[str, ...]  # masked wherever they lie inside something that can be read


def require_sandbox() -> None:
    fault = "bubblewrap (bwrap) is not installed"
    if program := shutil.which("bwrap"):
        probe = subprocess.run([program, "--ro-bind", "/", "/", *_ISOLATION, "true"], capture_output=True, check=False)
        if probe.returncode == 0:
            return
        fault = probe.stderr.decode(errors="replace").strip()
    raise InputError(
        f"entries cannot be confined on this machine: {fault}. Install bubblewrap 0.8 or later, on Linux with user "
        "namespaces; or, if you trust every entry, pass --trust."
    )


class Sandbox:
    """One entry's confined process, for one data set. `settings` are environment variables for it."""

    def __init__(
        self, request: Request, confinement: Confinement, settings: Mapping[str, str], stopped: Callable[[], bool]
    ) -> None:
        require_sandbox()
        self._inbox = Path(tempfile.mkdtemp(dir=request.scratch, prefix="inbox-"))
        import_path = os.pathsep.join(str(Path(library).parent) for library in confinement.libraries)
        environment = {
            **settings,
            "HOME": "/tmp",
            "USER": "pgdl",  # older versions of PyTorch fail if the user has no name
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "PYTHONPATH": import_path,
        }
        # Nothing is inherited, not even by bwrap, whose own environment can be read from inside.
        command = ["/usr/bin/env", "-i", *(f"{name}={text}" for name, text in environment.items())]
        command += [str(shutil.which("bwrap")), *_ISOLATION, *_mounts(request, confinement, self._inbox)]
        command += ["--chdir", "/tmp", sys.executable, "-P", "-m", __name__]
        self._process = Process(command, os.environ, Path(request.scratch), stopped)

    def perform(self, stage: Stage, request: Request, seconds: float, memory: int) -> Reply:
        model = Path(request.model)
        if stage == "open":
            try:
                self._hand_over(model)
            except (InputError, OSError) as error:
                return Reply("bad-model", reason=str(error), accident=True)
        seen_as = _MODEL_FOLDER if model.is_dir() else f"{_MODEL_FOLDER}/model{model.suffix}"
        inside = replace(request, model=seen_as, model_stamp="", unlabelled=None, scratch="/tmp")
        start = time.perf_counter()
        answer = self._process.exchange(json.dumps([stage, asdict(inside)]).encode(), seconds, memory, _MAX_REPLY)
        try:
            reply = parse_reply(stage, answer)
        except (ValueError, RecursionError, OverflowError):
            raise ProcessLost("crashed", "the confined process sent a reply that is not a result") from None
        reason = reply.reason and reply.reason.replace(seen_as, request.model)
        return replace(reply, reason=reason, seconds=time.perf_counter() - start)

    def memory(self) -> int:
        return self._process.memory()

    def close(self) -> None:
        self._process.close()
        shutil.rmtree(self._inbox, ignore_errors=True)

    def _hand_over(self, model: Path) -> None:
        """One model at a time, and under no name that a table of known answers could be keyed by."""
        for earlier in list(self._inbox.iterdir()):
            if earlier.is_dir():
                shutil.rmtree(earlier)
            else:
                earlier.unlink()
        for file in ModelFiles.at(model).existing():
            copy = self._inbox / anonymous_name(model, file)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def _mounts(request: Request, confinement: Confinement, inbox: Path) -> list[str]:
    """bwrap's arguments for all that the entry sees."""
    python_roots, own_code = {Path(sys.prefix), Path(sys.base_prefix)}, request.entry.location
    readable: list[str | Path] = [*_SYSTEM, *LIBRARY_FOLDERS, *confinement.libraries, own_code]
    readable += [root / part for root in python_roots for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    readable += [Path(sys.executable).resolve(), *_links(Path(sys.executable))]
    existing = {Path(path) for path in readable if Path(path).exists()}
    outermost = sorted(place for place in existing if existing.isdisjoint(place.parents))
    # Another installation of pgdl, as in the Python that this environment was made from, has the bundled answers too.
    installs = [*LIBRARY_FOLDERS, *(folder for root in python_roots for folder in root.glob("lib*/*/*-packages"))]
    bundled_tasks = [str(folder / "pgdl" / "bundled") for folder in installs]

    arguments = ["--remount-ro", "/dev"]
    for writable in ("/tmp", "/dev/shm"):
        arguments += ["--size", str(SCRATCH_BYTES), "--tmpfs", writable]
    for place in outermost:
        arguments += ["--ro-bind", str(place), str(place)]
    arguments += _masks(outermost, (*confinement.hidden, *bundled_tasks))
    arguments += ["--ro-bind", own_code, own_code]  # again: it may lie inside a masked folder
    arguments += _masks([Path(own_code)], confinement.hidden)
    arguments += ["--ro-bind", str(inbox), _MODEL_FOLDER, "--ro-bind", request.data, request.data]
    return [*arguments, "--remount-ro", "/"]


def _links(path: Path) -> list[Path]:
    """Each step from a link to its file."""
    if not path.is_symlink():
        return []
    target = Path(os.path.normpath(path.parent / path.readlink()))
    return [target, *_links(target)]


def _masks(places: list[Path], hidden: tuple[str, ...]) -> list[str]:
    """bwrap's arguments that cover each hidden path that lies inside one of the places."""
    arguments: list[str] = []
    secrets = {Path(path).resolve() for path in hidden if Path(path).exists()}
    for place in places:
        inside = {s for s in secrets if s.is_relative_to(place.resolve()) and s != place.resolve()}
        for secret in sorted(s for s in inside if inside.isdisjoint(s.parents)):
            seen = str(place / secret.relative_to(place.resolve()))
            arguments += ["--tmpfs", seen] if secret.is_dir() else ["--ro-bind", "/dev/null", seen]
    return arguments


def parse_reply(stage: Stage, line: bytes) -> Reply:
    """Raises ValueError for anything but a status, a finite number and some text."""
    match fields := json.loads(line):
        case {"status": str(status), "value": value, "reason": str() | None as reason, "output": str(output)}:
            is_number = type(value) in (int, float) and math.isfinite(value)
            needs_number = stage == "evaluate" and status == "ok"
            if status in STATUSES and (is_number or not needs_number):
                return Reply(
                    status,
                    float(value) if needs_number else None,
                    reason and reason[: 2 * OUTPUT_KEPT],
                    output=output[:OUTPUT_KEPT],
                    accident=fields.get("accident") is True,  # a lie gains the entry only another try
                )
    raise ValueError


def _serve() -> None:
    """In the confined process."""
    evaluator = Evaluator()

    def answer(line: bytes) -> bytes:
        stage, fields = json.loads(line)
        fields["entry"] = Entry(**fields["entry"])
        return json.dumps(asdict(evaluator.perform(stage, Request(**fields)))).encode()

    serve_lines(answer, keep_log=False)


if __name__ == "__main__":
    _serve()
