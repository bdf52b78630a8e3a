"""Schemes, placement, calibration, and the defaults that keep a result right."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from nets import IMAGES, TOKENS, Net, cnn, encoder, ints, normal, single
from qdq import Qdq
from tools import ROOT, changes, output_sqnr, outputs, quantize, quantize_refusal, quantized, session

SCHEMES = ["8a8w", "16a8w", "16a16w", "16a4w", "fp16", "int8", "w8", "w4"]
MANY_IMAGES = {"x": normal(64, 3, 8, 8)}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("options", [[], ["--per-tensor"], ["--placement=inputs"], ["--placement=every-tensor"]])
@pytest.mark.parametrize(("model", "data"), [(cnn(True), MANY_IMAGES), (encoder(), TOKENS)], ids=["cnn", "encoder"])
def test_onnxruntime_gets_the_reported_sqnr(model, data, scheme, options):
    result, report = quantized(model, data, "--scheme", scheme, *options)
    measured = output_sqnr(model, result, data)
    assert report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(measured, abs=1)
    assert measured > (8 if "4" in scheme else 55 if scheme in ("fp16", "16a16w") else 24)
    assert min(float(weight["total"]["sqnr_db"]) for weight in report["weights"]) > (10 if "4" in scheme else 30)
    session(result, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL)


WEIGHT = np.array([[0.5, -2.0, 0.1], [-1.0, 0.25, 0.3]], np.float32)
SPREAD = {"x": np.array([[-1, 0.5], [2, 3]], np.float32)}


@pytest.mark.parametrize(
    ("scheme", "activation", "steps", "zero", "weight", "top", "opset"),
    [
        ("8a8w", "uint8", 255, 64, "int8", 127, 13),
        ("16a8w", "uint16", 65535, 16384, "int8", 127, 21),
        ("16a16w", "uint16", 65535, 16384, "int16", 32767, 21),
        ("16a4w", "uint16", 65535, 16384, "int4", 7, 21),
        ("int8", "int8", 127 * 4 / 3, 0, "int8", 127, 13),
    ],
)
def test_grids_are_those_of_the_recipes(scheme, activation, steps, zero, weight, top, opset):
    bias = np.array([0.01, -0.02, 0.03], np.float32)
    result, _ = quantized(
        single("Gemm", WEIGHT, bias, shape=(1, 2), opset=11), SPREAD, "--scheme", scheme, "--rounding=nearest"
    )
    x, w, b = (Qdq(result).input("y", slot) for slot in range(3))
    assert (x.dtype, x.zero, w.dtype, b.dtype) == (activation, zero, weight, "int32")
    assert result.opset_import[0].version == opset
    assert x.scale == pytest.approx(4 / steps)
    assert w.scale == pytest.approx(np.array([1, 2, 0.3]) / top)
    assert w.attributes["axis"] % 2 == 1 and not w.zero.astype(int).any()
    assert np.array_equal(w.codes, np.round(WEIGHT / w.scale))
    assert np.array_equal(b.scale, x.scale * w.scale)
    assert np.array_equal(b.codes, np.round(bias.astype(float) / b.scale))


def test_per_tensor_weights_need_no_newer_opset():
    model = single("MatMul", WEIGHT, shape=(1, 2), opset=11)
    result, _ = quantized(model, SPREAD, "--per-tensor")
    assert (Qdq(result).input("y", 1).scale, result.opset_import[0].version) == (pytest.approx(2 / 127), 11)
    weight = Qdq(quantized(model, SPREAD, "--per-tensor", "--scheme=16a8w")[0]).input("y", 1)
    assert (weight.dtype, weight.zero, weight.scale) == ("uint8", 128, pytest.approx(2 / 127.5))


def test_weights_alone_need_no_data():
    weight = normal(40, 3)
    graph = Qdq(quantized(single("MatMul", weight, shape=(1, 40)), None, "--scheme=w4", "--block-size=16")[0])
    grid = graph.input("y", 1)
    assert (grid.dtype, grid.attributes, graph.of("QuantizeLinear")) == ("int4", {"axis": -2, "block_size": 16}, [])
    largest = [max(column, key=abs) for start in (0, 16, 32) for column in weight[start : start + 16].T]
    assert np.allclose(grid.scale.ravel(), np.array(largest) / -8)
    assert "without data" in quantize_refusal(cnn(), None)


def test_transposed_and_leading_weights_are_per_output_channel():
    net = Net(x=[1, 4, 3, 3])
    up = net.ConvTranspose("x", net.weight(4, 3, 2, 2), net.weight(6), group=2, out="up")
    net.MatMul(net.weight(5, 4), up, out="y")
    data = {"x": normal(8, 4, 3, 3)}
    result, _ = quantized(net.model(), data)
    x, weight, bias = (Qdq(result).input("up", slot) for slot in range(3))
    assert (weight.attributes, Qdq(result).input("y").attributes) == ({"axis": 1}, {"axis": 0})
    assert np.array_equal(bias.scale, np.tile(weight.scale * x.scale, 2))
    assert output_sqnr(net.model(), result, data) > 30


def test_fixed_and_shared_grids():
    net = Net(x=[1, 4])
    moved = net.Transpose(net.Reshape(net.Sigmoid("x", out="gate"), ints(2, 2)), out="moved")
    net.MatMul(moved, net.Tanh(moved, out="bent"), out="y")
    graph = Qdq(quantized(net.model(), {"x": normal(4, 4)}, "--scheme=16a8w")[0])
    for tensor, expected in {"gate": (2**-16, 0), "moved": (2**-16, 0), "bent": (2**-15, 2**15)}.items():
        assert (graph.result(tensor).scale, graph.result(tensor).zero) == expected
    assert graph.types("y") == ["uint16", "int16"]


def test_a_cnn_has_quantizers_on_every_tensor_outside_units():
    result, report = quantized(cnn(), IMAGES)
    graph = Qdq(result)
    assert report["quantization"]["placement"] == "every-tensor"
    bare = {node.output[0] for node in cnn().graph.node if graph.result(node.output[0]) is None}
    assert bare == {"stem", "left", "right", "residual", "excite"}
    assert graph.result("gated")[:3] == graph.result("both")[:3]
    graph = Qdq(quantized(cnn(), IMAGES, "--fuse=clamps")[0])
    assert [graph.result(name) is None for name in ("stem", "left", "right", "excite")] == [True, True, False, False]


@pytest.mark.parametrize("decomposed", [True, False])
def test_attention_has_quantizers_on_the_inputs_of_matmul_alone(decomposed):
    result, report = quantized(encoder(decomposed), TOKENS)
    graph = Qdq(result)
    assert report["quantization"]["placement"] == "inputs"
    assert all(graph.grid(name).dtype in ("uint8", "int8") for node in graph.of("MatMul") for name in node.input)
    rounded = {node.output[0] for node in graph.of("DequantizeLinear")} - {"embedded"}
    assert {node.op_type for node in graph.nodes if rounded & set(node.input)} == {"MatMul"}
    assert graph.constants[graph.node("embedded").input[0]].dtype == np.int8
    graph = Qdq(quantized(encoder(decomposed), TOKENS, "--float-embeddings")[0])
    assert graph.constants[graph.node("embedded").input[0]].dtype == np.float32


def calibrated(samples, *options):
    net = Net(x=[1, "length"])
    net.Neg("x", out="y")
    for index, sample in enumerate(samples):
        np.save(f"{index}.npy", np.asarray(sample, np.float32)[None])
    return Qdq(quantized(net.model(), ".", *options)[0]).input("y")


def test_min_max_and_moving_average():
    samples = [[1, 2], [-100, 4, 4], [1, 10]]
    assert calibrated(samples).scale == pytest.approx(110 / 255)
    low, high = (1 - 1.01) * 0.99 + 0.01, 2.02 * 0.99 + 0.1
    grid = calibrated(samples, "--calibration=moving-average", "--scheme=16a8w")
    assert grid.scale == pytest.approx((high - min(low, 0)) / 65535)


HEAVY_TAILED = np.random.default_rng(0).laplace(0.5, 1, (8, 50_000))


def test_percentile_is_numpys():
    grid = calibrated(HEAVY_TAILED, "--percentile=99.9", "--scheme=16a8w")
    assert grid.range() == pytest.approx(np.percentile(HEAVY_TAILED, [0.1, 99.9]), rel=0.003)


@pytest.mark.parametrize("scheme", ["8a8w", "int8"])
def test_least_squared_error_is_as_good_as_a_search(scheme):
    def error(low, high, steps):
        step = (high - low) / steps
        return np.mean((np.clip(np.round(HEAVY_TAILED / step) * step, low, high) - HEAVY_TAILED) ** 2)

    low, high, shares = HEAVY_TAILED.min(), HEAVY_TAILED.max(), np.linspace(0.5, 1, 11)
    ranges = (
        [(low * a, high * b) for a in shares for b in shares]
        if scheme == "8a8w"
        else [(-high * a, high * a) for a in shares]
    )
    found = error(*calibrated(HEAVY_TAILED, "--calibration=mse", "--scheme", scheme).range(), 255)
    assert found < 1.02 * min(error(*bounds, 255) for bounds in ranges) < error(*ranges[-1], 255)


@pytest.mark.parametrize("method", ["min-max", "moving-average", "percentile", "mse"])
def test_threads_do_not_change_the_file(method):
    first, second = (quantized(cnn(), MANY_IMAGES, "--calibration", method, "--threads", count) for count in (1, 4))
    assert first == second


def test_scores_can_come_from_other_samples():
    calibration, rest = {"x": MANY_IMAGES["x"][:4]}, {"x": MANY_IMAGES["x"][4:]}
    np.savez("rest.npz", **rest)
    model, report = quantized(cnn(), calibration, "--test-data", "rest.npz")
    divided, divided_report = quantized(cnn(), MANY_IMAGES, "--calibration-samples", 4)
    assert (divided, divided_report["outputs"]) == (model, report["outputs"])
    assert (report["samples"], report["quantization"]["held_out"], divided_report["quantization"]["held_out"]) == (
        60,
        True,
        True,
    )
    assert not quantized(cnn(), calibration, "--calibration-samples", 4)[1]["quantization"]["held_out"]


@pytest.mark.parametrize("options", [[], ["--scheme=16a16w"], ["--scheme=16a8w", "--per-tensor"]])
def test_a_bias_never_overflows(options):
    weight = normal(4, 3, 1, 1) * np.array([1e-8, 1, 1, 1], np.float32)[:, None, None, None]
    model = single("Conv", weight * 1e-3, np.array([500, 0, 1, -1], np.float32), shape=(1, 3, 8, 8))
    result, report = quantized(model, IMAGES, *options)
    x, w, bias = (Qdq(result).input("y", slot) for slot in range(3))
    assert np.abs(bias.codes).max() <= 2**30 + 2**8 and np.array_equal(bias.scale, x.scale * w.scale)
    assert output_sqnr(model, result, IMAGES) > 45
    assert any("bias fits" in what for what in changes(report))


def attention(style, constant, opset=21):
    net = Net(opset, x=[1, 8, 16], mask=[1, 1, 8])
    query, key = net.MatMul("x", net.weight(16, 16)), net.MatMul("x", net.weight(16, 16))
    scores = net.Mul(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])), 0.25)
    keep = net.Cast("mask", to=9)
    masked = {
        "product": lambda: net.Add(scores, net.Mul(net.Sub(1.0, "mask"), constant)),
        "subtracted": lambda: net.Sub(scores, net.Mul(net.Sub(1.0, "mask"), -constant)),
        "chosen": lambda: net.Where(keep, scores, constant),
        "added": lambda: net.Add(scores, net.Where(keep, 0.0, constant)),
        "input": lambda: net.Add(scores, "mask"),
    }[style]()
    net.MatMul(net.Softmax(masked, axis=-1), "x", out="y")
    return net.model()


MASKS = [(style, constant) for style in ("product", "subtracted", "chosen", "input") for constant in (-1e4, -3.4e38)]


@pytest.mark.parametrize(("style", "constant"), [*MASKS, ("added", -np.inf)])
@pytest.mark.parametrize("padded", [True, False], ids=["padded", "calibrated without padding"])
@pytest.mark.parametrize("scheme", ["8a8w", "fp16"])
def test_a_mask_never_sets_a_range(style, constant, padded, scheme):
    def data(mask):
        mask = mask[:, None].astype(np.float32)
        return {
            "x": normal(6, 8, 16),
            "mask": np.where(mask, 0, constant).astype(np.float32) if style == "input" else mask,
        }

    model, seen = attention(style, constant), TOKENS["mask"] if padded else np.ones((6, 8))
    result, _ = quantized(model, data(seen), "--placement=every-tensor", "--scheme", scheme)
    graph = Qdq(result)
    assert all(graph.grid(node.output[0]).scale.max() < 1 for node in graph.of("DequantizeLinear"))
    assert output_sqnr(model, result, data(TOKENS["mask"])) > 24


def test_an_output_that_joins_boxes_and_scores_keeps_both():
    net = Net(x=[1, 4, 8])
    boxes, scores = net.Mul(net.Sigmoid("x"), 640.0), net.Sigmoid(net.Neg("x"))
    net.Transpose(net.Concat(boxes, scores, axis=1), perm=[0, 2, 1], out="y")
    data = {"x": normal(8, 4, 8)}
    expected, found = (outputs(model, data)[..., 4:] for model in (net.model(), quantized(net.model(), data)[0]))
    assert np.abs(expected - found).max() < 0.01


def test_sizes_and_positions_stay_exact():
    net = Net(x=[1, 1, "height", 5])
    sizes = net.Cast(net.Mul(net.Cast(net.Shape("x"), to=1), np.array([1, 1, 3, 1], np.float32)), to=7)
    net.Resize("x", "", "", sizes, out="y")
    for scheme in ("8a8w", "fp16"):
        result, _ = quantized(net.model(), {"x": normal(2, 1, 4, 5)}, "--scheme", scheme)
        assert outputs(result, {"x": normal(1, 1, 2049, 5)}).shape == (1, 1, 1, 6147, 5)


def test_fp16_leaves_what_would_overflow_in_float32():
    net = Net(x=[1, 16])
    net.MatMul(net.Sqrt(net.Mul("x", "x", out="square")), net.weight(16, 4), out="y")
    data = {"x": normal(4, 16) * 400}
    result, report = quantized(net.model(), data, "--scheme=fp16")
    assert "square" in changes(report)["Left in float, as it goes past the range of fp16"]
    assert report["outputs"][0]["total"]["sqnr_db"] > 60
    assert [tensor.data_type for tensor in result.graph.initializer] == [onnx.TensorProto.FLOAT16]


@pytest.mark.parametrize(
    ("scheme", "op", "attributes"),
    [("8a8w", "AveragePool", {"kernel_shape": [2, 2], "dilations": [1, 1]}), ("fp16", "Celu", {})],
)
def test_forms_that_onnxruntime_would_reject_are_avoided(scheme, op, attributes):
    net = Net(x=[1, 3, 8, 8])
    getattr(net, op)(net.Sin("x"), **attributes)
    assert session(quantized(net.model(), IMAGES, "--scheme", scheme)[0], ort.GraphOptimizationLevel.ORT_ENABLE_ALL)


def test_what_cannot_be_quantized_is_refused():
    assert "float.onnx: it is already quantized" in quantize_refusal(quantize(cnn(), IMAGES), IMAGES)
    half = single("MatMul", WEIGHT.astype(np.float16), shape=(np.float16, [1, 2]))
    assert "it computes in float16" in quantize_refusal(half, SPREAD)
    broken = {"x": np.where(IMAGES["x"] > 3, np.nan, IMAGES["x"]).astype(np.float32)}
    assert "NaN" in quantize_refusal(cnn(), broken)


def peak_memory(*arguments):
    """A process of its own starts the command, since a child's peak includes its parent's at the fork."""
    script = "import resource, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL)"
    script += "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", script, ROOT / "target/release/quantscope", *arguments]
    return int(subprocess.run(command, check=True, capture_output=True).stdout)


@pytest.mark.parametrize(("save", "method"), [(np.savez, "min-max"), (np.savez_compressed, "mse")])
def test_memory_does_not_grow_with_the_samples(save, method):
    net = Net(x=[1, 3, 96, 96])
    net.Flatten(net.GlobalAveragePool(net.Relu(net.Conv("x", net.weight(64, 3, 1, 1)))))
    onnx.save(net.model(), "model.onnx")
    peaks = []
    for count in (32, 320):
        save("data.npz", x=np.round(normal(count, 3, 96, 96)))
        options = ["--data=data.npz", "-o", "out.onnx", "--threads=1", f"--calibration={method}"]
        peaks.append(peak_memory("quantize", "model.onnx", *options))
    # The further samples take 31,000 KiB, and the allocator's pages move a peak by a few thousand.
    assert peaks[1] < peaks[0] + 10_000
