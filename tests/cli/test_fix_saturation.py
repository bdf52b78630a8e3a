"""A repair's verdict holds in a default onnxruntime session, whether this processor has VNNI or not."""

from pathlib import Path

import forms
import numpy as np
import onnx
import planted
import pytest
from nets import Net
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType
from repairing import applied_in_onnxruntime, fix, fixed, steps
from tools import default_session_sqnr, diagnose, only, output_sqnr, outputs, quantize, quantscope, refusal, saved

STEP = "Stored int8 codes as uint8"
UINT8_INPUTS = {"activation_type": QuantType.QUInt8}
QOPERATOR = {"quant_format": QuantFormat.QOperator}
ASYMMETRIC = {"extra_options": {"WeightSymmetric": False}}


def has_int8(model):
    return any(tensor.data_type == TensorProto.INT8 for tensor in model.graph.initializer)


def saturating():
    """Inputs near their top code meet weights near theirs, so most pairs of products pass 32,767."""
    random, net = np.random.default_rng(0), Net(x=[1, 64])
    net.MatMul("x", (random.uniform(0.7, 1, (64, 32)) * random.choice([-1, 1], (64, 32))).astype(np.float32), out="y")
    return net.model(), {"x": random.uniform(0.7, 1, (48, 64)).astype(np.float32)}


@pytest.mark.parametrize("backend", ["any", "onnxruntime-cpu"])
def test_a_qoperator_model_meets_its_target_on_any_processor(backend):
    model, data = planted.classifier(3), planted.images(3)
    quant_model = planted.static(model, data, **QOPERATOR)
    report = fix(model, quant_model, data, "--target-sqnr=36", "--task=none", f"--backend={backend}")
    assert steps(report)[-1] == STEP and not has_int8(fixed()) and forms.form_of(fixed()) == "qoperator"
    assert default_session_sqnr(model, fixed(), data) > 36


@pytest.mark.parametrize("form", ["qdq-int8", "qdq-per-channel", "qoperator-int8", "dynamic-int8"])
def test_a_model_that_misses_only_by_saturation_keeps_its_values(form):
    model, data = saturating()
    quant_model = forms.FORMS[form](model, data)
    options = "--target-sqnr=20", "--task=none", "--save-recipe=recipe.json"
    report = fix(model, quant_model, data, *options)
    assert steps(report) == ["Your model", STEP] and report["fix"]["remedy"] == "edited"
    assert default_session_sqnr(model, fixed(), data) > 20
    assert forms.operators(fixed()) == forms.operators(quant_model)
    theirs = {tensor.name: numpy_helper.to_array(tensor) for tensor in quant_model.graph.initializer}
    for tensor in fixed().graph.initializer:
        old = theirs[tensor.name]
        assert np.array_equal(numpy_helper.to_array(tensor), old.astype(int) + 128 if old.dtype == np.int8 else old)
    quantscope("quantize", "float.onnx", "quantized.onnx", "--data=data.npz", "--recipe=recipe.json", "-o=again.onnx")
    assert Path("again.onnx").read_bytes() == Path("fixed.onnx").read_bytes()


@pytest.mark.parametrize("option", ["--backend=xnnpack", "--backend=qnn-htp", "--without=int8-to-uint8"])
def test_hardware_that_needs_int8_keeps_it(option):
    model, data = saturating()
    report = fix(model, forms.FORMS["qdq-int8"](model, data), data, "--target-sqnr=20", "--task=none", option)
    assert report["fix"]["remedy"] == "unchanged" and "VNNI" not in report["text"]


@pytest.mark.parametrize("options", [UINT8_INPUTS | {"reduce_range": True}, QOPERATOR])
def test_int8_that_cannot_saturate_stays(options):
    model, data = saturating()
    report = fix(model, quantize(model, data, **options), data, "--target-sqnr=20", "--task=none")
    assert report["fix"]["remedy"] == "unchanged" and default_session_sqnr(model, fixed(), data) > 20


