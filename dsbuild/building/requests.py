"""What a command asks of each member: its flags, its game's table, and what the others share."""

import os
import posixpath
import shlex
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dsbuild.building.freeze import policy_origin
from dsbuild.building.plan import Requests, require_empty, show_field
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.locations.advice import last_seen_policies, required_flags
from dsbuild.locations.members import Member, Members
from dsbuild.spec import GYMNASIUM_PREFIX, Spec, games
from dsbuild.spec.model import OTHER_TOTAL
from dsbuild.spec.recipe import Recipe, overlay, read_recipe
from dsbuild.spec.values import as_list
from dsbuild.system.errors import FileError, UsageError, printable, suggest
from dsbuild.writing.starting import require_whole_start

_NOT_SHARED = ("env", "engine", "num_workers")


def divide(given: Mapping[str, Any], members: Members) -> Requests:
    """The datasets that a build names: the folder itself, or games of a collection in it."""
    folder, tables, env = members.folder, given.get("games", {}), given.get("env")
    common = {key: value for key, value in given.items() if key != "games"}
    if not members.is_collection and not games.is_list(env):
        if not members.member("").is_started and (not given or (members.unstarted and not env)):
            require_whole_start(members)
        return {folder: overlay(common, tables.get(str(env or Spec().env).strip().lower(), {}))}
    members.require_legible_listing()
    if members.member("").is_started:
        raise UsageError(f"{folder} holds a single dataset, so a list of games needs a new folder")
    present = members.by_name if members.is_collection else {}
    if not present:
        require_empty(folder, folder.storage.names_in(), also_allowed=games.MODES)

    if env is None:
        require_whole_start(members)
    named = list(present) if env is None else read_games(env)
    chosen = named or list(games.MODES)
    own = {game: overlay(common, tables.get(game, {})) | {"env": game} for game in chosen}
    # Games that this very command has started don't count, or a rerun would build other data.
    earlier = [m for g, m in present.items() if g not in tables and (m.listed or g not in chosen)]
    is_growing = not present.keys() >= set(chosen)
    shared, differing = _compare(earlier if is_growing else [], common)

    requests = {}
    for game, fields in own.items():
        fields = fields if game in present else overlay(shared, fields)
        mode = str(fields.get("distribution_mode", Spec().distribution_mode)).strip().lower()
        if named or mode in games.MODES[game] or mode not in games.MODE_CODES:
            requests[members.member(game).folder] = fields
    if new := [fields for fields in requests.values() if fields["env"] not in present]:
        _warn_of_inheritance(folder, shared, differing, new)
    return requests


def divide_existing(given: Mapping[str, Any], members: Members) -> dict[Member, Mapping[str, Any]]:
    """The members that a command names, all of which must be there."""
    if not members.is_collection:
        return dict.fromkeys(members, given)
    members.require_legible_listing()
    named = read_games(given.get("env", "all")) or members.by_name
    for game in set(named).difference(members.by_name):
        raise UsageError(f"{members.folder} has no {game}; add it with `dsbuild build`")
    return {members.by_name[game]: {**given, "env": game} for game in named}


def read_games(env: object) -> list[str]:
    """The games that `env` lists, in alphabetical order. Empty for `all`: that needs the mode."""
    names = {name.strip().lower() for item in as_list(env) for name in str(item).split(",")} - {""}
    if not names:
        raise UsageError("env lists no game")
    for name in sorted(names.difference(games.MODES, ["all"])):
        hint = suggest(name, games.MODES)
        raise UsageError(f"a collection holds Procgen games, and {name!r} is none; {hint}")
    return [] if "all" in names else sorted(names)


