"""`dsbuild info --stats`."""

from collections.abc import Iterable
from typing import Any

import click

from dsbuild.cli.flags import Choice, allow_import_option, combined
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.bar import show_progress
from dsbuild.system.errors import UsageError, counted, printable
from dsbuild.system.tables import table
from dsbuild.system.task_pool import TaskPool

_SAMPLE = 1000

stats_options = combined(
    [
        click.option(
            "--stats", is_flag=True, help="Add statistics of pixels, actions and rewards."
        ),
        click.option("--split", type=Choice(SPLITS), help="For --stats. Default: train."),
        click.option(
            "--sample",
            type=click.IntRange(min=1),
            metavar="N",
            help=f"The random records that --stats reads. Default: {_SAMPLE:,}.",
        ),
        click.option("--seed", type=int, metavar="N", help="Chooses the sample. Default: 0."),
        click.option("--all", "everything", is_flag=True, help="Have --stats read every record."),
        allow_import_option,
    ]
)


def read_stats(
    path: str,
    stats: bool,
    split: Split | None,
    sample: int | None,
    seed: int | None,
    everything: bool,
    allow_import: Iterable[str],
) -> dict[str, Any] | None:
    """The statistics, or None unless `--stats` is given."""
    if not stats:
        if everything or (split, sample, seed) != (None, None, None):
            raise UsageError("--split, --sample, --seed and --all need --stats")
        return None
    if everything and sample:
        raise UsageError("give either --sample or --all")
    # Plain `info` should stay quick.
    from dsbuild.outputs.showing import showable
    from dsbuild.outputs.stats import statistics
    from dsbuild.reading.dataset import selections_of

    selection = showable(selections_of(path)[split or "train"], allow_import)
    sample = None if everything else sample or _SAMPLE
    with show_progress():
        return statistics(selection, sample, seed or 0, TaskPool())


def print_stats(stats: dict[str, Any]) -> None:
    records, frames = counted(stats["num_records"], "record"), counted(stats["num_frames"], "frame")
    basis = (
        f"a sample of {records}, with seed {stats['seed']}"
        if stats["sampled"]
        else f"all {records}"
    )
    click.echo(f"\nStatistics of {stats['split']}, from {basis} ({frames})\n")
    pixels = [[name, *_decimals(stats[f"pixel_{name}"])] for name in ("mean", "std")]
    click.echo(table([["pixels / 255", "red", "green", "blue"], *pixels]))
    if actions := stats["actions"]:
        click.echo(
            "\n" + table(_discrete(actions) if "values" in actions else _continuous(actions))
        )
    if (fraction := stats["rewarded_step_share"]) is not None:
        click.echo(f"\nsteps with a reward: {100 * fraction:.3g}%")


def _discrete(actions: dict[str, Any]) -> list[list[object]]:
    names, total = dict(enumerate(actions["names"])), sum(actions["counts"])
    rows: list[list[object]] = [["action", "steps", "share"]]
    for value, count in zip(actions["values"], actions["counts"], strict=True):
        label = printable(f"{value} {names.get(value, '')}".rstrip())
        rows.append([label, count, f"{count / total:.1%}"])
    return rows


def _continuous(actions: dict[str, Any]) -> list[list[object]]:
    rows: list[list[object]] = [["action", "mean", "std", "min", "max", "percent in equal bins"]]
    parts = zip(*(actions[key] for key in ("mean", "std", "edges", "counts")), strict=True)
    for dimension, (mean, std, edges, counts) in enumerate(parts):
        percents = " ".join(f"{100 * count / sum(counts):2.0f}" for count in counts)
        rows.append([f"[{dimension}]", *_decimals([mean, std, edges[0], edges[-1]]), percents])
    return rows


def _decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:.4f}" for value in values]
