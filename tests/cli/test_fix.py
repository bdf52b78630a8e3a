"""Repairs, as onnxruntime runs them."""

import json
from pathlib import Path

import forms
import numpy as np
import onnx
import planted
import pytest
from lite import case, pair
from nets import IMAGES, TOKENS, Net, chain, cnn, encoder, factors, normal
from qdq import Qdq
from repairing import applied_in_onnxruntime, arguments, fix, fixed, steps
from tools import (
    DEMO,
    FAULTS,
    ROOT,
    changes,
    compare,
    default_session_sqnr,
    only,
    output_sqnr,
    outputs,
    quantize,
    quantize_refusal,
    quantized,
    quantscope,
    refusal,
    saved,
    scored_rows,
    sqnr,
)

AT_FAULT = sorted(folder.name for folder in FAULTS.iterdir() if folder.name not in ("healthy", "device-mismatch"))
EIGHT_BITS = ["uint8", "int8"], ["uint8", "uint8"]


def ruined_part_sqnr(model, other, data):
    """Of the values up to 1, if there are far larger ones that would hide them."""
    reference, result = outputs(model, data), outputs(other, data)
    is_joined = any(node.op_type == "Concat" for node in model.graph.node)
    part = np.abs(reference).max(axis=0, keepdims=True).repeat(len(reference), 0) <= 1 if is_joined else ...
    return sqnr(reference[part], result[part])


def products(model):
    qdq = Qdq(model)
    nodes = [node for node in qdq.nodes if node.op_type in ("Conv", "MatMul", "Gemm")]
    return [[grid and grid.dtype for grid in map(qdq.grid, node.input[:2])] for node in nodes]


@pytest.mark.parametrize("name", AT_FAULT)
def test_each_case_comes_within_6_db_of_the_network_without_its_fault(name):
    model, quant_model, data = (FAULTS / name / file for file in ("fp32.onnx", "quant.onnx", "data.npz"))
    target = json.loads((FAULTS / name / "expected.json").read_text())["without_fault_sqnr_db"] - 6
    report = fix(model, quant_model, data, "--target-sqnr", target)
    assert ruined_part_sqnr(onnx.load(model), fixed(), dict(np.load(data))) >= target
    assert report["fix"]["met"] and report["fix"]["before"]["sqnr_db"] < 10
    assert name == "fp16-overflow" or any(types in products(fixed()) for types in EIGHT_BITS)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", planted.FAULTY)
def test_other_networks_are_repaired_for_samples_that_were_never_given(make, seed):
    model, quant_model, data, _ = make(seed)
    report = fix(model, quant_model, data, "--samples", 16, "--target-sqnr", 28, status=None)
    assert report["fix"]["met"] or report["fix"]["unconfirmed"]
    assert ruined_part_sqnr(model, fixed(), {name: values[16:] for name, values in data.items()}) >= 28


def test_free_repairs_come_before_any_promotion():
    model, quant_model, data, _ = planted.mask_constant(1)
    report = fix(model, quant_model, data, "--target-sqnr", 18)
    assert any(step.startswith("A mask constant") for step in steps(report)) and report["fix"]["promoted"] == []
    assert all(None not in types for types in products(fixed())) and Qdq(fixed()).result("scores0").range()[0] > -100


def test_the_recipe_makes_the_same_file_and_the_figures_are_of_unseen_samples():
    model, quant_model, data, _ = planted.weight_range(0)
    report = fix(model, quant_model, data, "--target-sqnr", 38, "--save-recipe", "recipe.json")
    assert (report["fix"]["search_samples"], report["fix"]["held_out_samples"], report["samples"]) == (18, 6, 6)
    held_out = only(data, scored_rows(report))
    assert report["fix"]["after"]["sqnr_db"] == pytest.approx(output_sqnr(model, fixed(), held_out), abs=0.3)
    assert report["fix"]["before"]["sqnr_db"] == pytest.approx(output_sqnr(model, quant_model, held_out), abs=0.3)
    again = "--data=data.npz", "--recipe=recipe.json", "-o", "again.onnx"
    quantscope("quantize", "float.onnx", "quantized.onnx", *again)
    assert report["fix"]["promoted"] and onnx.load("again.onnx") == fixed()
    assert "The recipe changes quantized.onnx, so give that model too" in refusal("quantize", "float.onnx", *again)


def test_test_data_takes_the_place_of_the_held_out_quarter():
    model, quant_model, data, _ = planted.clipping(0)
    report = fix(
        model, quant_model, data, "--target-sqnr", 20, "--test-data", saved({"x": planted.images(9)["x"][:5]}, "test")
    )
    assert (report["fix"]["search_samples"], report["fix"]["held_out_samples"], report["samples"]) == (24, 5, 5)


