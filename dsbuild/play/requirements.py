"""OLD: import these from playback."""

from dsbuild.play.playback import environment_changes as environment_changes
from dsbuild.play.playback import require_engine as require_engine
