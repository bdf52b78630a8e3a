"""ExecuTorch's programs and dumps, against torch's values and the scores of its QNN debugger."""

import csv
import io
import json
import pickle
import runpy
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tools import ROOT, quantscope, refusal, run, scores, sqnr

CASES = ROOT / "tests/fixtures/executorch"
CONV = CASES / "conv_qnn_8a8w"


def compared(case, *before, options=()):
    quantscope("compare", *before, CASES / case / "model.etrecord", "--dump", CASES / case, "--json=r.json", *options)
    return json.loads(Path("r.json").read_text())


def dumped(report):
    return {layer["tensor"]: layer for layer in report["layers"] if "device" in layer}


@pytest.mark.parametrize("case", ["conv_qnn_16a4w", "encoder_qnn_8a8w"])
@pytest.mark.parametrize(("program", "min_db"), [("fp32", 110), ("quantized", 55)])
def test_a_program_gives_torchs_values(case, program, min_db):
    ours = run(CASES / case / f"{program}.pt2", CASES / case / "input.npy", "--all-tensors")[0]
    expected = {name: values for name, values in np.load(CASES / case / f"{program}_nodes.npz").items() if name in ours}
    floats = [name for name, values in expected.items() if values.dtype == np.float32]
    assert len(floats) > 10 and min(sqnr(expected[name], ours[name]) for name in floats) > min_db


@pytest.mark.parametrize("case", sorted(path.parent.name for path in CASES.glob("*/qnn_sqnr.csv")))
def test_every_score_of_the_qnn_debugger_is_matched(case):
    report = compared(case)
    layers = dumped(report)
    for theirs, ours, tolerance in [
        ("sqnr", "sqnr_db", {"abs": 0.01}),
        ("mse", "mse", {"rel": 0.003}),
        ("cosine_similarity", "cosine", {"abs": 1e-5}),
    ]:
        with (CASES / case / f"qnn_{theirs}.csv").open(newline="") as table:
            expected = {row["name"]: float(row[theirs]) for row in csv.DictReader(table) if row[theirs]}
        assert len(expected) >= 10
        assert {name: float(layers[name]["device"][ours]) for name in expected} == pytest.approx(expected, **tolerance)
    # It skips these.
    assert layers["getitem"]["op"] in ("max_pool2d_with_indices", "native_layer_norm")
    assert report["weights_unseen"] and not any(layer.get("backend_fault") for layer in layers.values())


def test_a_split_graph_marks_each_backend():
    layers = dumped(compared("conv_qnn_8a8w_split"))
    assert len(layers) == 11 and min(layer["device"]["sqnr_db"] for layer in layers.values()) > 30
    assert {name for name, layer in layers.items() if layer["backend"] != "QnnBackend"} == {"aten_add_tensor"}
    assert layers["aten_add_tensor"]["device_time"] > 0


@pytest.mark.parametrize(("case", "min_db"), [("encoder_portable_fp32", 110), ("encoder_portable_8a8w", 25)])
def test_cpu_dumps(case, min_db):
    report = compared(case)
    layers = dumped(report).values()
    assert "ETRecord's sample" in report["data"]
    assert len(layers) > 20 and min(float(layer["device"]["sqnr_db"]) for layer in layers) > min_db
    assert min(float(layer["device_own"]["sqnr_db"]) for layer in layers) > 60


def test_the_float_model_shows_weight_error():
    assert compared("conv_qnn_16a4w")["outputs"][0]["device"]["sqnr_db"] > 44
    report = compared("conv_qnn_16a4w", CASES / "conv_qnn_16a4w/fp32.pt2")
    assert report["outputs"][0]["device"]["sqnr_db"] == pytest.approx(15.9, abs=0.05)
    assert {"batch_norm", "max_pool2d", "add", "linear"} <= set(dumped(report))
    assert min(float(weight["total"]["sqnr_db"]) for weight in report["weights"]) < 25


def test_an_encoder_is_paired_with_its_float_program():
    folder = CASES / "encoder_qnn_8a8w"
    # QNN merges two transposes, and makes the reshape in another rank.
    computed = {name for name in np.load(folder / "fp32_nodes.npz") if not name.startswith("p_")}
    assert computed - set(dumped(compared(folder.name, folder / "fp32.pt2"))) == {"transpose_1", "reshape"}
    quantscope(
        "compare", folder / "fp32.pt2", folder / "quantized.pt2", "--data", folder / "input.npy", "--json=r.json"
    )
    assert min(scores(json.loads(Path("r.json").read_text()), "own").values()) > 30


