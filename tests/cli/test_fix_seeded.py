"""Random models, forms, faults and limits. By onnxruntime, no result is worse than its input or breaks a limit."""

import os
import random
from pathlib import Path

import forms
import numpy as np
import planted
import pytest
from mutations import costly_mutations
from nets import cnn, encoder, normal
from repairing import fix, fixed
from tools import default_session_sqnr, only, output_sqnr, outputs, scored_rows, sqnr

# onnxruntime computes fp16 nodes in float32, and so flatters an fp16 model above this.
FP16_HIDDEN_DB = 55
SEEDS = int(os.environ.get("QUANTSCOPE_FIX_SEEDS", 64))


def tokens(seed):
    ids = np.random.default_rng(seed).integers(0, 50, (24, 8))
    return {"ids": ids, "mask": np.tile(np.tril(np.ones((6, 8), np.int64), 3), (4, 1))}


MODELS = [
    lambda seed: (cnn(), {"x": normal(24, 3, 8, 8, seed=seed)}),
    lambda seed: (planted.classifier(seed), planted.images(seed)),
    lambda seed: planted.attention(seed),
    lambda seed: (encoder(decomposed=bool(seed % 2)), tokens(seed)),
    lambda seed: planted.activation_outlier(seed)[::2],
    lambda seed: planted.weight_range(seed)[::2],
]


def faulty(model, data, seed, choose):
    """It may be calibrated on values that are too small, and may be mutated."""
    names = [name for name in forms.FORMS if "MatMul" in forms.operators(model) or not name.startswith("n-bits")]
    form, shrink = choose.choice(names), choose.choice([1, 1, 0.2])
    shrunk = {name: values * shrink if values.dtype == np.float32 else values for name, values in data.items()}
    quant_model, expected = forms.FORMS[form](model, shrunk), outputs(model, data)
    if not form.startswith("qdq") or choose.random() < 0.5:
        return quant_model
    mutations = list(
        costly_mutations(
            model, quant_model, lambda other: sqnr(expected, outputs(other, data).reshape(expected.shape)), seed, 1
        )
    )
    return choose.choice(mutations).model if mutations else quant_model


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_result_is_worse_or_breaks_a_limit(seed):
    choose = random.Random(seed)
    model, data = choose.choice(MODELS)(seed)
    quant_model = faulty(model, data, seed, choose)
    before, size = output_sqnr(model, quant_model, data), quant_model.ByteSize()
    target = choose.choice([None, round(min(before, 70) + choose.choice([-5, 5, 12, 40]))])
    without = [name for name in ("16-bit", "per-channel", "float") if choose.random() < 0.3]
    without = [name for name in without if name != "per-channel" or not forms.has_channel_scales(quant_model)]
    without = [name for name in without if name != "float" or not forms.float_operands(quant_model)]
    most = choose.choice([None, None, round(1.1 * size)])
    options = [f"--without={name}" for name in without]
    options += [f"--target-sqnr={target}"] * (target is not None) + [f"--max-size={(most or 0) / 1e6}"] * bool(most)
    report = fix(model, quant_model, data, *options, status=None)

    result, held_out = fixed(), only(data, scored_rows(report) or range(24))
    assert output_sqnr(model, result, data) >= min(before, FP16_HIDDEN_DB) - 0.3
    assert not ("16-bit" in without and forms.has_16_bit_codes(result))
    assert not ("per-channel" in without and forms.has_channel_scales(result))
    assert not (
        "float" in without and forms.form_of(quant_model) in ("qdq", "qoperator") and forms.float_operands(result)
    )
    assert Path("fixed.onnx").stat().st_size <= (most or (1.01 * size if target is None else np.inf))
    assert not report["fix"]["breaks_a_limit"]
    if target is not None and report["fix"]["met"]:
        assert output_sqnr(model, result, held_out) >= target
    # A default session may fuse what the file does not say, and saturates if this processor lacks VNNI.
    optimized, theirs = (default_session_sqnr(model, own, held_out) for own in (result, quant_model))
    assert optimized >= min(theirs, FP16_HIDDEN_DB) - 0.5
    if "saturated" not in report["fix"]:
        assert optimized >= min(output_sqnr(model, result, held_out), 60) - 3
    if target is not None and report["fix"]["met"]:
        assert optimized >= target
