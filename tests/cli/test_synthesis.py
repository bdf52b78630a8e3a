"""What speech synthesis needs: transforms, noise, and outputs whose lengths differ."""

import numpy as np
import pytest
from nets import Net, ints, normal
from tools import assert_agrees, compare, diagnose, found, quantize_dynamic, quantized, run, scores, sqnr


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(onesided):
    net = Net(x=[2, 50, 1])
    net.STFT("x", np.array(5), net.positive(12), np.array(12), onesided=onesided)
    assert_agrees(net.model(), {"x": normal(2, 50, 1)})


@pytest.mark.parametrize("length", [6, 9, 12])
def test_a_real_transform_of_any_length_and_its_inverse(length):
    net, x = Net(x=[2, 9, 3, 1]), normal(2, 9, 3, 1)
    net.DFT("x", np.array(length), np.array(1), onesided=1, out="bins")
    net.DFT("bins", np.array(length), np.array(1), onesided=1, inverse=1, out="back")
    [ours] = run(net.model("bins", "back"), {"x": x}, "--whole")
    bins = np.fft.rfft(x[..., 0], length, axis=1)
    assert sqnr(np.stack([bins.real, bins.imag], -1), ours["bins"]) > 100
    assert sqnr(np.fft.irfft(bins, length, axis=1), ours["back"][..., 0]) > 100


def noisy():
    net = Net(x=[1, 16])
    hidden = net.MatMul("x", net.weight(16, 4000))
    uniform = net.RandomUniform(shape=[1, 4000], low=2.0, high=4.0, out="uniform")
    first, second = (net.RandomNormalLike(hidden, mean=1.0, scale=3.0, out=name) for name in ("first", "second"))
    net.Sum(hidden, uniform, first, second, out="y")
    return net.model("y")


def test_noise_has_its_distribution_and_is_the_same_in_both_models():
    data = {"x": normal(4, 16)}
    drawn = run(noisy(), data, "--all-tensors")[0]
    assert (drawn["first"].mean(), drawn["first"].std()) == pytest.approx((1, 3), abs=0.15)
    assert abs(np.corrcoef(drawn["first"], drawn["second"])[0, 1]) < 0.05
    assert 2 <= (drawn["y"] - drawn["first"] - drawn["second"] - drawn["matmul_0"]).min() + 1e-4 < 2.01
    assert scores(compare(noisy(), quantize_dynamic(noisy()), data))["y"] > 45
    assert "RandomUniform" in {node.op_type for node in quantized(noisy(), data)[0].graph.node}


def voice(outlier):
    """It says each of its frames so many times as a layer decides."""
    net = Net(x=[1, 16])
    duration = net.Ceil(net.Add(net.Abs(net.MatMul("x", 300 * net.weight(16, 1), out="timing")), 1.0))
    steps = net.Range(0.0, net.Reshape(duration, ints()), 1.0)
    weight = net.weight(16, 8)
    weight[:, 0] *= outlier
    pitches = net.Slice(net.MatMul("x", weight, out="pitches"), ints(1), ints(8), ints(1))
    net.Mul(net.Reshape(net.Sin(net.Div(steps, duration)), ints(-1, 1)), pitches, out="y")
    return net.model()


def test_a_change_of_length_is_said_and_does_not_hide_the_fault():
    data, model = {"x": normal(12, 16)}, quantize_dynamic(voice(200), reduce_range=True)
    report = diagnose(voice(200), model, data)
    assert report["verdict"]["grade"] == "unknown" and "another length" in report["verdict"]["summary"]
    assert report["outputs"][0]["total"]["resized_samples"] > 6
    assert found(report) == [("weight-range", "pitches")]
    assert found(diagnose(voice(1), quantize_dynamic(voice(1), reduce_range=True), data)) == []
