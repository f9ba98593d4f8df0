"""What every measure hands over: a row of named values for each case, goal or clip.

Figures, intervals, differences, tables and saved scores are all made of these rows, so none of
them needs code for any one measure.
"""

import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["case", "event", "goal", "clip"]

COPY, RECONSTRUCTION = "copy_", "reconstruction/"
"""What stands before the name of a figure of copying, and of the tokenizer."""
RESERVED = {
    *("absent", "branch_chance", "cases_sha256", "code_table", "count", "drawing", "games"),
    *("reconstruction", "warnings", "as_dict", "compare", "interval", "load", "report", "save"),
    "table",
}
"""The attributes of `Scores` that are no measure's."""


class Ratio(NamedTuple):
    """What one row adds to the two sums of a figure, which is one sum divided by the other."""

    numerator: float
    denominator: float


@dataclass(frozen=True)
class Measure:
    """An attribute of `Scores`, and how its figures are shown."""

    name: str
    question: str
    """The heading that it stands under. Without one, it only serves a warning."""
    label: str
    per: Literal["case", "step", "region", "class"] = "case"
    """Its figures: `NAME`; `NAME/1` and so on, and `NAME/mean`; `NAME`; or `NAME/CLASS`."""
    decimals: int = 3
    charted_from_zero: bool = True


class Codes(NamedTuple):
    """How often each latent code, in a row, was inferred for each true action, in a column."""

    codes: list[str]
    actions: list[str]
    counts: list[list[int]]


class Row(NamedTuple):
    kind: Kind
    name: str
    episode: int
    step: int


class Values:
    """One game's rows."""

    def __init__(self) -> None:
        self.rows: dict[Row, int] = {}
        """The number of each row."""
        self.columns: dict[str, array.array[float]] = {}
        """For each figure, triples of a row's number, its numerator and its denominator."""

    def add(
        self, kind: Kind, name: str, episode: int, step: int, values: Iterable[tuple[str, Ratio]]
    ) -> None:
        """Add a row, or add more figures to one."""
        number = self.rows.setdefault(Row(kind, name, int(episode), int(step)), len(self.rows))
        for figure, ratio in values:
            self.columns.setdefault(figure, array.array("d")).extend((number, *ratio))

    def discard(self, figure: str) -> None:
        self.columns.pop(figure, None)
