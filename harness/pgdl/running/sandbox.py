"""Other people's code, confined with bubblewrap.

A pool worker starts the confined process and relays each step to it as a line of JSON, so the worker's limits
apply to both and nothing that comes back is ever unpickled.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pgdl.errors import InputError
from pgdl.importers.files import ModelFiles
from pgdl.running import digests, evaluation
from pgdl.running.entries import Entry
from pgdl.running.evaluation import OUTPUT_KEPT, Request, Step
from pgdl.running.process import Share, describe_exit
from pgdl.running.results import STATUSES, Outcome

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


def relay(step: Step, request: Request, confinement: Confinement, share: Share) -> Outcome:
    """In a pool worker: `evaluation.perform`, in the confined process."""
    key = request.entry.owner, request.data
    if key not in _running or _running[key].process.poll() is not None:
        for sandbox in _running.values():
            sandbox.close()
        _running.clear()
        _running[key] = _Sandbox(request, confinement, share)
    return _running[key].perform(step, request)


class _Sandbox:
    def __init__(self, request: Request, confinement: Confinement, share: Share) -> None:
        require_sandbox()
        self.inbox = Path(tempfile.mkdtemp(dir=request.scratch, prefix="inbox-"))
        python = {Path(sys.prefix), Path(sys.base_prefix)}
        readable: list[str | Path] = [
            *_SYSTEM,
            *(root / part for root in python for part in ("bin", "lib", "lib64", "pyvenv.cfg")),
        ]
        readable += [*digests.LIBRARY_FOLDERS, Path(sys.executable).resolve(), *_links(Path(sys.executable))]
        readable += [*confinement.libraries, request.entry.location]
        places = sorted({Path(path) for path in readable if Path(path).exists()})
        places = [place for place in places if not any(map(places.__contains__, place.parents))]
        command = [str(shutil.which("bwrap")), *_ISOLATION, "--remount-ro", "/dev"]
        for scratch in ("/tmp", "/dev/shm"):
            command += ["--size", str(SCRATCH_BYTES), "--tmpfs", scratch]
        for place in places:
            command += ["--ro-bind", str(place), str(place)]
        installs = [*digests.LIBRARY_FOLDERS, *(folder for root in python for folder in root.glob("lib*/*/*-packages"))]
        other_installs = [str(folder / "pgdl" / "bundled") for folder in installs]
        command += _masks(places, (*confinement.hidden, *other_installs))
        location = request.entry.location
        command += ["--ro-bind", location, location]  # again: it may lie inside a masked folder
        command += _masks([Path(location)], confinement.hidden)
        command += ["--ro-bind", str(self.inbox), "/pgdl/model", "--ro-bind", request.data, "/pgdl/data"]
        command += ["--remount-ro", "/", "--chdir", "/tmp", sys.executable, "-P", "-m", __name__]
        # Nothing is inherited, not even by bwrap, whose own environment can be read from inside.
        environment = share.environment() | {"HOME": "/tmp", "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(library).parent) for library in confinement.libraries)
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
        )

    def perform(self, step: Step, request: Request) -> Outcome:
        assert self.process.stdin and self.process.stdout and self.process.stderr
        if step == "open":
            self._hand_over(Path(request.model))
        model = "/pgdl/model" if Path(request.model).is_dir() else f"/pgdl/model/model{Path(request.model).suffix}"
        inside = replace(request, model=model, data="/pgdl/data", unlabelled=None, scratch="/tmp")
        start = time.perf_counter()
        try:
            self.process.stdin.write(json.dumps([step, asdict(inside)]).encode() + b"\n")
            self.process.stdin.flush()
            outcome = _parse(step, self.process.stdout.readline(_MAX_REPLY))
        except (OSError, ValueError, RecursionError, OverflowError):
            try:
                code = self.process.wait(1)
                fault = describe_exit(128 - code if 128 < code < 160 else code)
                fault = f"{fault} {self.process.stderr.read(OUTPUT_KEPT).decode(errors='replace')}".strip()
            except subprocess.TimeoutExpired:
                fault = "sent a reply that is not a result"
            self.close()
            return Outcome("crashed", reason=f"the confined process {fault}")
        reason = outcome.reason and outcome.reason.replace(model, request.model)
        return replace(outcome, reason=reason, seconds=time.perf_counter() - start)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.inbox, ignore_errors=True)

    def _hand_over(self, model: Path) -> None:
        """One model at a time, and under no name that a table of known answers could be keyed by."""
        for file in self.inbox.iterdir():
            file.unlink()
        for file in ModelFiles.at(model).existing():
            shutil.copyfile(file, self.inbox / (file.name if model.is_dir() else f"model{file.suffix}"))


_running: dict[tuple[str, str], _Sandbox] = {}


def _links(path: Path) -> list[Path]:
    """Each step from a link to its file."""
    if not path.is_symlink():
        return []
    target = Path(os.path.normpath(path.parent / path.readlink()))
    return [target, *_links(target)]


def _masks(places: list[Path], hidden: tuple[str, ...]) -> list[str]:
    arguments: list[str] = []
    secrets = {Path(path).resolve() for path in hidden if Path(path).exists()}
    for place in places:
        inside = {s for s in secrets if s.is_relative_to(place.resolve()) and s != place.resolve()}
        for secret in sorted(s for s in inside if inside.isdisjoint(s.parents)):
            seen = str(place / secret.relative_to(place.resolve()))
            arguments += ["--tmpfs", seen] if secret.is_dir() else ["--ro-bind", "/dev/null", seen]
    return arguments


def _parse(step: Step, line: bytes) -> Outcome:
    match json.loads(line):
        case {"status": str(status), "value": value, "reason": str() | None as reason, "output": str(output)}:
            number = type(value) in (int, float) and math.isfinite(value)
            scored = step == "evaluate" and status == "ok"
            if status in STATUSES and (number or not scored):
                value = float(value) if scored else None
                return Outcome(status, value, reason and reason[: 2 * OUTPUT_KEPT], output=output[:OUTPUT_KEPT])
    raise ValueError


def _serve() -> None:
    """In the confined process. Native output goes nowhere, so that it can neither block nor pass for a reply."""
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    for line in requests:
        step, fields = json.loads(line)
        request: Any = Request(**fields | {"entry": Entry(**fields["entry"])})
        print(json.dumps(asdict(evaluation.perform(step, request)) | {"depends": {}}), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
