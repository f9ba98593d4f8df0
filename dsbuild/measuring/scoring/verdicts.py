"""What to warn of. A fault is named if the cases show it, not if they fail to rule it out."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dsbuild.measuring.intervals import wilson
from dsbuild.measuring.scoring.figures import Figure, cautious_figures_of, differences_of
from dsbuild.measuring.scoring.metrics import COPY, MODEL, PSNR_CAP, RECONSTRUCTION
from dsbuild.measuring.scoring.values import Game
from dsbuild.system.errors import counted

FEWEST_CASES = 10
"""Fewer cases agree by chance too often, and then their interval has no width."""
_FEWEST_TRIALS = 30  # If none of 30 shows an effect, then less than a tenth of all would.
_NEAR_CHANCE = 0.1
_DELTA, _TIE = "delta_psnr/mean", 1e-3  # in dB
_ROUNDING = 1e-3
_SMALLEST_GAIN = 0.02  # Less than this fraction of the error is no reason to suspect a bug.
_FEW_OBJECTS = 0.5
_SHIFTS = {
    "gain_if_earlier": ("earlier", "the one that is taken from frame i + 1"),
    "gain_if_later": ("later", "the one that led to frame i"),
}


def verdicts_on(games: Sequence[Game], figures: Mapping[str, Figure]) -> Iterator[str]:
    yield from _worse_than_copying(games, figures)
    yield from _ignored_actions(games)
    yield from _shifted_actions(games)
    yield from _lost_objects(games, figures, "model", MODEL)
    yield from _lost_objects(games, figures, "tokenizer", RECONSTRUCTION)


def _worse_than_copying(games: Sequence[Game], figures: Mapping[str, Figure]) -> Iterator[str]:
    steps = {f"mse/{step}": step for step in range(1, games[0].description.horizon + 1)}
    above = {
        steps[name]: excess
        for name, excess in differences_of(games, games, list(steps), COPY).items()
        if excess.value > _ROUNDING * figures[COPY + name].value
    }
    clear = [step for step, one in above.items() if _is_clearly_positive(one)]
    if above:
        doubt = "" if clear else ", but these cases are too few to tell whether that is chance"
        yield (
            f"At {_steps_in_words(clear or list(above))}, the model's squared error is above that "
            f"of copying the context's last frame{doubt}."
        )


def _ignored_actions(games: Sequence[Game]) -> Iterator[str]:
    """Wins are counted rather than dB, so that a model which obeys faintly still obeys."""
    if all(game.has_one_latent_action for game in games):
        yield "infer_actions gives the same latent action at every step, which says nothing."
        return
    futures = games[0].description.futures
    chances = {"wins": 0.5} | ({"branch_accuracy": 1 / futures} if futures else {})
    signs = cautious_figures_of(_with_wins(games), list(chances))
    if not signs or any(sign.low > chances[name] + _ROUNDING for name, sign in signs.items()):
        return
    cases = max(sign.cases for sign in signs.values())
    trials = sum(sign.cases * (1 if name == "wins" else futures) for name, sign in signs.items())
    is_near = all(sign.high < chances[name] + _NEAR_CHANCE for name, sign in signs.items())
    if is_near and cases >= FEWEST_CASES and trials >= _FEWEST_TRIALS:
        yield (
            "The model seems to ignore its actions: it predicts no better with the true ones than "
            "with others."
        )
    else:
        yield (
            "These cases are too few to tell whether the model obeys its actions. Score more of "
            "them, from more episodes."
        )


def _with_wins(games: Sequence[Game]) -> list[Game]:
    """Adds the figure `wins`: how often the true actions beat random ones.

    Where actions seldom matter, a model that obeys has mostly ties. So ties count, as half a win,
    only if there is nothing else, and never where both predictions are perfect.
    """
    is_all_ties = all((np.abs(game.column(_DELTA)[:, 1]) < _TIE).all() for game in games)

    def with_wins(game: Game) -> Game:
        wins, psnr = game.column(_DELTA).copy(), game.column("psnr/mean")
        if is_all_ties:
            wins[:, 1], counts = 0.5, ~np.isin(wins[:, 0], psnr[psnr[:, 1] > PSNR_CAP - _TIE, 0])
        else:
            wins[:, 1], counts = wins[:, 1] > 0, np.abs(wins[:, 1]) >= _TIE
        return game.model_copy(update={"columns": game.columns | {"wins": wins[counts]}})

    return list(map(with_wins, games))


def _shifted_actions(games: Sequence[Game]) -> Iterator[str]:
    gains = cautious_figures_of(games, list(_SHIFTS))
    if not gains:
        return
    name = max(gains, key=lambda name: gains[name].value)
    gain, (direction, belief) = gains[name], _SHIFTS[name]
    if gain.value > _SMALLEST_GAIN and _is_clearly_positive(gain):
        yield (
            f"The model's squared error is {gain.value:.0%} lower with its actions shifted one "
            f"step {direction}. Action i is taken from frame i, but the model treats it as "
            f"{belief}. Check the indexing that it was trained with."
        )


def _lost_objects(
    games: Sequence[Game], figures: Mapping[str, Figure], who: str, prefix: str
) -> Iterator[str]:
    """By class, since a rare one can vanish without a trace in `object_recall`.

    Copying loses no object, but leaves many behind. So a low recall shows a loss only if it is
    below copying's, or if the rest of the picture is closer than copying's.
    """
    names = [name for name in figures if name.startswith(f"{prefix}class_recall/")]
    lost = []
    for name, (recall, _, high, cases) in cautious_figures_of(games, names).items():
        if high >= _FEW_OBJECTS or wilson(recall * cases, cases)[1] >= _FEW_OBJECTS:
            continue
        error, copying = (figures[f"{one}mse/mean"].value for one in (prefix, COPY))
        own = name.removeprefix(prefix)
        if error < (1 - _ROUNDING) * copying or recall < figures[COPY + own].value:
            lost.append(f"{own.partition('/')[2]} ({recall:.0%} in {counted(cases, 'case')})")
    if lost:
        yield f"The {who} loses objects. It keeps less than half of these: {', '.join(lost)}."


def _is_clearly_positive(figure: Figure) -> bool:
    """By about three standard errors, since each step and each shift is another try."""
    return figure.cases >= FEWEST_CASES and figure.value > 1.5 * (figure.value - figure.low)


def _steps_in_words(steps: Sequence[int]) -> str:
    runs = itertools.groupby(enumerate(steps), lambda pair: pair[1] - pair[0])
    groups = [[step for _, step in run] for _, run in runs]
    spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in groups]
    return f"{'steps' if len(steps) > 1 else 'step'} {', '.join(spans)}"