def test_int8_stays_if_the_target_is_met_regardless_unless_it_is_for_that_backend():
    model, data = saturating()
    quant_model, options = forms.FORMS["qdq-int8"](model, data), ["--target-sqnr=5", "--task=none"]
    report = fix(model, quant_model, data, *options)["fix"]
    assert report["remedy"] == "unchanged" and report["interval"][0] < report["saturated"]["sqnr_db"] < 20
    assert default_session_sqnr(model, fixed(), data) > 5
    assert steps(fix(model, quant_model, data, *options, "--backend=onnxruntime-cpu"))[-1] == STEP


def test_a_layer_that_shares_its_int8_input_runs_in_float_and_so_stays():
    model, data = saturating()
    model.graph.node.append(helper.make_node("MatMul", model.graph.node[0].input, ["z"]))
    model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, [1, 32]))
    report = fix(model, forms.FORMS["qdq-int8"](model, data), data, "--target-sqnr=20", "--task=none")
    assert report["fix"]["remedy"] == "unchanged" and default_session_sqnr(model, fixed(), data) > 20


@pytest.mark.parametrize("options", [{}, ASYMMETRIC, {"extra_options": {"AddQDQPairToWeight": True}}])
def test_a_weight_with_a_batch_axis_is_not_taken_for_an_activation(options):
    model, data = saturating()
    model.graph.initializer[0].dims.insert(0, 1)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1, 32]))
    report = fix(model, quantize(model, data, **options), data, "--target-sqnr=20", "--task=none")
    assert steps(report)[-1] == STEP and default_session_sqnr(model, fixed(), data) > 20


def test_a_weight_with_no_zero_point_gets_one():
    model, data = saturating()
    quant_model = forms.FORMS["qdq-per-channel"](model, data)
    stored = {tensor.name for tensor in quant_model.graph.initializer}
    [weight] = (node for node in quant_model.graph.node if node.input[0] in stored)
    weight.input.pop()
    assert steps(fix(model, quant_model, data, "--target-sqnr=20", "--task=none"))[-1] == STEP
    assert np.array_equal(outputs(fixed(), data), outputs(quant_model, data))


def with_int8_output(quant_model):
    last = quant_model.graph.node[-1]
    quant_model.graph.output.append(helper.make_tensor_value_info(last.input[0], TensorProto.INT8, [1, 32]))
    return quant_model


def test_a_target_is_not_confirmed_where_int8_must_stay_and_saturates():
    model, data = saturating()
    quant_model = with_int8_output(forms.FORMS["qdq-int8"](model, data))
    report = fix(model, quant_model, data, "--target-sqnr=20", "--task=none", status=1)
    assert has_int8(fixed()) and report["fix"]["unconfirmed"] and "x86 without VNNI" in report["text"]
    assert report["fix"]["saturated"]["sqnr_db"] < 20 and "more samples" not in report["text"]
    assert report["fix"]["interval"][0] < 20 < report["fix"]["after"]["sqnr_db"]

    Path("recipe.json").write_text('{"quantscope_recipe": 1, "edits": {}, "int8_to_uint8": true}')
    given = "float.onnx", "quantized.onnx", "--data=data.npz", "--recipe=recipe.json", "-o=again.onnx"
    message = refusal("quantize", *given)
    assert "quantized.onnx" in message and "is int8" in message


@pytest.mark.parametrize("form", ["qdq-int8", "qoperator-int8", "dynamic-int8"])
def test_the_script_for_onnxruntime_stores_uint8_too(form):
    model, data = saturating()
    seen, unseen = only(data, range(32)), only(data, range(32, 48))
    options = "--target-sqnr=20", "--task=none", "--for=onnxruntime", "--test-data", saved(unseen, "test")
    report = fix(model, forms.FORMS[form](model, seen), seen, *options, out="fix.json")
    again = applied_in_onnxruntime(report, model, seen)
    onnx.checker.check_model(again, full_check=True)
    assert not has_int8(again) and default_session_sqnr(model, again, unseen) > 20


def test_weights_with_zero_points_saturate_as_predicted():
    model, data = planted.attention(3)
    quant_model = quantize(model, data, **QOPERATOR, **UINT8_INPUTS, **ASYMMETRIC)
    [risk] = diagnose(model, quant_model, data, "--harm-samples=24", "--task=none")["risks"]
    measured = output_sqnr(model, quant_model, data)
    assert min(abs(measured - risk[key]) for key in ("sqnr_db", "otherwise_sqnr_db")) < 0.3
