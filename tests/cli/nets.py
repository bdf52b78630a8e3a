"""Small networks with seeded weights."""

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper, shape_inference


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


class Net:
    """`net.Relu(x, out="y")` adds a node. Arrays and floats among its inputs become initializers."""

    def __init__(self, opset=21, **inputs):
        self.opset, self.nodes, self.initializers, self.inputs = opset, [], [], []
        self.random = np.random.default_rng(0)
        for name, spec in inputs.items():
            dtype, shape = spec if isinstance(spec, tuple) else (np.float32, spec)
            self.inputs.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            )

    def weight(self, *shape, size=None):
        size = size or (shape[0] if len(shape) == 2 else np.prod(shape[1:]) if len(shape) > 1 else 10) ** -0.5
        return (self.random.standard_normal(shape) * size).astype(np.float32)

    def positive(self, *shape):
        return self.random.uniform(0.5, 2, shape).astype(np.float32)

    def __getattr__(self, op):
        def add(*inputs, out=None, **attributes):
            outputs = out if isinstance(out, list) else [out or f"{op.lower()}_{len(self.nodes)}"]
            names = [value if isinstance(value, str) else f"{outputs[0]}.{i}" for i, value in enumerate(inputs)]
            for name, value in zip(names, inputs, strict=True):
                if not isinstance(value, str):
                    array = np.asarray(value, np.float32 if isinstance(value, float) else None)
                    self.initializers.append(numpy_helper.from_array(array, name))
            self.nodes.append(helper.make_node(op, names, outputs, f"node_{outputs[0]}", **attributes))
            return outputs if isinstance(out, list) else outputs[0]

        return add

    def graph(self, *outputs):
        outputs = [ValueInfoProto(name=name) for name in outputs or self.nodes[-1].output]
        return helper.make_graph(self.nodes, "net", self.inputs, outputs, self.initializers)

    def model(self, *outputs):
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return shape_inference.infer_shapes(
            helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)
        )


def single(op, *constants, shape=(1, 4), opset=21, **attributes):
    net = Net(opset, x=list(shape) if isinstance(shape[-1], int | str) else shape)
    getattr(net, op)("x", *constants, out="y", **attributes)
    return net.model()


IMAGES = {"x": normal(6, 3, 8, 8)}
TOKENS = {"ids": np.random.default_rng(2).integers(0, 50, (6, 8)), "mask": np.tril(np.ones((6, 8), np.int64), 3)}


