"""A spec's keys and values as text: reading them leniently, writing them as flags, and errors."""

import json
import re
import reprlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from pydantic import BeforeValidator, ValidationError

from dsbuild.spec.environment import GROUND_TRUTHS
from dsbuild.system.errors import suggest

_MAX_PROBLEMS_SHOWN = 10
_REWORDED = {
    "missing": "is missing",
    "string_too_short": "should be some text",
    "string_unicode": "should be UTF-8",
}
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}
_CODEC_LEVELS = {"zstd": range(-100, 23), "brotli": range(12)}


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _fold_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _expand_suffix(value: object) -> object:
    if not isinstance(value, str):
        return value
    digits = r"\d[\d_]{0,30}(?:\.\d{1,12})?(?:e\d)?|\d{1,3}(?:,\d{3}){1,5}"
    if not (match := re.fullmatch(rf"\s*({digits})\s*([kmgb]?)\s*", value.lower(), re.ASCII)):
        raise ValueError(f"should be a number like 10M, 400k or 1_000_000, not {value!r:.50}")
    return float(Decimal(re.sub("[_,]", "", match[1])) * _SUFFIXES[match[2]])


def respell(word: str, choices: Iterable[str]) -> str:
    """The choice that the word means, in any case and with `-` or `_`; or else the word."""
    return {_plainly(choice): choice for choice in choices}.get(_plainly(word), word)


def _plainly(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def any_spelling(choices: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: respell(value, choices) if type(value) is str else value)


def as_list(value: object) -> list[Any]:
    """The value as a list. Anything but a list or tuple becomes a list of one item."""
    return list(value) if isinstance(value, list | tuple) else [value]


NotBool = BeforeValidator(_refuse_bool)
WithSuffix = BeforeValidator(_expand_suffix)
AnyCase = BeforeValidator(_fold_case)


def normalise_keys(
    table: Mapping[str, Any], known: Iterable[str], aliases: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The table with keys like `Chunk-Size` as `chunk_size`. Raises ValueError on unknown keys."""
    known = list(known)
    result: dict[str, Any] = {}
    for written, value in table.items():
        key = re.sub(r"[-\s]", "_", str(written).strip().lower())
        key = (aliases or {}).get(key, key)
        if key not in known:
            raise ValueError(f"unknown key {reprlib.repr(written)}; {suggest(key, known)}")
        if key in result:
            raise ValueError(f"{key} is given twice, once as {written!r}")
        result[key] = value
    return result


def describe_problems(error: ValidationError) -> str:
    """The first problems, with a line for each if there are several."""
    lines = list_problems(error, _MAX_PROBLEMS_SHOWN)
    return lines[0] if len(lines) == 1 else "".join(f"\n  {line}" for line in lines)


def list_problems(error: ValidationError, limit: int) -> list[str]:
    """The first problems, each like `chunk_size: should be at least 2, not 1`."""
    lines: list[str] = []
    for problem in error.errors(include_url=False)[:limit]:
        if problem["type"] == "too_short" and lines:
            continue  # Only because its bad items are not counted.
        text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        text = text.replace("greater than or equal to", "at least")
        text = text.replace("less than or equal to", "at most")
        text = re.sub(r", (unable to parse|got a number).*", "", text)
        text = _REWORDED.get(problem["type"], text)
        if problem["type"] not in ("value_error", "missing", "json_invalid", "extra_forbidden"):
            text += f", not {reprlib.repr(problem['input'])}"
        where = ".".join(map(str, problem["loc"]))[:200]
        lines.append(f"{where}: {text}" if where else text)
    return lines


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


def as_flags(fields: Mapping[str, Any]) -> list[str]:
    """The flags that give these fields, like `--resize=84x84`. They are not quoted for a shell."""
    flags = []
    for name, value in fields.items():
        if name == "env_options":
            name, items = "env_option", [f"{k}={json.dumps(v)}" for k, v in value.items()]
        elif name == "resize":
            items = ["{}x{}".format(*value)]
        elif isinstance(value, bool):
            items = [json.dumps(value)]
        else:
            items = list(value) if isinstance(value, list | tuple) else [value]
        flags += [f"{flag_name(name)}={item}" for item in items]
    return flags


def flag_name(name: str) -> str:
    """The flag of a field or an option: `--chunk-size` for `chunk_size`."""
    return f"--{name.replace('_', '-')}"
