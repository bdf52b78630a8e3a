"""Small language models, detectors, segmenters and speech models, with data in the forms that users have."""

import json
from pathlib import Path

import numpy as np
import onnx
import soundfile
from nets import Net, ints
from onnx import TensorProto, helper
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

CONTRIB = {"domain": "com.microsoft"}
WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "tree", "and", "slept", "<b>", "."]
WHISPER_MARKS = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe", "notimestamps"]


def write_tokenizer(marks=()):
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "."))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([f"<|{mark}|>" for mark in marks])
    tokenizer.save("tokenizer.json")


def sentences(*lengths):
    random = np.random.default_rng(5)
    return [" ".join(random.choice(WORDS, length)) for length in lengths]


def declared(model, **shapes):
    for output in model.graph.output:
        if output.name in shapes:
            output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, shapes[output.name]))
    return model


def language_model(offset=0.0):
    """One block as onnxruntime-genai writes it, with the size of a cache's head left open."""
    tokens, cache = (np.int64, ["batch", "length"]), ["batch", 1, "past_length", "size"]
    past, present = ([f"{when}.0.{part}" for part in ("key", "value")] for when in ("past_key_values", "present"))
    net = Net(input_ids=tokens, attention_mask=tokens, position_ids=tokens, **dict.fromkeys(past, cache))
    embedded = net.Gather(net.weight(len(WORDS), 32, size=1), "input_ids")
    total = net.Cast(net.ReduceSum("attention_mask", keepdims=0), to=TensorProto.INT32)
    angles = np.outer(np.arange(200), 0.5 ** np.arange(8)).astype(np.float32)
    packed = net.MatMul(net.SimplifiedLayerNormalization(embedded, net.positive(32)), net.weight(32, 64), out="qkv")
    inputs = [packed, "", "", *past, net.Sub(total, np.ones(1, np.int32)), total, np.cos(angles), np.sin(angles)]
    heads = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, **CONTRIB}
    mixed, *_ = net.GroupQueryAttention(*inputs, "position_ids", out=["attention", *present], **heads)
    projected = net.MatMul(mixed, net.weight(32, 32), out="projected")
    hidden = net.SkipSimplifiedLayerNormalization(projected, embedded, net.positive(32), **CONTRIB)
    scores = net.MatMul(hidden, 2 * net.weight(32, len(WORDS)), out="scores")
    net.Add(scores, np.full(len(WORDS), offset, np.float32), out="logits")
    return declared(net.model("logits", *present), logits=["batch", "length", len(WORDS)])


def language_feed(ids):
    ids, empty = np.array([ids]), np.zeros((1, 1, 0, 16), np.float32)
    positions = {"attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    return {"input_ids": ids, **positions, "past_key_values.0.key": empty, "past_key_values.0.value": empty}


def rounded(model, levels, only=None):
    """With each matrix that a product reads on a grid of so many levels each way, behind a DequantizeLinear."""
    model = onnx.load_from_string(model.SerializeToString())
    weights = {node.input[1] for node in model.graph.node if node.op_type == "MatMul"}
    for tensor in [one for one in model.graph.initializer if one.name in weights and only in (None, one.name)]:
        values, name = onnx.numpy_helper.to_array(tensor), tensor.name
        scale = np.float32(np.abs(values).max() / levels)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.rint(values / scale).astype(np.int8), f"{name}_codes"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(scale), f"{name}_scale"))
        model.graph.node.insert(0, helper.make_node("DequantizeLinear", [f"{name}_codes", f"{name}_scale"], [name]))
    return model


SIDE, CANDIDATES, CLASSES = 64, 8 * 8 + 4 * 4 + 2 * 2, 3
SIZES = [(128, 96), (64, 128), (64, 64), (256, 128), (96, 128), (128, 128)]


def write_photos():
    """Each one's grey level is its number."""
    Path("images").mkdir()
    for number, size in enumerate(SIZES):
        Image.new("RGB", size, (number,) * 3).save(f"images/{number}.png")


