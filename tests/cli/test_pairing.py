import numpy as np
import pytest
from nets import IMAGES, TOKENS, Net, chain, cnn, encoder, factors, ints, normal
from onnx import numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from tools import (
    REGRESSIONS,
    anonymous,
    compare,
    copy_of,
    optimized,
    quantize,
    quantize_dynamic,
    reasons,
    reference,
    rows,
    scores,
    sqnr,
)

UNSIGNED = {"activation_type": QuantType.QUInt8}


def blockwise(model, _, **options):
    quantizer = MatMulNBitsQuantizer(copy_of(model), block_size=16, **options)
    quantizer.process()
    return quantizer.model.model


SCHEMES = {
    "qdq": quantize,
    "per channel": lambda model, data: quantize(model, data, per_channel=True, **UNSIGNED),
    "16 bits": lambda model, data: quantize(model, data, activation_type=QuantType.QUInt16),
    "4 bits": lambda model, data: quantize(model, data, weight_type=QuantType.QInt4, per_channel=True),
    "float weights": lambda model, data: quantize(model, data, extra_options={"AddQDQPairToWeight": True}),
    "pair per reader": lambda model, data: quantize(model, data, extra_options={"DedicatedQDQPair": True}),
    # With signed weights, onnxruntime's sums saturate on x86 processors that lack VNNI.
    "qoperator": lambda model, data: quantize(
        model, data, quant_format=QuantFormat.QOperator, weight_type=QuantType.QUInt8, **UNSIGNED
    ),
    "dynamic": lambda model, _: quantize_dynamic(model, weight_type=QuantType.QUInt8),
}
CASES = [
    *((net, scheme) for net in ("cnn", "encoder") for scheme in SCHEMES),
    ("encoder", "matmul 4 bits"),
    ("encoder", "block qdq"),
]
SCHEMES["matmul 4 bits"] = lambda model, data: blockwise(model, data, op_types_to_quantize=("MatMul", "Gather"))
SCHEMES["block qdq"] = lambda model, data: blockwise(model, data, quant_format=QuantFormat.QDQ, is_symmetric=True)


@pytest.mark.parametrize(("net", "scheme"), CASES)
def test_every_scheme_pairs_and_scores_as_onnxruntime_runs_it(net, scheme):
    model, data = {"cnn": (cnn(), IMAGES), "encoder": (encoder(), TOKENS)}[net]
    quantized = SCHEMES[scheme](model, data)
    report = compare(model, quantized, data)
    expected = sqnr(*(reference(side, rows(data), ["y"])["y"] for side in (model, quantized)))
    assert report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(expected, abs=0.5)
    assert all(reason.startswith("fused into") for reason in reasons(report).values())
    # ConvInteger leaves its bias to a separate Add.
    assert len(report["unmatched_quantized"]) <= (6 if (net, scheme) == ("cnn", "dynamic") else 0)
    assert min(scores(report, "own").values()) > 14
    assert min(float(weight["total"]["sqnr_db"]) for weight in report["weights"]) > 14
    assert not any(layer["rescaled"] for layer in report["layers"])
    assert scores(compare(model, anonymous(quantized), data)) == scores(report)


def test_all_five_metrics_of_total_and_own_match_numpy():
    model = cnn()
    quantized = quantize(model, IMAGES)
    layer = next(layer for layer in compare(model, quantized, IMAGES)["layers"] if layer["tensor"] == "left_act")
    names = [f"{name}_DequantizeLinear_Output" for name in ("stem_act", "left_act")]
    before, after = reference(quantized, rows(IMAGES), names).values()
    alone = Net(x=[1, 8, 8, 8])
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    alone.Clip(alone.Conv("x", weights["left.1"], weights["left.2"], pads=[1] * 4), 0.0, 6.0, out="y")
    references = {
        "total": reference(model, rows(IMAGES), ["left_act"])["left_act"],
        "own": reference(alone.model(), [{"x": x} for x in before], ["y"])["y"],
    }
    for comparison, values in references.items():
        f, q = np.reshape(values, (6, -1)).astype(float), np.reshape(after, (6, -1)).astype(float)
        expected = {
            "cosine": np.sum(f * q) / np.linalg.norm(f) / np.linalg.norm(q),
            "sqnr_db": sqnr(f, q),
            "mse": np.mean((f - q) ** 2),
            "mpeir": np.mean(np.abs(f - q).max(1) / (np.ptp(f, 1) + 1e-6)),
            "tae": np.abs(f - q).sum(1).mean(),
        }
        assert layer[comparison] == pytest.approx(expected, rel=5e-3)


