"""A model's outputs by its own runtime, and the samples of a case that `tests/zoo` has built."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]
Runner = Callable[[Tensors], Tensors]

ort.set_default_logger_severity(4)


def samples_of(folder: Path) -> list[Tensors]:
    data = dict(np.load(folder / "data.npz"))
    count = len(next(iter(data.values())))
    return [{name: np.array(values[row], order="C") for name, values in data.items()} for row in range(count)]


def onnx_runner(path: Path, is_optimized: bool) -> Runner:
    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if is_optimized else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda sample: dict(zip(names, session.run(names, sample), strict=True))


def lite_interpreter(path: Path, is_optimized: bool) -> Any:
    kernels = OpResolverType.AUTO if is_optimized else OpResolverType.BUILTIN_REF
    return Interpreter(str(path), experimental_op_resolver_type=kernels, num_threads=1)


def feed(interpreter: Any, sample: Tensors) -> None:
    inputs = list(zip(interpreter.get_input_details(), sample.values(), strict=True))
    for detail, value in inputs:
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    for detail, value in inputs:
        scale, zero = detail["quantization"]
        if scale:
            limits = np.iinfo(detail["dtype"])
            value = np.clip(np.round(value / np.float32(scale)) + zero, limits.min, limits.max)
        interpreter.set_tensor(detail["index"], value.astype(detail["dtype"]))


def lite_runner(path: Path, is_optimized: bool) -> Runner:
    interpreter = lite_interpreter(path, is_optimized)

    def run(sample: Tensors) -> Tensors:
        feed(interpreter, sample)
        interpreter.invoke()
        outputs = {}
        for detail in interpreter.get_output_details():
            (scale, zero), value = detail["quantization"], interpreter.get_tensor(detail["index"])
            outputs[detail["name"]] = (value.astype(np.float32) - zero) * np.float32(scale) if scale else value
        return outputs

    return run


def runner(path: Path, is_optimized: bool = False) -> Runner:
    return (lite_runner if path.suffix == ".tflite" else onnx_runner)(path, is_optimized)
