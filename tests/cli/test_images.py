"""Images as input data, and their labels."""

from pathlib import Path

import numpy as np
import pytest
from nets import Net, single
from PIL import Image, ImageOps
from tools import DEMO, compare, quantscope, refusal, run, saved, task_scores

PLAIN = ["--mean=0", "--std=1"]


def photo(height, width):
    coarse = np.random.default_rng(0).integers(30, 220, (9, 9, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def fed(shape, path, *options):
    return run(single("Identity", shape=shape), path, *options)[0]["y"]


@pytest.mark.parametrize(("name", "levels"), [("a.png", 1.5), ("a.jpg", 4)])
def test_the_imagenet_preset_is_torchvisions(name, levels):
    photo(300, 405).save(name, quality=95)
    pixels = np.asarray(Image.open(name).resize((345, 256), Image.Resampling.BILINEAR))[16:240, 60:284]
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    found = fed((1, 3, 224, 224), name, "--preset=imagenet")
    assert np.abs(found[0].transpose(1, 2, 0) - expected).max() < levels / 255 / 0.224


def test_stated_preprocessing():
    photo(50, 40).save("a.png")
    pixels = np.asarray(Image.open("a.png").resize((30, 20), Image.Resampling.BICUBIC))[2:18, 3:27, ::-1]
    options = ["--resize=20x30", "--interpolation=bicubic", "--channels=bgr", "--mean=104,117,123", "--std=2"]
    assert np.abs(fed((1, 16, 24, 3), "a.png", *options)[0] - (pixels - [104.0, 117, 123]) / 2).max() <= 0.51
    assert np.array_equal(fed((np.uint8, [3, "h", "w"]), "a.png"), np.asarray(photo(50, 40)).transpose(2, 0, 1))
    grey = fed((1, 1, 50, 40), "a.png", "--pixel-max=255")[0, 0]
    assert np.abs(grey - np.asarray(photo(50, 40).convert("L"))).max() <= 1


@pytest.mark.parametrize("form", ["RGBA", "P", "L", "turned", "16 bits", "progressive", "CMYK"])
def test_images_as_people_save_them(form):
    image, name = photo(24, 16), "A.JPEG" if form in ("turned", "progressive", "CMYK") else "a.png"
    exif = Image.Exif()
    exif[0x112] = 6 if form == "turned" else 1
    stored = Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257) if form == "16 bits" else image
    stored = stored.convert(form) if form.isupper() else stored
    stored.save(name, exif=exif, progressive=form == "progressive", subsampling=0, quality=95)
    expected = image.convert("L") if form == "16 bits" else ImageOps.exif_transpose(Image.open(name))
    found = fed((np.uint8, [1, "h", "w", 3]), name)[0]
    assert np.abs(found.astype(int) - np.asarray(expected.convert("RGB"))).max() <= (0 if name == "a.png" else 3)


@pytest.mark.parametrize(
    ("name", "keep", "options", "cause"),
    [
        ("a.png", 1, [], "State how its images are normalized"),
        ("a.png", 1, [*PLAIN, "--crop=9"], "The crop must have that height and width"),
        ("a.png", 1, [*PLAIN, "--resize=4"], "it is 4x4 when a crop of 8x8 is taken"),
        ("a.png", 1, [*PLAIN, "--resize=100000"], "past the limit"),
        ("a.png", 1, ["--mean=0,0", "--std=1"], "one for each"),
        ("a.png", 1, ["--std=0"], "above 0"),
        ("a.png", 0.6, PLAIN, "cannot be read as JPEG or PNG"),
        ("a.jpg", 0.8, PLAIN, "cut short"),
        ("a.jpg", 0, PLAIN, "cannot be read as JPEG or PNG"),
    ],
)
def test_bad_images_and_preprocessing_are_refused(name, keep, options, cause):
    photo(64, 64).save(name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(len(content) * keep)])
    message = refusal("run", saved(single("Relu", shape=(1, 3, 8, 8)), "model"), "--data", name, "--out=out", *options)
    assert f"{name}: " in message and cause in message