def test_weight_error_matches_numpy():
    model = cnn()
    quantized = quantize(model, IMAGES, weight_type=QuantType.QUInt8, **UNSIGNED)
    stored = {
        t.name: numpy_helper.to_array(t).astype(float) for t in [*model.graph.initializer, *quantized.graph.initializer]
    }
    real = (stored["left.1_quantized"] - stored["left.1_zero_point"]) * stored["left.1_scale"]
    weight = next(weight for weight in compare(model, quantized, IMAGES)["weights"] if weight["tensor"] == "left.1")
    assert weight["total"]["sqnr_db"] == pytest.approx(sqnr(stored["left.1"], real), abs=0.01)


def test_folded_batch_norm_and_activations():
    model = cnn(batch_norm=True)
    report = compare(model, anonymous(quantize(optimized(model), IMAGES)), IMAGES)
    unpaired = reasons(report)
    assert unpaired["stem"] == unpaired["stem_bn"] == "fused into stem_act"
    assert unpaired["right"] == "fused into right_bn"
    assert {"tensor": "stem_act", "op": "Conv+BatchNormalization+Relu", "inputs": [0]}.items() <= report["graph"][
        1
    ].items()
    assert [weight["tensor"] for weight in report["weights"] if weight["layer"] == "stem_act"] == ["stem.1", "stem.2"]
    assert min(scores(report, "own").values()) > 30
    assert min(float(weight["total"]["sqnr_db"]) for weight in report["weights"]) > 35


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("level", ["BASIC", "EXTENDED"])
@pytest.mark.parametrize("net", ["cnn", "encoder"])
def test_an_optimized_float_model_agrees_wherever_it_is_scored(net, level, swap):
    model, data, kept = {
        "cnn": (cnn(batch_norm=True), IMAGES, {"stem_act", "left_act", "right_act", "residual_act", "both", "y"}),
        "encoder": (encoder(), TOKENS, {"normed", "query", "key", "value", "attention", "hidden", "active", "y"}),
    }[net]
    models = [model, anonymous(optimized(model, level))]
    report = compare(*models[:: -1 if swap else 1], data)
    assert min(scores(report).values()) > 80
    assert min(float(weight["total"]["sqnr_db"]) for weight in report["weights"]) > 80
    assert len(report["layers"]) >= len(kept) if swap else kept <= scores(report).keys()


def test_a_bias_is_folded_even_where_the_weights_round_to_nothing():
    net = Net(x=[1, 3, 8, 8])
    weight = net.weight(16, 3, 3, 3)
    weight[0] *= 1e4
    net.Tanh(net.Conv("x", weight, net.weight(16), out="conv"), out="y")
    report = compare(net.model(), anonymous(quantize_dynamic(net.model(), weight_type=QuantType.QUInt8)), IMAGES)
    assert {weight["tensor"]: weight["total"]["sqnr_db"] for weight in report["weights"]}["conv.2"] == "inf"


def test_two_spellings_of_norm_and_gelu():
    report = compare(encoder(), anonymous(encoder(decomposed=False)), TOKENS)
    assert min(scores(report).values()) > 80
    assert {"normed", "hidden", "wide", "active"} <= scores(report).keys()
    assert all(
        "its error counts in" in reason for tensor, reason in reasons(report).items() if tensor.startswith("erf")
    )


