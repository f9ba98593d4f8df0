"""Masks, boxes and ids, laid over frames."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

from dsbuild.format.columns import Arrays
from dsbuild.outputs.showing import showable
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.spec.environment import GroundTruthKind
from dsbuild.system.arguments import known

NEEDS: dict[str, GroundTruthKind] = {"mask": "mask", "boxes": "state", "ids": "instances"}
"""The kinds of overlay, and the ground truth that each one shows."""

_COLOURS = (
    *("#000000", "#ffffff", "#ffd400", "#2f7bff", "#ff3b30", "#20d060"),
    *("#e040fb", "#00e0e0", "#ff8c1a", "#8c5cff", "#b4e61e", "#ff9ec4"),
)
_PALETTE = np.resize(np.array([ImageColor.getrgb(c) for c in _COLOURS], np.uint8), (256, 3))
_ID_PALETTE = np.array(  # The golden angle keeps the hues of near numbers far apart.
    [(0, 0, 0), (255, 255, 255)]
    + [ImageColor.getrgb(f"hsv({n * 137.508 % 360:.0f},90%,100%)") for n in range(89)],
    np.uint8,
)
_Key = TypeVar("_Key")
_MASK_OPACITY = 0.55
_SMALLEST_WITH_ID = 16  # in pixels of the picture


@dataclass(frozen=True)
class Overlay:
    kinds: Collection[str] = ()
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of each game's classes."""

    @property
    def legends(self) -> dict[str, list[tuple[str, str]]]:
        """The name and the colour of each class but the background, for each game."""
        return {
            game: list(zip(names, _COLOURS, strict=False))[1:]
            for game, names in self.classes.items()
            if set(self.kinds) != {"ids"}
        }

    def draw(self, row: Arrays, size: tuple[int, int]) -> Image.Image:
        """The row's frame at this width and height. Lines are drawn last, so that they are thin."""
        height, width, _ = row["frames"].shape
        shrinks = size[0] < width
        picture = Image.fromarray(row["frames"])
        if "mask" in self.kinds:
            picture = Image.blend(picture, Image.fromarray(_PALETTE[row["mask"]]), _MASK_OPACITY)
        if "ids" in self.kinds:
            colours = _id_colours(np.pad(row["entity_ids"], (1, 0)))[row["instance_mask"]]
            picture = Image.blend(picture, Image.fromarray(colours), _MASK_OPACITY)
        picture = picture.resize(
            size, Image.Resampling.BOX if shrinks else Image.Resampling.NEAREST
        )
        if "boxes" in self.kinds:
            pen, zoom = ImageDraw.Draw(picture), np.tile(np.divide(size, (width, height)), 2)
            for kind, *box in row["entities"][: row["num_entities"], :5]:
                left, top, right, bottom = np.rint(box * zoom).tolist()
                colour = tuple(_PALETTE[int(kind)].tolist())
                pen.rectangle((left - 1, top - 1, right, bottom), outline=colour)
        if "ids" in self.kinds:
            _write_ids(picture, row, size[0] / width, size[1] / height)
        return picture


def _id_colours(ids: NDArray[np.int32]) -> NDArray[np.uint8]:
    """Black for no object, white for the agent, and a hue for any other."""
    return _ID_PALETTE[np.where(ids < 2, ids, 2 + ids % (len(_ID_PALETTE) - 2))]


def _write_ids(picture: Image.Image, row: Arrays, across: float, down: float) -> None:
    """Write each id on its entity, unless that is too small to be seen beside it."""
    pen = ImageDraw.Draw(picture)
    for place in np.unique(row["instance_mask"][row["instance_mask"] > 0]) - 1:
        left, top, right, bottom = row["entities"][place, 1:5] * [across, down, across, down]
        if max(right - left, bottom - top) >= _SMALLEST_WITH_ID:
            centre, text = ((left + right) / 2, (top + bottom) / 2), str(row["entity_ids"][place])
            pen.text(centre, text, "white", anchor="mm", stroke_width=1, stroke_fill="black")


NO_OVERLAY = Overlay()


def overlaid(
    selections: Mapping[_Key, Mixture], names: str | Iterable[str], allow_import: Iterable[str]
) -> tuple[dict[_Key, Mixture], Overlay]:
    """The selections with frames and all that these overlays show, and the overlay for them."""
    words = ",".join([names] if isinstance(names, str) else names).lower().replace(",", " ").split()
    kinds = known("overlay", words, list(NEEDS)) or []
    truth = {NEEDS[kind] for kind in kinds}
    shown = {key: showable(selection, allow_import, truth) for key, selection in selections.items()}
    sources = [source for selection in shown.values() for source in selection.sources if kinds]
    return shown, Overlay(kinds, {source.spec.env: source.class_names for source in sources})
