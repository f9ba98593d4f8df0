"""`dsbuild.export`: from a caller's options to a folder that appears once it is complete."""

import contextlib
import glob
import os
import secrets
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dsbuild.exporting import array_record, cases, gen_dgrl, hdf5, jafar, lapo, minari, mp4, parquet
from dsbuild.exporting.choosing import choose_episodes, common_columns, with_steps
from dsbuild.exporting.interface import (
    Destination,
    Format,
    Request,
    warn_of_lost_rewards,
)
from dsbuild.outputs.showing import locations_of
from dsbuild.play.playback import close_idle_playbacks
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.dataset import Dataset, Location
from dsbuild.reading.episodes import require_whole_episodes
from dsbuild.reading.selections import Splits, selections_of, sources_in
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.flags import flag_name
from dsbuild.spec.model import REDRAWN_FIELDS
from dsbuild.spec.values import respell
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.bar import open_bar, show_progress
from dsbuild.system.errors import RunError, UsageError
from dsbuild.system.files import local_path, sync

FORMATS: dict[str, Format] = {
    "npy": jafar.NPY,
    "tfrecord": jafar.TFRECORD,
    "minari": minari.FORMAT,
    "parquet": parquet.FORMAT,
    "hdf5": hdf5.FORMAT,
    "gen_dgrl": gen_dgrl.FORMAT,
    "lapo": lapo.FORMAT,
    "mp4": mp4.FORMAT,
    "array_record": array_record.FORMAT,
    "branches": cases.BRANCHES,
    "cases": cases.CASES,
}
FORMAT_OPTIONS = list(dict.fromkeys(name for one in FORMATS.values() for name in one.options))
FILTERS = ("split", "outcome", "policy", "min_length", "episodes")
# `jobs` is the most processes to use, which a format that writes in one process also keeps to.
_COMMON_OPTIONS = (*FILTERS, "replay", "allow_import", "jobs", *REDRAWN_FIELDS)


def export(
    path: Splits,
    output_dir: Location,
    *,
    format: str,
    split: str | Iterable[str] | None = None,
    outcome: str | Iterable[str] | None = None,
    policy: str | Iterable[str] | None = None,
    min_length: int | None = None,
    episodes: Location | None = None,
    replay: bool = False,
    allow_import: Iterable[str] = (),
    jobs: int | None = None,
    **options: Any,
) -> Path:
    """Convert episodes to another format, and return the new folder once it is complete.

    `path` is a dataset, a collection or a mixture, by its paths or open; or a split or a selection;
    or several of those by name, like `{**dataset, "train": selection}`. `options` are the other
    flags of `dsbuild export`, like `chunk_size=32`, `render_size=128` or `crf=18`.
    """
    options |= {"split": split, "outcome": outcome, "policy": policy, "min_length": min_length}
    options |= {"episodes": episodes, "replay": replay, "allow_import": allow_import, "jobs": jobs}
    write_export(path, output_dir, format, options)
    return local_path(output_dir)


def write_export(
    path: Splits, output_dir: Location, format_name: str, options: Mapping[str, Any]
) -> dict[str, dict[Split, int]]:
    """Check everything, and then write. Returns each game's number of episodes or cases by split.

    A dataset that stands alone is the game "".
    """
    known("format", format_name := respell(format_name, FORMATS), list(FORMATS))
    declared, given = FORMATS[format_name], _checked_options(format_name, options)
    splits = _drawn_as_asked(selections_of(path), given)
    sources, truth = sources_in(splits), given.get("ground_truth")
    if declared.only_frames and Spec.parse({"ground_truth": truth}).ground_truth:
        raise UsageError(f"{format_name} holds only frames, so it takes no --ground-truth")
    if any(len(selection.groups) > 1 for selection in splits.values()):
        warnings.warn("weights are not used: an export has each episode once", stacklevel=1)
    target = _check_target(local_path(output_dir), sources)
    # Splits that were handed over one by one are wanted, whichever the format usually takes.
    is_picked = isinstance(path, Chunks | Mapping) and not isinstance(path, Dataset)
    usual = SPLITS if is_picked or "episodes" in given else declared.default_splits
    asked = [name for name in SPLITS if name in (given["split"] or usual)]
    if "actions" in declared.needs and "min_length" not in given:
        splits = with_steps(splits, asked, format_name)

    requests, conversions = {}, {}
    own = {name: given[name] for name in declared.options if name in given}
    for game, chosen in choose_episodes(splits, asked, given).items():
        try:
            # A game's folder may be a link to somewhere outside its collection.
            place = _check_target(target / game, sources)
            requests[game] = _request(chosen, format_name, own, place)
            conversions[game] = declared.plan(requests[game])
        except UsageError as error:
            if not game:
                raise
            raise UsageError(f"{game}: {error}") from None

    total = sum(sum(conversion.counts.values()) for conversion in conversions.values())
    bar = open_bar("exporting", total, declared.unit)
    with bar, show_progress(False), _staged_folder(target) as folder:
        for game, conversion in conversions.items():
            close_idle_playbacks()  # those of a collection's other games
            (folder / game).mkdir(exist_ok=True)
            conversion.write(Destination(folder / game, bar.advance))
        if declared.finish:
            declared.finish(folder, requests)
    zeros = {name: 0 for name in asked if name in splits}
    return {game: {**zeros, **conversion.counts} for game, conversion in conversions.items()}