def looking_up(**tables):
    """A detector that gives the row of each table that the image's middle pixel names."""
    net = Net(images=[1, 3, SIDE, SIDE])
    middle = net.Slice("images", ints(0, 32, 32), ints(1, 33, 33), ints(1, 2, 3))
    number = net.Cast(net.Round(net.Mul(net.Reshape(middle, ints(1)), 255.0)), to=TensorProto.INT64)
    for name, table in tables.items():
        net.Gather(table, number, out=name)
    return net.model(*tables)


def candidates(noise=0.0):
    """For each image: centres and sizes in pixels of the input, and the classes' scores. Boxes come in threes."""
    random, jitter = np.random.default_rng(1), np.random.default_rng(2)
    boxes = random.uniform([20, 20, 6, 6], [44, 44, 20, 20], (len(SIZES), CANDIDATES // 3, 4)).repeat(3, 1)
    boxes += random.normal(0, 0.6, boxes.shape) + noise * jitter.normal(0, 1, boxes.shape)
    scores = random.uniform(0, 1, (len(SIZES), CANDIDATES, CLASSES)) ** 24
    scores = np.clip(scores + noise * jitter.normal(0, 0.05, scores.shape), 0, 1)
    # Quantized scores are often equal.
    return boxes.astype(np.float32), (np.round(scores * 20) / 20 if noise else scores).astype(np.float32)


def yolo(noise=0.0):
    return looking_up(output0=np.concatenate(candidates(noise), -1).transpose(0, 2, 1).copy())


def segmenter(name="logits"):
    net = Net(x=[1, 3, 16, 16])
    net.Transpose(net.MatMul(net.Transpose("x", perm=[0, 2, 3, 1]), net.weight(3, 4)), perm=[0, 3, 1, 2], out=name)
    return net.model()


def write_scenes():
    """Returns the pixels as the model takes them, and the masks."""
    random = np.random.default_rng(3)
    pixels = random.integers(0, 256, (5, 4, 4, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    masks = (pixels[..., 0] // 64).astype(np.uint8)
    masks[:, 0] = 255
    for folder in ("scenes/images", "scenes/masks"):
        Path(folder).mkdir(parents=True)
    for number, (image, mask) in enumerate(zip(pixels, masks, strict=True)):
        Image.fromarray(image).save(f"scenes/images/{number}.png")
        indexed = Image.fromarray(mask)
        indexed.putpalette(random.integers(0, 256, 768).tolist())
        indexed.save(f"scenes/masks/{number}.png")
    return ((pixels.transpose(0, 3, 1, 2) / 255 - 0.5) / 0.5).astype(np.float32), masks


LETTERS = ["<pad>", "|", "A", "B", "C", "'"]


def write_clips(count=5):
    """Returns their samples, at 16 kHz."""
    Path("clips").mkdir()
    clips = np.random.default_rng(4).integers(-9000, 9000, (count, 1600), np.int16)
    for number, clip in enumerate(clips):
        soundfile.write(f"clips/{number}.{'flac' if number % 2 else 'wav'}", clip, 16000)
    Path("vocab.json").write_text(json.dumps({letter: number for number, letter in enumerate(LETTERS)}))
    return (clips / 32768).astype(np.float32)


def listener(width=None, name="logits"):
    """By default a CTC model."""
    net = Net(input_values=[1, "samples"])
    net.MatMul(net.Reshape("input_values", ints(1, -1, 32)), 12 * net.weight(32, width or len(LETTERS)), out=name)
    return net.model()


def speech_decoder():
    """Each token follows from the one before it, and from one frame of the encoder's output."""
    count = len(WORDS) + len(WHISPER_MARKS)
    net = Net(input_ids=(np.int64, [1, "length"]), encoder_hidden_states=[1, "frames", 16])
    length = net.Shape("input_ids", start=1)
    frames = net.Slice(net.MatMul("encoder_hidden_states", net.weight(16, 16)), ints(0), length, ints(1))
    hidden = net.Add(net.Gather(net.weight(count, 16, size=1), "input_ids"), frames)
    ending = np.zeros((1, 50, count), np.float32)
    ending[:, :, len(WORDS)] = np.where(np.arange(50) < 11, -50, 50)
    net.Add(net.MatMul(hidden, net.weight(16, count)), net.Slice(ending, ints(0), length, ints(1)), out="logits")
    return net.model()
