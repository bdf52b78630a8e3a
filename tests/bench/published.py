"""Check published models against their runtimes: `published.py ZOO [CASE...]`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from references import (
    rounding_to_half,
    tapped,
    with_builtins,
    with_jittered_constants,
    without_chance,
    without_saturation,
)
from runtimes import Runner, Tensors, runner, samples_of

COMMAND = Path(__file__).parents[2] / "target/release/quantscope"
AGREEMENT_DB = 80
TOLERANCE_DB = 1.0
EXACT_DB = 100
MIN_PAIRED = 0.9
SAMPLES = 4
JITTERS = 12
# Relative. It is a few steps of float32, which is how much two right kernels differ.
JITTER = 1e-6
HALF_JITTER = 1e-3


class RefusedError(Exception):
    pass


def sqnrs(reference: list[Tensors], other: list[Tensors]) -> list[float]:
    """For each output, over all samples. A shorter one counts as ending in zeros."""
    figures = []
    for place in range(len(reference[0])):
        signal = noise = 0.0
        for outputs in zip(reference, other, strict=True):
            sides = [np.atleast_1d(list(own.values())[place]).astype(np.float64) for own in outputs]
            longest = np.maximum(sides[0].shape, sides[1].shape)
            first, second = (np.pad(side, [(0, lacking) for lacking in longest - side.shape]) for side in sides)
            signal, noise = signal + np.sum(first**2), noise + np.sum((first - second) ** 2)
        figures.append(float(10 * np.log10(signal / noise)) if noise else np.inf)
    return figures


@dataclass
class Case:
    folder: Path
    scratch: Path
    samples: list[Tensors]

    def quantscope(self, *arguments: str | Path) -> None:
        data = ["--data", str(self.folder / "data.npz"), "--samples", str(SAMPLES)]
        done = subprocess.run([COMMAND, *arguments, *data], capture_output=True, text=True)
        if done.returncode > 1:
            raise RefusedError(" ".join(done.stderr.split())[:400])

    def compare(self, *arguments: str | Path) -> Any:
        self.quantscope("compare", *arguments, "--task=none", "--json", self.scratch / "report.json")
        return json.loads((self.scratch / "report.json").read_text())

    def runtime(self, path: Path) -> Runner:
        for change in (rounding_to_half, without_saturation, with_builtins):
            path = change(path, self.scratch)
        return runner(path)

    def jittered(self, size: float) -> Iterator[list[Tensors]]:
        random = np.random.default_rng(0)

        def moved(value: np.ndarray) -> np.ndarray:
            is_real = value.dtype.kind == "f"
            return np.asarray(value * random.normal(1, size, value.shape), value.dtype) if is_real else value

        for _ in range(JITTERS):
            yield [{name: moved(value) for name, value in sample.items()} for sample in self.samples]

    def check_float(self, path: Path, run: Runner) -> bool:
        self.quantscope("run", path, "--out", self.scratch / "run")
        theirs = list(map(run, self.samples))
        ours = [np.load(self.scratch / f"run/{row}.npz") for row in range(len(theirs))]
        agreement = min(sqnrs(theirs, [{name: own[name] for name in theirs[0]} for own in ours]))
        print(f"  {path.name}: agrees to {agreement:.0f} dB")
        if agreement >= AGREEMENT_DB:
            return True
        own = min(min(sqnrs(theirs, list(map(run, near)))) for near in self.jittered(JITTER))
        tensors = map(runner(tapped(path, self.scratch)), self.samples)
        (self.scratch / "dump").mkdir()
        for row, dumped in enumerate(tensors):
            np.savez(self.scratch / f"dump/{row}.npz", allow_pickle=False, **dumped)
        layers = self.compare(path, path, "--dump", self.scratch / "dump")["layers"]
        worst = np.nanmin([float(layer["device_own"]["sqnr_db"]) for layer in layers if "device_own" in layer])
        print(
            f"    the runtime agrees with itself under a jitter to {own:.0f} dB, and each layer with it to {worst:.0f}"
        )
        return bool(own < AGREEMENT_DB <= worst)

    def check_form(self, paths: list[Path], run_float: Runner) -> bool:
        name, reference = paths[1].name, list(map(run_float, self.samples))
        try:
            run = self.runtime(paths[1])
            outputs = list(map(run, self.samples))
        except Exception as error:
            print(f"  {name}: its runtime fails: {' '.join(str(error).split())[:100]}")
            return True
        report = self.compare(*paths)
        by_name = {output["tensor"]: float(output["total"]["sqnr_db"]) for output in report["outputs"]}
        # A decoder's caches are reported as one.
        places = [place for place, output in enumerate(reference[0]) if output in by_name]
        ours = np.minimum([by_name[list(reference[0])[place]] for place in places], EXACT_DB)
        theirs = np.minimum(sqnrs(reference, outputs), EXACT_DB)[places]
        margin, note = np.full(len(places), TOLERANCE_DB), ""
        if np.any(np.abs(ours - theirs) > margin):
            inputs = self.jittered(HALF_JITTER if name == "fp16.onnx" else JITTER)
            runs = [sqnrs(list(map(run_float, near)), list(map(run, near))) for near in inputs]
            margin = np.maximum(margin, np.ptp([theirs, *np.minimum(runs, EXACT_DB)[:, places]], axis=0))
            note = f", and a jitter spreads that by {np.round(margin, 1)}"
        if np.any(np.abs(ours - theirs) > margin):
            models = (with_jittered_constants(paths[1], self.scratch, JITTER, seed) for seed in range(JITTERS))
            runs = [sqnrs(reference, list(map(self.runtime(model), self.samples))) for model in models]
            margin = np.maximum(margin, np.ptp([theirs, *np.minimum(runs, EXACT_DB)[:, places]], axis=0))
            note = f", and a jitter of its constants spreads that by {np.round(margin, 1)}"
        paired = len(report["layers"]) / len(report["graph"])
        print(f"  {name}: {np.round(ours, 1)} dB; the runtime {np.round(theirs, 1)}{note}; {paired:.0%} paired")
        return bool(places and np.all(np.abs(ours - theirs) <= margin) and paired >= MIN_PAIRED)

    def misses(self) -> Iterator[str]:
        listed = [self.folder / name for name in json.loads((self.folder / "meta.json").read_text())]
        files = sorted(filter(Path.is_file, listed), key=lambda path: path.stem != "fp32")
        models = [without_chance(path, self.scratch) for path in files]
        run = self.runtime(models[0])
        for path in models:
            try:
                holds = self.check_float(path, run) if path == models[0] else self.check_form([models[0], path], run)
            except RefusedError as error:
                print(f"  {path.name}: {error}")
                holds = False
            if not holds:
                yield f"{self.folder.name}/{path.name}"


def main() -> None:
    missed: list[str] = []
    for folder in sorted(meta.parent for meta in Path(sys.argv[1]).glob("*/meta.json")):
        if folder.name in sys.argv[2:] or not sys.argv[2:]:
            print(folder.name, flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                missed += Case(folder, Path(scratch), samples_of(folder)[:SAMPLES]).misses()
    sys.exit(f"these missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
