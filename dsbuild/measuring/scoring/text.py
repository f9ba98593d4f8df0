"""A result in words: the rows that the terminal and the report share, and the printed table."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dsbuild.measuring.scoring.figures import Figure
from dsbuild.measuring.scoring.metrics import COPY, RECONSTRUCTION, Measure, area_name, metric_name
from dsbuild.measuring.scoring.results import ModelResult
from dsbuild.measuring.scoring.values import Codes
from dsbuild.measuring.scoring.verdicts import FEWEST_CASES
from dsbuild.system.errors import counted, printable
from dsbuild.system.tables import table

HEADLINES = {
    "mse/mean": "squared error",
    "psnr/mean": "PSNR",
    "ssim/mean": "SSIM",
    "object_recall": "object recall",
    "branch_accuracy": "branch accuracy",
    "effect_accuracy": "effect accuracy",
    "planning_success": "planning success",
}
CEILING = "tokenizer (ceiling)"
_EARLY_STEP = 4  # where Genie (Bruce et al., 2024) reports delta PSNR
_MOST_CODES = 32
_WIDTH = 100


class Question(NamedTuple):
    title: str
    rows: dict[str, str]
    """The label of each figure that some model or tokenizer has, by its name without a prefix."""
    absent: list[str]
    """The reasons for the figures that a model lacks."""


def questions(results: Sequence[ModelResult]) -> Iterator[Question]:
    figures = {
        name.removeprefix(RECONSTRUCTION): figure
        for result in results
        for name, figure in result.figures.items()
    }
    measures = {name: one for result in results for name, one in result.measures.items()}
    first = max(results, key=lambda result: result.description.futures)  # Some may have 0.
    for title in dict.fromkeys(measure.question for measure in measures.values()):
        own = {name: measure for name, measure in measures.items() if measure.question == title}
        rows = dict(row for measure in own.values() for row in _rows(measure, first, figures))
        lacking = defaultdict[str, dict[str, None]](dict)
        for result in results:
            shown = {metric_name(name) for name in result.figures if not name.startswith(COPY)}
            for name in (name for name in result.absent if name in own and name not in shown):
                lacking[result.absent[name]][name] = None
        absent = [f"No {' or '.join(names)}: {why.rstrip('.')}." for why, names in lacking.items()]
        if rows or absent:
            yield Question(title, rows, absent)


def _rows(
    measure: Measure, first: ModelResult, figures: Mapping[str, Figure]
) -> Iterator[tuple[str, str]]:
    """The name and the label of each of a metric's figures that gets a row."""
    about, label = first.description, measure.label
    for name, figure in figures.items():
        own, _, detail = name.partition("/")
        if own != measure.name:
            continue
        cases = counted(figure.cases, "case")
        if measure.per == "step":
            if detail == "mean":
                yield name, f"{label} over all steps"
            elif int(detail) in (1, _EARLY_STEP, about.horizon):
                yield name, f"{label} at step {detail}"
        elif measure.per != "case" and measure.by_area:
            area = f" ({_percent(figures[area_name(name)].value)} of pixels)"
            yield name, f"error on {detail or label}{'' if first.less else area}"
        elif name == "branch_accuracy":
            yield name, f"{label} ({cases}; chance is {1 / about.futures:.2g})"
        else:
            text = f"{own.replace('_', ' ')}: {detail}" if detail else label
            yield name, text if figure.cases == first.count else f"{text} ({cases})"


def _percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def in_words(result: ModelResult, name: str) -> tuple[str, str, str]:
    """A figure's value, its interval, and what a difference shows. Each may be empty."""
    if not (figure := result.figures.get(name)):
        return "", "", ""
    measure = result.measures[metric_name(name)]
    form = f"{'+' if result.less else ''}z.{measure.decimals}f"
    value, low, high = (format(number, form) for number in figure[:3])
    interval = "" if math.isnan(figure.low) else f"{low} to {high}"
    return value, interval, _judged(figure, measure) if result.less else ""


