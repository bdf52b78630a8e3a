import json
import os
import random
import resource
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from nets import IMAGES, Net, cnn, ints, normal, single
from tools import COMMAND, FAULTS, ROOT, compare, quantscope, reasons, refusal, saved, scores

HEALTHY = FAULTS / "healthy"


@pytest.mark.parametrize("name", ["quant.onnx", "data.npz"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_truncated_files(name, share):
    content = (HEALTHY / name).read_bytes()
    Path(f"cut_{name}").write_bytes(content[: int(len(content) * share)])
    paths = {other: HEALTHY / other for other in ("quant.onnx", "data.npz")} | {name: f"cut_{name}"}
    message = refusal("compare", HEALTHY / "fp32.onnx", paths["quant.onnx"], "--data", paths["data.npz"])
    assert f"cut_{name}" in message
    assert "cut short" in message or "empty" in message
    assert "again" in message


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"x": normal(2, 8, 8, 3)}, "channels-last"),
        ({"x": normal(2, 3, 9, 9)}, "[2, 3, 9, 9]"),
        ({"x": np.zeros((2, 3, 8, 8), np.uint8)}, "uint8"),
        ({"x": np.zeros((0, 3, 8, 8), np.float32)}, "empty"),
        ({"x": np.array(["a"])}, "text"),
        ({"a": IMAGES["x"], "b": IMAGES["x"]}, 'no array for input "x"'),
    ],
)
def test_data_that_does_not_fit(data, cause):
    model = saved(cnn(), "model")
    message = refusal("compare", model, model, "--data", saved(data, "inputs"))
    assert "inputs.npz" in message
    assert cause in message


