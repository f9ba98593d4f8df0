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
from dsbuild.exporting.choosing import choose_episodes, columns_for
from dsbuild.exporting.interface import Format, Request, warn_of_lost_rewards
from dsbuild.outputs.showing import folders_of
from dsbuild.play.playback import close_idle_playbacks
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.dataset import Dataset, Location, Splits, selections_of, sources_in
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import REDRAWN_FIELDS
from dsbuild.spec.values import flag_name, respell
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.bar import open_bar, show_progress
from dsbuild.system.errors import RunError, UsageError
from dsbuild.system.files import local_path, sync

_DECLARED = (
    *(jafar.NPY, jafar.TFRECORD, minari.FORMAT, parquet.FORMAT, hdf5.FORMAT, gen_dgrl.FORMAT),
    *(lapo.FORMAT, mp4.FORMAT, array_record.FORMAT, cases.BRANCHES, cases.CASES),
)
FORMATS = {declared.name: declared for declared in _DECLARED}
FORMAT_OPTIONS = list(dict.fromkeys(name for one in _DECLARED for name in one.options))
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
    """Export, and return how many episodes or cases each game has in each split.

    A dataset that stands alone is the game "".
    """
    known("format", format_name := respell(format_name, FORMATS), list(FORMATS))
    declared = FORMATS[format_name]
    given = _checked_options(declared, options)
    splits = _drawn_as_asked(selections_of(path), given)
    target = _check_target(local_path(output_dir), sources_in(splits))
    # Splits that were handed over one by one are wanted, whichever the format usually takes.
    is_picked = isinstance(path, Chunks | Mapping) and not isinstance(path, Dataset)
    usual = SPLITS if is_picked or "episodes" in given else declared.default_splits
    asked = [name for name in SPLITS if name in (given["split"] or usual)]
    games = choose_episodes(splits, asked, given, declared)

    own = {name: given[name] for name in declared.options if name in given}
    cases_each = own.get("count", declared.num_cases)
    total = sum(cases_each or one.num_episodes for game in games.values() for one in game.values())
    counts = {game: {name: 0 for name in asked if name in splits} for game in games}
    bar = open_bar("exporting", total, declared.unit)

    def advance(game: str, split: Split) -> None:
        counts[game][split] += 1
        bar.advance()

    with bar, show_progress(False), _staged_folder(target) as folder:
        for game, chosen in games.items():
            close_idle_playbacks()  # those of a collection's other games
            (folder / game).mkdir(exist_ok=True)
            columns, on_unit = columns_for(chosen, declared), partial(advance, game)
            request = Request(chosen, columns, own, folder / game, target / game, on_unit)
            declared.write(request)
            if not (declared.only_frames or declared.is_dataset):
                warn_of_lost_rewards(request)
        if declared.finish:
            declared.finish(folder, games)
    return counts


def formats_taking(option: str) -> list[str]:
    return [name for name, declared in FORMATS.items() if option in declared.options]


def _checked_options(declared: Format, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given. Raises `UsageError` unless the format takes them all."""
    known("option", options, list(dict.fromkeys([*_COMMON_OPTIONS, *FORMAT_OPTIONS])))
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in (*_COMMON_OPTIONS, *declared.options):
            raise UsageError(f"only {' or '.join(formats_taking(name))} takes {flag_name(name)}")
        if name in ("min_length", "jobs"):
            given[name] = whole_number(name, value, 1)
        elif name in declared.numbers:
            given[name] = declared.numbers[name].checked(name, value)
    truth = given.get("ground_truth")
    if declared.only_frames and Spec.parse({"ground_truth": truth}).ground_truth:
        raise UsageError(f"{declared.name} holds only frames, so it takes no --ground-truth")
    return given | {"split": known("split", given.get("split", ()), SPLITS)}


def _drawn_as_asked(splits: dict[Split, Mixture], given: Mapping[str, Any]) -> dict[Split, Mixture]:
    drawing = {name: given[name] for name in REDRAWN_FIELDS if name in given}
    if not (drawing or given.get("replay")):
        return splits
    redraw = partial(Source.redrawn, drawing=drawing, allow_import=given.get("allow_import", ()))
    return {name: selection.with_sources(redraw) for name, selection in splits.items()}


def _check_target(target: Path, sources: Iterable[Source]) -> Path:
    """The target's real path, if a folder can be moved there without loss."""
    real = target.resolve()
    if any(real.is_relative_to(folder.resolve()) for folder in folders_of(sources)):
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
