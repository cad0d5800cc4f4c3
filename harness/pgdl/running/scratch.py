"""A run's private folder, for decoded data, unpacked submissions and the workers' temporary files."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import filelock

_PREFIX = "pgdl-run-"
_CALLER_FILE = "caller.json"
# Its input ends when our process does. Workers that are still being killed may make the first attempt fail.
_REMOVE_WHEN_WE_END = 'read _; rm -rf "$0" || { sleep 2; chmod -R u+rwx "$0"; rm -rf "$0"; }'
# The starts of the names of variables that describe a machine or a batch job, and not what the caller wants.
_OF_THE_MACHINE = ("CUDA_", "NVIDIA_", "LD_", "SLURM", "HOSTNAME")


@dataclass(frozen=True)
class Caller:
    """The surroundings of the process that started the run, which each worker is given, on any machine."""

    environment: dict[str, str]
    working_folder: str
    import_path: list[str]

    @classmethod
    def this_process(cls) -> "Caller":
        # An entry that is no path is a sign to some import hook, and stays as it is.
        import_path = [str(Path(entry).absolute() if Path(entry).exists() else entry) for entry in sys.path]
        return cls(dict(os.environ), str(Path.cwd()), import_path)

    @classmethod
    def recorded_in(cls, scratch: Path) -> "Caller":
        return cls(**json.loads((scratch / _CALLER_FILE).read_text()))

    def environment_here(self) -> dict[str, str]:
        wanted = {name: text for name, text in self.environment.items() if not name.startswith(_OF_THE_MACHINE)}
        local = {name: text for name, text in os.environ.items() if name.startswith(_OF_THE_MACHINE)}
        return wanted | local


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Only its owner can read it, and it is removed even if this process is killed."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent)
    temporary = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True)
    folder = Path(temporary.name).resolve()
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE_WHEN_WE_END, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with filelock.FileLock(folder / "lock"):
            _started_marker(folder).touch()
            (folder / _CALLER_FILE).write_text(json.dumps(asdict(Caller.this_process())))
            yield folder
    finally:
        temporary.cleanup()
        watchdog.kill()
        watchdog.communicate()


def _remove_abandoned(parent: Path) -> None:
    """The folders of runs that died with their watchdogs, as in a power cut: nobody holds their locks."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if _started_marker(folder).exists():
                with filelock.FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)


def _started_marker(folder: Path) -> Path:
    """Named for this machine, since a shared file system may not show us the locks that another holds."""
    return folder / f"started-on-{socket.gethostname()}"
