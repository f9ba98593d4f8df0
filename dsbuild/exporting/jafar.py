"""The layouts of Jafar and of its TFRecord fork, which hold only frames."""

import itertools
import math
import struct
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from dsbuild.exporting.interface import Format, Request, each_split
from dsbuild.spec.episode import Split
from dsbuild.system.errors import UsageError, import_extra

FILE_BYTES = 128 << 20  # The fork shuffles by interleaving files, so there should be many.
_MAX_VIDEO_BYTES = 2**31 - 1024  # Protocol buffers end at 2 GiB.


def _write_npy(request: Request, split: Split) -> None:
    """Write the frames of each episode to a `.npy` file, and a list of those."""
    (request.folder / split).mkdir()
    entries = []
    for index, episode in request.episodes(split):
        name = f"{split}/episode_{index}.npy"
        shape = (episode.length + 1, *request.sources[0].info.frame_shape)
        with (request.folder / name).open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(piece["frames"].data for piece in request.pieces(episode))
        # Jafar opens the path as it stands, from whatever its working folder is.
        entries.append({"path": str(request.target / name), "length": shape[0]})
        request.advance(split)
    np.save(request.folder / split / "metadata.npy", np.array(entries))


def _write_tfrecord(request: Request, split: Split) -> None:
    """Write a `tf.train.Example` with the frames of each episode.

    The few bytes around the pixels are made here. TensorFlow would be a gigabyte to install, and
    would need each episode in memory twice.
    """
    crc = import_extra("google_crc32c", extra="tfrecord", purpose="exporting to tfrecord").extend
    height, width, channels = shape = request.sources[0].info.frame_shape
    longest = int(request.splits[split].lengths.max()) + 1
    if longest * math.prod(shape) > _MAX_VIDEO_BYTES:
        raise UsageError(
            f"{request.splits[split]} has an episode of {longest * math.prod(shape):,} bytes, and "
            f"a tf.train.Example can't exceed 2 GiB; choose another format"
        )
    (request.folder / split).mkdir()
    remaining = (episode for _, episode in request.episodes(split))
    for number, first in enumerate(remaining):
        with (request.folder / split / f"shard-{number:05d}.tfrecord").open("wb") as file:
            for episode in itertools.chain([first], remaining):
                frames = episode.length + 1
                numbers = {"height": height, "width": width, "channels": channels}
                size = frames * math.prod(shape)
                head = _example_head(numbers | {"sequence_length": frames}, size)
                pixels = (piece["frames"].tobytes() for piece in request.pieces(episode))
                _write_checked(file, [struct.pack("<Q", len(head) + size)], crc)
                _write_checked(file, itertools.chain([head], pixels), crc)
                request.advance(split)
                if file.tell() >= FILE_BYTES:
                    break


def _write_checked(
    file: BinaryIO, pieces: Iterable[bytes], extend_crc: Callable[[int, bytes], int]
) -> None:
    """Write bytes and their CRC-32C, rotated and offset as TFRecord has it."""
    crc = 0
    for piece in pieces:
        file.write(piece)
        crc = extend_crc(crc, piece)
    file.write(struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32))


def _example_head(numbers: dict[str, int], video_bytes: int) -> bytes:
    """An Example up to the pixels of `raw_video`, which are its last bytes."""

    def entry(name: str, kind: int, value: bytes, rest: int = 0) -> bytes:
        feature = _field(kind, _field(1, value, rest), rest)
        return _field(1, _field(1, name.encode()) + _field(2, feature, rest), rest)

    bytes_list, int64_list = 1, 3
    entries = [entry(name, int64_list, _varint(value)) for name, value in numbers.items()]
    entries.append(entry("raw_video", bytes_list, b"", video_bytes))
    return _field(1, b"".join(entries), video_bytes)


def _field(number: int, start: bytes, rest: int = 0) -> bytes:
    """A length-delimited field, without its last `rest` bytes."""
    return _varint(number << 3 | 2) + _varint(len(start) + rest) + start


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _varint(value >> 7)


NPY = Format(name="npy", description="for Jafar", write=each_split(_write_npy), only_frames=True)
TFRECORD = replace(
    NPY, name="tfrecord", description="for Jafar's TFRecord fork", write=each_split(_write_tfrecord)
)
