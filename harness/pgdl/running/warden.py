"""`python warden.py PARENT FOLDER COMMAND...` runs a command, and leaves none of its descendants behind.

The command is killed on SIGTERM, when the process PARENT ends, or when FOLDER is removed. The warden is a process of
its own because the command may be too stuck to notice any of these, and its parent may be killed without warning.
It exits with the command's code, which is 128 + N after signal N.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.2


def main() -> None:
    parent, folder, *command = sys.argv[1:]
    if sys.platform == "linux":
        # Orphans become our children, not init's, so that one that made itself a daemon is still found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command)

    def kill_child(*_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child.pid, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == int(parent) and Path(folder).exists():
            time.sleep(_POLL_SECONDS)
        kill_child()

    signal.signal(signal.SIGTERM, kill_child)
    threading.Thread(target=watch, daemon=True).start()
    with contextlib.suppress(OSError):  # when memory runs out, the kernel should take a worker and not the command
        Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")
    import psutil  # only now, so that the command does not wait for it

    ended = None
    while ended != child.pid:
        ended, status = os.wait()
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        os.wait()
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
