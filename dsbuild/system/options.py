"""The options of exports and previews that take a number."""

import math
import numbers
from typing import Any, NamedTuple

from dsbuild.system.arguments import whole_number
from dsbuild.system.errors import UsageError


class Number(NamedTuple):
    """An option's help and limits, from which its flag derives too."""

    help: str
    lowest: float
    highest: float | None = None
    is_whole: bool = True

    def checked(self, name: str, value: Any) -> Any:
        if self.is_whole:
            most = None if self.highest is None else int(self.highest)
            return whole_number(name, value, int(self.lowest), most)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (is_number and self.lowest <= value <= (self.highest or math.inf)):
            limits = f"from {self.lowest} to {self.highest}"
            raise UsageError(f"{name} should be a number {limits}, not {value!r}")
        return float(value)
