"""A listed dataset: its episodes, and one spec that describes them all.

If all the sources' episodes can be played again, then so they can under that spec. Otherwise it is
the spec of external data, which has only what all the sources have.
"""

import itertools
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np

from dsbuild.format.columns import Arrays, frame_columns_of, step_columns_of
from dsbuild.format.episodes import Overhang, PlayedEpisode
from dsbuild.format.foreign import UNKNOWN_NAME
from dsbuild.format.frozen import FrozenSpec, PolicyOrigin, SourceDataset
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.receipt import EpisodeOrigin
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.environment import Fact
from dsbuild.spec.episode import NO_LEVEL, SPLITS, Rejections, Split
from dsbuild.spec.model import (
    DRAWING_FIELDS,
    EXTERNAL_PREFIX,
    OTHER_TOTAL,
    REDRAWN_FIELDS,
    STORAGE_FIELDS,
)
from dsbuild.system.errors import UsageError, printable

_LEVEL_FIELDS = (
    *("seed", "num_levels_train", "split_by"),
    *(f"levels_{split}" for split in SPLITS),
)
_FILTER_FIELDS = ("min_episode_length", "keep_outcome", "n_envs")
_COUNTED_FIELDS = (*OTHER_TOTAL, "policy", "weight_by", "epsilon", "num_workers")
_FREE_FIELDS = (
    *(*STORAGE_FIELDS, *_LEVEL_FIELDS, *_FILTER_FIELDS, *_COUNTED_FIELDS),
    "max_episode_length",  # The game is never told, so the longest serves all.
)
"""The fields that playing an episode's actions again doesn't depend on."""


class Listing:
    """The episodes of a new dataset, numbered from 0 in each split, and where each comes from."""

    def __init__(self, splits: Mapping[Split, Mixture]) -> None:
        self._splits = splits
        self._sections = [
            (name, source, selection.indices(dataset))
            for name, selection in splits.items()
            for dataset, source in enumerate(selection.sources)
        ]
        """Each new split's sources, with the indices of the episodes that they give it."""
        self.sources = [source for _, source, _ in self._sections]
        self._external = next((s.frozen for s in self.sources if not s.frozen.can_replay), None)
        if self._external is None:
            require_one_environment(self.sources)
        self._datasets = {source.content_sha256: source for source in self.sources}
        self._policies: dict[str, tuple[PolicySpec, PolicyOrigin]] = {}
        self._labels: dict[tuple[str, str], str] = {}
        self._counts = Counter[str]()
        for _, source, indices in self._sections:
            counts = np.bincount(source.index.episodes["policy"][indices]).tolist()
            for label, count in zip(source.policies, counts, strict=False):
                if count:
                    self._counts[self._add_policy(source, label)] += count

    @property
    def is_whole_dataset(self) -> bool:
        """Whether these are the episodes that one spec gives, each in its place."""
        first = self.sources[0]
        totals = {split: n for split in SPLITS if (n := first.spec.total_episodes(split))}
        return (
            len(self._datasets) == 1
            and first.frozen.follows_spec
            and all((np.diff(indices) == 1).all() for *_, indices in self._sections)
            and [(name, source.split, len(indices)) for name, source, indices in self._sections]
            == [(split, split, total) for split, total in totals.items()]
        )

    def find(self, split: Split, index: int) -> tuple[Source, int]:
        """An episode's source, and its index there."""
        dataset, own_index = self._splits[split].find(index)
        return self._splits[split].sources[dataset], own_index

    def origin(self, split: Split, index: int) -> EpisodeOrigin:
        source, own_index = self.find(split, index)
        return list(self._datasets).index(source.content_sha256), source.split, own_index

    def episode(self, split: Split, index: int, new: FrozenSpec) -> PlayedEpisode:
        """An episode as the new dataset has it."""
        (source, own_index), info = self.find(split, index), new.environment
        old = source.receipts.trajectory(own_index)
        if new.is_listed:
            old = replace(
                old,
                index=index,
                policy=self._labels[source.content_sha256, old.policy],
                rejected=Rejections(),
                level_seed=old.level_seed if info.has("levels") else NO_LEVEL,
                rewards=old.rewards if info.has("rewards") else np.zeros_like(old.rewards),
                overhang=old.overhang and _stored_overhang(old.overhang, new),
            )
        origin = source.index.origins.item(own_index)
        return old.with_frames(_Frames(source, origin, frame_columns_of(info)))

    def frozen(self, first: FrozenSpec) -> FrozenSpec:
        """The new spec.json. `first` is the first source's, and says how episodes are stored."""
        if self._external:
            first = _as_external(first, self._external, self.sources)
        sizes = dict.fromkeys(SPLITS, 0) | {s: own.num_episodes for s, own in self._splits.items()}
        specs = [source.spec for source in self.sources]
        fields = first.spec.model_dump(exclude={*_LEVEL_FIELDS, *_FILTER_FIELDS, *_COUNTED_FIELDS})
        fields |= _agreed(specs, _FILTER_FIELDS)
        # The fields that say which levels a split has are true only together.
        is_in_place = all(name == source.split for name, source, _ in self._sections)
        levels = _agreed(specs, _LEVEL_FIELDS)
        if is_in_place and {*_LEVEL_FIELDS[1:]} <= {*levels}:
            fields |= levels
        fields |= {f"total_episodes_{split}": size for split, size in sizes.items()}
        fields["max_episode_length"] = max(spec.length_limit for spec in specs)
        fields["num_workers"] = min(
            max(spec.num_workers or 1 for spec in specs), max(sizes.values())
        )
        fields["policy"] = [
            policy.model_copy(update={"label": label, "weight": float(self._counts[label])})
            for label, (policy, _) in self._policies.items()
        ]
        origins = {label: origin for label, (_, origin) in self._policies.items()}
        sources = tuple(
            SourceDataset(content_sha256=key, spec=s.frozen.spec, provenance=s.frozen.provenance)
            for key, s in self._datasets.items()
        )
        flaws = (flaw for source in sources for flaw in source.provenance.not_reproducible)
        provenance = {
            "adopted": False,
            "written": False,
            "policies": origins,
            "sources": sources,
            "reports_success": all(source.provenance.reports_success for source in sources),
            "not_reproducible": tuple(dict.fromkeys(flaws)),
        }
        for (key, old), new in self._labels.items():
            if new != old:
                other = f"the policy {old} of {self._datasets[key].folder}"
                warnings.warn(
                    f"{other} differs from an earlier {old}, so it is now called {new}",
                    stacklevel=1,
                )
        return FrozenSpec(
            spec=Spec.parse(fields),
            environment=first.environment,
            provenance=first.provenance.model_copy(update=provenance),
            policy_paths={},
        )

    def _add_policy(self, source: Source, label: str) -> str:
        """The policy's new label, which no policy with other settings or another file has."""
        settings = source.spec.policies[label].model_copy(update={"weight": 1.0, "label": None})
        policy = settings, source.frozen.provenance.policies[label]
        names = itertools.chain([label], (f"{label[:190]}-{n}" for n in itertools.count(2)))
        new = next(name for name in names if self._policies.setdefault(name, policy) == policy)
        self._labels[source.content_sha256, label] = new
        return new


