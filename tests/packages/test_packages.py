"""What `./dev dist` packs, and what `cargo install` and `pip install` give, each used away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

ROOT = Path(__file__).parents[2]
CASE = ROOT / "tests/fixtures/faults/clipping"
ALONE = "fp32.onnx: it rounds no activations, so there is nothing to compare it with. Give a second model, or a dump."
PAIR = ["fp32.onnx", "quant.onnx", "--data", "data.npz"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    shutil.copytree(CASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def check_scores(report):
    found = {layer["tensor"]: layer["total"]["sqnr_db"] for layer in report["layers"]}
    expected = json.loads((CASE / "expected.json").read_text())["total_sqnr_db"]
    assert {tensor: found[tensor] for tensor in expected} == pytest.approx(expected, abs=0.5)


def test_the_binary_has_the_page():
    with tarfile.open(next(ROOT.glob("dist/*.tar.gz"))) as archive:
        archive.extractall(filter="data")
    run("./quantscope", "compare", *PAIR, "--json", "report.json", "--html", "report.html")
    check_scores(json.loads(Path("report.json").read_text()))
    check_scores(json.loads(Path("report.html").read_text().split('id="report">')[1].split("</script>")[0]))


def test_the_npm_package_in_node_with_its_types():
    Path("package.json").write_text('{"type": "module"}')
    run("npm", "install", "--offline", "--no-audit", next(ROOT.glob("dist/*.tgz")))
    shutil.copy(Path(__file__).with_name("use.ts"), ".")
    tools = ROOT / "www/node_modules"
    types = ["--types", "node", "--typeRoots", tools / "@types", "--lib", "esnext,dom"]
    run(tools / ".bin/tsc", "--strict", "--module", "nodenext", *types, "use.ts")
    found = json.loads(run("node", "use.js").stdout)

    check_scores(found["report"])
    assert found["report"]["findings"][0]["cause"] == "clipping"
    assert found["report"]["verdict"]["grade"] == "broken"
    assert "clipping" in zipfile.ZipFile("reproducer.zip").read("README.txt").decode()
    assert found["epochs"] == [1, 2]
    assert found["errors"] == ["mine", ALONE]
    [(name, samples)] = np.load("data.npz").items()
    feeds = [{name: sample.reshape(1, *samples.shape[-3:])} for sample in samples]
    float_model, made = (ort.InferenceSession(path) for path in ("fp32.onnx", "made.onnx"))
    outputs, others = (np.array([model.run(None, feed)[0] for feed in feeds]) for model in (float_model, made))
    last = found["report"]["layers"][-1]["total"]
    assert last["custom"]["peak"] == pytest.approx(outputs.reshape(len(feeds), -1).max(1).mean(), rel=1e-4)
    assert last["custom"]["absolute"] == pytest.approx(last["tae"], rel=1e-4)
    assert np.sum((outputs - others) ** 2) < 0.01 * np.sum(outputs**2)
    repaired = np.array([ort.InferenceSession("fixed.onnx").run(None, feed)[0] for feed in feeds])
    assert found["fix"]["remedy"] == "edited" and np.sum((outputs - repaired) ** 2) < 0.001 * np.sum(outputs**2)


def fresh_environment():
    run(sys.executable, "-m", "venv", "env")
    return Path("env/bin").resolve()


def check_library(tools):
    script = "import quantscope as q; print(q.diagnose('fp32.onnx', 'quant.onnx', data='data.npz').to_json())"
    check_scores(json.loads(run(tools / "python", "-c", script).stdout))
    run(tools / "quantscope", "compare", *PAIR, "--fail-under", 90, "--json", "report.json", status=1)
    check_scores(json.loads(Path("report.json").read_text()))


def test_the_wheel_has_the_library_and_the_command_with_its_page_and_its_workers():
    tools = fresh_environment()
    run(tools / "pip", "install", next(ROOT.glob("dist/*.whl")))
    installed = {package["name"] for package in json.loads(run(tools / "pip", "list", "--format", "json").stdout)}
    assert installed - {"pip", "setuptools"} == {"numpy", "quantscope"}
    check_library(tools)
    run(tools / "quantscope", "compare", *PAIR, "--html", "report.html")

    Path("quantscope.py").write_text("raise SystemExit('this is not the package')")
    library = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so*"))
    assert "ort:cpu" in run(tools / "quantscope", "device", "list", "--ort-library", library).stdout
    Path("quantscope.py").unlink()

    Path("typed.py").write_text(
        "import quantscope\n"
        "figure: float = quantscope.fix('a', 'b', 'c', target_sqnr=30).report.layers[0].own.sqnr_db\n"
        "quantscope.compare('a', 'b', sample=3).layer\n"
    )
    found = run("mypy", "--strict", "--python-executable", tools / "python", "typed.py", status=1).stdout
    assert [line.split(":")[1] for line in found.splitlines() if ": error:" in line] == ["3", "3"]


def test_the_notebook_goes_from_a_module_to_a_repaired_model():
    python = Path(os.environ["PYTORCH_PYTHON"])
    run(python, "-m", "pip", "install", "--no-deps", "--target", "wheel", next(ROOT.glob("dist/*.whl")))
    notebook = json.loads((ROOT / "docs/pytorch.ipynb").read_text())
    checks = (Path(__file__).parent / "after_notebook.py").read_text()
    notebook["cells"].append(notebook["cells"][-1] | {"id": "checks", "source": checks})
    Path("pytorch.ipynb").write_text(json.dumps(notebook))
    path = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(Path("wheel").resolve())}
    run(python.with_name("jupyter"), "execute", "--inplace", "pytorch.ipynb", env=os.environ | path)
    assert '<iframe title=\\"Quantscope report' in Path("pytorch.ipynb").read_text()


def test_installing_from_git_needs_no_node_and_says_how_to_get_the_page():
    # Only to save time: the dependencies are already built, and our own crates are not optimized.
    shutil.copytree(
        ROOT / "target/release",
        "target/release",
        ignore=shutil.ignore_patterns("*quantscope*", "*_native*", "incremental"),
    )
    ours = [
        f"quantscope{name}"
        for name in ("", "-core", "-exec", "-decoders", "-formats", "-kernels", "-report", "-python")
    ]
    Path("quick.toml").write_text("".join(f"profile.release.package.{name}.opt-level = 0\n" for name in ours))
    Path("broken").mkdir()
    for tool in ("node", "npm", "wasm-pack"):
        Path("broken", tool).symlink_to(shutil.which("false"))
    environment = os.environ | {
        "PATH": f"{Path('broken').resolve()}{os.pathsep}{os.environ['PATH']}",
        "CARGO_TARGET_DIR": str(Path("target").resolve()),
        "MATURIN_PEP517_ARGS": f"--config {Path('quick.toml').resolve()}",
    }
    run(
        "cargo", "install", "--git", ROOT.as_uri(), "--locked", "--root", ".", "--config", "quick.toml", env=environment
    )
    tools = fresh_environment()
    run(tools / "pip", "install", f"git+{ROOT.as_uri()}", env=environment)
    shutil.rmtree("target")

    check_library(tools)
    Path("report.json").unlink()
    run("bin/quantscope", "compare", *PAIR, "--json", "report.json")
    check_scores(json.loads(Path("report.json").read_text()))
    for command in (["serve"], ["compare", *PAIR, "--html", "report.html"]):
        assert "run `./dev build`" in run("bin/quantscope", *command, status=2).stderr
    assert not Path("report.html").exists()
