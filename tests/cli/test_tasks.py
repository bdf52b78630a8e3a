"""Task accuracy from arrays, beside NumPy's."""

from pathlib import Path

import numpy as np
import pytest
from nets import Net, normal, single
from tools import compare, refusal, saved, task_scores

LOGITS = normal(40, 10)
GAINS = np.linspace(0.3, 1.7, 10, dtype=np.float32)
LABELS = (LOGITS + normal(40, 10, seed=2)).argmax(1)


def models(shape=("batch", 10)):
    return [single("Mul", gains, shape=shape) for gains in (np.ones(10, np.float32), GAINS)]


def within(logits, classes, top):
    return np.mean([wanted in np.argsort(-row)[:top] for row, wanted in zip(logits, classes, strict=True)])


@pytest.mark.parametrize("form", ["archive", "npy", "text", "batches"])
def test_top_1_and_top_5(form):
    np.save("labels.npy", LABELS)
    np.savetxt("labels.txt", LABELS)
    data = {"x": LOGITS} | ({"labels": LABELS} if form in ("archive", "batches") else {})
    options = {"npy": ["--labels=labels.npy"], "text": ["--labels=labels.txt"]}.get(form, [])
    report = compare(*models((4, 10) if form == "batches" else ("batch", 10)), data, *options)
    for side, logits in [("float", LOGITS), ("quantized", LOGITS * GAINS)]:
        agreement = within(logits, LOGITS.argmax(1), 1)
        expected = {"top1": within(logits, LABELS, 1), "top5": within(logits, LABELS, 5), "agreement": agreement}
        assert task_scores(report, side) == pytest.approx(expected)
        by_class = {label: np.mean(logits[label == LABELS].argmax(1) == label) for label in set(LABELS)}
        assert {row["class"]: row[side] for row in report["task"]["classes"]} == pytest.approx(by_class)


def test_without_labels_there_is_agreement_and_what_changed_most():
    report = compare(*models(), {"x": LOGITS})
    best, other = LOGITS.argmax(1), LOGITS * GAINS
    assert task_scores(report) == pytest.approx(
        {"agreement": within(other, best, 1), "top5_agreement": within(other, best, 5)}
    )
    noise = ((LOGITS - other) ** 2).sum(1) / (LOGITS**2).sum(1)
    order = sorted(range(40), key=lambda row: (other[row].argmax() == best[row], -noise[row]))
    assert [item["name"] for item in report["task"]["changed"]] == [f"sample {row}" for row in order[:20]]


def test_a_result_that_is_not_finite_is_never_right():
    broken = single("Mul", np.full(10, np.nan, np.float32), shape=("batch", 10))
    report = compare(models()[0], broken, {"x": LOGITS, "labels": np.zeros(40, int)})
    assert task_scores(report) == {"top1": 0, "top5": 0, "agreement": 0}


def test_labels_that_do_not_fit_are_never_used():
    np.save("labels.npy", LABELS[1:])
    paths = [saved(model, name) for model, name in zip(models(), "ab", strict=True)]
    message = refusal("compare", *paths, "--data", saved({"x": LOGITS}, "data"), "--labels=labels.npy")
    assert "labels.npy: it has 39 labels, but the data has 40 rows" in message
    report = compare(*models(), {"x": LOGITS, "labels": LABELS + 1})
    assert "top1" not in task_scores(report) and "classes 0 to 9" in report["task"]["labels"]


def test_embeddings_are_pooled_over_the_unmasked_tokens():
    def model(gains):
        net = Net(x=["batch", 6, 10], attention_mask=(np.int64, ["batch", 6]))
        net.Mul("x", gains, out="last_hidden_state")
        return net.model()

    tokens, mask = normal(5, 6, 10), np.tril(np.ones((5, 6), np.int64), 1)
    report = compare(model(np.ones(10, np.float32)), model(GAINS), {"x": tokens, "attention_mask": mask})
    pooled = (tokens * mask[..., None]).sum(1)
    cosines = (pooled * pooled * GAINS).sum(1) / np.linalg.norm(pooled, axis=1) / np.linalg.norm(pooled * GAINS, axis=1)
    assert task_scores(report) == {"cosine": pytest.approx(cosines.mean())}
    assert report["task"]["changed"][0]["name"] == f"sample {cosines.argmin()}"


@pytest.mark.parametrize("dump", ["device.npz", "results"])
def test_a_device_stands_beside_the_two_models(dump):
    device = LOGITS * GAINS + normal(40, 10, seed=5) * 0.3
    np.savez("device.npz", y=device)
    for index, row in enumerate(device):
        Path(f"results/Result_{index}").mkdir(parents=True)
        row.tofile(f"results/Result_{index}/y.raw")
    report = compare(*models(), {"x": LOGITS, "labels": LABELS}, "--dump", dump, "--samples=30")
    assert task_scores(report, "device")["top1"] == pytest.approx(within(device[:30], LABELS[:30], 1))
    message = refusal(
        "compare", "float.onnx", "quantized.onnx", "--data", saved({"x": LOGITS[:7]}, "few"), "--dump", dump
    )
    assert "results for 40 samples, but there are 7" in message


def test_selections_of_unlike_size_have_no_task():
    def detector(threshold):
        net = Net(x=[1, 10])
        net.Expand(net.Unsqueeze(net.Compress(net.Flatten("x"), net.Greater(net.Squeeze("x"), threshold)), [1]), [1, 6])
        return net.model()

    data = {"x": np.float32([[3] + [0] * 9, [1] * 10])}
    assert "task" not in compare(detector(0.5), detector(2.0), data)
