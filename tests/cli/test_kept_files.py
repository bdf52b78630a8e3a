"""No result is written over a file of another kind, and no failure leaves one behind."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rig
from tools import DEMO, quantscope, refusal

FLOAT, QUANTIZED, DATA = DEMO
EXPORTS = ["--json", "--csv", "--svg", "--html", "--model-explorer"]


def listing(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_flag_that_swallows_the_float_model_does_not_replace_it():
    shutil.copy(FLOAT, "fp32.onnx")
    assert "fp32.onnx" in refusal("compare", "--json", "fp32.onnx", QUANTIZED, "--data", DATA)
    assert Path("fp32.onnx").read_bytes() == FLOAT.read_bytes()


@pytest.mark.parametrize("flag", EXPORTS)
@pytest.mark.parametrize("content", [FLOAT.read_bytes(), b'{"model_type": "bert"}', b"a,b\n1,2\n"], ids=range(3))
def test_a_report_replaces_only_its_own_kind(flag, content):
    Path("theirs").write_bytes(content)
    assert "theirs: it exists and is not" in refusal("compare", FLOAT, QUANTIZED, "--samples=1", flag, "theirs")
    assert Path("theirs").read_bytes() == content
    for _ in range(2):
        quantscope("compare", FLOAT, QUANTIZED, "--samples=1", flag, "ours")


def test_a_model_or_recipe_replaces_only_its_own_kind():
    shutil.copy(DATA, "other.npz")
    making = "quantize", FLOAT, "--data", DATA
    assert "other.npz: it exists and is not an ONNX model" in refusal(*making, "-o", "other.npz")
    assert "is not a recipe" in refusal(*making, "-o", "q.onnx", "--save-recipe", "other.npz")
    assert listing(".") == {"other.npz": DATA.read_bytes()}
    for _ in range(2):
        quantscope(*making, "-o", "q.onnx", "--save-recipe", "recipe.json")


def test_a_second_run_replaces_the_whole_of_the_first():
    quantscope("run", FLOAT, "--data", DATA, "--out=out")
    Path("out/notes.txt").write_text("mine")
    for folder in ("out", "fresh"):
        quantscope("run", QUANTIZED, "--data", DATA, "--samples=8", f"--out={folder}")
    assert len(listing("fresh")) == 8 and listing("out") == listing("fresh") | {"notes.txt": b"mine"}


@pytest.mark.parametrize("name", ["3.npz", "900.npz"])
def test_a_run_never_replaces_or_joins_a_file_that_it_did_not_write(name):
    quantscope("run", FLOAT, "--data", DATA, "--samples=4", "--out=out")
    np.savez(f"out/{name}", mine=[1])
    before = listing("out")
    assert f"{name}: `quantscope run` did not write it" in refusal("run", FLOAT, "--data", DATA, "--out=out")
    assert listing("out") == before


@pytest.mark.parametrize("command", [["quantize", "-o", "out"], ["run", "--all-tensors", "--out=out"]])
def test_a_limit_on_file_size_leaves_nothing_behind(command):
    running = rig.start(*command, FLOAT, "--data", DATA, max_file_bytes=4000)
    assert "File too large" in running.communicate()[1] and running.returncode == 2
    assert not [path for path in Path().rglob("*") if path.is_file()] and not rig.leftovers()
