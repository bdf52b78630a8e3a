# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["numpy==2.4.6", "onnxruntime==1.32.0", "scikit-learn==1.9.1"]
# ///
"""Check that "met" holds on the digits that `fix` was not given: `uv run splits.py`."""

import contextlib
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from sklearn.datasets import load_digits

ROOT = Path(__file__).parents[2]
MODELS = [ROOT / "www/demo/digits.onnx", ROOT / "www/demo/digits_int8.onnx"]
SPLITS = 100
MIN_HELD = 0.95
# Each with the number of samples that are given.
TARGETS = [("sqnr", 30, 64), ("sqnr", 36, 64), ("sqnr", 33, 16), ("top1", 0.95, 400), ("agreement", 0.97, 800)]

digits = load_digits()
IMAGES = (digits.images[:, None] / 16).astype(np.float32)


def logits(model: Path | str) -> NDArray[np.float64]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options)
    return np.concatenate([session.run(None, {"image": image[None]})[0] for image in IMAGES], dtype=np.float64)


def outcome(seed: int, metric: str, target: float, count: int, reference: NDArray[np.float64]) -> str:
    given, rest = np.split(np.random.default_rng(seed).permutation(len(IMAGES)), [count])
    np.savez("data.npz", image=IMAGES[given], labels=digits.target[given])
    aim = f"--target-sqnr={target}" if metric == "sqnr" else f"--target={metric}={target}"
    command = [ROOT / "target/release/quantscope", "fix", *MODELS, "--data", "data.npz", aim, "-o", "fixed.onnx"]
    status = subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL).returncode
    if status != 0:
        return {1: "not claimed"}[status]
    exact, own = reference[rest], logits("fixed.onnx")[rest]
    noise = exact - own
    figures = {
        "sqnr": 10 * np.log10(min(np.sum(exact**2) / np.sum(noise**2), exact.var(1).sum() / noise.var(1).sum())),
        "top1": np.mean(own.argmax(1) == digits.target[rest]),
        "agreement": np.mean(own.argmax(1) == exact.argmax(1)),
    }
    return "held" if figures[metric] >= target else "failed"


def check(metric: str, target: float, count: int) -> bool:
    reference = logits(MODELS[0])
    counts = Counter(outcome(seed, metric, target, count, reference) for seed in range(SPLITS))
    met = counts["held"] + counts["failed"]
    print(f"{metric} {target}, on {count} samples: {met} met, of which {counts['held']} hold", flush=True)
    return counts["held"] >= MIN_HELD * met


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    passed = [check(*case) for case in TARGETS]
sys.exit(0 if all(passed) else "a figure above is out of tolerance")
