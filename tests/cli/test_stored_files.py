"""What release 0.4.0 stored still opens, whole."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from tools import ROOT, output_sqnr, quantscope

STORED = ROOT / "tests/fixtures/format-1"
FLOAT, QUANTIZED, DATA = (
    ROOT / "tests/fixtures/faults/weight-range" / name for name in ("fp32.onnx", "quant.onnx", "data.npz")
)


def read(path):
    return json.loads(Path(path).read_text())


def test_a_run_folder_gives_every_layer_and_its_own_inputs():
    quantscope("compare", FLOAT, QUANTIZED, "--dump", STORED / "run", "--json=report.json")
    report = read("report.json")
    assert "ONNX Runtime 1.32.0" in report["device"]["notes"][0] and not report["device"]["unread"]
    assert sum("device" in layer for layer in report["layers"]) == len(np.load(STORED / "run/Result_0.npz"))
    first = {"image": np.load(DATA)["image"][:1]}
    expected = output_sqnr(onnx.load(FLOAT), onnx.load(QUANTIZED), first)
    assert report["layers"][-1]["device"]["sqnr_db"] == pytest.approx(expected, abs=0.05)


def test_a_repairs_recipe_gives_the_repaired_model():
    recipe = STORED / "recipe.json"
    quantscope("quantize", FLOAT, "--data", DATA, "--recipe", recipe, "-o", "again.onnx", "--save-recipe=again.json")
    assert read(recipe).items() <= read("again.json").items()
    samples = {"image": np.load(DATA)["image"]}
    stated = read(STORED / "fix.json")["fix"]["after"]["sqnr_db"]
    assert output_sqnr(onnx.load(FLOAT), onnx.load("again.onnx"), samples) > stated - 3
