"""`device run` through a stand-in for adb, and through the real client with no phone."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rig
from nets import IMAGES, cnn
from rig import CASE
from tools import compare, quantscope, refusal, saved

RUN = ["device", "run", CASE / "model.pte", "--device=adb:R5CX1", "--data=x.npy", "--out=out"]


def runs():
    return [call[-1] for call in rig.adb_calls() if " exec " in call[-1]]


def report_of(model, dump):
    quantscope("compare", CASE / model, "--dump", dump, "--json=r.json")
    return json.loads(Path("r.json").read_text())


def test_phones_are_listed(phone):
    done = quantscope("device", "list", *phone)
    assert "adb:R5CX1  Test Phone" in done.stdout and "LOCKED" not in done.stdout
    assert 'adb:LOCKED is not ready: adb says "unauthorized". Unlock it' in done.stderr


def test_a_run_gives_what_the_dump_pulled_by_hand_gives(phone):
    quantscope(*RUN, *phone, "--shared-buffer", "--adb-host=localhost:5038")
    ours, by_hand = report_of("model.etrecord", "out"), report_of("model.etrecord", CASE)
    scores = [[layer["device"]["mse"] for layer in report["layers"] if "device" in layer] for report in (ours, by_hand)]
    assert ours["samples"] == 3 and len(scores[0]) > 8 and scores[0] == pytest.approx(scores[1])
    assert "Test Phone" in ours["device"]["notes"][0] and "R5CX1" not in json.dumps(ours)
    expected = np.fromfile(CASE / "output_0_0.raw", np.float32)[None]
    assert all(np.array_equal(np.load(f"out/output_{sample}_0.npy"), expected) for sample in range(3))
    # The rest of the buffer is the phone's memory.
    assert Path("out/run_1/debug_output.bin").read_bytes() == (CASE / "debug_output.bin").read_bytes()
    assert all(call[:4] == ["-H", "localhost", "-P", "5038"] for call in rig.adb_calls())
    assert len(runs()) == 2 and "--shared_buffer" in runs()[0]
    assert not rig.leftovers() and Path("phone/tmp/theirs").exists()
    assert "Only its outputs are compared" in report_of("quantized.pt2", "out")["device"]["notes"][1]


def test_batches_fit_in_the_debug_buffer(phone):
    fitting = 1_000_000 // (CASE / "debug_output.bin").stat().st_size
    np.save("x.npy", np.load(CASE / "input.npy").repeat(fitting + 2, axis=0))
    quantscope(*RUN, *phone)
    assert fitting < 32 and len(runs()) == 3 and report_of("model.etrecord", "out")["samples"] == fitting + 2


def test_a_model_may_say_how_to_read_the_data(phone):
    quantscope(*RUN[:2], CASE / "model.etrecord", *RUN[3:], *phone, "--program", RUN[2], "--outputs-only")
    assert "dump_intermediate" not in runs()[0] and report_of("model.etrecord", "out")["samples"] == 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("silent", "ended with no error, but it wrote no output_0_0.raw for sample 0.\n  Input list not provided."),
        ("full", "wrote 8 bytes to output_0_0.raw, where float32 [1, 5] takes 20. The device may be full"),
        ("full buffer", "wrote 999 bytes to debug_output.bin"),
        ("full on push", "No space left on device"),
        ("no tracer", "it wrote no dump"),
        ("abort", "raise --debug-buffer.\n  Ran out of space"),
        ("hang", "did not finish running qnn_executor_runner in 3 s"),
    ],
)
def test_a_fault_is_named_and_leaves_nothing(phone, monkeypatch, fault, cause):
    monkeypatch.setenv("FAULT", fault)
    assert cause in refusal(*RUN, *phone, *["--timeout=3"] * (fault == "hang"))
    rig.assert_clean()


@pytest.mark.parametrize("contact", [RUN, ["device", "list"]], ids=["run", "list"])
def test_an_unplugged_phone_is_cleared_at_the_next_contact(contact, phone, monkeypatch):
    monkeypatch.setenv("FAULT", "unplug")
    message = refusal(*RUN, *phone)
    assert "adb:R5CX1 was disconnected while running" in message and "could not be removed" in message
    [left] = rig.leftovers()
    assert left.match("phone/tmp/quantscope/run_*") and not Path("out").exists()
    monkeypatch.delenv("FAULT")
    Path("phone/unplugged").unlink()
    quantscope(*contact, *phone)
    assert not rig.leftovers() and Path("phone/tmp/theirs").exists()


def test_the_folder_of_a_run_in_progress_is_kept(phone, monkeypatch):
    monkeypatch.setenv("FAULT", "hang")
    running = rig.start(*RUN, *phone)
    rig.wait_for(Path("phone/started").exists)
    quantscope("device", "list", *phone)
    assert len(list(Path("phone/tmp/quantscope").glob("run_*"))) == 1
    running.terminate()
    running.communicate()
    rig.assert_clean()


def test_an_interrupt_stops_the_runner(phone, monkeypatch):
    monkeypatch.setenv("FAULT", "hang")
    running = rig.start(*RUN, *phone)
    rig.wait_for(Path("phone/started").exists)
    running.send_signal(signal.SIGINT)
    assert running.communicate()[1] == "error: interrupted\n" and running.returncode == 130
    rig.assert_clean()


def test_mistakes_are_found_before_the_phone_is_touched(phone):
    assert "libQnnHtpV79Skel.so" in refusal(*RUN, *phone, "--soc=sm8750")
    assert 'the chip "TENSOR" is not known' in refusal(*RUN, *phone, "--soc=Tensor")
    assert "a phone needs a runner" in refusal(*RUN, *phone[:2], "--soc=v75")
    assert "allow USB debugging" in refusal(*RUN, *phone, "--device=adb:LOCKED")
    assert "There is only adb:LOCKED, adb:R5CX1" in refusal(*RUN, *phone, "--device=adb:R5")
    assert "runner takes a .pte" in refusal(*RUN[:2], CASE / "quantized.pt2", *RUN[3:], *phone)
    Path("cut.pte").write_bytes((CASE / "model.pte").read_bytes()[:900])
    assert "cut.pte: it is cut short" in refusal(*RUN[:2], "cut.pte", *RUN[3:], *phone)
    np.save("x.npy", np.zeros((1, 3, 4, 4), np.float32))
    assert "float32 [1, 3, 12, 20]" in refusal(*RUN, *phone)
    assert all("devices" in call for call in rig.adb_calls())


OTHER_RUNNER = f"""#!{sys.executable}
import os, pathlib, sys, numpy, onnxruntime
model, inputs, outputs, *rest = sys.argv[1:]
pathlib.Path(os.environ["PHONE"], "words").write_text("|".join([*rest, os.environ["NOTE"]]))
session = onnxruntime.InferenceSession(model)
for run, name in enumerate(open(inputs).read().split()):
    values = session.run(None, {{"x": numpy.fromfile(name, "f4").reshape(1, 3, 8, 8)}})[0]
    os.mkdir(f"{{outputs}}/r{{run}}")
    values.tofile(f"{{outputs}}/r{{run}}/{{session.get_outputs()[0].name}}.raw")
    values.tofile(f"{{outputs}}/{{run}}-0.bin")
