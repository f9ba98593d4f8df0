"""Reading TOML recipes, and laying flags over them."""

import io
import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dsbuild.spec import games
from dsbuild.spec.model import ALIASES, OTHER_LEVELS, OTHER_TOTAL, Spec
from dsbuild.spec.policies import PolicySpec
from dsbuild.spec.values import as_list, describe_problems, normalise_keys
from dsbuild.system.errors import UsageError
from dsbuild.system.files import local_path

MAX_RECIPE_BYTES = 1 << 20

_KEYS = (*Spec.model_fields, "games")
_FORM = (
    'Each line of a recipe is like `seed = 3`, `env = "maze"`, `[[policy]]` or `# comment`, '
    "with plain spaces and straight quotes."
)


@dataclass(frozen=True)
class Recipe:
    fields: dict[str, Any] = field(default_factory=dict)
    """The spec fields that the recipe sets. They are validated later, after flags are applied."""
    slurm: dict[str, Any] = field(default_factory=dict)


def read_recipe(path: str | os.PathLike[str]) -> Recipe:
    """The recipe in a TOML file. Paths of policy files are taken as relative to that file."""
    path = local_path(path)
    text = _read_text(path)
    try:
        fields = normalise_keys(tomllib.loads(text), [*_KEYS, "slurm"], ALIASES)
        if not fields:
            raise ValueError("the recipe is empty; leave it out to build with the defaults")
        _check_tables(fields)
        for table in (fields, *fields.get("games", {}).values()):
            if "policy" in table:
                table["policy"] = [
                    PolicySpec.model_validate(policy).moved(lambda file: path.parent / file)
                    for policy in as_list(table["policy"])
                ]
    except ValidationError as error:
        raise UsageError(f"{path}: policy: {describe_problems(error)}") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}\n{_FORM}") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    slurm = fields.pop("slurm", {})
    if not isinstance(slurm, dict):
        raise UsageError(f"{path}: slurm should be a table, written [slurm]")
    return Recipe(fields, slurm)


def given_fields(spec: Spec | Mapping[str, Any] | None) -> dict[str, Any]:
    """The fields that a caller chose, as opposed to those left to a default or to the folder."""
    if isinstance(spec, Spec):
        chosen = spec.model_fields_set - {f"total_episodes_{split}" for split in spec.total_frames}
        spec = {name: value for name, value in spec if name in chosen}
    try:
        fields = normalise_keys(spec or {}, _KEYS, ALIASES)
        fields = {name: value for name, value in fields.items() if value is not None}
        _check_tables(fields)
    except ValueError as error:
        raise UsageError(f"invalid spec: {error}") from None
    return fields


def overridden(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `base`, overridden by those of `top`, also in the tables of single games.

    A total in frames replaces one in episodes, and the reverse; so do `levels_train` and
    `num_levels_train`. `env_options` are merged by key.
    """
    replaced_by = OTHER_TOTAL | OTHER_LEVELS
    fields = {key: value for key, value in base.items() if replaced_by.get(key) not in top}
    fields |= top
    if "games" in base:
        own = {key: value for key, value in top.items() if key != "env"}
        fields["games"] = {game: overridden(table, own) for game, table in base["games"].items()}
    if all(isinstance(layer.get("env_options"), Mapping) for layer in (base, top)):
        options = {**base["env_options"], **top["env_options"]}
        fields["env_options"] = {str(key).replace("-", "_"): v for key, v in options.items()}
    return fields


def _check_tables(fields: dict[str, Any]) -> None:
    """Normalise the games' tables, and lay each over `all`. None may give a total in both units."""
    tables = fields.get("games", {})
    if not isinstance(tables, Mapping) or not all(isinstance(t, Mapping) for t in tables.values()):
        raise ValueError(
            "games should have a table for each game, like [games.bigfish]; list games in env"
        )
    tables = normalise_keys(tables, [*games.MODES, "all"])
    for game, table in tables.items():
        tables[game] = table = normalise_keys(table, Spec.model_fields, ALIASES)
        if "env" in table:
            raise ValueError(f"env is inside [games.{game}]; move it above the first table")
    fields.pop("games", None)
    if (common := tables.pop("all", None)) is not None:
        tables = {game: overridden(common, tables.get(game, {})) for game in games.MODES}
    fields |= {"games": tables} if tables else {}
    for table in (fields, *fields.get("games", {}).values()):
        for key in table:
            if OTHER_TOTAL.get(key) in table:
                raise ValueError(f"give {key} or {OTHER_TOTAL[key]}, not both")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_RECIPE_BYTES + 1)
        if len(data) > MAX_RECIPE_BYTES:
            raise UsageError(f"{path} is larger than a recipe may be ({MAX_RECIPE_BYTES:,} bytes)")
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise UsageError(f"can't read the recipe {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise UsageError(f"can't read the recipe {path}: {error}. Save it as UTF-8.") from None
