"""Playing episodes."""

from dsbuild.rollout.arena import Arena
from dsbuild.rollout.mixture import Mixture

__all__ = ["Arena", "Mixture"]
