"""What each engine can do, and why it refuses the rest. Asking loads no engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from dsbuild.spec.environment import EnvInfo
from dsbuild.spec.games import GAMES, PROCGEN_INFO, GameFacts
from dsbuild.system.errors import UsageError

EngineName: TypeAlias = Literal["procgen", "envpool", "gymnasium", "external"]
Ability: TypeAlias = Literal["play", "looks", "draw", "save"]
"""
- play: start a level and take actions, and so play stored episodes again.
- looks: take `env_options` that change the pictures and not the game.
- draw: draw only the frames that are asked for, at any size, and with their ground truth.
- save: save, read and restore a game's state, for the planner and for a level's layout.
"""

_NEEDS: dict[Ability, str] = {
    "play": "an engine",
    "looks": "a Procgen engine",
    "draw": "OpenAI's Procgen engine",
    "save": "OpenAI's Procgen engine",
}


@dataclass(frozen=True)
class Capabilities:
    name: EngineName
    abilities: tuple[Ability, ...] = ()
    games: Mapping[str, Mapping[str, GameFacts]] = field(default_factory=dict)
    """Its own games, by name and mode. Of any other environment, only a trial tells anything."""
    info: EnvInfo | None = None
    """The frames and actions that all its own games have."""
    is_deterministic: bool = False
    """Whether it is known that the level seed and the actions decide an episode."""
    releases_draw_differently: bool = False

    @property
    def frames_can_differ(self) -> bool:
        """Whether a replay's frames have to be compared with the stored ones to be trusted."""
        return self.releases_draw_differently or not self.is_deterministic

    def can(self, ability: Ability) -> bool:
        return ability in self.abilities

    def refusal(self, ability: Ability, purpose: str) -> str | None:
        """Why `purpose`, such as "ground_truth", is not possible. None if the engine is able."""
        if self.can(ability):
            return None
        if self.can("play"):
            return f"{purpose} needs {_NEEDS[ability]}, not {self.name}"
        return (
            f"{purpose} is not possible with external data: its episodes can't be played again, "
            "since nothing records the levels and the environment that give them all"
        )

    def require(self, ability: Ability, purpose: str) -> None:
        if reason := self.refusal(ability, purpose):
            raise UsageError(reason)


ENGINES: dict[EngineName, Capabilities] = {
    "procgen": Capabilities(
        "procgen", ("play", "looks", "draw", "save"), GAMES, PROCGEN_INFO, is_deterministic=True
    ),
    "envpool": Capabilities(
        "envpool",
        ("play", "looks"),
        GAMES,
        PROCGEN_INFO,
        is_deterministic=True,
        releases_draw_differently=True,  # Each is a new build of the game, as 1.2.5 and 1.2.7 are.
    ),
    "gymnasium": Capabilities("gymnasium", ("play",)),
    "external": Capabilities("external", games=GAMES),
}


def engines_for(env: str) -> list[Capabilities]:
    """The engines that have this game, in the order above, or the one that `NAME:ID` names."""
    prefix = env.partition(":")[0]
    return [engine for engine in ENGINES.values() if env in engine.games or prefix == engine.name]
