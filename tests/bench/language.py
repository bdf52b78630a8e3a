"""A language model against onnxruntime: `python language.py FLOAT QUANTIZED TEXTS.csv TOKENIZER.json [--sweep]`.

It checks perplexity and KL. With --sweep it also checks harm, against runs with one MatMulNBits weight at a time.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from scipy.special import log_softmax
from scipy.stats import spearmanr
from tokenizers import Tokenizer

COMMAND = Path(__file__).parents[2] / "target/release/quantscope"
TOKENS = 32


def open_session(model: bytes | str) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    return ort.InferenceSession(model, options)


def log_probabilities(session: Any, rows: list[np.ndarray], weights: dict[str, np.ndarray]) -> list[np.ndarray]:
    inputs = session.get_inputs()
    caches = {one.name: np.zeros((1, one.shape[1], 0, 64), np.float32) for one in inputs if "past" in one.name}
    feeds = [{"input_ids": row, "attention_mask": np.ones_like(row), **caches, **weights} for row in rows]
    return [log_softmax(session.run(["logits"], feed)[0][0].astype(np.float64), -1) for feed in feeds]


def kl(reference: list[np.ndarray], other: list[np.ndarray]) -> float:
    return float(np.concatenate([(np.exp(p) * (p - q)).sum(-1) for p, q in zip(reference, other, strict=True)]).mean())


def perplexity(logs: list[np.ndarray], rows: list[np.ndarray]) -> float:
    picked = [own[np.arange(row.size - 1), row[0, 1:]] for own, row in zip(logs, rows, strict=True)]
    return float(np.exp(-np.concatenate(picked).mean()))


def decoded_weight(node: onnx.NodeProto, stored: dict[str, onnx.TensorProto]) -> np.ndarray:
    """onnxruntime's own reading of it, as its product with the identity."""
    depth = next(attribute.i for attribute in node.attribute if attribute.name == "K")
    source = onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, [depth, depth])
    constants = [stored[name] for name in node.input[1:] if name]
    graph = onnx.helper.make_graph([node], "one", [source], [onnx.ValueInfoProto(name=node.output[0])], constants)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    session = open_session(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())
    return np.asarray(session.run(None, {source.name: np.eye(depth, dtype=np.float32)})[0])


def sweep(float_path: str, quantized_path: str, rows: list[np.ndarray]) -> dict[str, float]:
    model, quantized = onnx.load(float_path), onnx.load(quantized_path)
    stored = {tensor.name: tensor for tensor in quantized.graph.initializer}
    weight_of = {node.output[0]: node.input[1] for node in model.graph.node if node.op_type == "MatMul"}
    nodes = {weight_of[node.output[0]]: node for node in quantized.graph.node if node.op_type == "MatMulNBits"}
    # An initializer that is also an input can be overridden.
    weights = [tensor for tensor in model.graph.initializer if tensor.name in nodes]
    model.graph.input.extend(onnx.helper.make_tensor_value_info(one.name, one.data_type, one.dims) for one in weights)
    session = open_session(model.SerializeToString())
    reference = log_probabilities(session, rows, {})
    return {
        name: kl(reference, log_probabilities(session, rows, {name: decoded_weight(node, stored)}))
        for name, node in nodes.items()
    }


def main(float_path: str, quantized_path: str, texts: str, tokenizer: str, *flags: str) -> None:
    encode = Tokenizer.from_file(tokenizer).encode
    with Path(texts).open(newline="") as stream:
        rows = [np.array([encode(row["text"]).ids[:TOKENS]]) for row in csv.DictReader(stream)]
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(COMMAND), "diagnose" if flags else "compare", float_path, quantized_path, f"--length={TOKENS}"]
        command += ["--data", texts, "--tokenizer", tokenizer, "--json", f"{scratch}/report.json"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        report = json.loads(Path(scratch, "report.json").read_text())
    ours = {score["metric"]: score["quantized"] for score in report["task"]["scores"]}
    reference, other = (log_probabilities(open_session(path), rows, {}) for path in (float_path, quantized_path))
    for metric, theirs in {"perplexity": perplexity(other, rows), "kl": kl(reference, other)}.items():
        print(f"{metric}: {ours[metric]:.4f}, and {theirs:.4f} in onnxruntime ({ours[metric] / theirs - 1:+.1%})")
    if flags:
        truth = sweep(float_path, quantized_path, rows)
        harm = {entry["tensor"]: entry["task_loss"] for entry in report["harm"]}
        places = [list(harm).index(name) + 1 for name in sorted(truth, key=lambda name: -truth[name])[:5]]
        correlation = spearmanr(list(truth.values()), [harm[name] for name in truth]).statistic
        print(f"harm of {len(truth)} weights: rank correlation {correlation:.3f}; the worst five are our {places}")


if __name__ == "__main__":
    main(*sys.argv[1:])