def test_copies_of_one_layer_are_told_apart_by_their_readers():
    net = Net(x=[1, 3, 8, 8])
    weight = net.weight(8, 3, 3, 3)
    branches = [activation(net.Conv("x", weight)) for activation in (net.Relu, net.Sigmoid, net.Tanh, net.Relu)]
    net.Concat(*branches, axis=1, out="y")
    assert min(scores(compare(net.model(), anonymous(quantize(net.model(), IMAGES)), IMAGES), "own").values()) > 30


def test_fp16():
    model = encoder(decomposed=False)
    report = compare(model, anonymous(convert_float_to_float16(copy_of(model))), TOKENS)
    assert report["unmatched"] == []
    # Rounding to 11 bits alone gives about 73 dB.
    assert 55 < scores(report, "own")["wide_product"] < 76


@pytest.mark.parametrize(
    ("model", "rescaled", "data", "undone"),
    [
        (chain(), chain(factors(8, 8, 8)), IMAGES, {"first", "second_act", "third", "flat"}),
        (chain(), chain([np.full(8, 2, np.float32)] * 3), IMAGES, {"first", "flat"}),
        (encoder(), encoder(smoothing=factors(32, 32, 64)), TOKENS, {"normed", "value", "merged"}),
        (encoder(False), encoder(False, factors(32, 32, 64)), TOKENS, {"normed", "value", "merged"}),
    ],
)
def test_rescaled_channels_are_undone(model, rescaled, data, undone):
    report = compare(model, anonymous(rescaled), data)
    assert min(scores(report).values()) > 80
    assert min(scores(report, "own").values()) > 80
    assert min(float(weight["total"]["sqnr_db"]) for weight in report["weights"]) > 80
    assert undone <= {layer["tensor"] for layer in report["layers"] if layer["rescaled"]}

    report = compare(model, anonymous(quantize(rescaled, data, per_channel=True)), data)
    assert min(scores(report, "own").values()) > 20
    assert not any("not comparable" in reason for reason in reasons(report).values())


def test_an_absorbed_bias_makes_a_layer_not_comparable():
    report = compare(chain(), chain(factors(8, 8, 8), absorbed=2.0), IMAGES)
    assert min(scores(report).values()) > 80
    assert reasons(report)["first_act"].startswith("not comparable")


def test_permuted_channels_are_not_comparable():
    permuted = chain()
    for tensor in permuted.graph.initializer:
        if axis := {"first.1": [0], "first.2": [0], "second.1": [0], "second.2": [0], "third.1": [1]}.get(tensor.name):
            tensor.CopyFrom(numpy_helper.from_array(np.flip(numpy_helper.to_array(tensor), axis), tensor.name))
    report = compare(chain(), permuted, IMAGES)
    assert min(scores(report).values()) > 80
    assert min(float(weight["total"]["sqnr_db"]) for weight in report["weights"]) > 80
    assert reasons(report)["second"].startswith("not comparable")


@pytest.mark.parametrize("factor", [factors(8)[0], np.full(8, 2, np.float32)])
def test_a_factor_that_is_never_undone_stays_a_fault(factor):
    ones = np.ones(8, np.float32)
    report = compare(chain(), chain([factor, ones, ones], undone=False), IMAGES)
    assert [tensor for tensor, value in scores(report, "own").items() if value < 80] == ["first"]


@pytest.mark.parametrize("fault", ["Tanh", "Identity"])
def test_a_wrongly_converted_operator_gets_the_blame(fault):
    broken = cnn()
    next(node for node in broken.graph.node if node.output == ["stem_act"]).op_type = fault
    report = compare(cnn(), anonymous(broken), IMAGES)
    assert [tensor for tensor, value in scores(report, "own").items() if value < 80] == ["stem_act"]


def detector():
    net = Net(x=[1, 3, 8, 8])
    features = net.Relu(net.Conv("x", net.weight(8, 3, 3, 3), net.weight(8)))
    boxes = net.Transpose(
        net.Reshape(net.Conv(features, net.weight(4, 8, 1, 1)), ints(1, 4, 36)), perm=[0, 2, 1], out="boxes"
    )
    classes = net.Sigmoid(net.Reshape(net.Conv(features, net.weight(2, 8, 1, 1)), ints(1, 2, 36)), out="scores")
    picked = net.NonMaxSuppression(boxes, classes, ints(30), 0.3, 0.55, out="picked")
    net.Gather(boxes, net.Gather(picked, np.int64(2), axis=1), axis=1, out="kept")
    net.ArgMax(classes, axis=1, out="label")
    return net.model("kept", "label")


