"""Adding up receipts. Every total is counted from what is on disk, so it survives a restart."""

from collections import Counter, defaultdict
from typing import Annotated

from pydantic import Field

from dsbuild.format.chunks import stored_frames
from dsbuild.format.document import Count, Many, RelativePath, Sha256, Stored
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.receipt import Receipt, ShardFile
from dsbuild.spec.episode import Outcome, Rejections, by_outcome, success_rate
from dsbuild.spec.versions import OMIT_DEFAULT, Sparse


class ReceiptFile(Stored):
    path: RelativePath
    sha256: Sha256


class Dropped(Stored):
    """What `tail = drop` left out."""

    episodes: Count = Field(0, description="Episodes without any record.")
    frames: Count = 0
    rewards: Count = Field(0, description="Steps with a reward.")


class PolicySummary(Stored):
    num_episodes: Count
    success_rate: float | None = Field(description="Percent. Null if success is not reported.")
    outcomes: dict[Outcome, Count]


class SplitSummary(PolicySummary, Sparse):
    num_chunks: Count
    num_frames: Count = Field(description="Distinct frames that are stored.")
    num_rows: Count = Field(description="As stored, with shared frames and padding.")
    num_rewards: Count | None = Field(
        description="Distinct stored steps with a reward. Null if nobody has counted them."
    )
    mean_episode_length: float = Field(description="In actions.")
    rejected_episodes: Count
    rejections: Rejections
    dropped: Dropped
    omitted_entities: Annotated[Count, OMIT_DEFAULT] = Field(
        default=0, description="Visible entities that the rows have no room for."
    )
    num_texts: Annotated[Count, OMIT_DEFAULT] = Field(
        default=0, description="Episodes that have a text."
    )
    num_diverging: Annotated[Count, OMIT_DEFAULT] = Field(
        default=0, description="Episodes that a `Writer` could not play again in their game."
    )
    policies: dict[str, PolicySummary]
    files: Many[ShardFile] = Field(repr=False)
    receipts: Many[ReceiptFile] = Field(repr=False)


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


class Tally:
    """The totals of one split, or of one worker's share of it."""

    def __init__(self, frozen: FrozenSpec) -> None:
        self._spec, self._reports_success = frozen.spec, frozen.provenance.reports_success
        self._outcomes: defaultdict[str, Counter[Outcome]] = defaultdict(Counter)
        self._rejections: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._files: list[ShardFile] = []
        self._receipts: list[ReceiptFile] = []

    def add(self, receipt: Receipt, sha256: str) -> None:
        self._receipts.append(ReceiptFile(path=receipt.name, sha256=sha256))
        if receipt.shard:
            self._files.append(receipt.shard)
        self._totals.update(omitted_entities=receipt.omitted_entities)
        for episode in receipt.new_episodes:
            self._add_episode(episode)

    def absorb(self, other: "Tally") -> None:
        """Add the totals of a later share."""
        for label, outcomes in other._outcomes.items():
            self._outcomes[label] += outcomes
        self._rejections += other._rejections
        self._dropped += other._dropped
        self._totals += other._totals
        self._files += other._files
        self._receipts += other._receipts

    def _add_episode(self, episode: EpisodeEntry) -> None:
        self._outcomes[episode.policy][episode.outcome] += 1
        self._rejections.update(vars(episode.rejected))
        frames = stored_frames(episode.length, self._spec)
        lost = episode.length + 1 - frames
        shift = INDEXINGS[self._spec.indexing].alignments["rewards"].shift
        is_lost = [lost > 0 and step + shift >= frames for step in episode.rewarded_steps]
        self._totals.update(steps=episode.length, frames=frames, rewards=is_lost.count(False))
        self._totals.update(texts=int(bool(episode.text)), diverging=int(episode.diverges))
        if lost:
            self._dropped.update(episodes=int(not frames), frames=lost, rewards=sum(is_lost))

    def summary(self) -> SplitSummary:
        overall = self._summarise(sum(self._outcomes.values(), Counter()))
        return SplitSummary(
            **dict(overall),
            num_chunks=sum(file.num_chunks for file in self._files),
            num_frames=self._totals["frames"],
            num_rows=sum(file.num_rows for file in self._files),
            num_rewards=self._totals["rewards"],
            mean_episode_length=ratio(self._totals["steps"], overall.num_episodes),
            rejected_episodes=self._rejections.total(),
            rejections=Rejections(**self._rejections),
            dropped=Dropped(**self._dropped),
            omitted_entities=self._totals["omitted_entities"],
            num_texts=self._totals["texts"],
            num_diverging=self._totals["diverging"],
            policies={name: self._summarise(self._outcomes[name]) for name in self._spec.policies},
            files=tuple(self._files),
            receipts=tuple(self._receipts),
        )

    def _summarise(self, counts: Counter[Outcome]) -> PolicySummary:
        return PolicySummary(
            num_episodes=counts.total(),
            success_rate=success_rate(counts, self._reports_success),
            outcomes=by_outcome(counts),
        )
