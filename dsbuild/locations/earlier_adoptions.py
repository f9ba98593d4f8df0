"""The old home of `implied_spec`."""

from dsbuild.locations.recognition import implied_spec as implied_spec  # OLD
