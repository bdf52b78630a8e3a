"""Models in memory, as the bytes of their files. PyTorch and ONNX are used only if the caller has imported them."""

import contextlib
import io
import os
import sys
import zipfile
from typing import Any

from .errors import InvalidInputError, TooLargeError, UnsupportedError
from .options import Model
from .report import Result

MAX_PROTOBUF_BYTES = (1 << 31) - 1


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_program(model: Model) -> bool:
    return _is_instance(model, "torch.export", "ExportedProgram")


def goes_with_a_program(model: Model) -> bool:
    """Whether the other model of a pair is PyTorch's or TFLite's, so that a program is better left as it is."""
    if isinstance(model, str | os.PathLike):
        return zipfile.is_zipfile(model) or os.fsdecode(model).endswith((".tflite", ".circle"))
    return model is None or is_program(model) or (isinstance(model, bytes) and zipfile.is_zipfile(io.BytesIO(model)))


def as_onnx(program: Any, name: str) -> Any:
    torch = sys.modules["torch"]
    try:
        return torch.onnx.export(program, dynamo=True, verbose=False)
    except ImportError as error:
        raise UnsupportedError(f"{name}: PyTorch needs the packages onnx and onnxscript to export it.") from error
    except torch.onnx.OnnxExporterError as error:
        raise UnsupportedError(f"{name}: it is needed in ONNX, and PyTorch cannot export it to that.") from error


def _serialized(proto: Any, name: str) -> bytes:
    # Which error a message past the limit gives depends on protobuf's version.
    with contextlib.suppress(ValueError, sys.modules["google.protobuf.message"].EncodeError):
        if len(content := proto.SerializeToString()) <= MAX_PROTOBUF_BYTES:
            return bytes(content)
    raise TooLargeError(f"{name}: it is past 2 GiB. Save it with external data, and give its path.")


def content_of(model: Model, name: str) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, Result):
        return model.model
    if _is_instance(model, "onnx", "ModelProto"):
        return _serialized(model, name)
    if _is_instance(model, "torch.onnx", "ONNXProgram"):
        return _serialized(model.model_proto, name)
    if is_program(model):
        file = io.BytesIO()
        sys.modules["torch.export"].save(model, file)
        return file.getvalue()
    if _is_instance(model, "torch.nn", "Module"):
        raise InvalidInputError(f"{name}: it is a module. Give torch.export.export(module.eval(), example_inputs).")
    raise InvalidInputError(
        f"{name}: it is a {type(model).__name__}. Give a path, bytes, an onnx.ModelProto or a torch.export program."
    )
