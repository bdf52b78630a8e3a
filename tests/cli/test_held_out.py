"""A reported figure is of samples that the model was not made from."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from tools import DEMO, only, output_sqnr, outputs, quantscope, refusal, saved, scored_rows, task_scores

FLOAT, QUANTIZED, DATA = DEMO
DIGITS = dict(np.load(DATA))
IMAGES = {"image": DIGITS["image"]}
SORTED = only(DIGITS, np.argsort(DIGITS["labels"], kind="stable"))


def made(command, *options, status=0):
    models = [FLOAT] if command == "quantize" else [FLOAT, QUANTIZED]
    done = quantscope(command, *models, *options, "-o", "out.onnx", "--json=report.json", status=status)
    return json.loads(Path("report.json").read_text()), done.stdout


def true_sqnr(data):
    return output_sqnr(onnx.load(FLOAT), onnx.load("out.onnx"), data)


def test_a_figure_from_few_samples_holds_on_all():
    report, _ = made("quantize", "--data", DATA, "--samples=8", "--scheme=16a16w")
    figure, scored = report["outputs"][0]["total"]["sqnr_db"], scored_rows(report)
    assert len(scored) == report["quantization"]["calibration_samples"] == 4 and max(scored) < 8
    assert figure == pytest.approx(true_sqnr(only(IMAGES, scored)), abs=0.1)
    assert figure == pytest.approx(true_sqnr(IMAGES), abs=3)


@pytest.mark.parametrize("command", [["quantize"], ["fix", "--target-sqnr=28"]])
def test_sorted_data_is_split_by_class_and_always_alike(command):
    first, second = (made(*command, "--data", saved(SORTED, "sorted"))[0] for _ in range(2))
    assert scored_rows(first) == scored_rows(second) and first["samples"] == 16
    assert set(SORTED["labels"][scored_rows(first)]) == set(range(10))


def test_sorted_data_with_no_labels_is_shuffled():
    report, _ = made("quantize", "--data", saved({"image": SORTED["image"]}, "sorted"))
    assert len(set(SORTED["labels"][scored_rows(report)])) >= 6


def test_a_target_is_not_confirmed_on_one_class():
    given = "--data", saved(SORTED, "sorted"), "--samples", np.sum(SORTED["labels"] == 0)
    report, text = made("fix", *given, "--target-sqnr=20", status=1)
    assert report["fix"]["after"]["sqnr_db"] > 20 and not report["fix"]["met"]
    assert "is NOT confirmed" in text and "only 1 of the 10 classes" in text


def test_test_data_that_is_the_calibration_data_is_noticed():
    report, text = made("quantize", "--data", DATA, "--test-data", saved(SORTED, "sorted"))
    assert not report["quantization"]["held_out"] and "scored on the same" in text


def test_repeats_in_test_data_are_left_out():
    report, text = made("fix", "--data", DATA, "--test-data", DATA, "--target-sqnr=28")
    assert (report["fix"]["repeated_samples"], report["samples"]) == (48, 16) and "48 repeat" in text
    given = "--data", saved(only(DIGITS, slice(40)), "first"), "--test-data", saved(only(DIGITS, slice(30, 64)), "last")
    assert made("quantize", *given)[0]["samples"] == 24


@pytest.mark.parametrize("command", [["quantize"], ["fix", "--target-sqnr=25"]])
def test_each_data_set_has_its_own_labels(command):
    for name, part in [("first", slice(32)), ("last", slice(32, 64))]:
        np.save(f"{name}.npy", DIGITS["image"][part])
        np.save(f"{name}_classes.npy", DIGITS["labels"][part])
    given = *command, "--data=first.npy", "--labels=first_classes.npy", "--test-data=last.npy"
    if command == ["quantize"]:
        assert "--test-labels" in refusal(*command, FLOAT, *given[1:], "-o", "no.onnx")
    else:
        assert "top1" not in task_scores(made(*given)[0])
    top1 = made(*given, "--test-labels=last_classes.npy")[0]["task"]["scores"][0]
    answers = outputs(onnx.load(FLOAT), only(IMAGES, slice(32, 64))).argmax(-1).ravel()
    assert top1["float"] == np.mean(answers == DIGITS["labels"][32:])


def test_a_stored_recipe_that_counts_its_samples_still_takes_the_first():
    Path("recipe.json").write_text('{"quantscope_recipe": 1, "calibration_samples": 50}')
    assert scored_rows(made("quantize", "--data", DATA, "--recipe=recipe.json")[0]) == list(range(50, 64))
