"""A result as text for the terminal, and those of one or several models on one HTML page."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsbuild.format.columns import Arrays
from dsbuild.measuring.scoring.metrics import METRICS, PSNR_CAP, Metric, area_name, metric_name
from dsbuild.measuring.scoring.results import Figure, ModelResult
from dsbuild.measuring.scoring.samples import Sample
from dsbuild.outputs.preview.scenes import Scene
from dsbuild.outputs.report.clips import Clip, make_clip
from dsbuild.outputs.report.page import fill, page_file, write_page
from dsbuild.reading.dataset import Location
from dsbuild.system.errors import UsageError, counted, printable
from dsbuild.system.tables import table

_GAME_COLUMNS = {
    "mse/mean": "squared error",
    "copy_mse/mean": "copying's",
    "psnr/mean": "PSNR",
    "copy_psnr/mean": "copying's PSNR",
    "branch_accuracy": "branch accuracy",
}
_EARLY_STEP = 4  # where Genie (Bruce et al., 2024) reports delta PSNR
_WIDTH = 100
_COLOURS = ("var(--all)", "#e9853a", "#2fb380", "#d95fa8", "#2aa9c9", "#a97be0", "#c2a416")
_GAP, _GAP_COLOUR = 2, (139, 150, 173)
_TICKS = 4


class Question(NamedTuple):
    title: str
    rows: dict[str, str]
    """The label of each figure that some model has. Copying's has `copy_` before its name."""
    absent: list[str]
    """The reasons for the figures that a model lacks."""


def _questions(results: Sequence[ModelResult]) -> Iterator[Question]:
    figures = {name: figure for result in results for name, figure in result.figures.items()}
    for title in dict.fromkeys(metric.question for metric in METRICS.values() if metric.question):
        metrics = [metric for metric in METRICS.values() if metric.question == title]
        rows = (row for metric in metrics for row in _rows(metric, results[0], figures))
        lacking: dict[str, dict[str, None]] = {}
        for result in results:
            for name in (metric.name for metric in metrics if metric.name in result.absent):
                lacking.setdefault(result.absent[name], {})[name] = None
        absent = [f"No {' or '.join(own)}: {why.rstrip('.')}." for why, own in lacking.items()]
        yield Question(title, dict(rows), absent)


def _rows(
    metric: Metric, first: ModelResult, figures: Mapping[str, Figure]
) -> Iterator[tuple[str, str]]:
    """The name and the label of each of a metric's figures that gets a row."""
    horizon, chance = first.description.horizon, 1 / first.description.futures
    label = metric.label.format(branch_cases=counted(first.branch_cases, "case"), chance=chance)
    for name in figures:
        own, _, detail = name.partition("/")
        if own != metric.name:
            continue
        if metric.per in ("region", "class"):
            area = _percent(figures[area_name(name)].value)
            yield name, f"error on {detail or label} ({area} of pixels)"
        elif metric.per == "case":
            yield name, label
        elif detail == "mean":
            yield name, f"{label} over all steps"
        elif int(detail) in (1, _EARLY_STEP, horizon):
            yield name, f"{label} at step {detail}"


def _percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def _in_words(name: str, figure: Figure | None) -> tuple[str, str]:
    """A figure's value and its interval. Either may be empty."""
    if figure is None:
        return "", ""
    decimals = METRICS[metric_name(name)].decimals
    value, low, high = (f"{number:z.{decimals}f}" for number in figure)
    return value, "" if math.isnan(figure.low) else f"{low} to {high}"


def headline(result: ModelResult) -> str:
    description = result.description
    where = counted(len(result.games), "game") if result.games else description.env
    episodes = counted(result.episodes, f"{description.split} episode")
    return (
        f"{counted(result.count, 'case')} from {episodes} of {where}: "
        f"{counted(description.context, 'frame')} given, and {description.horizon} predicted"
    )


def as_text(result: ModelResult) -> str:
    def cell(of: ModelResult, name: str) -> str:
        value, interval = _in_words(name, of.figures.get(name))
        return f"{value} ({interval})" if interval else value

    def wrapped(text: str, indent: str) -> str:
        line = printable(" ".join(text.split()))
        return textwrap.fill(line, _WIDTH, initial_indent=indent, subsequent_indent="  ")

    asked = list(_questions([result]))
    rows = [
        [f"  {printable(label)}", cell(result, name), cell(result, f"copy_{name}")]
        for question in asked
        for name, label in question.rows.items()
    ]
    aligned = iter(table([["", "model (95% interval)", "copying"], *rows]).splitlines())
    lines = [headline(result), f"frames: {result.drawing}", f"cases: {result.sha256}", ""]
    lines = [*map(printable, lines), next(aligned)]
    for question in asked:
        lines += [question.title, *(next(aligned).rstrip() for _ in question.rows)]
        lines += [wrapped(reason, "  ") for reason in question.absent]
    if result.games:
        games = [
            [printable(name), *(cell(game, key) for key in _GAME_COLUMNS)]
            for name, game in result.games.items()
        ]
        lines += ["", table([["game", *_GAME_COLUMNS.values()], *games])]
    if result.warnings:
        lines += ["", *(wrapped(text, "warning: ") for text in result.warnings)]
    return "\n".join(lines)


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
    columns, horizon = _columns(results), first.description.horizon
    charts = (
        _chart(metric, columns, horizon) for metric in METRICS.values() if metric.per == "step"
    )
    context = {
        "name": ", ".join(map(str, results)),
        "results": results,
        "first": first,
        "headline": headline(first),
        "columns": columns,
        "charts": list(filter(None, charts)),
        "steps": {at + 1: _across(at, horizon) for at in _labelled_steps(horizon)},
        "questions": list(_questions(list(results.values()))),
        "game_columns": _GAME_COLUMNS,
        "in_words": _in_words,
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
    gap = np.full((height, _GAP, 3), _GAP_COLOUR, np.uint8)

    def row(step: int) -> Arrays:
        true, predicted = sample.true[step], sample.predicted[step]
        error = np.abs(true.astype(np.int16) - predicted).max(axis=-1, keepdims=True)
        heat = (error * np.array([4, 2, 1])).clip(max=255).astype(np.uint8)
        return {"frames": np.hstack([true, gap, predicted, gap, heat])}

    details = f"Squared error {sample.error:.5f}, {sample.verdict}. From {sample.place}."
    shape = height, 3 * width + 2 * _GAP, 3
    scene = Scene(title, details, None, shape, count, row, sample.steps, sample.action_names)
    return make_clip(scene, panels=3)
