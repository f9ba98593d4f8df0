"""An episode for each video, with the steps in the `.npz` that our export puts beside it."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dsbuild.importing.clips import Clip, reading
from dsbuild.importing.npz import Npz
from dsbuild.spec.environment import Frames
from dsbuild.system.errors import import_extra, printable

_SUFFIXES = ".3gp .avi .flv .gif .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv .y4m"
"""Those of files that are damaged if they hold no video. Any other may simply be something else."""
_STEPS = ("actions", "rewards", "terminated")


def read(path: Path) -> Iterator[Clip]:
    av = import_extra("av", extra="video", purpose="importing video")
    if path.suffix.lower() not in _SUFFIXES.split() and not _is_moving(av, path):
        return
    rows = ({"frames": frame} for frame in _frames(av, path))
    clip = Clip(files=(path,), rows=rows, steps={}, has_last_frame=True)
    if (beside := path.with_suffix(".npz")).exists():
        with reading(beside):
            if "level_seed" in (npz := Npz(beside)).names:
                clip = _with_steps(clip, npz)
    yield clip


def _is_moving(av: Any, path: Path) -> bool:
    """Whether FFmpeg finds two frames in it. It finds one in any picture."""
    with contextlib.suppress(av.FFmpegError, ValueError):
        return len(list(itertools.islice(_frames(av, path), 2))) == 2
    return False


def _with_steps(clip: Clip, npz: Npz) -> Clip:
    rows = clip.rows
    if columns := {name: name for name in npz.notes.get("columns", ())}:
        others = npz.rows(columns, npz.notes["rows"])
        rows = (row | other for row, other in zip(clip.rows, others, strict=True))
    steps = {name: npz[name] for name in _STEPS if name in npz.names}
    files = (*clip.files, npz.path)
    return replace(clip, files=files, rows=rows, steps=steps, labels=npz.labels(), notes=npz.notes)


def _frames(av: Any, path: Path) -> Iterator[Frames]:
    """The frames, of which there is at least one. FFmpeg only logs that a file is damaged."""
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    frames, errors = _decoded(av, path), []
    while True:
        # Captures form one stack, so none may stay open while this generator waits.
        with av.logging.Capture(local=False) as logged:
            frame = next(frames, None)
        errors += logged[:1]
        if frame is None:
            break
        yield frame
    if errors:
        problem = f"{path} is damaged, and may lack frames: {errors[0][2].strip()}"
        warnings.warn(printable(problem), stacklevel=1)


def _decoded(av: Any, path: Path) -> Iterator[Frames]:
    """The frames, turned as a player shows them."""
    # It gets an open file and no protocol, so a playlist can't make it open a URL or another file.
    options = {"protocol_whitelist": "none"}
    # Before PyAV 19, a title that is not UTF-8 is an error by default.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    with path.open("rb") as file, av.open(file, container_options=options, **lenient) as container:
        cover = av.stream.Disposition.attached_pic
        streams = [one for one in container.streams.video if cover not in one.disposition]
        is_video, frame = streams and container.format.name != "tty", None  # That one shows text.
        for frame in container.decode(streams[0]) if is_video else ():
            yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    if frame is None:
        raise ValueError("it holds no video")
