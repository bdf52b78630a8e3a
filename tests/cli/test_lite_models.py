"""Whole TFLite and Circle models, against LiteRT, TICO and TensorFlow's QuantizationDebugger."""

import csv
import json
import shutil
from pathlib import Path

import h5py
import lite
import numpy as np
import pytest
from lite import Lite, case, pair
from nets import Net, normal
from PIL import Image
from tools import compare, quantscope, reasons, refusal, run, saved, scores, sqnr

INT8 = [f"tflite/{name}" for name in ["cnn_int8", "transformer_int8", "resnet8", "vww", "kws", "ad01"]]
CIRCLE = [f"circle/{name}" for name in ["tico_cnn_u8", "tico_mlp_i16", "tico_mlp_w4", "resnet8_u8"]]
ALL = [*INT8, "tflite/cnn_16x8", *CIRCLE]
CNN = "tflite/cnn_int8"


def tensors(name, side, *options):
    """For the first sample: each tensor's description, the reference's value and ours."""
    model, expected = pair(name)[side == "quant"], np.load(case(name) / f"{side}_tensors.npz")
    ours = run(model, case(name) / "inputs.h5", "--all-tensors", "--samples=1", *options)[0]
    listed = json.loads((case(name) / "tensors.json").read_text())[side]
    return [(entry, expected[entry["key"]], ours[entry["name"]]) for entry in listed]


def steps_off(name, *options):
    found = {}
    for entry, expected, ours in tensors(name, "quant", *options):
        if expected.dtype in (np.int8, np.int16):
            scale, zero = np.squeeze(entry["scale"]), np.squeeze(entry["zero_point"])
            ours = ours if ours.dtype == expected.dtype else np.round(ours / scale) + zero
            found[entry["name"]] = np.abs(ours.astype(int) - expected).max()
    return found


def report_of(name, *options):
    return compare(*pair(name), case(name) / "inputs.h5", *options)


@pytest.mark.parametrize("name", ALL)
def test_float_tensors(name):
    assert min(sqnr(expected, ours) for _, expected, ours in tensors(name, "fp32")) > 80


@pytest.mark.parametrize("name", INT8)
def test_int8_tensors_equal_the_reference_kernels(name):
    assert set(steps_off(name).values()) == {0}


def test_16x8_is_exact_up_to_its_first_table():
    found = list(steps_off("tflite/cnn_16x8").values())
    assert found[:9] == [0] * 9 and max(found) <= 20
    assert "simulated in floats for LOGISTIC, SOFTMAX, TANH" in report_of("tflite/cnn_16x8")["arithmetic"]


def test_the_arithmetic_can_be_switched():
    assert 0 < max(steps_off("tflite/transformer_int8", "--arithmetic=float").values()) < 30
    assert report_of(CNN, "--arithmetic=float")["arithmetic"].startswith("simulated")
    assert report_of("circle/tico_cnn_u8")["arithmetic"].startswith("simulated")
    assert report_of("circle/tico_cnn_u8", "--arithmetic=integer")["arithmetic"].startswith("integer")


@pytest.mark.parametrize("name", CIRCLE)
def test_each_circle_layer_is_within_a_step_of_ticos(name):
    for entry, expected, _ in tensors(name, "quant"):
        if entry["op"] == "INPUT":
            values = {entry["name"]: expected}
            continue
        # The one operator, on TICO's own input to it.
        model = lite.load(pair(name)[1])
        graph, index = model.subgraphs[0], int(entry["key"][1:])
        graph.operators = [operator for operator in graph.operators if index in operator.outputs]
        names = {slot: graph.tensors[slot].name.decode() for slot in graph.operators[0].inputs}
        graph.inputs, graph.outputs = [slot for slot in names if names[slot] in values], [index]
        [ours] = run(lite.save(model, "one.circle"), values, "--whole")[0].values()
        theirs = np.round(expected / np.squeeze(entry["scale"])) + np.squeeze(entry["zero_point"])
        assert np.abs(ours - theirs).max() <= 1
        # Each difference is a tie: before rounding, the value lies halfway between the two codes.
        graph.tensors[index].type, graph.tensors[index].quantization = 0, None
        [exact] = run(lite.save(model, "one.circle"), values, "--whole")[0].values()
        exact = exact / np.squeeze(entry["scale"]) + np.squeeze(entry["zero_point"])
        assert np.all(np.abs(exact - (ours + theirs) / 2)[ours != theirs] < np.ptp(theirs) * 2e-6)
        values[entry["name"]] = expected


