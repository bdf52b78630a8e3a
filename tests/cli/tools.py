"""Running the command, and onnxruntime as the reference."""

import json
import os
import random
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization

ROOT = Path(__file__).parents[2]
COMMAND = os.environ.get("QUANTSCOPE", ROOT / "target/release/quantscope")
FAULTS = ROOT / "tests/fixtures/faults"
REPORTS = ROOT / "tests/fixtures/reports"
REGRESSIONS = ROOT / "tests/fixtures/regressions"
DEMO = [ROOT / "www/demo" / name for name in ("digits.onnx", "digits_int8.onnx", "digits.npz")]
ort.set_default_logger_severity(4)


def quantscope(*arguments, status=0):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def refusal(*arguments):
    return quantscope(*arguments, status=2).stderr


def saved(value, name):
    """Writes a model or a dict of arrays into the current folder. A path passes through."""
    if isinstance(value, onnx.ModelProto):
        onnx.save(value, f"{name}.onnx")
        return f"{name}.onnx"
    if isinstance(value, dict):
        np.savez(f"{name}.npz", **value)
        return f"{name}.npz"
    return value


def compare(float_model, quantized, data=None, *options, status=0):
    given = [] if data is None else ["--data", saved(data, "data")]
    models = saved(float_model, "float"), saved(quantized, "quantized")
    quantscope("compare", *models, *given, "--json", "report.json", *options, status=status)
    return json.loads(Path("report.json").read_text())


def diagnose(float_model, quant_model, data, *options, status=0):
    models = saved(float_model, "float"), saved(quant_model, "quantized")
    done = quantscope(
        "diagnose", *models, "--data", saved(data, "data"), "--json", "report.json", *options, status=status
    )
    return json.loads(Path("report.json").read_text()) | {"text": done.stdout}


def reported_case(name):
    """The two models and the data of a folder in `REPORTS`, and then any further options."""
    folder = REPORTS / name
    files = [next(folder.glob(pattern)) for pattern in ("fp32.*", "quant.*", "data*")]
    return files + [
        part for path in [*folder.glob("dump.*"), *folder.glob("labels.*")] for part in (f"--{path.stem}", path)
    ]


def found(report):
    return [(finding["cause"], finding["tensor"]) for finding in report["findings"]]


def run(model, data, *options):
    quantscope("run", saved(model, "model"), "--data", saved(data, "data"), "--out", "out", *options)
    return [dict(np.load(path)) for path in sorted(Path("out").glob("*.npz"), key=lambda path: int(path.stem))]


def scores(report, comparison="total"):
    return {layer["tensor"]: float(layer[comparison]["sqnr_db"]) for layer in report["layers"]}


def reasons(report):
    return {entry["tensor"]: entry["reason"] for entry in report["unmatched"]}


def sqnr(reference, other):
    reference, other = np.asarray(reference, np.float64), np.asarray(other, np.float64)
    noise = np.sum((reference - other) ** 2)
    return 10 * np.log10(np.sum(reference**2) / noise) if noise != 0 else np.inf


def rows(data):
    count = len(next(iter(data.values())))
    return [{name: values[row : row + 1] for name, values in data.items()} for row in range(count)]


def scored_rows(report):
    """The rows of the data that a report is about, if they are at most 20 and none is exact."""
    return sorted(int(sample["name"].split()[-1]) for sample in report["task"]["changed"])


def only(data, chosen):
    return {name: values[chosen] for name, values in data.items()}


def copy_of(model):
    return onnx.load_from_string(model.SerializeToString())


def session(model, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL, save_to=""):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, save_to
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def reference(model, feeds, names):
    """onnxruntime's values of these tensors, with one entry per feed."""
    tapped = copy_of(model)
    outputs = {output.name for output in model.graph.output}
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    runner = session(tapped)
    results = [runner.run(list(names), feed) for feed in feeds]
    return {name: [result[index] for result in results] for index, name in enumerate(names)}


def assert_agrees(model, feed, steps=None, names=None):
    """Each tensor is onnxruntime's, or within so many steps of it."""
    names = names or [name for node in model.graph.node for name in node.output if name]
    [ours] = run(model, feed, "--whole", "--all-tensors")
    for name, [expected] in reference(model, [feed], names).items():
        assert (ours[name].shape, ours[name].dtype) == (expected.shape, expected.dtype), name
        if steps is None:
            assert sqnr(expected, ours[name]) > 80, name
        else:
            assert np.abs(ours[name].astype(int) - expected).max() <= steps, name


def optimized(model, level="BASIC"):
    session(model, getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{level}"), "optimized.onnx")
    return onnx.load("optimized.onnx")


class Reader(quantization.CalibrationDataReader):
    def __init__(self, data):
        self.feeds = iter(rows(data))

    def get_next(self):
        return next(self.feeds, None)


def quantize(model, data, **options):
    quantization.quantize_static(saved(model, "source"), "static.onnx", Reader(data), **options)
    return onnx.load("static.onnx")


def quantize_dynamic(model, **options):
    quantization.quantize_dynamic(saved(model, "source"), "dynamic.onnx", **options)
    return onnx.load("dynamic.onnx")


def anonymous(model):
    """The same model with the inner tensors' names swapped among them, and the nodes shuffled."""
    model, shuffler = copy_of(model), random.Random(0)
    graph = model.graph
    kept = {value.name for value in [*graph.input, *graph.output]} | {""}
    names = sorted({*(n for node in graph.node for n in node.output), *(t.name for t in graph.initializer)} - kept)
    renamed = dict(zip(names, shuffler.sample(names, len(names)), strict=True))
    for node in graph.node:
        node.name = ""
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    for tensor in graph.initializer:
        tensor.name = renamed.get(tensor.name, tensor.name)
    nodes = shuffler.sample(list(copy_of(model).graph.node), len(graph.node))
    del graph.value_info[:], graph.node[:]
    graph.node.extend(nodes)
    return model


def quantized(model, data=None, *options):
    """The model that `quantscope quantize` writes, once the checker has passed it, and the report.

    All of the data calibrates, unless the options say otherwise.
    """
    given = [] if data is None else ["--data", saved(data, "data"), "--split", "first"]
    quantscope("quantize", saved(model, "float"), *given, "-o", "out.onnx", "--json", "report.json", *options)
    onnx.checker.check_model("out.onnx", full_check=True)
    return onnx.load("out.onnx"), json.loads(Path("report.json").read_text())


def quantize_refusal(model, data, *options):
    given = [] if data is None else ["--data", saved(data, "data")]
    message = refusal("quantize", saved(model, "float"), *given, "-o", "refused.onnx", *options)
    assert not Path("refused.onnx").exists()
    return message


def outputs(model, data, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL):
    """onnxruntime's first output for every row."""
    runner = session(model, level)
    names = [value.name for value in runner.get_inputs()]
    return np.stack([runner.run(None, {name: feed[name] for name in names})[0] for feed in rows(data)])


def output_sqnr(float_model, model, data):
    return sqnr(outputs(float_model, data), outputs(model, data))


def default_session_sqnr(float_model, model, data):
    return sqnr(outputs(float_model, data), outputs(model, data, ort.SessionOptions().graph_optimization_level))


def changes(report):
    return {change["what"]: change["names"] for change in report["quantization"]["changes"]}


def task_scores(report, side="quantized"):
    return {score["metric"]: score[side] for score in report["task"]["scores"]}
