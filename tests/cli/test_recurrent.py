"""Recurrent layers, against onnxruntime and LiteRT."""

import numpy as np
import onnx
import pytest
from lite import Lite, codes, grid_for, litert, options
from nets import Net, normal
from repairing import fix, fixed
from tools import assert_agrees, diagnose, found, output_sqnr, quantize_dynamic, quantized, run, sqnr

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
        (
            "LSTM",
            {"activations": ["HardSigmoid", "Relu", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
    ],
)
def test_every_direction_with_lengths_and_a_state(op, attributes, direction):
    count, gates, net = 1 + (direction == "bidirectional"), 5 * GATES[op], Net(x=[7, 3, 6])
    attributes = {name: value * count if isinstance(value, list) else value for name, value in attributes.items()}
    weights = [
        net.weight(count, gates, 6, size=0.5),
        net.weight(count, gates, 5, size=0.5),
        net.weight(count, 2 * gates),
    ]
    rest = [np.array([7, 2, 5], np.int32), net.weight(count, 3, 5, size=1)]
    rest += [net.weight(count, 3, 5, size=1), net.weight(count, 15)] * (op == "LSTM")
    outputs = ["y", "hidden", "cell"][: 2 + (op == "LSTM")]
    getattr(net, op)("x", *weights, *rest, out=outputs, hidden_size=5, direction=direction, **attributes)
    assert_agrees(net.model(), {"x": normal(7, 3, 6)})


@pytest.mark.parametrize(("axes", "directions"), [([0, 0], [0, 0]), ([1, -1], [1, 0]), ([-1, 1], [0, 1])])
def test_scan(axes, directions):
    body = Net(state=[3, 3], row=[3, 3])
    body.Neg(body.Tanh(body.Add(body.MatMul("state", "outer"), "row"), out="next"), out="emitted")
    net = Net(x=[3, 3, 3], outer=[3, 3])
    settings = {"scan_input_axes": axes[:1], "scan_output_axes": axes[1:], "num_scan_inputs": 1}
    settings |= {"scan_input_directions": directions[:1], "scan_output_directions": directions[1:]}
    net.Scan(net.weight(3, 3), "x", body=body.graph("next", "emitted"), out=["last", "all"], **settings)
    assert_agrees(net.model(), {"x": normal(3, 3, 3), "outer": normal(3, 3, seed=2)})


def tagger(outlier=1):
    net = Net(x=[1, 7, 6])
    weights = net.weight(2, 64, 6, size=0.4), net.weight(2, 64, 16, size=0.3)
    weights[1][:, 0] *= outlier
    steps = net.LSTM(
        net.Transpose("x", perm=[1, 0, 2]), *weights, out="steps", hidden_size=16, direction="bidirectional"
    )
    net.MatMul(net.Reshape(steps, np.array([1, 7, 32])), net.weight(32, 12), out="y")
    return net.model()


SEQUENCES = {"x": normal(32, 7, 6)}


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_lstm_gives_onnxruntimes_figure_and_its_weights_have_harm(per_channel):
    model = quantize_dynamic(tagger(), per_channel=per_channel, reduce_range=True)
    assert "DynamicQuantizeLSTM" in {node.op_type for node in model.graph.node}
    report = diagnose(tagger(), model, SEQUENCES)
    assert report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(output_sqnr(tagger(), model, SEQUENCES), abs=0.3)
    harms = {harm["tensor"]: float(harm["sqnr_db"]) for harm in report["harm"]}
    assert found(report) == [] and 30 < harms["steps.1"] < 60 and 30 < harms["steps.2"] < 60


def test_a_ruined_recurrent_weight_is_found_and_repaired():
    float_model = tagger(outlier=300)
    model = quantize_dynamic(float_model, reduce_range=True)
    assert found(diagnose(float_model, model, SEQUENCES))[0][1] == "steps"
    fix(float_model, model, SEQUENCES, "--target-sqnr", 30, "--task=none")
    assert output_sqnr(float_model, model, SEQUENCES) < 15 and output_sqnr(float_model, fixed(), SEQUENCES) > 29


@pytest.mark.parametrize("scheme", ["8a8w", "w8", "dynamic"])
def test_quantize_rounds_recurrent_weights(scheme):
    model, report = quantized(tagger(), SEQUENCES, "--scheme", scheme)
    floats = [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT]
    assert all(len(tensor.dims) < 2 for tensor in floats)
    assert report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(output_sqnr(tagger(), model, SEQUENCES), abs=1)


def variable(lite, *description):
    index = lite.tensor(*description)
    lite.graph.tensors[index].isVariable = True
    return index


def lstm_weights(lite, has_all, is_hybrid=False, seed=0):
    """The 17 inputs of one direction, and its outputs' width. Without all, there is no input gate."""
    random, outputs = np.random.default_rng(seed), 4 if has_all else 8

    def weight(*shape, is_bias=False):
        values = (random.standard_normal(shape) * 0.4).astype(np.float32)
        grid = np.float32(np.abs(values).max() / 127), 0
        return lite.constant(codes(values, "int8", grid), grid) if is_hybrid and not is_bias else lite.constant(values)

    def gates(*shape, **more):
        return [weight(*shape, **more) if gate or has_all else -1 for gate in range(4)]

    peepholes = [weight(8) if has_all else -1 for _ in range(3)]
    projection = [weight(4, 8), weight(4, is_bias=True)] if has_all else [-1, -1]
    return [*gates(8, 6), *gates(8, outputs), *peepholes, *gates(8, is_bias=True), *projection], outputs


@pytest.mark.parametrize("rounding", [None, "symmetric", "asymmetric"])
@pytest.mark.parametrize(("has_all", "time_major"), [(True, True), (False, False)])
def test_tflites_sequence_lstm(has_all, time_major, rounding):
    lite, batch = Lite(), 3 if time_major else 5
    x = lite.input([5, 3, 6])
    weights, width = lstm_weights(lite, has_all, rounding is not None)
    norms = [lite.constant(normal(8, seed=gate)) if has_all else -1 for gate in range(4)]
    state = [variable(lite, [batch, width]), variable(lite, [batch, 8])]
    settings = {"fusedActivationFunction": 4, "cellClip": 1.0, "projClip": 0.8, "timeMajor": time_major}
    settings = options("UnidirectionalSequenceLSTM", asymmetricQuantizeInputs=rounding == "asymmetric", **settings)
    lite.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *weights, *state, *norms], [lite.tensor([5, 3, width], name="y")], settings
    )
    data = normal(5, 3, 6)
    [ours] = run(lite.save(), {"x": data}, "--whole")
    assert sqnr(litert("model.tflite", data)[0], ours["y"]) > (60 if rounding else 100)


