"""The library gives what the command does, from whatever form the models and the data have."""

import json
import math
import pickle
import re
import typing

import numpy as np
import onnx
import pytest
import quantscope as qs
from demo import DATA, FLOAT, IMAGES, INT8, LABELS, ROOT, command, command_report, logits, sqnr
from onnxruntime.quantization import CalibrationDataReader
from quantscope import _native, fields, options


class Reader(CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"image": image[None], "labels": LABELS[[row]]} for row, image in enumerate(IMAGES))

    def get_next(self):
        return next(self.feeds, None)


def batches():
    return ([IMAGES[start : start + 10], LABELS[start : start + 10]] for start in range(0, 64, 10))


def test_a_diagnosis_is_the_commands(tmp_path):
    report = qs.diagnose(FLOAT, INT8, data=DATA, harm_samples=4, reproducer=tmp_path / "finding.zip")
    arguments = ["diagnose", FLOAT, INT8, "--data", DATA, "--harm-samples", 4]
    assert json.loads(report.to_json()) == command_report(tmp_path, *arguments)
    assert str(report) == command(*arguments).stdout
    assert report.outputs[0].total.sqnr_db == pytest.approx(sqnr(logits(FLOAT), logits(INT8)), abs=0.2)
    assert (report.device, report.bad_samples, report.weights_unseen) == (None, [], False)
    assert (tmp_path / "finding.zip").read_bytes()[:2] == b"PK"


@pytest.mark.parametrize(
    "given",
    [
        lambda: {"data": (IMAGES, LABELS)},
        lambda: {"data": {"image": IMAGES, "labels": LABELS, "text": ["digit"] * 64}},
        lambda: {"data": IMAGES.astype(np.float64), "labels": LABELS.tolist()},
        lambda: {"data": np.asfortranarray(IMAGES), "labels": map(str, LABELS)},
        lambda: {"data": list(IMAGES), "labels": LABELS},
        lambda: {"data": list(zip(IMAGES, LABELS.tolist(), strict=True))},
        lambda: {"data": batches()},
        lambda: {"data": (({"image": images}, labels) for images, labels in batches())},
        lambda: {"data": Reader()},
        lambda: {"data": [str(DATA)]},
    ],
)
def test_each_form_of_data_gives_the_files_scores(given):
    report, expected = qs.compare(onnx.load(FLOAT), INT8.read_bytes(), **given()), qs.compare(FLOAT, INT8, DATA)
    assert (report.layers, report.task.scores) == (expected.layers, expected.task.scores)
    assert report.task.scores[0].quantized == np.mean(logits(INT8).argmax(1) == LABELS)


def test_an_endless_generator_is_read_only_as_far_as_needed():
    assert qs.compare(FLOAT, INT8, iter(lambda: {"image": IMAGES[:1]}, None), samples=5).samples == 5


def test_data_past_the_room_in_memory_comes_back_from_disk():
    files, contents = _native.Files(room=4), [("a", b"123"), ("b", b"45678"), ("c", b"9"), ("d", b"xy")]
    for name, content in contents:
        files.add(name, content)
    assert files.contents() == contents


def test_made_models_are_the_commands_and_onnxruntime_bears_them_out(tmp_path):
    made = qs.quantize(FLOAT, DATA, scheme="16a8w", override={"op:Gemm": "8a8w"}, per_tensor=True)
    flags = ["--scheme", "16a8w", "--override", "op:Gemm=8a8w", "--per-tensor"]
    command_report(tmp_path, "quantize", FLOAT, "--data", DATA, *flags, "-o", tmp_path / "made.onnx")
    assert made.model == (tmp_path / "made.onnx").read_bytes()

    fixed = qs.fix(FLOAT, INT8, batches(), target_sqnr=36)
    fixed.save(tmp_path / "fixed.onnx")
    fixed.save_recipe(tmp_path / "recipe.json")
    assert fixed.report.fix.met and sqnr(logits(FLOAT), logits(tmp_path / "fixed.onnx")) > 36
    assert qs.quantize(FLOAT, batches(), quantized_model=INT8, recipe=tmp_path / "recipe.json").model == fixed.model
    assert qs.compare(FLOAT, fixed, DATA).outputs[0].total.sqnr_db > 36

    exported = qs.fix(FLOAT, INT8, DATA, target_sqnr=36, tool="onnxruntime")
    assert "TensorQuantOverrides" in exported.export
    with pytest.raises(qs.InvalidInputError, match="for another quantizer"):
        _ = exported.model

    tuned = qs.tune(FLOAT, data=DATA, scheme="8a4w", epochs=2, learning_rate=1e-3, plot=tmp_path / "loss.svg")
    flags = ["--scheme", "8a4w", "--epochs", 2, "--learning-rate", 1e-3]
    command_report(tmp_path, "tune", FLOAT, "--data", DATA, *flags, "-o", tmp_path / "tuned.onnx")
    assert tuned.model == (tmp_path / "tuned.onnx").read_bytes()
    assert len(tuned.report.quantization.training.epochs) == 3 and (tmp_path / "loss.svg").exists()


def test_a_tflite_repair_is_a_tflite_model(tmp_path):
    case = ROOT / "tests/fixtures/tflite/cnn_int8"
    result = qs.fix(case / "fp32.tflite", (case / "quant.tflite").read_bytes(), case / "inputs.h5")
    assert result.model[4:8] == b"TFL3"
    with pytest.raises(qs.InvalidInputError, match="the result is a TFLite model"):
        result.save(tmp_path / "fixed.onnx")


