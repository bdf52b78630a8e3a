import json

import numpy as np
import onnx
import pytest
from tools import FAULTS, anonymous, compare, scores


def case(name, *options, rename=False, status=0):
    quantized = onnx.load(FAULTS / name / "quant.onnx")
    quantized = anonymous(quantized) if rename else quantized
    report = compare(FAULTS / name / "fp32.onnx", quantized, FAULTS / name / "data.npz", *options, status=status)
    return report, json.loads((FAULTS / name / "expected.json").read_text())


@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.parametrize("name", sorted({path.name for path in FAULTS.iterdir()} - {"device-mismatch"}))
def test_total_sqnr(name, rename):
    report, expected = case(name, rename=rename)
    found = scores(report)
    for tensor, value in expected["total_sqnr_db"].items():
        assert not np.isfinite(found[tensor]) if value is None else abs(found[tensor] - value) < 0.5, tensor
    assert report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(expected["output_sqnr_db"], abs=0.5)
    assert report["unmatched"] == []
    assert not any(layer["rescaled"] for layer in report["layers"])


@pytest.mark.parametrize("name", ["bias-overflow", "clipping", "input-range", "weight-range"])
def test_own_error_is_worst_at_the_fault(name):
    report, expected = case(name)
    own = scores(report, "own")
    assert min(own, key=own.get) == expected["tensor"]


def test_overflow_is_counted():
    report, _ = case("fp16-overflow")
    layer = next(layer for layer in report["layers"] if layer["tensor"] == "pow_6")
    assert layer["total"]["non_finite"] > 0
    assert layer["total"]["sqnr_db"] == "-inf"


def test_the_gate_judges_the_worst_part_of_an_output():
    report, expected = case("concat-range", "--fail-under", 20, status=1)
    assert report["outputs"][0]["worst_tensor"] == "sigmoid_8"
    assert report["outputs"][0]["worst_sqnr_db"] == pytest.approx(expected["ruined_part_sqnr_db"], abs=0.5)


def test_the_gate_passes_above_and_fails_below():
    case("healthy", "--fail-under", 37, status=0)
    case("healthy", "--fail-under", 39, status=1)


def test_threads_do_not_change_the_result():
    assert case("healthy", "--threads", 1)[0] == case("healthy", "--threads", 5)[0]
