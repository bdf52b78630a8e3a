"""Check every zoo model against onnxruntime with its optimizations off: `zoo.py ZOO`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

COMMAND = Path(__file__).parents[2] / "target/release/quantscope"
AGREEMENT_DB = 80
# Rounding ties fall differently in each runtime, and the difference grows from layer to layer.
OUTPUT_TOLERANCE_DB = 1.0


def quantscope(*arguments: str | Path) -> None:
    subprocess.run([COMMAND, *arguments], check=True, stdout=subprocess.DEVNULL)


def worst_float_tensor(folder: Path, scratch: Path) -> float:
    """The lowest SQNR of any float tensor of the float model, on the first sample."""
    quantscope(
        "run", folder / "fp32.onnx", "--data", folder / "data.npz", "--samples", "1", "--all-tensors", "--out", scratch
    )
    ours, model = np.load(scratch / "0.npz"), onnx.load(folder / "fp32.onnx")
    names = [name for node in model.graph.node for name in node.output if name in ours]
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    feed = {name: values[:1] for name, values in np.load(folder / "data.npz").items()}
    scores = [np.inf]
    for name, expected in zip(
        names, ort.InferenceSession(model.SerializeToString(), options).run(names, feed), strict=True
    ):
        if not np.array_equal(expected, ours[name]):
            reference = expected.astype(np.float64)
            scores.append(10 * np.log10(np.sum(reference**2) / np.sum((reference - ours[name]) ** 2)))
    return float(np.min(scores))


def output_sqnr(folder: Path, variant: str, scratch: Path) -> tuple[float, int]:
    """The SQNR of all outputs together, and the number of layers."""
    path = scratch / "report.json"
    quantscope("compare", folder / "fp32.onnx", folder / variant, "--data", folder / "data.npz", "--json", path)
    report = json.loads(path.read_text())
    # The outputs of a zoo model have equal sizes, so their mean squares add.
    totals = [output["total"] for output in report["outputs"]]
    signal = sum(total["mse"] * 10 ** (total["sqnr_db"] / 10) for total in totals)
    return float(10 * np.log10(signal / sum(total["mse"] for total in totals))), len(report["layers"])


def main() -> None:
    passed = True
    for meta in sorted(Path(sys.argv[1]).glob("*/meta.json")):
        with tempfile.TemporaryDirectory() as scratch:
            worst = worst_float_tensor(meta.parent, Path(scratch))
            print(f"{meta.parent.name}: float tensors agree to {worst:.0f} dB", flush=True)
            passed &= worst >= AGREEMENT_DB
            for variant, entry in json.loads(meta.read_text()).items():
                if "sqnr_db" in entry:
                    found, layers = output_sqnr(meta.parent, variant, Path(scratch))
                    print(
                        f"  {variant}: {layers} layers, {found:.2f} dB; onnxruntime {entry['sqnr_db']:.2f} dB",
                        flush=True,
                    )
                    passed &= abs(found - entry["sqnr_db"]) <= OUTPUT_TOLERANCE_DB
    sys.exit(0 if passed else "a figure above is out of tolerance")


if __name__ == "__main__":
    main()
