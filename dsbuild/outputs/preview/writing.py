"""`dsbuild.preview`: from a caller's options to a picture or an animation in a file."""

import itertools
import warnings
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import GifImagePlugin, Image, ImageChops

from dsbuild.outputs.preview.drawing import Tiles, animate, draw_sheet
from dsbuild.outputs.preview.overlays import Overlay, overlaid
from dsbuild.outputs.preview.scenes import Scene, branch_scene, episode_scene, scenes_of_each
from dsbuild.outputs.showing import Selections, by_dataset, first_with_frames, output_file
from dsbuild.reading.dataset import Location, Splits, selections_of, sources_in
from dsbuild.reading.episodes import Branch, Episode
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import Number, known, whole_number
from dsbuild.system.errors import UsageError, import_extra
from dsbuild.system.files import publish, staged

_FPS, _SCENES = 15, 6
NUMBERS = {
    "count": Number(f"Episodes. Default: {_SCENES}, or 1 of each game.", 1, 100),
    "frames": Number("Evenly spaced frames of each episode. Default: 8 in a .png, else all.", 2),
    "scale": Number("Enlarge frames N times. Default: to about 200 pixels.", 1, 32),
    "fps": Number(f"An animation's speed, like 12.5. Default: {_FPS}.", 0.1, 50, is_whole=False),
}


def preview(
    path: Splits | Episode | Branch,
    output: Location,
    *,
    split: str | None = None,
    episode: int | Iterable[int] = (),
    outcome: str | Iterable[str] = (),
    policy: str | Iterable[str] = (),
    count: int | None = None,
    frames: int | None = None,
    scale: int | None = None,
    fps: float = _FPS,
    overlay: str | Iterable[str] = (),
    allow_import: Iterable[str] = (),
) -> Path:
    """Draw episodes as a contact sheet (.png) or an animation (.gif, .mp4), and return its path.

    `path` is an episode, a branch, or whatever `export` takes, such as a dataset or a selection.
    `episode` names them by index. Otherwise they are the first `count` of that `outcome` and
    `policy`. `frames` limits how many frames of each are shown, and `scale` enlarges them.
    `overlay` lays Procgen's `mask`, `boxes` or `ids` over them. A light copy is drawn by replay,
    for which `allow_import` is as in `open`.
    """
    numbers = {"count": count, "frames": frames, "scale": scale, "fps": fps}
    for name in (name for name, value in numbers.items() if value is not None):
        NUMBERS[name].checked(name, numbers[name])
    indices = [whole_number("episode", index, 0) for index in _several(episode)]
    outcomes, policies = _several(outcome), _several(policy)
    if count and indices:
        warnings.warn("--count is not used: --episode names the episodes", stacklevel=1)

    if isinstance(path, Episode | Branch):
        if split or indices or outcomes or policies or count:
            raise UsageError(f"{path} is shown alone, so no option can choose among episodes")
        sources = [path._source]
        scenes, layers = _alone(path, overlay, allow_import)
    else:
        sources = sources_in(splits := selections_of(path))
        shown, layers = overlaid(_of_each_dataset(splits, split), overlay, allow_import)
        are_games = len(shown) > 1 and all(source.member.name for source in sources)
        each = count or (1 if are_games else max(1, _SCENES // len(shown)))
        scenes = scenes_of_each(shown, each, indices, outcomes, policies)

    target = output_file(output, sources)
    if (suffix := target.suffix.lower()) not in (".png", ".gif", ".mp4"):
        raise UsageError(f"{target} should end in .png (a contact sheet), .gif or .mp4")
    if suffix == ".png" and fps not in (None, _FPS):
        warnings.warn("--fps is not used: a .png doesn't move", stacklevel=1)
    tiles = Tiles(scenes[0].frame_shape, scale, layers)
    with staged(target.parent) as file:
        if suffix == ".png":
            draw_sheet(scenes, tiles, frames).save(file, "PNG")
        else:
            write = _write_gif if suffix == ".gif" else _write_mp4
            write(animate(scenes, tiles, frames), float(fps or _FPS), file)
        publish(file, target, overwrite=True)
    return target


def _of_each_dataset(splits: Selections, split: str | None) -> dict[str, Mixture]:
    """Each dataset's selection in this split, or else in its first that has frames."""
    known("split", split, SPLITS)
    if split and split not in splits:
        raise UsageError(f"there is no {split} here, only {' and '.join(splits)}")
    datasets = by_dataset({name: own for name, own in splits.items() if split in (None, name)})
    return {name: first_with_frames(own) for name, own in datasets.items()}


def _alone(
    shown: Episode | Branch, overlay: str | Iterable[str], allow_import: Iterable[str]
) -> tuple[list[Scene], Overlay]:
    selections, layers = overlaid({"": Mixture.of([shown._source])}, overlay, allow_import)
    [source] = selections[""].sources
    if isinstance(shown, Episode):
        return [episode_scene(source, shown.index)], layers
    if source.spec.ground_truth != shown._source.spec.ground_truth:
        raise UsageError(
            "this branch lacks the ground truth for that overlay; branch from a dataset that is "
            "opened with that `ground_truth`"
        )
    return [branch_scene(shown)], layers


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _write_gif(pictures: Iterator[Image.Image], fps: float, path: Path) -> None:
    """Write a GIF with Pillow's pieces. Its own writer would hold every picture in memory."""
    before = None
    with path.open("wb") as file:
        pairs = itertools.pairwise(itertools.chain(pictures, [None]))
        for number, (picture, following) in enumerate(pairs):
            assert picture
            changed = before and ImageChops.difference(picture, before).getbbox()
            box = changed or (0, 0, *picture.size)
            part = _with_palette(picture.crop(box))
            if before is None:
                file.writelines(GifImagePlugin.getheader(part.copy(), info={"loop": 0})[0])
            # A GIF counts in hundredths of a second. The pause lets the last ending be seen.
            ticks = round(100 * (number + 1) / fps) - round(100 * number / fps)
            options = {"duration": 10 * ticks if following else 1000, "include_color_table": True}
            file.writelines(GifImagePlugin.getdata(part, box[:2], disposal=1, **options))
            before = picture
        file.write(b";")


def _with_palette(picture: Image.Image) -> Image.Image:
    return picture.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)


def frame_rate(fps: float) -> Fraction:
    """The rate as a video states it. Television's rates, like 30000/1001, stay exact."""
    return Fraction(fps).limit_denominator(1001)


def _write_mp4(pictures: Iterator[Image.Image], fps: float, path: Path) -> None:
    """Write H.264 in 4:2:0 with its index at the front, which every browser and player takes."""
    av = import_extra("av", extra="video", purpose="writing an .mp4")
    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as file:
        stream = file.add_stream(
            "libx264", frame_rate(fps), options={"crf": "18", "preset": "veryfast"}
        )
        stream.width, stream.height = (first := next(pictures)).size
        stream.pix_fmt = "yuv420p"
        for picture in itertools.chain([first], pictures):
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())
