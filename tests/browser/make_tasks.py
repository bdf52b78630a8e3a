"""Writes a folder for each task, with all that a user would drop: `make_tasks.py OUT`."""

import contextlib
import sys
from pathlib import Path

import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
import task_models as models


def pair(model, levels, name="model"):
    onnx.save(model, f"{name}.onnx")
    onnx.save(models.rounded(model, levels), f"{name}_int8.onnx")


def language():
    pair(models.language_model(), 3)
    models.write_tokenizer()
    Path("book.txt").write_text(models.sentences(150)[0])


def detection():
    onnx.save(models.yolo(), "model.onnx")
    onnx.save(models.yolo(1.0), "model_other.onnx")
    models.write_photos()


def segmentation():
    pair(models.segmenter(), 3)
    models.write_scenes()


def speech():
    pair(models.listener(16, "last_hidden_state"), 2, "encoder")
    pair(models.speech_decoder(), 60, "decoder")
    models.write_tokenizer(models.WHISPER_MARKS)
    models.write_clips(12)


for write in (language, detection, segmentation, speech):
    folder = Path(sys.argv[1], write.__name__)
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):
        write()
