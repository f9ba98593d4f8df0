import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dsbuild
from dsbuild.measuring.cases.case import Case, Description
from dsbuild.measuring.scoring import samples
from dsbuild.measuring.scoring.metrics import METRICS, Metric, as_floats
from dsbuild.measuring.scoring.results import result_of
from dsbuild.measuring.scoring.values import Codes
from tests.measuring.scoring.predictors import (
    HORIZON,
    SHORT,
    coinrun,
    copying,
    copying_scores,
    perfect_scores,
)
from tests.measuring.scoring.test_verdicts import ABOUT, measured
from tests.outputs.report.test_browser import LABEL, browser, wait_for  # noqa: F401

pytestmark = pytest.mark.official_engine
ONLY_RECORDED = {"count": 41, "futures": 0}


def test_only_models_on_the_same_cases_are_compared(tmp_path):
    other = dsbuild.score(copying, coinrun(), **SHORT | {"count": 1})
    with pytest.raises(dsbuild.UsageError, match=f"different cases(?s:.*){other.cases_sha256}"):
        copying_scores().report(tmp_path / "a.html", others={"other": other})
    assert not list(tmp_path.iterdir())


def test_the_clips_are_of_the_best_the_median_and_the_worst_case(tmp_path):
    """The errors rise all along, so the median is a case that was long the worst by far."""
    noise = iter(np.arange(41) ** 2 / 2000)

    def worsening(clips):
        return np.stack([np.abs(clip / 255 - next(noise)) for clip in clips])

    scores = dsbuild.score(None, coinrun(), reconstruct=worsening, **SHORT | ONLY_RECORDED)
    page, table = scores.report(tmp_path / "a.html").read_text(), scores.table()
    order = table["reconstruction/mse/mean"].argsort()
    for title, rank in {"Best": 1, "Median": 21, "Worst": 41}.items():
        episode, step = (table[key][order[rank - 1]] for key in ("episode_index", "step"))
        caption = rf"<b>{title}</b>.* rank {rank} of 41\. .* episode {episode}, frame {step}\."
        assert re.search(caption, page)


@pytest.mark.parametrize(("is_shuffled", "title"), [(True, "Median"), (False, "Near the median")])
def test_few_clips_hold_the_median_or_say_that_they_are_only_near(monkeypatch, is_shuffled, title):
    monkeypatch.setattr(samples, "_MAX_BYTES", 60 * 12)  # room for 60 cases of one pixel
    levels = np.random.default_rng(0).permutation(201) if is_shuffled else np.arange(201)
    black, kept = np.zeros((1, 1, 1, 3), np.uint8), samples.Samples()
    about = Description(**ABOUT, futures=0)
    for level in levels.tolist():
        inputs = {"true": as_floats(black), "predicted": as_floats(black + level)}
        kept.add(Case("", 0, 0, black, frames=black), inputs, about)
    assert len(kept.kept) <= 60 + samples.SHARED
    kept.trim(games=100)
    assert len(kept.kept) <= 3 + samples.SHARED
    chosen = samples.ranked([kept.errors], [kept.kept])
    assert list(chosen) == ["Best", title, "Worst"]
    for rank, _, number in chosen.values():
        assert kept.kept[number].frames[1, 1].max() == rank - 1
    assert [chosen[key][0] for key in ("Best", "Worst")] == [1, 201]


def test_the_table_of_codes_shows_the_most_used_and_its_names_stay_text(tmp_path):
    made = measured([0, 1], action_accuracy=[0, 1])
    made.codes = Codes(list(map(str, range(40))), ["<i>\x1b", "b"], [[n, 0] for n in range(40)])
    scores = dsbuild.Scores.load(dsbuild.Scores(result_of({"": made})).save(tmp_path / "a.json"))
    assert scores.code_table == made.codes
    assert "(the 32 most used of 40)\n    <i>\\x1b  b\n8         8  0\n" in str(scores)
    assert "<th>&lt;i&gt;" in scores.report(tmp_path / "a.html").read_text()


def test_a_metric_needs_nothing_but_its_declaration(tmp_path, monkeypatch):
    def steps(true):
        return np.arange(1.0, len(true) + 1)

    declared = Metric(
        name="steps",
        function=steps,
        takes=["true"],
        question="How far is it?",
        label="distance",
        per="step",
    )
    monkeypatch.setitem(METRICS, "steps", declared)
    scores = dsbuild.score(copying, coinrun(), **SHORT | {"count": 2})
    assert (scores.steps.tolist(), scores.as_dict()["steps/mean"]) == ([1, 2, 3, 4, 5, 6], 3.5)
    assert "How far is it?\n  distance at step 1 " in str(scores)
    assert "distance by step" in scores.report(tmp_path / "a.html").read_text()


@pytest.mark.extras
def test_a_clip_plays_truth_prediction_and_error(browser, tmp_path):  # noqa: F811
    page = copying_scores().report(tmp_path / "a.html", others={LABEL: perfect_scores()})
    browser.get(page.as_uri())
    worst = browser.find_elements("class name", "clip")[5]  # after three that the models share
    browser.execute_script("arguments[0].scrollIntoView()", worst)
    wait_for(browser, "document.querySelectorAll('.clip input')[5].value > 3")
    # Home and End. End alone would not pause a clip that has just reached its end.
    worst.find_element("tag name", "input").send_keys("\ue011\ue010")
    script = "return [...arguments[0].getContext('2d').getImageData(0, 0, 198, 64).data]"
    pixels = browser.execute_script(script, worst.find_element("tag name", "canvas"))
    true, predicted, error = np.reshape(pixels, (64, 3, 66, 4))[:, :, :64, :3].swapaxes(0, 1)

    words = worst.find_element("tag name", "figcaption").text.rstrip(".").replace(",", "").split()
    frames, step = dsbuild.open(coinrun())["test"].episodes()[int(words[-3])].frames, int(words[-1])
    assert_array_equal([predicted, true], frames[[step, step + HORIZON]])
    assert_array_equal(error.any(axis=-1), (true != predicted).any(axis=-1))
    assert browser.title == f"model, {LABEL}: score"
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


@pytest.mark.extras
def test_nothing_scrolls_sideways_on_any_screen(browser, tmp_path):  # noqa: F811
    folder = coinrun(env="maze,coinrun", policy="random", total_episodes_test=2)
    pages = [
        dsbuild.score(copying, folder, **SHORT | {"count": 3}).report(tmp_path / "games.html"),
        copying_scores().report(tmp_path / "two.html", name=LABEL, others={"b": perfect_scores()}),
    ]
    too_wide = """
        return [...document.querySelectorAll("html, section")]
            .filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText.slice(0, 40))
    """
    for page in pages:
        browser.get(page.as_uri())
        for width in (360, 390, 820, 900, 1300):
            screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            assert browser.execute_script(too_wide) == [], (page.name, width)


@pytest.mark.extras
def test_the_example_runs_in_miniature(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    arguments = "--folder", str(tmp_path), "--episodes", "6", "--steps", "5", "--count", "4"
    monkeypatch.setattr(sys, "argv", ["world_model.py", *arguments])
    runpy.run_path(str(Path(__file__).parents[3] / "examples/world_model.py"), run_name="__main__")
    assert "branch accuracy (" in capsys.readouterr().out
    assert "goals reached by chance" in (tmp_path / "score.html").read_text()
    assert "Branches from one context" in (tmp_path / "score.html").read_text()
