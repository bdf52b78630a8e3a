"""Runs the blocks of docs/examples.md, and works their scores out again with NumPy and onnxruntime."""

import json
import os
import re
import shutil
import string
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from distilbert import LENGTH, REPOSITORY, distilbert
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from qdq import Qdq
from tokenizers import Tokenizer
from tools import ROOT, output_sqnr, outputs, session, task_scores


def portable(text):
    """Without the figures in dB, whose last digit depends on the processor."""
    return " ".join(re.sub(r"-?\d+\.\d dB", "dB", text).split())


def follow(heading):
    """Runs a section's code, and checks the float column of what it says is printed."""
    section = (ROOT / "docs/examples.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    for folder in ("www", "docs", "tests"):
        Path(folder).symlink_to(ROOT / folder)
    environment = os.environ | {"PATH": f"{ROOT}/target/release:{os.environ['PATH']}"}
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
        if language == "text":
            for line in block.splitlines():
                assert portable(re.sub(r"[\d.]+%$", "", line)) in portable(printed)
        else:
            command = [sys.executable if language == "python" else "bash", "-c", block]
            printed = subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout


def test_diagnosis_and_repair():
    follow("A diagnosis and its repair")
    folder = ROOT / "tests/fixtures/faults/weight-range"
    float_model, data = onnx.load(folder / "fp32.onnx"), dict(np.load(folder / "data.npz"))
    assert output_sqnr(float_model, onnx.load(folder / "quant.onnx"), data) == pytest.approx(-4.6, abs=0.1)
    assert output_sqnr(float_model, onnx.load("fixed.onnx"), data) > 30


def test_image_classifier():
    follow("An image classifier")
    report = json.loads(Path("digits.json").read_text())
    # The first two of each folder went to calibration.
    paths = [
        path
        for label in range(10)
        for path in sorted(Path(f"digits/{label}").iterdir(), key=lambda path: int(path.stem))[2:]
    ]
    images = {"image": np.stack([np.float32(Image.open(path))[None] / 255 for path in paths])}
    labels = np.array([int(path.parent.name) for path in paths])
    for side, model in [("float", "www/demo/digits.onnx"), ("quantized", "digits_16a4w.onnx")]:
        ranked = np.argsort(-outputs(onnx.load(model), images)[:, 0], axis=1)
        assert task_scores(report, side)["top1"] == pytest.approx(np.mean(ranked[:, 0] == labels))
        assert task_scores(report, side)["top5"] == pytest.approx(np.mean((ranked[:, :5] == labels[:, None]).any(1)))
        by_class = [np.mean(ranked[labels == label, 0] == label) for label in range(10)]
        assert [row[side] for row in report["task"]["classes"]] == pytest.approx(by_class)


def answer(runner, tokenizer, question, passage):
    asked, text = (tokenizer.encode(part, add_special_tokens=False) for part in (question, passage))
    head = [tokenizer.token_to_id("[CLS]"), *asked.ids, tokenizer.token_to_id("[SEP]")]
    width, spans = LENGTH - len(head) - 1, []
    for first in range(0, max(len(text.ids) - width // 2, 1), width - width // 2):
        window = text.ids[first : first + width]
        ids = np.zeros((1, LENGTH), np.int64)
        ids[0, : len(head) + len(window) + 1] = [*head, *window, head[-1]]
        starts, ends = (
            logits[0, len(head) :] for logits in runner.run(None, {"input_ids": ids, "attention_mask": np.sign(ids)})
        )
        pairs = [(i, j) for i in range(len(window)) for j in range(i, min(i + 30, len(window)))]
        spans += [
            (starts[i] + ends[j], passage[text.offsets[first + i][0] : text.offsets[first + j][1]]) for i, j in pairs
        ]
    return max(spans)[1]


def match_and_f1(found, truth):
    found, truth = (
        re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))).split()
        for text in (found, truth)
    )
    shared = (Counter(found) & Counter(truth)).total()
    return found == truth, 2 * shared / (len(found) + len(truth))


def test_question_answering():
    try:
        shutil.copy(hf_hub_download(REPOSITORY, "tokenizer.json"), "tokenizer.json")
        model = distilbert()
    except LocalEntryNotFoundError:
        pytest.skip("Hugging Face cannot be reached")
    Path("zoo/distilbert_squad").mkdir(parents=True)
    onnx.save(model, "zoo/distilbert_squad/fp32.onnx")
    follow("Question answering with DistilBERT")
    report, result = json.loads(Path("squad.json").read_text()), onnx.load("squad_8a8w.onnx")
    graph = Qdq(result)
    assert [graph.constants[node.input[0]].dtype for node in graph.of("Gather")] == [np.float32] * 2
    assert all(graph.grid(name).dtype in ("uint8", "int8") for node in graph.of("MatMul") for name in node.input)

    paragraphs = json.loads(Path("docs/examples/questions.json").read_text())["data"][0]["paragraphs"]
    questions = [(entry, paragraph["context"]) for paragraph in paragraphs for entry in paragraph["qas"]][8:]
    tokenizer = Tokenizer.from_file("tokenizer.json")
    # Rounding ties fall differently in the two runtimes, which may move one close answer of the quantized model.
    for side, runner, tolerance in [("float", session(model), 1e-9), ("quantized", session(result), 1.01 / 16)]:
        scores = []
        for entry, passage in questions:
            found = answer(runner, tokenizer, entry["question"], passage)
            scores.append(np.max([match_and_f1(found, truth["text"]) for truth in entry["answers"]], axis=0))
        ours = [task_scores(report, side)[metric] for metric in ("exact_match", "f1")]
        assert ours == pytest.approx(np.mean(scores, axis=0), abs=tolerance)