def test_what_is_ruled_out_is_not_used():
    model, quant_model, data, _ = planted.concat_range(0)
    fix(model, quant_model, data, "--target-sqnr", 36, "--without", "float")
    assert Qdq(fixed()).grid("y").dtype == "uint16" and all(None not in types for types in products(fixed()))
    fix(model, quant_model, data, "--target-sqnr", 36, "--without", "16-bit,per-channel")
    grids = [Qdq(fixed()).grid(node.output[0]) for node in Qdq(fixed()).of("DequantizeLinear")]
    assert all("16" not in grid.dtype and grid.scale.size == 1 for grid in grids) and Qdq(fixed()).grid("y") is None
    report = fix(model, quant_model, data, "--target-sqnr", 36, "--without", "16-bit", "--without", "float", status=1)
    assert not report["fix"]["met"] and report["fix"]["promoted"] == []


def test_a_target_out_of_reach_is_said_to_be_missed_and_the_best_is_written():
    model, quant_model, data, _ = planted.healthy_cnn(0)
    report = fix(model, quant_model, data, "--target-sqnr", 120, status=1)
    assert report["text"].splitlines()[1].startswith("The target of 120 dB is NOT met")
    assert report["quantization"]["cost"]["eight_bit_share"] >= 0.25
    assert output_sqnr(model, fixed(), data) > output_sqnr(model, quant_model, data)


def test_a_task_metric_as_the_target():
    model, quant_model, data = onnx.load(DEMO[0]), onnx.load(DEMO[1]), dict(np.load(DEMO[2]))
    labels = data.pop("labels")
    Path("labels.txt").write_text("".join(f"{label}\n" for label in labels))
    report = fix(model, quant_model, data, "--target", "top1=75%", "--labels", "labels.txt")
    assert report["fix"]["after"]["score"] == pytest.approx(
        (outputs(fixed(), data).argmax(-1).ravel() == labels)[scored_rows(report)].mean()
    )
    assert "has no f1" in refusal(*arguments(model, quant_model, data), "--target", "f1=0.5", "-o", "no.onnx")


def test_cost_by_hand():
    net, data = Net(x=[1, 2, 6, 6]), {"x": normal(4, 2, 6, 6)}
    net.MatMul(net.Flatten(net.Conv("x", net.weight(4, 2, 3, 3), out="conv"), out="flat"), net.weight(64, 3), out="y")
    cost = quantized(net.model(), data, "--override", "y=16a16w")[1]["quantization"]["cost"]
    # The Conv makes 64 values of 18 products each. Only "flat" changes its type: to 16 bits.
    # A scale and a zero point take 5 bytes at 8 bits: 4 channels and 3 activations.
    # They take 6 bytes at 16 bits: 3 channels and 2 activations.
    assert cost == {
        "weight_bytes": 72 + 2 * 192 + 5 * (4 + 3) + 6 * (3 + 2),
        "eight_bit_share": pytest.approx(1152 / (1152 + 192)),
        "conversions": 1,
    }


def stored_bytes(model):
    return sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in model.graph.initializer)


def test_a_tied_weight_costs_what_the_file_stores():
    net, data = Net(ids=(np.int64, [1, 4])), {"ids": np.random.default_rng(0).integers(0, 500, (8, 4))}
    net.initializers.append(onnx.numpy_helper.from_array(net.weight(500, 32), "table"))
    net.MatMul(net.Tanh(net.Gather("table", "ids")), net.Transpose("table"), out="y")
    model, quant_model = net.model(), quantize(net.model(), data)
    report = fix(model, quant_model, data, "--target-sqnr", 10)
    assert 500 * 32 < stored_bytes(quant_model) < 1.1 * 500 * 32
    assert report["fix"]["steps"][0]["cost"]["weight_bytes"] == pytest.approx(stored_bytes(quant_model), rel=0.01)
    assert report["quantization"]["cost"]["weight_bytes"] == pytest.approx(stored_bytes(fixed()), rel=0.01)


def test_refusals():
    model, quant_model, data, _ = planted.clipping(0)
    given, aim = arguments(model, quant_model, data), ("--target-sqnr", 30, "-o", "no.onnx")
    assert "random inputs" in refusal(*given[:3], *aim)
    assert "needs the float model" in refusal(given[0], *given[2:], *aim)
    assert "not for ONE" in refusal(*given, *aim, "--for", "one")
    assert "JSON file" in refusal(*given, *aim, "--for", "aimet")
    assert "cannot be made from quant.tflite" in refusal(
        "fix", *pair("tflite/cnn_int8"), "--data", case("tflite/cnn_int8") / "inputs.h5", *aim
    )
    assert "above 0 MB" in refusal(*given, *aim, "--max-size", 0)
    assert "from 0 to 1" in refusal(*given, "--target", "top1=75", "-o", "no.onnx")
    assert not Path("no.onnx").exists()
    assert (
        "quantized.onnx" in refusal(*given, "--target-sqnr", 30, "-o", "quantized.onnx")
        and onnx.load("quantized.onnx") == quant_model
    )


