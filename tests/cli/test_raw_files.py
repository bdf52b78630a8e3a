"""Raw files, whose bytes state neither their type nor their layout."""

import numpy as np
import onnx
import pytest
from nets import single
from tools import DEMO, REGRESSIONS, compare, output_sqnr, refusal, run, saved

RAW = REGRESSIONS / "raw-files"


def pair(index_type):
    return RAW / f"fp32_{index_type}.onnx", RAW / f"int8_{index_type}.onnx"


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_the_layout_is_honoured(layout):
    report = compare(*pair("i64"), RAW / f"{layout}.txt", "--layout", layout)
    assert report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(38.6, abs=0.05)


@pytest.mark.parametrize("index_type", ["i64", "i32"])
@pytest.mark.parametrize("dump", ["out_native", "out_default"])
def test_integer_outputs_of_qnn_net_run_in_either_type(index_type, dump):
    report = compare(*pair(index_type), RAW / "nchw.txt", "--dump", RAW / dump)
    mask = next(layer for layer in report["layers"] if layer["tensor"] == "mask")
    assert mask["device"]["agreement"] == pytest.approx(0.992, abs=0.001)


@pytest.mark.parametrize(("name", "dtype"), [("ids_f32.raw", np.float32), ("ids_i32.raw", np.int32)])
def test_token_ids_as_qnn_net_run_takes_them(name, dtype):
    table = onnx.numpy_helper.to_array(onnx.load(RAW / "ids.onnx").graph.initializer[0])
    [sample] = run(RAW / "ids.onnx", RAW / name)
    assert np.array_equal(sample["y"][0], table[np.fromfile(RAW / name, dtype).astype(int)])


@pytest.mark.parametrize(
    ("name", "dtype", "white", "options"),
    [("digits_f16.raw", "float16", 1, []), ("digits_u8.raw", "uint8", 255, ["--mean=0", "--std=255"])],
)
def test_a_narrow_type_is_refused_until_it_is_stated(name, dtype, white, options):
    message = refusal("compare", *DEMO[:2], "--data", RAW / name)
    assert name in message and "--dtype" in message
    report = compare(*DEMO[:2], RAW / name, "--dtype", dtype, *options)
    images = {"image": np.fromfile(RAW / name, dtype).reshape(64, 1, 8, 8).astype(np.float32) / white}
    expected = output_sqnr(*map(onnx.load, DEMO[:2]), images)
    assert report["samples"] == 64 and report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(expected, abs=0.2)


def test_a_type_that_is_not_one_is_refused():
    np.ones(4, np.float32).tofile("x.raw")
    given = "run", saved(single("Identity"), "model"), "--data=x.raw", "--out=out"
    assert "float33" in refusal(*given, "--dtype=float33") and "z" in refusal(*given, "--dtype=z=float32")