def test_discrete_outputs_are_judged_by_the_floats_before_them():
    model = detector()
    quantized = quantize(model, IMAGES, op_types_to_quantize=["Conv", "Relu"])
    report = compare(model, quantized, IMAGES, "--fail-under", 20)
    kept, label = report["outputs"]
    assert [other["tensor"] for other in kept["stand_ins"]] == ["boxes", "scores"]
    assert kept["worst_sqnr_db"] == pytest.approx(-20 * np.log10(1 - kept["total"]["agreement"]))
    assert 0.7 < kept["total"]["agreement"] < 1
    labels = [reference(side, rows(IMAGES), ["label"])["label"] for side in (model, quantized)]
    assert label["total"]["agreement"] == pytest.approx(np.mean(np.equal(*labels)), abs=0.005)
    compare(model, quantized, IMAGES, "--fail-under", 60, status=1)


@pytest.mark.parametrize("rename", [copy_of, anonymous])
def test_hundreds_of_siblings_are_told_apart(rename):
    net = Net(x=[1, 16])
    net.Sum(*(net.Tanh(net.MatMul("x", net.weight(16, 16))) for _ in range(300)))
    found = scores(compare(net.model(), rename(net.model()), {"x": normal(2, 16)}))
    assert len(found) == 602 and set(found.values()) == {np.inf}


def test_hundreds_of_siblings_with_like_constants_are_told_apart():
    net = Net(x=[1, 16])
    net.Sum(*(net.Tanh(net.Mul("x", 1 + normal(16, seed=seed) / 10)) for seed in range(300)))
    found = scores(compare(net.model(), anonymous(net.model()), {"x": normal(2, 16)}))
    assert len(found) == 602 and set(found.values()) == {np.inf}


def test_a_gap_in_every_block_is_jumped():
    def blocks(decomposed):
        net, x = Net(x=[1, 16]), "x"
        for _ in range(300):
            x = net.Add(net.MatMul(x, net.weight(16, 16, size=0.01)), x)
            x = net.Div(x, net.Add(net.Abs(x), 1.0)) if decomposed else net.Softsign(x)
        return net.model()

    found = scores(compare(blocks(True), anonymous(blocks(False)), {"x": normal(2, 16)}))
    assert len(found) == 901 and min(found.values()) > 100


@pytest.mark.parametrize(("name", "expected"), [("integer-bias", 43.3), ("shape-reader", 45.6)])
def test_a_layer_is_paired_after_its_scale_and_bias(name, expected):
    case = REGRESSIONS / name
    report = compare(case / "fp32.onnx", case / "int8.onnx", case / "x.npy")
    assert scores(report)["conv"] == pytest.approx(expected, abs=0.05)


def test_a_weight_that_only_a_branch_reads_is_listed():
    def branch(weight, name):
        inner = Net()
        inner.MatMul("hidden", weight, out=name)
        return inner.graph(name)

    net, data = Net(x=[1, 16]), {"x": normal(8, 16)}
    net.Relu(net.MatMul("x", net.weight(16, 16)), out="hidden")
    net.initializers += [numpy_helper.from_array(net.weight(16, 8), name) for name in ("left", "right")]
    is_large = net.Greater(net.ReduceSum("hidden", keepdims=0), 3.0)
    net.Tanh(net.If(is_large, then_branch=branch("left", "a"), else_branch=branch("right", "b")), out="y")
    report = compare(net.model(), quantize(net.model(), data), data)
    listed = {weight["tensor"]: float(weight["total"]["sqnr_db"]) for weight in report["weights"]}
    assert listed["left"] == listed["right"] == np.inf and not {"left", "right"} & set(reasons(report))
