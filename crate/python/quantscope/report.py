"""What the calls return."""

import html
import json
import os
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from . import _native
from .errors import InvalidInputError
from .fields import ReportFields
from .options import Path, ViewOptions, as_flags, check_names

FORMATS = ("json", "html", "csv", "svg")
FRAME_HEIGHT = 760


def _view_flags(function: str, view: ViewOptions) -> list[str]:
    check_names(function, view, ViewOptions)
    return as_flags(view)


class Report(ReportFields):
    """It has the fields of the JSON report as attributes, with infinities and NaN as floats."""

    def __init__(self, native: _native.Report, custom: Mapping[tuple[str, str], dict[str, float]]) -> None:
        super().__init__(json.loads(native.json()))
        self._native = native
        for layer in self._json["layers"] if custom else []:
            for comparison in ("total", "own", "device", "device_own"):
                if comparison in layer and (means := custom.get((layer["tensor"], comparison))):
                    layer[comparison]["custom"] = means

    @classmethod
    def load(cls, path: Path) -> "Report":
        """From a saved JSON or HTML report, of this release or an earlier one."""
        return cls(_native.Report.load(path), {})

    def to_json(self) -> str:
        """As the command's `--json` writes it, so with no comparators' results."""
        return self._native.json()

    def to_text(self, **view: Unpack[ViewOptions]) -> str:
        """As the command prints it."""
        return self._native.text(_view_flags("to_text", view))

    def to_dataframe(self, table: Literal["layers", "weights", "outputs", "harm", "findings"] = "layers") -> Any:
        """One of the report's lists, with columns like `own.sqnr_db`. It needs pandas."""
        import pandas

        return pandas.DataFrame([row._flattened() for row in getattr(self, table) or []])

    def save(self, path: Path, **view: Unpack[ViewOptions]) -> None:
        """As JSON, HTML, CSV or SVG, by the name's ending."""
        ending = os.path.splitext(path)[1][1:].lower()
        if ending not in FORMATS:
            raise InvalidInputError(f"{os.fsdecode(path)}: a report's name ends in .json, .html, .csv or .svg.")
        self._native.save([*_view_flags("save", view), *as_flags({ending: path})])

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str | None:
        """The frame has no origin, so the page cannot reach the notebook."""
        page = self._native.html([])
        return page and (
            f'<iframe title="Quantscope report" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: {FRAME_HEIGHT}px; border: 0" srcdoc="{html.escape(page)}"></iframe>'
        )


class Result:
    """A model that was made, and its report on samples that it was not made from. Other calls take it as a model."""

    def __init__(self, report: Report, made: _native.Made) -> None:
        self.report, self._made = report, made

    @property
    def model(self) -> bytes:
        """The ONNX or TFLite file."""
        return self._made.model()

    @property
    def export(self) -> str | None:
        """In place of a model, the JSON of a repair for another quantizer. `report.fix.script` applies it."""
        return self._made.export

    def save(self, path: Path) -> None:
        """The model, or else the export. It replaces no input of the call, and no file of another kind."""
        self._made.save(path)

    def save_recipe(self, path: Path) -> None:
        self._made.save_recipe(path)

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_()
