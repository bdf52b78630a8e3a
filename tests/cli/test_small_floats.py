"""float8, float4 and bitsandbytes' types."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from nets import Net, normal
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from repairing import fix, fixed
from tools import copy_of, diagnose, found, output_sqnr, quantscope, rows, scores, sqnr

DATA = {"x": normal(32, 48)}


def perceptron(rounded=lambda net, x, peak: x, stored=lambda net, weight: weight):
    net = Net(23, x=[1, 48])
    hidden = net.Relu(net.MatMul(rounded(net, "x", 4), stored(net, net.weight(48, 64)), out="wide"), out="hidden")
    net.MatMul(rounded(net, hidden, 4), stored(net, net.weight(64, 12)), out="y")
    return net.model()


def with_codes(name, reach=1):
    dtype = getattr(ml_dtypes, name)
    largest, zero = float(ml_dtypes.finfo(dtype).max), np.zeros((), dtype)

    def rounded(net, x, peak):
        scale = peak * (reach if x == "hidden" else 1) / largest
        return net.DequantizeLinear(net.QuantizeLinear(x, scale, zero), scale, zero)

    def stored(net, weight):
        scales = np.abs(weight).max(0) / np.float32(largest)
        return net.DequantizeLinear((weight / scales).clip(-largest, largest).astype(dtype), scales, axis=1)

    return perceptron(rounded, stored)


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
)
def test_a_float_quantizer_gives_the_references_figure_and_is_no_mismatch(name):
    models = perceptron(), with_codes(name)
    report = diagnose(*models, DATA)
    expected = sqnr(*([ReferenceEvaluator(model).run(None, feed) for feed in rows(DATA)] for model in models))
    assert scores(report)["y"] == pytest.approx(expected, abs=0.05) and len(report["harm"]) == 4
    assert {cause for cause, _ in found(report)} <= {"spread", "sensitive-layer"}


def test_a_float8_range_that_clips_is_found_and_repaired_in_float8():
    model = with_codes("float8_e4m3fn", reach=0.1)
    assert found(diagnose(perceptron(), model, DATA))[0] == ("clipping", "hidden")
    Path("recipe.json").write_text(
        json.dumps(
            {
                "quantscope_recipe": 1,
                "edits": {"model": "quantized.onnx", "ranges": [{"tensor": "hidden"}], "requantized": ["y.1"]},
            }
        )
    )
    quantscope(
        "quantize", "float.onnx", "quantized.onnx", "--data=data.npz", "--recipe=recipe.json", "-o", "fixed.onnx"
    )
    assert output_sqnr(perceptron(), model, DATA) < 10 and output_sqnr(perceptron(), fixed(), DATA) > 20
    assert sum(tensor.data_type == onnx.TensorProto.FLOAT8E4M3FN for tensor in fixed().graph.initializer) >= 4


@pytest.mark.parametrize("block", [16, 32])
@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_bitsandbytes_weights(kind, block):
    quantizer = MatMulBnb4Quantizer(copy_of(perceptron()), kind, block)
    quantizer.process()
    model = quantizer.model.model
    report = diagnose(perceptron(), model, DATA)
    assert scores(report)["y"] == pytest.approx(output_sqnr(perceptron(), model, DATA), abs=0.01)
    assert {cause for cause, _ in found(report)} <= {"spread", "sensitive-layer"}
    fix(perceptron(), model, DATA, "--target-sqnr", 30, "--task=none")
    assert output_sqnr(perceptron(), fixed(), DATA) > 30
