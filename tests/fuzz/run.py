"""Fuzzes each parser, through import and execution: `run.py SECONDS [GROUP...]`. `./dev fuzz` calls it.

It goes on past a failure, and leaves the inputs that failed in target/fuzz/GROUP/found.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort

ROOT = Path(__file__).parents[2]
FIXTURES, WORK = ROOT / "tests/fixtures", ROOT / "target/fuzz"
MEMORY_MIB = 1024
MANIFEST = """
package = { name = "fuzzer", edition = "2024", metadata.cargo-fuzz = true }
bin = [{ name = "dropped", path = "main.rs" }]
dependencies = { libfuzzer-sys = "0.4", quantscope-fuzz.path = "../../../tests/fuzz" }
workspace = {}
"""
MAIN = "#![no_main] libfuzzer_sys::fuzz_target!(|input: &[u8]| quantscope_fuzz::try_input(input));"


@dataclass
class Case:
    files: dict[str, bytes]
    # The file that is mutated, and then `!` before each member of a zip on the way down.
    member: str
    more_seeds: Iterable[bytes] = ()


def files(folder: str, *patterns: str) -> dict[str, bytes]:
    found = (path for pattern in patterns for path in (FIXTURES / folder).glob(pattern))
    return {str(path.relative_to(FIXTURES / folder)): path.read_bytes() for path in found}


def zipped(members: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unzipped(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def models_of_tests(suffix: str, *tests: str) -> list[bytes]:
    """Those tests build a small model for each operator."""
    folder = WORK / f"built{suffix}"
    subprocess.run(["pytest", "-q", f"--basetemp={folder}", *tests], cwd=ROOT / "tests/cli", capture_output=True)
    return [path.read_bytes() for path in folder.rglob(f"*{suffix}") if path.stat().st_size < 30_000]


def onnx_cases() -> Iterator[Case]:
    standard = [path.read_bytes() for path in Path(os.environ["ONNX_NODE_CASES"]).glob("*/model.onnx")]
    tests = [
        f"test_{name}.py" for name in ("operators", "recurrent", "fused", "subgraphs", "synthesis", "small_floats")
    ]
    seeds = [seed for seed in standard if len(seed) < 10_000] + models_of_tests(".onnx", *tests)
    yield Case({"model.onnx": seeds[0]}, "model.onnx", seeds)
    for folder in sorted((FIXTURES / "faults").iterdir()):
        yield Case(files(f"faults/{folder.name}", "*.onnx", "*.npz"), "quant.onnx")
        recipe = {"recipe.json": b'{"quantscope_recipe": 1}'}
        yield Case(files(f"faults/{folder.name}", "fp32.onnx", "*.npz") | recipe, "fp32.onnx")


def ort_cases() -> Iterator[Case]:
    seeds = []
    for path in sorted(Path(os.environ["ONNX_NODE_CASES"]).glob("test_[il]*/model.onnx")):
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(WORK / "saved.ort")
        with contextlib.suppress(Exception):
            ort.InferenceSession(path, options)
            seeds.append((WORK / "saved.ort").read_bytes())
    yield Case({"model.ort": seeds[0]}, "model.ort", seeds)


def lite_cases() -> Iterator[Case]:
    seeds = models_of_tests(".tflite", "test_lite_operators.py", "test_recurrent.py", "test_mediapipe.py")
    yield Case({"model.tflite": seeds[0]}, "model.tflite", seeds)
    for path in [*FIXTURES.glob("tflite/*/quant.tflite"), *FIXTURES.glob("circle/*/quant.circle")]:
        yield Case(files(str(path.parent), f"*{path.suffix}"), path.name)


def excerpts(program: bytes) -> Iterator[bytes]:
    """Each operator alone, since most mutations of a long program fail before they are run."""
    whole = json.loads(program)
    graph = whole["graph_module"]["graph"]
    for node in graph["nodes"]:
        own = json.dumps(node["inputs"])
        reads = [name for name in graph["tensor_values"] if f'"name": "{name}"' in own]
        tensors = [{"as_tensor": {"name": name}} for name in reads]
        values = {name: meta for name, meta in graph["tensor_values"].items() if f'"{name}"' in json.dumps(node)}
        short = {
            "inputs": tensors,
            "outputs": node["outputs"][:1],
            "nodes": [node | {"metadata": {}}],
            "tensor_values": values,
        }
        signature = {
            "input_specs": [{"user_input": {"arg": tensor}} for tensor in tensors],
            "output_specs": [{"user_output": {"arg": output}} for output in short["outputs"]],
        }
        yield json.dumps(
            {"graph_module": {"graph": short, "signature": signature}, "schema_version": whole["schema_version"]}
        ).encode()


def torch_cases() -> Iterator[Case]:
    programs = [
        content
        for saved in files(".", "torch/*.pt2", "regressions/torch-blocks/8da4w.pt2").values()
        for name, content in unzipped(saved).items()
        if name.endswith("model.json")
    ]
    seeds = [seed for program in programs for seed in excerpts(program)]
    yield Case(files("torch", "dynamic.pt2"), "dynamic.pt2!plain/models/model.json", seeds)


def pickle_cases() -> Iterator[Case]:
    record = unzipped((FIXTURES / "executorch/conv_qnn_8a8w/model.etrecord").read_bytes())
    program = json.loads(record["exported_program"])
    module, graph = program["graph_module"], program["graph_module"]["graph"]
    # It returns its weights, and so reads them all.
    graph |= {"nodes": [], "outputs": graph["inputs"]}
    graph["tensor_values"] = {
        name: meta for name, meta in graph["tensor_values"].items() if f'"{name}"' in json.dumps(graph["inputs"])
    }
    module["signature"]["output_specs"] = [{"user_output": {"arg": output}} for output in graph["outputs"]]
    weights = record["exported_program_state_dict"]
    saved = zipped(
        {"serialized_exported_program.json": json.dumps(program).encode(), "serialized_state_dict.pt": weights}
    )
    [inner] = [name for name in unzipped(weights) if name.endswith("data.pkl")]
    others = [unzipped(content) for content in record.values() if content.startswith(b"PK")]
    seeds = [content for other in others for name, content in other.items() if name.endswith("data.pkl")]
    yield Case({"model.pt2": saved}, f"model.pt2!serialized_state_dict.pt!{inner}", seeds)
    yield Case({"model.pt2": saved}, "model.pt2")
    yield Case(files("regressions/torch-blocks", "8da4w.pt2"), "8da4w.pt2!8da4w/data/weights/weight_0!archive/data.pkl")


def dump_cases() -> Iterator[Case]:
    for name in ("conv_qnn_8a8w", "conv_xnnpack_8a8w", "conv_portable_8a8w"):
        run = files(f"executorch/{name}", "*.etrecord", "*.etdp", "*.bin")
        yield from (
            Case(run, member)
            for member in ("etdump.etdp", "model.etrecord!delegate_map", "model.etrecord!debug_handle_map")
        )
    yield Case(files("executorch/conv_portable_8a8w", "*.pte"), "model.pte")
    yield Case(files("faults/device-mismatch", "*.onnx", "*.npz", "dump_faulty/*/*"), "dump_faulty/Result_0/conv_2.raw")
    layers = files("aimet", "tiny.*", "tiny_v1*", "input.npy", "layer_outputs/**/*.*")
    yield from (Case(layers, name) for name in layers if name.endswith(".json"))


def encodings_cases() -> Iterator[Case]:
    model = files("aimet", "tiny.onnx", "tiny.data", "input.npy")
    yield Case(model | {"a.encodings": b"{}"}, "a.encodings", files("aimet", "*.encodings").values())


def data_cases() -> Iterator[Case]:
    """Inputs, labels, and the files that Quantscope and visq write."""
    pair, data = files("faults/input-range", "*.onnx"), files("faults/input-range", "data.npz")
    [(name, samples)] = np.load(io.BytesIO(data["data.npz"])).items()
    np.save(one := io.BytesIO(), samples[:1])
    np.savez_compressed(packed := io.BytesIO(), **{name: samples[:1]})
    yield Case(pair | {"x.npy": one.getvalue()}, "x.npy")
    yield Case(pair | {"x.npz": packed.getvalue()}, "x.npz")
    yield Case(
        pair | {"x.pb": b""},
        "x.pb",
        [path.read_bytes() for path in Path(os.environ["ONNX_NODE_CASES"]).glob("test_a*/*/input_0.pb")],
    )
    yield Case(
        pair | {"a.raw": samples[0].tobytes(), "input_list.txt": f"#y\n{name}:=a.raw\n".encode()}, "input_list.txt"
    )
    for labels, text in {
        "labels.txt": b"0\n1\n",
        "labels.csv": b"file,label\na,1\n",
        "labels.json": b"[0, 1]",
        "classes.txt": b"cat\ndog\n",
    }.items():
        yield Case(pair | data | {labels: text}, labels)
    yield Case(files("faults/weight-range", "fp32.onnx", "data.npz") | files(".", "recipe-1.json"), "recipe-1.json")
    yield Case(files(".", "report-1.json"), "report-1.json")
    yield Case(files("circle/tico_mlp_w4", "fp32.circle", "visq/mse.visq.json"), "visq/mse.visq.json")


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {
    "onnx": onnx_cases,
    "ort": ort_cases,
    "lite": lite_cases,
    "torch": torch_cases,
    "pickle": pickle_cases,
    "dumps": dump_cases,
    "encodings": encodings_cases,
    "data": data_cases,
}


def build() -> None:
    crate = WORK / "crate"
    crate.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "Cargo.lock", crate)
    (crate / "Cargo.toml").write_text(MANIFEST)
    (crate / "main.rs").write_text(MAIN)
    # Only the kernels are unsafe, and with no sanitizer a stable toolchain will do.
    options = ["--sanitizer=none", "--codegen-units=16", f"--fuzz-dir={crate}", f"--target-dir={WORK}"]
    subprocess.run(["cargo", "fuzz", "build", *options], cwd=ROOT, check=True)


def lay_out(group: str) -> None:
    """The corpus is kept, so each run goes on from the last."""
    folder = WORK / group
    for name in ("cases", "found"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "found").mkdir(parents=True)
    for index, case in enumerate(GROUPS[group]()):
        outer, *way = case.member.split("!")
        original = case.files[outer]
        for name in way:
            original = unzipped(original)[name]
        written = {f"cases/{index}/{name}": content for name, content in case.files.items()}
        written[f"cases/{index}.txt"] = "\n".join([case.member, *case.files]).encode()
        written |= {
            f"corpus/seed-{index}-{own}": bytes([index]) + seed for own, seed in enumerate([original, *case.more_seeds])
        }
        for name, content in written.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def fuzz(group: str, seconds: str) -> int:
    lay_out(group)
    folder, [fuzzer] = WORK / group, WORK.glob("*/release/dropped")
    limits = [f"-max_total_time={seconds}", f"-rss_limit_mb={MEMORY_MIB}", "-timeout=10"]
    going_on = ["-fork=1", "-entropic_scale_per_exec_time=1", "-ignore_crashes=1", "-artifact_prefix=found/"]
    with (folder / "log").open("w") as log:
        subprocess.run(
            [fuzzer, "corpus", *limits, *going_on], cwd=folder, env=os.environ | {"FUZZ_CASES": "cases"}, stderr=log
        )
    found = [path for path in (folder / "found").iterdir() if not path.name.startswith("slow")]
    last = [line for line in (folder / "log").read_text(errors="replace").splitlines() if line.startswith("#")][-1]
    print(f"{group}: {len(found)} failed; {last}", flush=True)
    return len(found)


def main() -> None:
    seconds, *groups = sys.argv[1:]
    build()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(int(sum(pool.map(lambda group: fuzz(group, seconds), groups or GROUPS)) > 0))


if __name__ == "__main__":
    main()
