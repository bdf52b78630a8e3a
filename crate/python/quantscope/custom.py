"""Comparators and task metrics of the user's own."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, SupportsFloat, TypeAlias

from .arrays import from_npy

MetricFunction: TypeAlias = Callable[[Any, Any], SupportsFloat | None]


class Site(NamedTuple):
    """Where a comparator is called."""

    tensor: str
    comparison: str
    sample: int


Comparator: TypeAlias = Callable[[Any, Any], SupportsFloat | None] | Callable[[Any, Any, Site], SupportsFloat | None]
"""Takes a layer's reference and quantized values, and a `Site` if it has a parameter `site`."""


@dataclass(frozen=True)
class Metric:
    """A score of one item, `function(output, target)`. Its mean over the items judges the model."""

    function: MetricFunction
    against: Literal["labels", "float"] = "labels"
    """What `target` is: the item's label, or the float model's output."""
    lower_is_better: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"a metric is a function of an output and its target, and not {self.function!r}")
        if self.against not in ("labels", "float"):
            raise ValueError(f'a metric is against "labels" or "float", and not {self.against!r}')


def _number(score: SupportsFloat | None, name: str) -> float | None:
    try:
        return None if score is None else float(score)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must return one number or None, and not {score!r}") from error


class Scorer:
    """A metric on one dataset, as the core calls it. With no labels here, it gets the core's classes."""

    def __init__(self, metric: Metric, labels: Sequence[Any] | None) -> None:
        own_name = getattr(metric.function, "__name__", "")
        self.name = metric.name or (own_name if own_name.isidentifier() else "Your metric")
        self.function, self.labels = metric.function, labels
        self.lower_is_better, self.against_float = metric.lower_is_better, metric.against == "float"
        self.label_count = None if labels is None else len(labels)

    def __call__(
        self, names: list[str], outputs: list[bytes], reference: list[bytes], row: int, label: int | None
    ) -> float | None:
        def unpacked(arrays: list[bytes]) -> Any:
            return from_npy(arrays[0]) if len(names) == 1 else dict(zip(names, map(from_npy, arrays), strict=True))

        target = unpacked(reference) if self.against_float else label if self.labels is None else self.labels[row]
        return _number(self.function(unpacked(outputs), target), self.name)


Readings: TypeAlias = dict[tuple[Site, str], float]


def _takes_site(comparator: Comparator) -> bool:
    return inspect.isfunction(comparator) and "site" in inspect.signature(comparator).parameters


class Watcher:
    """Calls the comparators on each layer, and keeps what they say."""

    def __init__(self, comparators: Mapping[str, Comparator]) -> None:
        self.comparators: list[tuple[str, Callable[..., SupportsFloat | None], bool]] = [
            (name, comparator, _takes_site(comparator)) for name, comparator in comparators.items()
        ]
        self.readings: Readings = {}

    def __call__(self, sample: int, tensor: str, comparison: str, sides: list[bytes]) -> None:
        site = Site(tensor, comparison, sample)
        for name, comparator, takes_site in self.comparators:
            # Each gets copies of its own, which it may change.
            score = _number(comparator(*map(from_npy, sides), **({"site": site} if takes_site else {})), name)
            if score is not None:
                self.readings[site, name] = score

    def means(self) -> dict[tuple[str, str], dict[str, float]]:
        """By tensor and comparison. The samples are added in their order, whichever thread had them."""
        scores: dict[tuple[str, str], dict[str, list[float]]] = {}
        for (site, name), score in sorted(self.readings.items()):
            scores.setdefault((site.tensor, site.comparison), {}).setdefault(name, []).append(score)
        return {place: {name: sum(own) / len(own) for name, own in named.items()} for place, named in scores.items()}
