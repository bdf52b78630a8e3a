"""Time and peak memory of `compare` beside onnxruntime's debugger, and of `diagnose`: `native.py ZOO CASE...`.

It leaves the debugger's times in target/peer.json, for the page to be held against.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = ROOT / "target/release/quantscope"
SAMPLES = "32"
ROUNDS = 3


def measure(command: list[str | Path], allowed: tuple[int, ...] = (0,)) -> tuple[float, float]:
    """Seconds and peak resident MiB of the whole process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in allowed:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    zoo, *cases = sys.argv[1:]
    peers = {}
    for case in cases:
        folder = Path(zoo, case)
        ours: list[str | Path] = [
            COMMAND,
            "compare",
            folder / "fp32.onnx",
            folder / "int8.onnx",
        ]
        ours += ["--data", folder / "data.npz", "--samples", SAMPLES, "--threads"]
        with tempfile.TemporaryDirectory() as scratch:
            peer: list[str | Path] = [
                sys.executable,
                ROOT / "tests/zoo/peer_ort.py",
                folder,
                SAMPLES,
                Path(scratch, "peer.json"),
            ]
            rounds = [(*measure([*ours, "1"]), *measure(peer), measure([*ours, "2"])[0]) for _ in range(ROUNDS)]
        seconds, memory, peer_seconds, peer_memory, shared = map(statistics.median, zip(*rounds, strict=True))
        peers[case] = peer_seconds
        print(
            f"{case}: ours {seconds:.2f} s, {memory:.0f} MiB; onnxruntime {peer_seconds:.1f} s, {peer_memory:.0f} MiB; "
            f"{peer_seconds / seconds:.2f}× as fast, in 1/{peer_memory / memory:.1f} of the memory; "
            f"two threads {shared:.2f} s, {seconds / shared:.2f}× as fast as one",
            flush=True,
        )
        diagnoses = [measure([COMMAND, "diagnose", *ours[2:], "1"]) for _ in range(ROUNDS)]
        longer, larger = map(statistics.median, zip(*diagnoses, strict=True))
        print(f"  diagnose {longer:.2f} s, {larger:.0f} MiB: {longer / seconds:.1f}× and {larger / memory:.1f}×")
    (ROOT / "target/peer.json").write_text(json.dumps(peers))


if __name__ == "__main__":
    main()
