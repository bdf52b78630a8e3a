"""The fused operators of language models, against onnxruntime."""

import numpy as np
import pytest
from nets import Net, ints, normal
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from tools import run, session, sqnr

CONTRIB = {"domain": "com.microsoft"}
ANGLES = np.arange(20)[:, None] * 0.7 ** np.arange(8)
COS, SIN = np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)


def assert_agrees(op, inputs, outputs=("y",), opset=21, runner=session, **attributes):
    """The first input is fed, and the others are stored."""
    net = Net(opset, x=(inputs[0].dtype, list(inputs[0].shape)))
    getattr(net, op)("x", *("" if value is None else value for value in inputs[1:]), out=list(outputs), **attributes)
    names = [name for name in outputs if name]
    model = net.model(*names)
    [found] = run(model, {"x": inputs[0]}, "--whole")
    for name, expected in zip(names, runner(model).run(None, {"x": inputs[0]}), strict=True):
        assert found[name].shape == expected.shape, name
        finite = np.isfinite(expected)
        assert np.array_equal(np.isfinite(found[name]), finite), name
        assert sqnr(expected[finite], found[name][finite]) > 90, name


def several(*shapes):
    return [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("batch", "tokens", "past"), [(2, 5, 0), (2, 1, 4), (1, 3, 4)])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.4},
        {"local_window_size": 2, "softcap": 1.5},
        {"smooth_softmax": 1},
    ],
)
def test_group_query_attention(packed, batch, tokens, past, attributes):
    query, key, value, *cache = several(*[(batch, tokens, size) for size in (96, 32, 32)], *[(batch, 2, past, 16)] * 2)
    new = [np.concatenate([query, key, value], -1), None, None] if packed else [query, key, value]
    lengths = [np.full(batch, past + tokens - 1, np.int32), np.array(past + tokens, np.int32)]
    inputs = [*new, *cache, *lengths, *([COS, SIN] if "do_rotary" in attributes else [])]
    assert_agrees("GroupQueryAttention", inputs, "ykv", num_heads=6, kv_num_heads=2, **attributes, **CONTRIB)


def test_group_query_attention_with_rows_of_two_lengths_a_bias_and_sinks():
    *tensors, bias, sinks = several((2, 1, 64), (2, 1, 32), (2, 1, 32), *[(2, 2, 4, 16)] * 2, (2, 1, 1, 5), (4,))
    inputs = [*tensors, np.array([2, 4], np.int32), np.array(5, np.int32), COS, SIN, None, bias, sinks]
    assert_agrees("GroupQueryAttention", inputs, "ykv", num_heads=4, kv_num_heads=2, do_rotary=1, **CONTRIB)


@pytest.mark.parametrize("mask", [None, np.array([3, 7], np.int32), np.tril(np.ones((2, 7), np.int32), 4)])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention_with_a_cache(mask, unidirectional):
    *new, bias, added, keys, values = several(*[(2, 3, 32)] * 3, (96,), (1, 4, 3, 7), *[(2, 4, 4, 8)] * 2)
    inputs = [*new, bias, mask, added, keys, values]
    assert_agrees("MultiHeadAttention", inputs, "ykv", num_heads=4, unidirectional=unidirectional, **CONTRIB)


@pytest.mark.parametrize("shapes", [[(2, 6, 32), (2, 6, 16)], [(2, 4, 6, 8)] * 2])
def test_cross_attention(shapes):
    assert_agrees("MultiHeadAttention", several((2, 3, 32), *shapes), num_heads=4, scale=0.2, **CONTRIB)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, 48), (2, 3, 5, 16)])
@pytest.mark.parametrize("width", [0, 8])
def test_both_rotary_embeddings(interleaved, shape, width):
    x, caches = normal(*shape), [np.ascontiguousarray(cache[:, : width // 2 or 8]) for cache in (COS, SIN)]
    positions = np.random.default_rng(0).integers(0, 20, (2, 5))
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": width, "num_heads": 3}
    assert_agrees("RotaryEmbedding", [x, *caches, positions], opset=23, **attributes)
    for given in (positions, ints(4)):
        assert_agrees("RotaryEmbedding", [x, given, *caches], **attributes, **CONTRIB)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("mask", [None, normal(3, 7), np.tril(np.ones((3, 7), bool), 3)])
@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"softcap": 1.5, "scale": 0.5}])
def test_standard_attention_with_grouped_heads_and_a_cache(flat, mask, attributes):
    shapes = [(2, 3, 48), (2, 3, 16), (2, 3, 8)] if flat else [(2, 6, 3, 8), (2, 2, 3, 8), (2, 2, 3, 4)]
    *new, keys, values = several(*shapes, (2, 2, 4, 8), (2, 2, 4, 4))
    heads = {"q_num_heads": 6, "kv_num_heads": 2} if flat else {}
    assert_agrees("Attention", [*new, mask, keys, values], "ykv", 23, **heads, **attributes)


@pytest.mark.parametrize("mode", range(4))
def test_standard_attention_gives_its_scores_and_zeros_for_a_query_with_no_key(mode):
    inputs = [*several(*[(1, 2, 3, 8)] * 3), np.tril(np.ones((3, 3), bool), -1)]
    # For mode 0 the reference gives capped scores, though the specification asks for raw ones.
    options = {"softcap": 2.0 if mode else 0.0, "qk_matmul_output_mode": mode}
    assert_agrees("Attention", inputs, "ykvs", 23, ReferenceEvaluator, **options)


def test_standard_attention_with_a_padded_cache():
    inputs = [*several((2, 4, 2, 8), (2, 2, 6, 8), (2, 2, 6, 8)), None, None, None, ints(3, 6)]
    assert_agrees("Attention", inputs, opset=24, runner=ReferenceEvaluator, is_causal=1)


def test_norms():
    x, skip, scale, shift, bias = several((2, 3, 16), (2, 3, 16), (16,), (16,), (16,))
    assert_agrees("SimplifiedLayerNormalization", [x, scale], ["y", "inverse"], epsilon=0.1)
    outputs = ["y", "", "", "sum"]
    assert_agrees("SkipSimplifiedLayerNormalization", [x, skip, scale, bias], outputs, epsilon=0.1, **CONTRIB)
    assert_agrees("SkipLayerNormalization", [x, skip, scale, shift, bias], outputs, epsilon=0.1, **CONTRIB)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("form", [2, 4, 8, TensorProto.INT4, TensorProto.UINT4], ids=["2", "4", "8", "int4", "uint4"])
def test_gather_block_quantized(form, has_zeros):
    random, is_packed = np.random.default_rng(0), form <= 8
    if is_packed:
        table, zeros = (random.integers(0, 256, (9, -(-count * form // 8)), np.uint8) for count in (48, 3))
    else:
        dtype = helper.tensor_dtype_to_np_dtype(form)
        table, zeros = (random.integers(0, 8, (9, count)).astype(dtype) for count in (48, 3))
    net, feed = Net(ids=(np.int64, [2, 2])), {"ids": np.array([[8, 0], [3, -2]])}
    options = {"bits": form if is_packed else 4, "block_size": 16, **CONTRIB}
    net.GatherBlockQuantized(table, "ids", net.positive(9, 3), *[zeros] * has_zeros, out="y", **options)
    [found] = run(net.model(), feed, "--whole")
    np.testing.assert_allclose(found["y"], session(net.model()).run(None, feed)[0], rtol=1e-6)
