"""A model's result on a set of cases: its figures, what is absent, and what to warn of."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from dsbuild.measuring.cases.case import CaseSet, Description, hash_of
from dsbuild.measuring.scoring.predictions import Predictor
from dsbuild.measuring.scoring.samples import Samples, pooled
from dsbuild.measuring.scoring.tally import SHIFT_GAINS, CaseTally, Figure, figures_of, terms_of

_RULES = {"reward": "rewards", "ending": "terminated"}
_SMALLEST_GAIN = 0.02  # Less than this share of the error is no reason to suspect a bug.
_ROUNDING = 1.001


@dataclass
class Measured:
    """What was added up over one dataset's cases."""

    description: Description
    tally: CaseTally = field(default_factory=CaseTally)
    samples: Samples = field(default_factory=Samples)
    predicted: set[str] = field(default_factory=set)
    """The keys that the model returned."""
    episodes: int = 0
    """The number of those that the recorded futures come from."""

    @classmethod
    def of(cls, predictor: Predictor, cases: CaseSet) -> Self:
        self = cls(description := cases.description)
        for case, prediction in predictor(cases.recorded(), description.horizon):
            self.tally.add(case.episode, list(terms_of(case, prediction, description)))
            self.samples.add(case, prediction, description)
            self.predicted |= prediction.keys()
        self.episodes = len(self.tally.episodes)
        self.samples.trim()
        if self.predicted != {"frames"}:
            for case, prediction in predictor(cases.events(), description.horizon):
                self.tally.add(case.episode, list(terms_of(case, prediction, description)))
        if "branch_accuracy" in description.absent:  # Its first cases are not to be trusted either.
            self.tally.sums.pop("branch_accuracy", None)
            self.samples.branches = []
        return self


@dataclass(frozen=True)
class Result:
    figures: Mapping[str, Figure]
    absent: Mapping[str, str]
    warnings: Sequence[str]
    descriptions: Sequence[Description]
    episodes: int
    branch_cases: int
    samples: Samples
    games: Mapping[str, "Result"]

    @property
    def settings(self) -> Description:
        """A description, for what all the games have in common."""
        return self.descriptions[0]

    @property
    def count(self) -> int:
        return sum(len(description.recorded) for description in self.descriptions)

    @property
    def drawing(self) -> str:
        return "; ".join(dict.fromkeys(description.drawing for description in self.descriptions))

    @property
    def sha256(self) -> str:
        hashes = sorted(description.sha256 for description in self.descriptions)
        return hash_of(hashes) if len(hashes) > 1 else hashes[0]


def result_of(games: Mapping[str, Measured], left_out: Sequence[str] = ()) -> Result:
    """The result of these games together. `left_out` has a warning for each that had no case."""
    games = dict(sorted(games.items()))
    parts = list(games.values())
    is_several = len(games) + len(left_out) > 1
    each = {name: result_of({name: part}) for name, part in games.items()} if is_several else {}
    descriptions = [part.description for part in parts]
    figures = figures_of([part.tally for part in parts])
    gains = {name: figures.pop(name) for name in SHIFT_GAINS if name in figures}
    warnings = list(_warnings(figures, gains, descriptions[0]))
    if each:
        warned: dict[str, list[str]] = {}
        for name, own in each.items():
            for text in (text for text in own.warnings if text not in warnings):
                warned.setdefault(text, []).append(name)
        warnings += [f"{', '.join(names)}: {text}" for text, names in warned.items()]
    else:
        warnings += descriptions[0].warnings
    branches = [part.tally.sums.get("branch_accuracy") for part in parts]
    futures = sum(int(sums[:, 1].sum()) for sums in branches if sums is not None)
    return Result(
        figures=figures,
        absent={k: text for k, text in _reasons(parts[0]).items() if not _has(figures, k)},
        warnings=[*warnings, *left_out],
        descriptions=descriptions,
        episodes=sum(part.episodes for part in parts),
        branch_cases=futures // descriptions[0].futures,
        samples=pooled([part.samples for part in parts]),
        games=each,
    )


def _has(figures: Mapping[str, Figure], name: str) -> bool:
    return any(key.partition("/")[0] == name for key in figures)


def _reasons(measured: Measured) -> dict[str, str]:
    """Why each figure that can be absent would be."""
    description = measured.description
    reasons = {
        "branch_accuracy": (
            f"no context had {description.futures} futures that last and differ; "
            "lower futures, or change horizon"
        ),
        "changed_mse": "no pixel changed",
        "unseen_mse": "nothing came into view",
        **description.absent,
    }
    reasons["seen_mse"] = reasons["unseen_mse"]
    for kind, key in _RULES.items():
        precision, recall = f"{kind}_precision", f"{kind}_recall"
        if key not in measured.predicted:
            reasons.setdefault(recall, f"the model returned no `{key}`")
        if recall not in reasons and recall in measured.tally.sums:
            reasons[precision] = f"the model predicted no {kind}"
        reasons.setdefault(recall, f"no {kind} follows a whole context in these episodes")
        reasons.setdefault(precision, reasons[recall])
    return reasons


def _warnings(
    figures: Mapping[str, Figure], gains: Mapping[str, Figure], settings: Description
) -> Iterator[str]:
    steps = range(1, settings.horizon + 1)
    mse, copy = ({s: figures[f"{name}/{s}"].value for s in steps} for name in ("mse", "copy_mse"))
    if worse := [step for step in steps if mse[step] > _ROUNDING * copy[step]]:
        yield (
            f"At {_steps_in_words(worse)}, the model's squared error is above that of copying the "
            "context's last frame."
        )

    baselines = {"delta_psnr/mean": 0, "branch_accuracy": 1 / settings.futures}
    signs = [_is_above(figures[name], base) for name, base in baselines.items() if name in figures]
    if signs and not any(signs):
        yield (
            "The model seems to ignore its actions: it predicts no better with the true ones than "
            "with others."
        )

    name, gain = max(gains.items(), key=lambda item: item[1].value, default=("", Figure(0, 0, 0)))
    if gain.value > _SMALLEST_GAIN and _is_above(gain, 0):
        if name == "gain_if_later":
            direction, belief = "later", "the one that led to frame i"
        else:
            direction, belief = "earlier", "the one that is taken from frame i + 1"
        yield (
            f"The model's squared error is {gain.value:.0%} lower with its actions shifted one "
            f"step {direction}. Action i is taken from frame i, but the model treats it as "
            f"{belief}. Check the indexing that it was trained with."
        )


def _is_above(figure: Figure, baseline: float) -> bool:
    """Whether a figure's whole interval is above the baseline, or its value if it has none."""
    return (figure.value if math.isnan(figure.low) else figure.low) > baseline + 1e-6


def _steps_in_words(steps: Sequence[int]) -> str:
    runs = itertools.groupby(enumerate(steps), lambda pair: pair[1] - pair[0])
    groups = [[step for _, step in run] for _, run in runs]
    spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in groups]
    return f"{'steps' if len(steps) > 1 else 'step'} {', '.join(spans)}"
