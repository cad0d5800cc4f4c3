"""A stopwatch that also watches memory, and Markdown rows."""

import contextlib
import threading
import time

import psutil


@contextlib.contextmanager
def watched():
    """Wall seconds, and the peak memory of this process's children, less the files that they map."""
    figures, done = {"MB": 0}, threading.Event()

    def watch():
        while not done.wait(0.2):
            with contextlib.suppress(psutil.Error):
                usage = [child.memory_info() for child in psutil.Process().children(recursive=True)]
                figures["MB"] = max(figures["MB"], sum(info.rss - getattr(info, "shared", 0) for info in usage) >> 20)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    try:
        yield figures
    finally:
        figures["s"] = time.perf_counter() - start
        done.set()


def show(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def heading(title, *columns):
    print(f"\n## {title}\n")
    show(*columns)
    show(*["---"] * len(columns))
