"""Reading the quantizers out of a written model."""

from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper


class Grid(NamedTuple):
    dtype: str
    scale: np.ndarray
    zero: np.ndarray
    codes: np.ndarray | None
    attributes: dict

    def range(self):
        limits = np.iinfo(self.dtype)
        return [float((code - int(self.zero or 0)) * self.scale) for code in (limits.min, limits.max)]


class Qdq:
    def __init__(self, model):
        self.nodes = list(model.graph.node)
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.producers = {name: node for node in self.nodes for name in node.output}

    def of(self, op):
        return [node for node in self.nodes if node.op_type == op]

    def node(self, output):
        """By the name that `Net` gave it."""
        return next(node for node in self.nodes if node.name == f"node_{output}")

    def grid(self, tensor):
        """That of the DequantizeLinear that makes this tensor, if one does."""
        node = self.producers.get(tensor)
        if node is None or node.op_type != "DequantizeLinear":
            return None
        codes, scale, zero = [self.constants.get(name) for name in [*node.input, ""][:3]]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        # Symmetric int8 activations may have neither.
        dtype = next((values.dtype.name for values in (zero, codes) if values is not None), "int8")
        return Grid(dtype, scale, zero, None if codes is None else codes.astype(np.int64), attributes)

    def input(self, output, slot=0):
        return self.grid(self.node(output).input[slot])

    def types(self, output):
        return [grid and grid.dtype for grid in map(self.grid, self.node(output).input)]

    def result(self, output):
        """The grid that a node's result is quantized to at once, if it is."""
        written = self.node(output).output[0]
        codes = [node.output[0] for node in self.of("QuantizeLinear") if node.input[0] == written]
        return next((self.grid(node.output[0]) for node in self.of("DequantizeLinear") if node.input[0] in codes), None)
