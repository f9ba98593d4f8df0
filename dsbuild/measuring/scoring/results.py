"""From each case's values to a model's result: its figures, what is absent, and what to warn of."""

import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.cases.case import Description, hash_of
from dsbuild.measuring.scoring.figures import Figure, differences_of, figures_of
from dsbuild.measuring.scoring.metrics import (
    COPY,
    METRICS,
    QUESTIONS,
    RECONSTRUCTION,
    Metric,
    Ratio,
    metric_name,
)
from dsbuild.measuring.scoring.samples import SHARED, Samples, ranked
from dsbuild.measuring.scoring.values import Codes, Game, Record, Row
from dsbuild.measuring.scoring.verdicts import verdicts_on
from dsbuild.system.errors import UsageError
from dsbuild.system.forks import cached_property

_FRACTIONS = ("_recall", "_precision", "_accuracy", "_success")


@dataclass
class Measured:
    """What is gathered while one dataset's cases are measured."""

    description: Description
    metrics: Mapping[str, Metric]
    samples: Samples = field(default_factory=Samples)
    missing: dict[str, str] = field(default_factory=dict)
    """The reason for each input that can't be had."""
    absent: dict[str, str] = field(default_factory=dict)
    """For each metric, the reason in case it gets no figure."""
    codes: Codes | None = None
    has_one_latent_action: bool = False
    rows: dict[Row, int] = field(default_factory=dict)
    """The number of each row."""
    _columns: dict[str, "array.array[float]"] = field(
        default_factory=lambda: defaultdict(lambda: array.array("d"))
    )

    def add(self, row: Row, values: Iterable[tuple[str, Ratio]]) -> None:
        """Add a row, or add more figures to one."""
        number = self.rows.setdefault(row, len(self.rows))
        for figure, ratio in values:
            self._columns[figure].extend((number, *ratio))

    def discard(self, figure: str) -> None:
        self._columns.pop(figure, None)

    def finished(self, shown: Iterable[int]) -> Game:
        """It keeps the clips of the cases in `shown`, besides its own best, median and worst."""
        own = ranked([self.samples.errors], [self.samples.kept]).values()
        wanted = {*range(SHARED), *shown, *(number for _, _, number in own)}
        return Game(
            description=self.description,
            rows=list(self.rows),
            columns={name: np.reshape(one, (-1, 3)) for name, one in self._columns.items()},
            absent=self.absent,
            codes=self.codes,
            has_one_latent_action=self.has_one_latent_action,
            samples={n: sample for n, sample in self.samples.kept.items() if n in wanted},
            branches=self.samples.branches,
        )


def result_of(games: Mapping[str, Measured], left_out: Sequence[str] = ()) -> "ModelResult":
    """The result of these games together. `left_out` has a warning for each that had no case."""
    names = sorted(games)
    samples = [games[name].samples for name in names]
    shown = ranked([one.errors for one in samples], [one.kept for one in samples]).values()
    finished = {
        name: games[name].finished(number for _, game, number in shown if game == at)
        for at, name in enumerate(names)
    }
    metrics = games[names[0]].metrics.values()
    order = list(dict.fromkeys([*QUESTIONS, *(metric.question for metric in metrics)]))
    measures = sorted(metrics, key=lambda metric: order.index(metric.question))
    return ModelResult(Record(measures=[*measures], games=finished, left_out=left_out))


