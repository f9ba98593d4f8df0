"""Moved to `arguments`."""

from dsbuild.system.arguments import Number as Number
