"""One inference on one thread, by our executor and by the model's own runtime in turns: `inference.py FOLDER...`.

Each folder is a case of the zoo. The runtimes have their default optimizations, and LiteRT has XNNPACK.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from subprocess import PIPE

import numpy as np
import onnx
from runtimes import Tensors, feed, lite_interpreter, onnx_runner, samples_of

OURS = Path(__file__).parents[2] / "target/release/examples/inference"
WARM_UP, MIN_ROUNDS, MAX_ROUNDS, SECONDS = 2, 3, 200, 0.5
MAX_MEAN, MAX_RATIO = 1.5, 3.0


def saved(sample: Tensors, path: str) -> str:
    np.savez(path, allow_pickle=False, **sample)
    return path


def with_batch(path: Path, sample: Tensors) -> Tensors:
    """`make.py` stacks its samples along their batch axis, and the other scripts along a new one."""
    if path.suffix == ".tflite":
        return sample
    inputs = {own.name: own for own in onnx.load(path, load_external_data=False).graph.input}
    lacks_batch = all(value.ndim < len(inputs[name].type.tensor_type.shape.dim) for name, value in sample.items())
    return {name: value[None] for name, value in sample.items()} if lacks_batch else sample


def their_inference(path: Path, sample: Tensors) -> Callable[[], object]:
    if path.suffix == ".tflite":
        feed(interpreter := lite_interpreter(path, is_optimized=True), sample)
        return partial(interpreter.invoke)
    return partial(onnx_runner(path, is_optimized=True), sample)


def race(path: Path, sample: Tensors, theirs: Callable[[], object]) -> list[float]:
    with (
        tempfile.NamedTemporaryFile(suffix=".npz") as data,
        subprocess.Popen([OURS, path, saved(sample, data.name)], stdin=PIPE, stdout=PIPE, text=True) as ours,
    ):
        assert ours.stdin and ours.stdout
        rounds: list[tuple[float, float]] = []
        while len(rounds) < WARM_UP + MIN_ROUNDS or (len(rounds) < MAX_ROUNDS and sum(map(sum, rounds)) < SECONDS):
            print(file=ours.stdin, flush=True)
            own, start = float(ours.stdout.readline()), time.perf_counter()
            theirs()
            rounds.append((own, time.perf_counter() - start))
    return [statistics.median(side) for side in zip(*rounds[WARM_UP:], strict=True)]


def main(folders: list[Path]) -> int:
    ratios: dict[str, list[float]] = {".onnx": [], ".tflite": []}
    for folder in folders:
        first = samples_of(folder)[0]
        for path in sorted(path for path in folder.iterdir() if path.suffix in ratios):
            name, sample = f"{folder.name}/{path.name}", with_batch(path, first)
            try:
                theirs = their_inference(path, sample)
                theirs()
            except Exception as error:  # onnxruntime's errors have no base of their own.
                print(f"{name:50} its runtime does not run it: {type(error).__name__}")
                continue
            own, other = race(path, sample, theirs)
            ratios[path.suffix].append(own / other)
            print(f"{name:50} {own * 1e3:9.2f} ms {other * 1e3:9.2f} ms {own / other:6.2f}", flush=True)
    every = ratios["all"] = ratios[".onnx"] + ratios[".tflite"]
    for kind, own_ratios in ratios.items():
        if own_ratios:
            mean, over = statistics.geometric_mean(own_ratios), sum(ratio > MAX_RATIO for ratio in own_ratios)
            print(f"{kind}: geometric mean {mean:.2f}, worst {max(own_ratios):.1f}; {over} of {len(own_ratios)} over 3")
    return int(statistics.geometric_mean(every) > MAX_MEAN or max(every) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main([Path(folder) for folder in sys.argv[1:]]))
