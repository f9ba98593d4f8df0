"""The seam that says what a path or a URL holds. A single dataset is a collection of one.

Each answer is worked out when it is first asked for, and then remembered. So a reader pays only for
the manifest, and whoever changes a location, or waits for others to, asks `members_of` again.
"""

import contextlib
import itertools
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, TypeVar, get_args

from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import (
    COLLECTION,
    MANIFEST,
    RECEIPTS,
    SPEC,
    STARTING,
    extension_name,
    kept_manifest_name,
    parse_name,
    receipt_name,
)
from dsbuild.format.manifest import Collection, Hashes, Manifest
from dsbuild.locations.advice import resume_call, resume_command, stopped_early, stored_flags
from dsbuild.locations.recognition import (
    INCOMPLETE_COPY,
    implied_spec,
    is_dataset,
    is_from_another_tool,
    require_folder,
)
from dsbuild.locations.shards import check_shards
from dsbuild.spec import games
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError, DsbuildError, FileError, UsageError
from dsbuild.system.forks import cached_property

State: TypeAlias = Literal["damaged", "extending", "unfinished", "unmerged", "light", "finished"]
"""The furthest from finished comes first. A light copy lacks the shards of some or all splits."""
_Result = TypeVar("_Result")


class EntryMismatchError(DataError):
    """A collection's member is gone, or is another dataset than its entry describes."""