def by_colour(gains=(1, 1, 1), batch=1):
    """Its classes are red, green and blue."""
    net = Net(x=[batch, 3, 4, 4])
    net.MatMul(net.Flatten(net.GlobalAveragePool("x")), np.diag(np.float32(gains)), out="logits")
    return net.model()


# Each with its true class. The last is mislabelled, and the second turns green once red is halved.
COLOURS = [(0, (200, 0, 0)), (0, (200, 150, 0)), (1, (0, 200, 0)), (2, (0, 0, 200)), (2, (0, 90, 10))]


def check_scores(*options, batch=1):
    report = compare(by_colour(batch=batch), by_colour((0.5, 1, 1), batch), "images", *PLAIN, *options)
    assert [task_scores(report, side)["top1"] for side in ("float", "quantized")] == [0.8, 0.6]
    assert [(row["items"], row["float"], row["quantized"]) for row in report["task"]["classes"]] == [
        (2, 1, 0.5),
        (1, 1, 1),
        (2, 0.5, 0.5),
    ]
    return report["task"]


def write_images(folders):
    for index, (label, colour) in enumerate(COLOURS):
        path = Path("images", folders[label], f"img {index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), colour).save(path)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("folders", [["0", "1", "2"], ["ant", "bee", "cat"]])
def test_class_folders(folders, batch):
    write_images(folders)
    Path("images", folders[0], "Thumbs.db").write_bytes(b"junk")
    Path("images", folders[0], "._img 0.png").write_bytes(b"junk")
    worst = check_scores(batch=batch)["changed"][0]
    assert [worst[key] for key in ("name", "label", "float", "quantized")] == [
        f"{folders[0]}/img 1.png",
        *folders[:1],
        *folders[:2],
    ]
    # The folders take turns.
    assert len(compare(by_colour(), by_colour(), "images", *PLAIN, "--samples=3")["task"]["classes"]) == 3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("classes.txt", "Red\r\ngreen\r\nblue\r\n\r\n"),
        ("synsets.txt", "n01 red, scarlet\nn02 green\nn03 blue\n"),
        ("config.json", '{"id2label": {"2": "blue", "0": "red", "1": "green"}}'),
        ("class_index.json", '{"0": ["n01", "red"], "1": ["n02", "green"], "2": ["n03", "blue"]}'),
    ],
)
def test_a_list_of_classes_gives_their_order(name, content):
    write_images(["red", "green", "blue"])
    Path("images", name).write_text(content)
    assert [row["name"].lower() for row in check_scores()["classes"]] == ["red", "green", "blue"]


def test_folders_that_are_not_the_classes_give_agreement_and_the_reason():
    write_images(["day", "night", "night"])
    report = compare(by_colour(), by_colour((0.5, 1, 1)), "images", *PLAIN)
    assert task_scores(report) == {"agreement": 0.8}
    assert "2 different labels" in report["task"]["labels"]


def lines(form):
    return "".join(form.format(index=index, label=label) for index, (label, _) in reversed(list(enumerate(COLOURS))))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "file,label\n" + lines("img {index}.png,{label}\n") + "elsewhere.png,1\n"),
        ("a.csv", lines("{label},img {index}\r")),
        ("a.csv", "\ufeffExport;;\n\nNo.;Class;Path\n" + lines("{index};{label},0;C:\\set\\IMG {index}.PNG\r\n")),
        ("a.tsv", "id\tanimal\n" + lines('"img {index}.png"\t {label} \n')),
        ("a.jsonl", lines('{{"file_name": "img {index}.png", "label": {label}}}\n')),
    ],
)
def test_labels_in_a_table(name, content):
    write_images([".", ".", "."])
    Path(name).write_text(content)
    assert check_scores("--labels", name)["labels"] == f"Labels from {name}, as class numbers from 0."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines("img {index}.png,{label}\n").replace("img 3", "other"), "no label for images/img 3.png"),
        (lines("img {index}.png,{label}\n") + "img 0.png,1\n", "lines 5 and 6 give images/img 0.png different labels"),
        (lines("img {index}.png,{label}\n").replace(",2", ",3"), 'such as "3", but the model has classes 0 to 2'),
        (lines("img {index}.png,{label},7\n"), "not clear which cell"),
        (lines("{label}\n"), "no column of it names a file"),
    ],
)
def test_unclear_labels_are_refused(content, cause):
    write_images([".", ".", "."])
    Path("a.csv").write_text(content)
    model = saved(by_colour(), "model")
    message = refusal("compare", model, model, "--data=images", *PLAIN, "--labels=a.csv")
    assert "a.csv: " in message and cause in message


