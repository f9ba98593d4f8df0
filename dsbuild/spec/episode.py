"""The splits that an episode can be in, and the ways in which it can end."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, ConfigDict, NonNegativeInt

Split: TypeAlias = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

Outcome: TypeAlias = Literal["success", "failure", "timeout", "cut", "ended", "unknown"]
OUTCOMES: tuple[Outcome, ...] = ("success", "failure", "timeout", "cut", "ended", "unknown")
NO_LEVEL = -1
"""The level seed of an episode whose level is not known."""


class Ending(NamedTuple):
    """How an episode ended. `terminated` is false where a clock stopped it."""

    outcome: Outcome
    terminated: bool


SUCCESS = Ending("success", terminated=True)
FAILURE = Ending("failure", terminated=True)
TIMEOUT = Ending("timeout", terminated=False)
CUT = Ending("cut", terminated=False)
ENDED = Ending("ended", terminated=True)
"""The game ended the episode, and didn't say whether that was a success."""
UNKNOWN = Ending("unknown", terminated=False)
"""The records stop there, and don't say whether the game did."""


def by_outcome(counts: Mapping[Outcome, int]) -> dict[Outcome, int]:
    """The counts in their usual order, with zeros, other than for `ended` and `unknown`."""
    shown = (o for o in OUTCOMES if o not in ("ended", "unknown") or counts.get(o))
    return {outcome: counts.get(outcome, 0) for outcome in shown}


def success_rate(counts: Mapping[Outcome, int], reports_success: bool) -> float | None:
    """The successes in percent, or None if the environment doesn't say which episodes those are.

    Where every episode ran out of time, only `reports_success` tells no success from no word of it.
    """
    successes, total = counts.get("success", 0), sum(counts.values())
    is_reported = reports_success or successes or counts.get("failure")
    if counts.get("ended") or counts.get("unknown") or not is_reported:
        return None
    return 100 * successes / total if total else 0.0


class Rejections(BaseModel):
    """Attempts that were thrown away, by the filter that refused them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    length: NonNegativeInt = 0
    outcome: NonNegativeInt = 0
    layout: NonNegativeInt = 0