def test_tflites_bidirectional_lstm_and_rnn():
    lite = Lite()
    x = lite.input([5, 3, 6])
    weights = [index for seed in (1, 2) for index in lstm_weights(lite, False, seed=seed)[0]]
    state, both = [variable(lite, [3, 8]) for _ in range(4)], lite.tensor([5, 3, 16])
    settings = options("BidirectionalSequenceLSTM", fusedActivationFunction=4, mergeOutputs=True)
    lite.add("BIDIRECTIONAL_SEQUENCE_LSTM", [x, *weights, *state, *[-1] * 9], [both], settings)
    weights = [lite.constant(normal(*shape)) for shape in [(4, 16), (4, 4), (4,)]]
    settings = options("SequenceRNN", fusedActivationFunction=4, timeMajor=True)
    lite.add(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        [both, *weights, variable(lite, [3, 4])],
        [lite.tensor([5, 3, 4], name="y")],
        settings,
    )
    data = normal(5, 3, 6)
    [ours] = run(lite.save(), {"x": data}, "--whole")
    assert sqnr(litert("model.tflite", data)[0], ours["y"]) > 100


def test_an_integer_lstm_is_simulated_to_within_a_few_steps():
    lite, random, data = Lite(), np.random.default_rng(0), normal(1, 9, 6)
    grid, hidden = grid_for(data, "int8"), (np.float32(1 / 128), 3)
    x = lite.input([1, 9, 6], "int8", grid)
    weights = [lite.constant(random.integers(-127, 128, (8, size), np.int8), (0.005, 0)) for size in [6] * 4 + [8] * 4]
    biases = [lite.constant(random.integers(-999, 999, 8, np.int32), (0.005 * grid[0], 0)) for _ in range(4)]
    state = [variable(lite, [1, 8], "int8", hidden), variable(lite, [1, 8], "int16", (2.0**-12, 0))]
    inputs = [x, *weights, -1, -1, -1, *biases, -1, -1, *state, *[-1] * 4]
    settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4)
    lite.add("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [lite.tensor([1, 9, 8], "int8", hidden, name="y")], settings)
    lite.graph.operators[0].intermediates = [lite.tensor([0], "int8", hidden) for _ in range(5)]
    given = codes(data, "int8", grid)
    [ours] = run(lite.save(), {"x": given}, "--whole")
    assert np.abs(litert("model.tflite", given)[0].astype(int) - ours["y"]).max() <= 2