def formats_taking(option: str) -> list[str]:
    return [name for name, declared in FORMATS.items() if option in declared.options]


def _checked_options(format_name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given. Raises `UsageError` unless the format takes them all."""
    declared = FORMATS[format_name]
    known("option", options, list(dict.fromkeys([*_COMMON_OPTIONS, *FORMAT_OPTIONS])))
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in (*_COMMON_OPTIONS, *declared.options):
            raise UsageError(f"only {' or '.join(formats_taking(name))} takes {flag_name(name)}")
        if name in ("min_length", "jobs"):
            given[name] = whole_number(name, value, 1)
        elif name in declared.numbers:
            given[name] = declared.numbers[name].checked(name, value)
    return given | {"split": known("split", given.get("split", ()), SPLITS)}


def _drawn_as_asked(splits: dict[Split, Mixture], given: Mapping[str, Any]) -> dict[Split, Mixture]:
    drawing = {name: given[name] for name in REDRAWN_FIELDS if name in given}
    if not (drawing or given.get("replay")):
        return splits
    redraw = partial(Source.redrawn, drawing=drawing, allow_import=given.get("allow_import", ()))
    return {name: selection.with_sources(redraw) for name, selection in splits.items()}


def _request(
    splits: Mapping[Split, Mixture], format_name: str, options: Mapping[str, Any], target: Path
) -> Request:
    """Raises `UsageError` unless the episodes have all that the format needs."""
    declared, purpose = FORMATS[format_name], f"exporting to {format_name}"
    for source in sources_in(splits):
        if declared.needs_whole_episodes:
            require_whole_episodes(source, purpose)
        for fact in declared.needs:
            source.require(fact, purpose)
    if declared.only_frames:
        return Request(splits, ["frames"], options, target)
    columns = common_columns(splits)
    for name in set(columns).intersection(declared.own_columns):
        raise UsageError(f"{format_name} has a {name!r} of its own, so it can't hold that column")
    request = Request(splits, columns, options, target)
    if not declared.is_dataset:
        warn_of_lost_rewards(request)
    return request


def _check_target(target: Path, sources: Iterable[Source]) -> Path:
    """The target's real path, if a folder can be moved there without loss."""
    real = target.resolve()
    if any(real.is_relative_to(folder.resolve()) for folder in locations_of(sources)):
        raise UsageError(f"{target} is within the dataset; choose a folder outside it")
    if real.exists() and (not real.is_dir() or any(real.iterdir())):
        raise UsageError(f"{target} exists, and is not an empty folder; choose a new one")
    if real.is_mount() or real == Path.cwd():
        raise UsageError(
            f"{target} is a mount point or the working folder, so a finished export can't take "
            f"its place; choose a new folder in it"
        )
    return real


@contextlib.contextmanager
def _staged_folder(target: Path) -> Iterator[Path]:
    """A hidden folder beside the target, which takes its name once it is complete."""
    prefix = f".{target.name[:50]}.unfinished-"
    for other in target.parent.glob(f"{glob.escape(prefix)}*"):
        warnings.warn(f"delete {other}, unless another export is still writing it", stacklevel=1)
    folder = target.with_name(prefix + secrets.token_hex(4))
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"can't write to {target.parent}: {error.strerror}") from None
    try:
        yield folder
        for parent, _, names in os.walk(folder):
            for name in [*names, "."]:
                sync(Path(parent, name))
        folder.rename(target)  # It fails if someone has put files there in the meantime.
        sync(target.parent)
    except OSError as error:
        raise RunError(f"can't write {target}: {error}\nNothing of it was kept.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
