"""`Scores` and `Comparison`: a result as its user gets it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.scoring.metrics import COPY, Measure, metric_name
from dsbuild.measuring.scoring.report import write_report
from dsbuild.measuring.scoring.results import ModelResult
from dsbuild.measuring.scoring.text import as_text, headline
from dsbuild.measuring.scoring.values import Record, table_of
from dsbuild.outputs.showing import output_file
from dsbuild.reading.dataset import Location
from dsbuild.system.errors import FileError, UsageError, suggest
from dsbuild.system.failures import public
from dsbuild.system.files import local_path, publish_bytes


@public
class _Figures:
    if TYPE_CHECKING:  # Each metric is an attribute.

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, result: ModelResult) -> None:
        self._result = result
        self._intervals: dict[str, tuple[Any, Any]] = {
            name: (figure.low, figure.high) for name, figure in result.figures.items()
        }
        for name, measure in result.measures.items():
            for prefix in ("", COPY) if measure.with_copying else ("",):
                setattr(self, prefix + name, self._value(prefix + name, measure))
        self.absent: dict[str, str] = dict(result.absent)
        self.count: int = result.count
        """The number of cases with a recorded future."""
        self.cases_sha256: str = result.sha256
        """Equal for two results if they were measured on the same levels, moments and actions."""
        self.games: dict[str, _Figures] = {
            name: type(self)(one) for name, one in result.games.items()
        }
        """The same for each dataset of a collection or a mixture."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {headline(self._result)}>"

    def __str__(self) -> str:
        return as_text(self._result)

    @property
    def reconstruction(self) -> Any:
        """The same figures for the tokenizer, or None without one."""
        result = self._result.reconstruction
        return type(self)(result) if result else None

    def interval(self, figure: str) -> tuple[Any, Any] | None:
        """The 95% interval of a figure, named as an attribute or as a key of `as_dict`.

        Its two ends are numbers, arrays or dicts, as the figure is. It is None if the figure is
        absent, or rests on one episode.
        """
        if ends := self._intervals.get(figure):
            return None if not isinstance(ends[0], dict) and np.isnan(ends).all() else ends
        for name, game in self.games.items():
            if figure.startswith(f"{name}/"):
                return game.interval(figure.removeprefix(f"{name}/"))
        name = metric_name(figure)
        if name in self.absent or (name in self._result.measures and not self._result.has(name)):
            return None
        raise UsageError(f"there is no figure {figure!r}; {suggest(figure, self._intervals)}")

    def as_dict(self) -> dict[str, float]:
        """All figures as finite numbers, with keys like `psnr/4`, `psnr/mean` and `psnr/4_low`."""
        flat = {}
        if "branch_accuracy" in self._result.figures and not self._result.less:
            flat["branch_chance"] = self.branch_chance
        for name, (value, low, high, _) in self._result.figures.items():
            flat |= {name: value, f"{name}_low": low, f"{name}_high": high}
        for game, scores in self.games.items():
            flat |= {f"{game}/{name}": value for name, value in scores.as_dict().items()}
        return {name: value for name, value in flat.items() if math.isfinite(value)}

    def _value(self, name: str, measure: Measure) -> Any:
        """A number, an array by step, or a dict by class."""
        figures, prefix = self._result.figures, f"{name}/"
        if measure.per not in ("step", "class"):
            return figures[name].value if name in figures else None
        own = {key.removeprefix(prefix): figures[key] for key in figures if key.startswith(prefix)}
        if not own:
            return {} if measure.per == "class" else None
        if measure.per == "class":
            values, lows, highs = ({key: one[at] for key, one in own.items()} for at in range(3))
        else:
            values, lows, highs = self._result.curve(name)
        self._intervals[name] = lows, highs
        return values


class Comparison(_Figures):
    """One model's figures less another's, under the same names. The intervals are paired."""


@public
class Scores(_Figures):
    """How well a world model predicted. Squared errors are of pixels from 0 to 1.

    An array has a value for each predicted step. A figure that could not be had is None, and
    `absent` says why. Each `copy_` figure is that of repeating the context's last frame.
    """

    def __init__(self, result: ModelResult) -> None:
        super().__init__(result)
        futures = result.description.futures
        self.branch_chance = 1 / futures if futures else None
        self.code_table = None if len(result.parts) > 1 else result.parts[0].codes
        """The `counts` of latent `codes` against true `actions`. Each game has its own."""
        self.warnings: list[str] = list(result.warnings)
        self.drawing: str = result.drawing
        """The frames' size, and the options that they were drawn with."""

    def compare(self, other: "Scores") -> Comparison:
        """These figures less those of another model, which was scored on the same cases."""
        if not isinstance(other, Scores):
            raise UsageError(f"compare takes the Scores of another model, not {other!r}")
        return Comparison(ModelResult(self._result.record, less=other._result))

    def table(self) -> dict[str, NDArray[Any]]:
        """Arrays with a row for each of the `count` cases, which `pandas.DataFrame` takes.

        They are `case`, `dataset`, `episode_index`, `step`, which is the context's last frame, and
        each figure under its key in `as_dict`. That is NaN for a case which has no part in it.
        """
        return table_of(self._result.record.games, list(self._result.figures))

    def save(self, path: Location) -> Path:
        """Write all of these scores, with their cases' values and clips, to one JSON file.

        It replaces earlier scores there, and no other file.
        """
        target = scores_file(path)
        publish_bytes(self._result.record.to_bytes(), target, overwrite=True)
        return target

    @staticmethod
    @public
    def load(path: Location) -> "Scores":
        """The scores that `save` wrote. It runs no pickle."""
        file = local_path(path)
        try:
            return Scores(ModelResult(Record.parse(file.read_bytes(), file)))
        except (FileError, LookupError, ValueError) as error:
            problem = error.problem if isinstance(error, FileError) else "is not consistent"
            advice = "Only a file that `Scores.save` wrote can be loaded, unchanged."
            raise FileError(str(file), f"{problem}. {advice}") from None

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


def scores_file(given: Location) -> Path:
    """The path, if scores can be saved there without replacing anything but other scores."""
    target = output_file(given)
    if target.is_file():
        with target.open("rb") as file:
            if (start := file.read(100)) and b'"measures"' not in start:
                raise UsageError(f"{target} exists and holds no saved scores; choose another name")
    return target
