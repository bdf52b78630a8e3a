"""Progress, Ctrl-C, and executors."""

import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import quantscope as qs
from demo import DATA, FLOAT, IMAGES, INT8, LABELS, largest_error, margin
from distributed import Client, LocalCluster

MANY = np.tile(IMAGES, (1000, 1, 1, 1))


@pytest.fixture
def ctrl_c():
    """A shell's background job starts with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def wait_for_the_call_to_end():
    for thread in threading.enumerate():
        if thread.name == "quantscope":
            thread.join(60)
            assert not thread.is_alive()


def test_progress_comes_while_the_engine_works_and_ctrl_c_stops_it(ctrl_c):
    seen = []

    def watch(progress):
        seen.append(progress)
        if progress.done > 0:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        qs.diagnose(FLOAT, INT8, MANY, progress=watch)
    # The main thread ran in the middle of a pass, so the engine did not hold the GIL.
    assert seen[-1].doing == "Comparing" and 0 < seen[-1].done < seen[-1].total == len(MANY)
    wait_for_the_call_to_end()
    assert qs.compare(FLOAT, INT8, DATA).samples == 64


def test_nothing_is_measured_after_ctrl_c(ctrl_c):
    calls = []

    def slow(*_):
        calls.append(time.sleep(0.01))
        if len(calls) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        qs.compare(FLOAT, INT8, DATA, comparators={"slow": slow}, threads=1)
    so_far = len(calls)
    wait_for_the_call_to_end()
    assert len(calls) <= so_far + 1


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, lambda count: ProcessPoolExecutor(count, get_context("spawn"))])
def test_an_executor_gives_the_local_results(pool):
    calls = [
        lambda **more: qs.fix(FLOAT, INT8, (IMAGES[:24], LABELS[:24]), metric=margin, **more),
        lambda **more: qs.quantize(FLOAT.read_bytes(), DATA, scheme="8a4w", samples=24, **more),
        lambda **more: qs.tune(FLOAT, INT8, DATA, epochs=1, samples=24, **more),
    ]
    with pool(2) as executor:
        for call in calls:
            local, shared = call(), call(executor=executor)
            assert (shared.model, shared.report) == (local.model, local.report)
        with pytest.raises(ZeroDivisionError):
            qs.compare(FLOAT, INT8, DATA, metric=divide_by_zero, executor=executor)


def divide_by_zero(*_):
    return 1 // 0


def test_dask_gives_the_local_report_and_survives_the_loss_of_a_worker(tmp_path):
    caller, grave = os.getpid(), tmp_path / "grave"

    def fatal(reference, other, site):
        if site.sample == 30 and os.getpid() != caller and not grave.exists():
            grave.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return np.abs(reference - other).max()

    local = qs.diagnose(FLOAT, INT8, (IMAGES, LABELS), comparators={"error": largest_error})
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        workers = set(client.run(os.getpid).values())
        shared = qs.diagnose(FLOAT, INT8, (IMAGES, LABELS), comparators={"error": fatal}, executor=client)
        assert shared == local
        assert len(workers) == 2 and int(grave.read_text()) in workers
        assert qs.compare(FLOAT, INT8, DATA, executor=client.get_executor()) == qs.compare(FLOAT, INT8, DATA)