def with_external_data(location=None):
    Path("model").mkdir()
    onnx.save(cnn(), "model/m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    if location:
        os.rename("model/weights.bin", "outside.bin")
        model = onnx.load("model/m.onnx", load_external_data=False)
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        Path("model/m.onnx").write_bytes(model.SerializeToString())
    return "model/m.onnx"


def test_external_data_whole_short_and_missing():
    model = with_external_data()
    assert set(scores(compare(cnn(), model, IMAGES)).values()) == {np.inf}
    os.truncate("model/weights.bin", 100)
    assert "weights.bin: it is cut short" in refusal("compare", model, model)
    os.remove("model/weights.bin")
    assert '"weights.bin": it is missing' in refusal("compare", model, model)


@pytest.mark.parametrize("location", ["../outside.bin", "{}/outside.bin", "link.bin"])
def test_external_data_cannot_leave_the_folder(location, tmp_path):
    model = with_external_data(location.format(tmp_path))
    os.symlink(tmp_path / "outside.bin", "model/link.bin")
    assert "outside the model's folder" in refusal("compare", model, model)


def test_unsupported_operators_are_all_named_and_earlier_layers_compared():
    net = Net(x=[1, 4])
    net.Relu(net.Relu(net.Mystery(net.Tanh("x", out="before"), domain="acme"), slope=2), out="after")
    report = compare(net.model(), net.model(), {"x": normal(2, 4)}, "--svg", "graph.svg", status=2)
    assert "acme.Mystery" in report["problems"][0]
    assert 'attribute "slope"' in report["problems"][0]
    assert list(scores(report)) == ["x", "before"]
    assert reasons(report)["after"].startswith("not computed")
    assert report["outputs"][0]["total"]["sqnr_db"] == "nan"
    assert "Mystery" in Path("graph.svg").read_text()


def test_a_failure_names_its_node_and_sample():
    net = Net(ids=(np.int64, [1]))
    net.Gather(normal(5, 2), "ids", out="y")
    model = saved(net.model(), "model")
    message = refusal("compare", model, model, "--data", saved({"ids": ints(1, 2, 9)}, "ids"))
    assert all(part in message for part in ("model.onnx", "node_y", "index 9", "sample 2", "ids.npz"))


def test_a_tensor_past_the_limit_is_refused():
    model = saved(single("Expand", ints(1 << 20, 1 << 20, 4)), "model")
    assert "past the limit" in refusal("compare", model, model)


def test_models_that_take_different_inputs():
    message = refusal("compare", saved(cnn(), "a"), saved(single("Relu"), "b"))
    assert "a.onnx" in message
    assert "b.onnx" in message


def test_models_that_give_different_outputs():
    message = refusal("compare", saved(single("Relu"), "a"), saved(single("MatMul", normal(4, 3)), "b"))
    assert "b.onnx: none of its outputs" in message


def test_a_gate_never_passes_values_that_are_not_finite():
    model = single("Log")
    report = compare(model, model, {"x": normal(2, 4)}, "--fail-under", -100, status=1)
    assert report["outputs"][0]["total"]["non_finite"] == np.sum(normal(2, 4) < 0)


def test_an_input_is_never_overwritten():
    model = saved(cnn(), "model")
    assert "one of the inputs" in refusal("compare", model, model, "--json", model)
    quantscope("compare", model, model)


@pytest.mark.parametrize("name", ["fp32.onnx", "quant.onnx", "data.npz"])
def test_damaged_bytes_never_panic(name):
    folder, damage = FAULTS / "mask-constant", random.Random(0)
    paths = {other: folder / other for other in ("fp32.onnx", "quant.onnx", "data.npz")} | {name: name}
    for _ in range(150):
        content = bytearray((folder / name).read_bytes())
        for _ in range(damage.randint(1, 2)):
            content[damage.randrange(len(content))] = damage.choice([0, 1, 2, 127, 255])
        Path(name).write_bytes(content)
        command = [
            ROOT / "target/release/quantscope",
            "compare",
            paths["fp32.onnx"],
            paths["quant.onnx"],
            "--data",
            paths["data.npz"],
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode in (0, 2), done.stderr


def test_tensors_that_do_not_fit_in_memory_are_an_error():
    net = Net(x=[1, 1])
    net.ReduceSum(net.Sum(*(net.Expand(net.Add("x", np.float32(index)), np.array([1, 1 << 27])) for index in range(6))))
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))  # noqa: E731
    command = [COMMAND, "run", saved(net.model(), "model"), "--out", "out", "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert (done.returncode, "no memory left for a tensor of 512 MiB" in done.stderr) == (2, True)


def test_an_operator_that_would_take_hours_is_refused():
    net = Net(x=[1, 1, 1, 1])
    net.MaxPool("x", kernel_shape=[1000, 1000], pads=[4000] * 4)
    assert "past the limit of 4398046511104 for one operator" in refusal(
        "run", saved(net.model(), "model"), "--out", "out"
    )


def test_loops_inside_loops_share_the_limit():
    text = """<ir_version: 10, opset_import: ["" : 21]> g (float[1] x) => (float[1] y) <int64 n = {90000}> {
        y = Loop(n, , x) <body = outer (int64 i, bool c, float[1] a) => (bool c, float[1] b) {
            b = Loop(n, , a) <body = inner (int64 j, bool d, float[1] e) => (bool d, float[1] f) { f = Neg(e) }> }> }"""
    assert "limit of 100000 iterations" in refusal("run", saved(onnx.parser.parse_model(text), "model"), "--out", "out")


def looped(step, condition="Identity(c)"):
    text = f"""<ir_version: 10, opset_import: ["" : 21]> g (float[2048, 1024] x) => (float[2048, 1024] y)
        <int64 n = {{90000}}, int64 few = {{20}}> {{
        y = Loop(n, , x) <body = body (int64 i, bool c, float[2048, 1024] a) => (bool d, float[2048, 1024] b) {{
            d = {condition}
            b = {step} }}> }}"""
    return saved(onnx.parser.parse_model(text), "model")


@pytest.mark.parametrize("step", ["Neg(a)", "Max(a, a, a)"])
def test_a_loop_that_would_take_hours_is_refused_early(step):
    # 90,000 × 2^21 values × 64 is past 2^42.
    assert "past the limit of 4398046511104" in refusal("run", looped(step), "--out", "out")


def test_a_long_loop_that_breaks_early_runs():
    ones = np.ones((1, 2048, 1024), np.float32)
    quantscope("run", looped("Neg(a)", "Less(i, few)"), "--data", saved({"x": ones}, "data"), "--out", "out")
    # It runs 21 times.
    assert (np.load("out/0.npz")["y"] == -1).all()


VAST = {
    "a window": lambda net, big: net.MaxPool(big(1, 1, 1, 1), kernel_shape=[20000, 20000], pads=[10000] * 4),
    "its rows": lambda net, big: net.MaxPool(big(1, 1, 1, 1), kernel_shape=[1, 1], pads=[1 << 27, 0, 0, 0]),
    "neighbouring channels": lambda net, big: net.LRN(big(1, 1, 1, 1), size=1 << 28),
    "a batch": lambda net, big: net.MatMul(big(1 << 14, 1, 1, 1), big(1, 1 << 13, 1, 1)),
    "a resized axis": lambda net, big: net.Resize(big(1, 1, 1), "", "", ints(1, 1, 1 << 27), mode="linear"),
    "a box's points": lambda net, big: net.RoiAlign(
        big(1, 1, 2, 2), np.float32([[0, 0, 1, 1]]), ints(0), output_height=3000, output_width=3000, sampling_ratio=300
    ),
}


@pytest.mark.parametrize("name", VAST)
def test_a_vast_table_of_places_is_refused(name):
    net = Net(x=[1])
    VAST[name](net, lambda *shape: net.Expand("x", ints(*shape)))
    assert "places, past the limit of 16777216" in refusal("run", saved(net.model(), "model"), "--out", "out")


@pytest.mark.parametrize("op", ["Unsqueeze", "Reshape", "Expand", "ReduceSum", "Tile", "Pad"])
def test_a_vast_list_of_axes_or_sizes_is_refused(op):
    net = Net(x=[1])
    getattr(net, op)("x", net.Range(np.int64(0), np.int64(3_000_000), np.int64(1)))
    message = refusal("run", saved(net.model(), "model"), "--out", "out")
    assert "3000000 sizes or axes" in message and len(message) < 500


def test_empty_parts_take_no_time_to_join():
    net = Net(x=[1, 1])
    empty = net.Expand(net.Slice("x", ints(0), ints(0), ints(1)), ints(1 << 29, 1))
    net.Shape(net.Concat(*[empty] * 5000, axis=1), out="y")
    quantscope("run", saved(net.model(), "model"), "--out", "out")
    assert np.load("out/0.npz")["y"].tolist() == [1 << 29, 0]


def test_constants_cannot_grow_without_end():
    net = Net(x=[1])
    parts = [net.Expand(np.uint8([index]), ints(1 << 28)) for index in range(100)]
    net.Add("x", net.Cast(net.Concat(*(net.Gather(part, ints(0)) for part in parts), axis=0), to=1))
    assert "constants grow past the limit" in refusal("run", saved(net.model(), "model"), "--out", "out")


def test_a_private_file_stays_private_when_it_is_replaced():
    model = saved(cnn(), "model")
    Path("report.json").touch(0o600)
    quantscope("compare", model, model, "--json", "report.json")
    assert Path("report.json").stat().st_size > 0 and Path("report.json").stat().st_mode & 0o777 == 0o600


def test_memory_may_run_out_at_any_point():
    net = Net(x=[1, 64, 96, 96])
    x = "x"
    for _ in range(3):
        x = net.Add(net.Relu(net.Conv(x, net.weight(64, 64, 3, 3), pads=[1] * 4)), x)
    model, data, statuses = saved(net.model(), "model"), saved({"x": normal(1, 64, 96, 96)}, "data"), set()
    for mebibytes in [*range(24, 140, 12), 4096]:
        limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (mebibytes << 20,) * 2)
        done = subprocess.run(
            [COMMAND, "diagnose", model, model, "--data", data], capture_output=True, preexec_fn=limit
        )
        assert done.returncode == 0 or b"no memory left" in done.stderr, (mebibytes, done.stderr)
        statuses.add(done.returncode)
    assert statuses == {0, 2}


