"""A stand-in phone, and checks that a run leaves nothing behind."""

import json
import os
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
from tools import COMMAND, ROOT

CASE = ROOT / "tests/fixtures/executorch/conv_portable_8a8w"
STAND_INS = ROOT / "tests/phone"


def attach_phone(monkeypatch):
    """Returns the flags that use it."""
    android = [f"sdk/lib/aarch64-android/libQnn{name}.so" for name in ["Htp", "HtpV75Stub", "HtpPrepare", "System"]]
    others = [
        "sdk/lib/hexagon-v75/unsigned/libQnnHtpV75Skel.so",
        "build/backends/qualcomm/libqnn_executorch_backend.so",
    ]
    runner = "build/examples/qualcomm/executor_runner/qnn_executor_runner"
    for path in map(Path, [*android, *others, runner, "phone/tmp/theirs"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path(runner).write_bytes((STAND_INS / "qnn_executor_runner").read_bytes())
    monkeypatch.setenv("PHONE", str(Path("phone").absolute()))
    monkeypatch.setenv("CASE", str(CASE))
    np.save("x.npy", np.load(CASE / "input.npy").repeat(3, axis=0))
    return ["--adb", STAND_INS / "adb", "--qnn-sdk=sdk", "--executorch-build=build", "--debug-buffer=1"]


def adb_calls():
    return [json.loads(line) for line in Path("phone/calls.jsonl").read_text().splitlines()]


def wait_for(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def processes():
    """Those that were started for this test, by its temporary folder in their environment."""
    mark, found = f"TMPDIR={os.environ['TMPDIR']}".encode(), {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if mark in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_text()
        except OSError:
            pass
    return found


def leftovers():
    # Unlike glob, this passes over a folder that is removed meanwhile.
    inside = (Path(folder, name) for folder, folders, files in os.walk(".") for name in folders + files)
    hidden = [path for path in inside if path.name.startswith(".quantscope")]
    scratch = [*Path(os.environ["TMPDIR"]).iterdir(), *hidden]
    return scratch + list(Path("phone/tmp/quantscope").glob("*"))


def assert_clean(but=None):
    wait_for(lambda: set(processes()) <= {but})
    assert not leftovers() and not Path("out").exists()


def start(*arguments, max_file_bytes=None):
    """A limit on the size of files stands in for a full disk."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([COMMAND, *map(str, arguments)], text=True, preexec_fn=max_file_bytes and limit, **pipes)
