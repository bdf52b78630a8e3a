"""What ONNX's conformance cases leave out, against onnxruntime."""

import itertools

import numpy as np
import onnx
import pytest
from nets import IMAGES, TOKENS, Net, cnn, encoder, ints, normal, single
from onnx import TensorProto, helper
from tools import (
    REGRESSIONS,
    assert_agrees,
    compare,
    output_sqnr,
    quantize,
    quantized,
    reference,
    rows,
    run,
    scores,
)

CONTRIB = {"domain": "com.microsoft"}


@pytest.mark.parametrize(("model", "data"), [(cnn(True), IMAGES), (encoder(), TOKENS), (encoder(False), TOKENS)])
def test_every_float_tensor_of_a_network(model, data):
    assert_agrees(model, rows(data)[0])


@pytest.mark.parametrize("seed", range(24))
def test_random_windows(seed):
    random = np.random.default_rng(seed)
    rank, group = seed % 3 + 1, int(random.choice([1, 2, 6]))

    def pick(low, high, count=rank):
        return random.integers(low, high + 1, count).tolist()

    shape, kernel = [2, 6, *pick(7, 20 if rank < 3 else 9)], pick(1, 4)
    window = {"strides": pick(1, 3), "dilations": pick(1, 2), "pads": [int(random.integers(k)) for k in kernel * 2]}
    net = Net(x=shape, computed=[6, 6 // group, *kernel], codes=(np.uint8, shape))
    net.Conv("x", net.weight(12, 6 // group, *kernel), net.weight(12), group=group, **window)
    net.Conv("x", "computed", group=group, strides=window["strides"], auto_pad=["SAME_UPPER", "SAME_LOWER"][seed % 2])
    net.ConvTranspose("x", net.weight(6, 2, *kernel), net.weight(2 * group), group=group, **window)
    net.MaxPool("x", kernel_shape=kernel, ceil_mode=seed % 2, **window)
    net.AveragePool("x", kernel_shape=kernel, count_include_pad=seed // 2 % 2, **window)
    weights = random.integers(0, 256, [6, 6 // group, *kernel], np.uint8)
    net.ConvInteger("codes", weights, np.uint8(7), np.uint8(130), group=group, **window)
    feed = {
        "x": normal(*shape),
        "computed": normal(6, 6 // group, *kernel),
        "codes": random.integers(0, 256, shape, np.uint8),
    }
    assert_agrees(net.model(), feed)


def test_resize_modes():
    net = Net(x=[1, 2, 6, 9])
    modes = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    for mode, coordinates in itertools.product(["nearest", "linear", "cubic"], modes):
        options = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
        net.Resize("x", "", np.float32([1, 1, 2, 3]), **options)
        net.Resize("x", "", "", ints(1, 2, 4, 13), **options)
    assert_agrees(net.model(), {"x": normal(1, 2, 6, 9)})


@pytest.mark.parametrize(
    "model",
    [
        single("Softmax", shape=[2, 4, 6], opset=11),
        single("LogSoftmax", shape=[2, 4, 6], opset=11, axis=0),
        single("LpNormalization", shape=[2, 4, 6], axis=1, p=1),
        single("LpNormalization", shape=[2, 4, 6]),
        single("GlobalLpPool", shape=[2, 4, 6], p=3),
        single("Celu", shape=[2, 4, 6], alpha=0.5),
        single("Shrink", shape=[2, 4, 6], bias=0.2),
        single("PRelu", normal(4, 1), shape=[2, 4, 6]),
        single("Pad", ints(0, 1, -2, 0, -1, 3), shape=[2, 4, 6], mode="reflect"),
        single("ReduceMean", shape=[2, 4, 6], opset=11, axes=[0, 2]),
        single("Einsum", normal(2, 4, 5), normal(5), shape=[2, 4, 6], equation="bik,bij,j->kb"),
        single("MatMul", normal(3, 1, 6, 5), shape=[2, 4, 6]),
        single("MatMul", normal(6), shape=[2, 4, 6]),
        single("FastGelu", normal(6), shape=[2, 4, 6], **CONTRIB),
        single("QuickGelu", shape=[2, 4, 6], **CONTRIB),
        single(
            "DynamicQuantizeMatMul",
            np.int8(normal(6, 5) * 20),
            np.abs(normal(5)),
            "",
            normal(5),
            shape=[2, 4, 6],
            **CONTRIB,
        ),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_single_operators(model):
    assert_agrees(model, {"x": normal(2, 4, 6)})


@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed")])
def test_matmul_n_bits(bits, zeros):
    random = np.random.default_rng(0)
    # 40 values make two blocks of 16 and one of 8.
    weights = random.integers(0, 256, (5, 3, 2 * bits), np.uint8)
    zeros = {None: "", "packed": random.integers(0, 256, (5, -(-3 * bits // 8)), np.uint8), "float": normal(5, 3) + 8}[
        zeros
    ]
    model = single(
        "MatMulNBits",
        weights,
        normal(5, 3),
        zeros,
        "",
        normal(5),
        shape=[2, 40],
        K=40,
        N=5,
        bits=bits,
        block_size=16,
        **CONTRIB,
    )
    assert_agrees(model, {"x": normal(2, 40)})


def test_int8_matmul_saturates():
    grid = [0.01, np.int8(3)]
    model = single(
        "QLinearMatMul", *grid, np.int8(normal(9, 5) * 15), *grid, 0.001, np.int8(-9), shape=(np.int8, [4, 9])
    )
    feed = {"x": np.int8(normal(4, 9, seed=5) * 40)}
    assert {-128, 127} <= set(reference(model, [feed], ["y"])["y"][0].flat)
    assert_agrees(model, feed, steps=0)


def test_fp16_is_rounded_after_every_operator():
    net = Net(x=(np.float16, [1, 64]))
    net.Div(net.Add(net.Mul("x", "x", out="square"), np.float16(1), out="sum"), "x", out="y")
    x = (normal(1, 64) * 200).astype(np.float16)
    [found] = run(net.model(), {"x": x}, "--all-tensors")
    with np.errstate(over="ignore"):
        assert np.isinf(x * x).any()
        np.testing.assert_array_equal(found["y"], (x * x + np.float16(1)) / x)


def test_run_writes_codes_as_real_values():
    quantized = quantize(cnn(), IMAGES)
    found = run(quantized, IMAGES, "--all-tensors", "--samples", 1)[0]
    expected = reference(quantized, rows(IMAGES)[:1], ["x_DequantizeLinear_Output"])
    np.testing.assert_array_equal(found["x_QuantizeLinear_Output"], *expected["x_DequantizeLinear_Output"])


def control_flow(weight):
    def subgraph(net, *outputs):
        graph = net.graph(*outputs)
        for value in graph.output:
            value.CopyFrom(
                helper.make_tensor_value_info(value.name, TensorProto.BOOL if value.name == "again" else 1, None)
            )
        return graph

    then, otherwise = Net(), Net()
    then.MatMul("state", weight, out="product")
    otherwise.Add("state", "bent", out="shifted")
    body = Net(step=(np.int64, []), going=(np.bool_, []), state=[1, 4])
    body.Identity("going", out="again")
    chosen = body.If(body.Less("step", np.int64(2)), then_branch=subgraph(then), else_branch=subgraph(otherwise))
    body.Identity(body.Tanh(chosen, out="next"), out="each")
    net = Net(x=[1, 4])
    net.Tanh("x", out="bent")
    net.Loop(np.int64(4), np.True_, "x", body=subgraph(body, "again", "next", "each"), out=["last", "all"])
    return net.model()


def test_if_inside_loop_reads_outer_values():
    model = control_flow(normal(4, 4))
    assert_agrees(model, {"x": normal(1, 4)})
    own = scores(compare(model, control_flow(normal(4, 4).round(1)), {"x": normal(3, 4)}), "own")
    wrong = [name for name, sqnr_db in own.items() if sqnr_db < np.inf]
    assert {"bent", "last", "all"} <= set(own) and wrong and all(name.startswith("product") for name in wrong)


@pytest.mark.parametrize("name", sorted(path.stem for path in (REGRESSIONS / "operators").glob("*.onnx")))
def test_attributes_whose_meaning_is_easy_to_miss(name):
    case = REGRESSIONS / "operators"
    assert_agrees(onnx.load(case / f"{name}.onnx"), dict(np.load(case / f"{name}.npz")))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": 0.5}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("Crop", {"border": [1, 2, 1, 0]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Upsample", {"scales": [1.0, 1.0, 2.0, 3.0], "mode": "linear"}),
    ],
)
def test_opset_8(op, attributes):
    net = Net(8, x=[1, 3, 5, 6])
    getattr(net, op)(net.Conv("x", net.weight(3, 3, 1, 1)), out="y", **attributes)
    data = {"x": normal(1, 3, 5, 6)}
    assert_agrees(net.model(), data)
    if op in ("ImageScaler", "Upsample"):
        model = net.model()
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * 4))
        assert output_sqnr(model, quantized(model, data)[0], data) > 30


def test_pooling_with_indices_and_unpooling():
    net, window = Net(x=[2, 3, 6, 8]), {"kernel_shape": [2, 2], "strides": [2, 2]}
    net.MaxUnpool(*net.MaxPool("x", out=["peaks", "places"], **window), **window)
    assert_agrees(net.model(), {"x": normal(2, 3, 6, 8)})
