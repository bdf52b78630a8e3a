"""The operators and files that onnxruntime's optimizers write."""

import numpy as np
import onnx
import pytest
from nets import IMAGES, Net, cnn, ints, normal
from onnxruntime.quantization import QuantFormat, QuantType
from repairing import fix, fixed
from tools import (
    assert_agrees,
    compare,
    diagnose,
    found,
    optimized,
    output_sqnr,
    quantize,
    quantize_dynamic,
    quantized,
    refusal,
    rows,
    saved,
    scores,
    session,
)

CONTRIB = {"domain": "com.microsoft"}
LENGTHS = np.array([5, 3], np.int32)


@pytest.mark.parametrize(
    ("mask", "attributes"),
    [
        (None, {"unidirectional": 1}),
        (LENGTHS, {"scale": 0.3}),
        (np.array([5, 4, 1, 2], np.int32), {}),
        (np.int32(np.arange(5) < LENGTHS[:, None]), {"qkv_hidden_sizes": [4, 4, 16]}),
        (np.tril(np.ones((2, 5, 5), np.int32)), {}),
    ],
)
def test_attention(mask, attributes):
    net = Net(x=[2, 5, 8])
    net.Attention(
        "x", net.weight(8, 24), net.weight(24), "" if mask is None else mask, num_heads=2, **CONTRIB, **attributes
    )
    assert_agrees(net.model(), {"x": normal(2, 5, 8)})


def test_attention_with_a_cache():
    net = Net(x=[2, 3, 8], past=[2, 2, 2, 4, 4])
    weights = net.weight(8, 24), net.weight(24)
    net.Attention("x", *weights, "", "past", num_heads=2, unidirectional=1, out=["y", "present"], **CONTRIB)
    assert_agrees(net.model(), {"x": normal(2, 3, 8), "past": normal(2, 2, 2, 4, 4)})


@pytest.mark.parametrize("flag", ["transA", "transBatchA", "transBatchB"])
def test_a_fused_product_transposes(flag):
    net = Net(x=[3, 3, 3, 3])
    net.FusedMatMul("x", normal(3, 3, 3, 3, seed=2), **{flag: 1}, **CONTRIB)
    assert_agrees(net.model(), {"x": normal(3, 3, 3, 3)})


def bert(is_fused, outlier=1):
    net = Net(ids=(np.int32, [1, 8]), segments=(np.int32, [1, 8]))
    tables = [net.weight(size, 32, size=1) for size in (50, 8, 2)]
    norms = [(net.positive(32), net.weight(32)) for _ in range(2)]
    packed, bias, mixer = net.weight(32, 96), net.weight(96), net.weight(32, 32)
    packed[:, 64] *= outlier
    mixer[0] /= outlier
    if is_fused:
        x, _ = net.EmbedLayerNormalization(
            "ids", "segments", *tables, *norms[0], epsilon=1e-5, out=["x", "kept"], **CONTRIB
        )
        attended = net.Attention(x, packed, bias, num_heads=4, out="attended", **CONTRIB)
        net.SkipLayerNormalization(
            net.MatMul(attended, mixer, out="mixed"), x, *norms[1], epsilon=1e-5, out="y", **CONTRIB
        )
    else:
        summed = net.Add(net.Add(net.Gather(tables[0], "ids"), net.Gather(tables[2], "segments")), tables[1])
        x = net.LayerNormalization(summed, *norms[0], out="embedded")

        def heads(part, order):
            own = slice(32 * part, 32 * part + 32)
            projected = net.Add(net.MatMul(x, packed[:, own].copy(), out="qkv"[part]), bias[own])
            return net.Transpose(net.Reshape(projected, ints(1, 8, 4, 8)), perm=order)

        weights = net.Softmax(net.Mul(net.MatMul(heads(0, [0, 2, 1, 3]), heads(1, [0, 2, 3, 1])), 8**-0.5))
        mixed = net.Transpose(net.MatMul(weights, heads(2, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        attended = net.Reshape(mixed, ints(1, 8, 32), out="merged")
        net.LayerNormalization(net.Add(net.MatMul(attended, mixer, out="projected"), x), *norms[1], out="y")
    model = net.model("y")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [1, 8, 32]))
    return model


RANDOM = np.random.default_rng(0)
TOKENS = {"ids": RANDOM.integers(0, 50, (24, 8), np.int32), "segments": RANDOM.integers(0, 2, (24, 8), np.int32)}


def dynamic(model):
    return quantize_dynamic(model, weight_type=QuantType.QUInt8, extra_options={"DefaultTensorType": 1})


def test_embeddings_and_their_norm():
    assert_agrees(bert(True), rows(TOKENS)[0])


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_fused_model_pairs_with_either_float_one(is_fused):
    model = dynamic(bert(True))
    assert {"QAttention", "QEmbedLayerNormalization"} <= {node.op_type for node in model.graph.node}
    report = diagnose(bert(is_fused), model, TOKENS)
    assert len(report["layers"]) == len(report["graph"]) and found(report) == []
    assert scores(report)["y"] == pytest.approx(output_sqnr(bert(True), model, TOKENS), abs=0.2)


@pytest.mark.parametrize(("is_fused", "layer"), [(True, "attended"), (False, "merged")])
def test_a_fault_in_a_packed_weight_is_found_and_repaired(is_fused, layer):
    float_model, model = bert(is_fused, outlier=40), dynamic(bert(True, outlier=40))
    assert layer in [finding["layer"] for finding in diagnose(float_model, model, TOKENS)["findings"]]
    fix(float_model, model, TOKENS, "--target-sqnr", 25, "--task=none")
    assert output_sqnr(float_model, model, TOKENS) < 20 and output_sqnr(float_model, fixed(), TOKENS) > 24


def test_quantize_rounds_the_weights_of_fused_blocks():
    model, report = quantized(bert(True), TOKENS)
    assert model.ByteSize() < 0.5 * bert(True).ByteSize()
    assert scores(report)["y"] == pytest.approx(output_sqnr(bert(True), model, TOKENS), abs=1)


def test_integer_operators_with_their_channels_last():
    source = quantize(
        cnn(), IMAGES, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8, reduce_range=True
    )
    model = optimized(source, "ALL")
    assert any(
        attribute.name == "channels_last" and attribute.i for node in model.graph.node for attribute in node.attribute
    )
    report = diagnose(cnn(), model, IMAGES)
    assert scores(report)["y"] == pytest.approx(output_sqnr(cnn(), source, IMAGES), abs=1)
    assert len(report["layers"]) > 0.8 * len(report["graph"]) and found(report) == []


def test_an_ort_file_is_read_as_the_onnx_model_that_it_holds():
    model = quantize(cnn(), IMAGES)
    session(model, save_to="model.ort")
    assert scores(compare(cnn(), "model.ort", IMAGES)) == scores(compare(cnn(), model, IMAGES))
    fix(cnn(), "model.ort", IMAGES, "--target-sqnr", 45, "--task=none", status=None)
    assert output_sqnr(cnn(), fixed(), IMAGES) > output_sqnr(cnn(), model, IMAGES)
    with open("model.ort", "r+b") as file:
        file.truncate(500)
    assert "model.ort: it is in onnxruntime's format, but cut short" in refusal(
        "compare", saved(cnn(), "float"), "model.ort"
    )
