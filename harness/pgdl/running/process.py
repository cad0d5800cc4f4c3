"""A child process that answers each line with a line, under a time and a memory limit."""

import contextlib
import math
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import IO, TypeVar

import psutil

T = TypeVar("T")
_POLL_SECONDS = 0.1
_LAST_WORDS = 1500  # bytes
# A process earns these by what it executes. Any other signal, such as SIGKILL or SIGTERM, was sent to it.
_OWN_FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


class ProcessLost(Exception):
    """It died or had to be killed. `accident` says that the cause lay outside it."""

    def __init__(self, status: str, reason: str, accident: bool = False) -> None:
        super().__init__(status, reason, accident)
        self.status, self.reason, self.accident = status, reason, accident


class Process:
    """It runs under a warden, so nothing that it starts outlives it, this process, or the folder `scratch`."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        scratch: Path,
        stopped: Callable[[], bool],
        working_folder: str | None = None,
    ) -> None:
        warden = [sys.executable, "-P", str(Path(__file__).with_name("warden.py")), str(os.getpid()), str(scratch)]
        self._warden = subprocess.Popen(
            [*warden, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=environment,
            cwd=working_folder,
            start_new_session=True,
        )
        assert self._warden.stdin and self._warden.stdout and self._warden.stderr
        self._input, self._answers, self._log = self._warden.stdin, self._warden.stdout, self._warden.stderr
        for pipe in (self._input, self._answers, self._log):
            os.set_blocking(pipe.fileno(), False)
        self._stopped, self._last_words = stopped, b""

    def exchange(
        self, line: bytes, seconds: float = math.inf, memory: float = math.inf, longest: float = math.inf
    ) -> bytes:
        """The answer to `line`, or its start once that passes `longest` bytes. After an exception, call `close`."""
        unsent, answer = line + b"\n", bytearray()
        start = checked = time.monotonic()
        with selectors.DefaultSelector() as pipes:
            pipes.register(self._input, selectors.EVENT_WRITE)
            pipes.register(self._answers, selectors.EVENT_READ)
            pipes.register(self._log, selectors.EVENT_READ)
            while not answer.endswith(b"\n") and len(answer) <= longest:
                ready = {key.fileobj for key, _ in pipes.select(_POLL_SECONDS)}
                if self._input in ready and not (unsent := self._send(unsent)):
                    pipes.unregister(self._input)
                if self._log in ready and not self._read_log():
                    pipes.unregister(self._log)
                if self._answers in ready:
                    answer += (part := _read(self._answers))
                    if not part:
                        pipes.unregister(self._answers)
                elif self._warden.poll() is not None:
                    raise self._crash()
                if (now := time.monotonic()) - checked >= _POLL_SECONDS and not answer.endswith(b"\n"):
                    checked = now
                    self._enforce(now - start, seconds, memory)
        return bytes(answer)

    def memory(self) -> int:
        """Bytes held by the process and its descendants, without mapped files, which workers share."""
        return sum(held.rss - getattr(held, "shared", 0) for held in self._ask_each(psutil.Process.memory_info))

    def close(self) -> None:
        self._warden.terminate()
        self._warden.send_signal(signal.SIGCONT)  # it cannot end while it is suspended
        self._warden.wait()
        with contextlib.suppress(OSError):  # in case the warden was itself killed
            os.killpg(self._warden.pid, signal.SIGKILL)
        for pipe in (self._input, self._answers, self._log):
            pipe.close()

    def _is_suspended(self) -> bool:
        return psutil.STATUS_STOPPED in self._ask_each(psutil.Process.status)

    def _ask_each(self, question: Callable[[psutil.Process], T]) -> list[T]:
        """Of the process and its descendants, any of which may end at any moment."""
        answers = []
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self._warden.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    answers.append(question(process))
        return answers

    def _send(self, unsent: bytes) -> bytes:
        """Returns what is left."""
        try:
            return unsent[self._input.write(unsent) or 0 :]
        except BrokenPipeError:
            return b""

    def _read_log(self) -> bytes:
        part = _read(self._log)
        self._last_words = (self._last_words + part)[-_LAST_WORDS:]
        return part

    def _enforce(self, elapsed: float, seconds: float, memory: float) -> None:
        if self._stopped():
            raise CancelledError
        if elapsed > seconds:
            raise ProcessLost("timeout", f"ran past the time limit of {seconds:g} s", accident=self._is_suspended())
        if memory < math.inf and self.memory() > memory:
            raise ProcessLost("out-of-memory", f"passed the memory limit of {memory / 2**20:,.0f} MB")

    def _crash(self) -> ProcessLost:
        self._read_log()
        code = self._warden.returncode
        number = -code if code < 0 else code - 128
        if number in set(signal.Signals):
            hint = ", as when the machine runs out of memory" if number == signal.SIGKILL else ""
            reason = f"the worker was killed by {signal.Signals(number).name}{hint}"
            accident = number not in _OWN_FAULTS
        else:
            reason, accident = f"the worker exited with code {code}", False
        if last_words := self._last_words.decode(errors="replace").strip():
            reason += f"; its last output was:\n{last_words}"
        return ProcessLost("crashed", reason, accident)


def _read(pipe: IO[bytes]) -> bytes:
    return pipe.read(2**16) or b""


def serve_lines(answer: Callable[[bytes], bytes], *, keep_log: bool) -> None:
    """The child's side. What it prints goes to the log or nowhere, so that it cannot pass for an answer."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a signal from outside must not look like the measure's exception
    lines, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    if not keep_log:
        os.dup2(nowhere, 2)
    os.dup2(2, 1)
    for line in lines:
        answers.write(answer(line) + b"\n")
        answers.flush()
