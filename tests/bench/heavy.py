"""A stack of MatMuls with 2.3 GB of external data, and its quantized version with int8 weights: `heavy.py FOLDER`.

It prints the output's SQNR, by NumPy.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, LAYERS = 4096, 34


def stored(name: str, values: np.ndarray, path: Path) -> TensorProto:
    tensor = TensorProto(name=name, dims=values.shape, data_type=helper.np_dtype_to_tensor_dtype(values.dtype))
    tensor.data_location = TensorProto.EXTERNAL
    with path.open("ab") as file:
        for key, value in {"location": path.name, "offset": file.tell(), "length": values.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        values.tofile(file)
    return tensor


def main() -> None:
    folder, random = Path(sys.argv[1]), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    reference = other = random.normal(size=(2, WIDTH)).astype(np.float32)
    np.savez(folder / "data.npz", x0=reference)
    ends = ([helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, [1, WIDTH])] for index in (0, LAYERS))
    graph = helper.make_graph([], "heavy", next(ends), next(ends))
    plain, quant_model = (
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10) for _ in range(2)
    )
    scale = np.array((3 / WIDTH) ** 0.5 / 127, np.float32)
    quant_model.graph.initializer.append(numpy_helper.from_array(scale, "scale"))
    for index in range(LAYERS):
        weight = (random.random((WIDTH, WIDTH), np.float32) - 0.5) * (254 * scale)
        codes = np.round(weight / scale).astype(np.int8)
        reference, other = reference @ weight, other @ (codes * scale)
        plain.graph.initializer.append(stored(f"w{index}", weight, folder / "fp32.data"))
        quant_model.graph.initializer.append(stored(f"codes{index}", codes, folder / "int8.data"))
        quant_model.graph.node.append(helper.make_node("DequantizeLinear", [f"codes{index}", "scale"], [f"w{index}"]))
        for model in (plain, quant_model):
            model.graph.node.append(helper.make_node("MatMul", [f"x{index}", f"w{index}"], [f"x{index + 1}"]))
    onnx.save(plain, folder / "fp32.onnx")
    onnx.save(quant_model, folder / "int8.onnx")
    print(10 * np.log10(np.sum(reference**2) / np.sum((reference - other) ** 2)))


if __name__ == "__main__":
    main()
