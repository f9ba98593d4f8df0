"""The results of one or several models on one HTML page."""

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dsbuild.measuring.scoring import tables
from dsbuild.measuring.scoring.metrics import METRICS, PSNR_CAP, Metric
from dsbuild.measuring.scoring.results import ModelResult
from dsbuild.measuring.scoring.samples import Sample
from dsbuild.measuring.scoring.tally import Figure
from dsbuild.outputs.report.clips import CLIP_BYTES, LARGEST_SIDE, Clip, strip_of, webp
from dsbuild.outputs.report.page import fill, page_file, write_page
from dsbuild.reading.dataset import Location
from dsbuild.reading.sources.sequence import spread
from dsbuild.system.errors import UsageError

_COLOURS = ("var(--all)", "#e9853a", "#2fb380", "#d95fa8", "#2aa9c9", "#a97be0", "#c2a416")
_GAP = 2
_MAX_FRAMES = 64
_TICKS = 4


class Series(NamedTuple):
    """A model, or copying on the frames of one."""

    label: str
    colour: str
    result: ModelResult
    prefix: str = ""

    def figure(self, name: str) -> Figure | None:
        return self.result.figures.get(self.prefix + name)


class Line(NamedTuple):
    column: Series
    points: str
    band: str
    """The outline of its interval. Like the points, it is in percent from the top left."""


class LineChart(NamedTuple):
    title: str
    lines: list[Line]
    ticks: list[str]
    """The labels of the levels, evenly spaced from the top down."""


def write_report(results: Mapping[str, ModelResult], output: Location) -> Path:
    target = page_file(output)
    first, *others = results.values()
    if any(other.sha256 != first.sha256 for other in others):
        lines = [f"  {name}: {result.sha256}" for name, result in results.items()]
        raise UsageError("\n".join(["these models were scored on different cases", *lines]))
    columns, horizon = _columns(results), first.settings.horizon
    charts = (
        _chart(metric, columns, horizon) for metric in METRICS.values() if metric.per == "step"
    )
    context = {
        "name": ", ".join(map(str, results)),
        "results": results,
        "first": first,
        "headline": tables.headline(first),
        "columns": columns,
        "charts": list(filter(None, charts)),
        "steps": {at + 1: _across(at, horizon) for at in _labelled_steps(horizon)},
        "questions": list(tables.questions(list(results.values()))),
        "game_columns": tables.GAME_COLUMNS,
        "in_words": tables.in_words,
        "psnr_cap": PSNR_CAP,
        "clips": {name: list(_clips(result)) for name, result in results.items()},
    }
    return write_page(fill("score.html", context), target)


def _columns(results: Mapping[str, ModelResult]) -> list[Series]:
    columns = [
        Series(name, _COLOURS[number % len(_COLOURS)], result)
        for number, (name, result) in enumerate(results.items())
    ]
    drawings = {column.result.drawing: column for column in columns}
    if len(drawings) == 1:
        return [*columns, Series("copying", "var(--faint)", columns[0].result, "copy_")]
    copies = (c._replace(label=f"copying ({c.label})", prefix="copy_") for c in drawings.values())
    return [*columns, *copies]


def _chart(metric: Metric, columns: Sequence[Series], horizon: int) -> LineChart | None:
    curves = [
        (column, column.result.curve(column.prefix + metric.name))
        for column in columns
        if column.figure(f"{metric.name}/1")
    ]
    if not curves:
        return None
    everything = np.concatenate([values for _, values in curves])
    lowest, highest = np.nanmin(everything), np.nanmax(everything)
    levels = _levels(min(lowest, 0) if metric.charted_from_zero else lowest, highest)

    def points(values: Sequence[float]) -> list[str]:
        downs = [100 * (levels[-1] - value) / (levels[-1] - levels[0]) for value in values]
        if horizon == 1:  # One point would draw nothing.
            return [f"{across},{downs[0]:.2f}" for across in (45, 55)]
        return [f"{_across(at, horizon):.2f},{down:.2f}" for at, down in enumerate(downs)]

    lines = []
    for column, figures in curves:
        values, lows, highs = figures.tolist()
        band = [] if math.isnan(lows[0]) else points(lows) + points(highs)[::-1]
        lines.append(Line(column, " ".join(points(values)), " ".join(band)))
    return LineChart(metric.label, lines, [f"{level:zg}" for level in reversed(levels)])


def _levels(lowest: float, highest: float) -> list[float]:
    """Round numbers, evenly spaced, from at most `lowest` to at least `highest`."""
    rough = max(highest - lowest, 1e-4) / _TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    size = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= rough)
    first = math.floor(lowest / size)
    return [size * n for n in range(first, max(math.ceil(highest / size - 1e-3), first + 1) + 1)]


def _across(at: int, horizon: int) -> float:
    return 100 * at / (horizon - 1) if horizon > 1 else 50


def _labelled_steps(horizon: int) -> list[int]:
    stride = math.ceil(horizon / 8)
    return sorted({0, *range(stride - 1, horizon, stride)} - ({1} if stride == 2 else set()))


def _clips(result: ModelResult) -> Iterator[tuple[str, list[Clip]]]:
    shown, branches = result.samples.shown(), result.samples.branches
    yield "Recorded futures", [_clip(title, sample) for title, sample in shown.items()]
    if branches:
        clips = [_clip(f"Future {number}", sample) for number, sample in enumerate(branches, 1)]
        yield "Branches from one context", clips


def _clip(title: str, sample: Sample) -> Clip:
    """Truth, prediction and error side by side."""
    count, height, width, _ = sample.true.shape
    zoom = min(1, LARGEST_SIDE / max(height, width))
    width, height = max(1, round(width * zoom)), max(1, round(height * zoom))
    steps, pictures = spread(count, _MAX_FRAMES), []
    for true, predicted in zip(sample.true[steps], sample.predicted[steps], strict=True):
        error = np.abs(true.astype(np.int16) - predicted).max(axis=-1, keepdims=True)
        heat = (error * np.array([4, 2, 1])).clip(max=255).astype(np.uint8)
        pictures.append(picture := Image.new("RGB", (3 * width + 2 * _GAP, height), "#8b96ad"))
        for number, panel in enumerate((true, predicted, heat)):
            picture.paste(
                Image.fromarray(panel).resize((width, height)), (number * (width + _GAP), 0)
            )
    strip = strip_of(pictures)
    if is_lossy := len(data := webp(strip, lossless=True)) > CLIP_BYTES:
        data = webp(strip, lossless=False)
    actions = dict(enumerate(sample.actions, 1))
    return Clip(
        title=title,
        details=f"Squared error {sample.error:.5f}, {sample.verdict}. From {sample.place}.",
        size=pictures[0].size,
        picture=base64.b64encode(data).decode(),
        captions=[[str(step), actions.get(step, ""), ""] for step in steps],
        note="lossy" if is_lossy else "",
    )
