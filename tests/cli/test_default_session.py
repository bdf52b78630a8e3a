"""What we write gives the reported figure in onnxruntime with its default optimizations."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from nets import TOKENS, Net, cnn, encoder, normal
from qdq import Qdq
from tools import REGRESSIONS, outputs, quantscope, saved, sqnr

CASE = REGRESSIONS / "default-session"


def dense():
    net = Net(x=[1, 64])
    hidden = net.Relu(net.Gemm("x", net.weight(64, 64), net.weight(64)))
    hidden = net.Relu(net.Add(net.MatMul(hidden, net.weight(64, 64)), net.weight(64)))
    net.MatMul(net.Transpose(net.MatMul(net.weight(64, 64), net.Transpose(hidden))), net.weight(64, 16))
    return net.model()


def with_tiny_weights():
    """One channel's bias is too large for int32 at the step of its weights."""
    net = Net(x=[1, 3, 8, 8])
    weight = net.weight(4, 3, 3, 3) * np.float32([1, 1, 1, 1e-9])[:, None, None, None]
    net.Conv(net.Conv("x", weight, np.float32([0, 1, 2, 3])), net.weight(4, 4, 1, 1), net.weight(4))
    return net.model()


CASES = {
    "cnn": (cnn(True), {"x": normal(16, 3, 8, 8)}),
    "encoder": (encoder(), TOKENS),
    "dense": (dense(), {"x": normal(8, 64) + np.float32(30) * (np.arange(64) == 3)}),
    "tiny weights": (with_tiny_weights(), {"x": normal(8, 3, 8, 8)}),
    "outliers": (onnx.load(CASE / "mm.onnx"), dict(np.load(CASE / "tok.npz"))),
    "dilated pool": (onnx.load(CASE / "dilated_pool.onnx"), dict(np.load(CASE / "img.npz"))),
}


def reported_and_measured(case, *options):
    model, data = CASES[case]
    given = "--data", saved(data, "data"), "--split=first", "--json=report.json"
    quantscope("quantize", saved(model, "float"), *given, *options, "-o", "out.onnx")
    found = outputs(onnx.load("out.onnx"), data, ort.SessionOptions().graph_optimization_level)
    return json.loads(Path("report.json").read_text())["outputs"][0]["total"]["sqnr_db"], sqnr(
        outputs(model, data), found
    )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("granularity", [[], ["--per-tensor"]])
@pytest.mark.parametrize(
    ("scheme", "placement"),
    [(scheme, "inputs") for scheme in ("8a8w", "int8", "16a8w", "16a16w", "16a4w", "w8", "w4")]
    + [(scheme, "every-tensor") for scheme in ("16a8w", "16a16w", "16a4w")],
)
def test_the_figure_holds(case, scheme, placement, granularity):
    reported, measured = reported_and_measured(case, "--scheme", scheme, "--placement", placement, *granularity)
    assert measured == pytest.approx(reported, abs=0.7)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("scheme", ["8a8w", "int8"])
def test_the_figure_holds_for_an_npus_scheme_that_is_stored_as_uint8(case, scheme):
    reported, measured = reported_and_measured(case, "--scheme", scheme, "--placement=every-tensor", "--int8-to-uint8")
    assert measured == pytest.approx(reported, abs=0.7)


@pytest.mark.parametrize("case", CASES)
def test_fp16_does_no_worse_than_reported(case):
    reported, measured = reported_and_measured(case, "--scheme=fp16")
    assert measured > reported - 0.5


@pytest.mark.parametrize("scheme", ["8a8w", "int8"])
def test_a_dilated_pool_loads_with_quantizers_on_every_tensor(scheme):
    assert reported_and_measured("dilated pool", "--scheme", scheme)[1] > 10


def test_weights_for_a_cpu_cannot_saturate_and_those_for_an_npu_stay_int8():
    """Whether the processor that runs this has VNNI or not."""
    for placement, dtype in [("inputs", "uint8"), ("every-tensor", "int8")]:
        reported_and_measured("cnn", "--placement", placement)
        assert Qdq(onnx.load("out.onnx")).types("y")[:2] == ["uint8", dtype]
