"""How far a call is, and the thread that it runs on meanwhile."""

import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from . import _native

T = TypeVar("T")

POLL_SECONDS = 0.05
# A call that is done by then shows nothing.
QUIET_SECONDS = 0.5


class Progress(NamedTuple):
    """One pass over the samples. A call makes several."""

    doing: str
    done: int
    total: int


class Line:
    """A line on stderr, which is rewritten in place and cleared at the end."""

    def __init__(self) -> None:
        self.start, self.width = time.monotonic(), 0

    def write(self, text: str) -> None:
        print(f"\r{text:{self.width}}", end="" if text else "\r", file=sys.stderr, flush=True)
        self.width = len(text)

    def __call__(self, progress: Progress) -> None:
        if time.monotonic() - self.start > QUIET_SECONDS:
            self.write(f"{progress.doing}: {progress.done}/{progress.total}" if progress.total else progress.doing)

    def clear(self) -> None:
        if self.width:
            self.write("")


def is_watched() -> bool:
    """In a terminal or a notebook, and not in a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def supervise(call: _native.Call, work: Callable[[], T], progress: bool | Callable[[Progress], object]) -> T:
    """Python handles Ctrl-C only on the main thread and between its own steps, so the work goes to another."""
    results: list[T] = []
    errors: list[BaseException] = []
    is_done = threading.Event()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        is_done.set()

    line, shown = Line(), None
    show = progress if callable(progress) else line if progress else None
    try:
        threading.Thread(target=run, name="quantscope", daemon=True).start()
        while True:
            has_ended = is_done.wait(POLL_SECONDS)
            if show and (now := Progress(*call.progress())) != shown:
                show(shown := now)
            if has_ended:
                break
    finally:
        call.stop()
        line.clear()
    if errors:
        raise errors.pop()
    return results[0]
