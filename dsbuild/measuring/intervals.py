"""95% confidence intervals, and the interquartile mean."""

import functools
import math
import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval: TypeAlias = tuple[float, float]
_Floats: TypeAlias = NDArray[np.float64]
_OfSums: TypeAlias = Callable[[_Floats], _Floats]

_RESAMPLES = 2000
_Z = statistics.NormalDist().inv_cdf(0.975)


def bootstrap(
    statistic: Callable[..., ArrayLike], *strata: NDArray[Any], sizes: Sequence[int] = ()
) -> _Floats:
    """The percentile interval of `statistic(*strata)`, with the shape `(2, *its shape)`.

    A stratum has a row for each episode. Its rows are drawn again with replacement, apart from
    those of the other strata, so with one for each game this is rliable's stratified bootstrap.
    Draws for which the statistic is NaN are left out. The same rows always give the same interval.

    `sizes` are the numbers of independent rows, for strata in which some rows are copies.
    """
    rng, sized = np.random.default_rng(0), list(zip(strata, sizes or map(len, strata), strict=True))
    draws = [
        statistic(*(rows[rng.integers(len(rows), size=size)] for rows, size in sized))
        for _ in range(_RESAMPLES)
    ]
    return _percentiles(np.array(draws, np.float64))


def bootstrap_sums(statistic: _OfSums, strata: Sequence[_Floats]) -> _Floats:
    """The same for a statistic of the sum of all rows, which takes many such sums at once."""
    rng, sums = np.random.default_rng(0), np.zeros((_RESAMPLES, *strata[0].shape[1:]))
    for rows in strata:
        draws = rng.integers(len(rows), size=(_RESAMPLES, len(rows)))
        counts = np.array([np.bincount(draw, minlength=len(rows)) for draw in draws], np.float64)
        sums += np.tensordot(counts, rows, axes=1)
    return _percentiles(statistic(sums))


def jackknife(statistic: _OfSums, strata: Sequence[_Floats]) -> _Floats:
    """`(3, F)`: F statistics of the sum of all rows, and the ends of their intervals.

    A stratum is `(episodes, K, F)`, and an episode whose K numbers are 0 has no part in that
    statistic. The spread comes from leaving out each episode in turn, and the interval is
    Student's, which widens as it must when the episodes are few.
    """
    total = np.concatenate(strata).sum(axis=0)
    squares, count, freedom = np.zeros((3, total.shape[1]))
    for rows in strata:
        has_part, without = rows.any(axis=1), statistic(total - rows)
        own = has_part.sum(axis=0)
        mean = (without * has_part).sum(axis=0) / own.clip(min=1)
        squares += np.square((without - mean) * has_part).sum(axis=0)
        count, freedom = count + own, freedom + (own - 1).clip(min=0)
    errors = (count - 1) * np.sqrt(squares / (count * freedom).clip(min=1))
    value, radius = statistic(total), errors * [_student(int(one)) for one in freedom]
    return np.array([value, value - radius, value + radius])


@functools.cache
def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t. Its angle, atan(t / sqrt(n)), has a simple density."""
    if not freedom:
        return math.nan
    angles = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 2000)
    density = np.cos(angles) ** (freedom - 1)
    mass = np.cumsum(density) - (density + density[0]) / 2
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, angles))


def _percentiles(draws: _Floats) -> _Floats:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of nothing but NaN
        return np.nanpercentile(draws, [2.5, 97.5], axis=0)


def interquartile_mean(games: Sequence[float]) -> float:
    """The mean of the games' scores, without the lowest and the highest quarter of the games."""
    scores = np.sort(games)
    quarter = len(scores) // 4
    return float(scores[quarter : len(scores) - quarter].mean())


def wilson(successes: float, trials: int) -> Interval:
    """Wilson's interval of a fraction, from 0 to 1."""
    centre = successes + _Z**2 / 2
    radius = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    total = trials + _Z**2
    return max(0.0, (centre - radius) / total), min(1.0, (centre + radius) / total)


def normal(values: Sequence[float], size: int | None = None) -> Interval | None:
    """The normal interval of the mean of at least two values, of which `size` are independent."""
    if len(values) < 2:
        return None
    mean = statistics.fmean(values)
    radius = _Z * statistics.stdev(values) / math.sqrt(size or len(values))
    return mean - radius, mean + radius
