"""Perplexity, KL, their gates and harm in KL, against onnxruntime."""

import json
from pathlib import Path

import numpy as np
import pytest
from nets import Net, ints, normal
from scipy.special import log_softmax
from task_models import WORDS, language_feed, language_model, rounded, sentences, write_tokenizer
from tools import compare, quantscope, refusal, run, saved, session, sqnr, task_scores

TEXTS = sentences(9, 30, 17, 24, 2, 12)
GIVEN = ["--tokenizer", "tokenizer.json"]


@pytest.fixture(autouse=True)
def files():
    write_tokenizer()
    Path("texts.csv").write_text("\n".join(["text", *TEXTS]))


def ids_of(text):
    return [WORDS.index(word) for word in text.split()]


def logits(model, rows):
    runner = session(model)
    return [runner.run(["logits"], language_feed(row))[0][0].astype(np.float64) for row in rows]


def figures(float_model, model, rows):
    own, other = ([log_softmax(row, -1) for row in logits(one, rows)] for one in (float_model, model))
    picked = [logs[np.arange(len(row) - 1), row[1:]] for logs, row in zip(other, rows, strict=True)]
    own, other = np.concatenate(own), np.concatenate(other)
    return {
        "perplexity": np.exp(-np.concatenate(picked).mean()),
        "kl": (np.exp(own) * (own - other)).sum(-1).mean(),
        "agreement": (own.argmax(-1) == other.argmax(-1)).mean(),
    }


