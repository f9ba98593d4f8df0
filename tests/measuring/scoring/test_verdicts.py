"""Intervals and warnings, on made-up values whose truth is known."""

import numpy as np
import pytest

from dsbuild.measuring.cases.case import Description
from dsbuild.measuring.scoring.figures import differences_of
from dsbuild.measuring.scoring.metrics import METRICS, Ratio
from dsbuild.measuring.scoring.results import Measured, result_of
from dsbuild.measuring.scoring.values import Row
from dsbuild.measuring.scoring.verdicts import verdicts_on

ABOUT = {"env": "made up", "split": "test", "context": 1, "horizon": 1, "seed": 0, "drawing": ""}


def measured(episodes, **columns):
    """A case for each of `episodes`. A column has values, or pairs that are ratios."""
    made = Measured(Description(**ABOUT, futures=4), METRICS)
    for case, episode in enumerate(episodes):
        values = [(name, Ratio(*np.append(one[case], 1)[:2])) for name, one in columns.items()]
        made.add(Row(str(case), int(episode), 0), values)
    return made


def verdicts(episodes, **columns):
    return " ".join(verdicts_on([measured(episodes, **columns).finished([])], {}))


@pytest.mark.parametrize("episodes", [100, 2500])
def test_intervals_are_over_episodes_and_not_over_cases(episodes):
    values = np.random.default_rng(0).normal(size=episodes)
    made = measured(np.arange(episodes).repeat(3), x=values.repeat(3))
    made.add(Row("0", 0, 0), [("rare", Ratio(1, 1))])
    figures = result_of({"": made}).figures
    value, low, high, cases = figures["x"]
    assert (value, cases) == (pytest.approx(values.mean()), 3 * episodes)
    assert (high - low) / 2 == pytest.approx(1.96 * values.std() / episodes**0.5, rel=0.1)
    assert np.isnan(figures["rare"].low)


@pytest.mark.parametrize(("episodes", "student"), [(2, 12.706), (5, 2.776), (121, 1.980)])
def test_a_difference_of_means_has_the_interval_of_the_paired_t_test(episodes, student):
    a, gain = np.random.default_rng(0).normal(size=(2, episodes)) * [[100], [1]]
    ours = measured(range(episodes), x=a + gain).finished([])
    theirs = measured(range(episodes, 0, -1), x=a).finished([])  # numbered otherwise
    value, low, high, _ = differences_of([ours], [theirs], ["x"])["x"]
    radius = student * gain.std(ddof=1) / episodes**0.5
    assert (value, value - low, high - value) == pytest.approx((gain.mean(), radius, radius), 1e-3)


@pytest.mark.parametrize("episodes", [4, 30])
def test_paired_intervals_cover_the_truth_as_often_as_they_say(episodes):
    """Each of 400 figures is one trial. Episodes differ in their numbers of cases and in gain."""
    rng = np.random.default_rng(0)
    of = np.arange(episodes).repeat(rng.integers(1, 5, episodes))
    a = rng.normal(size=(400, len(of)))
    b = a + 0.3 + rng.normal(size=(400, episodes))[:, of] + rng.normal(size=a.shape)
    names, rows = [str(trial) for trial in range(400)], np.arange(len(of))
    game = measured(of).finished([])

    def with_values(values):
        columns = [np.stack([rows, one, np.ones_like(one)], axis=1) for one in values]
        return [game.model_copy(update={"columns": dict(zip(names, columns, strict=True))})]

    found = differences_of(with_values(b), with_values(a), names).values()
    assert np.mean([one.low < 0.3 < one.high for one in found]) == pytest.approx(0.95, abs=0.035)


@pytest.mark.parametrize("count", [3, 12, 60])
def test_a_model_that_obeys_faintly_is_not_said_to_ignore_its_actions(count):
    rng = np.random.default_rng(0)
    for _ in range(20):
        columns = {"delta_psnr/mean": rng.normal(0.02, 0.05, count)}
        columns["branch_accuracy"] = [(hits, 4) for hits in rng.binomial(4, 0.3, count)]
        assert "ignore" not in verdicts(range(count), **columns)


@pytest.mark.parametrize(("count", "verdict"), [(3, "too few to tell"), (12, "seems to ignore")])
def test_a_model_that_ignores_its_actions_is_told_once_the_cases_show_it(count, verdict):
    columns = {"delta_psnr/mean": [0] * count, "branch_accuracy": [(1, 4)] * count}
    assert verdict in verdicts(range(count), **columns)


@pytest.mark.parametrize("wins", [0, 1, 2, 3])
def test_a_perfect_model_is_not_said_to_ignore_actions_that_seldom_matter(wins):
    columns = {"delta_psnr/mean": [5] * wins + [0] * (100 - wins), "psnr/mean": [60] * 100}
    assert "ignore" not in verdicts(range(100), **columns)


def test_the_interval_of_a_distance_is_not_negative():
    figures = result_of({"": measured(range(3), frechet_distance=[-5, -1, 9])}).figures
    assert figures["frechet_distance"][:2] == (1, 0)


def test_noise_does_not_hide_for_long_that_a_model_ignores_its_actions():
    noise = {"delta_psnr/mean": np.random.default_rng(0).normal(size=400)}
    assert "too few to tell" in verdicts(range(20), **noise)
    assert "seems to ignore" in verdicts(range(400), **noise)


@pytest.mark.parametrize(("count", "is_told"), [(3, False), (12, True)])
def test_a_shift_needs_more_than_a_few_cases(count, is_told):
    assert ("shifted" in verdicts(range(count), gain_if_later=[0.5] * count)) == is_told


@pytest.mark.parametrize(("count", "is_sure"), [(3, False), (12, True)])
def test_being_worse_than_copying_may_be_chance(count, is_sure):
    made = measured(range(count), **{"mse/1": np.linspace(2, 3, count), "copy_mse/1": [1] * count})
    [warning] = result_of({"": made}).warnings
    assert warning.startswith("At step 1, the model's squared error is above")
    assert ("too few to tell" not in warning) == is_sure


@pytest.mark.parametrize(("error", "is_told"), [(0.1, True), (1, False)])
@pytest.mark.parametrize(("who", "prefix"), [("model", ""), ("tokenizer", "reconstruction/")])
def test_a_lost_class_is_named_unless_the_picture_is_only_behind(who, prefix, error, is_told):
    none, absent = (0, 9), (0, 0)
    recalls = {"agent": [(9, 9)] * 30, "coin": [none] * 6 + [absent] * 24}
    recalls["saw"] = [none] * 2 + [absent] * 28  # too few to tell
    columns = {f"{prefix}mse/mean": [error] * 30, "copy_mse/mean": [1] * 30}
    for name, values in recalls.items():
        columns |= {f"{one}class_recall/{name}": values for one in (prefix, "copy_")}
    told = f"The {who} loses objects. It keeps less than half of these: coin (0% in 6 cases)."
    assert result_of({"": measured(range(30), **columns)}).warnings == [told] * is_told
