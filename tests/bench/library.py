"""Times the Python library's calls beside the command's: `python library.py ZOO CASE...`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import quantscope

ROOT = Path(__file__).parents[2]
ROUNDS = 5
MAX_RATIO = 1.1


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(name: str, models: list[Path], data: Path, scratch: Path) -> list[float]:
    arrays, ratios = dict(np.load(data)), []
    for operation in ("compare", "diagnose", "quantize"):
        own = models[:1] if operation == "quantize" else models
        output = ["-o", scratch / "model.onnx"] if operation == "quantize" else []
        command = [ROOT / "target/release/quantscope", operation, *own, "--data", data, *output]
        call = partial(getattr(quantscope, operation), progress=False)
        ways = [
            partial(subprocess.run, command, check=True, capture_output=True),
            partial(call, *own, data=data),
            partial(call, *(path.read_bytes() for path in own), data=arrays),
        ]
        times = np.min([[seconds(way) for way in ways] for _ in range(ROUNDS)], axis=0)
        ratios += list(times[1:] / times[0])
        print(f"{name:12} {operation:9} {times[0]:7.3f} s {ratios[-2]:6.2f} {ratios[-1]:9.2f}")
    return ratios


def main(zoo: str, *cases: str) -> int:
    print(f"{'':22} {'command':>9} {'paths':>6} {'in memory':>9}")
    demo = ROOT / "www/demo"
    with tempfile.TemporaryDirectory() as scratch:
        ratios = measure("demo", [demo / "digits.onnx", demo / "digits_int8.onnx"], demo / "digits.npz", Path(scratch))
        for case in cases:
            folder = Path(zoo, case)
            ratios += measure(case, [folder / "fp32.onnx", folder / "int8.onnx"], folder / "data.npz", Path(scratch))
    return int(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
