"""Run the zoo on ONNX Runtime, as it is and with one layer altered, and see what is blamed: `device.py ZOO`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from onnx import numpy_helper
from zoo import COMMAND, quantscope


def blamed(folder: Path, model: Path, scratch: Path) -> list[str]:
    data, report = ["--data", str(folder / "data.npz"), "--samples", "8"], scratch / "report.json"
    dump = scratch / model.stem
    subprocess.run([COMMAND, "device", "run", model, "--device", "ort", *data, "--out", dump], check=True)
    quantscope("compare", folder / "fp32.onnx", folder / "int8.onnx", *data, "--dump", dump, "--json", report)
    layers = json.loads(report.read_text())["layers"]
    dumped = [layer for layer in layers if "device_own" in layer]
    steps = max(float(layer.get("device_steps", 0)) for layer in dumped)
    print(f"  {len(dumped)} of {len(layers)} layers dumped, at most {steps:.2f} steps off")
    return [layer["tensor"] for layer in dumped if layer.get("backend_fault")]


def alter(source: Path, target: Path) -> str:
    """Mirrors the weight of the middle Conv or MatMul, and returns that node's result."""
    model = onnx.load(source)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    stored = {node.output[0]: node.input[0] for node in model.graph.node if node.input and node.input[0] in weights}
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul") and node.input[1] in stored]
    node = layers[len(layers) // 2]
    weight = weights[stored[node.input[1]]]
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight)[::-1].copy(), weight.name))
    onnx.save(model, target)
    return str(node.output[0])


def main() -> None:
    passed = True
    for name in ["resnet18", "mobilenetv2", "minilm"]:
        folder = Path(sys.argv[1], name)
        with tempfile.TemporaryDirectory() as text:
            scratch = Path(text)
            sound = blamed(folder, folder / "int8.onnx", scratch)
            node = alter(folder / "int8.onnx", scratch / "altered.onnx")
            faulty = blamed(folder, scratch / "altered.onnx", scratch)
            print(f"{name}: blamed {sound}; with {node} altered, {faulty}", flush=True)
            passed &= not sound and faulty == [node]
    sys.exit(0 if passed else "a layer above is wrongly blamed, or not blamed")


if __name__ == "__main__":
    main()
