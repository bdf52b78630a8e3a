from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from nets import Net, encoder, ints, normal, single
from safetensors.numpy import save_file
from tools import ROOT, compare, quantscope, refusal, run, saved, scores, task_scores

X = normal(12, 2, 3)
COPY = single("Identity", shape=[1, 2, 3])


def write(path, value):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(value, bytes):
        path.write_bytes(value)
    elif path.suffix == ".pb":
        onnx.save_tensor(onnx.numpy_helper.from_array(value), path)
    elif path.suffix == ".npz":
        np.savez_compressed(path, value)
    else:
        np.save(path, value) if path.suffix == ".npy" else value.tofile(path)
    return path


def outputs(model, data, *options):
    return [sample["y"] for sample in run(model, data, *options)]


def assert_samples(found, expected):
    assert [sample.tolist() for sample in found] == [sample.tolist() for sample in expected]


@pytest.mark.parametrize("array", [X, X[:, None], X.astype(">f4"), X.astype(np.float64), np.asfortranarray(X)])
@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_a_stacked_array_in_any_layout(name, array):
    assert_samples(outputs(COPY, write(name, array)), X[:, None])


@pytest.mark.parametrize("suffix", ["npy", "npz", "pb", "raw"])
def test_a_folder_in_natural_order(suffix):
    for index, row in enumerate(X):
        write(f"in/sample_{index}.{suffix}", row)
    write("in/.DS_Store", b"x")
    write("in/output_0.pb", X)
    assert_samples(outputs(COPY, "in"), X[:, None])


def two_inputs(length):
    net = Net(a=[1, length], ab=(np.int64, [1, length]))
    net.Sub("a", net.Cast("ab", to=1), out="y")
    return net.model()


PAIRS = [(normal(1, length), ints(range(length))) for length in (3, 7, 11)]


@pytest.mark.parametrize(
    "names",
    [
        ("a_{}.npy", "ab_{}.npy"),
        ("{}/a.raw", "{}/ab.raw"),
        ("a/{}.npy", "ab/{}.npy"),
        ("set_{}/input_0.pb", "set_{}/input_1.pb"),
        ("input_{}_0.raw", "input_{}_1.raw"),
    ],
)
def test_several_inputs_of_unlike_length(names):
    for index, pair in enumerate(PAIRS):
        for name, array in zip(names, pair, strict=True):
            write("in/" + name.format(index), array)
    model = two_inputs("length")
    assert_samples(outputs(model, "in"), [a - b.astype(np.float32) for a, b in PAIRS])
    assert compare(model, model, "in")["samples"] == 3


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("p{0}.raw q{0}.raw\n", "utf-8"),
        ("#y\r\nab:=q{0}.raw \t a:=./p{0}.raw \r\n\r\n", "utf-8-sig"),
        ("C:\\data\\p{0}.raw /no/such/folder/q{0}.raw\r\n", "utf-16"),
    ],
)
def test_input_lists(line, encoding):
    for index, (a, b) in enumerate(PAIRS):
        write(f"in/p{index}.raw", a)
        write(f"in/q{index}.raw", b)
    listed = write("in/input_list.txt", "".join(line.format(index) for index in (2, 0)).encode(encoding))
    for data in (listed, "in"):
        assert_samples(outputs(two_inputs("length"), data), [a - b.astype(np.float32) for a, b in PAIRS[2::-2]])


def test_files_of_different_samples_are_not_mixed():
    for name, array in [("a_1", PAIRS[0][0]), ("a_2", PAIRS[0][0]), ("ab_1", PAIRS[0][1]), ("ab_3", PAIRS[0][1])]:
        write(f"in/{name}.npy", array)
    assert "goes with it" in refusal("run", saved(two_inputs(3), "model"), "--data", "in", "--out", "out")


def test_a_dynamic_first_axis_is_split_only_if_it_is_a_batch():
    data = {"x": normal(5, 4)}
    batched, mixing = single("Relu", shape=["n", 4]), single("Softmax", shape=["n", 4], axis=0)
    assert compare(batched, batched, data)["samples"] == 5
    assert compare(batched, batched, data, "--whole")["samples"] == 1
    report = compare(mixing, mixing, data)
    assert report["samples"] == 1
    assert "not a batch" in report["data"]
    reducing = single("ReduceMax", ints(0), shape=["n", 4])
    assert compare(reducing, reducing, data)["samples"] == 1


def test_raw_files_ask_for_what_the_model_does_not_settle():
    model, data = saved(single("Identity", shape=["n", "m", 3]), "model"), write("x.raw", X)
    assert "--shape" in refusal("run", model, "--data", data, "--out", "out")
    assert_samples(outputs(model, data, "--shape", "x=-1,2,3"), X[:, None])


def test_raw_doubles_are_not_read_as_twice_as_many_floats():
    model = saved(single("Identity", shape=[12, 2, 3]), "model")
    assert "float64" in refusal("run", model, "--data", write("x.raw", X.astype(np.float64)), "--out", "out")


def test_random_inputs_are_shared_seeded_and_marked():
    model = encoder()
    report = compare(model, model)
    assert report["random_inputs"]
    assert set(scores(report).values()) == {np.inf}
    assert compare(model, encoder(False)) == compare(model, encoder(False))
    assert "RANDOM INPUTS" in quantscope("compare", "float.onnx", "quantized.onnx").stdout


FOUR = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


@pytest.mark.parametrize("form", ["tensor", "dict", "pair", "list", "batches", "strided", "bfloat16"])
def test_tensors_from_torch_save(form):
    assert np.array_equal(np.concatenate(outputs(COPY, ROOT / f"tests/fixtures/torch/data/{form}.pt")), FOUR)


@pytest.mark.parametrize("key", ["x", "pixel_values", "val/images"])
@pytest.mark.parametrize("name", ["data.safetensors", "data.h5", "data.npz"])
def test_named_arrays_and_their_labels(name, key):
    arrays = {key: FOUR.reshape(4, 6), "y": ints(5, 5, 5, 0)}
    if name == "data.h5":
        with h5py.File(name, "w") as file:
            for path, values in arrays.items():
                file.create_dataset(path, data=values, compression="gzip")
    else:
        np.savez(name, **arrays) if name == "data.npz" else save_file(arrays, name)
    model = single("Identity", shape=[1, 6])
    assert task_scores(compare(model, model, name))["top1"] == 0.75


@pytest.mark.parametrize("name", ["data.pt", "data.safetensors", "data.h5"])
def test_a_file_of_arrays_that_is_not_one_is_named(name):
    write(name, b"\x80\x02 no tensors here")
    assert refusal("run", saved(COPY, "model"), "--data", name, "--out=out").startswith(f"error: {name}: ")


def test_an_array_that_feeds_nothing_is_named():
    report = compare(COPY, COPY, {"x": X, "lengths": np.ones(12)})
    assert "lengths" in str(report["unused"])
