"""Training, against PyTorch's and as onnxruntime runs its result."""

import json
from pathlib import Path

import forms
import numpy as np
import onnx
import planted
import pytest
from lite import pair
from nets import Net, normal
from tools import DEMO, ROOT, only, output_sqnr, outputs, quantized, quantscope, refusal, saved, task_scores

TRAINING = ROOT / "tests/fixtures/training"
TEXTS = TRAINING / "topics.csv", "--tokenizer", TRAINING / "tokenizer.json"


def tune(model, data, *options, status=0):
    given = saved(model, "float"), "--data", saved(data, "data")
    done = quantscope("tune", *given, *options, "-o", "tuned.onnx", "--json", "report.json", status=status)
    onnx.checker.check_model("tuned.onnx")
    report = json.loads(Path("report.json").read_text())
    return report | {"text": done.stdout, "training": report["quantization"]["training"]}


def tuned():
    return onnx.load("tuned.onnx")


def stored(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def moved_digits():
    """The demo's digits, each also moved by a pixel in every direction, with every label shifted by one."""
    data = np.load(DEMO[2])
    steps = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    images = np.concatenate([np.roll(data["image"], step, (2, 3)) for step in steps])
    images = np.concatenate([images, 0.9 * images])
    return {"image": images, "labels": np.tile((data["labels"] + 1) % 10, 2 * len(steps))}


@pytest.mark.parametrize(("name", "data"), [("cnn", [TRAINING / "images.npz"]), ("bert", TEXTS)])
def test_weight_gradients_are_pytorchs(name, data):
    one_step = "--epochs=1", "--split=first", "--calibration-samples=8", "--warmup-steps=1", "--max-grad-norm=0"
    tune(TRAINING / f"{name}.onnx", *data, *one_step, "--checkpoint", "checkpoint")
    # The first rate is zero, so the weights are as they were. AdamW's means are then a tenth of the gradient.
    content = Path("checkpoint").read_bytes().split(b"\n", 1)[1]
    floats = np.frombuffer(content, "<f4")
    for key, (weight, gradient) in np.load(TRAINING / f"{name}_gradients.npz").items():
        weight, gradient = (weight, gradient) if weight.tobytes() in content else (weight.T, gradient.T)
        start = len(floats) // 2 + 2 * (content.index(weight.tobytes()) // 4)
        np.testing.assert_allclose(10 * floats[start : start + weight.size], gradient.ravel(), 1e-3, 1e-6, err_msg=key)


def test_a_small_bert_follows_pytorchs_loss_curve_and_is_then_quantized():
    schedule = "--epochs=4", "--learning-rate=2e-3", "--warmup-steps=6", "--batch-size=8", "--accumulation=2"
    order = "--split=first", "--calibration-samples=256", "--no-shuffle"
    report = tune(TRAINING / "bert.onnx", *TEXTS, *schedule, *order, "--plot", "loss.svg")
    expected, training = json.loads((TRAINING / "bert_training.json").read_text()), report["training"]
    np.testing.assert_allclose(training["losses"], expected["losses"], atol=0.02)
    assert [epoch["accuracy"] for epoch in training["epochs"][1:]] == pytest.approx(expected["accuracies"], abs=0.02)
    assert task_scores(report)["top1"] == pytest.approx(max(expected["accuracies"]), abs=0.02)
    assert task_scores(report)["top1"] > 0.7 and Path("loss.svg").read_text().count("<polyline") == 2
    assert "QuantizeLinear" not in forms.operators(tuned())

    quantscope(
        "quantize", "tuned.onnx", "--data", *TEXTS, "--float-embeddings", "-o", "int8.onnx", "--json", "int8.json"
    )
    classes = json.loads(Path("int8.json").read_text())["task"]["classes"]
    assert len(classes) == 3 and all(own["quantized"] > 0.6 for own in classes)


def test_a_trained_head_is_no_conversion_fault():
    data = moved_digits()
    tune(DEMO[0], data, "--scheme=8a8w", "--epochs=10", "--learning-rate=0.03", "--train=op:Gemm")
    np.savez("moved.npz", **data)
    quantscope("diagnose", DEMO[0], "tuned.onnx", "--data", "moved.npz", "--json", "diagnosis.json")
    (finding,) = json.loads(Path("diagnosis.json").read_text())["findings"]
    assert finding["cause"] == "different-checkpoint" and "1 of its 11 weights" in finding["evidence"]


def test_the_demo_learns_shifted_labels_with_its_quantizers_on():
    data = moved_digits()
    report = tune(DEMO[0], data, "--scheme=8a8w", "--epochs=10", "--learning-rate=0.003")
    right = (outputs(tuned(), data).argmax(-1).ravel() == data["labels"]).mean()
    best = report["training"]["epochs"][report["training"]["best_epoch"]]
    assert right > 0.9 and task_scores(report)["top1"] == pytest.approx(best["accuracy"], abs=0.02)
    assert not forms.float_operands(tuned()) and task_scores(report, "float")["top1"] < 0.2


def test_any_number_of_threads_and_a_resumed_run_give_the_same_file():
    options = (
        "--scheme=8a4w",
        "--rounding=nearest",
        "--learning-rate=0.001",
        "--decay-power=0",
        "--warmup-steps=0",
        "--learn-from=float",
    )
    tune(DEMO[0], DEMO[2], *options, "--epochs=4", "--threads=3")
    whole = tuned()
    tune(DEMO[0], DEMO[2], *options, "--epochs=2", "--threads=1", "--checkpoint=state")
    report = tune(DEMO[0], DEMO[2], *options, "--epochs=4", "--resume=state", "--checkpoint=state")
    assert tuned() == whole and len(report["training"]["epochs"]) == 5 and report["training"]["best_epoch"] > 0

    given = "tune", DEMO[0], "--data", DEMO[2], "-o", "no.onnx"
    assert "state: it is of another model, scheme or data" in refusal(*given, "--resume=state")
    Path("short").write_bytes(Path("state").read_bytes()[:-4])
    assert "short: it is cut short" in refusal(*given, *options, "--resume=short")
    assert "tuned.onnx: it is not a checkpoint" in refusal(*given, "--resume=tuned.onnx")


@pytest.mark.parametrize(("rounding", "gain"), [("nearest", 3), ("optimized", -1)])
def test_distillation_gains_on_unseen_samples_or_keeps_what_it_had(rounding, gain):
    model, data = onnx.load(DEMO[0]), {"image": moved_digits()["image"][:576]}
    seen, unseen = only(data, slice(448)), only(data, slice(448, None))
    recipe = "--scheme=8a4w", "--rounding", rounding
    rounded = quantized(model, seen, *recipe)[0]
    tune(model, seen, *recipe, "--epochs=6", "--learning-rate=0.001")
    assert output_sqnr(model, tuned(), unseen) > output_sqnr(model, rounded, unseen) + gain


@pytest.mark.parametrize("form", ["qdq", "qdq-per-channel", "qoperator", "dynamic"])
def test_the_users_own_model_is_trained_in_its_form(form):
    model, data = planted.classifier(1), {"x": np.concatenate([planted.images(seed)["x"] for seed in range(6)])}
    shrunk = {"x": 0.5 * data["x"]}
    quant_model = forms.FORMS[form](model, shrunk)
    report = tune(model, data, saved(quant_model, "quantized"), "--epochs=4", "--learning-rate=0.002", "--task=none")
    before, after = (output_sqnr(model, own, planted.images(9)) for own in (quant_model, tuned()))
    assert forms.operators(tuned()) == forms.operators(quant_model)
    assert after > before + 3 * (form != "dynamic") - 0.3
    best = report["training"]["epochs"][report["training"]["best_epoch"]]
    assert -10 * np.log10(best["loss"]) == pytest.approx(report["outputs"][0]["total"]["sqnr_db"], abs=1)


def test_a_rate_that_only_harms_gives_the_model_back():
    report = tune(DEMO[0], DEMO[2], DEMO[1], "--learn-from=float", "--learning-rate=0.5")
    assert report["training"]["best_epoch"] == 0 and "No epoch beats the start" in report["text"]
    assert Path("tuned.onnx").read_bytes() == DEMO[1].read_bytes()


def test_a_loss_that_is_not_finite_stops_it_with_the_best_so_far():
    net = Net(x=[1, 4])
    net.MatMul(net.Exp(net.MatMul("x", net.weight(4, 8))), net.weight(8, 3), out="logits")
    data = {"x": normal(32, 4), "labels": np.arange(32) % 3}
    report = tune(net.model(), data, "--learning-rate=1000", "--batch-size=4", status=1)
    assert "STOPPED at step" in report["text"] and np.isfinite(outputs(tuned(), data)).all()


def test_only_the_chosen_layers_are_trained():
    before = stored(onnx.load(TRAINING / "bert.onnx"))
    report = tune(TRAINING / "bert.onnx", *TEXTS, "--train=op:Gemm", "--freeze=*pooler*", "--learning-rate=0.01")
    changed = {name for name, values in stored(tuned()).items() if name in before and (values != before[name]).any()}
    assert changed == {"classifier.weight", "classifier.bias"} and report["training"]["parameters"] == 32 * 3 + 3


def test_refusals():
    given, images = ("tune", DEMO[0], "-o", "no.onnx"), saved({"image": np.load(DEMO[2])["image"]}, "images")
    assert "random inputs" in refusal(*given, "--scheme=8a8w")
    assert "nothing to learn" in refusal(*given, "--data", images)
    assert "has no classes or answers" in refusal(*given, "--data", images, "--scheme=8a8w", "--learn-from=labels")
    assert '"nowhere" matches no layer' in refusal(*given, "--data", DEMO[2], "--train=nowhere")
    assert "must be above 0" in refusal(*given, "--data", DEMO[2], "--learning-rate=0")
    assert "no sample is left" in refusal(*given, "--data", DEMO[2], "--calibration-samples=64")
    assert "float model in ONNX" in refusal("tune", *pair("tflite/cnn_int8"), "-o", "no.tflite")
    assert not Path("no.onnx").exists()
