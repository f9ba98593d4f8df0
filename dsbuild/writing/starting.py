"""OLD: goes once cli/info.py calls `stopped_early(members.folder)` of locations/advice.py."""

from dsbuild.locations import advice
from dsbuild.locations.members import Members


def stopped_early(members: Members) -> str:
    return advice.stopped_early(members.folder)
