"""A narrow transformer of about so many nodes, whose layers share one mask: `synthetic.py FOLDER NODES [SAMPLES]`.

The quantized one has int8 weights, and a quantizer after each layer. With `--flat`, no name tells of a module.
With `--gaps`, the float model decomposes each norm, so that pairing has to jump it.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH, TOKENS = 8, 4
NODES_PER_LAYER = 20


class Builder:
    def __init__(self, is_quantized: bool, flags: list[str]) -> None:
        self.is_quantized, self.is_flat = is_quantized, "--flat" in flags
        self.decomposes = "--gaps" in flags and not is_quantized
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.count = 0

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"value_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def op(self, module: str, kind: str, *inputs: str, perm: list[int] | None = None) -> str:
        self.count += 1
        name = f"{kind}_{self.count}" if self.is_flat else f"/{module}/{kind}_{self.count}"
        self.nodes.append(helper.make_node(kind, inputs, [name], perm=perm))
        return name

    def dequantized(self, codes: str, scale: str) -> str:
        self.nodes.append(helper.make_node("DequantizeLinear", [codes, scale], [f"{codes}_real"]))
        return f"{codes}_real"

    def linear(self, module: str, x: str) -> str:
        weight = self.random.normal(0, 0.1, (WIDTH, WIDTH)).astype(np.float32)
        scale = np.array(np.abs(weight).max() / 127, np.float32)
        codes = np.round(weight / scale).astype(np.int8)
        stored = (
            self.dequantized(self.constant(codes), self.constant(scale)) if self.is_quantized else self.constant(weight)
        )
        bias = self.constant(self.random.normal(0, 0.02, WIDTH).astype(np.float32))
        return self.op(module, "Add", self.op(module, "MatMul", x, stored), bias)

    def norm(self, module: str, x: str) -> str:
        if not self.decomposes:
            return self.op(module, "LayerNormalization", x, self.constant(np.ones(WIDTH, np.float32)))
        last = self.constant(np.array([-1]))
        x = self.op(module, "Sub", x, self.op(module, "ReduceMean", x, last))
        variance = self.op(module, "ReduceMean", self.op(module, "Mul", x, x), last)
        return self.op(module, "Div", x, self.op(module, "Sqrt", variance))

    def layer(self, index: int, x: str, mask: str) -> str:
        attention, feed = f"layer.{index}/attention", f"layer.{index}/feed"
        query, key, value = (self.linear(f"{attention}/{name}", x) for name in ("query", "key", "value"))
        scores = self.op(attention, "MatMul", query, self.op(attention, "Transpose", key, perm=[0, 2, 1]))
        weights = self.op(attention, "Softmax", self.op(attention, "Add", scores, mask))
        x = self.op(attention, "Add", x, self.linear(f"{attention}/out", self.op(attention, "MatMul", weights, value)))
        x = self.op(feed, "Add", x, self.linear(feed, self.op(feed, "Relu", x)))
        x = self.op(feed, "Tanh", x)
        x = self.norm(feed, x)
        if not self.is_quantized:
            return x
        scale, zero = self.constant(np.array(3 / 127, np.float32)), self.constant(np.array(0, np.int8))
        self.nodes.append(helper.make_node("QuantizeLinear", [x, scale, zero], [f"{x}_codes"]))
        return self.dequantized(f"{x}_codes", scale)

    def model(self, layers: int) -> onnx.ModelProto:
        x = "x"
        for index in range(layers):
            x = self.layer(index, x, "mask")
        shapes = {"x": [1, TOKENS, WIDTH], "mask": [1, 1, TOKENS], x: [1, TOKENS, WIDTH]}
        *inputs, output = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()
        )
        graph = helper.make_graph(self.nodes, "synthetic", inputs, [output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def main() -> None:
    path, nodes, *rest = (argument for argument in sys.argv[1:] if not argument.startswith("--"))
    folder, samples = Path(path), int(rest[0]) if rest else 2
    folder.mkdir(parents=True, exist_ok=True)
    for name, is_quantized in (("fp32.onnx", False), ("int8.onnx", True)):
        onnx.save(Builder(is_quantized, sys.argv).model(int(nodes) // NODES_PER_LAYER), folder / name)
    x = np.random.default_rng(1).normal(size=(samples, TOKENS, WIDTH)).astype(np.float32)
    np.savez(folder / "data.npz", x=x, mask=np.tile(np.array([0, 0, 0, -30], np.float32), (samples, 1, 1)))


if __name__ == "__main__":
    main()