def test_a_table_of_texts_needs_no_cache_mask_or_positions():
    model = language_model()
    report = compare(model, rounded(model, 7), "texts.csv", *GIVEN)
    expected = figures(model, rounded(model, 7), [ids_of(text) for text in TEXTS])
    assert (report["task"]["kind"], task_scores(report)) == ("language-model", pytest.approx(expected, rel=1e-4))
    assert all(
        low < score["quantized"] < high for score in report["task"]["scores"] for low, high in [score["interval"]]
    )
    outputs = [(output["tensor"], output.get("ignored")) for output in report["outputs"]]
    assert outputs == [("logits", None), ("present.0.key and 1 more", True)]
    assert "cat" not in json.dumps(report["task"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_plain_text_is_cut_into_passages(encoding):
    Path("book.txt").write_bytes("\r\n".join(TEXTS).encode(encoding))
    ids, model = ids_of(" ".join(TEXTS)), language_model()
    report = compare(model, rounded(model, 7), "book.txt", *GIVEN, "--length=40")
    expected = figures(model, rounded(model, 7), [ids[:40], ids[40:80], ids[80:]])
    assert task_scores(report) == pytest.approx(expected, rel=1e-4)


def test_a_device_gets_caches_with_the_size_that_the_model_gives_back():
    fed = run(language_model(), "texts.csv", *GIVEN, "--all-tensors")[0]
    for name, expected in language_feed(ids_of(TEXTS[0])).items():
        np.testing.assert_array_equal(fed[name], expected, strict=True)


def test_an_offset_does_not_help_logits_through_the_gate():
    model, rows = language_model(offset=-100), [ids_of(text) for text in TEXTS]
    own, other = (np.concatenate(logits(one, rows)) for one in (model, rounded(model, 3)))
    centred = sqnr(own - own.mean(-1, keepdims=True), other - other.mean(-1, keepdims=True))
    assert centred < 20 < sqnr(own, other)
    output = compare(model, rounded(model, 3), "texts.csv", *GIVEN, "--fail-under=20", status=1)["outputs"][0]
    found = output["total"]["sqnr_db"], output["centred_sqnr_db"], output["worst_sqnr_db"]
    assert found == pytest.approx((sqnr(own, other), centred, centred), abs=0.01)


def test_a_gate_takes_any_of_the_tasks_metrics():
    model = language_model()
    kl = figures(model, rounded(model, 7), [ids_of(text) for text in TEXTS])["kl"]
    command = ["compare", saved(model, "a"), saved(rounded(model, 7), "b"), "--data=texts.csv", *GIVEN]
    quantscope(*command, f"--require=kl={1.01 * kl}", "--require=agreement=10%")
    assert "and at most" in quantscope(*command, f"--require=kl={0.99 * kl}", status=1).stderr
    assert "has no top1, but only [perplexity, kl, agreement]" in refusal(*command, "--require=top1=0.5")


def test_the_user_chooses_the_outputs_that_are_judged():
    model = language_model()
    only_head = [model, rounded(model, 2, only="scores.1"), "texts.csv", *GIVEN, "--fail-under=60"]
    outputs = compare(*only_head, "--judge=present.*")["outputs"]
    assert [output.get("ignored", False) for output in outputs] == [True, False, False]
    compare(*only_head, status=1)
    assert '"logit" cannot be judged' in refusal("compare", "float.onnx", "quantized.onnx", "--judge=logit")


def test_a_name_alone_does_not_make_an_output_a_cache():
    def scaled(factor):
        net = Net(x=[1, 4, 4])
        return net.model(net.Tanh("x"), net.Mul("x", factor, out="object_present"))

    report = compare(scaled(1.0), scaled(0.1), {"x": normal(8, 4, 4)}, "--fail-under=20", status=1)
    assert report["verdict"]["grade"] == "broken"


def test_harm_is_each_weights_own_kl():
    model, rows = language_model(offset=-100), [ids_of(text) for text in TEXTS]
    models = saved(model, "a"), saved(rounded(model, 15), "b")
    quantscope("diagnose", *models, "--data=texts.csv", *GIVEN, "--json=report.json")
    harm = json.loads(Path("report.json").read_text())["harm"]
    expected = {one["tensor"]: figures(model, rounded(model, 15, one["tensor"]), rows)["kl"] for one in harm}
    assert list(expected) == sorted(["qkv.1", "projected.1", "scores.1"], key=lambda name: -expected[name])
    assert [one["task_loss"] for one in harm] == pytest.approx(list(expected.values()), rel=1e-3)
    shares = np.array(list(expected.values())) / sum(expected.values())
    assert [one["share"] for one in harm] == pytest.approx(shares, rel=1e-3)


def plain_model(sees_all, length="length"):
    net = Net(input_ids=(np.int64, [1, length]))
    embedded = net.Gather(net.weight(len(WORDS), 16, size=1), "input_ids")
    context = net.ReduceSum(embedded, ints(1)) if sees_all else net.CumSum(embedded, np.array(1))
    net.MatMul(net.Add(embedded, context), net.weight(16, len(WORDS)), out="logits")
    return net.model()


def test_a_masked_language_model_has_no_perplexity():
    task = compare(plain_model(True), rounded(plain_model(True), 7), "texts.csv", *GIVEN)["task"]
    assert [score["metric"] for score in task["scores"]] == ["kl", "agreement"] and "later tokens" in task["labels"]


def test_padding_counts_nowhere_even_with_no_mask():
    padded, exact = (
        task_scores(compare(model, rounded(model, 7), "texts.csv", *GIVEN))
        for model in (plain_model(False, 32), plain_model(False))
    )
    assert "perplexity" in exact and padded == pytest.approx(exact, rel=1e-5)


def test_a_repair_can_aim_at_kl():
    model = plain_model(False, 32)
    Path("many.csv").write_text("\n".join(["text", *sentences(*[20] * 16)]))
    models = saved(model, "a"), saved(rounded(model, 2), "b")
    quantscope("fix", *models, "--data=many.csv", *GIVEN, "--target=kl=0.01", "-o", "c.onnx", "--json=report.json")
    fix = json.loads(Path("report.json").read_text())["fix"]
    assert fix["met"] and fix["after"]["score"] < 0.01 < fix["before"]["score"]


def test_what_cannot_be_filled_in_is_named():
    net = Net(input_ids=(np.int64, [1, 4]), past_key=[1, 2, 64, 8])
    net.Add(net.Gather(net.weight(14, 8), "input_ids"), net.ReduceSum("past_key", keepdims=0))
    message = refusal("run", saved(net.model(), "a"), "--data=texts.csv", *GIVEN, "--out=out")
    assert 'the cache "past_key" is float32 [1, 2, 64, 8], and only one of open length' in message
    models = [saved(language_model(), "b")] * 2
    Path("book.txt").write_text(TEXTS[0])
    assert "book.txt: the model's tokenizer.json is missing" in refusal("compare", *models, "--data=book.txt")
    assert "It needs an image" in refusal("compare", *models, "--data=texts.csv", *GIVEN, "--task=detection")


def test_an_unsupported_operator_comes_before_an_error_in_the_data():
    broken = plain_model(False)
    broken.graph.node[-1].op_type = "Unheard"
    message = refusal("compare", saved(plain_model(False), "a"), saved(broken, "b"), "--data=texts.csv")
    assert "b.onnx: some operators cannot be run" in message and "tokenizer" not in message
