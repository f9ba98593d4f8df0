"""What is known once the cases are measured: a row of named values for each, and a few clips.

Figures, intervals, differences, tables and verdicts are all made of these rows, so none of them
needs code for any one metric. `Scores.save` writes them as JSON.
"""

import base64
import io
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer, PlainValidator

from dsbuild.format.document import Count, Document, Stored, SystemText
from dsbuild.measuring.cases.case import Case, Description
from dsbuild.measuring.scoring.metrics import RECONSTRUCTION, Measure

RESERVED = {
    *("absent", "branch_chance", "cases_sha256", "code_table", "count", "drawing", "games"),
    *("reconstruction", "warnings", "as_dict", "compare", "interval", "load", "report", "save"),
    *("table", "changed_share", "class_share", "seen_share", "unseen_share", "frechet_term"),
}
"""The names in use that are no metric's, which a user's metric can't have either."""
_MAX_GROUPS = 1000
_NO_VALUES = np.empty((0, 3))


def _encoded(array: NDArray[Any]) -> str:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(zlib.compress(file.getvalue())).decode()


def _decoded(value: Any) -> NDArray[Any]:
    if isinstance(value, np.ndarray):
        return value
    try:
        return np.lib.format.read_array(io.BytesIO(zlib.decompress(base64.b64decode(value))))
    except (TypeError, ValueError, zlib.error):
        raise ValueError("this array is damaged") from None


Array = Annotated[NDArray[Any], PlainValidator(_decoded), PlainSerializer(_encoded)]
"""In JSON it is an .npy file without pickle, compressed, in base64."""


class Codes(NamedTuple):
    """How often each latent code, in a row, was inferred for each true action, in a column."""

    codes: list[str]
    actions: list[str]
    counts: list[list[int]]


class Row(NamedTuple):
    """A case without its arrays."""

    name: str
    episode: Count
    step: Count
    is_event: bool = False
    """Whether it was chosen for a reward or an ending, and so has no recorded future."""

    @classmethod
    def of(cls, case: Case) -> Self:
        return cls(case.name, int(case.episode), int(case.step), case.frames is None)


class Sample(Stored):
    """One future of a case, for the report."""

    place: str
    panels: tuple[str, ...]
    """`truth`, and then `prediction` or `tokenizer` or both."""
    frames: Array
    """`(panels, 1 + T, H, W, 3)`. Each panel starts with the context's last frame."""
    actions: Array | None
    note: str = ""


class Game(Stored):
    """All that was measured on one dataset."""

    description: Description
    rows: list[Row] = Field(min_length=1)
    columns: dict[str, Array]
    """For each figure, `(N, 3)`: the number of a row, its numerator and its denominator."""
    absent: dict[str, SystemText]
    """For each metric that was asked for, the reason in case it has no figure."""
    codes: Codes | None
    has_one_latent_action: bool
    samples: dict[int, Sample]
    """Some of the recorded cases, by the numbers of their rows."""
    branches: list[Sample]

    @property
    def recorded(self) -> list[int]:
        """The numbers of the rows with a recorded future."""
        return [number for number, row in enumerate(self.rows) if not row.is_event]

    @property
    def errors(self) -> list[float]:
        """The squared error of each recorded case: the model's, or else the tokenizer's."""
        name = "mse/mean" if "mse/mean" in self.columns else f"{RECONSTRUCTION}mse/mean"
        return list(self.column(name)[:, 1].tolist())

    @property
    def sha256(self) -> str:
        return self.description.sha256

    @property
    def episodes(self) -> list[int]:
        return [row.episode for row in self.rows]

    def column(self, figure: str) -> NDArray[np.float64]:
        return self.columns.get(figure, _NO_VALUES)


class Record(Document):
    """All that was measured of one model. Users keep these files, so its fields must stay."""

    indent: ClassVar[int | None] = None

    measures: list[Measure]
    games: dict[SystemText, Game] = Field(min_length=1)
    left_out: Sequence[SystemText]
    """A warning for each game that had no case."""


def groups_of(episodes: Sequence[int]) -> NDArray[np.intp]:
    """Each row's episode, counted as they appear. Beyond a thousand, several count as one."""
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(one, len(numbers) % _MAX_GROUPS) for one in episodes])


def sums_of(
    columns: Iterable[NDArray[np.float64]], groups: NDArray[np.intp], count: int = 0
) -> NDArray[np.float64]:
    """`(groups, 2, columns)`: the numerators and denominators of each group of rows, added up."""
    columns = list(columns)
    sums = np.zeros((count or groups.max() + 1, 2, len(columns)))
    for number, column in enumerate(columns):
        np.add.at(sums[:, :, number], groups[column[:, 0].astype(np.intp)], column[:, 1:])
    return sums


def ratios(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """The figures of `(..., 2, figures)`, which are NaN where the denominator is 0."""
    numerators, denominators = sums[..., 0, :], sums[..., 1, :]
    return numerators / np.where(denominators > 0, denominators, np.nan)


def table_of(games: Mapping[str, Game], figures: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Arrays with a row for each recorded case."""
    rows = [(name, game.rows[n]) for name, game in games.items() for n in game.recorded]
    sums = [
        sums_of(map(game.column, figures), np.arange(len(game.rows)))[game.recorded]
        for game in games.values()
    ]
    return {
        "case": np.array([row.name for _, row in rows]),
        "dataset": np.array([name for name, _ in rows]),
        "episode_index": np.array([row.episode for _, row in rows]),
        "step": np.array([row.step for _, row in rows]),
    } | dict(zip(figures, ratios(np.concatenate(sums)).T.copy(), strict=True))