@dataclass(frozen=True)
class Member:
    """One dataset: a folder that stands alone, or a game of a collection."""

    folder: Folder
    name: str = ""
    """The name of its folder in the collection. Empty if it stands alone."""
    entry: Hashes | None = None
    """What collection.json says of it."""

    @property
    def prefix(self) -> str:
        """What stands before its files' names, seen from the location: nothing, or `maze/`."""
        return f"{self.name}/" if self.name else ""

    @property
    def label(self) -> str:
        """What a message calls it: its game in a collection, and otherwise its folder."""
        return self.name or str(self.folder)

    @property
    def location(self) -> Folder:
        """The folder that a command names for it: its collection's, or else its own."""
        return Folder.at(posixpath.dirname(str(self.folder)) or ".") if self.name else self.folder

    def absolute(self) -> "Member":
        """The same member, with all that is known of it, wherever the working folder is."""
        moved = replace(self, folder=self.folder.absolute())
        vars(moved).update(vars(self) | vars(moved))
        return moved

    @cached_property
    def is_started(self) -> bool:
        return self.folder.storage.exists(SPEC)

    @cached_property
    def frozen(self) -> FrozenSpec:
        """The spec that is being built: with every extension that has been agreed on."""
        frozen = self._stored_spec
        with contextlib.suppress(FileError):
            while True:
                later = self.folder.load(FrozenSpec, extension_name(frozen.num_extensions + 1))
                if not later.extends(frozen):
                    break
                frozen = later
        return frozen

    @cached_property
    def own_manifest(self) -> Manifest | None:
        """The folder's manifest.json, which may be ahead of the one that its entry describes."""
        if not self.folder.storage.exists(MANIFEST):
            return None
        try:
            return self.folder.manifest()
        except FileError as error:
            advice = f"`dsbuild validate {self.folder.quoted}` says how to fix it."
            raise DataError(f"{error}\n{advice}") from None

    @cached_property
    def manifest_name(self) -> str:
        """The file of the last published manifest. Raises `DataError` if there is none."""
        folder, own = self.folder, self.own_manifest
        if self.entry is None and own is None:
            raise self._without_manifest()
        if self.entry is None or (own and own.content_sha256 == self.entry.content_sha256):
            return MANIFEST
        if folder.storage.exists(kept := kept_manifest_name(self.entry.content_sha256)):
            return kept
        if own is None and folder.storage.is_folder():
            raise self._without_manifest()
        raise self._mismatch()

    @cached_property
    def manifest(self) -> Manifest:
        """The last published manifest, which is what readers and `pull` get."""
        if self.manifest_name == MANIFEST and self.own_manifest:
            return self.own_manifest
        kept = self.folder.load(Manifest, self.manifest_name)
        if not self.entry or kept.content_sha256 != self.entry.content_sha256:
            raise self._mismatch()
        return kept

    def require_matching_entry(self) -> None:
        """Raises `EntryMismatchError` if it is gone, or was swapped for another dataset."""
        try:
            self.manifest_name  # noqa: B018
        except EntryMismatchError:
            if member_at(self.folder).entry in (None, self.entry):  # or it has just got a new entry
                raise
        except DataError:
            pass  # A manifest that is lost or damaged can be written again.

    @cached_property
    def published_spec(self) -> FrozenSpec:
        """The spec at the size of the last published manifest."""
        spec = self.manifest.spec  # first, since its error says best what the folder lacks
        return self._stored_spec.of_manifest(spec)

    @cached_property
    def is_extending(self) -> bool:
        """Whether the spec is ahead of its own manifest."""
        manifest = self.own_manifest
        if not (self.is_started and manifest):
            return False
        return self.frozen.of_manifest(manifest.spec) is not self.frozen

    @property
    def is_ahead_of_entry(self) -> bool:
        """Whether it has finished an extension that its entry does not show yet."""
        return bool(self.entry and self.own_manifest and self.manifest_name != MANIFEST)

    @property
    def is_being_written(self) -> bool:
        """Whether a `Writer` has episodes here that readers don't get yet."""
        is_written = self.is_started and self.frozen.provenance.written
        return is_written and (self.frozen.is_open or self.is_ahead_of_entry)

    @cached_property
    def unfinished_workers(self) -> list[int]:
        return self.folder.unfinished_workers(self.frozen) if self.is_started else []

    @cached_property
    def left_out(self) -> tuple[Split, ...]:
        """The splits that should have shards, and have none of them here."""
        absent = self._absent_shards
        return tuple(s for s, paths in self._shards.items() if paths and absent.issuperset(paths))

    @cached_property
    def can_replay(self) -> bool:
        """Whether `replay=True` can draw its frames."""
        with contextlib.suppress(DataError):
            return self.is_started and self._stored_spec.can_replay
        return False

    def lacks(self, split: str) -> bool:
        """Whether this split is `left_out`. For one that is here, that costs one request."""
        paths = next((paths for name, paths in self._shards.items() if name == split), [])
        return bool(paths) and not self.folder.storage.exists(paths[0]) and split in self.left_out

    @cached_property
    def whole_splits(self) -> tuple[Split, ...]:
        """The splits that have all their shards here. In a light copy, no empty one counts."""
        return tuple(
            split
            for split, paths in self._shards.items()
            if self._absent_shards.isdisjoint(paths) and (paths or not self.left_out)
        )

    @cached_property
    def damaged_shards(self) -> tuple[str, ...]:
        """The manifest's shards that are missing or have another size, but were not left out."""
        splits = self.own_manifest.splits if self.own_manifest else {}
        files = [file for s in splits if s not in self.left_out for file in splits[s].files]
        return tuple(found.path for found in check_shards(self.folder, files, lambda _: ""))

    @cached_property
    def missing_files(self) -> tuple[str, ...]:
        """The spec and the receipts that should be there, and are not."""
        if self.own_manifest and self.own_manifest.lacks_receipts:
            return ()
        # The shards of finished workers say which receipts there were, even without a manifest.
        keys, running = map(parse_name, self.folder.shard_names()), set(self.unfinished_workers)
        names = [receipt_name(*key) for key in keys if key and key[1] not in running]
        if (manifest := self.own_manifest) and (self.is_extending or not running):
            names = [file.path for split in manifest.splits.values() for file in split.receipts]
        return tuple(self.folder.absent([SPEC, *names]))

    @cached_property
    def state(self) -> State:
        """How far it is, going by its own folder. This opens no shard and no receipt."""
        if not (self.is_started or self.own_manifest or self.name):
            raise self._without_manifest()
        is_rebuilding = self.unfinished_workers and not self.is_extending
        if self.missing_files or (not is_rebuilding and self.damaged_shards):
            return "damaged"
        if self.is_extending:
            return "extending"
        if self.unfinished_workers:
            return "unfinished"
        if not self.own_manifest:
            return "unmerged"
        return "light" if self.left_out else "finished"

    @cached_property
    def _stored_spec(self) -> FrozenSpec:
        try:
            return self.folder.frozen_spec()
        except FileError:
            if self.is_started:
                raise
        if self.own_manifest and self.own_manifest.lacks_receipts:
            return implied_spec(self.folder, self.own_manifest)
        require_folder(self.folder)
        raise DataError(f"{self.folder} has no {SPEC}, so it is not a dsbuild dataset")

    @cached_property
    def _shards(self) -> dict[Split, list[str]]:
        splits = self.own_manifest.splits if self.own_manifest else {}
        return {s: [file.path for file in splits[s].files] for s in SPLITS if s in splits}

    @cached_property
    def _absent_shards(self) -> set[str]:
        return set(self.folder.absent([*itertools.chain(*self._shards.values())]))

    def _without_manifest(self) -> DataError:
        folder = self.folder
        if is_from_another_tool(folder):
            advice = f"If another tool wrote it, adopt it with `dsbuild merge {folder.quoted}`."
        elif self.is_started:
            advice = f"It is unfinished; see `dsbuild info {folder.quoted}`."
        elif folder.storage.is_folder(RECEIPTS):
            advice = f"It has lost its {SPEC} too; see `dsbuild validate {folder.quoted}`."
        else:
            advice = INCOMPLETE_COPY
        return DataError(f"{folder} has no {MANIFEST}. {advice}")

    def _mismatch(self) -> EntryMismatchError:
        file = self.location.where(COLLECTION)
        problem = (
            f"is not the dataset that {file} describes"
            if self.folder.storage.is_folder()
            else f"is missing, but {file} names it"
        )
        return EntryMismatchError(
            f"{self.folder} {problem}.\nIf that is intended, delete {COLLECTION}, and run "
            f"`dsbuild merge {self.location.quoted}`."
        )


