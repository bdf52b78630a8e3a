"""Recovered boxes by a plain computation, mAP against pycocotools, and segmentation."""

import json
from pathlib import Path

import numpy as np
import pytest
from nets import Net, ints
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.special import expit, softmax
from task_models import (
    CANDIDATES,
    SIDE,
    SIZES,
    candidates,
    looking_up,
    rounded,
    segmenter,
    write_photos,
    write_scenes,
    yolo,
)
from tools import compare, outputs, quantscope, refusal, run, saved, task_scores

CATEGORIES = [2, 5, 9]


@pytest.fixture(autouse=True)
def photos():
    write_photos()


def overlap(a, b):
    return coco_mask.iou([a["bbox"]], [b["bbox"]], [0])[0][0]


def in_image(number, box, is_cut):
    """From a centre and a size in the letterbox to COCO's corner and size."""
    size = np.array(SIZES[number])
    factor = SIDE / size.max()
    corners = (np.array([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]) - (SIDE - size * factor) // 2) / factor
    corners = corners.clip(0, size) if is_cut else corners
    return [*corners[0].tolist(), *(corners[1] - corners[0]).tolist()]


def detections(boxes, scores, least, is_yolo=True):
    found = []
    for number, (own, rows) in enumerate(zip(boxes, scores, strict=True)):
        kept = []
        for at in np.argsort(-rows.max(-1), kind="stable"):
            one = {"bbox": own[at].tolist(), "score": float(rows[at].max()), "category_id": int(rows[at].argmax())}
            one["bbox"][:2] = (own[at, :2] - own[at, 2:] / 2).tolist()
            rivals = [other for other, _ in kept if is_yolo and other["category_id"] == one["category_id"]]
            if one["score"] > least and all(overlap(one, other) <= 0.7 for other in rivals):
                kept.append((one, in_image(number, own[at], is_yolo)))
        found += [{**one, "bbox": box, "image_id": 100 - number} for one, box in kept]
    return [{**one, "category_id": CATEGORIES[one["category_id"]]} for one in found]


def write_coco(crowds=True):
    """Objects near most of the float model's confident boxes."""
    random = np.random.default_rng(7)
    objects = [one for one in detections(*candidates(), 0.3) if min(one["bbox"][2:]) > 4 and random.random() < 0.8]
    for number, one in enumerate(objects):
        one["bbox"] = (one["bbox"] * random.uniform([1, 1, 0.8, 0.8], [1.01, 1.01, 0.97, 0.97])).tolist()
        one.update(id=number + 1, area=1, iscrowd=int(crowds and number % 9 == 0))
    images = [{"id": 100 - number, "file_name": f"{number}.png"} for number in range(len(SIZES))]
    categories = [{"id": number, "name": f"thing {number}"} for number in CATEGORIES]
    Path("instances.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return objects


def coco_scores(found):
    truth = COCO("instances.json")
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    return {"map": evaluation.stats[0], "map50": evaluation.stats[1]}


def closeness(own, others):
    free, drifts = list(others), []
    for one in own:
        alike = [other for other in free if all(other[key] == one[key] for key in ("image_id", "category_id"))]
        nearest = max(alike, key=lambda other: overlap(one, other), default=None)
        if nearest and overlap(one, nearest) >= 0.5:
            free.remove(nearest)
            drifts.append(abs(one["score"] - nearest["score"]))
    return {
        "agreement": len(drifts) / len(own),
        "false_boxes": len(free) / len(others),
        "confidence_drift": np.mean(drifts),
    }


def test_yolo_with_coco_labels():
    write_coco()
    report = compare(yolo(), yolo(1.0), "images", "--preset=yolo", "--labels=instances.json", "--confidence=0.33")
    near = closeness(detections(*candidates(), 0.33), detections(*candidates(1.0), 0.33))
    assert task_scores(report) == pytest.approx(coco_scores(detections(*candidates(1.0), 0.001)) | near, abs=1e-6)
    before = coco_scores(detections(*candidates(), 0.001))
    assert 0.2 < before["map"] < 0.9 and task_scores(report, "float")["map"] == pytest.approx(before["map"], abs=1e-6)


def test_yolo_labels_beside_the_images_or_in_a_folder():
    Path("labels").mkdir()
    for one in write_coco(crowds=False):
        (left, top, width, height), size = one["bbox"], SIZES[100 - one["image_id"]]
        shares = np.array([left + width / 2, top + height / 2, width, height]) / [*size, *size]
        with Path(f"labels/{100 - one['image_id']}.txt").open("a", newline="\r\n") as lines:
            print(CATEGORIES.index(one["category_id"]), *shares, file=lines)
    expected = coco_scores(detections(*candidates(), 0.001))["map"]
    for given in ("--labels=labels", "--data=labels"):
        report = compare(yolo(), yolo(1.0), "images", "--preset=yolo", given)
        assert task_scores(report, "float")["map"] == pytest.approx(expected, abs=1e-6) and "unused" not in report
    Path("labels/0.txt").write_text("0 120 80 30 30")
    command = ["compare", "float.onnx", "quantized.onnx", "--data=images", "--preset=yolo", "--labels=labels"]
    assert "0.txt: line 1 is not a class and a box" in refusal(*command)


def test_an_objectness_multiplies_the_scores():
    def with_anchors(noise):
        boxes, scores = candidates(noise)
        rows = np.concatenate([boxes, np.full_like(scores[..., :1], 0.5), scores], -1)
        return looking_up(output=np.pad(rows, [(0, 0), (0, 2 * CANDIDATES), (0, 0)]))

    report = compare(with_anchors(0), with_anchors(1.0), "images", "--preset=yolo", "--confidence=0.16")
    expected = closeness(detections(*candidates(), 0.32), detections(*candidates(1.0), 0.32))
    assert task_scores(report)["agreement"] == pytest.approx(expected["agreement"])


@pytest.mark.parametrize("has_softmax", [True, False])
def test_detr(has_softmax):
    def side(noise):
        boxes, scores = candidates(noise)
        logits = np.pad(8 * scores - 4, [(0, 0), (0, 0), (0, int(has_softmax))])
        confidences = softmax(logits, -1)[..., :-1] if has_softmax else expit(logits)
        return looking_up(logits=logits, pred_boxes=boxes / SIDE), (boxes, confidences)

    write_coco()
    (first, own), (second, other) = side(0), side(0.9)
    report = compare(first, second, "images", "--preset=yolo", "--labels=instances.json", "--confidence=0.45")
    expected = closeness(detections(*own, 0.45, False), detections(*other, 0.45, False))
    assert {key: task_scores(report)[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    expected = coco_scores(detections(*own, 0.001, False))
    assert task_scores(report, "float")["map"] == pytest.approx(expected["map"], abs=1e-6)


def with_nms(as_table, factor=1.0):
    """It finds one box for each bright row of an image's first column."""
    net = Net(images=[1, 3, 8, 8])
    boxes = np.array([[0, row, 8, row + 1] for row in range(8)], np.float32)
    scores = net.Mul(net.Reshape(net.Slice("images", ints(0, 0), ints(1, 1), ints(1, 3)), ints(1, 1, 8)), factor)
    picked = net.Gather(net.NonMaxSuppression(boxes[None], scores, ints(8), 0.5, 0.3), np.array(2), axis=1)
    found = net.Gather(boxes, picked, out="boxes"), net.Gather(net.Reshape(scores, ints(8)), picked, out="scores")
    classes = net.Mod(picked, ints(2), out="labels")
    if not as_table:
        return net.model(*found, classes)
    columns = [net.Unsqueeze(column, ints(1)) for column in (found[1], net.Cast(classes, to=1))]
    net.Unsqueeze(net.Concat(found[0], *columns, axis=1), ints(0), out="output0")
    return net.model()


@pytest.mark.parametrize("as_table", [True, False])
def test_a_graph_that_ends_in_nms(as_table):
    data = {"images": np.random.default_rng(0).uniform(0, 1, (12, 3, 8, 8)).astype(np.float32)}
    scores = data["images"][:, 0, :, 0]
    report = compare(with_nms(as_table), with_nms(as_table, 0.5), data)
    expected = (scores > 0.6).sum() / (scores > 0.3).sum()
    assert (report["task"]["kind"], task_scores(report)["agreement"]) == ("detection", pytest.approx(expected))
    report = compare(with_nms(as_table), with_nms(as_table, 0.0), data, "--require=agreement=50%", status=1)
    assert (task_scores(report)["agreement"], report["verdict"]["grade"]) == (0, "broken")


def test_a_letterbox_keeps_the_shape_and_is_grey_around_it():
    Image.new("RGB", (128, 62), (255, 0, 0)).save("wide.png")
    net = Net(images=[1, 3, SIDE, SIDE], pixel_mask=(np.int64, [1, 4, "width"]))
    net.Add("images", net.Cast(net.ReduceSum("pixel_mask", keepdims=0), to=1))
    [fed] = run(net.model(), "wide.png", "--letterbox", "--mean=0", "--std=1", "--all-tensors")
    expected = np.full((SIDE, SIDE), 114 / 255, np.float32)
    expected[16:47] = 1
    np.testing.assert_allclose(fed["images"][0, 0], expected)
    np.testing.assert_array_equal(fed["pixel_mask"], np.ones((1, 4, SIDE)))


def mean_iou(truth, found):
    truth, found = truth[truth != 255], found[truth != 255]
    present = np.union1d(truth, found)
    return np.mean(
        [((truth == one) & (found == one)).sum() / ((truth == one) | (found == one)).sum() for one in present]
    )


def test_segmentation_against_masks_or_the_float_model():
    (pixels, masks), model = write_scenes(), segmenter()
    own, other = (outputs(one, {"x": pixels})[:, 0].argmax(1) for one in (model, rounded(model, 3)))
    agreement = {"agreement": (own == other).mean()}
    np.save("masks.npy", masks)
    for data in (["scenes"], ["scenes/images", "--labels=scenes/masks"], [{"x": pixels}, "--labels=masks.npy"]):
        report = compare(model, rounded(model, 3), *data, "--mean=0.5", "--std=0.5")
        assert task_scores(report) == pytest.approx({"miou": mean_iou(masks, other), **agreement})
    report = compare(model, rounded(model, 3), {"x": pixels})
    assert task_scores(report) == pytest.approx({"miou": mean_iou(own, other), **agreement})


def test_a_map_of_features_is_not_taken_for_classes():
    pixels, _ = write_scenes()
    assert compare(segmenter("y"), rounded(segmenter("y"), 3), {"x": pixels})["task"]["kind"] == "none"
    assert (
        compare(segmenter("y"), segmenter("y"), {"x": pixels}, "--task=segmentation")["task"]["kind"] == "segmentation"
    )


def test_harm_is_the_error_of_the_confident_candidates():
    """The second weight makes boxes that never count, so it does no harm however noisy it is."""
    net, (boxes, scores) = Net(images=[1, 3, SIDE, SIDE]), candidates()
    features = net.Flatten(net.GlobalAveragePool("images"))
    counts = np.repeat(scores[0].max(-1, keepdims=True) > 0.25, 7, 1).T * (np.arange(7) < 4)[:, None]
    parts = [
        net.Mul(
            net.Reshape(net.MatMul(features, size * net.positive(3, 7 * CANDIDATES), out=name), ints(1, 7, -1)), mask
        )
        for name, size, mask in [
            ("near", 1, counts.astype(np.float32)),
            ("far", 50, (counts[0] == 0) * np.float32(np.arange(7) < 4)[:, None]),
        ]
    ]
    net.Add(net.Add(*parts), np.concatenate([boxes, scores], -1)[:1].transpose(0, 2, 1).copy(), out="output0")
    models = saved(net.model(), "a"), saved(rounded(net.model(), 7), "b")
    quantscope("diagnose", *models, "--data=images", "--preset=yolo", "--json=report.json")
    near, far = json.loads(Path("report.json").read_text())["harm"]
    assert (near["tensor"], near["share"], far["task_loss"]) == ("near.1", 1, 0) and far["sqnr_db"] < near["sqnr_db"]