@pytest.mark.parametrize("per_tensor", [[], ["--per-tensor"]])
def test_equalizing_keeps_the_float_result_and_mends_unlike_channels(per_tensor):
    model = chain([factor**4 for factor in factors(8, 8, 8)][:2] + [np.ones(8, np.float32)])
    plain, (equalized, report) = (
        quantized(model, IMAGES, *per_tensor)[0],
        quantized(model, IMAGES, "--equalize", *per_tensor),
    )
    assert report["quantization"]["prepared_sqnr_db"] > 100 and "first_act" in changes(report)["Equalized channels"]
    assert output_sqnr(model, equalized, IMAGES) > output_sqnr(model, plain, IMAGES) + 6


@pytest.mark.parametrize(
    ("model", "data"), [(cnn(batch_norm=True), IMAGES), (encoder(False, factors(32, 32, 64)), TOKENS)]
)
def test_no_repair_changes_what_the_float_model_computes(model, data):
    prepared, _ = quantized(model, data, "--scheme", "float", "--equalize", "--correct-bias", "--mask-size", 64)
    assert output_sqnr(model, prepared, data) > 100


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "Gemm", "MatMul"])
def test_bias_correction_takes_the_mean_error_out(op):
    is_conv, shape = "Conv" in op, [1, 6, 5, 5] if "Conv" in op else [1, 6]
    net = Net(x=shape)
    attributes = {"pads": [1] * 4} if is_conv else {"alpha": 2.0, "beta": 0.5} if op == "Gemm" else {}
    product = getattr(net, op)("x", net.weight(6, 6, 3, 3) if is_conv else net.weight(6, 6), **attributes)
    if op == "MatMul":
        net.Add(net.weight(6), product)
    data = {"x": np.broadcast_to(normal(6).reshape(1, 6, *[1] * (len(shape) - 2)) + 3, [4, *shape[1:]]).copy()}
    plain, corrected = (
        quantized(net.model(), data, "--scheme", "w4", "--rounding=nearest", "--narrow-range", *flag)[0]
        for flag in ([], ["--correct-bias"])
    )
    means = [
        (outputs(own, data) - outputs(net.model(), data)).reshape(4, 6, -1).mean((0, 2)) for own in (plain, corrected)
    ]
    assert np.abs(means[0]).max() > 0.05 and np.abs(means[1]).max() < 1e-4


def test_a_choice_for_one_layer_and_for_one_result():
    layers = [{"tensor": "stem_act", "scheme": "16a16w"}, {"tensor": "y", "result": "float"}]
    Path("recipe.json").write_text(json.dumps({"quantscope_recipe": 1, "layers": layers}))
    qdq = Qdq(quantized(cnn(), IMAGES, "--recipe", "recipe.json")[0])
    assert (
        qdq.types("stem")[:2] == ["uint16", "int16"]
        and qdq.types("y")[:2] == ["uint8", "int8"]
        and qdq.grid("y") is None
    )
    Path("recipe.json").write_text(
        json.dumps({"quantscope_recipe": 1, "layers": [{"tensor": "nowhere", "scheme": "float"}]})
    )
    assert 'no layer makes "nowhere"' in quantize_refusal(cnn(), IMAGES, "--recipe", "recipe.json")


def test_headroom_by_hand():
    net = Net(x=[1, 2])
    net.MatMul("x", net.weight(2, 2), out="y")
    data = {"x": np.array([[-5, 9], [-5, 10], [-5, 9.5]], np.float32)}
    # The peaks deviate by 0.5, so the tail is 0.390. Rounding is 2 * 15 / (6 * 255^2),
    # and ln(6 * 0.390 / 4 / that) is 8.94.
    assert Qdq(quantized(net.model(), data, "--headroom")[0]).input("y").range() == pytest.approx([-5, 13.48], abs=0.05)


@pytest.mark.parametrize("without", ["float", "16-bit"])
@pytest.mark.parametrize("make", [planted.weight_range, planted.concat_range, planted.mask_constant])
def test_onnxruntime_reaches_the_simulated_figure_with_the_overrides(make, without):
    model, quant_model, data, _ = make(0)
    options = "--target-sqnr", 26, "--for", "onnxruntime", "--without", without
    report = fix(model, quant_model, data, *options, out="fix.json", status=None)
    again, held_out = applied_in_onnxruntime(report, model, data), only(data, scored_rows(report))
    assert ruined_part_sqnr(model, again, held_out) == pytest.approx(report["fix"]["after"]["sqnr_db"], abs=1.5)
    assert report["fix"]["after"]["sqnr_db"] > 26