def _judged(difference: Figure, measure: Measure) -> str:
    if difference.value == difference.low == difference.high == 0:
        return "same"
    if difference.cases < FEWEST_CASES or math.isnan(difference.low):
        return "too few to tell"
    if difference.low <= 0 <= difference.high:
        return "unclear"
    if measure.lower_is_better is None:
        return "lower" if difference.value < 0 else "higher"
    return "better" if (difference.value < 0) == measure.lower_is_better else "worse"


def headline(result: ModelResult) -> str:
    description = result.description
    envs = {game.description.env for game in result.parts}
    noun = "game" if len(envs) == len(result.parts) else "dataset"
    where = counted(len(result.games), noun) if result.games else description.env
    episodes = counted(result.episodes, f"{description.split} episode")
    return (
        f"{counted(result.count, 'case')} from {episodes} of {where}: "
        f"{counted(description.context, 'frame')} given, and {description.horizon} predicted"
    )


def game_columns(result: ModelResult) -> dict[str, str]:
    """The label of each figure that is shown for each game."""
    labels = {name: label for name, label in HEADLINES.items() if name != "ssim/mean"}
    if "mse/mean" not in result.figures:
        labels |= {RECONSTRUCTION + name: f"tokenizer's {one}" for name, one in labels.items()}
    if not result.less:
        labels["copy_psnr/mean"] = "copying's PSNR"
    return {name: label for name, label in labels.items() if name in result.figures}


def code_tables(result: ModelResult) -> Iterator[tuple[str, Codes]]:
    """Each game's table with a title, and with only the most used codes if there are many."""
    for name, game in result.record.games.items():
        if game.codes and not result.less:
            codes, actions, counts = game.codes
            by_use = sorted(range(len(codes)), key=lambda row: -sum(counts[row]))
            rows = sorted(by_use[:_MOST_CODES])
            title = f"Latent codes against true actions{f' in {name}' if result.games else ''}"
            title += f" (the {len(rows)} most used of {len(codes):,})" * (len(rows) < len(codes))
            yield title, Codes([codes[row] for row in rows], actions, [counts[row] for row in rows])


def as_text(result: ModelResult) -> str:
    def cell(of: ModelResult, name: str) -> str:
        value, interval, verdict = in_words(of, name)
        text = f"{value} ({interval})" if interval else value
        return f"{text}  {verdict:<15}" if of.less else text

    def wrapped(text: str, indent: str) -> str:
        line = printable(" ".join(text.split()))
        return textwrap.fill(line, _WIDTH, initial_indent=indent, subsequent_indent="  ")

    asked = list(questions([result]))
    names = [name for question in asked for name in question.rows]
    columns = {"": "model (95% interval)", RECONSTRUCTION: CEILING, COPY: "copying"}
    if result.less:
        columns = {"": "difference (paired 95% interval)", RECONSTRUCTION: "of the tokenizers"}
    prefixes = [one for one in columns if any(one + name in result.figures for name in names)]
    rows = [
        [f"  {printable(label)}", *(cell(result, prefix + name) for prefix in prefixes)]
        for question in asked
        for name, label in question.rows.items()
    ]
    aligned = iter(table([["", *(columns[prefix] for prefix in prefixes)], *rows]).split("\n"))
    lines = [headline(result), f"frames: {result.drawing}", f"cases: {result.sha256}", ""]
    lines = [*map(printable, lines), next(aligned)]
    for question in asked:
        lines += [printable(question.title), *(next(aligned) for _ in question.rows)]
        lines += [wrapped(reason, "  ") for reason in question.absent]
    for title, (codes, actions, counts) in code_tables(result):
        body = ([printable(code), *row] for code, row in zip(codes, counts, strict=True))
        lines += ["", printable(title), table([["", *map(printable, actions)], *body])]
    if result.games:
        labels = game_columns(result)
        games = [
            [printable(name), *(cell(game, key) for key in labels)]
            for name, game in result.games.items()
        ]
        lines += ["", table([["game", *labels.values()], *games])]
    if result.warnings:
        lines += ["", *(wrapped(text, "warning: ") for text in result.warnings)]
    return "\n".join(lines)