class _Frames(NamedTuple):
    """A `FrameSource` over some columns of the episode that starts at `origin`."""

    source: Source
    origin: int
    columns: Iterable[str]

    def read(self, start: int, stop: int) -> Arrays:
        return self.source.read(self.origin + start, self.origin + stop, self.columns)


def _stored_overhang(overhang: Overhang, new: FrozenSpec) -> Overhang | None:
    """As much of it as the new dataset has a row for."""
    alignments = INDEXINGS[new.spec.indexing].alignments
    fields = {alignments[column].overhang for column in step_columns_of(new.environment)}
    kept = {name: value for name, value in overhang if name in fields and value is not None}
    return Overhang(**kept) if kept else None


def _as_external(first: FrozenSpec, external: FrozenSpec, sources: Sequence[Source]) -> FrozenSpec:
    """The external one, stored like the first, and with only what all the sources have."""
    fields = {name: getattr(first.spec, name) for name in STORAGE_FIELDS}
    if len({source.spec.env for source in sources}) > 1:
        fields |= Spec().model_dump(include={"distribution_mode", "env_options", *DRAWING_FIELDS})
        fields["env"] = EXTERNAL_PREFIX + UNKNOWN_NAME
    infos = [source.info for source in sources]
    lacks = {fact for info in infos for fact in info.lacks}
    if "levels" in lacks and any(info.has("levels") for info in infos):
        warnings.warn("left out: levels, which the datasets don't all have", stacklevel=1)
    # Actions without a space were checked against the others', so that one holds for all.
    base = min(infos, key=lambda info: (info.has("actions"), not info.has("action space")))
    if base.has("action space"):
        lacks.discard("action space")
    blanks: dict[str, Any] = {"ground_truth": None, "observations": (), "dummy_row": None}
    changes = {key: blanks[key] for key in blanks if len({getattr(i, key) for i in infos}) > 1}
    if any(info.terminal_frame == "repeated" for info in infos):
        changes["terminal_frame"] = "repeated"
    changes["lacks"] = tuple(fact for fact in get_args(Fact) if fact in lacks)
    spec = external.spec.model_copy(update=fields)
    return external.updated(spec=spec, environment=base.model_copy(update=changes))


def require_one_environment(sources: Sequence[Source]) -> None:
    """Raises unless one engine, with one set of options, plays and draws them all."""
    first, *others = sources
    ours = _environment(first)
    for other in others:
        theirs = _environment(other)
        if keys := [key for key in ours if ours[key] != theirs.get(key)]:
            lines = [f"  {key}: {ours[key]} there, {theirs.get(key)} here" for key in keys]
            if first.spec.capabilities.can("draw") and {*keys} <= {*REDRAWN_FIELDS}:
                lines.append("Give one value for each, and all frames are drawn again with it.")
            problem = f"{other.folder} can't be merged with {first.folder}"
            raise UsageError("\n".join(map(printable, [problem, *lines])))


def _environment(source: Source) -> dict[str, Any]:
    facts = {name: value for name, value in source.spec if name not in _FREE_FIELDS}
    if not source.spec.capabilities.info:
        facts["observations and actions"] = source.info
    if source.spec.capabilities.releases_draw_differently:
        facts[f"version of {source.spec.engine}"] = source.frozen.provenance.engine_version
    return facts


def _agreed(specs: Sequence[Spec], names: Sequence[str]) -> dict[str, Any]:
    """The fields among these in which all specs agree."""
    first, *others = map(dict, specs)
    return {k: v for k, v in first.items() if k in names and all(o[k] == v for o in others)}