@pytest.mark.parametrize(
    "form", ["qdq", "qdq-int8", "qdq-per-channel", "qoperator", "dynamic", "qoperator-int8", "dynamic-int8"]
)
@pytest.mark.parametrize("is_cnn", [True, False])
def test_the_settings_for_onnxruntime_keep_those_of_each_form(form, is_cnn):
    model, data = (planted.classifier(3), planted.images(3)) if is_cnn else planted.attention(3)
    seen, unseen = only(data, range(12)), only(data, range(12, 24))
    quant_model = forms.FORMS[form](model, seen)
    options = "--target-sqnr", output_sqnr(model, quant_model, data) + 3, "--test-data", saved(unseen, "test")
    report = fix(model, quant_model, seen, *options, "--for=onnxruntime", "--task=none", out="fix.json", status=None)
    again = applied_in_onnxruntime(report, model, seen)
    assert forms.form_of(again) == forms.form_of(quant_model)
    for measure in (output_sqnr, default_session_sqnr):
        assert measure(model, again, unseen) == pytest.approx(report["fix"]["after"]["sqnr_db"], abs=1.5)
    assert output_sqnr(model, again, seen) > output_sqnr(model, quant_model, seen)


def test_aimet_encodings_give_the_simulated_figure():
    model, quant_model, data, _ = planted.weight_range(1)
    report = fix(model, quant_model, data, "--target-sqnr", 44, "--for", "aimet", out="fix.encodings")
    again = compare(model, "fix.encodings", only(data, scored_rows(report)))
    assert again["outputs"][0]["total"]["sqnr_db"] == pytest.approx(report["fix"]["after"]["sqnr_db"], abs=0.5)
    assert {record["bw"] for record in json.loads(Path("fix.encodings").read_text())["activation_encodings"]} == {8, 16}


def test_lists_for_tflite_one_and_executorch_name_their_models_layers():
    def written(models, data, gain):
        now = min(output["total"]["sqnr_db"] for output in compare(*models, data)["outputs"])
        report = fix(*models, data, "--target-sqnr", now + gain, "--keep", 0, out="fix.json", status=None)
        return json.loads(Path("fix.json").read_text()), len(report["fix"]["promoted"])

    def names(name, side):
        return {entry["name"] for entry in json.loads((case(name) / "tensors.json").read_text())[side]}

    listed, promoted = written(pair("tflite/cnn_int8"), case("tflite/cnn_int8") / "inputs.h5", 5)
    assert 0 < promoted == len(listed["denylisted_nodes"]) and set(listed["denylisted_nodes"]) <= names(
        "tflite/cnn_int8", "quant"
    )
    mpq, promoted = written(pair("circle/tico_cnn_u8"), case("circle/tico_cnn_u8") / "inputs.h5", 4)
    assert (mpq["default_quantization_dtype"], mpq["model_path"]) == ("uint8", "fp32.circle") and promoted > 0
    assert {layer["name"] for layer in mpq["layers"]} <= names("circle/tico_cnn_u8", "fp32") and mpq["layers"][0][
        "dtype"
    ] == "int16"
    torch = ROOT / "tests/fixtures/executorch/conv_qnn_16a4w"
    listed, _ = written([torch / "fp32.pt2", torch / "quantized.pt2"], torch / "input.npy", 20)
    assert listed["discard_nodes"] and set(listed["discard_nodes"]) <= set(np.load(torch / "fp32_nodes.npz"))


def test_held_out_samples_stay_unseen_and_can_fail_the_target():
    model, quant_model, data, _ = planted.healthy_cnn(0)
    fix(model, quant_model, data, "--target-sqnr", 36, "--test-data", saved(planted.images(7), "like"), status=None)
    first, faint = fixed(), {"x": data["x"][:4] / 20}
    report = fix(model, quant_model, data, "--target-sqnr", 36, "--test-data", saved(faint, "test"), status=1)
    assert output_sqnr(model, fixed(), faint) < 36 < min(output_sqnr(model, own, data) for own in (first, fixed()))
    assert "the others differ from those" in report["text"] and report["quantization"]["held_out"]


def test_a_simulation_that_flatters_the_model_does_not_meet_the_target_for_it():
    name = "tflite/transformer_int8"
    report = fix(
        *pair(name), case(name) / "inputs.h5", "--target-sqnr", 36, "--without", "float", out="fix.json", status=1
    )
    theirs, simulated = (step["quality"]["sqnr_db"] for step in report["fix"]["steps"][:2])
    assert (
        theirs == pytest.approx(simulated, abs=1.5)
        and theirs < 36
        and "worse than its quantizers do in simulation" in report["text"]
    )
