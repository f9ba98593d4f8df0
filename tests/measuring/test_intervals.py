import numpy as np
import pytest

import dsbuild
from dsbuild.measuring import intervals


@pytest.mark.parametrize(
    ("wins", "trials", "interval"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))]
)
def test_wilson_gives_the_published_intervals(wins, trials, interval):
    # Newcombe (1998), Statistics in Medicine 17, table II.
    assert intervals.wilson(wins, trials) == pytest.approx(interval, abs=1e-4)


def test_the_normal_interval_is_two_standard_errors_wide_each_way():
    assert intervals.normal([0.0, 0.0, 10.0, 10.0]) == pytest.approx((-0.658, 10.658), abs=0.001)
    assert intervals.normal([3.0]) is None


def test_the_bootstrap_of_a_mean_agrees_with_the_normal_interval_in_each_column():
    rows = np.random.default_rng(1).normal([0, 5], [1, 3], (400, 2))
    found = intervals.bootstrap(lambda drawn: drawn.mean(0), rows)
    expected = [intervals.normal(column) for column in rows.T.tolist()]
    np.testing.assert_allclose(found.T, expected, atol=0.03)


def test_strata_are_drawn_apart():
    found = intervals.bootstrap(lambda *both: np.mean([*both]), np.zeros(3), np.ones(3))
    assert found.tolist() == [0.5, 0.5]


def test_draws_without_a_value_are_left_out():
    found = intervals.bootstrap(lambda rows: [rows.max() or np.nan, np.nan], np.array([0, 2]))
    np.testing.assert_equal(found, [[2, np.nan], [2, np.nan]])


@pytest.mark.extras
def test_the_aggregates_and_their_intervals_are_rliables(monkeypatch):
    # rliable needs arch 7, which uses this decorator, on code that it never calls, as pandas 2 did.
    monkeypatch.setattr("pandas.util._decorators.deprecate_kwarg", lambda *_: lambda same: same)
    from rliable import library, metrics

    # Each game's range of returns in easy mode, from Cobbe et al. (2020).
    ranges = {"chaser": (0.5, 13), "maze": (5, 10), "miner": (1.5, 13), "starpilot": (2.5, 64)}
    settings = {"distribution_mode": "easy", "max_episode_length": 150, "episodes": 30}
    result = dsbuild.evaluate("sticky", env=",".join(ranges), **settings)
    low, high = np.array([*ranges.values()]).T
    scores = (result.returns.reshape(4, 30).T - low) / (high - low)

    def aggregates(episodes):
        one_run = episodes.mean(0, keepdims=True)
        return np.array([metrics.aggregate_mean(one_run), metrics.aggregate_iqm(one_run)])

    points, bounds = library.get_interval_estimates({"": scores}, aggregates, reps=2000)
    for column, figure in enumerate(["normalized_return", "interquartile_mean"]):
        assert getattr(result, figure) == pytest.approx(points[""][column])
        low, high = bounds[""][:, column]
        assert result.interval(figure) == pytest.approx((low, high), abs=0.1 * (high - low))
