# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = [
#   "numpy==2.4.6",
#   "onnx==1.24.0",
#   "onnxruntime==1.32.0",
#   "onnxscript==0.7.2",
#   "scikit-learn==1.9.1",
#   "torch==2.16.0",
# ]
# ///
"""Train, export and quantize the page's demo: `uv run www/demo/make.py`.

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin
and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from sklearn.datasets import load_digits
from torch import Tensor, nn

HERE = Path(__file__).parent
HELD_OUT = 297
CALIBRATION_SAMPLES = 128
DEMO_SAMPLES = 64


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    """An inverted residual, as in MobileNetV2."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = 3 * inputs
        self.expand = nn.Sequential(*conv(inputs, wide, 1), nn.ReLU6())
        self.depthwise = nn.Sequential(*conv(wide, wide, 3, stride, wide), nn.ReLU6())
        self.project = nn.Sequential(*conv(wide, outputs, 1))
        self.is_residual = inputs == outputs and stride == 1

    def forward(self, image: Tensor) -> Tensor:
        result = self.project(self.depthwise(self.expand(image)))
        return image + result if self.is_residual else result


def train(images: Tensor, labels: Tensor) -> nn.Module:
    blocks = [Block(8, 8, 1), Block(8, 16, 2), Block(16, 16, 1)]
    model = nn.Sequential(*conv(1, 8, 3), nn.ReLU6(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs := 30)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


class Calibration(CalibrationDataReader):
    def __init__(self, images: NDArray[np.float32]) -> None:
        self.feeds = ({"image": image[None]} for image in images)

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self.feeds, None)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    right = model(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]
    print(f"held-out accuracy: {right.float().mean():.1%}")

    program = torch.onnx.export(model, (images[:1],), input_names=["image"], output_names=["logits"], verbose=False)
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with local paths.
    onnx.save(proto, HERE / "digits.onnx")
    quantize_static(HERE / "digits.onnx", HERE / "digits_int8.onnx", Calibration(images[:CALIBRATION_SAMPLES].numpy()))
    np.savez_compressed(HERE / "digits.npz", image=images[-DEMO_SAMPLES:].numpy(), labels=digits.target[-DEMO_SAMPLES:])


if __name__ == "__main__":
    main()
