"""TFLite's custom operators, sparse weights and composites, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from lite import Lite, filled, litert, options
from nets import normal
from tools import compare, refusal, run, sqnr


def custom(lite, name, inputs, outputs, settings):
    lite.add("CUSTOM", inputs, outputs)
    lite.model.operatorCodes[-1].customCode = name
    lite.graph.operators[-1].customOptions = np.frombuffer(bytes(settings), np.uint8)


def assert_agrees(lite, *inputs, kernels="BUILTIN_REF"):
    names = [
        [lite.model.subgraphs[0].tensors[index].name for index in ends]
        for ends in (lite.model.subgraphs[0].inputs, lite.model.subgraphs[0].outputs)
    ]
    [ours] = run(lite.save(), dict(zip(names[0], inputs, strict=True)), "--whole")
    for name, expected in zip(names[1], litert("model.tflite", *inputs, kernels=kernels), strict=True):
        assert ours[name].shape == expected.shape and sqnr(expected, ours[name]) > 100, name


@pytest.mark.parametrize(("padding", "kernel", "size"), [(1, 2, 8), (1, 4, 8), (2, 3, 9)])
def test_a_transposed_convolution_with_a_bias(padding, kernel, size):
    lite = Lite()
    inputs = [lite.input([1, 4, 4, 3]), lite.constant(normal(5, kernel, kernel, 3)), lite.constant(normal(5))]
    custom(lite, "Convolution2DTransposeBias", inputs, [lite.tensor([1, size, size, 5])], np.int32([padding, 2, 2]))
    assert_agrees(lite, normal(1, 4, 4, 3), kernels="AUTO")


def test_pooling_with_indices_and_unpooling():
    lite, settings = Lite(), np.int32([1, 2, 2, 2, 2, 0, 0, 0, 0, 0])
    x, pooled = lite.input([1, 6, 4, 3], name="x"), [lite.tensor([1, 3, 2, 3]) for _ in range(2)]
    custom(lite, "MaxPoolingWithArgmax2D", [x], pooled, settings)
    custom(lite, "MaxUnpooling2D", pooled, [lite.tensor([1, 6, 4, 3], name="y")], settings)
    data = normal(1, 6, 4, 3)
    peaks = data.reshape(3, 2, 2, 2, 3).max((1, 3)).repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(run(lite.save(), {"x": data})[0]["y"], np.where(data == peaks, data, 0))


def detector(by_class, is_rounded=False):
    lite, random = Lite(), np.random.default_rng(0)
    image, shape = lite.input([1, 32, 40, 3], name="image"), lite.constant(np.int32([24, 40, 4]))
    rows = lite.add("RESHAPE", [image, shape], [lite.tensor([24, 40, 4])])
    offsets, scores = (
        lite.add("GATHER", [rows, lite.constant(np.int32([row]))], [lite.tensor([1, 40, 4])]) for row in (0, 1)
    )
    if is_rounded:
        held, real = lite.tensor([1, 40, 4], "int8", (0.004, -128)), lite.tensor([1, 40, 4])
        scores = lite.add("DEQUANTIZE", [lite.add("QUANTIZE", [scores], [held])], [real])
    anchors = lite.constant(random.uniform(0.3, 0.7, (40, 4)).astype(np.float32))
    settings = {"max_detections": 12, "max_classes_per_detection": 1, "detections_per_class": 5, "num_classes": 3}
    settings |= {"use_regular_nms": by_class, "nms_score_threshold": 0.8, "nms_iou_threshold": 0.4}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    shapes = {"boxes": [1, 12, 4], "classes": [1, 12], "confidences": [1, 12], "count": [1]}
    outputs = [lite.tensor(shape, name=name) for name, shape in shapes.items()]
    custom(lite, "TFLite_Detection_PostProcess", [offsets, scores, anchors], outputs, flexbuffers.Dumps(settings))
    return lite


DETECTIONS = {"image": np.random.default_rng(3).random((8, 32, 40, 3), np.float32)}


@pytest.mark.parametrize("by_class", [False, True])
def test_detections(by_class):
    inputs = {name: values[:1] for name, values in DETECTIONS.items()}
    [ours] = run(detector(by_class).save(), inputs)
    *expected, count = litert("model.tflite", *inputs.values())
    assert ours["count"] == count > 3
    # LiteRT leaves the rest as its memory was.
    for name, values in zip(["boxes", "classes", "confidences"], expected, strict=True):
        np.testing.assert_allclose(ours[name][0, : int(count[0])], values[0, : int(count[0])], atol=1e-6)


def test_a_detector_is_judged_by_its_boxes():
    report = compare(detector(False).save("float.tflite"), detector(False, True).save(), DETECTIONS)
    scores = {score["metric"]: score["quantized"] for score in report["task"]["scores"]}
    assert report["task"]["kind"] == "detection" and 0.8 < scores["agreement"] < 1
    # Half a step of the rounded scores.
    assert 0 < scores["confidence_drift"] < 0.002


def sparse(block, indices=None):
    """A layer whose 4 × 8 weight has blocks of so many columns, some of them left out."""
    lite, kept = Lite(), [[0], [], [0, 1], [1]]
    values = lite.tensor([4, 8], data=normal(4 * block))
    numbers = [np.cumsum([0, *map(len, kept)]), indices or sum(kept, [])]
    segments, listed = (filled(schema.Uint16VectorT(), values=list(own)) for own in numbers)
    fields = {"arraySegmentsType": 2, "arraySegments": segments, "arrayIndicesType": 2, "arrayIndices": listed}
    levels = [{"denseSize": 4}, {"format": 1, **fields}] + [{"denseSize": block}] * (block > 1)
    lite.graph.tensors[values].sparsity = filled(
        schema.SparsityParametersT(),
        traversalOrder=list(range(len(levels))),
        blockMap=[1] * (block > 1),
        dimMetadata=[filled(schema.DimensionMetadataT(), **level) for level in levels],
    )
    x, weight = lite.input([1, 8]), lite.add("DENSIFY", [values], [lite.tensor([4, 8])])
    lite.add("FULLY_CONNECTED", [x, weight, -1], [lite.tensor([1, 4])], options("FullyConnected"))
    return lite


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights(block):
    assert_agrees(sparse(block), normal(1, 8))


def test_a_sparse_index_outside_its_tensor_is_refused():
    assert "damaged" in refusal("run", sparse(4, [0, 0, 1, 2]).save(), "--out", "out")


def test_a_composite_runs_its_decomposition():
    lite = Lite()
    lite.add("STABLEHLO_COMPOSITE", [lite.input([2, 3])], [lite.tensor([2, 3])])
    operator = lite.graph.operators[0]
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = options(
        "StableHLOComposite", name="odml.squash", decompositionSubgraphIndex=1, compositeAttributes=[]
    )
    lite.begin()
    lite.add("TANH", [lite.input([2, 3])], [lite.tensor([2, 3])])
    assert_agrees(lite, normal(2, 3))
