"""Warnings about a sound dataset that may not be what its user wanted."""

import warnings
from collections.abc import Collection, Iterable, Mapping

from dsbuild.format.manifest import Manifest
from dsbuild.format.tally import ratio
from dsbuild.spec import Spec
from dsbuild.spec.episode import Outcome
from dsbuild.system.errors import printable

_MANY_CUTS = 0.1  # of the episodes


def warn_of_contents(manifests: Collection[Manifest]) -> None:
    """Warns of many cuts, and of a lack of rewards, once for all the games of a collection."""
    warn_of_cuts((manifest.spec, manifest.outcomes) for manifest in manifests)
    played = (manifest for manifest in manifests if manifest.spec.capabilities.can("play"))
    if games := [m.spec.env for m in played if not any(s.num_rewards for s in m.splits.values())]:
        warnings.warn(
            f"the dataset of {printable(', '.join(games))} holds no reward at all. Look at the "
            "policy, and at what min_episode_length, max_episode_length, keep_outcome and tail "
            "leave out.",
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
