"""Changes that make a model one for which its runtime is a reference. Each gives the path to use."""

from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper


def without_chance(path: Path, scratch: Path) -> Path:
    """No two runtimes draw the same numbers, so each random tensor becomes zeros."""
    if path.suffix != ".onnx" or b"Random" not in path.read_bytes():
        return path
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type in ("RandomNormalLike", "RandomUniformLike"):
            node.CopyFrom(helper.make_node("Sub", [node.input[0]] * 2, node.output, node.name))
    onnx.save(model, scratch / path.name)
    return scratch / path.name


def rounding_to_half(path: Path, scratch: Path) -> Path:
    """onnxruntime keeps float32 between fp16 operators. A sequence makes it store each result, as a device does."""
    if path.name != "fp16.onnx":
        return path
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    graph, nodes = model.graph, []
    halves = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    for node in graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in halves:
                node.output[place] = f"{name}/exact"
                nodes.append(helper.make_node("SequenceConstruct", [f"{name}/exact"], [f"{name}/stored"]))
                nodes.append(helper.make_node("SequenceAt", [f"{name}/stored", "first"], [name]))
    weights = [*graph.initializer, onnx.numpy_helper.from_array(np.array(0), "first")]
    graph.CopyFrom(helper.make_graph(nodes, "rounding", graph.input, graph.output, weights))
    onnx.save(model, scratch / "rounding.onnx")
    return scratch / "rounding.onnx"


def with_builtins(path: Path, scratch: Path) -> Path:
    """LiteRT's reference kernels lack MediaPipe's transposed convolution, but have one of their own."""
    if path.suffix != ".tflite" or b"Convolution2DTransposeBias" not in path.read_bytes():
        return path
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph, content = model.subgraphs[0], path.read_bytes()
    for buffer in filter(lambda buffer: buffer.offset > 1, model.buffers):
        buffer.data, buffer.offset, buffer.size = np.frombuffer(content, np.uint8, buffer.size, buffer.offset), 0, 0
    for operator in graph.operators:
        if model.operatorCodes[operator.opcodeIndex].customCode == b"Convolution2DTransposeBias":
            padding, across, down = np.frombuffer(bytes(operator.customOptions), np.int32)[:3]
            sizes = np.array(graph.tensors[operator.outputs[0]].shape, np.int32)
            model.buffers.append(schema.BufferT(sizes.view(np.uint8)))
            graph.tensors.append(schema.TensorT([4], schema.TensorType.INT32, len(model.buffers) - 1))
            value, weight, bias = operator.inputs
            operator.inputs = [len(graph.tensors) - 1, weight, value, bias]
            operator.builtinOptionsType = schema.BuiltinOptions.TransposeConvOptions
            operator.builtinOptions = schema.TransposeConvOptionsT(padding - 1, across, down)
    for code in model.operatorCodes:
        if code.customCode == b"Convolution2DTransposeBias":
            code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.TRANSPOSE_CONV
            code.customCode, code.version = None, 3
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (scratch / path.name).write_bytes(builder.Output())
    return scratch / path.name


def tapped(path: Path, scratch: Path) -> Path:
    """With every tensor as an output."""
    model = onnx.load(path)
    outputs = {output.name for output in model.graph.output}
    names = [name for node in model.graph.node for name in node.output if name and name not in outputs]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, scratch / "tapped.onnx")
    return scratch / "tapped.onnx"
