"""The bridge's server, as a page uses it, and each thing that it refuses."""

import http.client
import io
import json
import os
import re
import signal
import zipfile
from pathlib import Path

import onnx
import pytest
import rig
from nets import cnn
from rig import CASE
from tools import FAULTS, compare, refusal

PAIR = {role: FAULTS / "healthy" / name for role, name in [("float", "fp32.onnx"), ("quantized", "quant.onnx")]}
HEALTHY = {**PAIR, "data": FAULTS / "healthy/data.npz"}
ON_PHONE = {"quantized": CASE / "model.etrecord", "program": CASE / "model.pte", "data": Path("x.npy")}


COMPARE = {"compute": {"compare": {}}}


def on_device(device, **more):
    return {"run": {"device": device, **more}}


def body_of(files, work=COMPARE):
    listed = [{"path": path.name, "role": role, "size": path.stat().st_size} for role, path in files.items()]
    header = json.dumps({"files": listed, "work": work}).encode()
    return b"".join([header, b"\n", *map(Path.read_bytes, files.values())])


class Bridge:
    def __init__(self, *options, **limits):
        self.process = rig.start("serve", "--no-open", *options, **limits)
        port, self.token = re.fullmatch(r"http://.*#bridge=(\d+)\.(\w+)\n", self.process.stdout.readline()).groups()
        self.port = int(port)

    def request(self, method, path, body=None, **headers):
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        self.connection.request(method, path, body, {name: value for name, value in headers.items() if value})
        return self.connection.getresponse()

    def post(self, files, work=COMPARE):
        return self.request("POST", "/api/job", body_of(files, work))

    def assert_clean(self):
        rig.wait_for(lambda: not rig.leftovers())
        rig.assert_clean(but=self.process.pid)


def outcome(response):
    """The results by their names, or the error's message."""
    assert response.status == 200, response.read()
    parts = {}
    for message in map(json.loads, response):
        if "part" in message:
            parts[message["part"]["name"]] = response.read(message["part"]["bytes"])
        elif "progress" not in message:
            return message["error"]["message"] if "error" in message else parts
    pytest.fail("the response was cut short")


@pytest.fixture
def serve(phone):
    started = []

    def start(*options, **limits):
        started.append(Bridge(*phone, *options, **limits))
        return started[-1]

    yield start
    for bridge in started:
        bridge.process.terminate()
        assert bridge.token not in "".join(bridge.process.communicate())


@pytest.fixture
def hanging(serve, monkeypatch):
    def start(*options):
        monkeypatch.setenv("FAULT", "hang")
        bridge = serve(*options)
        response = bridge.post(ON_PHONE, on_device("adb:R5CX1"))
        rig.wait_for(Path("phone/started").exists)
        return bridge, response

    return start


def test_it_serves_the_page_and_lists_devices_on_loopback_alone(serve):
    bridge = serve()
    assert b"<title>Quantscope" in bridge.request("GET", "/", Authorization=None).read()
    devices = json.load(bridge.request("GET", "/api/bridge"))["devices"]
    assert {"ort:cpu", "adb:R5CX1"} <= {device["spec"] for device in devices}
    sockets = "".join(
        Path(f"/proc/net/{table}").read_text() for table in ["tcp", "tcp6"] if Path(f"/proc/net/{table}").exists()
    )
    assert re.findall(rf"(\w+):{bridge.port:04X} \w+:0000 0A", sockets) == ["0100007F"]
    assert [bridge.request("GET", path).status for path in ["/../Cargo.toml", "/api/shell", "/api/job"]] == [404] * 3
    assert serve().token != bridge.token
    assert f"port {bridge.port} cannot be used" in refusal("serve", "--no-open", "--port", bridge.port)


def test_a_job_gives_the_commands_report(serve):
    bridge = serve()
    assert json.loads(outcome(bridge.post(HEALTHY))["report"]) == compare(*HEALTHY.values())
    dump = outcome(bridge.post(ON_PHONE, on_device("adb:R5CX1")))["dump"]
    assert "run_1/etdump.etdp" in zipfile.ZipFile(io.BytesIO(dump)).namelist()
    Path("dump.zip").write_bytes(dump)
    report = json.loads(outcome(bridge.post({**ON_PHONE, "dump": Path("dump.zip")}))["report"])
    assert report["samples"] == 3 and report["outputs"][0]["device"]["sqnr_db"] > 25
    bridge.assert_clean()


def test_a_diagnosis_sends_its_comparison_first(serve):
    parts = outcome(serve().post(HEALTHY, {"compute": {"diagnose": {}}}))
    assert list(parts) == ["compared", "report"] and json.loads(parts["compared"]) == compare(*HEALTHY.values())
    assert json.loads(parts["report"])["findings"] == []