def test_arrays_in_a_folder_come_before_its_previews_and_notes():
    write_images([".", ".", "."])
    np.save("images/input.npy", np.ones((2, 3, 4, 4), np.float32))
    Path("images/notes.csv").write_text("text\nhello\n")
    report = compare(by_colour(), by_colour(), "images")
    assert report["samples"] == 2 and ".png" in str(report["unused"]) and "notes.csv" in str(report["unused"])


def test_every_format_in_a_folder_is_read():
    Path("images").mkdir()
    for suffix in ("png", "webp", "bmp", "tif", "tiff"):
        photo(6, 4).save(f"images/a.{suffix}", lossless=True)
    found = [sample["y"][0] for sample in run(single("Identity", shape=(np.uint8, [1, 6, 4, 3])), "images")]
    assert len(found) == 5 and all(np.array_equal(pixels, photo(6, 4)) for pixels in found)


def flat_folder(*names):
    Path("images").mkdir()
    for name, colour in zip(names, ["red", "lime", "blue"], strict=True):
        Image.new("RGB", (4, 4), colour).save(f"images/{name}")


def test_a_corrupt_image_is_skipped_and_the_others_keep_their_labels():
    flat_folder("1.png", "2.png", "3.png")
    Path("images/2.png").write_bytes(Path("images/2.png").read_bytes()[:45])
    np.save("classes.npy", [0, 1, 2])
    report = compare(by_colour(), by_colour(), "images", *PLAIN, "--labels=classes.npy")
    assert report["samples"] == 2 and task_scores(report)["top1"] == 1 and "2.png" in str(report["unused"])


def test_an_array_of_labels_follows_the_natural_order():
    flat_folder("9.png", "10.png", "11.png")
    np.save("labels.npy", [0, 1, 2])
    assert task_scores(compare(by_colour(), by_colour(), "images", *PLAIN, "--labels=labels.npy"))["top1"] == 1


def test_a_name_matches_its_row_in_either_unicode_form():
    flat_folder("cafe\u0301.png", "b.png", "c.png")
    Path("table.csv").write_text("file,label\ncaf\u00e9.png,0\nb.png,1\nc.png,2\n")
    assert task_scores(compare(by_colour(), by_colour(), "images", *PLAIN, "--labels=table.csv"))["top1"] == 1


def test_an_array_beside_images_is_used_or_named():
    flat_folder("a.png", "b.png", "c.png")
    np.save("images/mean.npy", np.float32([0.5, 0.5, 0.5]))
    np.save("more.npy", np.ones((2, 3, 4, 4), np.float32))
    report = compare(by_colour(), by_colour(), "images", *PLAIN)
    assert report["samples"] == 3 and "mean.npy" in str(report["unused"])
    printed = quantscope("compare", "float.onnx", "float.onnx", "--data=images", "--data=more.npy", *PLAIN).stdout
    assert "on 2 samples" in printed and "Not used: a.png, b.png, c.png: the samples are arrays" in printed


def test_class_folders_in_another_order_than_the_models_get_a_hint_and_do_not_set_the_grade():
    words, data = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"], np.load(DEMO[2])
    for index, (image, label) in enumerate(zip(data["image"], data["labels"], strict=True)):
        Path(f"digits/{words[label]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(image[0] * 255 + 0.5)).save(f"digits/{words[label]}/{index}.png")
    command = ["compare", *DEMO[:2], "--data=digits", "--mean", "[0]", "--std", "(1)"]
    printed = quantscope(*command).stdout
    assert "Add a list of the class names" in printed and "The answer differs" in printed.splitlines()[0]
    Path("classes.txt").write_text("\n".join(words))
    printed = quantscope(*command, "--classes=classes.txt").stdout
    assert "Add a list" not in printed and "from 96.88%" in printed.splitlines()[0]
