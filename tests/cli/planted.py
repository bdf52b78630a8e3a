"""Networks with one fault each, quantized by onnxruntime. Each returns the pair, data, and the tensor at fault."""

import numpy as np
import onnx
from nets import Net, ints, normal
from onnx import numpy_helper
from onnxruntime.quantization import QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16
from tools import quantize

SAMPLES = 24


def images(seed):
    return {"x": np.random.default_rng(seed).uniform(0, 1, (SAMPLES, 3, 12, 12)).astype(np.float32)}


def static(model, data, per_channel=True, **options):
    return quantize(model, data, per_channel=per_channel, activation_type=QuantType.QUInt8, **options)


def change(model, name, edit):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(edit(numpy_helper.to_array(tensor).copy())), name))


def backbone(seed, middle=None):
    """`middle` may change the weight and bias of the Conv named "inner"."""
    net = Net(x=[1, 3, 12, 12])
    net.random = np.random.default_rng(seed)

    def conv(x, inputs, name, stride=1, edit=None):
        constants = net.weight(12, inputs, 3, 3) * 1.4, net.weight(12)
        return net.Conv(x, *(edit(*constants) if edit else constants), pads=[1] * 4, strides=[stride] * 2, out=name)

    stem = net.Relu(conv("x", 3, "stem", 2))
    inner = net.LeakyRelu(conv(stem, 12, "inner", edit=middle))
    return net, net.Relu(net.Add(conv(net.MaxPool(inner, kernel_shape=[3, 3], pads=[1] * 4), 12, "outer"), stem)), conv


def classifier(seed, middle=None):
    net, features, _ = backbone(seed, middle)
    net.Gemm(net.Flatten(features), net.weight(432, 20), net.weight(20), out="y")
    return net.model()


def attention(seed, mask=None, gain=1.0, blocks=2):
    net = Net(x=[1, 10, 24], keep=[1, 1, 10])
    net.random = np.random.default_rng(seed)
    data = {"x": normal(SAMPLES, 10, 24, seed=seed), "keep": np.tril(np.ones((SAMPLES, 10), np.float32), 4)[:, None]}
    hidden, bias = "x", net.Mul(net.Sub(1.0, "keep"), mask or -8.0)
    for block in range(blocks):
        query, key, value = (net.MatMul(hidden, net.weight(24, 24)) for _ in range(3))
        scores = net.Add(
            net.Div(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])), 3.0), bias, out=f"scores{block}"
        )
        hidden = net.Add(hidden, net.MatMul(net.Softmax(scores), value))
    gains = np.where(np.arange(32) % 15 == 3, gain, 1).astype(np.float32)
    wide = net.Relu(net.MatMul(hidden, net.weight(24, 32) * gains, out="wide"), out="wide_act")
    net.MatMul(wide, net.weight(32, 24) / gains[:, None], out="y")
    return net.model(), data


def healthy_cnn(seed):
    model, data = classifier(seed), images(seed)
    return model, static(model, data), data, None


def healthy_attention(seed):
    model, data = attention(seed)
    return model, static(model, data), data, None


def healthy_half(seed):
    model, data = attention(seed, mask=-1e4)
    return (
        model,
        convert_float_to_float16(onnx.load_from_string(model.SerializeToString()), keep_io_types=True),
        data,
        None,
    )


def mask_constant(seed):
    model, data = attention(seed, mask=[-1e4, -3.4e38, -1e9, -500.0][seed % 4])
    return model, static(model, data), data, "scores0"


def activation_outlier(seed):
    model, data = attention(seed, gain=[300.0, 80.0][seed % 2], blocks=1)
    # The next weight has the inverse of the outliers, and is kept exact so that there is one fault.
    return model, static(model, data, nodes_to_exclude=["node_y"]), data, "wide_act"


def concat_range(seed):
    net, features, conv = backbone(seed)
    boxes = net.Mul(net.Sigmoid(conv(features, 12, "boxes")), [416.0, 100.0][seed % 2])
    parts = [net.Reshape(part, ints(1, 12, 36)) for part in (net.Sigmoid(conv(features, 12, "scores")), boxes)]
    net.Transpose(net.Concat(*parts, axis=1 + seed % 2, out="joined"), perm=[0, 2, 1], out="y")
    model, data = net.model(), images(seed)
    return model, static(model, data), data, "joined"


def weight_range(seed):
    net, features, conv = backbone(seed)
    gains = np.geomspace(0.02, 30, 12).astype(np.float32)
    spread = net.Conv(features, net.weight(12, 1, 3, 3) * gains[:, None, None, None], group=12, out="depthwise")
    conv(net.Tanh(net.Div(spread, gains[:, None, None], out="undone")), 12, "y")
    model, data = net.model(), images(seed)
    return model, static(model, data, per_channel=False), data, "depthwise"


def bias_overflow(seed):
    def nearly_dead(weight, bias):
        weight[[2, 7]], bias[[2, 7]] = weight[[2, 7]] * 1e-8, [2.0, 1.5]
        return weight, bias

    model, data = classifier(seed, nearly_dead), images(seed)
    return model, static(model, data, extra_options={"QDQDisableWeightAdjustForInt32Bias": True}), data, "inner"


def clipping(seed):
    model, data = classifier(seed), images(seed)
    quant_model = static(model, data)
    change(quant_model, "inner_scale", lambda scale: scale / np.float32([12, 5][seed % 2]))
    return model, quant_model, data, "inner"


def input_range(seed):
    model, data = classifier(seed), images(seed)
    small, large = data, {"x": data["x"] * 255}
    calibration, real = (small, large) if seed % 2 else (large, small)
    return model, static(model, calibration), real, "x"


def fp16_overflow(seed):
    net = Net(x=[1, 6, 16])
    net.random = np.random.default_rng(seed)
    large = net.MatMul(net.Tanh(net.MatMul("x", net.weight(16, 32))), net.weight(32, 32) * 600)
    power = net.ReduceMean(net.Mul(large, large, out="square"), ints(-1))
    net.MatMul(net.Div(large, net.Sqrt(net.Add(power, 1e-3))), net.weight(32, 8), out="y")
    model = net.model()
    quant_model = convert_float_to_float16(
        onnx.load_from_string(model.SerializeToString()), keep_io_types=True, max_finite_val=65504
    )
    return model, quant_model, {"x": normal(SAMPLES, 6, 16, seed=seed)}, "square"


HEALTHY = [healthy_cnn, healthy_attention, healthy_half]
FAULTY = [
    mask_constant,
    activation_outlier,
    concat_range,
    weight_range,
    bias_overflow,
    clipping,
    input_range,
    fp16_overflow,
]
