"""Quantize the zoo, and check the files with onnxruntime: `quantize.py ZOO`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from native import measure
from numpy.typing import NDArray

COMMAND = Path(__file__).parents[2] / "target/release/quantscope"
CALIBRATION_SAMPLES = 16
TOLERANCE_DB = 1.0
TARGETS_DB = {"resnet18": 29, "mobilenetv2": 18, "inception_v3": 18.5, "minilm": 16, "distilbert_squad": 23}
OTHER_SCHEMES = ["16a8w", "16a16w", "16a4w", "fp16", "int8", "w8", "w4"]
OTHER_METHODS = ["moving-average", "percentile", "mse"]
MAX_MEMORY_GROWTH = 1.1


def held_out_outputs(model: Path, folder: Path, optimizes: bool = False) -> NDArray[np.float64]:
    """All outputs of each sample that calibration did not see."""
    options, data = ort.SessionOptions(), dict(np.load(folder / "data.npz"))
    if not optimizes:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options)
    feeds = [{name: values[row : row + 1] for name, values in data.items()} for row in range(CALIBRATION_SAMPLES, 32)]
    return np.array([session.run(None, feed) for feed in feeds], np.float64)


def has_8_bit_operands(model: onnx.ModelProto) -> bool:
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    narrow = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
    dequantizers = [node for node in model.graph.node if node.op_type == "DequantizeLinear"]
    rounded = {node.output[0] for node in dequantizers if types[node.input[2]] in narrow}
    products = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    return all(rounded.issuperset(node.input[:2]) for node in products)


def check(folder: Path, options: list[str], reference: NDArray[np.float64], scratch: Path) -> bool:
    model, report = scratch / "model.onnx", scratch / "report.json"
    data = ["--data", str(folder / "data.npz"), f"--calibration-samples={CALIBRATION_SAMPLES}", "--split=first"]
    subprocess.run(
        [COMMAND, "quantize", folder / "fp32.onnx", *data, "-o", model, "--json", report, *options],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    onnx.checker.check_model(model, full_check=True)
    ort.InferenceSession(model)
    ours = [output["total"]["sqnr_db"] for output in json.loads(report.read_text())["outputs"]]
    noise = (reference - held_out_outputs(model, folder)) ** 2
    theirs = [10 * np.log10(np.sum(reference[:, index] ** 2) / np.sum(noise[:, index])) for index in range(len(ours))]
    shown = [", ".join(f"{value:.2f}" for value in values) for values in (ours, theirs)]
    print(f"{folder.name} {' '.join(options)}: {shown[0]} dB; onnxruntime {shown[1]} dB", flush=True)
    meets_target = min(*ours, *theirs) >= TARGETS_DB.get(folder.name, -np.inf)
    is_good = bool(options) or (meets_target and has_8_bit_operands(onnx.load(model)))
    return is_good and bool(np.allclose(ours, theirs, rtol=0, atol=TOLERANCE_DB))


def check_memory(folder: Path, scratch: Path) -> bool:
    """Run before this process is large, since a child's peak includes its parent's size at the fork."""
    peaks = []
    for copies in (1, 10):
        script = "import sys, numpy as n; d = n.load(sys.argv[1]); "
        script += f"n.savez(sys.argv[2], **{{k: n.concatenate([d[k]] * {copies}) for k in d}})"
        subprocess.run([sys.executable, "-c", script, folder / "data.npz", scratch / "data.npz"], check=True)
        data: list[str | Path] = ["--data", scratch / "data.npz"]
        peaks.append(measure([COMMAND, "quantize", folder / "fp32.onnx", *data, "-o", scratch / "model.onnx"])[1])
    print(f"{folder.name}: {peaks[0]:.0f} MiB at 32 samples, {peaks[1]:.0f} MiB at 320", flush=True)
    return peaks[1] <= MAX_MEMORY_GROWTH * peaks[0]


def main() -> None:
    zoo, passed = Path(sys.argv[1]), []
    with tempfile.TemporaryDirectory() as scratch:
        passed += [check_memory(zoo / case, Path(scratch)) for case in ("resnet18", "minilm")]
        for folder in sorted(meta.parent for meta in zoo.glob("*/meta.json")):
            variants: list[list[str]] = [[]]
            variants += [["--scheme", scheme] for scheme in OTHER_SCHEMES if folder.name in ("resnet18", "minilm")]
            variants += [["--calibration", method] for method in OTHER_METHODS if folder.name in TARGETS_DB]
            reference = held_out_outputs(folder / "fp32.onnx", folder)
            passed += [check(folder, options, reference, Path(scratch)) for options in variants]
    sys.exit(0 if all(passed) else "a figure above is out of tolerance")


if __name__ == "__main__":
    main()