@pytest.mark.parametrize("name", ALL)
def test_every_layer_and_weight_is_paired_whatever_the_names(name):
    named = report_of(name)
    listed = [entry["name"] for entry in json.loads((case(name) / "tensors.json").read_text())["fp32"]]
    assert [layer["tensor"] for layer in named["layers"]] == listed and named["unmatched"] == []
    assert min(float(weight["total"]["sqnr_db"]) for weight in named["weights"]) > 15
    model = lite.load(pair(name)[1])
    for tensor in model.subgraphs[0].tensors:
        tensor.name = "same"
    nameless = lite.save(model, f"nameless{pair(name)[1].suffix}")
    assert scores(compare(pair(name)[0], nameless, case(name) / "inputs.h5")) == scores(named)


@pytest.mark.parametrize("name", [CNN, "tflite/transformer_int8"])
def test_own_error_is_the_debuggers(name):
    with (case(name) / "debugger.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    layers = [layer for layer in report_of(name)["layers"] if layer["op"] != "Input"]
    assert [layer["op"] for layer in layers] == [row["op_name"] for row in rows]
    for layer, row in zip(layers, rows, strict=True):
        # The debugger ran XNNPACK's kernels, which round these two in another way.
        spread, expected = {"LEAKY_RELU": 1.45, "MEAN": 2.45}.get(layer["op"], 1.105), float(row["mean_squared_error"])
        assert expected / spread - 1e-10 < layer["own"]["mse"] < expected * spread + 1e-10, layer["tensor"]


def test_a_quantized_model_alone_is_compared_with_itself_unrounded():
    quantscope("compare", pair(CNN)[1], "--data", case(CNN) / "inputs.h5", "--json=r.json")
    report = json.loads(Path("r.json").read_text())
    assert report["weights_unseen"] and len(report["layers"]) == 17 and 15 < min(scores(report).values()) < 40


def as_onnx(path):
    """The fixtures' CNN as PyTorch would export it: channels first, with each activation apart."""
    model = lite.load(path)
    graph, net = model.subgraphs[0], Net(x=[1, 1, 8, 8])
    kinds = {code: name for name, code in vars(lite.schema.BuiltinOperator).items()}
    plain = {"ADD": net.Add, "MUL": net.Mul, "TANH": net.Tanh, "LOGISTIC": net.Sigmoid, "SOFTMAX": net.Softmax}
    values = {graph.inputs[0]: "x"}
    for index, tensor in enumerate(graph.tensors):
        if (data := model.buffers[tensor.buffer].data) is not None:
            values[index] = data.view(np.float32).reshape(tensor.shape)
    for operator in graph.operators:
        kind, settings = kinds[model.operatorCodes[operator.opcodeIndex].builtinCode], operator.builtinOptions
        x, *rest = (values[slot] for slot in operator.inputs)
        if "CONV" in kind:
            weight = rest[0].transpose(*((0, 3) if kind == "CONV_2D" else (3, 0)), 1, 2).copy()
            y = net.Conv(x, weight, rest[1], auto_pad="SAME_UPPER", group=1 if kind == "CONV_2D" else 8)
            y = {1: net.Relu, 3: lambda y: net.Clip(y, 0.0, 6.0)}.get(settings.fusedActivationFunction, str)(y)
        elif kind == "MAX_POOL_2D":
            y = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
        elif kind == "LEAKY_RELU":
            y = net.LeakyRelu(x, alpha=settings.alpha)
        elif kind == "CONCATENATION":
            y = net.Concat(x, *rest, axis=1)
        elif kind == "MEAN":
            y = net.Flatten(net.GlobalAveragePool(x))
        else:
            y = net.Gemm(x, *rest, transB=1) if kind == "FULLY_CONNECTED" else plain[kind](x, *rest)
        values[operator.outputs[0]] = y
    return net.model()


def test_onnx_is_compared_with_its_conversion_across_the_layouts():
    images = normal(4, 8, 8, 1) * 0.3 + 0.4
    native = compare(*pair(CNN), {"x": images})
    mixed = compare(as_onnx(pair(CNN)[0]), pair(CNN)[1], {"x": images.transpose(0, 3, 1, 2)})
    for comparison in ["total", "own"]:
        expected, found = (np.minimum(list(scores(report, comparison).values()), 90) for report in (native, mixed))
        assert found == pytest.approx(expected, abs=0.05)
    [expected, found] = ([weight["total"]["sqnr_db"] for weight in report["weights"]] for report in (native, mixed))
    assert found == pytest.approx(expected, abs=0.01)


def test_a_cube_and_a_flatten_in_another_order():
    # No size tells the layouts apart, and the converter has reordered the last weights in place of transposing.
    filters, rows, data = normal(4, 4, 1, 1), normal(3, 4, 4, 4), {"x": normal(3, 4, 4, 4, seed=5)}
    source = Net(x=[1, 4, 4, 4])
    source.Gemm(source.Flatten(source.Tanh(source.Conv("x", filters)), out="flat"), rows.reshape(3, -1), transB=1)
    net, cube = Lite(), [1, 4, 4, 4]
    halved = net.add(
        "DEQUANTIZE", [net.constant(filters.reshape(4, 1, 1, 4).astype(np.float16))], [net.tensor([4, 1, 1, 4])]
    )
    y = net.add("CONV_2D", [net.input(cube), halved], [net.tensor(cube)], lite.options("Conv2D", strideH=1, strideW=1))
    y = net.add("TANH", [y], [net.tensor(cube)])
    net.add("FULLY_CONNECTED", [y, net.constant(rows.transpose(0, 2, 3, 1).reshape(3, -1))], [net.tensor([1, 3])])
    report = compare(source.model(), net.save(), data)
    assert len(report["layers"]) == 4 and min(scores(report).values()) > 55 and "flat" in reasons(report)
    filters, rows = report["weights"]
    assert filters["quantizer"]["dtype"] == "float16" and rows["total"]["sqnr_db"] == "inf"


def test_transposes_between_a_layer_and_what_was_folded_into_it():
    # As tf2onnx leaves them.
    filters, gain, bias = normal(4, 3, 1, 1), normal(4, seed=2), normal(4, seed=3)
    source = Net(x=[1, 3, 6, 6])
    y = source.Add(source.Mul(source.Transpose(source.Conv("x", filters), perm=[0, 2, 3, 1]), gain), bias)
    source.Transpose(source.Tanh(source.Relu(source.Transpose(y, perm=[0, 3, 1, 2]), out="relu")), perm=[0, 2, 3, 1])
    net, shape = Lite(), [1, 6, 6, 4]
    inputs = [net.input([1, 6, 6, 3]), *map(net.constant, [(filters.T * gain).T.reshape(4, 1, 1, 3).copy(), bias])]
    settings = lite.options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=1)
    net.add("TANH", [net.add("CONV_2D", inputs, [net.tensor(shape)], settings)], [net.tensor(shape)])
    report = compare(source.model(), net.save(), {"x": normal(2, 3, 6, 6)}, "--fail-under=110")
    assert "relu" in scores(report) and min(scores(report, "own").values()) > 110


