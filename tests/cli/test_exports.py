import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from nets import Net, normal
from tools import DEMO, FAULTS, compare, quantscope, scores


def table():
    with open("table.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_names_stay_text():
    names = ['=HYPERLINK("x"),\n"', "</text><script>alert(1)</script>&", "\x1b[2J" + "é/" * 150]
    net, x = Net(x=[1, 4]), "x"
    for name in names:
        x = net.Tanh(x, out=name)
    report = compare(net.model(), net.model(), {"x": normal(2, 4)}, "--csv", "table.csv", "--svg", "graph.svg")
    assert list(scores(report)) == ["x", *names]
    assert [row["tensor"] for row in table()] == ["x", "'" + names[0], *names[1:]]
    svg = ElementTree.fromstring(Path("graph.svg").read_bytes())
    assert {element.tag.split("}")[1] for element in svg.iter()} == {"svg", "g", "rect", "text", "title", "polyline"}
    assert any("<script>alert(1)<" in element.text for element in svg.iter("{http://www.w3.org/2000/svg}title"))
    assert "\x1b" not in quantscope("compare", "float.onnx", "quantized.onnx").stdout


@pytest.mark.parametrize(
    ("options", "failing"),
    [
        (["--threshold"], ["conv_4", "relu_5", "conv_6", "relu_7", "conv_8"]),
        (["--threshold", 0.65], ["conv_6"]),
        (["--metric", "mse", "--threshold", 1e9], []),
    ],
)
def test_thresholds(options, failing):
    paths = [FAULTS / "clipping" / name for name in ("fp32.onnx", "quant.onnx", "data.npz")]
    report = compare(*paths, "--csv", "table.csv", "--comparison", "total", *options)
    layers = [row for row in table() if row["kind"] == "layer"]
    assert [row["tensor"] for row in layers if row["pass"] == "false"] == failing
    assert {row["tensor"]: float(row["total_sqnr_db"]) for row in layers} == scores(report)


def test_model_explorer_gets_each_layer_by_its_tensor():
    paths = [FAULTS / "fp16-overflow" / name for name in ("fp32.onnx", "quant.onnx", "data.npz")]
    report = compare(*paths, "--model-explorer", "nodes.json", "--comparison", "total")
    data = json.loads(Path("nodes.json").read_text())
    assert data["name"] == "total SQNR"
    for layer in report["layers"]:
        result, sqnr = data["results"][layer["tensor"]], layer["total"]["sqnr_db"]
        assert result["value"] == ("exact" if sqnr == "inf" else sqnr)
        assert re.fullmatch("#[0-9a-f]{6}", result["bgColor"])


def test_the_html_report_holds_the_json_report_and_nothing_else_of_the_models():
    net = Net(x=[1, 4])
    net.Tanh(net.MatMul("x", np.full((4, 4), 0.123456, np.float32)), out="</script><b>")
    report = compare(net.model(), net.model(), {"x": np.full((2, 4), 0.654321, np.float32)}, "--html", "a.html")
    page = Path("a.html").read_text()
    assert json.loads(re.search('id="report">(.*?)</script>', page)[1]) == report
    assert "0.12345" not in page and "0.65432" not in page and str(Path.cwd()) not in page


def test_modules_come_from_metadata_names_or_weights():
    net = Net(x=[1, 4])
    net.Tanh(
        net.MatMul(net.Tanh(net.Tanh("x", out="a"), out="net/dense/Tanh;net/other"), normal(4, 4), out="c"), out="d"
    )
    model = net.model()
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'b', 'b.0.act', 'tanh']")
    model.graph.node[1].name = ""
    model.graph.initializer[0].name = model.graph.node[2].input[1] = "head.1.fc.weight"
    modules = [node.get("module") for node in compare(model, model)["graph"]]
    assert modules == [None, "b.0/act", "net/dense", "head.1/fc", "head.1"]


def test_layers_have_their_authors_names_and_residual_adds_their_blocks():
    report = compare(*DEMO)
    block = [f"3.{part}" for part in ("expand.0", "depthwise.0", "project.0", "Add")]
    assert [layer["name"] for layer in report["layers"][:6]] == ["image", "0", *block]
    assert [node["module"] for node in report["graph"] if node["op"] == "Add"] == ["3", "5"]


def test_modules_of_a_pytorch_program():
    report = compare(*(FAULTS / "../torch" / name for name in ("exported.pt2", "exported.pt2", "inputs.npz")))
    assert {"layers.0", "layers.49", "table"} <= {node.get("module") for node in report["graph"]}


def test_worst_samples():
    net, other = Net(x=[1, 1]), Net(x=[1, 1])
    net.Add("x", np.float32(0), out="y")
    other.Add("x", np.float32(1), out="y")
    x = np.array([[10], [1000], [1], [100], [1e4], [1e5], [0.1]], np.float32)
    worst = compare(net.model(), other.model(), {"x": x})["layers"][-1]["worst_samples"]["total"]
    assert [(own["sample"], round(own["sqnr_db"])) for own in worst] == [(6, -20), (2, 0), (0, 20), (3, 40), (1, 60)]
