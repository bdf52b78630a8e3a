# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["numpy==2.4.6", "timm==1.0.32", "torch==2.16.0", "transformers==5.27.1"]
# ///
"""Export full-size networks as .pt2, and check that they run as in torch: `uv run programs.py`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from transformers import MobileBertConfig, MobileBertForQuestionAnswering

COMMAND = Path(__file__).parents[2] / "target/release/quantscope"
AGREEMENT_DB = 80


def agreement(program: torch.export.ExportedProgram, inputs: dict[str, torch.Tensor], expected: torch.Tensor) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        torch.export.save(program, f"{scratch}/model.pt2")
        np.savez(f"{scratch}/data.npz", *inputs.values())
        command: list[str | Path] = [COMMAND, "run", "model.pt2", "--data", "data.npz", "--out", "."]
        subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        ours = np.load(f"{scratch}/0.npz")[program.graph_signature.output_specs[0].arg.name]
    reference = expected.detach().double().numpy()
    return float(10 * np.log10(np.sum(reference**2) / np.sum((reference - ours) ** 2)))


def main() -> None:
    torch.manual_seed(0)
    tokens = {"input_ids": torch.randint(1000, 9000, (1, 64)), "attention_mask": (torch.arange(64)[None] < 50).long()}
    cases = {"mobilebert, random weights": (MobileBertForQuestionAnswering(MobileBertConfig()), tokens)}
    for name, size in [
        ("inception_v3.tv_in1k", 299),
        ("mobilenetv2_100.ra_in1k", 224),
        ("mobilenetv3_small_100.lamb_in1k", 224),
    ]:
        cases[name] = (timm.create_model(name, pretrained=True), {"x": torch.randn(1, 3, size, size)})
    scores = []
    for name, (model, inputs) in cases.items():
        result, program = model.eval()(**inputs), torch.export.export(model, tuple(inputs.values()))
        expected = result if isinstance(result, torch.Tensor) else result[0]
        scores += [agreement(form, inputs, expected) for form in (program, program.run_decompositions())]
        print(f"{name}: {scores[-2]:.0f} dB as exported, {scores[-1]:.0f} dB decomposed", flush=True)
    sys.exit(0 if min(scores) >= AGREEMENT_DB else "a figure above is out of tolerance")


if __name__ == "__main__":
    main()
