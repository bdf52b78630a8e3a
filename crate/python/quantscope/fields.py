"""The fields of a report, as `docs/report.md` describes them. A test holds them to the engine's own types."""

from __future__ import annotations

from typing import Any

from .record import Record


class Verdict(Record):
    grade: str
    summary: str


class BadSample(Record):
    sample: int
    name: str
    tensor: str


class Unused(Record):
    file: str
    reason: str


class Metrics(Record):
    cosine: float
    sqnr_db: float
    mse: float
    mpeir: float
    tae: float
    agreement: float | None
    unmasked: Metrics | None
    matched: Metrics | None
    non_finite: int
    non_finite_reference: int
    unscored_samples: int
    resized_samples: int
    custom: dict[str, float]


class Part(Record):
    tensor: str
    total: Metrics


class Output(Record):
    tensor: str
    total: Metrics
    device: Metrics | None
    centred_sqnr_db: float | None
    ignored: bool
    worst_sqnr_db: float
    device_worst_sqnr_db: float | None
    worst_tensor: str
    parts: list[Part]
    stand_ins: list[Output]


class Fused(Record):
    tensor: str
    op: str


class QuantizerInfo(Record):
    dtype: str
    granularity: str
    scale: float | None
    zero_point: int | None
    range: list[float] | None


class WorstSample(Record):
    sample: int
    sqnr_db: float


class WorstSamples(Record):
    total: list[WorstSample]
    own: list[WorstSample]
    device: list[WorstSample]
    device_own: list[WorstSample]


class Layer(Record):
    tensor: str
    name: str
    node: str
    op: str
    fused: list[Fused]
    attributes: str
    dtype: str
    shape: list[int]
    quantized_tensor: str
    quantizers: list[QuantizerInfo]
    rescaled: bool
    total: Metrics
    own: Metrics
    harm_sqnr_db: float | None
    harm_share: float | None
    sample_mse: list[float]
    sample_tae: list[float]
    worst_samples: WorstSamples
    device: Metrics | None
    device_own: Metrics | None
    device_steps: float | None
    backend_fault: bool
    backend_suspects: list[str]
    backend: str | None
    device_time: float | None


class Weight(Record):
    tensor: str
    layer: str
    shape: list[int]
    quantizer: QuantizerInfo | None
    adjusted: bool
    total: Metrics


class Unmatched(Record):
    tensor: str
    reason: str


class GraphNode(Record):
    tensor: str
    name: str
    op: str
    module: str
    inputs: list[int]


class TaskScore(Record):
    metric: str
    name: str | None
    quantized: float
    device: float | None
    relative: bool
    interval: list[float] | None
    change_interval: list[float] | None
    device_change_interval: list[float] | None
    float: float


class ClassScore(Record):
    class_: int
    name: str
    items: int
    quantized: float
    device: float | None
    float: float


class Changed(Record):
    name: str
    sample: int
    row: int
    sqnr_db: float
    label: str
    quantized: str
    device: str | None
    float: str


class HalfScore(Record):
    wer: float
    kl: float


class Halves(Record):
    encoder: HalfScore
    decoder: HalfScore
    worse: str | None


class Task(Record):
    kind: str
    outputs: list[str]
    items: int
    labels: str
    scores: list[TaskScore]
    coverage: list[int] | None
    classes: list[ClassScore]
    changed: list[Changed]
    halves: Halves | None


class Device(Record):
    dump: str
    own_inputs: bool
    notes: list[str]
    unread: list[Unmatched]
    lacks: list[str]


class Change(Record):
    what: str
    names: list[str]


class Cost(Record):
    weight_bytes: int
    eight_bit_share: float
    conversions: int


class Tuning(Record):
    epochs: int
    learning_rate: float
    batch_size: int
    accumulation: int
    weight_decay: float
    warmup_steps: int | None
    decay_power: float
    max_grad_norm: float
    train: list[str]
    freeze: list[str]
    fixed_scales: bool
    learn_from: str
    no_shuffle: bool
    seed: int


class Epoch(Record):
    steps: int
    loss: float
    accuracy: float | None


class Training(Record):
    tuning: Tuning
    samples: int
    held_out_samples: int
    parameters: int
    losses: list[float]
    epochs: list[Epoch]
    best_epoch: int
    diverged_at: int | None


class Quantization(Record):
    recipe: dict[str, Any]
    placement: str | None
    calibration_samples: int
    calibration_data: str
    held_out: bool
    seen_samples: int
    calibration_classes: int | None
    fingerprints: list[int]
    prepared_sqnr_db: float
    changes: list[Change]
    bytes: int
    cost: Cost | None
    training: Training | None


class TaskGain(Record):
    kind: str
    before: float
    after: float


class Gain(Record):
    before_db: float
    after_db: float
    with_others_db: float | None
    task_loss: TaskGain | None


class Finding(Record):
    cause: str
    mechanism: str | None
    difference: str | None
    tensor: str
    layer: str
    span: list[str]
    message: str
    evidence: str
    repair: str
    gain: Gain | None
    sqnr_db: float
    also: list[str]
    quantizers: list[int]
    share: float | None


class Harm(Record):
    tensor: str
    quantizer: int
    kind: str
    layer: str
    stored_as: QuantizerInfo | None
    sqnr_db: float
    worst_sqnr_db: float
    task_loss: float | None
    exact: bool
    repeats: bool
    share: float


class TaskLosses(Record):
    kind: str
    weights: float
    activations: float


class HarmSummary(Record):
    samples: int
    weights_sqnr_db: float
    activations_sqnr_db: float
    task_loss: TaskLosses | None
    half_from_layers: int
    spread: bool
    unranked: list[Unmatched]


class Risk(Record):
    mechanism: str
    hardware: str
    tensor: str
    also: list[str]
    message: str
    repair: str
    sqnr_db: float
    otherwise_sqnr_db: float


class Quality(Record):
    sqnr_db: float
    score: float | None


class FixStep(Record):
    what: str
    quality: Quality
    cost: Cost


class Fix(Record):
    tool: str
    metric: str | None
    target: float | None
    met: bool
    breaks_a_limit: bool
    unconfirmed: bool
    remedy: str
    search_samples: int
    held_out_samples: int
    repeated_samples: int
    first_miss: Quality | None
    before: Quality
    after: Quality
    saturated: Quality | None
    interval: list[float] | None
    bytes: list[int] | None
    script: str | None
    steps: list[FixStep]
    promoted: list[str]
    notes: list[str]


class ReportFields(Record):
    format: int
    float_model: str
    quantized_model: str
    verdict: Verdict | None
    samples: int
    bad_samples: list[BadSample]
    random_inputs: bool
    data: str
    arithmetic: str | None
    signature: str | None
    unused: list[Unused]
    problems: list[str]
    outputs: list[Output]
    layers: list[Layer]
    weights: list[Weight]
    unmatched: list[Unmatched]
    unmatched_quantized: list[Unmatched]
    graph: list[GraphNode]
    task: Task | None
    weights_unseen: bool
    device: Device | None
    quantization: Quantization | None
    findings: list[Finding] | None
    harm: list[Harm] | None
    harm_summary: HarmSummary | None
    risks: list[Risk]
    cost: Cost | None
    fix: Fix | None
