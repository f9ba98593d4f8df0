"""Everything that decides the data, and how users write it down."""

from dsbuild.spec.capabilities import EngineName
from dsbuild.spec.model import GYMNASIUM_PREFIX, IndexingName, Spec, Tail
from dsbuild.spec.policies import PolicySpec

__all__ = ["GYMNASIUM_PREFIX", "EngineName", "IndexingName", "PolicySpec", "Spec", "Tail"]
