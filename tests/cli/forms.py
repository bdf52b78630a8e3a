"""One float model in each of onnxruntime's quantized forms, and what a file uses."""

from collections import Counter

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from tools import copy_of, quantize, quantize_dynamic

UNSIGNED = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}


def n_bits(model, is_symmetric=True):
    quantizer = MatMulNBitsQuantizer(copy_of(model), block_size=16, is_symmetric=is_symmetric)
    quantizer.process()
    return quantizer.model.model


def half(model):
    converted = convert_float_to_float16(copy_of(model), keep_io_types=True)
    made, left, nodes = (
        {tensor.name for tensor in [*model.graph.input, *converted.graph.initializer]},
        [*converted.graph.node],
        [],
    )
    while left:
        nodes.append(left.pop(next(at for at, node in enumerate(left) if made.issuperset(filter(None, node.input)))))
        made.update(nodes[-1].output)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del converted.graph.node[:]
    converted.graph.node.extend(nodes)
    return converted


FORMS = {
    "qdq": lambda model, data: quantize(model, data, **UNSIGNED),
    "qdq-int8": lambda model, data: quantize(model, data),
    "qdq-per-channel": lambda model, data: quantize(model, data, per_channel=True, activation_type=QuantType.QUInt8),
    "qoperator": lambda model, data: quantize(model, data, quant_format=QuantFormat.QOperator, **UNSIGNED),
    "dynamic": lambda model, _: quantize_dynamic(model, weight_type=QuantType.QUInt8),
    "qoperator-int8": lambda model, data: quantize(
        model, data, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8
    ),
    "dynamic-int8": lambda model, _: quantize_dynamic(model),
    "n-bits": lambda model, _: n_bits(model),
    "n-bits-zeros": lambda model, _: n_bits(model, is_symmetric=False),
    "fp16": lambda model, _: half(model),
}


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def form_of(model):
    marks = {
        "MatMulNBits": "n-bits",
        "DynamicQuantizeLinear": "dynamic",
        "QLinearConv": "qoperator",
        "QLinearMatMul": "qoperator",
    }
    marks |= {"QGemm": "qoperator", "DequantizeLinear": "qdq"}
    return next((form for op, form in marks.items() if op in operators(model)), "fp16")


def has_16_bit_codes(model):
    return any(tensor.data_type in (TensorProto.INT16, TensorProto.UINT16) for tensor in model.graph.initializer)


def has_channel_scales(model):
    scales = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer if "scale" in tensor.name]
    return any(np.size(scale) > 1 for scale in scales)


def float_operands(model):
    """Of Conv, MatMul and Gemm: those that no DequantizeLinear makes."""
    decoded = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for node in model.graph.node:
        decoded.update(node.output if node.op_type in ("Reshape", "Transpose") and node.input[0] in decoded else [])
    products = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    return sum(name not in decoded for node in products for name in node.input[:2])
