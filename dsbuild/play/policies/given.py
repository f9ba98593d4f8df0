"""OLD: import these from loading."""

from dsbuild.play.policies.loading import as_policy as as_policy
from dsbuild.play.policies.loading import name_of as name_of
