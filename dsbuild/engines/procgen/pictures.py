"""Decoding only those of Procgen's pictures that are needed, and each once for a whole build.

Left to itself, the library decodes the pictures of all 16 games when the first game is made: 380 MB
of pixels. It is given a one-pixel stand-in for each instead. A game's sprites then take the place
of their stand-ins before its first level is made, because objects take their shape from them. A
background is decoded when a level first shows it. The library's own Qt does the decoding.

The pixels lie in shared memory, so what one forked worker decodes serves all the others. That needs
no lock: two that decode the same picture write the same bytes, and only then mark it as ready.
"""

import ctypes
import functools
import mmap
import os
import re
import struct
import threading
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from dsbuild.engines.procgen import offsets
from dsbuild.engines.procgen.offsets import SHARED_POINTER, WORD, GameFields, word_at
from dsbuild.system.errors import RunError

TYPES = 100
"""The number of types of object that a game may have."""
SOLID, PREMULTIPLIED = 4, 6  # Qt's formats for backgrounds and for sprites
_PNG_SIZE = struct.Struct(">16xII")
_Image = c_size_t * 4  # room for a `QImage`

_setting_up = threading.Lock()
os.register_at_fork(
    before=_setting_up.acquire,
    after_in_parent=_setting_up.release,
    after_in_child=_setting_up.release,
)


class _Functions:
    """Functions that the library doesn't export. An object is returned in the first argument."""

    def __init__(self, base: int) -> None:
        def at(offset: int, result: Any, *arguments: Any) -> Callable[..., Any]:
            return ctypes.CFUNCTYPE(result, c_void_p, *arguments)(base + offset)

        self.common_sprites = at(offsets.COMMON_SPRITES, None, c_int, c_void_p)
        self.sprite = at(offsets.SPRITE, None, c_void_p)
        self.image_from_file = at(offsets.IMAGE_FROM_FILE, None, c_char_p, c_int, c_char_p)
        self.image_over = at(
            offsets.IMAGE_OVER_PIXELS, None, c_void_p, c_int, c_int, c_int, c_void_p, c_void_p
        )
        self.convert_in_place = at(offsets.IMAGE_CONVERT_IN_PLACE, c_bool, c_int, c_int)
        self.converted = at(offsets.IMAGE_CONVERTED, None, c_void_p, c_int, c_int)
        self.pixels = at(offsets.IMAGE_PIXELS, c_void_p)
        self.destroy = at(offsets.IMAGE_DESTROY, None)


class _Picture:
    """A picture in the place of the stand-in at `image`. Its pixels are zeros until it loads."""

    def __init__(self, functions: _Functions, image: int, path: Path, kind: int) -> None:
        self._functions, self._path, self._kind = functions, path, kind
        try:
            with path.open("rb") as file:
                width, height = _PNG_SIZE.unpack(file.read(_PNG_SIZE.size))
        except (FileNotFoundError, struct.error):
            raise self._damaged() from None
        self._size = 4 * width * height
        self._memory = mmap.mmap(-1, self._size + 1)  # The last byte says that it is ready.
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        # It is never unmapped, because another thread may still be drawing when Python shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._memory))
        functions.destroy(image)
        functions.image_over(image, self._address, width, height, kind, None, None)

    def load(self) -> None:
        if self._memory[-1]:
            return
        functions, image, file = self._functions, _Image(), self._path.read_bytes()
        functions.image_from_file(image, file, len(file), b"png")
        if not functions.convert_in_place(image, self._kind, 0):
            original, image = image, _Image()
            functions.converted(image, original, self._kind, 0)
            functions.destroy(original)
        if not (pixels := functions.pixels(image)):
            raise self._damaged()
        ctypes.memmove(self._address, pixels, self._size)
        functions.destroy(image)
        self._memory[-1] = True

    def _damaged(self) -> RunError:
        return RunError(
            f"Procgen's picture {self._path} could not be decoded. "
            f"Unless memory ran out, it is missing or damaged: install dsbuild again."
        )


class _Pictures:
    def __init__(self, base: int, folder: Path) -> None:
        self._base, self._folder, self._functions = base, folder, _Functions(base)
        self._pictures: dict[int, _Picture] = {}  # by the address of their `QImage`
        self._backgrounds: dict[int, list[_Picture]] = {}  # by a kind of game's method table

    def prepare(self, game: int) -> Callable[[], None]:
        if (kind := word_at(game)) not in self._backgrounds:
            for name, image in self._sprites_of(game):
                self._picture(image, name, PREMULTIPLIED).load()
            self._backgrounds[kind] = [
                self._picture(image, name, SOLID) for name, image in self._backgrounds_of(game)
            ]
        backgrounds, fields = self._backgrounds[kind], GameFields.from_address(game)
        return lambda: backgrounds[fields.background_index].load()

    def _picture(self, image: int, name: str, kind: int) -> _Picture:
        if image not in self._pictures:
            self._pictures[image] = _Picture(self._functions, image, self._folder / name, kind)
        return self._pictures[image]

    def _sprites_of(self, game: int) -> Iterator[tuple[str, int]]:
        signature = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p)
        own_sprites = signature(word_at(word_at(game) + offsets.ASSET_FOR_TYPE * WORD))
        names = (c_size_t * 3)()  # an empty vector of strings, which both functions append to
        for type_ in range(TYPES):
            own_sprites(game, type_, names)
            self._functions.common_sprites(game, type_, names)
        for name in _items(ctypes.addressof(names), WORD):
            image = (c_size_t * 2)()  # a shared pointer
            self._functions.sprite(image, name)
            yield ctypes.string_at(word_at(name)).decode(), image[0]

    def _backgrounds_of(self, game: int) -> Iterator[tuple[str, int]]:
        constants = offsets.BACKGROUND_NAMES
        text = ctypes.string_at(self._base + constants.start, len(constants))
        every = [name.decode() for name in re.findall(rb"\w+_backgrounds\w*/[\w-]+\.png", text)]
        images = GameFields.from_address(game).backgrounds
        starts = offsets.BACKGROUND_LISTS[images - self._base]
        names = [name for start in starts for name in every if name.startswith(start)]
        return zip(names, map(word_at, _items(images, SHARED_POINTER)), strict=True)


_pictures_of = functools.cache(_Pictures)


def load_sprites(game: int, base: int, folder: Path) -> Callable[[], None]:
    """Load the sprites of the `Game` at an address, before its first level.

    Its library lies at `base`. Returns a function that loads the current level's background.
    """
    with _setting_up:
        return _pictures_of(base, folder).prepare(game)


def _items(vector: int, size: int) -> range:
    """The addresses of a C++ vector's items."""
    return range(word_at(vector), word_at(vector + WORD), size)
