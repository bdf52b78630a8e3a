"""TFLite models are fed and read by their signature, as LiteRT's signature runner does."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tools import REGRESSIONS, compare, refusal, sqnr

TWO, NAMED = REGRESSIONS / "two-signatures", REGRESSIONS / "signature-names"


def litert_outputs(path, samples):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    runner = interpreter.get_signature_runner("serving_default")
    shapes = {name: details["shape"] for name, details in runner.get_input_details().items()}
    feeds = [sample if isinstance(sample, dict) else dict.fromkeys(shapes, sample) for sample in samples]
    results = [runner(**{name: feed[name].reshape(shapes[name]) for name in shapes}) for feed in feeds]
    return [next(iter(result.values())) for result in results]


def test_the_default_is_serving_default():
    models = TWO / "fp32.tflite", TWO / "w4.tflite"
    report = compare(*models, TWO / "x.npy", "--fail-under=60", status=1)
    expected = sqnr(*(litert_outputs(model, np.load(TWO / "x.npy")) for model in models))
    assert report["signature"] == "serving_default" and expected == pytest.approx(21.4, abs=0.15)
    assert report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(expected, abs=0.01)


def test_another_signature_is_chosen_by_name():
    models = TWO / "fp32.tflite", TWO / "w4.tflite"
    assert compare(*models, TWO / "x.npy", "--signature=prepare", "--fail-under=60")["signature"] == "prepare"
    message = refusal("compare", *models, "--signature=decode")
    assert "fp32.tflite" in message and "prepare" in message and "serving_default" in message


def test_inputs_are_paired_by_their_names_in_the_signature():
    assert (
        float(compare(NAMED / "fp32.onnx", NAMED / "fp32.tflite", NAMED / "data.npz")["outputs"][0]["worst_sqnr_db"])
        > 110
    )


@pytest.mark.parametrize("float_model", ["fp32.onnx", "fp32.tflite"])
def test_arrays_feed_the_inputs_of_the_signature(float_model):
    data = dict(np.load(NAMED / "data.npz"))
    samples = [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]
    expected = sqnr(*(litert_outputs(NAMED / name, samples) for name in ("fp32.tflite", "int8.tflite")))
    report = compare(NAMED / float_model, NAMED / "int8.tflite", NAMED / "data.npz")
    assert expected > 31 and report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(expected, abs=0.05)