def test_a_delegate_with_no_inner_tensors_is_named():
    report = compared("conv_xnnpack_8a8w")
    assert "XnnpackBackend logs no intermediate outputs" in report["device"]["notes"][0]
    assert report["outputs"][0]["device"]["sqnr_db"] > 25 and not any(
        layer.get("backend_fault") for layer in report["layers"]
    )


def test_a_padded_buffer_is_not_read_whole():
    shutil.copytree(CONV, "dump")
    with open("dump/debug_output.bin", "r+b") as buffer:
        buffer.truncate(1 << 40)
    assert "11 of 12 layers" in quantscope("compare", CONV / "model.etrecord", "--dump=dump").stdout


@pytest.mark.parametrize(
    ("name", "keep", "cause"),
    [
        ("debug_output.bin", 5000, "debug_output.bin: it is cut short"),
        ("etdump.etdp", 2000, "etdump.etdp: it is cut short"),
        ("debug_output.bin", None, "debug_output.bin that holds its tensors is missing"),
        ("etdump.etdp", None, "etdump.etdp that describes it is missing"),
    ],
)
def test_a_broken_dump_is_named(name, keep, cause):
    path = Path(shutil.copytree(CONV, "dump"), name)
    path.unlink() if keep is None else path.write_bytes(path.read_bytes()[:keep])
    assert cause in refusal("compare", CONV / "model.etrecord", "--dump=dump")


@pytest.mark.parametrize("other", ["encoder_qnn_8a8w", "conv_qnn_16a8w", "encoder_portable_fp32"])
def test_a_dump_from_another_model_is_refused(other):
    assert "another model" in refusal("compare", CONV / "model.etrecord", "--dump", CASES / other)


def test_a_dump_needs_its_record_and_its_input():
    folder = CASES / "encoder_portable_fp32"
    assert "ETRecord that ties it" in refusal("compare", CASES / "conv_qnn_16a4w/quantized.pt2", "--dump", CONV)
    command = ["compare", folder / "model.etrecord", "--dump", folder, "--data=x.npy"]
    np.save("x.npy", np.random.default_rng(0).standard_normal((1, 6, 16), np.float32))
    assert "most likely ran another input" in refusal(*command)
    np.save("x.npy", np.zeros((2, 6, 16), np.float32))
    assert "results for 1 sample, but there are 2" in refusal(*command)


def refusal_of_weights(pickled):
    inner = io.BytesIO()
    with zipfile.ZipFile(inner, "w") as saved:
        saved.writestr("archive/data.pkl", pickled)
    with zipfile.ZipFile(CONV / "model.etrecord") as source, zipfile.ZipFile("bad.etrecord", "w") as target:
        for name in source.namelist():
            target.writestr(name, inner.getvalue() if name.endswith("state_dict") else source.read(name))
    return refusal("compare", "bad.etrecord", "--dump", CONV)


def test_a_pickle_is_never_run():
    class Marker:
        def __reduce__(self):
            return (Path("ran").write_text, ("",))

    message = refusal_of_weights(pickle.dumps(Marker(), protocol=2))
    assert "bad.etrecord" in message and "which is not tensor data" in message and not Path("ran").exists()


def test_a_pickle_that_copies_a_list_over_and_over_is_refused():
    assert "past the limit of 16777216 steps" in refusal_of_weights(b"]" + b"Naq\0" * 1_000_000 + b".")


def with_inferences(folder, count):
    repeated = runpy.run_path(ROOT / "tests/phone/qnn_executor_runner")["repeated"]
    path = Path(shutil.copytree(folder, "dump", dirs_exist_ok=True), "etdump.etdp")
    path.write_bytes(repeated(path.read_bytes(), count))
    return ["compare", folder / "model.etrecord", "--dump=dump"]


def test_many_inferences():
    assert "on 3 samples" in quantscope(*with_inferences(CONV, 3)).stdout
    # The record's one sample serves a single inference alone.
    assert "the input for its 2 inferences is missing" in refusal(*with_inferences(CASES / "encoder_portable_fp32", 2))


def test_bytes_where_the_graph_has_floats_are_not_read_as_codes():
    # Without its quantizers, the record is that of an fp16 model, whose tensors QNN labels uint8.
    with zipfile.ZipFile(CONV / "model.etrecord") as source, zipfile.ZipFile("half.etrecord", "w") as target:
        for name in source.namelist():
            if not name.startswith("edge_dialect"):
                target.writestr(name, source.read(name))
    assert "labelled uint8, but the model has floats" in quantscope("compare", "half.etrecord", "--dump", CONV).stdout