def test_buffers_outside_the_flatbuffer():
    model, tail = lite.load(pair(CNN)[1]), b""
    for buffer in model.buffers:
        if buffer.data is not None:
            buffer.offset, buffer.size, tail, buffer.data = (
                20_000 + len(tail),
                len(buffer.data),
                tail + bytes(buffer.data),
                None,
            )
    whole = Path(lite.save(model, "outside.tflite")).read_bytes().ljust(20_000, b"\0") + tail
    Path("outside.tflite").write_bytes(whole)
    assert scores(compare(pair(CNN)[0], "outside.tflite", case(CNN) / "inputs.h5")) == scores(report_of(CNN))
    Path("outside.tflite").write_bytes(whole[:21_000])
    assert "cut short" in refusal("compare", pair(CNN)[0], "outside.tflite")


def test_an_integer_input_takes_codes_floats_or_images():
    net = Lite()
    net.add("DEQUANTIZE", [net.input([1, 2, 2, 3], "int8", (1 / 255, -128))], [net.tensor([1, 2, 2, 3])])
    pixels = np.uint8([[[0, 50, 100], [150, 200, 255]]] * 2)
    Image.fromarray(pixels).save("image.png")
    for data in ["image.png", {"x": pixels / np.float32(255)}, {"x": (pixels.astype(int) - 128).astype(np.int8)}]:
        np.testing.assert_allclose(run(net.save(), data, "--mean=0", "--std=1")[0]["t1"][0] * 255, pixels, atol=1e-3)


