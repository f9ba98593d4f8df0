"""The spec of a listed dataset, under which all its sources' episodes can be played again."""

import itertools
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsbuild.format.frozen import FrozenSpec, PolicyOrigin, SourceDataset
from dsbuild.format.receipt import EpisodeOrigin
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import OTHER_TOTAL, REDRAWN_FIELDS
from dsbuild.system.errors import UsageError, printable

STORAGE_FIELDS = ("chunk_size", "indexing", "tail", "chunks_per_file", "compression")
"""The fields of a spec that only decide how episodes are stored."""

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
        self._parts = [
            (name, source, selection.indices(dataset))
            for name, selection in splits.items()
            for dataset, source in enumerate(selection.sources)
        ]
        self.sources = [source for _, source, _ in self._parts]
        require_one_environment(self.sources)
        self._datasets = {source.content_sha256: source for source in self.sources}
        self._policies: dict[str, tuple[PolicySpec, PolicyOrigin]] = {}
        self._labels: dict[tuple[str, str], str] = {}
        self._counts = Counter[str]()
        for _, source, indices in self._parts:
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
            and not first.frozen.is_listed
            and all((np.diff(indices) == 1).all() for *_, indices in self._parts)
            and [(name, source.split, len(indices)) for name, source, indices in self._parts]
            == [(split, split, total) for split, total in totals.items()]
        )

    def find(self, split: Split, index: int) -> tuple[BuiltSource, int]:
        """An episode's source, and its index there."""
        dataset, own_index = self._splits[split].find(index)
        return self._splits[split].sources[dataset], own_index

    def origin(self, split: Split, index: int) -> EpisodeOrigin:
        source, own_index = self.find(split, index)
        return list(self._datasets).index(source.content_sha256), source.split, own_index

    def label(self, source: BuiltSource, label: str) -> str:
        """What a source's policy is called in the new dataset."""
        return self._labels[source.content_sha256, label]

    def frozen(self, first: FrozenSpec) -> FrozenSpec:
        """The new spec.json. `first` is the first source's, and says how episodes are stored."""
        sizes = dict.fromkeys(SPLITS, 0) | {s: own.num_episodes for s, own in self._splits.items()}
        specs = [source.spec for source in self.sources]
        fields = first.spec.model_dump(exclude={*_LEVEL_FIELDS, *_FILTER_FIELDS, *_COUNTED_FIELDS})
        fields |= _shared(specs, _FILTER_FIELDS)
        # The fields that say which levels a split has are true only together.
        is_in_place = all(name == source.split for name, source, _ in self._parts)
        levels = _shared(specs, _LEVEL_FIELDS)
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

    def _add_policy(self, source: BuiltSource, label: str) -> str:
        """The policy's new label, which no policy with other settings or another file has."""
        settings = source.spec.policies[label].model_copy(update={"weight": 1.0, "label": None})
        policy = settings, source.frozen.provenance.policies[label]
        names = itertools.chain([label], (f"{label[:190]}-{n}" for n in itertools.count(2)))
        new = next(name for name in names if self._policies.setdefault(name, policy) == policy)
        self._labels[source.content_sha256, label] = new
        return new


def require_one_environment(sources: Sequence[BuiltSource]) -> None:
    """Raises unless one engine, with one set of options, plays and draws them all."""
    first, *others = sources
    ours = _environment(first)
    for other in others:
        theirs = _environment(other)
        if keys := [key for key in ours if ours[key] != theirs.get(key)]:
            lines = [f"  {key}: {ours[key]} there, {theirs.get(key)} here" for key in keys]
            if first.spec.engine == "procgen" and {*keys} <= {*REDRAWN_FIELDS}:
                lines.append("Give one value for each, and all frames are drawn again with it.")
            problem = f"{other.folder} can't be merged with {first.folder}"
            raise UsageError("\n".join(map(printable, [problem, *lines])))


def _environment(source: BuiltSource) -> dict[str, Any]:
    facts = {name: value for name, value in source.spec if name not in _FREE_FIELDS}
    if not source.spec.is_procgen:
        facts["observations and actions"] = source.info
    if source.spec.engine == "envpool":  # Its releases draw differently.
        facts["version of envpool"] = source.frozen.provenance.engine_version
    return facts


def _shared(specs: Sequence[Spec], names: Sequence[str]) -> dict[str, Any]:
    """The fields among these in which all specs agree."""
    first, *others = map(dict, specs)
    return {k: v for k, v in first.items() if k in names and all(o[k] == v for o in others)}
