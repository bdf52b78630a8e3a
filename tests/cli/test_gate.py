"""What `--fail-under` judges: each output, as its user receives it."""

import numpy as np
import onnx
import pytest
from nets import IMAGES, Net, cnn, ints, normal
from tools import DEMO, REGRESSIONS, compare, quantize, quantscope, reference, refusal, rows, scores, sqnr

ROWS = {"x": normal(8, 16)}


def test_numbers_behind_a_nonzero_are_scored_as_numbers():
    case = REGRESSIONS / "nonzero-upstream"
    report = compare(case / "fp32.onnx", case / "int8.onnx", case / "x.npy", "--fail-under=40", status=1)
    [output] = report["outputs"]
    assert output["total"]["sqnr_db"] == pytest.approx(-6.0, abs=0.1) and "agreement" not in output["total"]


def test_only_the_indices_of_a_nonzero_are_a_selection():
    def scatterer(gain):
        net = Net(x=[1, 16])
        places = net.Transpose(net.NonZero(net.Greater("x", 0.0), out="places"))
        picked = net.GatherND("x", places)
        back = net.ScatterND(net.Mul("x", 0.0), places, picked, out="back")
        net.Tanh(net.Mul(back, gain, out="scaled"), out="y")
        return net.model()

    report = compare(scatterer(1.0), scatterer(1.1), ROWS)
    assert scores(report)["scaled"] == pytest.approx(20, abs=0.01)
    assert not {"back", "scaled", "y"} & {row["tensor"] for row in report["layers"] if "agreement" in row["total"]}


def test_the_values_of_a_top_k_are_judged_themselves():
    def ranker(gain):
        net = Net(x=[1, 16])
        values, _ = net.TopK("x", ints(3), out=["values", "places"])
        net.Mul(values, gain, out="y")
        return net.model()

    report = compare(ranker(1.0), ranker(1.5), ROWS, "--fail-under=7", status=1)
    assert report["outputs"][0]["worst_sqnr_db"] == pytest.approx(20 * np.log10(2), abs=0.01)


def padded_detector(confidence_gain=1.0, box_gain=1.0):
    """Up to 8 rows of a box in pixels, a confidence and a class, padded to 50 as Ultralytics exports them."""
    net = Net(x=[1, 16])
    corners = net.Mul(
        net.Sigmoid(net.Reshape(net.MatMul("x", net.weight(16, 120)), ints(1, 30, 4))), 640.0, out="boxes"
    )
    sure = net.Sigmoid(net.Reshape(net.MatMul("x", net.weight(16, 30)), ints(1, 1, 30)), out="scores")
    kept = net.Gather(net.NonMaxSuppression(corners, sure, ints(8), 0.5, 0.3), np.int64(2), axis=1)
    columns = [
        net.Mul(net.Gather(net.Reshape(corners, ints(30, 4)), kept), box_gain),
        net.Mul(net.Gather(net.Reshape(sure, ints(30, 1)), kept), confidence_gain),
        net.Gather(np.arange(30, dtype=np.float32)[:, None] % 3, kept),
    ]
    found = net.Concat(*columns, axis=1)
    missing = net.Sub(ints(50), net.Shape(kept))
    net.Pad(found, net.Concat(ints(0, 0), missing, ints(0), axis=0), out="y")
    return net.model()


def test_padding_rows_do_not_hide_lost_confidences():
    assert np.mean(np.all(np.concatenate(reference(padded_detector(), rows(ROWS), ["y"])["y"]) == 0, axis=1)) > 0.8
    report = compare(padded_detector(), padded_detector(confidence_gain=0.0), ROWS, "--fail-under=5", status=1)
    assert report["outputs"][0]["worst_sqnr_db"] == 0


def test_a_detector_is_judged_by_its_worst_column():
    report = compare(padded_detector(), padded_detector(1.01, 1.001), ROWS, "--fail-under=39")
    [output] = report["outputs"]
    assert output["total"]["agreement"] == 1 and output["worst_sqnr_db"] == pytest.approx(40, abs=0.1)


def test_columns_of_unlike_size_are_parts_with_no_concat_to_show_it():
    def scaler(last):
        net = Net(x=[1, 20, 5])
        net.Mul("x", np.float32([300, 300, 300, 300, last]), out="y")
        return net.model()

    report = compare(scaler(1), scaler(0), {"x": normal(4, 20, 5)}, "--fail-under=20", status=1)
    assert report["outputs"][0]["total"]["sqnr_db"] > 50 and report["outputs"][0]["worst_sqnr_db"] == 0


def attention(mask_value, gain):
    net = Net(x=[1, 16])
    mask = np.where(np.arange(16) < 10, 0, mask_value).astype(np.float32)
    net.Softmax(net.Add(net.Mul("x", gain), mask, out="masked"), out="y")
    return net.model("y", "masked")


@pytest.mark.parametrize("mask_value", [-1e4, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize(("gain", "expected", "status"), [(0.0, 0, 1), (1.001, 60, 0)])
def test_a_masked_tensor_is_judged_by_its_unmasked_values(mask_value, gain, expected, status):
    report = compare(attention(mask_value, 1.0), attention(mask_value, gain), ROWS, "--fail-under=40", status=status)
    masked = report["outputs"][1]
    assert masked["total"]["unmasked"]["sqnr_db"] == masked["worst_sqnr_db"] == pytest.approx(expected, abs=0.01)
    printed = quantscope("compare", "float.onnx", "quantized.onnx", "--data=data.npz").stdout
    assert f" {expected}.0 dB" in next(line for line in printed.splitlines() if line.startswith("  masked"))


def test_the_five_metrics_of_a_masked_tensor_keep_their_definitions():
    models = attention(-1e4, 1.0), attention(-1e4, 0.0)
    values = [reference(model, rows(ROWS), ["masked"])["masked"] for model in models]
    assert compare(*models, ROWS)["outputs"][1]["total"]["sqnr_db"] == pytest.approx(sqnr(*values), abs=0.01)


def test_a_mask_that_was_lost_is_not_left_out():
    compare(attention(-np.inf, 1.0), attention(0, 1.0), ROWS, "--fail-under=10", status=1)


@pytest.mark.parametrize("command", [["compare"], ["diagnose"], ["fix", "--target-sqnr=30", "-o", "no.onnx"]])
def test_models_in_the_wrong_order_are_refused(command):
    message = refusal(*command, DEMO[1], DEMO[0], "--data", DEMO[2])
    assert "digits_int8.onnx" in message and "order" in message


def test_two_quantized_models_may_be_compared():
    onnx.save(quantize(cnn(), IMAGES), "first.onnx")
    assert compare("first.onnx", quantize(cnn(), IMAGES, per_channel=True), IMAGES)["outputs"][0]["worst_sqnr_db"] > 20
