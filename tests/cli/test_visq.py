"""`quantscope visq`, against what visq's own code makes of the references' tensors."""

import json
import re
from pathlib import Path

import lite
import numpy as np
import pytest
from lite import case, pair
from tools import quantscope

METRICS = ["mpeir", "mse", "tae", "srmse"]
MLP = "circle/tico_mlp_w4"


def visq(name, *options, models=None, status=0):
    float_model, quantized = models or pair(name)
    outputs = [word for metric in METRICS for word in [f"--{metric}_output", f"{metric}.json"]]
    return quantscope("visq", "-f", float_model, "--q_circle", quantized, *outputs, *options, status=status)


def written(metric):
    return json.loads(Path(f"{metric}.json").read_text())


@pytest.mark.parametrize("name", [MLP, "circle/tico_mlp_i16", "circle/resnet8_u8", "tflite/resnet8"])
def test_metrics(name):
    # In that one, a few ties in the first layer fall the other way, and grow. Each layer alone is tested for that.
    data, spread = case(name) / "inputs.h5", 0.2 if name == "circle/resnet8_u8" else 0.005
    visq(name, "-d", data, "-b", "3")
    quantscope("compare", *pair(name), "--data", data, "--json=report.json")
    layers = {layer["tensor"]: layer for layer in written("report")["layers"]}
    for metric, expected in json.loads((case(name) / "visq/unrounded.json").read_text()).items():
        ours = written(metric.lower())
        ends = [ours["meta"]["colorscheme"][0]["b"], ours["meta"]["colorscheme"][-1]["e"]]
        assert ours["error"] == [pytest.approx(expected["error"], rel=spread, abs=1e-4)]
        assert ends == pytest.approx([expected["q_min"], expected["q_max"]], abs=1e-4 + spread * expected["q_max"])
        if metric != "SRMSE":
            unrounded = {tensor: layers[tensor]["total"][metric.lower()] for tensor in expected["error"]}
            assert unrounded == pytest.approx(expected["error"], rel=spread)


def test_the_files_are_visqs():
    visq(MLP, "-d", case(MLP) / "inputs.h5", "--dump_dot_graph")
    for metric in METRICS:
        ours, theirs = (path.read_text() for path in [Path(f"{metric}.json"), case(MLP) / f"visq/{metric}.visq.json"])
        assert re.sub(r"\d+\.\d{1,4}\b", "N", ours) == re.sub(r"\d+\.\d{1,4}\b", "N", theirs)
    dot = Path("mse.json.dot").read_text()
    assert dot.startswith('digraph "fp32.circle" {') and dot.count(" -> ") == 5
    assert '<td bgcolor="#ffffcc">MSE: 0.0000 ~ 0.0408</td>' in dot
    assert '::linear_1" [style=filled, fillcolor="#fc4e2a", xlabel="MSE: 0.2370"];' in dot


def test_names_stay_text():
    model = lite.load(pair(MLP)[0])
    name = model.subgraphs[0].tensors[model.subgraphs[0].outputs[0]].name = 'a"]; b\\'
    visq(MLP, "--dump_dot_graph", models=[lite.save(model, "odd.circle"), pair(MLP)[1]])
    assert name in written("mse")["error"][0] and '"a\\"]; b\\\\" [style' in Path("mse.json.dot").read_text()


def test_without_data_both_models_get_the_same():
    assert "inputs were random" in visq("circle/tico_mlp_i16").stderr
    visq("tflite/cnn_int8", models=[pair("tflite/cnn_int8")[1]] * 2)
    assert set(written("mse")["error"][0].values()) == {0} and written("tae")["meta"]["colorscheme"][-1]["e"] == 1


def test_exit_status():
    models = ["-f", pair(MLP)[0], "-q", pair(MLP)[1]]
    quantscope("visq", *models[:2], status=2)
    assert quantscope("visq", *models, status=255).stderr.startswith("visq: RuntimeError: give at least one")
    assert "needs --data" in visq(MLP, "-b", "2", status=255).stderr
    assert "gone.h5: it cannot be opened" in visq(MLP, "-d", "gone.h5", status=255).stderr
    np.save("nan.npy", np.full((1, 64), np.nan, np.float32))
    assert "is not finite" in visq(MLP, "-d", "nan.npy", status=255).stderr
    assert not list(Path().glob("*.json"))