@pytest.mark.parametrize("model", [*pair(CNN), *pair("circle/tico_mlp_w4")])
def test_a_truncated_model_is_named(model):
    whole = model.read_bytes()
    for size in [0, 6, *range(40, len(whole), len(whole) // 12), len(whole) - 20]:
        Path(f"cut{model.suffix}").write_bytes(whole[:size])
        message = refusal("compare", model, f"cut{model.suffix}")
        assert message.startswith(f"error: cut{model.suffix}: ") and "download" in message


def test_mismatches_are_named():
    assert "Give two forms of the same model" in refusal("compare", pair(CNN)[0], pair("circle/tico_mlp_w4")[1])
    assert "/value/0 has 2 inputs, but the model takes" in refusal(
        "compare", *pair(CNN), "--data", case("tflite/transformer_int8") / "inputs.h5"
    )
    net = Lite()
    net.add("SVDF", [net.add("TANH", [net.input([4])], [net.tensor([4])])], [net.tensor([4])])
    assert 'SVDF, at "t2": this operator is not supported' in refusal("compare", net.save(), net.save())
    assert "ONNX" in refusal("quantize", pair(CNN)[0], "-o", "out.onnx")


def test_ones_own_files():
    folder = case("circle/one_vscode")
    assert min(scores(compare(folder / "test_onnx.circle", folder / "test_onnx.circle")).values()) == np.inf
    assert "WHILE" in refusal("compare", folder / "while_000.circle", folder / "while_000.circle")


@pytest.mark.parametrize("variant", ["inputs", "raw", "gzip", "latest", "big_endian"])
def test_hdf5_as_h5py_saves_it(variant):
    folder = case("tflite/h5_variants")
    expected = [np.load(folder / "inputs.npz")[f"s{sample}_i0"] for sample in range(12)]
    net = Net(x=[1, 8, 8, 1])
    net.Identity("x", out="y")
    np.testing.assert_array_equal([sample["y"] for sample in run(net.model(), folder / f"{variant}.h5")], expected)


def test_hdf5_with_masks_and_with_faults():
    net = Net(mask=(np.bool_, [2]), ids=(np.int64, [2]))
    net.Where("mask", "ids", np.int64([7, 7]), out="y")
    model = saved(net.model(), "model")
    with h5py.File("data.h5", "w") as file:
        file["value/0/0"], file["value/0/1"] = [True, False], np.array([3, 4], ">i4")
    assert run(model, "data.h5")[0]["y"].tolist() == [3, 7]
    shutil.copy("data.h5", "gap.h5")
    with h5py.File("gap.h5", "a") as file:
        file.copy("value/0", "value/2")
    with h5py.File("keras.h5", "w") as file:
        file["model_weights/dense"] = [1.0]
    Path("cut.h5").write_bytes(Path("data.h5").read_bytes()[:1500])
    for name, cause in [("gap", "it has no /value/1"), ("keras", "it has no array for input"), ("cut", "cut short")]:
        message = refusal("run", model, f"--data={name}.h5", "--out=out")
        assert message.startswith(f"error: {name}.h5: ") and cause in message


def test_a_damaged_layer_is_scored_though_the_next_ones_average_the_damage_away():
    net, x = Net(x=[1, 4096]), np.linspace(-4, 4, 4096, dtype=np.float32)[None]
    weight = np.full((2, 4096), 1 / 4096, np.float32)
    net.Gemm(net.Add("x", 1.0, out="shifted"), weight, transB=1, out="y")
    quant_model = Lite()
    shifted = quant_model.add(
        "ADD",
        [quant_model.input([1, 4096], name="x"), quant_model.constant(np.float32([1]))],
        [quant_model.tensor([1, 4096])],
    )
    coarse = quant_model.add("QUANTIZE", [shifted], [quant_model.tensor([1, 4096], "int8", (8.0, 0))])
    codes = quant_model.constant(np.ones((2, 4096), np.int8), (1 / 4096, 0))
    mean = quant_model.add("FULLY_CONNECTED", [coarse, codes, -1], [quant_model.tensor([1, 2], "int8", (0.01, 0))])
    quant_model.add("DEQUANTIZE", [mean], [quant_model.tensor([1, 2], name="y")])
    found = scores(compare(net.model(), quant_model.save(), {"x": x}))
    assert found["y"] > 30 and found["shifted"] == pytest.approx(sqnr(x + 1, ((x + 1) / 8).round() * 8), abs=0.05)