@dataclass(frozen=True)
class Members:
    """The datasets at a location, in the order of their names, finished or not."""

    folder: Folder

    def __iter__(self) -> Iterator[Member]:
        return iter(self.by_name.values())

    @cached_property
    def by_name(self) -> dict[str, Member]:
        if not self.is_collection:
            return {"": Member(self.folder)}
        return {name: self.member(name) for name in sorted({*self.entries, *self._started})}

    @property
    def present(self) -> list[Member]:
        """The members, without the games whose folder is gone."""
        return [member for member in self if not member.name or member.folder.storage.is_folder()]

    @property
    def being_added(self) -> list[Member]:
        """The games that are being built into a collection that was finished without them."""
        return [m for m in self if self.entries and not (m.entry or m.own_manifest)]

    @property
    def resume_command(self) -> str:
        """The command that goes on with the unfinished workers."""
        flags = {m.name: stored_flags(m.folder, m.frozen) for m in self if m.unfinished_workers}
        specs = {name: self.by_name[name].frozen.spec for name in flags}
        return resume_call(self.folder, specs) or resume_command(self.folder, flags)

    def member(self, name: str) -> Member:
        """The member of this name, which need not exist yet."""
        return Member(self.folder / name if name else self.folder, name, self.entries.get(name))

    @cached_property
    def is_collection(self) -> bool:
        return not is_dataset(self.folder) and (self._has_file or bool(self._started))

    @property
    def entries(self) -> dict[str, Hashes]:
        """The entries of collection.json. Empty if that is missing or damaged."""
        return self._entries if isinstance(self._entries, dict) else {}

    @property
    def entries_error(self) -> FileError | None:
        return self._entries if isinstance(self._entries, FileError) else None

    def require_legible_entries(self) -> None:
        if self.entries_error:
            repair = f"dsbuild repair {self.folder.quoted}"
            raise DataError(f"{self.entries_error}\nWrite it again with `{repair}`.")

    @cached_property
    def unstarted(self) -> list[str]:
        """The games that a stopped command had meant to begin, and had not."""
        with contextlib.suppress(FileError):
            named = self.folder.read(STARTING, 1 << 10).decode(errors="replace").split(",")
            return [game for game in named if game in games.MODES and game not in self._started]
        return []

    def require_whole_start(self) -> None:
        """Raises unless it has all the specs that a command without flags should go on with."""
        if self.folder.storage.exists(STARTING):
            raise UsageError(stopped_early(self.folder))

    def published(self) -> list[Member]:
        """The members that readers get. Raises `DataError` unless each has its manifest."""
        self.require_legible_entries()
        if self.is_collection and not self.entries:
            info = f"dsbuild info {self.folder.quoted}"
            raise DataError(f"{self.folder} has no {COLLECTION}. It is unfinished; see `{info}`.")
        members = [self.member(name) for name in self.entries or [""]]
        try:
            return [member for member in members if member.manifest]
        except DataError:
            if (now := Members(self.folder)).entries == self.entries:
                raise
            return now.published()  # An extension has just finished, and tidied up.

    @cached_property
    def state(self) -> State:
        """The state of the member that is furthest from finished, or else of collection.json."""
        states: list[State] = [member.state for member in self]
        if self.is_collection:
            states += map(_state_of_entry, self)
            states.append("damaged" if self.entries_error else "finished")
            states.append("unfinished" if self.unstarted else "finished")
        return min(states, key=get_args(State).index)

    @cached_property
    def _has_file(self) -> bool:
        return self.folder.storage.exists(COLLECTION)

    @cached_property
    def _entries(self) -> dict[str, Hashes] | FileError:
        if not (self.is_collection and self._has_file):
            return {}
        try:
            return self.folder.load(Collection, COLLECTION).members
        except FileError as error:
            return error

    @cached_property
    def _started(self) -> list[str]:
        storage, specs = self.folder.storage, [f"{game}/{SPEC}" for game in games.MODES]
        return list(itertools.compress(games.MODES, storage.map(storage.exists, specs)))


