"""What to tell the user about a location: cautions, and fixes as commands that can be pasted.

spec.json alone never makes code run, so a command that continues a dataset names that code.
"""

import shlex
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import MANIFEST, RECEIPTS, STARTING, file_prefix, metadata_name
from dsbuild.format.manifest import Manifest
from dsbuild.format.tally import ratio
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.episode import Outcome
from dsbuild.spec.model import describe_env
from dsbuild.spec.values import as_flags
from dsbuild.spec.worker_ids import format_ids
from dsbuild.system.errors import counted, printable

RESTORE = "Restore it from a copy of the dataset."
EXPORT_AGAIN = "Its episodes are listed, so restore it from a copy, or export or write it again."
MOVE_OUT = "Move it out of the dataset's folder."
FETCH = "Run that in the dataset's folder."
HARMLESS = "It is harmless, and can be deleted once nothing uses it."
WITHOUT_REPLAY = "the dataset has no masks, other resolutions, branches, repair or light copies"
_MANY_CUTS = 0.1  # of the episodes


def resume_command(location: Folder, flags: Mapping[str, Sequence[str]]) -> str:
    """The commands that continue the members of these names. Those with equal flags share one."""
    if not any(flags.values()):
        return _command("build -o", location)
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, own in flags.items():
        groups.setdefault(tuple(own), []).append(name)
    return " && ".join(
        _command("build -o", location, *own) + (f" --env={','.join(names)}" if any(names) else "")
        for own, names in groups.items()
    )


def resume_call(location: Folder, specs: Mapping[str, Spec]) -> str | None:
    """The call that continues these members if a live policy plays them, as no command can."""
    if not any(spec.has_live_policy for spec in specs.values()):
        return None
    env = specs[""].env if "" in specs else list(specs)
    return f"dsbuild.build({{'env': {env!r}, 'policy': ...}}, {str(location)!r})"


def stored_flags(folder: Folder, frozen: FrozenSpec) -> list[str]:
    """The `required_flags` of a dataset that was started."""
    return required_flags(frozen.spec, last_seen_policies(folder, frozen))


def cancel_advice(folder: Folder) -> str:
    command = _command("extend", folder, "--cancel")
    return f"To give up the extension and return to the finished dataset, run `{command}`."


def unclosed_writer(folder: Folder) -> str:
    return (
        "A Writer or an import has it open, or was stopped. Start that again, and it goes on; or "
        f"run `{_command('merge', folder)}` to keep the episodes that it had finished."
    )


def give_up_advice(game: Folder) -> str:
    """The way back from a game that was added to a collection, and has no entry there yet."""
    return f"To give up the game that is being added, delete {game}."


def stopped_early(folder: Folder) -> str:
    return (
        f"a command was stopped before it had written its specs in {folder}, and without them "
        f"there is nothing to resume.\nRun that command again, or delete {folder.where(STARTING)}."
    )


def required_flags(spec: Spec, policies: Sequence[PolicySpec]) -> list[str]:
    """The flags that name the user's own code."""
    env = {"env": spec.env} if spec.env_module else {}
    return as_flags(env | ({"policy": policies} if any(p.is_code for p in policies) else {}))


def last_seen_policies(folder: Folder, frozen: FrozenSpec) -> tuple[PolicySpec, ...]:
    """The spec's policies, with their files where they were at the start of the build."""

    def locate(label: str, policy: PolicySpec) -> PolicySpec:
        return policy.moved(lambda name: folder.path / frozen.policy_paths.get(label, str(name)))

    return with_full_paths(tuple(map(locate, frozen.spec.policies, frozen.requested.policy)))


def with_full_paths(policies: Sequence[PolicySpec]) -> tuple[PolicySpec, ...]:
    return tuple(p.moved(lambda path: path.parent.resolve() / path.name) for p in policies)


