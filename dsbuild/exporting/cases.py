"""Test sets for world models: the `cases` that `score` takes, and `branches` for other metrics."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsbuild.exporting.interface import Format, Request
from dsbuild.format.columns import Arrays, columns_of
from dsbuild.format.npz import NUMPY_LEVEL, NpzWriter
from dsbuild.measuring.cases.case import write_cases
from dsbuild.measuring.cases.choosing import BRANCHES_COUNT, NUMBERS, Chooser, Place, Settings
from dsbuild.measuring.cases.truth import ChosenCases
from dsbuild.reading.episodes import Branch, Episode
from dsbuild.spec.episode import Split
from dsbuild.system.errors import UsageError

_DIFFERENCE = 1 / 500  # of the pixels. Most games' agents cover about that.
_MAX_FAILURES_IN_A_ROW = 200


def _choosers(request: Request, settings: Settings) -> dict[Split, Chooser]:
    sources = request.sources
    if len(sources) > len(request.splits) or len({s.manifest.root_sha256 for s in sources}) > 1:
        raise UsageError("this format takes one dataset; merge them with array_record first")
    return {
        split: Chooser(selection.sources[0], selection.indices(0), settings)
        for split, selection in request.splits.items()
    }


def _write_cases(request: Request) -> None:
    if len(request.splits) > 1:
        raise UsageError("cases come from one split, so give --split once")
    [(split, chooser)] = _choosers(request, Settings(**request.options)).items()
    cases = ChosenCases(chooser)
    write_cases(cases.recorded(), request.folder, lambda: request.advance(split))
    write_cases(cases.events(), request.folder)
    cases.description.write(request.folder)


def _write_branches(request: Request) -> None:
    settings = Settings(**{"count": BRANCHES_COUNT, **request.options}, difference=_DIFFERENCE)
    source = request.sources[0]
    source.spec.capabilities.require("play", "exporting to branches")
    columns = set(columns_of(source.info))
    for name in columns.intersection(f"context_{column}" for column in columns):
        raise UsageError(f"branches has a {name!r} of its own, so it can't hold that column")
    for split, chooser in _choosers(request, settings).items():
        _write_split(request, split, chooser)
    description = {name: getattr(settings, name) for name in NUMBERS} | {
        "content_sha256": source.content_sha256,
        "spec": source.spec.model_dump(mode="json"),
        "environment": source.info.model_dump(mode="json"),
    }
    (request.folder / "branches.json").write_text(json.dumps(description, indent=2) + "\n")


def _write_split(request: Request, split: Split, chooser: Chooser) -> None:
    """The first contexts that have enough futures. Raises `UsageError` when they run out."""
    (folder := request.folder / split).mkdir()
    settings, tried, found, failures = chooser.settings, 0, 0, 0
    for place in chooser.contexts():
        tried += 1
        if _write_futures(chooser, place, folder / f"{found:06}.npz"):
            found, failures = found + 1, 0
            request.advance(split)
            if found == settings.count:
                return
        elif (failures := failures + 1) == _MAX_FAILURES_IN_A_ROW:
            break
    raise UsageError(
        f"found only {found:,} of {settings.count:,} cases in {chooser.source}. It has "
        f"{chooser.num_contexts:,} contexts, and of the {tried:,} that were tried, no others had "
        f"{settings.futures} futures that last {settings.horizon} steps and differ.\n"
        "Lower --count, --context or --futures, or change --horizon."
    )


def _write_futures(chooser: Chooser, place: Place, path: Path) -> bool:
    """Whether the place has enough futures. Only one of them is in memory at a time."""
    settings, episode = chooser.settings, Episode(chooser.source, place.episode)
    with NpzWriter(path.parent, NUMPY_LEVEL) as npz:
        for future in chooser.futures(place, chooser.source):
            npz.append({k: rows[None, -settings.horizon :] for k, rows in _arrays(future).items()})
            npz.append({"terminated": np.array([future.terminated])})
            del future
        if npz.rows("terminated") < settings.futures:
            return False
        start = place.step + 1 - settings.context
        actions = episode.actions[start : place.step]
        context = episode.branch(start, actions, allow_import=settings.allow_import)
        npz.append({f"context_{key}": rows for key, rows in _arrays(context).items()})
        where = {
            "episode_index": episode.index,
            "level_seed": episode.level_seed,
            "step": place.step,
        }
        npz.append({key: np.array(number, np.int64) for key, number in where.items()})
        npz.save(path.name)
    return True


def _arrays(branch: Branch) -> Arrays:
    return {**branch.columns, "actions": branch.actions, "rewards": branch.rewards}


CASES = Format(
    name="cases",
    description="a model's inputs, for `dsbuild score`",
    write=_write_cases,
    numbers=NUMBERS,
    shared_options=["allow_import"],
    num_cases=Settings.count,
    default_splits=["test"],
    needs_whole_episodes=False,
    only_frames=True,
)
BRANCHES = replace(
    CASES,
    name="branches",
    description="contexts, each with true futures that differ",
    write=_write_branches,
    numbers=NUMBERS | {"futures": NUMBERS["futures"]._replace(lowest=2)},
    num_cases=BRANCHES_COUNT,
    needs_whole_episodes=True,
    only_frames=False,
    own_columns=["episode_index", "level_seed", "step", "terminated"],
)
