"""Writes the faulty dump of the device-mismatch case in other forms, into a folder."""

import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASE, OUT = FIXTURES / "faults/device-mismatch", Path(sys.argv[1])
results = sorted((CASE / "dump_faulty").iterdir())
data = dict(np.load(CASE / "data.npz"))


def channels_first(path):
    return np.fromfile(path, np.float32).reshape(1, 8, 8, -1).transpose(0, 3, 1, 2)


for index, result in enumerate(results):
    shutil.copytree(result, OUT / f"runs/run_{index}")
    (OUT / "arrays").mkdir(exist_ok=True)
    np.savez(OUT / f"arrays/{index}.npz", **{path.stem: channels_first(path) for path in result.iterdir()})
shutil.copytree(results[0], OUT / "phone")
for name in ("dump_clean", "dump_faulty"):
    shutil.copytree(CASE / name, OUT / "both" / name)
np.savez(OUT / "first.npz", **{name: values[:1] for name, values in data.items()})
np.savez(OUT / "reversed.npz", **{name: values[::-1] for name, values in data.items()})

with zipfile.ZipFile(OUT / "pulled.zip", "w", zipfile.ZIP_DEFLATED) as archive:
    for path in (FIXTURES / "executorch/conv_qnn_8a8w").iterdir():
        archive.write(path, f"pulled/{path.name}")

digits = np.load(Path(__file__).parents[2] / "www/demo/digits.npz")
np.savez(OUT / "noise.npz", image=np.random.default_rng(0).random((4, *digits["image"].shape[1:]), np.float32))
