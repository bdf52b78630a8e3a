"""A call's arguments as a command line, with files in memory for whatever is not on disk."""

import itertools
import json
import os
from collections.abc import Mapping
from typing import Any

from . import _native
from .arrays import as_array, to_npy, to_npz
from .batches import are_classes, batch_of, items_of, rows_of
from .custom import Metric, Scorer
from .errors import InvalidInputError
from .models import as_onnx, content_of, goes_with_a_program, is_program
from .options import Data, Model, as_flags

PATH_OPTIONS = ("encodings", "tokenizer", "preprocessor", "reproducer", "checkpoint", "resume", "plot")


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _are_paths(value: object) -> bool:
    values = (
        list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
    )
    return bool(values) and all(map(_is_path, values))


def _lines(texts: Any, name: str) -> bytes:
    lines = [str(text) for text in texts]
    if any(len(line.splitlines()) != 1 for line in lines):
        raise InvalidInputError(f"{name}: one of them is empty, or has a line break.")
    return "\n".join(lines).encode()


class Request:
    def __init__(self, command: str, models: tuple[Model, Model], data: Data, options: dict[str, Any]) -> None:
        """`options` has only what the command has a flag for, and the metric."""
        self.files, self.options = _native.Files(), options
        metric = options.pop("metric", None)
        self.metric = metric if metric is None or isinstance(metric, Metric) else Metric(metric)
        paths = self.add_models(command, *models)
        options["data"] = data
        labels = self.add_data("data", "labels")
        test_labels = self.add_data("test_data", "test_labels")
        self.scorers = (Scorer(self.metric, labels), Scorer(self.metric, test_labels)) if self.metric else None
        self.add_others()
        self.aim_at_metric()
        output = {"fix": "<fixed>", "quantize": "<quantized>", "tune": "<tuned>"}.get(command)
        self.arguments = [command, *as_flags(options | {"output": output}), "--", *paths]

    def hold(self, name: str, content: bytes) -> str:
        self.files.add(name, content)
        return name

    def model(self, model: Model, name: str) -> str:
        """A path is made absolute, since an executor's workers have folders of their own."""
        return os.path.abspath(model) if _is_path(model) else self.hold(name, content_of(model, name))

    def add_models(self, command: str, float_model: Model, quantized_model: Model) -> list[str]:
        if is_program(float_model) and (command in ("quantize", "tune") or not goes_with_a_program(quantized_model)):
            float_model = as_onnx(float_model, "<float_model>")
        paths = [self.model(float_model, "<float_model>")]
        return paths if quantized_model is None else [*paths, self.model(quantized_model, "<quantized_model>")]

    def add_paths(self, option: str) -> None:
        value = self.options[option]
        if isinstance(value, Mapping):
            self.options[option] = {name: os.path.abspath(path) for name, path in value.items()}
        else:
            self.options[option] = [os.path.abspath(path) for path in ([value] if _is_path(value) else value)]

    def add_data(self, option: str, labels_option: str) -> list[Any] | None:
        """Returns the labels that are in memory, if the metric needs them."""
        data, labels = self.options.get(option), self.options.get(labels_option)
        wants_labels = self.metric is not None and self.metric.against == "labels"
        rows = None
        if _are_paths(data):
            self.add_paths(option)
        elif data is not None:
            # Labels of their own are for all of the data, and are counted against it.
            most = self.options.get("samples") if labels is None else None
            rows = self.add_batches(option, most, keeps_labels=wants_labels and labels is None)
        if _is_path(labels):
            self.add_paths(labels_option)
        elif labels is not None:
            rows = rows_of(labels)
            self.options[labels_option] = self.labels_file(rows, f"<{labels_option}>", wants_labels)
        return rows

    def add_batches(self, option: str, most: int | None, keeps_labels: bool) -> list[Any] | None:
        data, names, labels = self.options[option], [], []
        for number, item in enumerate(
            itertools.islice(items_of(data, f"<{option}>"), None if most is None else max(most, 1))
        ):
            name = f"<{option}>" if item is data else f"<{option} {number}>"
            batch = batch_of(item, name, keeps_labels)
            names.append(self.hold(name, to_npz(batch.arrays)))
            labels += batch.labels or []
        if not names:
            raise InvalidInputError(
                f"<{option}>: it is empty. If it is a reader or a generator, it may have been used up."
            )
        self.options[option] = names
        return labels or None

    def labels_file(self, rows: list[Any], name: str, are_for_metric: bool) -> str | None:
        """Those that only the metric can read are kept from the core."""
        if are_for_metric and not are_classes(rows):
            return None
        if all(isinstance(row, str) for row in rows):
            return self.hold(f"{name}.txt", _lines(rows, name))
        try:
            return self.hold(f"{name}.npy", to_npy(as_array(rows)))
        except ValueError as error:
            raise InvalidInputError(f"{name}: they are not classes, texts or masks of one shape.") from error

    def add_others(self) -> None:
        options = self.options
        for option in ("encoder", "decoder"):
            if (given := options.get(option)) is not None:
                models = given if isinstance(given, list | tuple) else [given]
                options[option] = [self.model(model, f"<{option} {index}>") for index, model in enumerate(models)]
        for option in (*PATH_OPTIONS, "classes", "recipe", "dump"):
            value = options.get(option)
            if _is_path(value) or (option == "dump" and isinstance(value, list | tuple)):
                self.add_paths(option)
            elif value is None:
                continue
            elif option == "classes":
                options[option] = self.hold("<classes>.txt", _lines(value, "<classes>"))
            elif option == "recipe" and isinstance(value, Mapping):
                options[option] = self.hold("<recipe>", json.dumps({"quantscope_recipe": 1, **value}).encode())
            elif option == "dump" and isinstance(value, Mapping):
                options[option] = self.hold("<dump>", to_npz({name: as_array(own) for name, own in value.items()}))
            else:
                raise InvalidInputError(f"<{option}>: it is a {type(value).__name__}. Give a path.")

    def aim_at_metric(self) -> None:
        target = self.options.get("target")
        if target is None or isinstance(target, str | Mapping):
            return
        if self.metric is None:
            raise InvalidInputError(
                'a target that is a number needs a metric of your own. Or name one, like {"top1": 0.75}.'
            )
        self.options["target"] = {"custom_loss" if self.metric.lower_is_better else "custom": float(target)}
