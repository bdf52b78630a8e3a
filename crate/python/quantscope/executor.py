"""Shares the samples of each pass out among an executor's workers.

A worker loads the models once, and keeps them. A task that reaches one which has not yet done so is sent again with all
that it needs. So workers may come and go.
"""

import threading
import uuid
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _native
from .custom import Comparator, Readings, Scorer, Watcher
from .errors import InvalidInputError
from .progress import POLL_SECONDS
from .request import Request

MAX_TASKS = 64
# Of the copies of a call's files that are on their way to workers.
MAX_BYTES_IN_FLIGHT = 1 << 28
MAX_KEPT_JOBS = 2


# These are no tuples, which Dask would search for futures and rebuild.
@dataclass(frozen=True)
class Setup:
    version: str
    arguments: list[str]
    files: list[tuple[str, bytes]]
    scorers: tuple[Scorer, Scorer] | None
    comparators: Mapping[str, Comparator] | None
    stage: bytes | None


@dataclass(frozen=True)
class Pass:
    job: str
    number: int
    request: bytes
    is_watched: bool


class Loaded(NamedTuple):
    worker: _native.Worker
    comparators: Mapping[str, Comparator] | None


_jobs: OrderedDict[str, Loaded] = OrderedDict()
_jobs_lock = threading.Lock()


def _load(setup: Setup) -> Loaded:
    if setup.version != _native.VERSION:
        raise InvalidInputError(
            f"a worker has Quantscope {_native.VERSION}, and the caller {setup.version}. Install one."
        )
    files = _native.Files()
    for name, content in setup.files:
        files.add(name, content)
    return Loaded(_native.Worker(setup.arguments, files, setup.scorers, setup.stage), setup.comparators)


def measure(own: Pass, indices: range, setup: Setup | None) -> tuple[list[bytes], Readings] | None:
    """Runs on a worker. It returns None if it needs the setup."""
    with _jobs_lock:
        if own.job not in _jobs:
            if setup is None:
                return None
            while len(_jobs) >= MAX_KEPT_JOBS:
                _jobs.popitem(last=False)
            _jobs[own.job] = _load(setup)
        _jobs.move_to_end(own.job)
        worker, comparators = _jobs[own.job]
    watcher = Watcher(comparators) if comparators and own.is_watched else None
    return worker.measure(own.number, own.request, list(indices), watcher), watcher.readings if watcher else {}


class Cluster:
    """The caller's side."""

    def __init__(
        self,
        executor: Executor | Any,
        request: Request,
        call: _native.Call,
        comparators: Mapping[str, Comparator] | None,
        watcher: Watcher | None,
    ) -> None:
        # A Dask client has one.
        self.executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        if not isinstance(self.executor, Executor):
            raise TypeError(f"executor must be a concurrent.futures.Executor, and not a {type(executor).__name__}")
        self.request, self.call, self.comparators, self.watcher = request, call, comparators, watcher
        self.files = request.files.contents()
        self.jobs: list[str] = []
        self.advance(None)

    def advance(self, stage: bytes | None) -> None:
        """To the job that scores what this one has made."""
        request = self.request
        self.setup = Setup(_native.VERSION, request.arguments, self.files, request.scorers, self.comparators, stage)
        self.most_setups = max(2, MAX_BYTES_IN_FLIGHT // (request.files.size() + len(stage or b"") + 1))
        self.jobs.append(uuid.uuid4().hex)
        self.passes = 0

    def measure(self, request: bytes, count: int, is_watched: bool) -> Iterator[tuple[int, bytes]]:
        own, size = Pass(self.jobs[-1], self.passes, request, is_watched), -(-count // MAX_TASKS)
        parts = [range(start, min(start + size, count)) for start in range(0, count, size)]
        self.passes += 1
        running: dict[Future[Any], range] = {}
        with_setup: set[Future[Any]] = set()
        need_setup = deque(parts if own.number == 0 else [])
        try:
            running |= {self.executor.submit(measure, own, part, None): part for part in parts if own.number > 0}
            while (running or need_setup) and not self.call.is_stopped():
                while need_setup and len(with_setup) < self.most_setups:
                    future = self.executor.submit(measure, own, need_setup[0], self.setup)
                    running[future] = need_setup.popleft()
                    with_setup.add(future)
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    part, answer = running.pop(future), future.result()
                    with_setup.discard(future)
                    if answer is None:
                        need_setup.append(part)
                        continue
                    results, readings = answer
                    if self.watcher:
                        self.watcher.readings |= readings
                    yield from zip(part, results, strict=True)
        finally:
            for future in running:
                future.cancel()

    def close(self) -> None:
        """Frees the models that an executor of threads has left in this process."""
        for job in self.jobs:
            _jobs.pop(job, None)