def test_the_token_is_needed(serve):
    bridge = serve()
    for given in [None, "Bearer ", f"Bearer {bridge.token[:-1]}", f"Bearer {'0' * 32}", bridge.token]:
        assert bridge.request("GET", f"/api/bridge?token={bridge.token}", Authorization=given).status == 401
        assert bridge.request("POST", "/api/job", b"{}\n", Authorization=given).status == 401
    assert not Path("phone/calls.jsonl").exists()


def test_only_an_allowed_origin_is_answered(serve):
    bridge = serve("--allow-origin=HTTPS://Example.org:443/quantscope/")
    others = [
        "null",
        "http://example.org",
        "https://example.org:8443",
        "https://example.org.test",
        "http://127.0.0.1:1",
    ]
    for origin in others:
        for method in ["OPTIONS", "GET"]:
            response = bridge.request(method, "/api/bridge", Origin=origin)
            assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers
    assert not Path("phone/calls.jsonl").exists()
    headers = bridge.request("OPTIONS", "/api/job", Origin="https://example.org", Authorization=None).headers
    assert (headers["Access-Control-Allow-Origin"], headers["Vary"]) == ("https://example.org", "Origin")
    for vague in ["*", "null", "https://*.example.org", "example.org", "file:///"]:
        assert "one exact origin" in refusal("serve", "--allow-origin", vague)


def test_only_its_own_host_is_answered(serve):
    bridge = serve()
    for host in [f"example.org:{bridge.port}", "127.0.0.1", f"127.0.0.1:{bridge.port + 1}"]:
        assert [bridge.request("GET", path, Host=host).status for path in ["/", "/api/bridge"]] == [403, 403]
    assert bridge.request("GET", "/", Host=f"localhost:{bridge.port}").status == 200


def test_a_body_past_the_limit_is_refused_before_it_is_sent(serve):
    bridge = serve("--max-upload=1")
    response = bridge.request("POST", "/api/job", **{"Content-Length": "1000001"})
    assert response.status == 413 and b"limit of 1 MB" in response.read()
    assert bridge.request("POST", "/api/job", **{"Transfer-Encoding": "chunked"}).status == 411
    bridge.assert_clean()


def test_a_request_names_no_command_library_or_path(serve):
    bridge = serve()
    assert "unknown field `ort_library`" in outcome(bridge.post(HEALTHY, on_device("ort", ort_library="x.so")))
    assert "is not attached" in outcome(bridge.post(ON_PHONE, on_device("adb:R5CX1; touch ran")))
    Path("list.txt").write_text(str(HEALTHY["data"]))
    assert "missing" in outcome(bridge.post({**PAIR, "data": Path("list.txt")}))
    onnx.save(cnn(), "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert "missing" in outcome(bridge.post({"float": Path("m.onnx")}, on_device("ort")))
    renamed = body_of(HEALTHY).replace(b'"fp32.onnx"', json.dumps(f"{os.getcwd()}/written.onnx").encode(), 1)
    assert json.loads(outcome(bridge.request("POST", "/api/job", renamed))["report"])["float_model"] == "written.onnx"
    assert not Path("written.onnx").exists()
    for body in [b"", b"[]\n", body_of(HEALTHY)[:-1], body_of(HEALTHY) + b"x"]:
        assert "cannot read the request" in outcome(bridge.request("POST", "/api/job", body))


def test_closing_the_request_cancels_it_and_frees_its_place(hanging):
    bridge, response = hanging("--max-jobs=1")
    first = bridge.connection
    assert bridge.post(HEALTHY).status == 429
    response.close(), first.close()
    bridge.assert_clean()
    rig.wait_for(lambda: bridge.post(HEALTHY).status == 200)


def test_an_upload_that_breaks_off_leaves_nothing(serve):
    bridge = serve()
    connection = http.client.HTTPConnection("127.0.0.1", bridge.port)
    connection.request("POST", "/api/job", b"{", {"Authorization": f"Bearer {bridge.token}", "Content-Length": "99"})
    rig.wait_for(rig.leftovers)
    assert rig.leftovers()[0].is_dir()
    connection.close()
    bridge.assert_clean()


def test_a_job_has_a_time_limit(hanging):
    bridge, response = hanging("--job-timeout=4")
    assert "took more than 4 s" in outcome(response)
    bridge.assert_clean()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_its_jobs(hanging, sent):
    bridge, response = hanging()
    bridge.process.send_signal(sent)
    assert outcome(response) == "The bridge was stopped." and bridge.process.wait() == 0
    rig.assert_clean()


def test_a_full_disk_is_named(serve):
    bridge = serve(max_file_bytes=1000)
    response = bridge.post(HEALTHY)
    assert response.status == 507 and b"could not store the files" in response.read()
    bridge.assert_clean()
