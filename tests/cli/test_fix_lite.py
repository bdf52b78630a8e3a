"""Repaired TFLite models, as LiteRT runs them."""

import h5py
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from lite import case, codes, litert, load, pair, save
from repairing import fix
from tools import sqnr


def samples(name):
    with h5py.File(case(name) / "inputs.h5") as file:
        return np.concatenate([file["value"][str(row)]["0"][()] for row in range(len(file["value"]))])


def results(path, inputs, kernels="BUILTIN_REF"):
    """From real values to real values, whatever the model takes and gives."""
    runner = Interpreter(str(path))
    taken, given = runner.get_input_details()[0], runner.get_output_details()[0]
    inputs = inputs if taken["dtype"] == np.float32 else codes(inputs, taken["dtype"], taken["quantization"])
    found = np.concatenate([litert(path, row[None], kernels=kernels)[0] for row in inputs]).astype(np.float64)
    return found if given["dtype"] == np.float32 else (found - given["quantization"][1]) * given["quantization"][0]


def widened(path):
    """Some activations get 40 times the range that they need, and the biases after them a scale to match."""
    model = load(path)
    tensors, operators = model.subgraphs[0].tensors, model.subgraphs[0].operators
    names = {getattr(schema.BuiltinOperator, name) for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")}
    layers = [own for own in operators if model.operatorCodes[own.opcodeIndex].builtinCode in names]
    for first in layers[:2]:
        readers = [own for own in operators if first.outputs[0] in own.inputs]
        biases = [tensors[own.inputs[2]] for own in readers if own in layers]
        for tensor in (tensors[first.outputs[0]], *biases):
            tensor.quantization.scale = tensor.quantization.scale * 40
        for stored in (model.buffers[bias.buffer] for bias in biases):
            stored.data = np.round(stored.data.view(np.int32) / 40).astype(np.int32).view(np.uint8)
    return save(model, "wide.tflite")


@pytest.mark.parametrize("name", ["tflite/cnn_int8", "tflite/resnet8", "tflite/kws"])
@pytest.mark.parametrize("is_faulty", [False, True])
def test_litert_gives_our_figure_and_no_less_than_before(name, is_faulty):
    (model, quant_model), inputs = pair(name), samples(name)
    sound, quant_model = quant_model, widened(quant_model) if is_faulty else quant_model
    data = case(name) / "inputs.h5"
    report = fix(model, quant_model, data, "--task=none", "--test-data", data, out="fixed.tflite")["fix"]
    reference = results(model, inputs)
    usual, before, after = (sqnr(reference, results(own, inputs)) for own in (sound, quant_model, "fixed.tflite"))
    assert after == pytest.approx(report["after"]["sqnr_db"], abs=0.05) and after >= max(before, usual - 6)
    # XNNPACK rounds otherwise. On so few samples, one step in a probability moves a high figure by several dB.
    assert sqnr(reference, results("fixed.tflite", inputs, "AUTO")) > min(after, 40) - 3


def test_a_pool_that_shares_its_scale_does_not_clip_its_input():
    name = "tflite/resnet8"
    (model, quant_model), data = pair(name), case(name) / "inputs.h5"
    fix(model, widened(quant_model), data, "--task=none", "--test-data", data, out="fixed.tflite")
    [pool] = [own for own in Interpreter("fixed.tflite").get_tensor_details() if "AvgPool" in own["name"]]
    runner = Interpreter(str(model), experimental_preserve_all_tensors=True)
    [source] = [own["index"] for own in runner.get_tensor_details() if "activation_6" in own["name"]]
    runner.allocate_tensors()
    for row in samples(name):
        runner.set_tensor(runner.get_input_details()[0]["index"], row[None])
        runner.invoke()
        assert 255 * pool["quantization"][0] > runner.get_tensor(source).max() / 2


def test_a_figure_past_the_target_is_never_said_to_miss_it():
    name = "tflite/resnet8"
    for out in ("fixed.tflite", "fix.json"):
        report = fix(*pair(name), case(name) / "inputs.h5", "--target-sqnr", 30, out=out, status=None)
        is_past = report["fix"]["after"]["sqnr_db"] >= 30
        assert (
            not is_past
            or "NOT met" not in report["text"]
            or "On the search's own samples it has only" in report["text"]
        )
