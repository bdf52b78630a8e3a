import csv
from pathlib import Path
from xml.etree import ElementTree

import pytest
from nets import Net, normal
from tools import FAULTS, compare, quantscope, scores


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
    assert names[1] in [element.text for element in svg.iter()]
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
