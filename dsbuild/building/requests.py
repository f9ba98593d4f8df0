"""What a command asks of each member: its flags, its game's table, and what the others share."""

import contextlib
import os
import posixpath
import shlex
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from dsbuild.building.freeze import policy_origin
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import SPEC
from dsbuild.locations.advice import last_seen_policies, required_flags
from dsbuild.locations.members import Member, Members
from dsbuild.locations.recognition import require_empty
from dsbuild.spec import GYMNASIUM_PREFIX, Spec, games
from dsbuild.spec.model import OTHER_TOTAL
from dsbuild.spec.recipe import Recipe, given_fields, overridden, read_recipe
from dsbuild.spec.values import as_list
from dsbuild.system.errors import DataError, FileError, UsageError, printable, suggest

Requests: TypeAlias = Mapping[Member, Mapping[str, Any]]
"""The spec fields that the user gave, for each dataset."""

SETTLED = ("engine", "num_workers")
"""The fields that every stored spec has a value for, so that taking those is worth no warning."""


def read_request(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None, flags: Mapping[str, Any] = {}
) -> Recipe:
    """The fields that the user gave: in a spec, a recipe or a spec.json, overridden by `flags`."""
    if not isinstance(spec, str | os.PathLike):
        recipe = Recipe(given_fields(spec))
    elif os.fspath(spec).lower().endswith(".json"):
        recipe = Recipe(_read_spec_json(os.fspath(spec), flags))
    else:
        recipe = read_recipe(spec)
    _warn_of_unused_tables(recipe.fields, flags)
    return Recipe(overridden(recipe.fields, flags), recipe.slurm)


def requests_to_build(given: Mapping[str, Any], members: Members) -> Requests:
    """The datasets that a build names: the folder itself, or games of a collection in it."""
    folder, tables, env = members.folder, given.get("games", {}), given.get("env")
    common = {key: value for key, value in given.items() if key != "games"}
    if members.is_collection or games.is_list(env):
        return _requests_for_games(common, tables, members)
    if not folder.storage.exists(SPEC) and (not given or (members.unstarted and not env)):
        members.require_whole_start()
    table = tables.get(str(env or Spec().env).strip().lower(), {})
    return {Member(folder): overridden(common, table)}


def _requests_for_games(
    common: Mapping[str, Any], tables: Mapping[str, Any], members: Members
) -> Requests:
    folder, env = members.folder, common.get("env")
    members.require_legible_entries()
    if folder.storage.exists(SPEC):
        raise UsageError(f"{folder} holds a single dataset, so a list of games needs a new folder")
    present = members.by_name if members.is_collection else {}
    if not present:
        require_empty(folder, folder.storage.names_in(), also_allowed=games.MODES)
    if env is None:
        members.require_whole_start()

    named = list(present) if env is None else read_games(env)
    chosen = named or list(games.MODES)
    # Games that this very command has started don't count, or a rerun would build other data.
    earlier = [m for g, m in present.items() if g not in tables and (m.entry or g not in chosen)]
    shared, differing = _shared_fields(earlier if set(chosen) - present.keys() else [], common)
    requests = {}
    for game in chosen:
        own = overridden(common, tables.get(game, {})) | {"env": game}
        fields = own if game in present else overridden(shared, own)
        mode = str(fields.get("distribution_mode", Spec().distribution_mode)).strip().lower()
        if named or mode in games.MODES[game] or mode not in games.MODE_CODES:
            requests[members.member(game)] = fields

    new = [fields for member, fields in requests.items() if member.name not in present]
    if new and (taken := ", ".join(key for key in shared if key not in SETTLED)):
        warnings.warn(f"new games take {taken} from those in {folder}", stacklevel=1)
    left_open = (key for key in differing if any(key not in decided_by(own) for own in new))
    if keys := ", ".join(key for key in left_open if key not in SETTLED):
        warnings.warn(f"new games get the default {keys}: those in {folder} differ", stacklevel=1)
    return requests


def requests_to_extend(given: Mapping[str, Any], members: Members) -> Requests:
    """The members that a command names, all of which must be there."""
    if not members.is_collection:
        return dict.fromkeys(members, given)
    members.require_legible_entries()
    named = read_games(given.get("env", "all")) or members.by_name
    for game in set(named).difference(members.by_name):
        raise UsageError(f"{members.folder} has no {game}; add it with `dsbuild build`")
    return {members.by_name[game]: {**given, "env": game} for game in named}


def is_started(member: Member) -> bool:
    """Whether it has a spec. If not, its folder must be free for a new dataset."""
    folder = member.folder
    names = folder.storage.names_in()
    if folder.storage.exists(SPEC):  # After listing: a build publishes it before any other file.
        return True
    with contextlib.suppress(DataError):
        if member.own_manifest and member.own_manifest.lacks_receipts:
            return True
    require_empty(folder, names)
    return False


