"""DistilBERT for SQuAD, from its published weights. Building the graph here spares the tests PyTorch."""

import numpy as np
from huggingface_hub import hf_hub_download
from nets import Net, ints
from safetensors.numpy import load_file

REPOSITORY = "distilbert/distilbert-base-cased-distilled-squad"
LENGTH = 64


def distilbert():
    weights = {
        name.removeprefix("distilbert."): array
        for name, array in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items()
    }
    net = Net(20, input_ids=(np.int64, [1, LENGTH]), attention_mask=(np.int64, [1, LENGTH]))

    def linear(x, name):
        return net.Add(net.MatMul(x, weights[f"{name}.weight"].T), weights[f"{name}.bias"])

    def norm(x, name):
        return net.LayerNormalization(x, weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon=1e-12)

    def heads(x, order):
        return net.Transpose(net.Reshape(x, ints(1, LENGTH, 12, 64)), perm=order)

    words = net.Gather(weights["embeddings.word_embeddings.weight"], "input_ids")
    places = net.Gather(weights["embeddings.position_embeddings.weight"], np.arange(LENGTH))
    x = norm(net.Add(words, places), "embeddings.LayerNorm")
    mask = net.Where(net.Cast("attention_mask", to=9), 0.0, -3.4e38)
    for layer in (f"transformer.layer.{index}" for index in range(6)):
        query, key, value = (linear(x, f"{layer}.attention.{name}_lin") for name in "qkv")
        scores = net.Add(net.Div(net.MatMul(heads(query, [0, 2, 1, 3]), heads(key, [0, 2, 3, 1])), 8.0), mask)
        mixed = net.Transpose(net.MatMul(net.Softmax(scores), heads(value, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        attended = linear(net.Reshape(mixed, ints(1, LENGTH, 768)), f"{layer}.attention.out_lin")
        x = norm(net.Add(attended, x), f"{layer}.sa_layer_norm")
        x = norm(
            net.Add(linear(net.Gelu(linear(x, f"{layer}.ffn.lin1")), f"{layer}.ffn.lin2"), x),
            f"{layer}.output_layer_norm",
        )
    halves = net.Split(linear(x, "qa_outputs"), axis=2, num_outputs=2, out=["start", "end"])
    return net.model(*(net.Squeeze(half, ints(2), out=f"{half}_logits") for half in halves))
