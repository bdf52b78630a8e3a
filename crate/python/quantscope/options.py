"""Keyword arguments. Most are the command's flags, with `_` for `-`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from .custom import Comparator, Metric, MetricFunction
from .progress import Progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

Path: TypeAlias = str | os.PathLike[str]
Several: TypeAlias = str | Sequence[str]

Model: TypeAlias = Any
"""A path, bytes, an `onnx.ModelProto`, a `torch.export` or `torch.onnx` program, or a `Result`."""

Data: TypeAlias = Any
"""A path, an array or a tensor, a tuple or a dict of those, or an iterable or a calibration reader of batches."""


class Options(TypedDict, total=False):
    labels: Path | Iterable[Any] | None
    classes: Path | Sequence[str] | None
    task: str | None
    judge: Several | None
    confidence: float | None
    metric: Metric | MetricFunction | None
    comparators: Mapping[str, Comparator] | None

    samples: int | None
    whole: bool
    shape: Sequence[int] | Mapping[str, Sequence[int]] | None
    dtype: str | Mapping[str, str] | None

    preset: str | None
    resize: int | Sequence[int] | None
    crop: int | Sequence[int] | None
    letterbox: bool
    interpolation: str | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    pixel_max: float | None
    channels: str | None
    layout: str | None

    tokenizer: Path | None
    text_column: Several | None
    label_column: str | None
    length: int | None
    overlap: int | None

    preprocessor: Path | None
    decoder: Model | Sequence[Model] | None
    encoder: Model | None

    threads: int | None
    executor: "Executor | Any | None"
    progress: bool | Callable[[Progress], object]


class PairOptions(Options, total=False):
    encodings: Path | None
    arithmetic: str | None
    signature: str | None


class CompareOptions(PairOptions, total=False):
    dump: Path | Sequence[Path] | Mapping[str, Any] | None


class DiagnoseOptions(CompareOptions, total=False):
    harm_samples: int | None
    reproducer: Path | None
    finding: int | None


class TestOptions(TypedDict, total=False):
    test_data: Data
    test_labels: Path | Iterable[Any] | None


class FixOptions(PairOptions, TestOptions, total=False):
    target_sqnr: float | None
    target: float | str | Mapping[str, float] | None
    max_size: float | None
    backend: str | None
    without: Several | None
    keep: float | None
    tool: str | None


class QuantizeOptions(Options, TestOptions, total=False):
    recipe: Path | Mapping[str, Any] | None
    scheme: str | None
    per_tensor: bool
    block_size: int | None
    zero_points: bool
    matmul_nbits: bool
    narrow_range: bool
    rounding: str | None
    max_size: float | None
    placement: str | None
    fuse: str | None
    calibration: str | None
    percentile: float | None
    calibration_samples: int | None
    split: str | None
    float_embeddings: bool
    quantize_all: bool
    headroom: bool
    mask_size: float | None
    equalize: bool
    correct_bias: bool
    int8_to_uint8: bool
    override: Mapping[str, str] | None
    exclude: Several | None
    pin_dim: Mapping[str, int] | None
    pin_input: Mapping[str, float | Sequence[float]] | None


class TuneOptions(QuantizeOptions, total=False):
    epochs: int | None
    learning_rate: float | None
    batch_size: int | None
    accumulation: int | None
    weight_decay: float | None
    warmup_steps: int | None
    decay_power: float | None
    max_grad_norm: float | None
    train: Several | None
    freeze: Several | None
    fixed_scales: bool
    learn_from: str | None
    no_shuffle: bool
    seed: int | None
    checkpoint: Path | None
    resume: Path | None
    plot: Path | None


class ViewOptions(TypedDict, total=False):
    metric: str | None
    comparison: str | None
    threshold: float | bool | None
    palette: str | None
    top: int | None
    verbose: bool


def check_names(function: str, options: Mapping[str, object], known: Any) -> None:
    for name in options.keys() - known.__optional_keys__:
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def _words(value: object, separator: str) -> Iterator[str]:
    """One for each time that a flag is given."""
    if isinstance(value, os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, Mapping):
        yield from (f"{key}={word}" for key, inner in value.items() for word in _words(inner, separator))
    elif isinstance(value, str) or not isinstance(value, Iterable):
        yield str(value)
    elif (items := list(value)) and all(isinstance(item, Real) for item in items):
        yield separator.join(map(str, items))
    else:
        yield from (word for item in items for word in _words(item, separator))


def as_flags(options: Mapping[str, object]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = "--for" if name == "tool" else "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            plain = value.tolist() if hasattr(value, "tolist") else value
            flags += [f"{flag}={word}" for word in _words(plain, "x" if name in ("resize", "crop") else ",")]
    return flags
