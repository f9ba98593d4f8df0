"""The truth about a future's objects: where each one is, and what would show there without it.

A frame may hold a hundred objects, and each takes a drawing. So a future gives a few evenly spaced
frames, and each of those gives one object of each class, which counts for all of that class there.
Both are chosen at random, so that the sample favours no step and no object.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.procgen.eraser import Eraser
from dsbuild.measuring.cases.case import Objects
from dsbuild.measuring.cases.choosing import Place
from dsbuild.reading.episodes import Episode
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Frames

_VISIBLE_CHANGE, _FEWEST_PIXELS = 32, 4
_MOST_FRAMES = 8
_MOST_PIXELS = 96  # of one object, so that large ones and large frames cost no more to score


class ObjectFinder:
    def __init__(self, source: Source) -> None:
        self._source, self._eraser = source, Eraser(source.spec)

    def find(self, place: Place, horizon: int) -> Objects:
        """The objects of the recorded frames after this place."""
        episode, rng = Episode(self._source, place.episode), np.random.default_rng(place)
        actions = episode.actions[: place.step + horizon].tolist()
        self._eraser.start(episode.level_seed)
        self._eraser.skip(actions[: place.step])
        stride = -(-horizon // _MOST_FRAMES)
        first, found = int(rng.random() * stride), [np.empty((11, 0), np.uint16)]
        for step, action in enumerate(actions[place.step :]):
            self._eraser.act(action)
            if step % stride == first:
                found += self._sample(step, rng)
        return np.concatenate(found, axis=1)

    def _sample(self, step: int, rng: np.random.Generator) -> Iterator[Objects]:
        frame = self._eraser.draw()
        numbers, classes = self._eraser.objects()
        bare = self._eraser.without(numbers)
        for kind in np.unique(classes):
            alike = numbers[classes == kind]
            without = self._eraser.without(alike[[int(rng.random() * len(alike))]])
            pixels = np.divmod(_pixels_of_object(frame, without), frame.shape[1])
            table = np.empty((11, len(pixels[0])), np.uint16)
            table[:3], table[3:5] = [[step], [kind], [len(alike)]], pixels
            table[5:8], table[8:] = without[pixels].T, bare[pixels].T
            yield table


def _pixels_of_object(frame: Frames, without: Frames) -> NDArray[np.intp]:
    """The flat places of the pixels that differ, widened by one, unless the object hardly shows."""
    changes = np.max(cv2.split(cv2.absdiff(frame, without)), axis=0)
    places = np.flatnonzero(cv2.dilate(changes, np.ones((3, 3), np.uint8)) > 0)
    if len(places) > _MOST_PIXELS:
        places = places[np.arange(_MOST_PIXELS) * len(places) // _MOST_PIXELS]
    is_visible = np.count_nonzero(changes.take(places) >= _VISIBLE_CHANGE) >= _FEWEST_PIXELS
    return places if is_visible else places[:0]
