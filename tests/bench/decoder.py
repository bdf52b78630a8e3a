"""Peak memory for a decoder of a billion parameters: `python decoder.py FOLDER [--tied]`.

It has random weights, in the form that onnxruntime-genai writes. Its shape is TinyLlama's, or with --tied
Llama 3.2 1B's, whose large table serves as both the embedding and the last layer.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, pre_tokenizers

COMMAND = Path(__file__).parents[2] / "target/release/quantscope"
IS_TIED = "--tied" in sys.argv
VOCABULARY, INNER, LAYERS, SHARED_HEADS = (128_256, 8192, 16, 8) if IS_TIED else (32_000, 5632, 22, 4)
WIDTH, HEADS, HEAD, BLOCK = 2048, 32, 64, 32
CONTRIB = "com.microsoft"


class Builder:
    """Weights go straight to the file. Both forms draw the same ones."""

    def __init__(self, data: BinaryIO, is_quantized: bool) -> None:
        self.data, self.is_quantized, self.random = data, is_quantized, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.stored: list[TensorProto] = []

    def constant(self, values: np.ndarray) -> str:
        tensor = TensorProto(name=f"w{len(self.stored)}", dims=values.shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
        place = {"location": Path(self.data.name).name, "offset": self.data.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(np.ascontiguousarray(values).data)
        self.stored.append(tensor)
        return str(tensor.name)

    def node(self, op: str, inputs: list[str], outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"{op}{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs[0]

    def small(self, values: np.ndarray) -> str:
        return self.node("Constant", [], value=numpy_helper.from_array(values))

    def weight(self, rows: int, depth: int, is_transposed: bool) -> list[str]:
        values = (self.random.random((rows, depth), np.float32) - 0.5) * np.float32(depth**-0.5)
        if not self.is_quantized:
            return [self.constant(values.T if is_transposed else values)]
        blocks = values.reshape(rows, -1, BLOCK)
        scales = np.abs(blocks).max(-1, keepdims=True) / 7
        codes = (np.rint(blocks / scales) + 8).astype(np.uint8)
        return [self.constant(codes[..., ::2] | codes[..., 1::2] << 4), self.constant(scales[..., 0])]

    def product(self, x: str, weight: list[str], rows: int, depth: int, name: str) -> str:
        if self.is_quantized:
            return self.node("MatMulNBits", [x, *weight], [name], K=depth, N=rows, block_size=BLOCK, domain=CONTRIB)
        return self.node("MatMul", [x, *weight], [name])

    def linear(self, x: str, rows: int, depth: int, name: str) -> str:
        return self.product(x, self.weight(rows, depth, True), rows, depth, name)

    def norm(self, x: str, skip: str, name: str) -> tuple[str, str]:
        inputs, outputs = [x, skip, self.constant(np.ones(WIDTH, np.float32))], [name, "", "", f"{name}.sum"]
        return self.node("SkipSimplifiedLayerNormalization", inputs, outputs, domain=CONTRIB), outputs[3]

    def layer(self, x: str, skip: str, index: int, shared: list[str]) -> tuple[str, str]:
        x, skip = self.norm(x, skip, f"{index}.input_norm")
        past, present = ([f"{when}.{index}.{part}" for part in ("key", "value")] for when in ("past", "present"))
        inputs = [self.linear(x, (HEADS + 2 * SHARED_HEADS) * HEAD, WIDTH, f"{index}.qkv"), "", "", *past, *shared]
        heads = {"num_heads": HEADS, "kv_num_heads": SHARED_HEADS, "do_rotary": 1, "domain": CONTRIB}
        x = self.node("GroupQueryAttention", inputs, [f"{index}.attention", *present], **heads)
        x, skip = self.norm(self.linear(x, WIDTH, WIDTH, f"{index}.out"), skip, f"{index}.mlp_norm")
        gate, up = (self.linear(x, INNER, WIDTH, f"{index}.{part}") for part in ("gate", "up"))
        active = self.node("Mul", [self.node("Mul", [gate, self.node("Sigmoid", [gate])]), up])
        return self.linear(active, WIDTH, INNER, f"{index}.down"), skip

    def model(self) -> onnx.ModelProto:
        table = self.weight(VOCABULARY, WIDTH, IS_TIED)
        if self.is_quantized:
            rows = self.node("Reshape", [table[0], self.small(np.array([VOCABULARY, -1]))])
            x = self.node("GatherBlockQuantized", [rows, "input_ids", table[1]], block_size=BLOCK, domain=CONTRIB)
        else:
            x = self.node("Gather", [self.node("Transpose", table) if IS_TIED else table[0], "input_ids"])
        total = self.node("Cast", [self.node("ReduceSum", ["attention_mask"], keepdims=0)], to=TensorProto.INT32)
        angles = np.outer(np.arange(2048), 1e4 ** -np.linspace(0, 1, HEAD // 2)).astype(np.float32)
        last = self.node("Sub", [total, self.small(np.ones(1, np.int32))])
        shared, skip = [last, total, self.constant(np.cos(angles)), self.constant(np.sin(angles))], x
        for index in range(LAYERS):
            x, skip = self.layer(x, skip, index, shared)
        head = table if IS_TIED else self.weight(VOCABULARY, WIDTH, True)
        self.product(self.norm(x, skip, "final_norm")[0], head, VOCABULARY, WIDTH, "logits")

        def described(when: str) -> list[onnx.ValueInfoProto]:
            names = [f"{when}.{index}.{part}" for index in range(LAYERS) for part in ("key", "value")]
            shape: list[int | str] = [1, SHARED_HEADS, f"{when}_length", HEAD]
            return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]

        tokens = [helper.make_tensor_value_info(n, TensorProto.INT64, [1, n]) for n in ("input_ids", "attention_mask")]
        outputs = [onnx.ValueInfoProto(name="logits"), *described("present")]
        graph = helper.make_graph(self.nodes, "decoder", [*tokens, *described("past")], outputs, self.stored)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("fp32", "int4"):
        if not (folder / f"{name}.onnx").exists():
            with (folder / f"{name}.data").open("wb") as data:
                onnx.save(Builder(data, name == "int4").model(), folder / f"{name}.onnx")
    tokenizer = Tokenizer(models.WordLevel({str(word): word for word in range(1000)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "text.txt").write_text(" ".join(map(str, np.random.default_rng(0).integers(0, 1000, 4 * 128))))
    start, options = time.perf_counter(), ["--data=text.txt", "--tokenizer=tokenizer.json"]
    subprocess.run([COMMAND, "compare", "fp32.onnx", "int4.onnx", *options], cwd=folder, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    size = sum(path.stat().st_size for path in folder.glob("*.data"))
    print(f"{time.perf_counter() - start:.0f} s; peak {peak / 1e9:.2f} GB, {peak / size:.2f} times the two files")
    sys.exit(peak >= 1.3 * size)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