def cnn(batch_norm=False):
    """With two like branches, a residual, a depthwise layer, squeeze-excite and a Concat."""
    net = Net(x=[1, 3, 8, 8])

    def conv(x, inputs, name, kernel=3, group=1):
        weight = net.weight(8, inputs // group, kernel, kernel)
        y = net.Conv(x, weight, net.weight(8), pads=[kernel // 2] * 4, group=group, out=name)
        statistics = net.positive(8), net.weight(8), net.weight(8), net.positive(8)
        return net.BatchNormalization(y, *statistics, out=f"{name}_bn") if batch_norm else y

    stem = net.Relu(conv("x", 3, "stem"), out="stem_act")
    left = net.Clip(conv(stem, 8, "left"), 0.0, 6.0, out="left_act")
    right = net.LeakyRelu(conv(stem, 8, "right"), out="right_act")
    joined = net.Relu(net.Add(conv(left, 8, "depthwise", group=8), stem, out="residual"), out="residual_act")
    gate = net.Sigmoid(conv(net.GlobalAveragePool(right), 8, "excite", 1), out="gate")
    both = net.Concat(joined, net.Mul(right, gate, out="gated"), axis=1, out="both")
    pooled = net.AveragePool(
        net.MaxPool(both, kernel_shape=[2, 2], strides=[2, 2]), kernel_shape=[2, 2], strides=[2, 2]
    )
    net.Gemm(net.Flatten(pooled), net.weight(10, 64), net.weight(10), transB=1, out="y")
    return net.model()


def encoder(decomposed=True, smoothing=None):
    """One transformer block. `smoothing` moves factors between activations and weights, as SmoothQuant does."""
    net = Net(ids=(np.int64, [1, 8]), mask=(np.int64, [1, 8]))
    first, second, third = smoothing or [np.ones(size, np.float32) for size in (32, 32, 64)]

    def norm(x, name, factor=1):
        scale, bias = net.positive(32) * factor, net.weight(32) * factor
        if not decomposed:
            return net.LayerNormalization(x, scale, bias, out=name)
        centred = net.Sub(x, net.ReduceMean(x, ints(-1)))
        deviation = net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), ints(-1)), 1e-5))
        return net.Add(net.Mul(net.Div(centred, deviation), scale), bias, out=name)

    def linear(x, name, inputs=32, outputs=32, undo=None, factor=1):
        weight = net.weight(inputs, outputs) * factor / (1 if undo is None else undo[:, None])
        return net.Add(net.MatMul(x, weight, out=f"{name}_product"), net.weight(outputs) * factor, out=name)

    def heads(x, order):
        return net.Transpose(net.Reshape(x, ints(1, 8, 4, 8)), perm=order)

    embedded = net.Gather(net.weight(50, 32, size=1), "ids", out="embedded")
    normed = norm(embedded, "normed", first)
    query, key = linear(normed, "query", undo=first), linear(normed, "key", undo=first)
    value = linear(normed, "value", undo=first, factor=second)
    mask = net.Mul(net.Sub(1.0, net.Cast(net.Unsqueeze("mask", ints(1, 2)), to=1)), -20.0)
    logits = net.Add(net.Div(net.MatMul(heads(query, [0, 2, 1, 3]), heads(key, [0, 2, 3, 1])), 8**0.5), mask)
    mixed = net.MatMul(net.Softmax(logits, out="attention"), heads(value, [0, 2, 1, 3]))
    merged = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), ints(1, 8, 32), out="merged")
    hidden = norm(net.Add(linear(merged, "projected", undo=second), embedded), "hidden")
    wide = linear(hidden, "wide", outputs=64)
    if decomposed:
        active = net.Mul(net.Mul(wide, net.Add(net.Erf(net.Div(wide, 2**0.5)), 1.0)), 0.5, out="active")
    else:
        active = net.Gelu(wide, out="active")
    active = net.Mul(active, third, out="smoothed") if smoothing else active
    net.Add(linear(active, "narrow", inputs=64, undo=third), hidden, out="y")
    return net.model()


def chain(factors=None, undone=True, absorbed=0.0):
    """Conv, depthwise, Conv and Gemm, with each one's channels multiplied by `factors` as equalization does."""
    net = Net(x=[1, 3, 8, 8])
    a, b, c = factors or [np.ones(8, np.float32)] * 3
    undo = (lambda factor: factor) if undone else np.ones_like

    def column(vector):
        return vector[:, None, None, None]

    x = net.Conv("x", net.weight(8, 3, 3, 3) * column(a), (net.weight(8) + 9 - absorbed) * a, out="first")
    weight, bias = net.weight(8, 1, 3, 3), net.weight(8)
    bias = (bias + absorbed * weight.sum((1, 2, 3))) * b
    x = net.Conv(net.Relu(x, out="first_act"), weight * column(b / undo(a)), bias, group=8, out="second")
    weight = net.weight(8, 8, 1, 1) * column(c) / undo(b)[None, :, None, None]
    x = net.Conv(net.Relu(x, out="second_act"), weight, net.weight(8) * c, out="third")
    x = net.Flatten(net.MaxPool(net.Relu(x, out="third_act"), kernel_shape=[2, 2], strides=[2, 2]), out="flat")
    net.Gemm(x, net.weight(32, 5) / np.repeat(undo(c), 4)[:, None], out="y")
    return net.model()


def factors(*sizes):
    random = np.random.default_rng(3)
    return [np.exp(random.uniform(-1, 1, size)).astype(np.float32) for size in sizes]
