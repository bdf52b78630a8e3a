# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["executorch==1.6.0", "numpy==2.4.6", "py-cpuinfo", "torch==2.15.0", "torchao==0.18.0"]
# ///
"""Check `fix --for executorch` in QnnQuantizer: `uv run for_executorch.py`."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable

# Without it, ExecuTorch downloads Qualcomm's SDK, which the quantizer does not need.
os.environ.setdefault("QNN_SDK_ROOT", "")

import numpy as np
import torch
from applying import agrees, fix
from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def with_outlier(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    layer.weight.data[0] *= 30
    return layer


def convolutions(activation: Callable[[], nn.Module]) -> nn.Module:
    head = [nn.Conv2d(8, 8, 3, padding=1), activation(), nn.Flatten(), nn.Linear(8 * 36, 10)]
    head[0].weight.data[:, 0] /= 30
    return nn.Sequential(with_outlier(nn.Conv2d(3, 8, 3)), activation(), *head)


def perceptron() -> nn.Module:
    """The layers before each ReLU stay quantized, and QnnQuantizer spends half of their codes on what it cuts off."""
    first = [nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 32)]
    last = nn.Linear(32, 16)
    last.weight.data[:, 0] = 0
    return nn.Sequential(*first, with_outlier(nn.Linear(32, 32)), nn.SiLU(), last)


def encoder() -> nn.Module:
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)
    with_outlier(layer.linear1)
    layer.linear2.weight.data[:, 0] /= 30
    return layer


def check(name: str, model: nn.Module, shape: list[int], dtype: str, gain_db: int) -> bool:
    seen, unseen = torch.randn(32, 1, *shape), torch.randn(16, 1, *shape)
    np.savez("data.npz", seen[:, 0])
    np.savez("test.npz", unseen[:, 0])
    program = torch.export.export(model.eval(), (seen[0],))
    torch.export.save(program, "fp32.pt2")
    quantizer = QnnQuantizer()
    quantizer.set_default_quant_config(QuantDtype[dtype], is_conv_per_channel=True, is_linear_per_channel=True)
    prepared = prepare_pt2e(program.module(), quantizer)
    for sample in seen:
        prepared(sample)
    quantized = convert_pt2e(prepared)
    torch.export.save(torch.export.export(quantized, (seen[0],)), "quantized.pt2")
    reference, before = (torch.stack([own(sample) for sample in unseen]) for own in (model, quantized))
    target = float(10 * torch.log10(reference.square().sum() / (reference - before).square().sum())) + gain_db
    apply, found = fix(["fp32.pt2", "quantized.pt2"], "executorch", "--target-sqnr", target, "--keep", 0)
    repaired = apply("fix.json", torch.export.load("fp32.pt2"), [(sample,) for sample in seen])
    return agrees(f"{name}, {dtype}", found, reference, torch.stack([repaired(sample) for sample in unseen]))


torch.manual_seed(0)
torch.backends.mha.set_fastpath_enabled(False)
with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), torch.no_grad():
    passed = [
        check("ReLU", convolutions(nn.ReLU), [3, 8, 8], "use_8a8w", 10),
        check("SiLU", convolutions(nn.SiLU), [3, 8, 8], "use_8a8w", 10),
        check("SiLU", convolutions(nn.SiLU), [3, 8, 8], "use_16a4w", 4),
        check("perceptron", perceptron(), [32], "use_8a8w", 10),
        check("encoder", encoder(), [6, 16], "use_8a8w", 6),
    ]
sys.exit(0 if all(passed) else "a figure above is out of tolerance")
