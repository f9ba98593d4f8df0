"""The episodes that an evaluation played, and the figures that sum them up."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.totals import normalized
from dsbuild.measuring import intervals
from dsbuild.measuring.intervals import Interval
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Outcome, by_outcome, success_rate
from dsbuild.spec.level_sets import LevelSet
from dsbuild.spec.model import describe_env
from dsbuild.system.errors import UsageError, counted, suggest
from dsbuild.system.failures import public
from dsbuild.system.tables import table

FIGURES = (
    *("success_rate", "mean_return", "normalized_return", "interquartile_mean"),
    *("gap", "normalized_gap"),
)


class PlayedTrial(NamedTuple):
    """The episodes of one game in one split."""

    spec: Spec
    split: str
    levels: LevelSet
    """The levels that they were chosen among."""
    level_seeds: NDArray[np.int64]
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    outcomes: NDArray[np.str_]
    num_distinct: int
    """The episodes that repeat no other's level and actions. Only those narrow an interval."""
    reports_success: bool


@public
class Evaluation:
    """How a policy played. `result["test"]` and `result["maze"]` are its splits and games.

    Arrays have an entry for each episode, game by game and split by split. A figure is None if a
    mode has no normalised returns, or the environment doesn't report success. A gap is None if
    there is only one split.
    """

    __iter__ = None  # Or `for` and `in` would ask for `self[0]`.

    def __init__(self, policy: str, trials: Sequence[PlayedTrial]) -> None:
        self._policy, self._trials = policy, trials
        self.games = list(dict.fromkeys(trial.spec.env for trial in trials))
        self.splits = list(dict.fromkeys(trial.split for trial in trials))

    def __getitem__(self, name: str) -> "Evaluation":
        chosen = [trial for trial in self._trials if name in (trial.spec.env, trial.split)]
        if not chosen:
            hint = suggest(str(name), [*self.splits, *self.games])
            raise KeyError(f"no split or game {name!r} was played; {hint}")
        return Evaluation(self._policy, chosen)

    @property
    def level_seeds(self) -> NDArray[np.int64]:
        return np.concatenate([trial.level_seeds for trial in self._trials])

    @property
    def returns(self) -> NDArray[np.float64]:
        return np.concatenate([trial.returns for trial in self._trials])

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.concatenate([trial.lengths for trial in self._trials])

    @property
    def outcomes(self) -> NDArray[np.str_]:
        return np.concatenate([trial.outcomes for trial in self._trials])

    @property
    def success_rate(self) -> float | None:
        """The percentage of the episodes that were won."""
        return success_rate(self._counts(), all(trial.reports_success for trial in self._trials))

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns.tolist())

    @property
    def normalized_return(self) -> float | None:
        """The mean over the games of their mean returns, on the Procgen paper's scale."""
        return statistics.fmean(scores) if (scores := self._game_scores()) else None

    @property
    def interquartile_mean(self) -> float | None:
        """The same mean without the best and the worst quarter of the games, as in rliable."""
        return intervals.interquartile_mean(scores) if (scores := self._game_scores()) else None

    @property
    def gap(self) -> float | None:
        """The first split's mean return less the last one's, in the order train, val, test."""
        return self._gap("mean_return")

    @property
    def normalized_gap(self) -> float | None:
        return self._gap("normalized_return")

    def interval(self, figure: str) -> Interval | None:
        """The 95% interval of a figure, such as `"gap"`. A return's takes two episodes."""
        if figure not in FIGURES:
            raise UsageError(f"there is no figure {figure!r}; {suggest(figure, FIGURES)}")
        if (value := getattr(self, figure)) is None:
            return None
        sizes = [trial.num_distinct for trial in self._trials]
        if figure == "success_rate":
            low, high = intervals.wilson(value / 100 * sum(sizes), sum(sizes))
            return 100 * low, 100 * high
        if len(self._trials[0].returns) < 2:
            return None
        if figure == "mean_return" and len(self._trials) == 1:
            return intervals.normal(self.returns.tolist(), sizes[0])

        def of_draw(*returns: NDArray[np.float64]) -> Any:
            # Each trial keeps its weight in the means, however few episodes are drawn for it.
            pairs = zip(self._trials, returns, strict=True)
            drawn = [trial._replace(returns=own.mean(keepdims=True)) for trial, own in pairs]
            return getattr(Evaluation(self._policy, drawn), figure)

        low, high = intervals.bootstrap(
            of_draw, *(trial.returns for trial in self._trials), sizes=sizes
        )
        return float(low), float(high)

    def as_dict(self) -> dict[str, Any]:
        """The figures and their intervals, as `policy eval --json` prints them."""
        fields: dict[str, Any] = {"policy": self._policy, "num_episodes": len(self.returns)}
        fields["num_cut"] = self._counts()["cut"]
        if len(self.splits) > 1:
            fields |= self._figures("gap", "normalized_gap")
            fields["splits"] = {split: self[split].as_dict() for split in self.splits}
            if len(self.games) > 1:
                fields["games"] = {
                    game: self[game]._figures("gap") | {"num_cut": self[game]._counts()["cut"]}
                    for game in self.games
                }
            return fields
        fields |= self._figures("normalized_return", "interquartile_mean")
        if len(self.games) > 1:
            return fields | {"games": {game: self[game].as_dict() for game in self.games}}
        lengths = sorted(self.lengths.tolist())
        mean, median = statistics.fmean(lengths), statistics.median(lengths)
        return fields | {
            **self._figures("success_rate", "mean_return"),
            "outcomes": self._counts(),
            "lengths": {"mean": mean, "median": median, "min": lengths[0], "max": lengths[-1]},
            "levels": str(self._trials[0].levels),
            "level_seeds": self.level_seeds.tolist(),
            "returns": self.returns.tolist(),
        }

    def __repr__(self) -> str:
        episodes = counted(len(self.returns), "episode")
        mean = f"{self.mean_return:.2f}{self._cuts()}"
        return f"<Evaluation of {self._policy}: {episodes}, mean return {mean}>"

    def __str__(self) -> str:
        first = self._trials[0]
        names = dict.fromkeys(describe_env(trial.spec) for trial in self._trials)
        where = next(iter(names)) if len(self.games) == 1 else f"each of {len(self.games)} games"
        each = " in each split" if len(self.splits) > 1 else ""
        title = f"{self._policy} in {counted(len(first.returns), 'episode')} of {where}{each}"
        body = self._details() if len(self._trials) == 1 else self._table()
        return "\n".join([title, *self._describe_levels(), *body])

    def _describe_levels(self) -> list[str]:
        """A line for each split, or for each of its games if they differ."""
        lines = []
        for split in self.splits:
            texts = {t.spec.env: _describe_levels(t) for t in self._trials if t.split == split}
            if len(set(texts.values())) == 1:
                texts = {"": texts[self.games[0]]}
            label = f"{split} levels" if split in SPLITS else "levels"
            for game, text in texts.items():
                lines.append(f"{label:<13} {game and game + ': '}{text}")
        return lines

    def _details(self) -> list[str]:
        lengths, rate = self.lengths, "none: the environment doesn't report success"
        if interval := self.interval("success_rate"):
            low, high = interval
            rate = f"{self.success_rate:.1f}% (95% interval: {low:.1f} to {high:.1f})"
        returns = f"{self.mean_return:.2f}"
        if interval := self.interval("mean_return"):
            returns += " (95% interval: {:.2f} to {:.2f})".format(*interval)
        if self.normalized_return is not None:
            returns += f", normalised {self.normalized_return:.2f}"
        return [
            f"success rate  {rate}",
            f"mean return   {returns}{self._cuts()}",
            f"outcomes      {', '.join(f'{n:,} {kind}' for kind, n in self._counts().items())}",
            f"lengths       mean {lengths.mean():.1f}, median {np.median(lengths):g}, "
            f"from {lengths.min()} to {lengths.max()}",
        ]

    def _table(self) -> list[str]:
        gap = ["gap"] if len(self.splits) > 1 else []

        def row(label: str, of: Evaluation, figure: str, gap_figure: str = "") -> list[str]:
            cells = [of[split]._cell(figure) for split in self.splits]
            return [label, *cells, *(of._cell(gap_figure) if gap_figure else "" for _ in gap)]

        rows = [["mean return (95% interval)", *self.splits, *gap]]
        for game in self.games:
            label = describe_env(self[game]._trials[0].spec)
            rows.append(row(label, self[game], "mean_return", "gap"))
        if self.normalized_return is not None:
            rows.append(row("normalised: mean", self, "normalized_return", "normalized_gap"))
            if len(self.games) > 1:
                rows.append(row("normalised: interquartile mean", self, "interquartile_mean"))
        return ["", table(rows)]

    def _cell(self, figure: str) -> str:
        interval = self.interval(figure)
        bounds = " ({:.2f} to {:.2f})".format(*interval) if interval else ""
        return f"{getattr(self, figure):.2f}{bounds}{self._cuts()}"

    def _cuts(self) -> str:
        """What follows a figure that rests on episodes which were not played to their end."""
        return (
            f", {cuts:,} of {len(self.outcomes):,} cut" if (cuts := self._counts()["cut"]) else ""
        )

    def _figures(self, *names: str) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name in names:
            fields |= {name: getattr(self, name), f"{name}_interval": self.interval(name)}
        return fields

    def _counts(self) -> dict[Outcome, int]:
        return by_outcome(Counter(self.outcomes.tolist()))

    def _game_scores(self) -> list[float]:
        """Each game's normalised mean return. Empty unless every game has one."""
        games = (self[game] for game in self.games)
        scores = [normalized(game.mean_return, game._trials[0].spec) for game in games]
        found = [score for score in scores if score is not None]
        return found if len(found) == len(scores) else []

    def _gap(self, figure: str) -> float | None:
        first, last = (getattr(self[self.splits[end]], figure) for end in (0, -1))
        return None if len(self.splits) == 1 or first is None else float(first - last)


def _describe_levels(trial: PlayedTrial) -> str:
    count = len(np.unique(trial.level_seeds))
    return f"{'all ' if count == len(trial.levels) else ''}{count:,} of {trial.levels.brief()}"
