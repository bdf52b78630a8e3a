"""One more cell for the notebook: onnxruntime and PyTorch bear its results out."""
# ruff: noqa: F821

import onnxruntime

session = onnxruntime.InferenceSession("repaired.onnx")
[feed] = session.get_inputs()
right = [session.run(None, {feed.name: image[None].numpy()})[0].argmax() == label for image, label in test]
assert repaired.report.fix.met and sum(right) / len(right) >= 0.95
assert report.verdict.grade != "sound" and "3.weight" in report.findings[0].evidence

held_images, held_labels = next(iter(DataLoader(test, batch_size=len(test))))
in_pytorch = (module(held_images).argmax(1) == held_labels).double().mean().item()
assert abs(report.task.scores[0].float - in_pytorch) < 1e-9

# Two programs are compared as they are, and a tensor may have a gradient.
assert quantscope.compare(program, program, held_images[:4].requires_grad_()).verdict.grade == "sound"
