"""Old names."""

from dsbuild.reading.sources.source import EpisodeFrames as EpisodeFrames
from dsbuild.reading.sources.source import Source

BuiltSource = Source
