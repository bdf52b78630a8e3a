"""Running `fix`, and reading what it wrote."""

import json
import subprocess
from pathlib import Path

import onnx
from tools import COMMAND, Reader, saved


def arguments(float_model, quant_model, data):
    return "fix", saved(float_model, "float"), saved(quant_model, "quantized"), "--data", saved(data, "data")


def fix(float_model, quant_model, data, *options, out="fixed.onnx", status=0):
    """With no `status`, the verdict decides which is right."""
    given = [*arguments(float_model, quant_model, data), "-o", out, "--json", "report.json", *options]
    done = subprocess.run([COMMAND, *map(str, given)], capture_output=True, text=True)
    assert done.returncode in ((0, 1) if status is None else (status,)), done.stderr + done.stdout
    report = json.loads(Path("report.json").read_text())
    assert report["fix"]["met"] == (done.returncode == 0)
    return report | {"text": done.stdout}


def fixed():
    onnx.checker.check_model("fixed.onnx", full_check=True)
    return onnx.load("fixed.onnx")


def steps(report):
    return [step["what"] for step in report["fix"]["steps"]]


def applied_in_onnxruntime(report, model, data):
    script = {}
    exec(report["fix"]["script"], script)
    script["apply"]("fix.json", saved(model, "source"), "again.onnx", Reader(data))
    return onnx.load("again.onnx")
