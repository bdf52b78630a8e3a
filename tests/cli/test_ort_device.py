"""`device run` on real ONNX Runtime."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import rig
from nets import IMAGES, TOKENS, Net, cnn, encoder, normal
from onnx import numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType
from tools import ROOT, compare, outputs, quantize, quantize_dynamic, quantized, quantscope, refusal, saved, task_scores

DIGITS = [ROOT / "www/demo" / name for name in ["digits.onnx", "digits_int8.onnx", "digits.npz"]]
# Without VNNI, the default kernels saturate, which is a real fault of that backend.
EXACT = "--session-option=session.x64quantprecision=1"


OPERATORS = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}


def command(model, data, *options):
    given = [] if data is None else ["--data", saved(data, "data")]
    return ["device", "run", saved(model, "ran"), "--device=ort", *given, "--out=out", EXACT, *options]


def blamed(report):
    return [layer["tensor"] for layer in report["layers"] if layer.get("backend_fault")]


def test_the_installed_runtime_is_listed():
    assert (
        quantscope("device", "list", "--adb=none").stdout == f"ort:cpu  ONNX Runtime {ort.__version__}, cpu provider\n"
    )


@pytest.mark.parametrize(
    ("source", "data", "make"),
    [
        (cnn, IMAGES, lambda model, data: quantize(model, data, per_channel=True)),
        (cnn, IMAGES, lambda model, data: quantize(model, data, **OPERATORS)),
        (cnn, IMAGES, lambda model, data: quantized(model, data, "--scheme=16a8w")[0]),
        (cnn, IMAGES, lambda model, data: quantized(model, data, "--scheme=fp16")[0]),
        (encoder, TOKENS, lambda model, data: quantized(model, data)[0]),
        (encoder, TOKENS, lambda model, _: quantize_dynamic(model)),
    ],
)
def test_a_sound_runtime_is_not_blamed(source, data, make):
    quant_model = make(source(), data)
    quantscope(*command(quant_model, data))
    report = compare(source(), quant_model, None, "--dump=out")
    assert report["samples"] == 6 and not report["random_inputs"] and blamed(report) == []
    assert sum("device" in layer for layer in report["layers"]) >= 0.6 * len(report["layers"])


def test_results_are_the_runtimes_own():
    quantscope(*command(cnn(), IMAGES, "--outputs-only"))
    found = [dict(np.load(f"out/Result_{sample}.npz")) for sample in range(6)]
    name = cnn().graph.output[0].name
    assert all(list(arrays) == [name] for arrays in found)
    np.testing.assert_allclose([arrays[name] for arrays in found], outputs(cnn(), IMAGES), atol=1e-5)


def test_an_altered_layer_alone_is_blamed():
    quant_model = quantize(cnn(), IMAGES)
    altered = onnx.load("static.onnx")
    conv = [node for node in altered.graph.node if node.op_type == "Conv"][1]
    source = next(node for node in altered.graph.node if node.output[0] == conv.input[1]).input[0]
    weight = next(tensor for tensor in altered.graph.initializer if tensor.name == source)
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight)[..., ::-1].copy(), source))
    quantscope(*command(altered, IMAGES))
    report = compare(cnn(), quant_model, IMAGES, "--dump=out")
    [layer] = [layer for layer in report["layers"] if layer.get("backend_fault")]
    assert conv.name in [layer["node"], *(f"node_{part['tensor']}" for part in layer["fused"])]


def test_labels_are_kept_where_the_data_is_what_ran():
    data = dict(np.load(DIGITS[2]))
    quantscope(*command(DIGITS[1], DIGITS[2], "--samples=40"))
    report = compare(*DIGITS, "--dump=out")
    right = outputs(onnx.load(DIGITS[1]), data)[:40, 0].argmax(-1) == data["labels"][:40]
    assert report["samples"] == 40 and task_scores(report, "device")["top1"] == pytest.approx(right.mean())
    assert compare(*DIGITS, "--dump=out", "--samples=3")["samples"] == 3
    # Other data has other labels, which say nothing of these results.
    other = compare(*DIGITS[:2], {name: values[::-1] for name, values in data.items()}, "--dump=out")
    assert "top1" not in task_scores(other) and "other inputs than those given" in other["device"]["notes"][1]


def test_random_inputs_stay_marked():
    quantscope(*command(cnn(), None))
    assert compare(cnn(), cnn(), None, "--dump=out")["random_inputs"]


def test_a_changed_output_is_warned_of():
    # The runtime fuses and then approximates a decomposed GELU, unless a tensor inside it is read.
    net = Net(x=[1, 64])
    value = net.Add("x", net.weight(64))
    net.Mul(net.Mul(value, net.Add(net.Erf(net.Div(value, 2**0.5)), 1.0)), 0.5)
    approximate = "--session-option=optimization.enable_gelu_approximation=1"
    assert "changed the final output" in quantscope(*command(net.model(), {"x": normal(2, 64)}, approximate)).stderr
    assert "changed the final output" in quantscope("compare", "ran.onnx", "--dump=out").stdout
    shutil.rmtree("out")
    assert quantscope(*command(cnn(), IMAGES)).stderr == ""


def test_a_provider_that_declines_nodes_is_named():
    # This one is in every wheel, and takes none of them.
    done = quantscope(*command(cnn(), IMAGES), "--device=ort:azure")
    assert "some or all of them ran on the CPU" in done.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--device=ort:qnn", 'has no provider "qnn", only cpu'),
        ("--device=tpu", '"tpu" is no device'),
        ("--ort-library=data.npz", "ONNX Runtime 1.22 or later cannot be loaded"),
        ("--ort-library=gone.so", "gone.so: it cannot be opened"),
        ("--ort-plugin=Acme=data.npz", "data.npz: it cannot be loaded as a provider"),
        ("--session-option=session.load_model_format=ORT", "ran.onnx: ONNX Runtime cannot load it"),
    ],
)
def test_refusals(option, cause):
    assert cause in refusal(*command(cnn(), IMAGES, option))
    rig.assert_clean()


def test_a_folder_with_files_is_left_alone():
    Path("out").mkdir()
    quantscope(*command(cnn(), IMAGES))
    before = sorted(Path("out").rglob("*"))
    assert "out: it already exists" in refusal(*command(cnn(), IMAGES))
    assert sorted(Path("out").rglob("*")) == before and len(before) == 14
    Path("out/quantscope_device.json").write_text(json.dumps({"format": 2, "device": "", "warnings": []}))
    assert "from a newer Quantscope" in refusal("compare", "ran.onnx", "--dump=out")


def endless():
    """Its first sample is quick, and its second never ends."""
    net, body = Net(n=(np.int64, [1])), Net(i=(np.int64, []), go=(np.bool_, []), v=[1])
    going, value = body.Identity("go"), body.Cos("v")
    net.Loop("n", np.array(True), np.zeros(1, np.float32), body=body.graph(going, value))
    return command(net.model(), {"n": np.array([[1], [1 << 60]])})


def the_worker():
    rig.wait_for(lambda: list(Path().glob(".quantscope*/Result_0.npz")))
    return next(pid for pid, line in rig.processes().items() if "ort-worker" in line)


def test_a_hung_runtime_is_stopped():
    assert "did not answer in 2 s" in refusal(*endless(), "--timeout=2")
    rig.assert_clean()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(stop):
    running = rig.start(*endless())
    the_worker()
    running.send_signal(stop)
    assert running.communicate()[1] == "error: interrupted\n" and running.returncode == 130
    rig.assert_clean()


def test_a_crashed_runtime_is_reported():
    running = rig.start(*endless())
    os.kill(the_worker(), signal.SIGKILL)
    assert "ONNX Runtime crashed or ran out of memory" in running.communicate()[1] and running.returncode == 2
    rig.assert_clean()


@pytest.mark.parametrize("room", [500, 30_000])
def test_a_full_disk_leaves_nothing(room):
    net = Net(x=[1, 1, 32, 32])
    net.Relu(net.Conv("x", net.weight(16, 1, 1, 1)))
    running = rig.start(*command(net.model(), {"x": normal(2, 1, 32, 32)}), max_file_bytes=room)
    assert "it cannot be written: File too large" in running.communicate()[1] and running.returncode == 2
    rig.assert_clean()
