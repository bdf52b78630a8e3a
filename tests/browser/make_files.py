"""Writes the models that the browser tests need into a folder, or the current one."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from nets import IMAGES, Net, cnn, single  # noqa: E402
from texts import sentiment, tokenizer  # noqa: E402

os.chdir(*sys.argv[1:] or ".")
Path("folder/inputs").mkdir(parents=True)
onnx.save(cnn(), "folder/cnn.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
onnx.save(cnn(), "folder/cnn_copy.onnx")
for index, image in enumerate(IMAGES["x"]):
    image.tofile(f"folder/inputs/{index}.raw")
Path("folder/input_list.txt").write_text("inputs/0.raw\ninputs/1.raw\ninputs/5.raw\n")

net = Net(x=[1, 4])
net.Relu(net.Mystery(net.Tanh("x", out="<img src=x onerror=alert(1)>"), domain="acme"))
onnx.save(net.model(), "mystery.onnx")

net = Net(a=[1, 4], b=[1, 4])
net.Sub("a", "b")
onnx.save(net.model(), "difference.onnx")
onnx.save(net.model(), "difference_copy.onnx")
np.save("first.npy", np.ones((3, 4), np.float32))
np.save("second.npy", np.zeros((3, 4), np.float32))

huge = single("Relu")
weight = huge.graph.initializer.add(name="w", data_type=1, dims=[1 << 15, 1 << 15], data_location=1)
weight.external_data.add(key="location", value="huge.bin")
onnx.save(huge, "huge.onnx")

for index in range(6):
    Path(f"pictures/{index % 3}").mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(index).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(f"pictures/{index % 3}/{index}.{'jpg' if index % 2 else 'png'}")
onnx.save(cnn(batch_norm=True), "pictures/cnn.onnx")

tokenizer()
onnx.save(sentiment(), "sentiment.onnx")
negated = sentiment()
for stored in negated.graph.initializer:
    if stored.data_type == onnx.TensorProto.FLOAT:
        stored.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(stored), stored.name))
onnx.save(negated, "sentiment_negated.onnx")
Path("reviews.csv").write_text("text,label\ngood,1\nbad film,0\ngood café,1\ngood,0\n")
Path("more.jsonl").write_text('{"text": "bad", "label": 0}\n')
