"""The page's demo, and what onnxruntime makes of it."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime as ort

ROOT = Path(__file__).parents[2]
FLOAT, INT8, DATA = (ROOT / "www/demo" / name for name in ("digits.onnx", "digits_int8.onnx", "digits.npz"))
IMAGES, LABELS = (np.load(DATA)[key] for key in ("image", "labels"))


def logits(model, images=IMAGES):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options)
    return np.concatenate([session.run(None, {"image": image[None]})[0] for image in images])


def sqnr(reference, other):
    return 10 * np.log10(np.sum(reference**2) / np.sum((reference - other) ** 2))


def command(*arguments):
    return subprocess.run([ROOT / "target/release/quantscope", *map(str, arguments)], capture_output=True, text=True)


def command_report(folder, *arguments):
    done = command(*arguments, "--json", folder / "command.json")
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "command.json").read_text())


def margin(output, label):
    """How far the right class is ahead of the next."""
    return output[label] - np.delete(output, label).max()


def largest_error(reference, other):
    return np.abs(reference - other).max()