class ModelResult:
    """What follows from a model's record. With `less`, its figures less those of another model."""

    def __init__(self, record: Record, less: "ModelResult | None" = None) -> None:
        self.record, self.less = record, less
        self.measures = {measure.name: measure for measure in record.measures if measure.question}
        self.parts = games = list(record.games.values())
        self.description = games[0].description
        """The first game's, for what all the games have in common."""
        self.count = sum(len(game.recorded) for game in games)
        self.episodes = sum(len({game.rows[n].episode for n in game.recorded}) for game in games)
        self.drawing = "; ".join(dict.fromkeys(game.description.drawing for game in games))
        hashes = sorted(game.sha256 for game in games)
        self.sha256 = hash_of(hashes) if len(hashes) > 1 else hashes[0]
        if less and less.sha256 != self.sha256:
            raise UsageError(
                "these models were scored on different cases. Score both on the same episodes, "
                "with the same count, context, horizon, futures and seed, or on the same export.\n"
                f"  {_settings_in_words(self)}\n  {_settings_in_words(less)}"
            )
        hidden = {measure.name for measure in record.measures} - self.measures.keys()
        columns = dict.fromkeys(name for game in games for name in game.columns)
        names = [name for name in columns if name not in hidden]
        self.figures: dict[str, Figure] = (
            differences_of(games, less.parts, names) if less else figures_of(games, names)
        )
        for name, figure in self.figures.items():
            low, high = _limits(metric_name(name), is_difference=bool(less))
            ends = np.clip([figure.low, figure.high], low, high).tolist()
            self.figures[name] = figure._replace(low=ends[0], high=ends[1])
        self.absent = self._absent()
        self.games = dict(self._games()) if len(games) + len(record.left_out) > 1 else {}
        self.warnings = [] if less else self._warnings()

    def has(self, metric: str) -> bool:
        return any(name.partition("/")[0] == metric for name in self.figures)

    def curve(self, name: str) -> NDArray[np.float64]:
        """`(3, T)`: a figure's value at each step, and the two ends of its interval."""
        steps = range(1, self.description.horizon + 1)
        return np.array([self.figures[f"{name}/{step}"][:3] for step in steps]).T.copy()

    @cached_property
    def reconstruction(self) -> "ModelResult | None":
        """The result with the tokenizer in the model's place."""
        if not any(name.startswith(RECONSTRUCTION) for name in self.figures):
            return None
        games = {name: self._of_tokenizer(game) for name, game in self.record.games.items()}
        record = self.record.model_copy(update={"games": games})
        return ModelResult(record, self.less and self.less.reconstruction)

    def _of_tokenizer(self, game: Game) -> Game:
        columns = {
            name.removeprefix(RECONSTRUCTION): column
            for name, column in game.columns.items()
            if name.startswith((RECONSTRUCTION, COPY))
        }
        absent = {
            name: game.absent.get(RECONSTRUCTION + name, why)
            for name, why in game.absent.items()
            if name in self.measures and self.measures[name].with_copying
        }
        nothing: dict[str, object] = {
            "codes": None,
            "has_one_latent_action": False,
            "samples": {},
            "branches": [],
        }
        return game.model_copy(update={"columns": columns, "absent": absent} | nothing)

    def _absent(self) -> dict[str, str]:
        reasons = {name: why for game in self.parts[::-1] for name, why in game.absent.items()}
        reasons = {name: reasons[name] for name in self.measures if name in reasons}
        if self.less:
            asked = [*reasons, *(name for name in self.less.measures if self.less.has(name))]
            reasons = dict.fromkeys(asked, "one of the models lacks it") | self.less.absent
        return {name: why for name, why in reasons.items() if not self.has(name)}

    def _games(self) -> Iterator[tuple[str, "ModelResult"]]:
        games, others = self.record.games, {}
        if self.less:  # Its datasets may have other names.
            theirs = sorted(self.less.games.values(), key=lambda game: game.sha256)
            others = dict(zip(sorted(games, key=lambda n: games[n].sha256), theirs, strict=False))
        for name, game in games.items():
            record = self.record.model_copy(update={"games": {name: game}, "left_out": []})
            yield name, ModelResult(record, others.get(name, self.less))

    def _warnings(self) -> list[str]:
        together = list(verdicts_on(self.parts, self.figures))
        if not self.games:
            return [*together, *self.description.warnings]
        warned = defaultdict[str, list[str]](list)
        for name, own in self.games.items():
            for text in (text for text in own.warnings if text not in together):
                warned[text].append(name)
        each = [f"{', '.join(names)}: {text}" for text, names in warned.items()]
        return [*together, *each, *self.record.left_out]


def _limits(metric: str, is_difference: bool) -> tuple[float, float]:
    """What a figure can be at all. On few cases, its interval may reach further."""
    if metric.endswith(_FRACTIONS) and metric in METRICS:
        return -1 if is_difference else 0, 1
    return 0 if metric == "frechet_distance" and not is_difference else -np.inf, np.inf


def _settings_in_words(result: ModelResult) -> str:
    about = result.description
    return (
        f"{about.split} split of {about.env}, count={result.count}, context={about.context}, "
        f"horizon={about.horizon}, futures={about.futures}, seed={about.seed}: {result.sha256}"
    )
