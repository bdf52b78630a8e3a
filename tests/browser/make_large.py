"""Writes two models of 1.6 GiB each, whose 25 tables all lie in the same 64 MiB of table.bin."""

import sys
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from nets import Net  # noqa: E402

net = Net(x=[1, 4])
net.Add("x", net.Gather("table_0", np.array([0, 1, 2, 3])))
model = net.model()
for index in range(25):
    table = model.graph.initializer.add(name=f"table_{index}", data_type=1, dims=[1 << 24], data_location=1)
    table.external_data.add(key="location", value="table.bin")
onnx.save(model, "large.onnx")
onnx.save(model, "large_copy.onnx")
