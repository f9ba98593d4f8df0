"""The fields of a spec that are written in a notation of their own. Each raises `ValueError`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from dsbuild.spec.environment import GROUND_TRUTHS
from dsbuild.system.errors import suggest

_CODEC_LEVELS = {"zstd": range(-100, 23), "brotli": range(12)}


def parse_ground_truth(given: object) -> object:
    wanted = {name.lower() for name in _names_in(given)} - {"none"}
    if "instances" in wanted:
        wanted.add("state")
    for name in sorted(wanted.difference(GROUND_TRUTHS)):
        raise ValueError(f"there is no {name!r}; {suggest(name, GROUND_TRUTHS)}")
    return [kind for kind in GROUND_TRUTHS if kind in wanted]


def parse_observations(given: object) -> object:
    return list(dict.fromkeys(_names_in(given or ())))


def parse_size(size: object) -> object:
    if isinstance(size, str) and (match := re.fullmatch(r"\s*(\d+)\s*[xX]\s*(\d+)\s*", size)):
        return match.groups()
    if size is None or isinstance(size, list | tuple):
        return size
    raise ValueError(f"should be a height and a width, like 84x84, not {size!r}")


def parse_compression(text: str) -> str:
    text = text.replace("window-log", "window_log")
    if text in ("snappy", "uncompressed"):
        return text
    match = re.fullmatch(r"(zstd|brotli)(?::(-?\d{1,3}))?(?:,window_log:(\d\d))?", text)
    if match and int(match[2] or 1) in _CODEC_LEVELS[match[1]] and 10 <= int(match[3] or 20) <= 27:
        return text
    raise ValueError(
        f"should be zstd:N (N up to 22) or brotli:N (up to 11), optionally followed by "
        f",window_log:N (10 to 27), or else snappy or uncompressed; not {text!r}"
    )


def _names_in(given: object) -> list[str]:
    """The names in a text with commas, or in a list of such texts."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    items: Any = given if is_list else [given]
    return [name for item in items for part in str(item).split(",") if (name := part.strip())]