def test_a_dump_in_memory_is_compared():
    report = qs.compare(FLOAT, INT8, IMAGES[:4], dump={"logits": logits(INT8, IMAGES[:4]) * 1.1})
    assert report.layers[-1].device_own.sqnr_db == pytest.approx(20, abs=0.5)


def test_a_report_converts_saves_and_opens_again(tmp_path):
    report = qs.diagnose(FLOAT, INT8, DATA)
    table = report.to_dataframe()
    assert list(table["own.sqnr_db"]) == [layer.own.sqnr_db for layer in report.layers]
    assert list(report.to_dataframe("findings")["cause"]) == [finding.cause for finding in report.findings]
    for name in ("report.json", "report.html"):
        report.save(tmp_path / name)
        assert qs.Report.load(tmp_path / name) == report
    assert pickle.loads(pickle.dumps(report)) == report
    assert qs.compare(FLOAT, FLOAT, DATA).layers[0].total.sqnr_db == math.inf
    with pytest.raises(AttributeError, match="no field 'layer'"):
        _ = report.layer


def test_saving_loses_no_file(tmp_path):
    own, notes = tmp_path / "int8.onnx", tmp_path / "notes.json"
    own.write_bytes(INT8.read_bytes())
    notes.write_text("{}")
    result = qs.fix(FLOAT, own, DATA, samples=16)
    with pytest.raises(qs.InvalidInputError, match="it is one of the inputs"):
        result.save(own)
    with pytest.raises(qs.InvalidInputError, match="it exists and is not a JSON report"):
        result.report.save(notes)
    assert (own.read_bytes(), notes.read_text()) == (INT8.read_bytes(), "{}")


def test_names_stay_text_in_a_notebook():
    model = onnx.load(FLOAT)
    model.graph.node[0].name = '"></iframe><script>alert(1)</script>'
    frame = qs.compare(model, INT8, DATA, samples=1)._repr_html_()
    assert re.fullmatch(
        r'<iframe [^<>]*sandbox="allow-scripts allow-downloads"[^<>]* srcdoc="[^<>"]*"></iframe>', frame
    )


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"float_model": "absent.onnx"}, FileNotFoundError, "absent.onnx: it cannot be opened"),
        ({"float_model": b"not a model"}, qs.InvalidInputError, "<float_model>: "),
        ({"quantized_model": 3}, qs.InvalidInputError, "<quantized_model>: it is a int"),
        ({"data": [IMAGES, IMAGES[:, :, :3]]}, qs.InvalidInputError, "<data 1>"),
        ({"data": iter([])}, qs.InvalidInputError, "<data>: it is empty"),
        ({"data": [{"text": "seven"}]}, qs.InvalidInputError, "<data 0>: it is a dict, with no array"),
        ({"labels": LABELS[:5]}, qs.InvalidInputError, "it has 5 labels, but the data has 64 rows"),
        ({"task": "juggling"}, ValueError, "invalid value 'juggling'"),
        ({"samples": 0}, qs.InvalidInputError, "invalid value '0'"),
        ({"sample": 1}, TypeError, "unexpected keyword argument 'sample'"),
        ({"executor": 2}, TypeError, "concurrent.futures.Executor"),
    ],
)
def test_a_mistake_raises_a_typed_error(given, error, message):
    with pytest.raises(error, match=re.escape(message)):
        qs.compare(**{"float_model": FLOAT, "quantized_model": INT8, "data": IMAGES} | given)


def test_an_unsupported_operator_has_the_commands_message_and_a_report(tmp_path):
    model = onnx.load(FLOAT)
    model.graph.node[-2].op_type = "Juggle"
    onnx.save(model, path := tmp_path / "odd.onnx")
    with pytest.raises(qs.UnsupportedError) as raised:
        qs.compare(path, INT8, DATA)
    assert command("compare", path, INT8, "--data", DATA).stderr == f"error: {raised.value}\n"
    assert len(raised.value.report.layers) > 5


@pytest.mark.parametrize("name", ["compare", "diagnose", "fix", "quantize", "tune"])
def test_the_keywords_are_the_commands_flags(name):
    keywords = getattr(options, f"{name.title()}Options").__optional_keys__ - {"comparators", "executor", "progress"}
    of_results = {"json", "csv", "svg", "html", "model-explorer", "fail-under", "require", "output", "save-recipe"}
    flags = set(_native.flags(name)) - of_results - (options.ViewOptions.__optional_keys__ - {"metric"}) - {"data"}
    assert {flag[2:] for flag in options.as_flags(dict.fromkeys(keywords, True))} == flags


def test_the_reports_fields_are_the_engines():
    declared = (ROOT / "www/pkg/simd128/engine.d.ts").read_text()
    records = {name: kind for name, kind in vars(fields).items() if getattr(kind, "__module__", "") == fields.__name__}
    assert len(records) > 20
    for name, record in records.items():
        body = re.search(rf"interface {name.removesuffix('Fields')} {{(.*?)\n}}", declared, re.S)[1]
        engines = set(re.findall(r"^ +(\w+)\??:", body, re.M))
        assert {field.rstrip("_") for field in typing.get_type_hints(record)} - {"custom"} == engines, name