"""
WORDS = ["a b", "$(touch ../../../ran)", "`touch ../../../ran`; *", "it's", ""]


@pytest.mark.parametrize("results", ["r{run}", "{run}-{index}.bin"])
def test_another_runner_gets_each_word_as_it_is(phone, monkeypatch, results):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    Path("my runner").mkdir()
    Path("my runner/run $me").write_text(OTHER_RUNNER)
    arguments = json.dumps(["{model}", "{input_list}", "{outputs}", *WORDS])
    text = f'program = "run $me"\narguments = {arguments}\nresults = "{results}"\nenvironment.NOTE = "$HOME"\n'
    Path("my runner/runner.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    model = shutil.move(saved(cnn(), "cnn"), "a;b $(c).onnx")
    data = ["--data", saved(IMAGES, "data"), "--runner=my runner/runner.toml"]
    quantscope("device", "run", model, "--device=adb:R5CX1", "--out=out", *data, *phone)
    assert Path("phone/words").read_text() == "|".join([*WORDS, "$HOME"]) and not Path("phone/ran").exists()
    report = compare(cnn(), cnn(), None, "--dump=out")
    assert report["samples"] == 6 and report["outputs"][0]["device"]["sqnr_db"] > 100


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('dump_arguments = ["{output}"]', "{output} stands for nothing"),
        ('results = "../{run}"', "results must be a path inside"),
        ('environment."A;B" = ""', '"A;B" cannot name a variable'),
        ('files = ["gone.so"]', "missing:\n  gone.so"),
        ("file = []", "unknown field `file`"),
    ],
)
def test_a_bad_runner_file_is_named(phone, line, cause):
    Path("runner.toml").write_text(f'program = "x.npy"\narguments = []\n{line}')
    message = refusal(*RUN, *phone, "--runner=runner.toml")
    assert message.startswith("error: runner.toml: ") and cause in message


def test_the_real_client_with_no_phone(phone, monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(free.getsockname()[1]))
    # A server of the test's own, which looks for no phone or emulator, so that a developer's own is left alone.
    for name, value in [("HOME", os.getcwd()), ("ADB_MDNS", "0"), ("ADB_EMU", "0"), ("ADB_USB", "0")]:
        monkeypatch.setenv(name, value)
    try:
        assert "no phone is attached" in refusal(*RUN, "--device=adb")
        assert "adb:R5CX1 is not attached" in refusal(*RUN)
        assert "adb:" not in quantscope("device", "list").stdout
    finally:
        subprocess.run(["adb", "kill-server"], check=True)
    assert "Install Android's platform tools" in refusal(*RUN, "--adb=missing")
