"""Whether held-out levels repeat the geometry of training levels.

A level's geometry exists only in the engine, so this is the one check short of replay that loads
it. Where it can't be loaded, the check is skipped, and says so.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from dsbuild.checking.contents import Inspection
from dsbuild.engines.backends import backend, layout_hasher, warm_up_for
from dsbuild.format.layout import SPEC
from dsbuild.locations.advice import Fixes
from dsbuild.locations.findings import Finding
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.levels import layout_splits
from dsbuild.system.errors import DsbuildError
from dsbuild.system.task_pool import TaskPool

SAMPLE: dict[Split, int] = {"train": 5000, "val": 500, "test": 500}
"""The levels from which the overlap is estimated, so that it takes seconds on any dataset."""

_SECONDS_PER_LEVEL = 1e-3


def check_layouts(
    spec: Spec, inspections: Sequence[Inspection], fixes: Fixes, pool: TaskPool
) -> list[Finding]:
    if not (spec.game and spec.game.repeats_layouts):
        return []
    spec = spec.model_copy(update={"engine": "procgen"})  # EnvPool's levels are the same.
    try:
        if spec.split_by == "layout":
            return list(_check_assignment(spec, inspections, fixes, pool))
        return list(_measure_overlap(spec, inspections, pool))
    except DsbuildError as error:
        problem = f"level layouts were not compared ({' '.join(str(error).split('. ')[0].split())})"
        fix = "Validate on a machine where OpenAI's Procgen engine runs."
        return [Finding("layouts-unchecked", SPEC, problem, fix)]


def _check_assignment(
    spec: Spec, inspections: Sequence[Inspection], fixes: Fixes, pool: TaskPool
) -> Iterator[Finding]:
    levels = [(shard.summary, level) for shard in inspections for level in shard.levels.tolist()]
    layouts = _layouts(spec, [level for _, level in levels], pool)
    split_of = layout_splits(spec, layout_hasher(spec))
    for (summary, level), layout in zip(levels, layouts, strict=True):
        if (home := split_of(layout)) != summary.split:
            problem = f"level {level} is in {summary.split}, but its layout belongs to {home}"
            yield Finding(
                "leaked-layout", summary.name, problem, fixes.play_again(summary.worker_id)
            )


def _measure_overlap(
    spec: Spec, inspections: Sequence[Inspection], pool: TaskPool
) -> Iterator[Finding]:
    levels, sampled = {}, False
    for split in SPLITS:
        found = [shard.levels for shard in inspections if shard.summary.split == split]
        distinct = np.unique(np.concatenate([np.empty(0, np.int64), *found]))
        # Seeds are unrelated to geometry, so the lowest are a fair sample.
        levels[split] = distinct[: SAMPLE[split]].tolist()
        sampled |= len(distinct) > SAMPLE[split]
    train, held_out = levels["train"], levels["val"] + levels["test"]
    if not train or not held_out:
        return
    layouts = _layouts(spec, train + held_out, pool)
    seen = set(layouts[: len(train)])
    repeated = sum(layout in seen for layout in layouts[len(train) :])
    problem = (
        f"{repeated:,} of {len(held_out):,} held-out levels ({repeated / len(held_out):.0%}) have "
        f"the geometry of one of {len(train):,} training levels"
    )
    if sampled:
        problem += " (a sample: against all training levels it may be more)"
    fix = "To hold geometry out too, build with `--split-by layout`." if repeated else ""
    yield Finding("layout-overlap", SPEC, problem, fix)


def _layouts(spec: Spec, levels: list[int], pool: TaskPool) -> list[bytes]:
    backend(spec).describe(spec)
    return pool.in_processes(
        "comparing",
        "layouts",
        functools.partial(_generate, spec),
        levels,
        seconds=len(levels) * _SECONDS_PER_LEVEL,
        warm_up=warm_up_for(spec),
    )


def _generate(spec: Spec, levels: Sequence[int]) -> Iterator[bytes]:
    return map(layout_hasher(spec), levels)
