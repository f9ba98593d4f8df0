"""Playable clips: each is one picture of all its frames, small enough for the page's budget."""

import base64
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from dsbuild.outputs.preview.overlays import NO_OVERLAY, Overlay
from dsbuild.outputs.preview.scenes import Scene, episode_scene
from dsbuild.outputs.showing import Selections, has_frames
from dsbuild.reading.sources.mixture import Filters, Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import OUTCOMES, Outcome

MAX_CLIPS, _CLIP_BYTES = 16, 330_000
"""The most that a page has, and that each may take. Together that is 7 MB in base64."""
_LARGEST_SIDE = 192
_PER_ROW = 4
_MAX_FRAMES = 400
_MAX_PIXELS = 8_000_000  # A browser holds them all, decoded.
_LONGEST_CAPTION = 24


class Clip(NamedTuple):
    title: str
    details: str
    size: tuple[int, int]
    """Width and height of a frame in the picture, which has them in rows."""
    picture: str
    captions: list[list[str]]
    note: str


def choose_clips(splits: Selections, overlay: Overlay = NO_OVERLAY) -> dict[Outcome, list[Clip]]:
    """A few of one dataset's episodes for each outcome that occurs."""
    visible = [selection.where(has_frames(selection)) for selection in splits.values()]
    return {
        outcome: [make_clip(episode_scene(*example), overlay) for example in examples]
        for outcome in OUTCOMES
        if (examples := _examples(visible, outcome))
    }


def _examples(selections: Sequence[Mixture], outcome: Outcome) -> list[tuple[Source, int]]:
    """The first episodes that ended so, with the policies taking turns."""

    def firsts(policy: str) -> Iterator[tuple[Source, int]]:
        for selection in selections:
            indices = selection.matching(Filters([outcome], [policy])).indices(0)
            yield from ((selection.sources[0], index) for index in indices[:_PER_ROW].tolist())

    turns = itertools.zip_longest(*map(firsts, selections[0].policies))
    return [example for example in itertools.chain(*turns) if example][:_PER_ROW]


def make_clip(scene: Scene, overlay: Overlay = NO_OVERLAY, panels: int = 1) -> Clip:
    """A clip with exact pixels if they fit; else with lossy ones, and then with fewer frames.

    `panels` is the number of pictures that stand side by side in each of the scene's frames.
    """
    height, width, _ = scene.frame_shape
    zoom = _LARGEST_SIDE / max(height, width / panels)
    zoom = min(zoom, max(1, int(zoom)) if "boxes" in overlay.kinds else 1)  # They need the room.
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    count, lossless = min(scene.num_frames, _MAX_FRAMES, _MAX_PIXELS // math.prod(size)), True
    while True:
        shots = [(overlay.draw(row, size), caption) for row, caption in scene.play(count)]
        strip = _strip_of([picture for picture, _ in shots])
        if lossless and len(data := _webp(strip, lossless=True)) > _CLIP_BYTES:
            lossless = False
        if not lossless:
            data = _webp(strip, lossless=False)
        if len(data) <= _CLIP_BYTES:
            break
        count = max(2, int(0.9 * count * _CLIP_BYTES / len(data)))
    notes = {
        f"{count:,} of {scene.num_frames:,} frames": count < scene.num_frames,
        "reduced": zoom < 1,
        "lossy": not lossless,
    }
    return Clip(
        title=scene.title,
        details=scene.details,
        size=size,
        picture=base64.b64encode(data).decode(),
        captions=[[_clipped(text) for text in caption] for _, caption in shots],
        note=", ".join(note for note, applies in notes.items() if applies),
    )


def _strip_of(pictures: Sequence[Image.Image]) -> Image.Image:
    (width, height), columns = pictures[0].size, math.ceil(math.sqrt(len(pictures)))
    strip = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height))
    for number, picture in enumerate(pictures):
        strip.paste(picture, (number % columns * width, number // columns * height))
    return strip


def _webp(picture: Image.Image, *, lossless: bool) -> bytes:
    file = io.BytesIO()
    picture.save(file, "WEBP", lossless=lossless, quality=30 if lossless else 85, method=1)
    return file.getvalue()


def _clipped(text: str) -> str:
    """The text, cut by bytes, which bounds its size in the page even if all must be escaped."""
    return text.encode(errors="replace")[:_LONGEST_CAPTION].decode(errors="ignore")
