"""The five operations."""

from collections.abc import Mapping
from typing import Any, Unpack

from . import _native
from .custom import Watcher
from .errors import Error, OutOfMemoryError
from .options import (
    CompareOptions,
    Data,
    DiagnoseOptions,
    FixOptions,
    Model,
    QuantizeOptions,
    TuneOptions,
    check_names,
)
from .progress import is_watched, supervise
from .report import Report, Result
from .request import Request


def _run(
    command: str, models: tuple[Model, Model], data: Data, given: Mapping[str, Any], known: type
) -> tuple[Report, _native.Made | None]:
    check_names(command, given, known)
    options = dict(given)
    comparators, executor = options.pop("comparators", None), options.pop("executor", None)
    progress = options.pop("progress", is_watched())
    request = Request(command, models, data, options)
    call = _native.Call(request.arguments, request.files, request.scorers)
    watcher, cluster = Watcher(comparators) if comparators else None, None
    if executor is not None:
        from .executor import Cluster

        cluster = Cluster(executor, request, call, comparators, watcher)
    try:
        native, made = supervise(call, lambda: call.run(watcher, cluster), progress)
    except OutOfMemoryError as error:
        if compared := call.compared():
            error.report = Report(compared, watcher.means() if watcher else {})
        raise
    finally:
        if cluster:
            cluster.close()
    report = Report(native, watcher.means() if watcher else {})
    try:
        native.check()
    except Error as error:
        error.report = report
        raise
    return report, made


def _result(report: Report, made: _native.Made | None) -> Result:
    assert made is not None
    return Result(report, made)


def compare(
    float_model: Model, quantized_model: Model = None, data: Data = None, **options: Unpack[CompareOptions]
) -> Report:
    """Compares a float model with its quantized version, layer by layer. With no data, the inputs are random."""
    return _run("compare", (float_model, quantized_model), data, options, CompareOptions)[0]


def diagnose(
    float_model: Model, quantized_model: Model = None, data: Data = None, **options: Unpack[DiagnoseOptions]
) -> Report:
    """Compares, ranks every quantizer by its harm, and names the faults."""
    return _run("diagnose", (float_model, quantized_model), data, options, DiagnoseOptions)[0]


def quantize(
    float_model: Model, data: Data = None, *, quantized_model: Model = None, **options: Unpack[QuantizeOptions]
) -> Result:
    """Quantizes a float model, and scores it on held-out samples. A recipe from `fix` needs the model that it edits."""
    return _result(*_run("quantize", (float_model, quantized_model), data, options, QuantizeOptions))


def fix(float_model: Model, quantized_model: Model = None, data: Data = None, **options: Unpack[FixOptions]) -> Result:
    """Repairs a quantized model: to a target, or as far as it goes at no more cost. See `report.fix.met`."""
    return _result(*_run("fix", (float_model, quantized_model), data, options, FixOptions))


def tune(
    float_model: Model, quantized_model: Model = None, data: Data = None, **options: Unpack[TuneOptions]
) -> Result:
    """Trains the quantized model. With none, it trains the float one, with the quantizers of `scheme` or without."""
    return _result(*_run("tune", (float_model, quantized_model), data, options, TuneOptions))
