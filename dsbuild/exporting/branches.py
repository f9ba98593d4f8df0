"""A test set for world models: contexts, each with action sequences whose true futures differ."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dsbuild.exporting.interface import Conversion, Destination, Format, Number, Request
from dsbuild.format.columns import Arrays, columns_of
from dsbuild.format.npz import NUMPY_LEVEL, NpzWriter
from dsbuild.measuring.cases.choosing import DEFAULT_COUNT
from dsbuild.measuring.cases.sampling import RANGES, Settings, distinct_futures, random_starts
from dsbuild.reading.episodes import Branch, Episode
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.source import Numbers
from dsbuild.spec.environment import EnvInfo
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import UsageError

_DEFAULTS = Settings(count=100)
_VISIBLE_SHARE = 1 / 500  # of the pixels. Most games' agents cover about that.
_MAX_FAILURES_IN_A_ROW = 200


def _plan(request: Request) -> Conversion:
    settings = dataclasses.replace(_DEFAULTS, **request.options)
    for source in request.sources.values():
        settings.require_room(source.info.frame_bytes)
    columns = set(columns_of(request.all_sources[0].info))
    for name in columns.intersection(f"context_{column}" for column in columns):
        raise UsageError(f"branches has a {name!r} of its own, so it can't hold that column")
    counts = dict.fromkeys(request.sources, settings.count)
    return Conversion(counts, functools.partial(_write, request, settings))


def _write(request: Request, settings: Settings, to: Destination) -> None:
    for split, indices in request.indices.items():
        source = request.sources[split]
        _write_split(source, indices, settings, to.folder / split, to.advance)
    description = dataclasses.asdict(settings) | {
        "content_sha256": source.content_sha256,
        "spec": source.spec.model_dump(mode="json"),
        "environment": source.info.model_dump(mode="json"),
    }
    del description["allow_import"]
    (to.folder / "branches.json").write_text(json.dumps(description, indent=2) + "\n")


def _write_split(
    source: BuiltSource,
    indices: Numbers,
    settings: Settings,
    folder: Path,
    advance: Callable[[int], None],
) -> None:
    """Cases at uniformly random frames, none twice. Raises `UsageError` when they run out."""
    folder.mkdir()
    lengths = source.index.episodes["length"][indices].astype(np.int64)
    counts = (lengths - settings.context + 1).clip(min=0)
    rng = np.random.Generator(np.random.PCG64([settings.seed, SPLITS.index(source.split)]))
    tried = found = failures = 0
    for number, start in random_starts(counts, rng):
        episode = Episode(source, int(indices[number]))
        step, tried = start + settings.context - 1, tried + 1
        if _write_case(episode, step, source.info, settings, rng, folder / f"{found:06}.npz"):
            found, failures = found + 1, 0
            advance(1)
            if found == settings.count:
                return
        elif (failures := failures + 1) == _MAX_FAILURES_IN_A_ROW:
            break
    raise UsageError(
        f"found only {found:,} of {settings.count:,} cases in {source}. It has {counts.sum():,} "
        f"contexts of {settings.context} frames, and of the {tried:,} that were tried, no "
        f"others had {settings.futures} futures that last {settings.horizon} steps and differ.\n"
        "Lower --count, --context or --futures, or change --horizon."
    )


def _write_case(
    episode: Episode,
    step: int,
    info: EnvInfo,
    settings: Settings,
    rng: np.random.Generator,
    path: Path,
) -> bool:
    """Whether frame `step` has enough futures. Only one of them is in memory at a time."""
    with NpzWriter(path.parent, NUMPY_LEVEL) as npz:

        def keep(future: Branch) -> None:
            for key, rows in _arrays(future).items():
                npz.append({key: rows[None, -settings.horizon :]})
            npz.append({"terminated": np.array([future.terminated])})

        if not distinct_futures(episode, step, info, settings, rng, _VISIBLE_SHARE, keep):
            return False
        start = step + 1 - settings.context
        context = episode.branch(
            start, episode.actions[start:step], allow_import=settings.allow_import
        )
        npz.append({f"context_{key}": rows for key, rows in _arrays(context).items()})
        place = {"episode_index": episode.index, "level_seed": episode.level_seed, "step": step}
        npz.append({key: np.array(number, np.int64) for key, number in place.items()})
        npz.save(path.name)
    return True


def _arrays(branch: Branch) -> Arrays:
    return {**branch.columns, "actions": branch.actions, "rewards": branch.rewards}


_HELP = {
    "count": f"Cases in each split. Default: {_DEFAULTS.count}, and {DEFAULT_COUNT} for `cases`.",
    "seed": f"Decides the cases. Default: {_DEFAULTS.seed}.",
    "context": f"Frames that a case's futures share. Default: {_DEFAULTS.context}.",
    "horizon": f"Actions in a future. Default: {_DEFAULTS.horizon}.",
    "futures": f"Futures in a case. Default: {_DEFAULTS.futures}.",
}
FORMAT = Format(
    description="contexts, each with true futures that differ",
    plan=_plan,
    numbers={name: Number(text, *RANGES[name]) for name, text in _HELP.items()},
    shared_options=["allow_import"],
    own_columns=["episode_index", "level_seed", "step", "terminated"],
    unit="cases",
    default_splits=["test"],
)
