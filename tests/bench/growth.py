"""How the time of `quantize`, `diagnose`, `fix` and `tune` grows with ten times the nodes, outputs or samples."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from native import COMMAND, measure
from onnx import helper, numpy_helper

WIDTH = 8
USUAL = {"layers": 100, "outputs": 1, "samples": 32}
SMALL = {"layers": 100, "outputs": 200, "samples": 500}
# A search that runs out of candidates takes other steps in a larger model, and caches hold less of it.
MAX_GROWTH = 20


def write_case(folder: Path, layers: int, outputs: int, samples: int) -> None:
    """A chain of products, with a head for each output."""
    random, nodes, weights = np.random.default_rng(0), [], []

    def layer(x: str, name: str) -> str:
        rotation = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0].astype(np.float32)
        weights.append(numpy_helper.from_array(rotation, f"{name}.weight"))
        nodes.append(helper.make_node("MatMul", [x, f"{name}.weight"], [f"{name}.product"]))
        nodes.append(helper.make_node("LeakyRelu", [f"{name}.product"], [name], alpha=0.99))
        return name

    x = "x"
    for index in range(layers):
        x = layer(x, f"layer{index}")
    names = ["x", *(layer(x, f"head{index}") for index in range(outputs))]
    first, *rest = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, WIDTH]) for name in names)
    graph = helper.make_graph(nodes, "chain", [first], rest, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), folder / "f.onnx")
    np.savez_compressed(folder / "data.npz", x=random.normal(size=(samples, WIDTH)).astype(np.float32))


def times(sizes: dict[str, int]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        write_case(folder := Path(name), **sizes)
        pair, out = [folder / "f.onnx", folder / "q.onnx"], folder / "out.onnx"
        commands: dict[str, list[str | Path]] = {
            "quantize": [pair[0], "-o", pair[1]],
            "diagnose": [*pair],
            "fix": [*pair, "--target-sqnr", "30", "-o", out],
            "tune": [*pair, "--learn-from", "float", "--epochs", "2", "-o", out],
        }
        return {
            command: measure([COMMAND, command, *arguments, "--data", folder / "data.npz"], allowed=(0, 1))[0]
            for command, arguments in commands.items()
        }


def main() -> int:
    growths = []
    for what, size in SMALL.items():
        small, large = (times(USUAL | {what: own}) for own in (size, 10 * size))
        for command, seconds in small.items():
            growths.append(large[command] / seconds)
            print(f"{size} {what}, {command}: {seconds:.2f} s, then {large[command]:.2f} s: {growths[-1]:.1f}×")
    return int(max(growths) > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
