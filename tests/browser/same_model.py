"""Fails unless two files hold the same graph, with scales within 1e-4: `same_model.py A B`."""

import sys

import numpy as np
import onnx

first, second = (onnx.load(path) for path in sys.argv[1:])
for own, other in zip(first.graph.initializer, second.graph.initializer, strict=True):
    values = [onnx.numpy_helper.to_array(tensor).astype(float) for tensor in (own, other)]
    # A zero point or a bias's code may round the other way.
    steps = int("zero_point" in own.name or own.data_type == onnx.TensorProto.INT32)
    np.testing.assert_allclose(*values, rtol=1e-4, atol=steps, err_msg=own.name)
    own.raw_data = other.raw_data = b""
assert first == second
