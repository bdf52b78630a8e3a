"""Layers inside If, Loop and functions, and sequences."""

import numpy as np
import onnx
import pytest
from nets import Net, ints, normal
from onnx import TensorProto, helper
from repairing import fix, fixed
from tools import (
    assert_agrees,
    compare,
    diagnose,
    found,
    output_sqnr,
    outputs,
    quantize_dynamic,
    quantized,
    refusal,
    saved,
    scores,
)

FIRST = {"x": normal(24, 16), "first": np.ones(24, bool)}
SECOND = FIRST | {"first": np.zeros(24, bool)}


def typed(graph):
    for output in graph.output:
        output.type.tensor_type.elem_type = TensorProto.BOOL if output.name == "again" else TensorProto.FLOAT
    return graph


def merged(outlier=1):
    """Both branches read one weight, and have their own under the same names, as a merged decoder's do."""
    net = Net(x=[1, 16], first=(bool, [1]))
    net.initializers.append(onnx.numpy_helper.from_array(net.weight(16, 16), "shared"))

    def branch(seed):
        inner, weight = Net(), normal(16, 16, seed=seed) / 4
        weight[:, 0] *= outlier
        hidden = inner.Relu(inner.MatMul(inner.MatMul("x", "shared", out="mixed"), weight, out="wide"), out="hidden")
        inner.MatMul(inner.Mul(hidden, np.float32(np.arange(16) > 0)), inner.weight(16, 8), out="result")
        return typed(inner.graph())

    net.If("first", then_branch=branch(1), else_branch=branch(2), out="y")
    return net.model()


def dynamic(model):
    return quantize_dynamic(model, extra_options={"EnableSubgraph": True}, reduce_range=True)


@pytest.mark.parametrize("data", [FIRST, SECOND])
def test_the_layers_of_the_branch_that_is_taken_are_scored_and_blamed(data):
    float_model = merged(outlier=60)
    model = dynamic(float_model)
    report = diagnose(float_model, model, data)
    assert {"mixed", "wide", "result"} <= set(scores(report)) and ("weight-range", "wide") in found(report)
    assert scores(report)["y"] == pytest.approx(output_sqnr(float_model, model, data), abs=0.1)


def test_samples_that_take_both_branches_leave_the_if_one_layer():
    data, model = FIRST | {"first": np.arange(24) < 20}, dynamic(merged())
    report = compare(merged(), model, data)
    assert "wide" not in scores(report)
    assert scores(report)["y"] == pytest.approx(output_sqnr(merged(), model, data), abs=0.1)


def test_a_repair_changes_the_branch_that_it_has_tested_and_no_other():
    float_model = merged(outlier=60)
    model = dynamic(float_model)
    report = fix(float_model, model, FIRST, "--task=none")
    assert report["fix"]["remedy"] == "edited" and len(fixed().graph.node) == len(model.graph.node) < 3
    assert output_sqnr(float_model, fixed(), FIRST) > output_sqnr(float_model, model, FIRST) + 3
    np.testing.assert_array_equal(outputs(fixed(), SECOND), outputs(model, SECOND))


@pytest.mark.parametrize("options", [[], ["--placement=every-tensor"], ["--scheme=dynamic"], ["--scheme=fp16"]])
def test_quantize_rounds_the_branch_that_it_has_data_for_and_no_other(options):
    model, report = quantized(merged(), FIRST, *options)
    ours = report["outputs"][0]["total"]["sqnr_db"]
    assert 20 < ours < 80 and "mixed" in scores(report)
    assert ours == pytest.approx(output_sqnr(merged(), model, FIRST), abs=8 if "--scheme=fp16" in options else 1)
    np.testing.assert_array_equal(outputs(model, SECOND), outputs(merged(), SECOND))


def looping():
    body = Net(step=(np.int64, []), going=(bool, []), state=[1, 16])
    body.Identity("going", out="again")
    body.Neg(body.Tanh(body.MatMul("state", normal(16, 16) / 3, out="product"), out="next"), out="row")
    net = Net(x=[1, 16])
    net.Loop(np.array(3), np.array(True), "x", body=typed(body.graph("again", "next", "row")), out=["last", "y"])
    return net.model("y")


def test_each_iteration_of_a_loop_is_scored():
    model, data = dynamic(looping()), {"x": FIRST["x"]}
    report = diagnose(looping(), model, data)
    figures = [scores(report)[f"product#{iteration}"] for iteration in range(3)]
    assert figures[0] > figures[2] and found(report) == []
    assert scores(report)["y"] == pytest.approx(output_sqnr(looping(), model, data), abs=0.1)
    fix(looping(), model, data)
    assert "Loop" in {node.op_type for node in fixed().graph.node}


def test_sequences_and_optionals():
    body = Net(step=(np.int64, []), going=(bool, []))
    body.inputs.append(helper.make_tensor_sequence_value_info("rows", TensorProto.FLOAT, None))
    body.Identity("going", out="again")
    body.SequenceInsert("rows", body.Tanh(body.SequenceAt("parts", "step")), np.array(0), out="more")
    net = Net(x=[2, 6])
    parts = net.SplitToSequence("x", ints(1, 2, 3), axis=1, out="parts")
    rows = net.Loop(net.SequenceLength(parts), "", net.SequenceEmpty(), body=body.graph("again", "more"))
    joined = net.ConcatFromSequence(net.SequenceErase(rows, np.array(1)), axis=1, out="joined")
    net.ConcatFromSequence(net.SequenceConstruct(joined, joined), axis=-1, new_axis=1, out="stacked")
    net.OptionalHasElement(net.Optional(type=helper.make_tensor_type_proto(1, None)), out="has")
    net.Relu(net.OptionalGetElement(net.Optional("x")), out="got")
    assert_agrees(net.model("stacked", "has", "got"), {"x": normal(2, 6)}, names=["stacked", "has", "got"])


def with_functions(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "local" : 1]> {text}')


FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_functions_are_called_with_their_attributes_and_their_layers_scored():
    model = with_functions(f"""
        main (float[2, 3] x) => (float[2, 3] y) {{ a = local.Twice<slope = 0.5>(x)  y = local.Twice(a) }}
        {FUNCTION} Twice <slope: float = 0.25> (p) => (q)
            {{ t = local.Once<alpha: float = @slope>(p)  q = local.Once(t) }}
        {FUNCTION} Once <alpha> (p) => (q) {{ t = LeakyRelu<alpha: float = @alpha>(p)  q = Neg(t) }}
    """)
    assert_agrees(model, {"x": normal(2, 3)})
    assert len(compare(model, model, {"x": normal(2, 3)})["layers"]) == 1 + 8


def test_functions_that_never_end_are_refused():
    model = with_functions(
        f"main (float[2] x) => (float[2] y) {{ y = local.F(x) }} {FUNCTION} F (p) => (q) {{ q = local.F(p) }}"
    )
    assert "past the limit of 64 deep" in refusal("run", saved(model, "model"), "--out", "out")
