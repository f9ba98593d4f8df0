"""A flag for each field of the spec. Flags only collect text; the spec parses and checks it."""

import json
import typing
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import click

from dsbuild.cli import completion
from dsbuild.cli.flags import Decorator, combined
from dsbuild.spec import Spec, games
from dsbuild.spec.capabilities import ENGINES
from dsbuild.spec.environment import GROUND_TRUTHS
from dsbuild.spec.episode import SPLITS
from dsbuild.spec.model import ALIASES, KeptOutcome
from dsbuild.spec.values import flag_name
from dsbuild.system.errors import UsageError

_REPEATABLE = {
    "policy": "POLICY",
    "keep_outcome": "|".join(typing.get_args(KeptOutcome)),
    "env_options": "KEY=VALUE",
    "ground_truth": "mask,state,instances",
    "observations": "NAME,...",
}
_METAVARS = {
    "env": "GAME",
    "distribution_mode": "|".join(games.MODE_CODES),
    "compression": "CODEC",
    "engine": "|".join(name for name, engine in ENGINES.items() if engine.can("play")),
    "antialias": "true|false",
    "resize": "HxW",
    "epsilon": "P",
    **{f"levels_{split}": "LEVELS" for split in SPLITS},
}
_COMPLETERS: dict[str, completion.Completer] = {
    "env": completion.list_of(games.MODES, alone=["all"]),
    "env_options": completion.one_of(
        [f"{name}={json.dumps(not usual)}" for name, usual in games.VISUAL_OPTIONS.items()]
        + [f"{games.BACKGROUND_SEED}="]
    ),
    "ground_truth": completion.list_of(GROUND_TRUTHS),
    "policy": completion.policies,
    "compression": completion.one_of(["zstd", "brotli", "snappy", "uncompressed"]),
}


def spec_flags(*names: str, text: str | None = None) -> Decorator:
    """A decorator that adds the flags of these fields, or of all. `text` replaces their help."""
    return combined([_flag(name, text or _help(name)) for name in names or Spec.model_fields])


def _flag(name: str, text: str) -> Decorator:
    spellings = [name, *(alias for alias, field in ALIASES.items() if field == name)]
    flags = [flag_name(spelling) for spelling in spellings]
    if name == "env_options":
        flags = ["--env-option"]
    choices = metavar(name).split("|") if "|" in metavar(name) else []
    return click.option(
        *flags,
        name,
        metavar=metavar(name),
        multiple=name in (*_REPEATABLE, "env"),
        shell_complete=_COMPLETERS.get(name, completion.one_of(choices)),
        help=text,
    )


def given_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """The spec fields that were really on the command line."""
    given = {name: value for name, value in values.items() if value not in (None, ())}
    if "env" in given:
        given["env"] = _last_env(given["env"])
    if "env_options" in given:
        given["env_options"] = dict(map(_read_option, given["env_options"]))
    return given


def metavar(name: str) -> str:
    kind = Spec.model_fields[name].annotation
    if typing.get_origin(kind) is typing.Literal:
        return "|".join(typing.get_args(kind))
    return (_REPEATABLE | _METAVARS).get(name, "TEXT" if kind is str else "N")


def default_text(name: str) -> str:
    default = Spec.model_fields[name].default
    if isinstance(default, bool):
        return json.dumps(default)
    return "" if default in (None, (), {}) else str(default[0] if name == "policy" else default)


def _help(name: str) -> str:
    default = default_text(name)
    parts = [
        Spec.model_fields[name].description,
        name in _REPEATABLE and "Repeatable.",
        default and f"Default: {default}.",
    ]
    return " ".join(part for part in parts if part).replace("`", "")


def _last_env(envs: Sequence[str]) -> str:
    if len(envs) > 1:
        warnings.warn(
            f"--env is repeated, and only the last one, {envs[-1]}, counts. "
            f"To build several games, list them: --env {','.join(envs)}",
            stacklevel=1,
        )
    return envs[-1]


def _read_option(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise UsageError(f"--env-option takes KEY=VALUE, not {text!r}")
    spellings = {"true": "true", "false": "false", "none": "null"}
    try:
        return key, json.loads(spellings.get(value.lower(), value), parse_constant=str)
    except (ValueError, RecursionError):
        return key, value
