"""Small TFLite models, and LiteRT's reference kernels to run them."""

import os
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tools import ROOT

THIRD_PARTY = {"circle/one_vscode", "circle/resnet8_u8", "tflite/resnet8", "tflite/vww", "tflite/kws", "tflite/ad01"}
CIRCLE_CODES = {"INSTANCE_NORM": -2, "RMS_NORM": -6}


def case(name):
    """A folder of fixtures, or of other people's models. Only the latter may be left out, and only all together."""
    root = os.environ.get("QUANTSCOPE_CASES") if name in THIRD_PARTY else ROOT / "tests/fixtures"
    if root is None:
        pytest.skip("QUANTSCOPE_CASES is not set")
    assert Path(root, name).is_dir(), f"{name} is missing from {root}"
    return Path(root, name)


def pair(name):
    return [next(case(name).glob(f"{stem}.*")) for stem in ["fp32", "quant"]]


def filled(table, **fields):
    assert set(fields) <= set(vars(table))
    vars(table).update(fields)
    return table


def options(kind, **fields):
    return filled(getattr(schema, f"{kind}OptionsT")(), **fields)


class Lite:
    def __init__(self):
        self.model = filled(schema.ModelT(), version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.begin()

    def begin(self):
        """Starts a subgraph."""
        self.graph = filled(schema.SubGraphT(), tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype="float32", grid=None, data=None, name=None):
        """`grid` is the scales, the zero points and their axis."""
        kind, index = getattr(schema.TensorType, str(dtype).upper()), len(self.graph.tensors)
        tensor = filled(schema.TensorT(), shape=list(shape), type=kind, name=f"t{index}" if name is None else name)
        if grid:
            scales, zeros = np.atleast_1d(grid[0]), np.broadcast_to(grid[1], np.size(grid[0]))
            fields = {"scale": scales.tolist(), "zeroPoint": zeros.tolist(), "quantizedDimension": (*grid, 0)[2]}
            tensor.quantization = filled(schema.QuantizationParametersT(), **fields)
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(filled(schema.BufferT(), data=np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return index

    def constant(self, data, grid=None):
        return self.tensor(data.shape, data.dtype, grid, data)

    def input(self, *description, **more):
        self.graph.inputs.append(self.tensor(*description, **more))
        return self.graph.inputs[-1]

    def add(self, name, inputs, outputs, settings=None):
        code = CIRCLE_CODES.get(name) or getattr(schema.BuiltinOperator, name)
        fields = {"builtinCode": code, "deprecatedBuiltinCode": min(code, 127), "version": 1 + (name == "BROADCAST_TO")}
        self.model.operatorCodes.append(filled(schema.OperatorCodeT(), **fields))
        operator = filled(schema.OperatorT(), opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs)
        if settings:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(settings).__name__[:-1])
        self.graph.operators.append(filled(operator, outputs=outputs, builtinOptions=settings))
        self.graph.outputs = outputs
        return outputs[0]

    def save(self, path="model.tflite"):
        return save(self.model, path)


def save(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"CIR0" if path.endswith("circle") else b"TFL3")
    Path(path).write_bytes(builder.Output())
    return path


def load(path):
    return schema.ModelT.InitFromPackedBuf(Path(path).read_bytes(), 0)


def litert(path, *inputs, kernels="BUILTIN_REF"):
    runner = Interpreter(str(path), experimental_op_resolver_type=OpResolverType[kernels])
    runner.allocate_tensors()
    for details, values in zip(runner.get_input_details(), inputs, strict=True):
        runner.set_tensor(details["index"], values)
    runner.invoke()
    return [runner.get_tensor(details["index"]) for details in runner.get_output_details()]


def grid_for(values, dtype):
    info, low, high = np.iinfo(dtype), min(float(values.min()), 0), max(float(values.max()), 0)
    if dtype == "int16":
        return np.float32(max(-low, high) / 32767), 0
    scale = np.float32((high - low) / 255)
    return scale, int(np.clip(round(info.min - low / scale), info.min, info.max))


def codes(values, dtype, grid):
    info = np.iinfo(dtype)
    return np.clip(np.round(values / grid[0]) + grid[1], info.min, info.max).astype(dtype)
