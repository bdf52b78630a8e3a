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


def without_saturation(path: Path, scratch: Path) -> Path:
    """x86 without VNNI saturates on uint8 times int8. The same weights as uint8 are exact everywhere."""
    if path.suffix != ".onnx":
        return path
    model = onnx.load(path, load_external_data=False)
    stored, signed = {tensor.name: tensor for tensor in model.graph.initializer}, set()
    for node in model.graph.node:
        if node.op_type in ("QLinearConv", "QLinearMatMul") and {*node.input[2:6]} <= stored.keys():
            input_zero, weight, _, weight_zero = (stored[name] for name in node.input[2:6])
            if (input_zero.data_type, weight.data_type) == (onnx.TensorProto.UINT8, onnx.TensorProto.INT8):
                signed |= {weight.name, weight_zero.name}
    if not signed:
        return path
    onnx.load_external_data_for_model(model, str(path.parent))
    for name in signed:
        codes = onnx.numpy_helper.to_array(stored[name]).astype(np.int16) + 128
        stored[name].CopyFrom(onnx.numpy_helper.from_array(codes.astype(np.uint8), name))
    onnx.save(model, scratch / "unsigned.onnx")
    return scratch / "unsigned.onnx"


def with_jittered_constants(path: Path, scratch: Path, size: float, seed: int) -> Path:
    """Where the inputs are tokens, only this moves what is about to be rounded."""
    if path.suffix != ".onnx":
        return path
    model, random = onnx.load(path), np.random.default_rng(seed)
    for tensor in model.graph.initializer:
        # A smaller one may be a count, or a factor that must stay whole.
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > 8:
            values = onnx.numpy_helper.to_array(tensor)
            moved = values * random.normal(1, size, values.shape)
            tensor.CopyFrom(onnx.numpy_helper.from_array(moved.astype(np.float32), tensor.name))
    onnx.save(model, scratch / "jittered.onnx")
    return scratch / "jittered.onnx"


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