def _compare(
    members: Sequence[Member], given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The values that all these members share, and the fields that differ, unless given."""
    drawn = [member for member in members if member.origin != "list"]
    specs = [reusable_fields(member.folder, member.frozen, given) for member in drawn]
    decided, shared, differing = {"env", *given, *map(OTHER_TOTAL.get, given)}, {}, []
    for key, default in Spec():
        values = [spec[key] for spec in specs if key in spec]
        if key in decided or not values:
            continue
        if len(values) < len(specs) or any(value != values[0] for value in values):
            differing.append(key)
        elif values[0] != default:
            shared[key] = values[0]
    return shared, differing


def _warn_of_inheritance(
    folder: Folder,
    shared: Iterable[str],
    differing: Iterable[str],
    new: Sequence[Mapping[str, Any]],
) -> None:
    if taken := [key for key in shared if key not in _NOT_SHARED]:
        warnings.warn(f"new games take {', '.join(taken)} from those in {folder}", stacklevel=1)
    # A split that is sized in frames falls back on a number of episodes.
    keys = dict.fromkeys(key.replace("total_frames", "total_episodes") for key in differing)
    defaults = [
        f"{key} = {show_field(Spec(), key)}"
        for key in keys
        if key not in _NOT_SHARED and any(not {key, OTHER_TOTAL.get(key)} & {*own} for own in new)
    ]
    if defaults:
        warnings.warn(
            f"the games in {folder} differ in some fields, so new games get their defaults: "
            f"{', '.join(defaults)}",
            stacklevel=1,
        )


def warn_of_unused_tables(fields: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
    """Warns of a game's table that `env` never reaches. `--env` may pick among a recipe's games."""
    if "env" in flags and "env" not in fields:
        return
    envs = [*as_list(fields.get("env", Spec().env)), *as_list(flags.get("env", ()))]
    named = {name.strip().lower() for env in envs for name in str(env).split(",")}
    unused = [game for game in fields.get("games", {}) if not named & {game, "all"}]
    if unused:
        tables = ", ".join(f"[games.{game}]" for game in unused)
        warnings.warn(f"{tables} is not used: add {', '.join(unused)} to env", stacklevel=1)


def read_spec_file(path: str | os.PathLike[str], flags: Mapping[str, Any]) -> Recipe:
    """A recipe, or a dataset's spec.json, with `flags` overriding it."""
    parent, name = posixpath.split(os.fspath(path))
    if not name.lower().endswith(".json"):
        recipe = read_recipe(path)
        warn_of_unused_tables(recipe.fields, flags)
        return Recipe(overlay(recipe.fields, flags), recipe.slurm)
    folder = Folder.at(parent or ".")
    try:
        frozen = folder.load(FrozenSpec, name)
    except FileError as error:
        raise UsageError(f"{error}\nGive a TOML recipe, or a dataset's spec.json.") from None
    return Recipe(overlay(reusable_fields(folder, frozen, flags), flags))


def reusable_fields(folder: Folder, frozen: FrozenSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """The spec that a dataset was asked for. Raises if it has code that `given` doesn't replace."""
    if frozen.is_listed:
        raise UsageError(
            f"the episodes of {folder} are listed, so its spec would draw other ones.\n"
            "To have the same episodes again, copy or export the dataset."
        )
    spec, policies = frozen.requested, last_seen_policies(folder, frozen)
    flags = required_flags(spec, policies)
    if unnamed := [flag for flag in flags if flag[2:].partition("=")[0] not in given]:
        raise UsageError(
            f"the spec of {folder} would run code, and dsbuild runs only code that you name "
            f"yourself.\nIf you trust it, add `{printable(shlex.join(unnamed))}`."
        )
    for label, policy in zip(spec.policies, policies, strict=True):
        if not policy.path or "policy" in given:
            continue
        if policy_origin(policy, spec).sha256 != frozen.provenance.policies[label].sha256:
            raise UsageError(
                f"{policy.path} has changed since {folder} was built; "
                f"to use it anyway, name it with --policy"
            )
    fields = spec.model_dump(exclude_none=True) | {"policy": policies}
    if str(given.get("env", spec.env)).lower().startswith(GYMNASIUM_PREFIX) == spec.is_procgen:
        # These belong to the other kind of game.
        for name in ("engine", "distribution_mode", "env_options", "observations"):
            fields.pop(name, None)
    return fields
