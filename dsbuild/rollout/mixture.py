"""All of a spec's policies, each playing its share of the episodes."""

from collections.abc import Iterator

from dsbuild.episode import Episode, Split
from dsbuild.manifest.receipt import EpisodeEntry
from dsbuild.policy import load_policy
from dsbuild.rollout.arena import Arena
from dsbuild.rollout.player import Player
from dsbuild.spec.policies import dealer


class Mixture:
    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        specs = arena.spec.policies
        self._policies = {k: load_policy(p, arena.spec, arena.info) for k, p in specs.items()}
        self._policy_of = dealer(specs)

    def episodes(
        self, split: Split, indices: range, resumed: EpisodeEntry | None = None
    ) -> Iterator[Episode]:
        """The episodes at `indices`, in order.

        `resumed` is the first of them, if a shard already holds a part of it. That one is replayed,
        because a network on another machine might not choose the same actions again.
        """
        if resumed:
            yield self._arena.replay(resumed)
            indices = indices[1:]
        streams = {label: self._stream(label, split, indices) for label in self._policies}
        for index in indices:
            yield next(streams[self._policy_of(index)])

    def _stream(self, label: str, split: Split, indices: range) -> Iterator[Episode]:
        player = Player(self._arena, split, label, self._policies[label])
        return player.play(index for index in indices if self._policy_of(index) == label)