@dataclass(frozen=True)
class Fixes:
    """The advice on each kind of damage to one dataset."""

    folder: Folder
    frozen: FrozenSpec

    @property
    def resume_command(self) -> str:
        """The command that continues it through its own folder."""
        call = resume_call(self.folder, {"": self.frozen.spec})
        return call or resume_command(self.folder, {"": stored_flags(self.folder, self.frozen)})

    def repair(self, *flags: str) -> str:
        """The fix for shards, which takes the engine."""
        if not self.frozen.can_replay:
            return RESTORE
        if not self.folder.storage.can_write:
            pull = _command("pull", self.folder, "DIR")
            return f"Push a sound copy there. `{pull}` rebuilds shards that were left out."
        if (module := self.frozen.spec.env_module) is None:
            return run("repair", self.folder, *flags)
        command = _command("repair", self.folder, *flags, f"--allow-import={module}")
        return f"If you trust the module that this imports, run `{command}`."

    def check_receipts(self) -> str:
        """The way to check receipts that no manifest has."""
        command = _command("validate", self.folder, "--depth=records")
        return f"Check the receipts against the shards with `{command}`."

    def finish(self, worker_ids: Iterable[int]) -> str:
        if self.frozen.is_open:
            return unclosed_writer(self.folder)
        if self.frozen.is_listed:
            return EXPORT_AGAIN
        return f"Complete the dataset with `{self._build(worker_ids)}`.{self._caution}"

    def replace_receipts(self, worker_id: int, receipts: Iterable[str]) -> str:
        """The fix for damaged receipts. The manifest stays, so that it checks the new ones."""
        fix = self._play_again(worker_id, [metadata_name(worker_id), *receipts])
        if self.frozen.is_listed or not self.folder.storage.exists(MANIFEST):
            return fix
        return f"{fix} If it plays differently, move {MANIFEST} away to accept that, and merge."

    def play_again(self, worker_id: int) -> str:
        """The fix for a worker whose receipts are wrong, though the manifest agrees with them."""
        receipts = f"{RECEIPTS}/*/{file_prefix(worker_id)}*"
        return self._play_again(worker_id, [MANIFEST, metadata_name(worker_id), receipts])

    def _play_again(self, worker_id: int, stale: Iterable[str]) -> str:
        if self.frozen.is_listed:
            return EXPORT_AGAIN
        paths = " ".join(f"{self.folder.quoted}/{name}" for name in stale)
        then = "`, and then `" if self.frozen.spec.has_live_policy else " && "
        steps = f"`rm -f {paths}{then}{self._build([worker_id])}`"
        return (
            f"Restore the worker's files from a copy. Or, if you have the dataset's policy and "
            f"engine, play it again: {steps}.{self._caution}"
        )

    def _build(self, worker_ids: Iterable[int]) -> str:
        if self.frozen.spec.has_live_policy:
            return self.resume_command
        return f"{self.resume_command} --worker-id {format_ids(worker_ids)}"

    @property
    def _caution(self) -> str:
        if not required_flags(self.frozen.spec, self.frozen.spec.policy):
            return ""
        return " That runs the code which it names, so be sure that you trust it."


def run(name: str, folder: Folder, *flags: str) -> str:
    """The advice to run one of our commands on the dataset."""
    return f"Run `{_command(name, folder, *flags)}`."


def _command(name: str, folder: Folder, *flags: str) -> str:
    return f"dsbuild {name} {folder.quoted} {shlex.join(flags)}".rstrip()


def warn_of_contents(manifests: Collection[Manifest]) -> None:
    """Warns of many cuts, and of a lack of rewards, once for all the games of a collection."""
    for manifest in manifests:
        warn_of_divergence(manifest)
    played = [
        manifest
        for manifest in manifests
        if manifest.spec.capabilities.can("play") and not manifest.provenance.written
    ]
    warn_of_cuts((manifest.spec, manifest.outcomes) for manifest in played)
    if games := [m.spec.env for m in played if not any(s.num_rewards for s in m.splits.values())]:
        warnings.warn(
            f"the dataset of {printable(', '.join(games))} holds no reward at all. Look at the "
            "policy, and at what min_episode_length, max_episode_length, keep_outcome and tail "
            "leave out.",
            stacklevel=1,
        )


def warn_of_divergence(manifest: Manifest) -> None:
    """A merger of several environments gets no warning, since it could not be replayed anyway."""
    splits = manifest.splits.values()
    if manifest.spec.game and (count := sum(split.num_diverging for split in splits)):
        total = sum(split.num_episodes for split in splits)
        hint = " Check the game, the mode and the options." if count == total else ""
        warnings.warn(
            f"{count:,} of {counted(total, 'episode')} did not replay in "
            f"{describe_env(manifest.spec)}, and are kept as they came. So {WITHOUT_REPLAY}.{hint}",
            stacklevel=1,
        )


def warn_of_cuts(games: Iterable[tuple[Spec, Mapping[Outcome, int]]]) -> None:
    """Warns once, about all the games in which `max_episode_length` ended many episodes."""
    lines = []
    for spec, outcomes in games:
        if (fraction := ratio(outcomes["cut"], sum(outcomes.values()))) >= _MANY_CUTS:
            line = f"{fraction:.0%} of the episodes of {spec.env} at {spec.length_limit:,} steps"
            if spec.game:
                line += f" (the game allows {spec.game.time_limit:,})"
            lines.append(printable(line))
    if lines:
        warnings.warn(
            f"max_episode_length cut {', '.join(lines)}. Raise it to play them to their end.",
            stacklevel=1,
        )