def test_running_out_of_memory_leaves_no_temporary_file():
    # The window's 16 million places are not a tensor, so the command ends without unwinding.
    net = Net(x=[1, 1, 1, 1])
    net.MaxPool("x", kernel_shape=[4000, 4000], pads=[2000] * 4)
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (128 << 20,) * 2)
    command = [COMMAND, "run", saved(net.model(), "model"), "--out", "out", "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert (done.returncode, "Use fewer --threads" in done.stderr, os.listdir("out")) == (2, True, [])


def wide_pair(layers, side):
    """Each layer gives 16 × side × side values."""
    net, x = Net(x=[1, 1, side, side]), "x"
    for channels in [1] + [16] * (layers - 1):
        x = net.Tanh(net.Conv(x, net.weight(16, channels, 1, 1)))
    net.GlobalAveragePool(x)
    model, data = saved(net.model(), "model"), saved({"x": normal(4, 1, side, side)}, "data")
    quantscope("quantize", model, "--data", data, "-o", "int8.onnx")
    return [model, "int8.onnx", "--data", data, "--json", "report.json"]


def within(mebibytes, *arguments):
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (mebibytes << 20,) * 2)
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, preexec_fn=limit)


def test_a_comparison_is_written_when_its_diagnosis_runs_out_of_memory():
    arguments = wide_pair(6, 512)
    least = next(own for own in range(128, 2048, 32) if within(own, "compare", *arguments).returncode == 0)
    expected = json.loads(Path("report.json").read_text())
    Path("report.json").unlink()
    done = within(least + 32, "diagnose", *arguments)
    assert (done.returncode, "compared, but not diagnosed" in done.stderr) == (2, True), done.stderr
    assert json.loads(Path("report.json").read_text())["layers"] == expected["layers"]


def test_no_more_threads_are_used_than_fit_in_memory():
    arguments = wide_pair(2, 1024)
    fits = lambda mebibytes, *options: within(mebibytes, "compare", *arguments, *options).returncode == 0  # noqa: E731
    least = next(own for own in range(256, 4096, 64) if fits(own, "--threads=1"))
    assert fits(least + 64) and not fits(least + 64, "--threads=4")
