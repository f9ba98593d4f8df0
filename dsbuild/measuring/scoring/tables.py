"""A result's figures in words and rows, for the terminal and for the report alike."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dsbuild.measuring.scoring.metrics import METRICS, Metric, area_name, metric_name
from dsbuild.measuring.scoring.results import ModelResult
from dsbuild.measuring.scoring.tally import Figure
from dsbuild.system.errors import counted, printable
from dsbuild.system.tables import table

GAME_COLUMNS = {
    "mse/mean": "squared error",
    "copy_mse/mean": "copying's",
    "psnr/mean": "PSNR",
    "copy_psnr/mean": "copying's PSNR",
    "branch_accuracy": "branch accuracy",
}
_EARLY_STEP = 4  # where Genie (Bruce et al., 2024) reports delta PSNR
_WIDTH = 100


class Question(NamedTuple):
    title: str
    rows: dict[str, str]
    """The label of each figure that some model has. Copying's has `copy_` before its name."""
    absent: list[str]
    """The reasons for the figures that a model lacks."""


def questions(results: Sequence[ModelResult]) -> Iterator[Question]:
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
    horizon, chance = first.settings.horizon, 1 / first.settings.futures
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


def in_words(name: str, figure: Figure | None) -> tuple[str, str]:
    """A figure's value and its interval. Either may be empty."""
    if figure is None:
        return "", ""
    decimals = METRICS[metric_name(name)].decimals
    value, low, high = (f"{number:z.{decimals}f}" for number in figure)
    return value, "" if math.isnan(figure.low) else f"{low} to {high}"


def headline(result: ModelResult) -> str:
    settings = result.settings
    where = counted(len(result.games), "game") if result.games else settings.env
    episodes = counted(result.episodes, f"{settings.split} episode")
    return (
        f"{counted(result.count, 'case')} from {episodes} of {where}: "
        f"{counted(settings.context, 'frame')} given, and {settings.horizon} predicted"
    )


def as_text(result: ModelResult) -> str:
    def cell(of: ModelResult, name: str) -> str:
        value, interval = in_words(name, of.figures.get(name))
        return f"{value} ({interval})" if interval else value

    def wrapped(text: str, indent: str) -> str:
        line = printable(" ".join(text.split()))
        return textwrap.fill(line, _WIDTH, initial_indent=indent, subsequent_indent="  ")

    asked = list(questions([result]))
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
            [printable(name), *(cell(game, key) for key in GAME_COLUMNS)]
            for name, game in result.games.items()
        ]
        lines += ["", table([["game", *GAME_COLUMNS.values()], *games])]
    if result.warnings:
        lines += ["", *(wrapped(text, "warning: ") for text in result.warnings)]
    return "\n".join(lines)