def members_of(location: str | os.PathLike[str] | Folder) -> Members:
    """What a path or a URL holds. It need not exist, and nothing is read yet."""
    return Members(location if isinstance(location, Folder) else Folder.at(location))


def for_each(
    members: Iterable[Member], function: Callable[[Member], _Result]
) -> dict[str, _Result]:
    """The results by name. A `DataError` stops no other member, and all are raised as one."""
    results, errors = {}, []
    for member in members:
        try:
            results[member.name] = function(member)
        except DataError as error:
            errors.append(error)
    if errors:
        raise errors[0] if len(errors) == 1 else DataError("\n".join(map(str, errors)))
    return results


def as_returned(manifests: dict[str, Manifest]) -> Manifest | dict[str, Manifest]:
    """What the public functions give: a collection's manifests by game, or a dataset's alone."""
    return manifests.get("", manifests)


def collection_of(manifests: Mapping[str, Manifest]) -> Collection | None:
    """The collection.json of the members with these names. A dataset alone has none."""
    return Collection.of(manifests) if any(manifests) else None


def member_at(folder: Folder) -> Member:
    """The dataset in a folder, as the collection around it knows it, if there is one.

    A game can be changed through its own folder, and its collection must stay readable then too.
    """
    parent, name = posixpath.split(str(folder.absolute()))
    if name in games.MODES:
        with contextlib.suppress(DsbuildError):
            return Member(folder, name, members_of(parent).entries.get(name))
    return Member(folder)


def _state_of_entry(member: Member) -> State:
    if not (own := member.own_manifest) or member.entry == Hashes.of(own):
        return "finished"
    try:
        return "unmerged" if member.manifest_name == MANIFEST else "extending"
    except EntryMismatchError:
        return "damaged"
