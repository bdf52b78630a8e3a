"""What `fix` keeps of the user's file, and what it may claim."""

import json
from pathlib import Path

import forms
import numpy as np
import onnx
import onnxruntime as ort
import planted
import pytest
from nets import Net, normal
from repairing import fix, fixed, steps
from tools import (
    DEMO,
    FAULTS,
    REPORTS,
    default_session_sqnr,
    output_sqnr,
    outputs,
    quantize,
    quantize_dynamic,
    quantized,
    quantscope,
    saved,
    sqnr,
)


def loaded(folder):
    return onnx.load(folder / "fp32.onnx"), onnx.load(folder / "quant.onnx"), dict(np.load(folder / "data.npz"))


def stored(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


@pytest.mark.parametrize("without", [[], ["--without", "16-bit"]])
def test_trained_weights_that_meet_the_target_are_not_lost(without):
    model, quant_model, data = loaded(REPORTS / "trained-weights")
    report = fix(model, quant_model, data, "--target-sqnr", 15, *without)
    assert output_sqnr(model, fixed(), data) >= output_sqnr(model, quant_model, data) - 0.05
    assert report["fix"]["remedy"] != "requantized" and not (without and forms.has_16_bit_codes(fixed()))


def test_a_model_that_nothing_beats_is_given_back_byte_for_byte():
    net, data = Net(x=[1, 8]), {"x": normal(16, 8)}
    net.MatMul("x", np.diag(np.full(8, 127, np.float32)), out="y")
    quant_model = quantized(net.model(), data, "--scheme", "w8")[0]
    report = fix(net.model(), quant_model, data)
    assert report["fix"]["remedy"] == "unchanged" and "your model, unchanged" in report["text"]
    assert Path("fixed.onnx").read_bytes() == Path("quantized.onnx").read_bytes()


def test_tight_limits_never_make_a_model_worse():
    model, quant_model, data = loaded(FAULTS / "activation-outlier")
    fix(model, quant_model, data, "--target-sqnr", 40, "--without", "float,16-bit,equalization", status=1)
    assert output_sqnr(model, fixed(), data) >= output_sqnr(model, quant_model, data)
    assert not forms.has_16_bit_codes(fixed()) and not forms.float_operands(fixed())


def test_a_target_above_the_float_models_score_is_not_met_and_nothing_is_promoted():
    report = fix(*DEMO, "--target", "top1=0.99", status=1)
    assert "The float model itself scores only 96.88%" in report["text"]
    assert not report["fix"]["unconfirmed"] and Path("fixed.onnx").read_bytes() == DEMO[1].read_bytes()


def test_a_score_that_few_samples_reach_is_not_confirmed():
    report = fix(*DEMO, "--target", "top1=0.9", status=1)
    low, high = report["fix"]["interval"]
    assert report["fix"]["unconfirmed"] and low < 0.9 <= report["fix"]["after"]["score"] <= high


@pytest.mark.parametrize("name", ["relu-dropped", "channel-order", "scale-axis", "reused-bias"])
def test_a_conversion_fault_is_repaired_at_its_source(name):
    model, quant_model, data = loaded(REPORTS / name)
    report = fix(model, quant_model, data)
    assert report["fix"]["remedy"] == "edited" and "mismatch" in steps(report)[1]
    assert output_sqnr(model, fixed(), data) > max(25, output_sqnr(model, quant_model, data) + 10)


@pytest.mark.parametrize("form", forms.FORMS)
def test_each_form_is_kept_and_gives_our_figure(form):
    model, data = planted.attention(5)
    quant_model = forms.FORMS[form](
        model, {name: values * 0.3 if values.dtype == np.float32 else values for name, values in data.items()}
    )
    before = output_sqnr(model, quant_model, data)
    report = fix(
        model, quant_model, data, "--target-sqnr", before + 1, "--task", "none", "--test-data", "data.npz", status=None
    )
    assert forms.form_of(fixed()) == forms.form_of(quant_model) or report["fix"]["remedy"] == "requantized"
    assert form == "fp16" or report["fix"]["after"]["sqnr_db"] == pytest.approx(
        output_sqnr(model, fixed(), data), abs=0.5
    )


def test_a_dynamic_model_stays_dynamic_and_stores_its_tied_weight_once():
    net, data = Net(ids=(np.int64, [1, 4])), {"ids": np.random.default_rng(0).integers(0, 500, (24, 4))}
    net.initializers.append(onnx.numpy_helper.from_array(net.weight(500, 32), "table"))
    hidden = net.MatMul(
        net.Tanh(net.Gather("table", "ids")), net.weight(32, 32) * np.geomspace(0.1, 10, 32, dtype=np.float32)
    )
    net.MatMul(net.Tanh(hidden), net.Transpose("table"), out="y")
    model, quant_model = net.model(), quantize_dynamic(net.model())
    report = fix(
        model,
        quant_model,
        data,
        "--target-sqnr",
        output_sqnr(model, quant_model, data) + 1,
        "--test-data",
        "data.npz",
        status=None,
    )
    assert forms.form_of(fixed()) == "dynamic" and "QuantizeLinear" not in forms.operators(fixed())
    tables = [[values.size for values in stored(own).values()].count(500 * 32) for own in (quant_model, fixed())]
    assert tables[1] <= tables[0] and report["fix"]["remedy"] == "edited"
    assert report["fix"]["after"]["sqnr_db"] == pytest.approx(output_sqnr(model, fixed(), data), abs=0.5)


def test_a_repair_costs_no_more_than_a_plain_scheme_that_suffices():
    net, data = Net(x=[1, 64]), {"x": normal(24, 64)}
    net.MatMul(
        net.Tanh(net.MatMul(net.Tanh(net.MatMul("x", net.weight(64, 64))), net.weight(64, 64))), net.weight(64, 64)
    )
    plain = quantized(net.model(), data, "--scheme", "w8")[0]
    fix(net.model(), forms.n_bits(net.model()), data, "--target-sqnr", output_sqnr(net.model(), plain, data) - 4)
    assert fixed().ByteSize() <= 1.03 * plain.ByteSize()


def test_the_largest_size_holds_for_the_file():
    model, quant_model, data, _ = planted.healthy_cnn(0)
    most = quant_model.ByteSize() + 600
    fix(model, quant_model, data, "--target-sqnr", 60, "--max-size", most / 1e6, status=1)
    assert Path("fixed.onnx").stat().st_size <= most
    report = fix(model, quant_model, data, "--max-size", 0.0001, status=1)
    assert report["fix"]["breaks_a_limit"] and "where the limit is 100 B" in report["text"]


@pytest.mark.parametrize(
    ("backend", "has_16_bits", "has_floats"),
    [("xnnpack", False, True), ("qnn-htp", True, False), ("edge-tpu", False, False)],
)
def test_a_backend_rules_out_what_it_lacks(backend, has_16_bits, has_floats):
    model, quant_model, data, _ = planted.healthy_cnn(0)
    fix(model, quant_model, data, "--target-sqnr", 50, "--backend", backend, status=None)
    assert (forms.has_16_bit_codes(fixed()), forms.float_operands(fixed()) > 0) == (has_16_bits, has_floats)


def test_the_dynamic_scheme_is_as_good_as_onnxruntimes():
    model, data = planted.attention(2)
    ours, theirs = quantized(model, None, "--scheme", "dynamic")[0], quantize_dynamic(model)
    assert forms.operators(ours)["MatMulInteger"] == forms.operators(theirs)["MatMulInteger"] > 0
    assert sqnr(outputs(model, data), outputs(ours, data)) > output_sqnr(model, theirs, data) - 0.5


@pytest.mark.parametrize("scheme", ["w8", "w4", "dynamic", "8a8w"])
def test_quantizing_afresh_stores_a_tied_weight_once(scheme):
    net, data = Net(ids=(np.int64, [1, 4])), {"ids": np.random.default_rng(0).integers(0, 500, (8, 4))}
    net.initializers.append(onnx.numpy_helper.from_array(net.weight(500, 64), "table"))
    hidden = net.LayerNormalization(net.Gather("table", "ids"), np.geomspace(0.1, 10, 64, dtype=np.float32))
    net.MatMul(hidden, net.Transpose("table"), out="y")
    result, report = quantized(net.model(), data, "--scheme", scheme, "--placement=inputs", "--equalize")
    assert [values.size for values in stored(result).values()].count(500 * 64) == 1
    assert report["quantization"]["cost"]["weight_bytes"] < result.ByteSize()
    found = sqnr(outputs(net.model(), data), outputs(result, data, ort.GraphOptimizationLevel.ORT_ENABLE_ALL))
    assert found == pytest.approx(report["outputs"][0]["total"]["sqnr_db"], abs=0.3)


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_a_default_session_loads_a_promoted_int8_model_of_opset_21(is_symmetric):
    net, data = Net(x=[1, 4, 16]), {"x": normal(16, 4, 16)}
    net.Add(net.MatMul("x", net.weight(16, 16), out="product"), net.weight(16), out="y")
    model = net.model()
    quant_model = quantize(model, data, extra_options={"ActivationSymmetric": is_symmetric})
    layers = [{"tensor": "product", "result": "float"}, {"tensor": "y", "scheme": "float"}]
    Path("recipe.json").write_text(json.dumps({"quantscope_recipe": 1, "edits": {}, "layers": layers}))
    given = saved(model, "float"), saved(quant_model, "quantized"), "--data", saved(data, "data")
    quantscope("quantize", *given, "--recipe=recipe.json", "-o=fixed.onnx")
    assert default_session_sqnr(model, fixed(), data) > default_session_sqnr(model, quant_model, data)
    assert any(node.domain for node in fixed().graph.node) != is_symmetric


@pytest.mark.parametrize(("reduce_range", "code"), [(False, np.uint8), (True, np.int8)])
def test_dynamic_weights_with_a_scale_for_each_channel_cannot_saturate(reduce_range, code):
    net, data = Net(x=[1, 64]), {"x": np.random.default_rng(0).random((24, 64), np.float32)}
    net.MatMul("x", net.weight(64, 512) * np.geomspace(0.01, 1, 512, dtype=np.float32), out="y")
    model, quant_model = net.model(), quantize_dynamic(net.model(), reduce_range=reduce_range)
    report = fix(model, quant_model, data, "--target-sqnr=34", "--task=none")
    assert report["fix"]["remedy"] == "edited"
    assert forms.has_channel_scales(fixed()) and "saturated" not in report["fix"]
    [weight] = (values for values in stored(fixed()).values() if values.size == 64 * 512)
    assert weight.dtype == code and (not reduce_range or np.abs(weight).max() <= 64)
    assert output_sqnr(model, fixed(), data) > 34
