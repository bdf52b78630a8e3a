"""Preparation, overrides and recipes."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from nets import IMAGES, TOKENS, Net, cnn, encoder, ints, normal
from onnx import helper
from qdq import Qdq
from tools import ROOT, changes, output_sqnr, outputs, quantize_refusal, quantized, quantscope, refusal


def ops(model):
    return [node.op_type for node in model.graph.node if node.op_type != "DequantizeLinear"]


def test_batch_norm_and_constants_are_folded():
    net = Net(x=[1, 4, 3, 3])

    def norm(x, size):
        return net.BatchNormalization(x, net.positive(size), net.weight(size), net.weight(size), net.positive(size))

    x = norm(net.Identity(net.ConvTranspose("x", net.weight(4, 3, 2, 2), group=2)), 6)
    x = net.Conv(net.Relu(x), net.Transpose(net.weight(6, 2, 1, 1), perm=[1, 0, 2, 3]))
    x = net.Flatten(net.Add(net.Mul(x, net.positive(2, 1, 1)), net.weight(1, 2, 1, 1)))
    x = norm(net.Add(net.MatMul(net.Dropout(x), net.weight(32, 5)), net.weight(5)), 5)
    norm(net.Gemm(net.Relu(x), net.weight(3, 5), net.weight(3), transB=1, alpha=2.0, beta=0.5), 3)
    data = {"x": normal(4, 4, 3, 3)}
    result, report = quantized(net.model(), data, "--scheme=float")
    assert ops(result) == ["ConvTranspose", "Relu", "Conv", "Flatten", "Gemm", "Relu", "Gemm"]
    assert output_sqnr(net.model(), result, data) > 110 and report["quantization"]["prepared_sqnr_db"] > 110
    assert [len(changes(report)[what]) for what in ("Folded batch norm into weights", "Folded constants")] == [3, 1]


def test_a_result_that_others_read_is_not_folded_away():
    net = Net(x=[1, 3, 8, 8])
    conv = net.Conv("x", net.weight(3, 3, 1, 1))
    net.Add(net.Mul(conv, net.positive(3, 1, 1)), conv)
    assert ops(quantized(net.model(), IMAGES, "--scheme=float")[0]) == ["Conv", "Mul", "Add"]


def test_each_use_of_a_weight_has_its_own_quantizer():
    net = Net(x=[1, 4])
    net.initializers += [
        onnx.numpy_helper.from_array(net.weight(*shape), name) for name, shape in [("w", (4, 4)), ("b", (4,))]
    ]
    second = net.Gemm(net.Mul(net.Relu(net.Gemm("x", "w", "b", out="first")), 100.0), "w", "b", out="second")
    net.Gemm(second, "w", transB=1, out="third")
    data = {"x": normal(16, 4)}
    result, _ = quantized(net.model(), data)
    graph, layers = Qdq(result), ["first", "second", "third"]
    assert len({graph.node(layer).input[1] for layer in layers}) == 3
    assert [graph.input(layer, 1).attributes["axis"] for layer in layers] == [1, 1, 0]
    assert graph.input("second", 2).scale[0] > 10 * graph.input("first", 2).scale[0]
    assert output_sqnr(net.model(), result, data) > 30


def gelu_by_tanh(net, x):
    inner = net.Mul(net.Add(x, net.Mul(net.Mul(x, net.Mul(x, x)), 0.044715)), 0.7978846)
    return net.Mul(net.Mul(x, 0.5), net.Add(net.Tanh(inner), 1.0))


def rms_norm(net, x):
    root = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), ints(-1)), 1e-6))
    return net.Mul(net.positive(16), net.Mul(x, net.Div(1.0, root)))


def tensorflow_norm(net, x):
    mean = net.ReduceMean(x, ints(-1))
    centred = net.Sub(x, mean)
    factor = net.Reciprocal(net.Sqrt(net.Add(net.ReduceMean(net.Mul(centred, centred), ints(-1)), 1e-6)))
    factor = net.Mul(factor, net.positive(16))
    return net.Add(net.Mul(x, factor), net.Sub(net.weight(16), net.Mul(mean, factor)))


@pytest.mark.parametrize(
    ("kind", "spell"),
    [
        ("Gelu", gelu_by_tanh),
        ("Gelu", lambda net, x: net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)),
        ("Swish", lambda net, x: net.Mul(x, net.Sigmoid(x))),
        ("HardSwish", lambda net, x: net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0)),
        ("RMSNormalization", rms_norm),
        ("LayerNormalization", tensorflow_norm),
    ],
)
def test_a_decomposed_operator_is_one_fusion_group(kind, spell):
    net = Net(x=[1, 16])
    spell(net, "x")
    result, report = quantized(net.model(), {"x": normal(8, 16)})
    assert len(Qdq(result).of("QuantizeLinear")) == len(Qdq(result).of("DequantizeLinear")) == 2
    assert f"Treated decomposed {kind} as one operator" in changes(report)


def test_units_of_an_encoder():
    graph = Qdq(quantized(encoder(), TOKENS, "--placement=every-tensor")[0])
    quantized_results = [node.output[0] for node in encoder().graph.node if graph.result(node.output[0])]
    assert {"normed", "query", "hidden", "active", "y"} <= set(quantized_results)
    assert not [name for name in quantized_results if name.startswith(("reducemean", "pow", "sqrt", "erf", "wide"))]
    assert graph.types("query") == [None, "int32"]


def old(opset, build):
    net = Net(opset, x=[1, 4, 6, 6])
    build(net, net.Conv("x", np.eye(4, dtype=np.float32)[:, :, None, None]))
    return net.model()


def in_a_branch(net, x):
    inner = Net()
    inner.ReduceMax(inner.Softmax(inner.Unsqueeze(x, axes=[0]), axis=2), axes=[1], out="inner")
    other = Net()
    other.Unsqueeze(x, axes=[0], out="other")
    net.If(net.Less(net.ReduceMin(x, keepdims=0), 0.0), then_branch=inner.graph(), else_branch=other.graph())


NONE = np.zeros(0, np.float32)
TWICE = np.array([1, 1, 2, 2], np.float32)
OLD_FORMS = {
    "slice": (9, lambda net, x: net.Slice(x, starts=[1], ends=[3], axes=[2])),
    "top": (9, lambda net, x: net.TopK(x, k=2, out=["values", "places"]) and net.Neg("values")),
    "upsample": (9, lambda net, x: net.Upsample(x, TWICE, mode="linear")),
    "resize": (10, lambda net, x: net.Resize(x, TWICE * np.float32([1, 1, 0.75, 0.75]), mode="nearest")),
    "clip": (10, lambda net, x: net.Clip(x, max=0.5)),
    "pad": (10, lambda net, x: net.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5)),
    "dropout": (10, lambda net, x: net.Dropout(x, ratio=0.3)),
    "sizes": (11, lambda net, x: net.Resize(x, NONE, NONE, ints(1, 4, 9, 9), mode="linear")),
    "squeeze": (11, lambda net, x: net.Unsqueeze(net.Squeeze(x, axes=[0]), axes=[2])),
    "split": (11, lambda net, x: net.Sub(*net.Split(x, axis=1, out=["a", "b"]))),
    "uneven": (11, lambda net, x: net.Mul(*net.Split(x, axis=1, split=[1, 3], out=["a", "b"]))),
    "softmax": (11, lambda net, x: net.LogSoftmax(net.Softmax(net.Softmax(x), axis=3), axis=2)),
    "reduce": (12, lambda net, x: net.ReduceL2(net.ReduceSum(net.ReduceMean(x, axes=[1]), axes=[0]), axes=[-1])),
    "roi": (11, lambda net, x: net.RoiAlign(x, np.float32([[1, 1, 4, 5]]), ints(0), output_height=2, output_width=2)),
    "sample": (16, lambda net, x: net.GridSample(x, normal(1, 3, 3, 2), mode="bicubic")),
    "branch": (11, in_a_branch),
}


@pytest.mark.parametrize("form", OLD_FORMS)
@pytest.mark.parametrize(("scheme", "opset"), [("w8", 13), ("w4", 21)])
def test_raising_the_opset_keeps_the_result(form, scheme, opset):
    model, data = old(*OLD_FORMS[form]), {"x": normal(3, 4, 6, 6)}
    if form == "branch":
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info(model.graph.output[0].name, 1, [None] * 5))
    result, _ = quantized(model, data, "--scheme", scheme)
    assert result.opset_import[0].version == max(opset, model.opset_import[0].version)
    assert output_sqnr(model, result, data) > 100


def test_pinned_sizes_fold_the_shape_arithmetic():
    net = Net(x=["batch", "length", 4])
    shape = net.Concat(net.Shape("x", end=2), ints(2, 2), axis=0)
    net.MatMul(net.Reshape("x", shape), net.weight(2, 3), out="y")
    data = {"x": normal(4, 5, 4)}
    assert "Shape" in ops(quantized(net.model(), data, "--scheme=float", "--pin-dim=batch=1")[0])
    result, _ = quantized(net.model(), data, "--scheme=float", "--pin-dim=batch=1", "--pin-dim=x:1=5")
    assert ops(result) == ["Reshape", "MatMul"]
    assert [dim.dim_value for dim in result.graph.input[0].type.tensor_type.shape.dim] == [1, 5, 4]
    assert output_sqnr(net.model(), result, data) == np.inf
    assert '"x" is float32 [batch, length, 4]' in quantize_refusal(net.model(), data, "--pin-dim=size=1")
    assert "its shape is [4, 5, 4]" in quantize_refusal(net.model(), data, "--pin-dim=length=9")


def test_a_shape_that_follows_the_values_is_not_folded():
    net = Net(x=[1, 4])
    net.Mul("x", net.Cast(net.Size(net.NonZero(net.Relu("x"))), to=1))
    data = {"x": normal(8, 4)}
    assert output_sqnr(net.model(), quantized(net.model(), data, "--scheme=float")[0], data) == np.inf


def switched():
    net, then, otherwise = Net(x=[1, 4], flag=(bool, [])), Net(), Net()
    then.Relu(then.MatMul("start", then.weight(4, 4), out="same"), out="result")
    otherwise.Neg(otherwise.Abs("start", out="same"), out="result")
    net.Tanh("x", out="start")
    net.Sin(net.If("flag", then_branch=then.graph(), else_branch=otherwise.graph(), out="chosen"), out="y")
    return net.model()


def test_a_pinned_input_settles_a_branch():
    data = {"x": normal(8, 4)}
    result, report = quantized(switched(), data, "--pin-input=flag=true")
    assert ([value.name for value in result.graph.input], Qdq(result).types("same")) == (["x"], ["uint8", "int8"])
    expected = np.sin(np.maximum(np.tanh(data["x"]) @ Net().weight(4, 4), 0))
    assert np.abs(np.squeeze(outputs(result, data)) - expected).max() < 0.03
    assert changes(report)["Pinned"] == ["flag=true"]
    assert "Give values of that type" in quantize_refusal(switched(), data, "--pin-input=flag=0.5")


@pytest.mark.parametrize("scheme", ["8a8w", "fp16"])
def test_layers_in_an_open_branch_are_listed_as_left_in_float(scheme):
    data = {"x": normal(8, 4), "flag": np.array(True)}
    _, report = quantized(switched(), data, "--scheme", scheme)
    assert changes(report)["Left in float, as it is inside an If or Loop"] == ["chosen"]
    assert report["outputs"][0]["total"]["sqnr_db"] > 30


def test_fields_that_did_not_change_are_kept():
    model = cnn()
    model.doc_string, model.producer_name, model.model_version, model.graph.doc_string = "about", "maker", 7, "graph"
    helper.set_model_props(model, {"names": "a,b"})
    model.graph.node[0].doc_string = model.graph.input[0].doc_string = model.graph.initializer[0].doc_string = "note"
    model.graph.input[0].type.denotation = "IMAGE"
    # Field 999, as a later ONNX might add.
    model.graph.node[0].MergeFromString(b"\xba\x3e\x03new")
    onnx.save(model, "external.onnx", save_as_external_data=True, size_threshold=0)
    model = onnx.load("external.onnx")
    for tensor in model.graph.initializer:
        tensor.ClearField("data_location")
    result, _ = quantized("external.onnx", IMAGES, "--scheme=float")
    model.opset_import[0].ClearField("domain")
    assert result == model
    assert b"\xba\x3e\x03new" in quantized("external.onnx", IMAGES)[0].SerializeToString()


def test_overrides_by_name_pattern_and_operator():
    options = ["--override=op:Conv=16a8w", "--override=*ft_act=8a8w", "--exclude=node_depthwise", "--override=y=fp16"]
    result, _ = quantized(cnn(), IMAGES, *options)
    graph = Qdq(result)
    assert graph.types("stem") == ["uint16", "int8", "int32"] and graph.result("stem_act").dtype == "uint16"
    assert graph.types("left") == ["uint8", "int8", "int32"]
    assert graph.types("depthwise")[1:] == [None, None]
    assert graph.constants[graph.node("y").input[1]].dtype == np.float16
    assert output_sqnr(cnn(), result, IMAGES) > 30


def test_names_from_before_folding_still_select():
    assert Qdq(quantized(cnn(True), IMAGES, "--override=left=16a16w")[0]).types("left")[1] == "int16"
    result, _ = quantized(cnn(True), IMAGES, "--exclude=left")
    graph = Qdq(result)
    assert [node.name for node in graph.of("BatchNormalization")] == ["node_left_bn"]
    assert np.array_equal(graph.constants[graph.node("left").input[1]], Qdq(cnn(True)).constants["left.1"])


def test_an_operator_selects_its_decomposed_form():
    graph = Qdq(quantized(encoder(), TOKENS, "--placement=every-tensor", "--override=op:LayerNormalization=16a8w")[0])
    assert (graph.result("normed").dtype, graph.result("query").dtype) == ("uint16", "uint8")


@pytest.mark.parametrize(
    ("nodes", "advice"),
    [
        ("op:LSTM", "Its operators are Add, "),
        ("Conv", "write op:Conv"),
        ("depth", '*depth* would match "depthwise"'),
        ("zz*", "pattern"),
    ],
)
def test_a_pattern_that_matches_nothing_is_an_error(nodes, advice):
    message = quantize_refusal(cnn(), IMAGES, "--exclude=stem", "--exclude", nodes)
    assert f'"{nodes}" matches no node' in message and advice in message


def test_an_override_with_no_effect_is_reported():
    _, report = quantized(encoder(), TOKENS, "--override=op:Softmax=16a8w", "--exclude=query")
    assert changes(report)["Had no effect, as its nodes have no quantizers here"] == ["op:Softmax"]


def test_a_recipe_saves_and_loads():
    options = ["--scheme=16a4w", "--percentile=99.5", "--per-tensor", "--exclude=y", "--calibration-samples=4"]
    first = quantized(cnn(), IMAGES, *options, "--placement=inputs", "--save-recipe=recipe.json")
    assert quantized(cnn(), IMAGES, "--recipe=recipe.json") == first
    quantized(cnn(), IMAGES, "--recipe=recipe.json", "--scheme=int8", "--save-recipe=recipe.json")
    assert json.loads(Path("recipe.json").read_text()) == first[1]["quantization"]["recipe"] | {"scheme": "int8"}


def test_a_recipe_of_format_1_opens_whole():
    shutil.copy(ROOT / "tests/fixtures/recipe-1.json", "old.json")
    net = Net(x=["batch", 3, 8, 8], gain=[])
    net.Conv(net.Mul("x", "gain"), net.weight(4, 3, 8, 8), out="y")
    quantized(net.model(), IMAGES, "--recipe=old.json", "--save-recipe=new.json")
    assert json.loads(Path("old.json").read_text()).items() <= json.loads(Path("new.json").read_text()).items()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"quantscope_recipe": 1, "shceme": "w8"}', "unknown field `shceme`"),
        ('{"quantscope_recipe": 1, "scheme": "8a9w"}', "expected one of `8a8w`"),
        ('{"quantscope_recipe": 1, "percentile": 5}', "above 50"),
        ('{"quantscope_recipe": 2, "later": 1}', "Update Quantscope"),
        ('{"scheme": "w8"', "cannot be read as a recipe"),
    ],
)
def test_a_bad_recipe_is_refused(text, cause):
    Path("recipe.json").write_text(text)
    message = quantize_refusal(cnn(), IMAGES, "--recipe=recipe.json")
    assert "recipe.json: " in message and cause in message


def test_no_input_or_result_is_overwritten():
    onnx.save(cnn(), "model.onnx", save_as_external_data=True, location="out.onnx.data", size_threshold=0)
    np.savez("data.npz", **IMAGES)
    command = ["quantize", "model.onnx", "--data", "data.npz", "-o"]
    for path in ("model.onnx", "data.npz", "out.onnx.data"):
        assert f"{path}: it is one of the inputs" in refusal(*command, path)
    assert "two results" in refusal(*command, "a.onnx", "--json", "./a.onnx")
    quantscope(*command, "a.onnx", "--fail-under", 90, status=1)
    assert Qdq(onnx.load("a.onnx")).of("QuantizeLinear")
