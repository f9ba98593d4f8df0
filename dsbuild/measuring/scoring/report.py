"""The results of one or several models on one HTML page."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsbuild.measuring.scoring import text
from dsbuild.measuring.scoring.metrics import COPY, PSNR_CAP, RECONSTRUCTION, Measure
from dsbuild.measuring.scoring.results import ModelResult
from dsbuild.measuring.scoring.samples import SHARED, ranked
from dsbuild.measuring.scoring.values import Game, Sample
from dsbuild.outputs.preview.scenes import Scene
from dsbuild.outputs.report.clips import Clip, make_clip
from dsbuild.outputs.report.page import fill, page_file, write_page
from dsbuild.reading.dataset import Location
from dsbuild.spec.environment import Frames

_COLOURS = ("var(--all)", "#e9853a", "#2fb380", "#d95fa8", "#2aa9c9", "#a97be0", "#c2a416")
_GAP, _GAP_COLOUR = 2, (139, 150, 173)
_TICKS = 4
_BESIDE = {
    "action_chance": ("action_accuracy", "chance"),
    "effect_chance": ("effect_accuracy", "chance"),
    "planning_chance": ("planning_success", "chance"),
    "planning_ceiling": ("planning_success", "the game"),
}
"""The figures that are the same for every model, with the one that each stands beside."""

Panels = tuple[Sequence[str], Clip]
"""A clip, and the titles of the pictures that stand side by side in it."""


class Series(NamedTuple):
    """A model, its tokenizer, or copying on its frames."""

    label: str
    colour: str
    result: ModelResult
    prefix: str = ""

    def words(self, name: str) -> tuple[str, str, str]:
        return text.in_words(self.result, self.prefix + name)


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
    (name, first), *others = results.items()
    differences = [
        Series(f"{name} \N{MINUS SIGN} {other}{suffix}", "", difference, prefix)
        for other, result in others
        for difference in [ModelResult(first.record, less=result)]
        for prefix, suffix in (("", ""), (RECONSTRUCTION, ", tokenizers"))
    ]
    columns, horizon = _columns(results), first.description.horizon
    measures = {key: one for result in results.values() for key, one in result.measures.items()}
    charts = (_chart(one, columns, horizon) for one in measures.values() if one.per == "step")
    questions = list(text.questions(list(results.values())))
    compared = {
        key: label
        for question in questions
        for key, label in question.rows.items()
        if _having(differences, [key])
        and not key.partition("/")[2].isdigit()
        and key not in _BESIDE
    }
    warned = defaultdict[str, list[str]](list)
    for model, result in results.items():
        for warning in result.warnings:
            warned[warning].append(str(model))
    context = {
        "warned": warned,
        "name": ", ".join(map(str, results)),
        "results": results,
        "first": first,
        "text": text,
        "beside": _BESIDE,
        "columns": columns,
        "having": _having,
        "differences": differences,
        "compared": compared,
        "charts": list(filter(None, charts)),
        "steps": {at + 1: _across(at, horizon) for at in _labelled_steps(horizon)},
        "questions": questions,
        "psnr_cap": PSNR_CAP,
        "shared_clips": list(_shared_clips(results)) if others else [],
        "clips": {name: dict(_own_clips(result)) for name, result in results.items()},
    }
    return write_page(fill("score.html", context), target)


def _columns(results: Mapping[str, ModelResult]) -> list[Series]:
    models = [
        Series(name, _COLOURS[number % len(_COLOURS)], result)
        for number, (name, result) in enumerate(results.items())
    ]
    label = "tokenizer of {}" if len(models) > 1 else text.CEILING
    tokenizers = [m._replace(label=label.format(m.label), prefix=RECONSTRUCTION) for m in models]
    drawings = {model.result.drawing: model for model in models}
    if len(drawings) == 1:
        return [*models, *tokenizers, Series("copying", "var(--faint)", models[0].result, COPY)]
    copies = (c._replace(label=f"copying ({c.label})", prefix=COPY) for c in drawings.values())
    return [*models, *tokenizers, *copies]


def _having(columns: Sequence[Series], names: Collection[str]) -> list[Series]:
    """The columns that have any of these figures."""
    return [
        one for one in columns if any(one.prefix + name in one.result.figures for name in names)
    ]


def _chart(measure: Measure, columns: Sequence[Series], horizon: int) -> LineChart | None:
    curves = [
        (column, column.result.curve(column.prefix + measure.name))
        for column in _having(columns, [f"{measure.name}/1"])
    ]
    if all(column.prefix == COPY for column, _ in curves):
        return None
    everything = np.concatenate([values for _, values in curves])
    lowest, highest = np.nanmin(everything), np.nanmax(everything)
    levels = _levels(min(lowest, 0) if measure.charted_from_zero else lowest, highest)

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
    return LineChart(measure.label, lines, [f"{level:zg}" for level in reversed(levels)])


def _levels(lowest: float, highest: float) -> list[float]:
    """Round numbers, evenly spaced, from at most `lowest` to at least `highest`."""
    rough = (highest - lowest if highest - lowest > 1e-9 else 1) / _TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    size = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= rough)
    first = math.floor(lowest / size)
    return [size * n for n in range(first, max(math.ceil(highest / size - 1e-3), first + 1) + 1)]


def _across(at: int, horizon: int) -> float:
    return 100 * at / (horizon - 1) if horizon > 1 else 50


def _labelled_steps(horizon: int) -> list[int]:
    stride = math.ceil(horizon / 8)
    return sorted({0, *range(stride - 1, horizon, stride)} - ({1} if stride == 2 else set()))


def _shared_clips(results: Mapping[str, ModelResult]) -> Iterator[Panels]:
    """The same few cases for all models. Those that saw another drawing have their own truth."""
    by_drawing = defaultdict[str, dict[str, list[Game]]](dict)
    for name, result in results.items():
        if result.parts[0].samples:
            by_drawing[result.drawing][name] = sorted(result.parts, key=lambda game: game.sha256)
    for models in by_drawing.values():
        games = next(iter(models.values()))
        counts = [len(game.errors) for game in games]
        cases = [(n, at) for n in range(SHARED) for at, count in enumerate(counts) if n < count]
        for title, (number, at) in enumerate(cases[:SHARED], 1):
            first = games[at].samples[number]
            panels = [("truth", first.frames[0])]
            for name, own in models.items():
                sample = own[at].samples[number]
                for panel, frames in zip(sample.panels[1:], sample.frames[1:], strict=True):
                    panels.append((name if panel == "prediction" else f"{name}'s {panel}", frames))
            yield _clip(f"Case {title}", "", games[at], first, panels)


def _own_clips(result: ModelResult) -> Iterator[tuple[str, list[Panels]]]:
    games, clips = result.parts, []
    chosen = ranked([game.errors for game in games], [game.samples for game in games])
    for title, (rank, at, number) in chosen.items():
        game, sample = games[at], games[at].samples[number]
        details = f"Squared error {game.errors[number]:.5f}, rank {rank:,} of {result.count:,}."
        details += f" In {list(result.record.games)[at]}." if result.games else ""
        clips.append(_clip(title, details, game, sample, _with_error(sample)))
    if clips:
        yield "Recorded futures", clips
    if shown := next((game for game in games if game.branches), None):
        clips = [
            _clip(f"Future {number}", f"{sample.note}.", shown, sample, _with_error(sample))
            for number, sample in enumerate(shown.branches, 1)
        ]
        yield "Branches from one context", clips


def _with_error(sample: Sample) -> list[tuple[str, Frames]]:
    panels = list(zip(sample.panels, sample.frames, strict=True))
    error = np.abs(sample.frames[0].astype(np.int16) - sample.frames[1]).max(axis=-1, keepdims=True)
    heat = (error * np.array([4, 2, 1], np.int16)).clip(max=255).astype(np.uint8)
    return [*panels[:2], ("error", heat), *panels[2:]]


def _clip(
    title: str, details: str, game: Game, sample: Sample, panels: Sequence[tuple[str, Frames]]
) -> Panels:
    gap = np.full((*sample.frames.shape[1:3], _GAP, 3), _GAP_COLOUR, np.uint8)
    frames = np.concatenate([part for _, panel in panels for part in (gap, panel)][1:], axis=2)
    scene = Scene(
        title=title,
        details=f"{details} From {sample.place}.".strip(),
        outcome=None,
        frame_shape=frames.shape[1:],
        num_frames=len(frames),
        row=lambda step: {"frames": frames[step]},
        steps={} if sample.actions is None else {"actions": sample.actions},
        action_names=game.description.action_names,
    )
    return [name for name, _ in panels], make_clip(scene, panels=len(panels))
