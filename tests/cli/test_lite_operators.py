"""Each TFLite operator alone, against LiteRT's reference kernels: in floats, in integers and as a hybrid."""

import lite
import numpy as np
import pytest
from lite import Lite, codes, grid_for, litert, options
from nets import normal
from tools import REGRESSIONS, run, sqnr


class Constant(np.ndarray):
    pass


def weight(*shape):
    return (normal(*shape, seed=7) * 0.3).view(Constant)


def ints(*values):
    return np.array(values, np.int32).view(Constant)


def scalar(value, dtype=np.int32):
    return np.array(value, dtype).view(Constant)


X, Y, ROWS = normal(2, 9, 8, 8) * 2 + 0.5, normal(2, 9, 8, 8, seed=2), normal(60, 8) * 2
POSITIVE = np.abs(X) + 0.1
STRIDED = {"strideH": 2, "strideW": 1}
POOL = options("Pool2D", filterHeight=3, filterWidth=2, **STRIDED)
KEEP = options("Reducer", keepDims=True)

# By the name before any space: its options, its inputs, and how many outputs it has if not one.
EXACT = {
    "CONV_2D": (options("Conv2D", fusedActivationFunction=3, **STRIDED), [X, weight(6, 3, 2, 8), weight(6)]),
    "CONV_2D dilated": (
        options("Conv2D", padding=1, strideH=1, strideW=1, dilationHFactor=2),
        [X, weight(6, 3, 2, 8), weight(6)],
    ),
    "CONV_2D grouped": (options("Conv2D", **STRIDED), [X, weight(6, 3, 3, 4), weight(6)]),
    "DEPTHWISE_CONV_2D": (
        options("DepthwiseConv2D", depthMultiplier=2, fusedActivationFunction=2, **STRIDED),
        [X, weight(1, 3, 3, 16), weight(16)],
    ),
    "TRANSPOSE_CONV": (options("TransposeConv", **STRIDED), [ints(2, 18, 8, 5), weight(5, 3, 2, 8), X, weight(5)]),
    "TRANSPOSE_CONV valid": (
        options("TransposeConv", padding=1, fusedActivationFunction=1, **STRIDED),
        [ints(2, 19, 9, 5), weight(5, 3, 2, 8), X, weight(5)],
    ),
    "FULLY_CONNECTED": (options("FullyConnected", fusedActivationFunction=1), [X, weight(24, 32), weight(24)]),
    "FULLY_CONNECTED kept": (
        options("FullyConnected", keepNumDims=True, asymmetricQuantizeInputs=True),
        [X, weight(24, 8), weight(24)],
    ),
    "BATCH_MATMUL": (options("BatchMatMul", adjX=True), [X, Y]),
    "BATCH_MATMUL adjoint": (options("BatchMatMul", adjY=True), [X, Y[:1, :, :5]]),
    "ADD": (options("Add", fusedActivationFunction=1, potScaleInt16=False), [X, Y]),
    "ADD constant": (options("Add", potScaleInt16=False), [X, weight(8)]),
    "SUB": (options("Sub", potScaleInt16=False), [X, Y[:, :1]]),
    "MUL": (options("Mul"), [X, Y]),
    "SQUARED_DIFFERENCE": (None, [X, Y]),
    "PRELU": (None, [X, weight(1, 1, 8)]),
    "MEAN": (options("Reducer"), [X, ints(1, -3)]),
    "MEAN spatial": (KEEP, [X, ints(1, 2)]),
    "SUM": (KEEP, [X, ints(-1)]),
    "AVERAGE_POOL_2D": (POOL, [X]),
    "LEAKY_RELU": (options("LeakyRelu", alpha=0.2), [X]),
    "SOFTMAX": (options("Softmax", beta=0.7), [normal(3000, 6) * 3]),
    "GELU": (options("Gelu"), [X]),
    "GELU approximate": (options("Gelu", approximate=True), [X]),
    "RSQRT": (None, [POSITIVE]),
    **{name: (None, [X]) for name in ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ABS", "HARD_SWISH"]},
    **{name: (None, [X]) for name in ["LOGISTIC", "TANH", "EXP", "ELU"]},
}
# These keep one grid for their inputs and outputs.
MOVING = {
    "MAX_POOL_2D": (POOL, [X]),
    "MAXIMUM": (None, [X, Y]),
    "MINIMUM": (None, [X, Y]),
    "REDUCE_MAX": (KEEP, [X, ints(1)]),
    "REDUCE_MIN": (options("Reducer"), [X, ints(0, 3)]),
    "RESHAPE": (None, [X, ints(-1, 4)]),
    "RESHAPE options": (options("Reshape", newShape=[3, -1]), [X]),
    "SQUEEZE": (options("Squeeze", squeezeDims=[1]), [X[:1, :1]]),
    "EXPAND_DIMS": (None, [X, scalar(-2)]),
    "TRANSPOSE": (None, [X, ints(2, 0, 3, 1)]),
    "CONCATENATION": (options("Concatenation", axis=-2), [X, Y]),
    "PACK": (options("Pack", valuesCount=2, axis=1), [ROWS, -ROWS]),
    "UNPACK": (options("Unpack", num=2), [X], 2),
    "SPLIT": (options("Split", numSplits=3), [scalar(1), X], 3),
    "SPLIT_V": (options("SplitV", numSplits=3), [X, ints(2, -1, 1), scalar(-1)], 3),
    "SLICE": (None, [X, ints(0, 2, 1, 0), ints(1, -1, 3, -1)]),
    "STRIDED_SLICE": (
        options("StridedSlice", beginMask=4, endMask=5, shrinkAxisMask=2),
        [X, ints(1, -1, 0, 6), ints(0, 0, 0, 1), ints(1, 1, -2, -1)],
    ),
    "STRIDED_SLICE new axis": (
        options("StridedSlice", ellipsisMask=2, newAxisMask=1),
        [X, ints(0, 0, 1), ints(0, 0, 5), ints(1, 1, 2)],
    ),
    "REVERSE_V2": (None, [X, ints(2)]),
    "PAD": (None, [X, ints([0, 0], [1, 2], [0, 3], [1, 0])]),
    "MIRROR_PAD": (options("MirrorPad"), [ROWS, ints([1, 2], [3, 0])]),
    "MIRROR_PAD symmetric": (options("MirrorPad", mode=1), [ROWS, ints([1, 2], [3, 1])]),
    "TILE": (None, [ROWS, ints(2, 3)]),
    "BROADCAST_TO": (None, [ROWS[:, :1], ints(2, 60, 3)]),
    "DEPTH_TO_SPACE": (options("DepthToSpace", blockSize=2), [X]),
    "SPACE_TO_DEPTH": (options("SpaceToDepth", blockSize=2), [X[:, :6]]),
    "SPACE_TO_BATCH_ND": (None, [X, ints(3, 2), ints([1, 2], [0, 2])]),
    "BATCH_TO_SPACE_ND": (None, [normal(12, 3, 4, 5), ints(3, 2), ints([1, 2], [0, 2])]),
    "GATHER": (options("Gather", axis=1), [X, ints([0, 3], [8, 3])]),
    "GATHER_ND": (None, [X, ints([0, 3], [1, 2])]),
    "RESIZE_NEAREST_NEIGHBOR": (options("ResizeNearestNeighbor"), [X, ints(14, 5)]),
    "RESIZE_NEAREST_NEIGHBOR centres": (options("ResizeNearestNeighbor", halfPixelCenters=True), [X, ints(18, 5)]),
    "RESIZE_NEAREST_NEIGHBOR corners": (options("ResizeNearestNeighbor", alignCorners=True), [X, ints(17, 5)]),
}
OTHERS = {
    "DIV": (options("Div"), [X, POSITIVE]),
    "POW": (None, [POSITIVE, Y]),
    "FLOOR_DIV": (None, [X, Y]),
    "FLOOR_MOD": (None, [X, Y]),
    "ADD_N": (None, [X, Y, X]),
    "PADV2": (None, [ROWS, ints([1, 2], [3, 0]), scalar(-2, np.float32)]),
    "L2_POOL_2D": (POOL, [X]),
    "L2_NORMALIZATION": (options("L2Norm"), [X]),
    "REDUCE_PROD": (KEEP, [X, ints(3)]),
    "CUMSUM": (options("Cumsum", reverse=True), [X, scalar(1)]),
    "RESIZE_BILINEAR": (options("ResizeBilinear"), [X, ints(14, 5)]),
    "RESIZE_BILINEAR centres": (options("ResizeBilinear", halfPixelCenters=True), [X, ints(14, 5)]),
    "RESIZE_BILINEAR corners": (options("ResizeBilinear", alignCorners=True), [X, ints(14, 5)]),
    "SELECT": (None, [ROWS[:, 0] > 0, ROWS, -ROWS]),
    "SELECT_V2": (None, [ROWS[0] > 0, ROWS, -ROWS]),
    "EMBEDDING_LOOKUP": (None, [np.array([2, 0], np.int32), weight(4, 6)]),
    "ONE_HOT": (
        options("OneHot", axis=1),
        [np.array([[2, 0], [7, 1]], np.int32), scalar(3), scalar(2, np.float32), scalar(-1, np.float32)],
    ),
    "FILL": (None, [ints(2, 3), np.array(1.5, np.float32)]),
    "RANGE": (None, [np.array(1.5, np.float32), scalar(9, np.float32), scalar(2, np.float32)]),
    **{name: (None, [X]) for name in ["NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "SIN", "COS", "SQUARE"]},
    **{name: (None, [POSITIVE]) for name in ["SQRT", "LOG", "LOG_SOFTMAX", "ZEROS_LIKE"]},
}
# With their outputs' types.
DISCRETE = {
    "ARG_MAX": (options("ArgMax", outputType=2), [X, scalar(1)], ["int32"]),
    "ARG_MIN": (options("ArgMin", outputType=4), [X, scalar(-1)], ["int64"]),
    "TOPK_V2": (None, [ROWS, scalar(3)], ["float32", "int32"]),
    "CAST": (None, [X], ["int32"]),
    "SHAPE": (options("Shape", outType=2), [X], ["int32"]),
    "RANK": (None, [X], ["int32"]),
    "BROADCAST_ARGS": (None, [np.array([3, 1], np.int32), ints(2, 1, 4)], ["int32"]),
    "LOGICAL_NOT": (None, [X > 0], ["bool"]),
    **{name: (KEEP, [X > 0, ints(0)], ["bool"]) for name in ["REDUCE_ANY", "REDUCE_ALL"]},
    **{name: (None, [X > 0, Y > 0], ["bool"]) for name in ["LOGICAL_AND", "LOGICAL_OR"]},
    **{
        name: (None, [X.round(), Y.round()], ["bool"])
        for name in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    },
}
ALL = EXACT | MOVING | OTHERS | DISCRETE
LAYERS = [name for name in EXACT if "CONV" in name or "FULLY" in name]
FIXED_SCALES = {"SOFTMAX": (256, -128), "LOGISTIC": (256, -128), "TANH": (128, 0)}


def build(name, inputs, outputs):
    """Both are lists of values with their grids. Returns the values to feed."""
    net, fed = Lite(), [np.ascontiguousarray(v).reshape(v.shape) for v, _ in inputs if not isinstance(v, Constant)]
    slots = [
        net.constant(v, grid) if isinstance(v, Constant) else net.input(v.shape, v.dtype, grid) for v, grid in inputs
    ]
    net.add(name.split()[0], slots, [net.tensor(v.shape, v.dtype, grid) for v, grid in outputs], ALL[name][0])
    net.save()
    return fed


def in_floats(name):
    _, inputs, outputs = (*ALL[name], 1)[:3]
    types = ["float32"] * outputs if isinstance(outputs, int) else outputs
    inputs = [(values, None) for values in inputs]
    return litert("model.tflite", *build(name, inputs, [(np.zeros((), dtype), None) for dtype in types]))


def both(name, inputs, outputs):
    fed = build(name, inputs, outputs)
    ours = run("model.tflite", {f"arr_{index}": values for index, values in enumerate(fed)}, "--whole")[0]
    return zip(litert("model.tflite", *fed), ours.values(), strict=True)


@pytest.mark.parametrize("name", ALL)
def test_floats(name):
    for expected, found in both(name, [(v, None) for v in ALL[name][1]], [(v, None) for v in in_floats(name)]):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype) and sqnr(expected, found) > 110


def quantized_weight(name, values, dtype, per_channel):
    axis = 3 if "DEPTHWISE" in name else 0
    others = tuple(other for other in range(values.ndim) if other != axis or not per_channel)
    scales = np.abs(np.asarray(values)).max(others, keepdims=True) / 127
    grid = grid_for(values, dtype) if dtype == "uint8" else (scales, 0)
    return codes(values, dtype, grid), (np.ravel(grid[0]), grid[1], axis)


def in_integers(name, dtype, per_channel=True):
    kind, results, values = name.split()[0], in_floats(name), ALL[name][1]
    is_shared = name in MOVING or kind == "AVERAGE_POOL_2D"
    grids = [grid_for(X if is_shared else v, dtype) if v.dtype == np.float32 else None for v in values]
    inputs = [(codes(v, dtype, grid) if grid else v, grid) for v, grid in zip(values, grids, strict=True)]
    if name in LAYERS:
        inputs[1] = quantized_weight(name, values[1], dtype.replace("16", "8"), per_channel)
        scales = inputs[1][1][0] * grids[-2 if "TRANSPOSE" in name else 0][0]
        inputs[-1] = codes(values[-1], "int64" if dtype == "int16" else "int32", (scales, 0)), (scales, 0)
    # A range that is a little short, so that clamping is tested too.
    grid = grid_for(X if is_shared else results[0] * 0.9, dtype)
    if kind in FIXED_SCALES:
        steps, zero = FIXED_SCALES[kind]
        grid = (1 / 32768, 0) if dtype == "int16" else (1 / steps, zero + 128 * (dtype == "uint8"))
    return both(name, inputs, [(result.astype(dtype), grid) for result in results])


UNSIGNED = [*LAYERS[:2], *LAYERS[3:], "ADD", "SUB", "MUL", "MEAN", "AVERAGE_POOL_2D", "SOFTMAX", "HARD_SWISH", "PAD"]
WIDE = [*LAYERS, "ADD", "SUB", "MUL", "MEAN", "AVERAGE_POOL_2D", "LEAKY_RELU", "RELU", "MAX_POOL_2D"]


@pytest.mark.parametrize(
    ("name", "dtype", "per_channel"),
    [
        *((name, "int8", True) for name in EXACT | MOVING),
        *((name, "int8", False) for name in LAYERS),
        *((name, "uint8", False) for name in UNSIGNED),
        *((name, "int16", True) for name in WIDE),
    ],
)
def test_integers_are_exact(name, dtype, per_channel):
    for expected, found in in_integers(name, dtype, per_channel):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_hybrids(name, per_channel):
    inputs = [(values, None) for values in ALL[name][1]]
    inputs[1] = quantized_weight(name, inputs[1][0], "int8", per_channel)
    if "CONV" in name and not per_channel and name not in ["CONV_2D", "CONV_2D dilated"]:
        # These kernels read a scale for each channel.
        inputs[1] = inputs[1][0], (inputs[1][1][0].repeat(len(inputs[-1][0])), *inputs[1][1][1:])
    for expected, found in both(name, inputs, [(in_floats(name)[0], None)]):
        assert sqnr(expected, found) > 110


@pytest.mark.parametrize(
    ("source", "target"), [("float32", "int8"), ("int8", "uint8"), ("int16", "int8"), ("int8", "int16")]
)
def test_quantize_rounds_ties_as_the_kernel_does(source, target):
    net, values = Lite(), np.arange(-128, 128).astype(source)
    net.add("QUANTIZE", [net.input([256], source, (1, 0))], [net.tensor([256], target, (4, 3 * (target != "int16")))])
    expected = litert(net.save(), values)[0]
    np.testing.assert_array_equal(run("model.tflite", {"x": values})[0]["t1"], expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_matrix_product_rounds_ties_as_the_kernel_does(dtype):
    net, values = Lite(), np.arange(-128, 128).astype(dtype)[:, None]
    zero = 128 * (dtype == "uint8")
    weights = net.constant(np.array([[1 + zero]], dtype.replace("16", "8")), (1, zero))
    bias = net.constant(np.zeros(1, "int64" if dtype == "int16" else "int32"), (1, 0))
    inputs = [net.input([256, 1], dtype, (1, zero)), weights, bias]
    net.add("FULLY_CONNECTED", inputs, [net.tensor([256, 1], dtype, (4, zero))], options("FullyConnected"))
    np.testing.assert_array_equal(*run(net.save(), {"x": values})[0].values(), *litert("model.tflite", values))


def narrow_weights(net, kind):
    values = np.random.default_rng(0).integers(-7, 8, (6, 64), np.int8)
    packed = values.ravel()[::2] & 15 | values.ravel()[1::2] << 4
    if kind == "fp16":
        return net.add("DEQUANTIZE", [net.constant(normal(6, 64).astype(np.float16))], [net.tensor([6, 64])])
    if kind == "int4":
        return net.tensor([6, 64], "int4", (np.linspace(0.1, 0.2, 6), 0), packed)
    scales, weights = net.constant(np.abs(normal(6, 2)).astype(np.float16)), net.tensor([6, 64], "int4", None, packed)
    blocks = lite.filled(lite.schema.BlockwiseQuantizationT(), scales=scales, zeroPoints=-1, blockSize=32)
    net.graph.tensors[weights].quantization = lite.filled(
        lite.schema.QuantizationParametersT(), detailsType=2, details=blocks
    )
    return weights


@pytest.mark.parametrize("kind", ["fp16", "int4", "blocks"])
def test_narrow_weights(kind):
    net, values = Lite(), normal(5, 64)
    inputs = [net.input([5, 64]), narrow_weights(net, kind), net.constant(normal(6))]
    net.add("FULLY_CONNECTED", inputs, [net.tensor([5, 6])], options("FullyConnected"))
    # Blocks have no reference kernel.
    kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if kind == "blocks" else "BUILTIN_REF"
    assert sqnr(*litert(net.save(), values, kernels=kernels), *run("model.tflite", {"x": values})[0].values()) > 110


def test_if_and_while():
    net = Lite()
    value = net.input([1])
    doubled = net.add("WHILE", [value], [net.tensor([1])], options("While", condSubgraphIndex=1, bodySubgraphIndex=2))
    is_small = net.add("LESS", [value, net.constant(np.float32([2]))], [net.tensor([1], "bool")])
    net.add("IF", [is_small, doubled], [net.tensor([1])], options("If", thenSubgraphIndex=2, elseSubgraphIndex=3))
    for name, operand, dtype in [("LESS", 100, "bool"), ("MUL", 2, "float32"), ("SUB", 1, "float32")]:
        net.begin()
        net.add(name, [net.input([1]), net.constant(np.float32([operand]))], [net.tensor([1], dtype)])
    found = run(net.save(), {"x": np.float32([[1], [3], [500]])})
    assert [sample["t4"].item() for sample in found] == [256, 191, 499]


@pytest.mark.parametrize(("name", "tag", "axes"), [("INSTANCE_NORM", 254, (1, 2)), ("RMS_NORM", 250, 3)])
def test_circles_own_norms(name, tag, axes):
    net, gain, bias = Lite(), normal(8), normal(8, seed=3) * (name == "INSTANCE_NORM")
    # Its options are one float, as a leaky ReLU's are.
    inputs = [net.input(X.shape), *map(net.constant, [gain, bias] if bias.any() else [gain])]
    net.add(name, inputs, [net.tensor(X.shape)], options("LeakyRelu", alpha=0.25))
    net.graph.operators[0].builtinOptionsType = tag
    centred = X - X.mean(axes, keepdims=True) * (name == "INSTANCE_NORM")
    expected = centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 0.25) * gain + bias
    assert sqnr(expected, *run(net.save("model.circle"), {"x": X})[0].values()) > 110


def test_a_hybrid_layer_rounds_before_it_adds_the_zero_point():
    case = REGRESSIONS / "hybrid-ties"
    [expected] = litert(case / "model.tflite", np.load(case / "x.npy"))
    assert run(case / "model.tflite", case / "x.npy")[0]["y"] == pytest.approx(expected, rel=1e-5, abs=1e-6)
