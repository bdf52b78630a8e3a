"""Metrics and comparators of the user's own, against the same functions on onnxruntime's outputs."""

import re

import numpy as np
import onnx
import pytest
import quantscope as qs
from demo import DATA, FLOAT, IMAGES, INT8, LABELS, largest_error, logits, margin

DISTANCE = qs.Metric(largest_error, against="float", lower_is_better=True)


def mean_margin(model):
    return np.mean([margin(*item) for item in zip(logits(model), LABELS, strict=True)])


@pytest.mark.parametrize(
    "given", [{"data": DATA}, {"data": (IMAGES, LABELS)}, {"data": IMAGES, "labels": LABELS.tolist()}]
)
def test_a_metric_is_its_mean_over_the_items(given):
    report = qs.compare(FLOAT, INT8, metric=margin, **given)
    [score] = report.task.scores
    assert (score.metric, score.name) == ("custom", "margin")
    assert [score.float, score.quantized] == pytest.approx([mean_margin(FLOAT), mean_margin(INT8)], abs=0.02)
    assert score.interval[0] < score.quantized < score.interval[1]
    assert report.verdict.summary.startswith("margin ")


def test_labels_may_be_anything_and_items_may_be_left_out():
    def of_sevens(output, label):
        return output[7] if label["word"] == "7" else None

    data = [(IMAGES[at : at + 8], [{"word": str(label)} for label in LABELS[at : at + 8]]) for at in range(0, 64, 8)]
    [score] = qs.compare(FLOAT, INT8, data, metric=of_sevens).task.scores
    assert score.float == pytest.approx(logits(FLOAT)[LABELS == 7, 7].mean(), rel=1e-5)


def test_several_outputs_come_by_name():
    model = onnx.load(FLOAT)
    model.graph.output.add(name="view")
    seen = []
    qs.compare(model, model, IMAGES[:1], metric=qs.Metric(lambda output, _: seen.append(output), against="float"))
    assert seen[0].keys() == {"logits", "view"} and seen[0]["logits"] == pytest.approx(logits(FLOAT)[0], abs=1e-4)


def test_the_verdict_follows_the_metric():
    def grade(function, **options):
        return qs.compare(FLOAT, INT8, DATA, metric=qs.Metric(function, **options)).verdict.grade

    assert grade(lambda output, reference: np.allclose(output, reference), against="float") == "broken"
    assert grade(lambda output, label: 1000 + margin(output, label)) == "sound"
    assert grade(lambda output, label: -1000 - margin(output, label), lower_is_better=True) == "sound"
    assert grade(lambda a, b: 1 + largest_error(a, b), against="float", lower_is_better=True) == "broken"


def test_fix_aims_at_the_metric():
    def distance(model):
        return np.abs(logits(FLOAT) - logits(model)).max(1).mean()

    target = distance(INT8) / 3
    result = qs.fix(FLOAT, INT8, DATA, metric=DISTANCE, target=target)
    assert (result.report.fix.met, result.report.fix.metric) == (True, "custom_loss")
    assert distance(result.model) < target
    assert not qs.fix(FLOAT, INT8, DATA, metric=margin, target=2 * mean_margin(FLOAT)).report.fix.met


def test_test_data_has_labels_of_its_own():
    result = qs.quantize(FLOAT, (IMAGES[:40], LABELS[:40]), test_data=(IMAGES[40:], LABELS[40:]), metric=margin)
    expected = [margin(*item) for item in zip(logits(FLOAT)[40:], LABELS[40:], strict=True)]
    assert result.report.task.scores[0].float == pytest.approx(np.mean(expected), rel=1e-5)


def test_comparators_see_every_layer():
    def peak(reference, _, site):
        return reference.max() if site.comparison == "total" else None

    report = qs.compare(FLOAT, INT8, DATA, comparators={"peak": peak, "absolute": lambda a, b: abs(a - b).sum()})
    assert report.layers[-1].total.custom["peak"] == pytest.approx(logits(FLOAT).max(1).mean(), rel=1e-5)
    assert "peak" not in report.layers[-1].own.custom
    table = report.to_dataframe()
    assert list(table["own.custom.absolute"]) == pytest.approx(list(table["own.tae"]), rel=1e-4)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"metric": lambda *_: 1 // 0}, ZeroDivisionError, "by zero"),
        ({"comparators": {"mine": lambda *_: {}["key"]}}, KeyError, "key"),
        ({"metric": lambda output, _: output}, TypeError, "must return one number"),
        ({"metric": margin, "data": IMAGES}, qs.InvalidInputError, "margin: it needs labels"),
        ({"metric": margin, "labels": [0.5] * 3}, qs.InvalidInputError, "it has 3 labels, but the data has 64 rows"),
        ({"target": 0.5}, qs.InvalidInputError, "needs a metric of your own"),
    ],
)
def test_a_fault_in_the_users_function_reaches_them(given, error, message):
    with pytest.raises(error, match=re.escape(message)):
        qs.fix(FLOAT, INT8, **{"data": DATA, "samples": 16} | given)
