"""Dumps that are folders of tensors, and AIMET's exports."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from nets import Net, cnn, ints, normal
from onnx import numpy_helper
from tools import FAULTS, ROOT, compare, quantize, quantscope, reference, refusal, rows, sqnr

MISMATCH = FAULTS / "device-mismatch"
PAIR = [MISMATCH / name for name in ("fp32.onnx", "quant.onnx", "data.npz")]
AIMET = ROOT / "tests/fixtures/aimet"


def faults(report):
    return [layer["tensor"] for layer in report["layers"] if layer.get("backend_fault")]


def device(report, comparison="device_own"):
    return {layer["tensor"]: float(layer[comparison]["sqnr_db"]) for layer in report["layers"] if comparison in layer}


@pytest.mark.parametrize(("dump", "planted"), [("dump_faulty", ["conv_2"]), ("dump_clean", [])])
def test_a_backend_fault_shows_at_its_layer_alone(dump, planted):
    report = compare(
        *PAIR, "--dump", MISMATCH / dump, "--csv=r.csv", "--svg=r.svg", "--threshold=30", "--comparison=device_own"
    )
    assert faults(report) == [name for name, score in device(report).items() if score < 35] == planted
    assert len(device(report)) == 10 and "channels-last for 10 tensors" in report["device"]["notes"][0]
    with open("r.csv", newline="") as table:
        assert [
            row["tensor"] for row in csv.DictReader(table) if row["pass"] == "false" or row["backend_fault"] == "true"
        ] == planted


def test_one_wrongly_permuted_layer_is_a_fault():
    shutil.copytree(MISMATCH / "dump_clean", "dump")
    for path in Path("dump").glob("*/conv_4.raw"):
        np.fromfile(path, np.float32).reshape(8, 8, 8).transpose(2, 0, 1).tofile(path)
    assert faults(compare(*PAIR, "--dump=dump"))[0] == "conv_4"


@pytest.mark.parametrize(("offset", "blamed"), [(0, []), (3, ["rows"])])
def test_rounding_before_a_move_is_no_fault(offset, blamed):
    def model(is_quantized):
        net = Net(x=[1, 64])
        moved = net.Transpose(net.Reshape(net.Neg("x"), ints(8, 8), out="rows"), perm=[1, 0])
        grid = np.float32(0.125), np.int8(0)
        net.Tanh(net.DequantizeLinear(net.QuantizeLinear(moved, *grid), *grid) if is_quantized else moved)
        return net.model()

    x = normal(1, 64)
    Path("dump").mkdir()
    np.savez("dump/Result_0.npz", rows=(np.round(-x * 8) + offset).reshape(8, 8) / 8)
    report = compare(model(False), model(True), {"x": x}, "--dump=dump")
    assert device(report)["rows"] < 40 and faults(report) == blamed


def test_the_gate_judges_the_device_too():
    compare(*PAIR, "--dump", MISMATCH / "dump_clean", "--fail-under=15")
    compare(*PAIR, "--dump", MISMATCH / "dump_faulty", "--fail-under=15", status=1)


DATA = {"x": normal(12, 3, 8, 8)}


def device_values():
    """onnxruntime plays the device. For each layer: its codes, and its real values."""
    model = cnn()
    for node in model.graph.node:
        node.input[:] = [name.replace("stem_act", "/stem/act:0") for name in node.input]
        node.output[:] = [name.replace("stem_act", "/stem/act:0") for name in node.output]
    result = quantize(model, DATA)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in result.graph.initializer}
    nodes = {node.input[0]: node for node in result.graph.node if node.op_type == "QuantizeLinear"}
    nodes = {name: nodes[name] for name in ("/stem/act:0", "left_act", "right_act", "depthwise", "both")}
    codes = reference(result, rows(DATA), [node.output[0] for node in nodes.values()])
    values = {}
    for name, node in nodes.items():
        own, (scale, zero) = np.stack(codes[node.output[0]]), (constants[key] for key in node.input[1:])
        values[name] = own, (own.astype(np.float32) - zero) * scale
    return model, result, values


FORMS = {
    "float": lambda codes, real: real,
    "channels last": lambda codes, real: real.transpose(0, 2, 3, 1),
    "native": lambda codes, real: codes,
    "unsigned, channels last": lambda codes, real: (codes.astype(int) + 128).astype(np.uint8).transpose(0, 2, 3, 1),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("container", ["raw", "npy", "zip", "npz", "stacked"])
def test_forms_of_a_dump(form, container):
    model, result, values = device_values()
    stored = {
        name.strip("/").replace("/", "_").replace(":", "_"): [FORMS[form](*row) for row in zip(*both, strict=True)]
        for name, both in values.items()
    }
    for index in range(12):
        Path(f"dump/Result_{index}").mkdir(parents=True)
        if container == "npz":
            np.savez(f"dump/{index}.npz", **{name: arrays[index] for name, arrays in stored.items()})
        for name, arrays in stored.items() if container in ("raw", "npy", "zip") else []:
            path = f"dump/Result_{index}/{name}"
            np.save(path, arrays[index]) if container == "npy" else arrays[index].tofile(f"{path}.raw")
    if container == "stacked":
        np.savez("dump/all.npz", **{name: np.concatenate(arrays) for name, arrays in stored.items()})
    report = compare(
        model,
        result,
        DATA,
        "--dump",
        shutil.make_archive("packed", "zip", ".", "dump") if container == "zip" else "dump",
    )
    floats = reference(model, rows(DATA), list(values))
    assert device(report, "device") == pytest.approx(
        {name: sqnr(floats[name], real) for name, (_, real) in values.items()}, abs=0.01
    )
    assert faults(report) == []


def test_a_dump_is_never_compared_on_other_inputs():
    command = ["compare", *PAIR[:2], "--dump", MISMATCH / "dump_clean"]
    assert "never compared on random" in refusal(*command)
    np.save("swapped.npy", np.load(PAIR[2])["image"][::-1])
    assert "most likely ran another input" in refusal(*command, "--data=swapped.npy")
    onnx.save(cnn(), "other.onnx")
    np.savez("other.npz", x=DATA["x"][:2])
    assert "another model" in refusal("compare", "other.onnx", "other.onnx", "--data=other.npz", *command[3:])
    Path(shutil.copytree(MISMATCH / "dump_clean", "dump"), "Result_1/conv_4.raw").unlink()
    assert "conv_4 is missing from inference 1" in refusal("compare", *PAIR[:2], "--data", PAIR[2], "--dump=dump")


def test_without_a_float_model_weight_error_is_unseen():
    done = quantscope("compare", PAIR[1], "--data", PAIR[2], "--dump", MISMATCH / "dump_faulty", "--json=r.json")
    assert "Weight error cannot be seen" in done.stdout
    assert faults(json.loads(Path("r.json").read_text())) == ["conv_2"]


def with_encodings(encodings, *options):
    quantscope("compare", AIMET / "tiny.onnx", "--encodings", AIMET / encodings, "--json=r.json", *options)
    return json.loads(Path("r.json").read_text())


@pytest.mark.parametrize("encodings", ["tiny_v0.6.1", "tiny_v1.0.0", "tiny_v2.0.0", "mixed_v1.0.0", "mixed_v2.0.0"])
def test_aimets_simulated_output_is_reproduced(encodings):
    np.savez("simulated.npz", output=np.load(AIMET / f"{encodings.split('_')[0]}_sim_output.npy"))
    report = with_encodings(f"{encodings}.encodings", "--data", AIMET / "input.npy", "--dump=simulated.npz")
    assert device(report)["output"] > 120


def test_aimets_layer_dump_is_reproduced():
    report = with_encodings("tiny_v1.0.0.encodings", "--dump", AIMET / "layer_outputs")
    assert len(device(report)) == 10 and min(device(report).values()) > 120
    assert device(report, "device") == pytest.approx(
        {layer["tensor"]: float(layer["total"]["sqnr_db"]) for layer in report["layers"]}, abs=0.01
    )


def test_encodings_may_stand_where_the_quantized_model_does():
    dump = ["--dump", AIMET / "layer_outputs"]
    quantscope("compare", AIMET / "tiny.onnx", AIMET / "tiny_v1.0.0.encodings", *dump, "--json=r.json")
    scores = device(json.loads(Path("r.json").read_text()))
    assert len(scores) == 10 and min(scores.values()) > 120


@pytest.mark.parametrize("name", ["tiny_v0.6.1", "tiny_v1.0.0", "tiny_v2.0.0"])
def test_whole_numbers_in_encodings_may_have_a_point(name):
    floated = json.loads((AIMET / f"{name}.encodings").read_text(), parse_int=float)
    Path("e.encodings").write_text(json.dumps(floated))
    report, clean = (with_encodings(path) for path in [Path("e.encodings").resolve(), f"{name}.encodings"])
    assert report["layers"] == clean["layers"] and report["weights"] == clean["weights"]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("axis", "1", 'its axis is "1", not a whole number'),
        ("block_size", -2, "its block_size is out of range"),
        ("y_zero_point", "3", 'it has "3" in place of numbers'),
        ("y_zero_point", [None], "it has [null] in place of numbers"),
        ("y_zero_point", -0.5, "fractional zero points are not supported"),
    ],
)
def test_a_bad_field_in_encodings_never_takes_its_default(key, value, cause):
    record = {"name": "input", "output_dtype": "uint8", "y_scale": 0.1, key: value}
    Path("e.encodings").write_text(json.dumps({"version": "2.0.0", "encodings": [record]}))
    assert f'e.encodings: "input": {cause}' in refusal("compare", AIMET / "tiny.onnx", "e.encodings")


def test_encodings_for_another_model_are_refused():
    message = refusal("compare", PAIR[0], "--encodings", AIMET / "tiny_v1.0.0.encodings")
    assert "tiny_v1.0.0.encodings: the model has no tensor" in message


def test_slashes_in_names_are_folders():
    model, result, values = device_values()
    Path("dump/Result_0/stem").mkdir(parents=True)
    values["/stem/act:0"][1][0].tofile("dump/Result_0/stem/act_0.raw")
    assert list(device(compare(model, result, rows(DATA)[0], "--dump=dump"))) == ["/stem/act:0"]
