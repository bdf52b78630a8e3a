import json

import numpy as np
import onnx
from onnxruntime import quantization as q


def apply(path: str, float_model: str, output: str, reader: q.CalibrationDataReader | None) -> None:
    """A dynamic model needs no `reader`."""
    with open(path, encoding="utf-8") as file:
        fix = json.load(file)
    settings = fix.pop("settings") | {"nodes_to_exclude": fix.pop("nodes_to_exclude"), "extra_options": fix}
    for entry in [settings, *(own for [own] in fix["TensorQuantOverrides"].values())]:
        entry.update({key: q.QuantType[entry[key]] for key in entry if key.endswith("_type")})
        entry.update({key: np.float32(entry[key]) for key in entry if key in ("rmin", "rmax")})
    if "quant_format" in settings:
        settings["quant_format"] = q.QuantFormat[settings["quant_format"]]
        q.quantize_static(float_model, output, reader, **settings)
    else:
        q.quantize_dynamic(float_model, output, **settings)
    if fix.get("int8_to_uint8"):
        model, kept = onnx.load(output), {tensor.name for tensor in onnx.load(float_model).graph.initializer}
        for tensor in model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.INT8 and tensor.name not in kept:
                codes = np.array(onnx.numpy_helper.to_array(tensor).astype(np.int16) + 128, np.uint8)
                tensor.CopyFrom(onnx.numpy_helper.from_array(codes, tensor.name))
        del model.graph.value_info[:]
        onnx.save(model, output)