def require_follows_spec(folder: Folder, frozen: FrozenSpec, doing: str) -> None:
    """Raises unless workers can play the dataset's episodes, or more of them, from its spec."""
    if frozen.provenance.written:
        raise UsageError(
            f"{doing} {folder} is not possible: its episodes were written, and don't follow from "
            "a spec.\nTo go on with it, open a `dsbuild.Writer` there, or repeat its import."
        )
    frozen.spec.capabilities.require("play", f"{doing} {folder}")
    if not frozen.follows_spec:
        raise UsageError(
            f"{folder} can't be built again, and can't be extended: its episodes are listed, and "
            "its spec would draw other ones.\nTo have them again, copy it or export it again. To "
            "have more, build another dataset, and merge the two with `dsbuild export`."
        )


def read_games(env: object) -> list[str]:
    """The games that `env` lists, in alphabetical order. Empty for `all`: that needs the mode."""
    names = {name.strip().lower() for item in as_list(env) for name in str(item).split(",")} - {""}
    if not names:
        raise UsageError("env lists no game")
    for name in sorted(names.difference(games.MODES, ["all"])):
        hint = suggest(name, games.MODES)
        raise UsageError(f"a collection holds Procgen games, and {name!r} is none; {hint}")
    return [] if "all" in names else sorted(names)


def _shared_fields(
    members: Sequence[Member], given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The values that all these members share, and the fields that differ, unless given."""
    specs = [_reusable_fields(m.folder, m.frozen, given) for m in members if m.frozen.follows_spec]
    decided, shared, differing = {"env", *decided_by(given)}, {}, []
    for key, default in Spec():
        values = [spec[key] for spec in specs if key in spec]
        if key in decided or not values:
            continue
        if len(values) < len(specs) or any(value != values[0] for value in values):
            differing.append(key)
        elif values[0] != default:
            shared[key] = values[0]
    return shared, differing


def decided_by(given: Mapping[str, Any]) -> set[str]:
    """The fields that these settle: a total in one unit stands for the other too."""
    return {*given, *(OTHER_TOTAL[key] for key in given if key in OTHER_TOTAL)}


def _warn_of_unused_tables(fields: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
    """Warns of a game's table that `env` never reaches. `--env` may pick among a recipe's games."""
    if ("env" in flags and "env" not in fields) or len(fields.get("games", ())) == len(games.MODES):
        return
    envs = [*as_list(fields.get("env", Spec().env)), *as_list(flags.get("env", ()))]
    named = {name.strip().lower() for env in envs for name in str(env).split(",")}
    unused = [game for game in fields.get("games", {}) if not named & {game, "all"}]
    if unused:
        tables = ", ".join(f"[games.{game}]" for game in unused)
        warnings.warn(f"{tables} is not used: add {', '.join(unused)} to env", stacklevel=1)


def require_named_code(
    folder: Folder, flags: Iterable[str], given: Mapping[str, Any], resume_with: str | None = None
) -> None:
    """Raises unless the user gave these `required_flags`."""
    if unnamed := [flag for flag in flags if flag[2:].partition("=")[0] not in given]:
        advice = f"resume with `{resume_with}`" if resume_with else f"add `{shlex.join(unnamed)}`"
        raise UsageError(
            f"the spec of {folder} would run code, and dsbuild runs only code that you name "
            f"yourself.\nIf you trust it, {printable(advice)}."
        )


def _read_spec_json(path: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    parent, name = posixpath.split(path)
    folder = Folder.at(parent or ".")
    try:
        frozen = folder.load(FrozenSpec, name)
    except FileError as error:
        raise UsageError(f"{error}\nGive a TOML recipe, or a dataset's spec.json.") from None
    return _reusable_fields(folder, frozen, flags)


def _reusable_fields(
    folder: Folder, frozen: FrozenSpec, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The spec that a dataset was asked for. Raises if it has code that `given` doesn't replace."""
    require_follows_spec(folder, frozen, "building the spec of")
    spec, policies = frozen.requested, last_seen_policies(folder, frozen)
    require_named_code(folder, required_flags(spec, policies), given)
    for label, policy in zip(spec.policies, policies, strict=True):
        if not policy.path or "policy" in given:
            continue
        if policy_origin(policy, spec).sha256 != frozen.provenance.policies[label].sha256:
            raise UsageError(
                f"{policy.path} has changed since {folder} was built; "
                f"to use it anyway, name it with --policy"
            )
    fields = spec.model_dump(exclude_none=True) | {"policy": policies}
    if str(given.get("env", spec.env)).lower().startswith(GYMNASIUM_PREFIX) == bool(spec.game):
        # These belong to the other kind of game.
        for name in ("engine", "distribution_mode", "env_options", "observations"):
            fields.pop(name, None)
    return fields
