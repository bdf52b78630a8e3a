"""Check harm against an exhaustive sweep, its cost, and what `fix` reaches on the zoo: `diagnose.py ZOO [PART...]`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from quantize import CALIBRATION_SAMPLES, COMMAND, held_out_outputs

SWEEP_SAMPLES = 4
AUDIBLE_DB = 80
MIN_CORRELATION = 0.85
MAX_INFERENCES = 40
MIN_8_BIT_SHARE = 0.7
MAX_SECONDS = 300
# A target judges logits with each row's mean removed. The last figure is the plain SQNR that the result must have.
TARGETS = [
    ("resnet18", 23, [], 40),
    ("mobilenetv2", 24.5, [], 26),
    ("minilm", 18, [], 19),
    ("resnet18", 17, ["--without", "float"], 31),
]

Feed = dict[str, NDArray[np.generic]]


def timed(*arguments: str | Path | float) -> float:
    start = time.perf_counter()
    status = subprocess.run([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL).returncode
    # So few samples may leave a target unconfirmed.
    if status > (arguments[0] == "fix"):
        raise RuntimeError(f"{arguments[0]} has failed")
    return time.perf_counter() - start


def pair(folder: Path) -> list[str | Path]:
    return [folder / "fp32.onnx", folder / "int8.onnx", "--data", folder / "data.npz"]


def feeds(folder: Path, count: int) -> list[Feed]:
    data = dict(np.load(folder / "data.npz"))
    return [{name: values[row : row + 1] for name, values in data.items()} for row in range(count)]


def session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    return ort.InferenceSession(model.SerializeToString(), options)


def sweep(folder: Path) -> dict[str, float]:
    """The float model in onnxruntime, with each of int8.onnx's quantizers in turn. Its names are onnxruntime's own."""
    model, quantized = onnx.load(folder / "fp32.onnx"), onnx.load(folder / "int8.onnx")
    stored = {tensor.name: tensor for tensor in quantized.graph.initializer}
    known = {name for node in model.graph.node for name in [*node.input, *node.output]}
    inputs, harm = feeds(folder, SWEEP_SAMPLES), {}
    reference = np.array([session(model).run(None, feed) for feed in inputs], np.float64)
    for decoder in (node for node in quantized.graph.node if node.op_type == "DequantizeLinear"):
        name = decoder.output[0].removesuffix("_DequantizeLinear_Output")
        if name not in known:
            continue
        trial = onnx.ModelProto()
        trial.CopyFrom(model)
        for node in trial.graph.node:
            node.input[:] = ["rounded" if own == name else own for own in node.input]
        for output in trial.graph.output:
            output.name = "rounded" if output.name == name else output.name
        codes, *grid = decoder.input
        trial.graph.initializer.extend(stored[own] for own in decoder.input if own in stored)
        if codes not in stored:
            trial.graph.node.append(onnx.helper.make_node("QuantizeLinear", [name, *grid], [codes]))
        trial.graph.node.append(onnx.helper.make_node("DequantizeLinear", [codes, *grid], ["rounded"]))
        runner = session(trial)
        noise = np.sum((reference - [runner.run(None, feed) for feed in inputs]) ** 2)
        harm[name] = float(10 * np.log10(np.sum(reference**2) / noise)) if noise else np.inf
    return harm


def check_ranking(folder: Path, scratch: Path) -> bool:
    saved = folder / "harm.json"
    if not saved.exists():
        saved.write_text(json.dumps(sweep(folder)))
    truth: dict[str, float] = json.loads(saved.read_text())
    timed("diagnose", *pair(folder), "--samples", SWEEP_SAMPLES, "--json", scratch / "report.json")
    ours = {own["tensor"]: float(own["sqnr_db"]) for own in json.loads((scratch / "report.json").read_text())["harm"]}
    names = sorted((name for name in truth if truth[name] < AUDIBLE_DB), key=truth.__getitem__)
    correlation = np.corrcoef(np.arange(len(names)), np.argsort(np.argsort([ours[name] for name in names])))[0, 1]
    places = [list(ours).index(name) + 1 for name in names[:5]]
    print(
        f"{folder.name}: the worst five come {places}; rank correlation {correlation:.3f} over {len(names)}", flush=True
    )
    return max(places) <= 10 and correlation >= MIN_CORRELATION


def check_cost(folder: Path, scratch: Path) -> bool:
    """All that `diagnose` takes beyond `compare`, loading included, over the time of one float inference."""
    data: list[str | Path] = ["--data", folder / "data.npz", "--threads", "1"]
    runs = [
        timed("run", folder / "fp32.onnx", *data, "--samples", count, "--out", scratch / f"{folder.name}{count}")
        for count in (2, 32)
    ]
    costs = []
    for count in (SWEEP_SAMPLES, 16):
        seconds = [timed(command, *pair(folder)[:2], *data, "--samples", count) for command in ("diagnose", "compare")]
        costs.append((seconds[0] - seconds[1]) / count / ((runs[1] - runs[0]) / 30))
    print(
        f"{folder.name}: harm costs {costs[0]:.0f} inferences per sample at {SWEEP_SAMPLES}, and {costs[1]:.0f} at 16",
        flush=True,
    )
    return max(costs) <= MAX_INFERENCES


def eight_bit_share(model: onnx.ModelProto, feed: Feed) -> float:
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    narrow = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
    decoders = [node for node in model.graph.node if node.op_type == "DequantizeLinear" and len(node.input) > 2]
    rounded = {node.output[0] for node in decoders if types[node.input[2]] in narrow}
    products = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    names = sorted({name for node in products for name in [*node.input[:2], node.output[0]]})
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    shapes = {name: own.shape for name, own in zip(names, session(model).run(names, feed), strict=True)}
    depths = [
        np.prod(shapes[node.input[1]][1:]) if node.op_type == "Conv" else shapes[node.input[0]][-1] for node in products
    ]
    work = np.array([np.prod(shapes[node.output[0]]) for node in products]) * depths
    return float(work[[rounded.issuperset(node.input[:2]) for node in products]].sum() / work.sum())


def check_fix(folder: Path, target: float, options: list[str], least_db: int, scratch: Path) -> bool:
    model = scratch / "fixed.onnx"
    seconds = timed(
        "fix", *pair(folder), "--samples", CALIBRATION_SAMPLES, "--target-sqnr", target, "-o", model, *options
    )
    reference = held_out_outputs(folder / "fp32.onnx", folder)
    noises = (reference - held_out_outputs(model, folder, optimizes) for optimizes in (False, True))
    sqnr, optimized = (10 * np.log10(np.sum(reference**2) / np.sum(noise**2)) for noise in noises)
    share = eight_bit_share(onnx.load(model), feeds(folder, 1)[0])
    print(
        f"{folder.name} to {target} dB {' '.join(options)}: {sqnr:.1f} dB, {optimized:.1f} in a default session,",
        f"{share:.0%} at 8 bits, {seconds:.0f} s",
        flush=True,
    )
    return bool(min(sqnr, optimized) >= least_db and share >= MIN_8_BIT_SHARE and seconds <= MAX_SECONDS)


def main() -> None:
    zoo, parts, passed = Path(sys.argv[1]), sys.argv[2:] or ["ranking", "cost", "fix"], []
    with tempfile.TemporaryDirectory() as scratch:
        if "ranking" in parts:
            passed += [check_ranking(zoo / case, Path(scratch)) for case in ("resnet18", "mobilenetv2", "minilm")]
        if "cost" in parts:
            passed += [check_cost(meta.parent, Path(scratch)) for meta in sorted(zoo.glob("*/meta.json"))]
        if "fix" in parts:
            passed += [
                check_fix(zoo / case, target, options, least, Path(scratch)) for case, target, options, least in TARGETS
            ]
    sys.exit(0 if all(passed) else "a figure above is out of tolerance")


if __name__ == "__main__":
    main()
