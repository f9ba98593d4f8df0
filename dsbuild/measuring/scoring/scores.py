"""`Scores`: a result as its user gets it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dsbuild.measuring.scoring.metrics import METRICS, Metric, metric_name
from dsbuild.measuring.scoring.report import as_text, headline, write_report
from dsbuild.measuring.scoring.results import ModelResult
from dsbuild.reading.dataset import Location
from dsbuild.system.errors import UsageError, suggest
from dsbuild.system.failures import public


@public
class Scores:
    """How well a world model predicted. Squared errors are of pixels from 0 to 1.

    An array has a value for each predicted step. A figure that could not be had is None, and
    `absent` says why. Each `copy_` figure is that of repeating the context's last frame.
    """

    if TYPE_CHECKING:  # Each metric is an attribute.

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, result: ModelResult) -> None:
        self._result = result
        self._intervals: dict[str, tuple[Any, Any]] = {
            name: (figure.low, figure.high) for name, figure in result.figures.items()
        }
        for name, metric in METRICS.items():
            if metric.question:
                setattr(self, name, self._value(name, metric))
            if metric.with_copying:
                setattr(self, f"copy_{name}", self._value(f"copy_{name}", metric))
        self.branch_chance = 1 / result.description.futures
        self.warnings: list[str] = list(result.warnings)
        self.absent: dict[str, str] = dict(result.absent)
        self.count: int = result.count
        """The number of cases with a recorded future."""
        self.cases_sha256: str = result.sha256
        """Equal for two results if they were measured on the same levels, moments and actions."""
        self.drawing: str = result.drawing
        """The frames' size, and the options that they were drawn with."""
        self.games: dict[str, Scores] = {name: Scores(game) for name, game in result.games.items()}
        """The scores of each dataset of a collection or a mixture."""

    def __repr__(self) -> str:
        return f"<Scores of {headline(self._result)}>"

    def __str__(self) -> str:
        return as_text(self._result)

    def interval(self, figure: str) -> tuple[Any, Any] | None:
        """The 95% interval of a figure, named as an attribute or as a key of `as_dict`.

        An array's has two arrays. It is None if the figure is absent, or rests on one episode.
        """
        if ends := self._intervals.get(figure):
            return None if np.isnan(ends).all() else ends
        if metric_name(figure) in self.absent:
            return None
        raise UsageError(f"there is no figure {figure!r}; {suggest(figure, self._intervals)}")

    def as_dict(self) -> dict[str, float]:
        """All figures as finite numbers, with keys like `psnr/4`, `psnr/mean` and `psnr/4_low`."""
        flat = {"branch_chance": self.branch_chance} if self.branch_accuracy is not None else {}
        for name, figure in self._result.figures.items():
            flat |= zip((name, f"{name}_low", f"{name}_high"), figure, strict=True)
        for game, scores in self.games.items():
            flat |= {f"{game}/{name}": value for name, value in scores.as_dict().items()}
        return {name: value for name, value in flat.items() if math.isfinite(value)}

    def report(
        self, output: Location, *, name: str = "model", others: Mapping[str, Any] | None = None
    ) -> Path:
        """Write one HTML page that works offline, and return its path.

        `others` are the `Scores` of more models by their names, on the same cases.
        """
        results = {name: self._result}
        for other, scores in (others or {}).items():
            if not isinstance(scores, Scores):
                raise UsageError(f"others should hold Scores, and {other!r} is {scores!r}")
            if other in results:
                raise UsageError(f"two models are named {other!r}")
            results[other] = scores._result
        return write_report(results, output)

    def _value(self, name: str, metric: Metric) -> Any:
        """A number, an array by step, or a dict by class."""
        figures, prefix = self._result.figures, f"{name}/"
        if metric.per == "class":
            return {
                k.removeprefix(prefix): figures[k].value for k in figures if k.startswith(prefix)
            }
        if name not in figures and f"{name}/1" not in figures:
            return None
        if metric.per != "step":
            return figures[name].value
        values, lows, highs = self._result.curve(name)
        self._intervals[name] = lows, highs
        return values
