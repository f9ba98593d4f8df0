"""Another tool's records in our terms: the spec and the receipts that describe them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from dsbuild.format import records
from dsbuild.format.columns import STEP_COLUMNS, Arrays
from dsbuild.format.episodes import EpisodeEntry, Overhang, Trajectory
from dsbuild.format.frozen import FrozenSpec, PolicyOrigin, Provenance
from dsbuild.format.indexings import INDEXINGS, Indexing
from dsbuild.format.receipt import Cursor, Receipt, ShardFile
from dsbuild.spec import IndexingName, Spec
from dsbuild.spec.environment import ActionType, EnvInfo, Fact
from dsbuild.spec.episode import NO_LEVEL, UNKNOWN, Rejections, Split
from dsbuild.spec.model import EXTERNAL_PREFIX

UNKNOWN_NAME = "unknown"
"""The label of the policy that played, and the name of whatever else was not recorded."""


class ForeignRecord(NamedTuple):
    """All that a receipt needs of a record."""

    rows: int
    steps: Arrays
    """Its actions and rewards as they are stored, as far as it has any."""
    digest: bytes
    frame_hash: int

    @classmethod
    def of(cls, data: bytes | memoryview, columns: Arrays) -> Self:
        """`columns` are what `data` decodes to."""
        frames, steps = columns["frames"], {k: columns[k] for k in STEP_COLUMNS if k in columns}
        digest, pixels = records.foreign_digest(data), xxhash.xxh3_64_intdigest(frames.data)
        return cls(len(frames), steps, digest, pixels)


def adopted_spec(
    env: str, indexing: IndexingName, chunk_size: int, frames: Mapping[Split, Sequence[int]]
) -> Spec:
    """The spec of episodes with these numbers of frames. It says only how they are stored."""
    return Spec(
        env=EXTERNAL_PREFIX + env,
        engine="external",
        policy=UNKNOWN_NAME,
        indexing=indexing,
        chunk_size=max(chunk_size, 2),
        max_episode_length=max([2, *itertools.chain(*frames.values())]) - 1,
        num_workers=1,
        **{f"total_episodes_{split}": len(own) for split, own in frames.items()},
    )


def adopted_provenance(release: str) -> Provenance:
    return Provenance(
        dsbuild=release,
        engine="external",
        engine_version=UNKNOWN_NAME,
        libraries={},
        policies={UNKNOWN_NAME: PolicyOrigin(sha256=None)},
        adopted=True,
        reports_success=False,
    )


def environment_of(
    shape: records.Shape, steps: Arrays, indexing: IndexingName, num_actions: int | None
) -> EnvInfo:
    """What one record's steps, and the metadata's number of actions, say of the environment."""
    actions, fields = steps.get("actions"), dict[str, Any](frame_shape=shape, num_actions=None)
    lacks: list[Fact] = [name for name in ("actions", "rewards") if name not in steps]
    if actions is not None and actions.ndim == 1 and num_actions:
        fields["num_actions"] = num_actions
    else:
        lacks.append("action space")
        if actions is not None:
            kind = {"dtype": actions.dtype.name, "shape": actions.shape[1:]}
            fields["action_type"] = ActionType.model_validate(kind)
    if INDEXINGS[indexing].dummy_row:
        action, reward = (float(np.ravel(steps.get(name, np.nan))[0]) for name in STEP_COLUMNS)
        fields["dummy_row"] = np.nan_to_num(action), reward if np.isfinite(reward) else None
    return EnvInfo(**fields, lacks=(*lacks, "levels", "endings"))


def receipts_of(
    frozen: FrozenSpec,
    split: Split,
    shards: Sequence[ShardFile],
    episodes: Iterable[Sequence[ForeignRecord]],
    first_number: int = 0,
    first_episode: int = 0,
) -> Iterator[Receipt]:
    """A receipt for each of these shards, given their records by episode. No shard is empty."""
    upcoming, start = _placed(episodes, first_episode, frozen), Cursor(episode_index=first_episode)
    for number, shard in enumerate(shards, first_number):
        stored, entries, cursors = zip(*itertools.islice(upcoming, shard.num_chunks), strict=True)
        yield Receipt(
            spec_sha256=frozen.spec_sha256,
            split=split,
            worker_id=0,
            number=number,
            shard=shard,
            start=start,
            cursor=cursors[-1],
            episodes=tuple({entry.index: entry for entry in entries}.values()),
            digests=tuple(record.digest.hex() for record in stored),
            frame_hashes=tuple(f"{record.frame_hash:016x}" for record in stored),
        )
        start = cursors[-1]


def _placed(
    episodes: Iterable[Sequence[ForeignRecord]], first: int, frozen: FrozenSpec
) -> Iterator[tuple[ForeignRecord, EpisodeEntry, Cursor]]:
    """Each record, with its episode and the position that follows it."""
    for index, stored in enumerate(episodes, first):
        entry = EpisodeEntry.of(_trajectory(index, stored, frozen), frozen.environment)
        for chunk, record in enumerate(stored[:-1], 1):
            yield record, entry, Cursor(episode_index=index, chunk_index=chunk)
        yield stored[-1], entry, Cursor(episode_index=index + 1)


def _trajectory(index: int, stored: Sequence[ForeignRecord], frozen: FrozenSpec) -> Trajectory:
    indexing, length = INDEXINGS[frozen.spec.indexing], sum(record.rows - 1 for record in stored)
    steps: Arrays = {"actions": np.zeros(length, np.int64), "rewards": np.zeros(length, np.float32)}
    for name in stored[0].steps:
        between = indexing.alignments[name].between
        steps[name] = np.concatenate([between(record.steps[name]) for record in stored])
    return Trajectory(
        index,
        NO_LEVEL,
        UNKNOWN_NAME,
        steps["actions"],
        steps["rewards"],
        UNKNOWN,
        Rejections(),
        overhang=_overhang(stored[0].steps, indexing),
    )


def _overhang(steps: Arrays, indexing: Indexing) -> Overhang | None:
    """The steps of an episode's only record that don't lie between two of its frames."""
    values = {
        alignment.overhang: steps[name][0 if alignment.shift else -1].tolist()
        for name, alignment in indexing.alignments.items()
        if alignment.overhang and name in steps
    }
    return Overhang(**values) if values else None
