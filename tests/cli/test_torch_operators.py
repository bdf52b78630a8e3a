"""ATen operators against torch's own results, which tests/fixtures/torch/make.py saved."""

import numpy as np
import pytest
from nets import normal
from tools import REGRESSIONS, ROOT, diagnose, refusal, run

PROGRAMS = ROOT / "tests/fixtures/torch"


@pytest.mark.parametrize("form", ["exported", "decomposed"])
def test_operators(form):
    (ours,) = run(PROGRAMS / f"{form}.pt2", PROGRAMS / "inputs.npz")
    expected = np.load(PROGRAMS / f"{form}.npz")

    def agrees(name):
        alike = (ours[name].shape, ours[name].dtype) == (expected[name].shape, expected[name].dtype)
        return alike and np.allclose(ours[name], expected[name], rtol=1e-4, atol=1e-5)

    assert len(expected) > 120 and [name for name in expected if not agrees(name)] == []


def test_dynamic_sizes():
    x = normal(5, 20)
    (ours,) = run(PROGRAMS / "dynamic.pt2", {"x": x}, "--whole")
    assert np.array_equal(*ours.values(), x.reshape(10, -1)[:, :5] + 1)


def test_a_write_through_a_view_is_refused():
    assert "run_decompositions" in refusal("run", PROGRAMS / "overwriting.pt2", "--out=out")


def test_torchaos_tensor_subclass_with_4_bit_blocks_and_dynamic_activations():
    case = REGRESSIONS / "torch-blocks"
    report = diagnose(case / "fp32.pt2", case / "8da4w.pt2", case / "x.npy")
    # By PyTorch 2.15 with torchao 0.18.
    assert report["outputs"][0]["total"]["sqnr_db"] == pytest.approx(20.838, abs=0.01)
    assert {harm["tensor"] for harm in report["harm"]} == {"0.weight", "2.weight", "input", "relu"}
