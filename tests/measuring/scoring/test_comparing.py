"""`compare`, `table`, `save` and `load`."""

import json
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsbuild
from tests.measuring.scoring.predictors import (
    SHORT,
    coinrun,
    copying,
    copying_scores,
    perfect_scores,
)

pytestmark = pytest.mark.official_engine
FEW = SHORT | {"futures": 0}


def brightness(predicted, true):
    return predicted.mean(axis=(2, 3, 4))


def darker(levels, path=None, **changes):
    """The scores of a tokenizer and of copying, which both take some levels off every pixel."""
    return dsbuild.score(
        lambda frames, actions: copying(frames, actions).clip(min=levels) - levels,
        path or coinrun(),
        reconstruct=lambda clips: clips.clip(min=levels) - levels,
        metrics={"brightness": brightness},
        **FEW | changes,
    )


@pytest.fixture(scope="module")
def pair():
    return darker(1), darker(2)


def test_pairing_tells_apart_what_separate_intervals_do_not(pair):
    b, a = pair
    difference = b.compare(a)
    assert a.interval("brightness/mean")[1] > b.interval("brightness/mean")[0]
    low, high = difference.interval("brightness/mean")
    assert 0.5 < low < difference.as_dict()["brightness/mean"] < high < 1.1
    assert_allclose(difference.psnr, b.psnr - a.psnr)
    assert_allclose(difference.interval("psnr"), -np.array(a.compare(b).interval("psnr"))[::-1])
    assert difference.class_mse["wall"] == pytest.approx(b.class_mse["wall"] - a.class_mse["wall"])
    assert difference.interval("class_mse")[0]["wall"] == difference.interval("class_mse/wall")[0]
    assert_allclose(difference.reconstruction.mse, b.reconstruction.mse - a.reconstruction.mse)
    assert re.search(r"brightness over all steps .* higher", str(difference))
    assert set(b.compare(b).as_dict().values()) == {0}


def test_a_difference_of_fractions_stays_within_one_on_few_cases():
    sharp, dark = (darker(levels, [coinrun()], count=3) for levels in (0, 200))
    assert sharp.compare(dark).reconstruction.object_recall > 0
    ends = sharp.compare(dark).as_dict().items()
    assert max(abs(value) for name, value in ends if "_recall" in name) <= 1


def test_a_figure_of_only_one_model_has_no_difference():
    b, a = perfect_scores(), copying_scores()
    for difference in (b.compare(a), a.compare(b)):
        assert difference.reward_recall is difference.interval("reward_recall") is None
        assert "reward_recall" in difference.absent
    assert b.compare(a).branch_accuracy == pytest.approx(2 / 3)
    assert re.search(r"branch accuracy .* worse", str(a.compare(b)))


def test_other_cases_are_refused_with_their_settings(pair):
    with pytest.raises(dsbuild.UsageError, match=r"different cases(?s:.*)futures=0.*\n.*futures=3"):
        pair[0].compare(copying_scores())
    with pytest.raises(dsbuild.UsageError, match="takes the Scores of another model"):
        pair[0].compare(pair[1].as_dict())


def test_the_table_has_a_row_for_each_case():
    table, episodes = perfect_scores().table(), dsbuild.open(coinrun())["test"].episodes()
    assert {column.shape for column in table.values()} == {(SHORT["count"],)}
    rows = zip(table["episode_index"], table["step"], table["copy_mse/2"], strict=True)
    for index, step, error in rows:
        frames = episodes[index].frames / 255
        assert error == pytest.approx(np.square(frames[step + 2] - frames[step]).mean(), rel=1e-4)
    assert_array_equal(np.isnan(table["class_mse/coin"]), table["class_share/coin"] == 0)


def test_the_tokenizer_has_the_models_figures(pair):
    scores = pair[1]
    assert 0 < scores.reconstruction.mse.max() <= (2 / 255) ** 2 * 1.001
    assert scores.reconstruction.interval("psnr/2") == scores.interval("reconstruction/psnr/2")
    assert "tokenizer (ceiling)" in str(scores)
    assert copying_scores().reconstruction is None


def test_loaded_scores_are_whole(pair, tmp_path):
    def report(scores, other):
        return scores.report(tmp_path / "a.html", others={"other": other}).read_bytes()

    for scores, other in ((perfect_scores(), copying_scores()), pair):
        loaded = dsbuild.Scores.load(scores.save(tmp_path / "new" / "scores.json"))
        assert (str(loaded), loaded.absent) == (str(scores), scores.absent)
        assert loaded.as_dict() == scores.as_dict()
        assert loaded.compare(other).as_dict() == scores.compare(other).as_dict()
        np.testing.assert_equal(loaded.table(), scores.table())
    assert report(loaded, other) == report(scores, other)


@pytest.mark.extras
def test_a_collection_is_compared_game_by_game(tmp_path):
    folder = coinrun(env="maze,coinrun", policy="random", total_episodes_test=2)
    b, a = (darker(levels, folder, count=3) for levels in (1, 2))
    difference = dsbuild.Scores.load(b.save(tmp_path / "b.json")).compare(a)
    for name in ("maze", "coinrun"):
        assert_allclose(difference.games[name].mse, b.games[name].mse - a.games[name].mse)
    assert b.table()["dataset"].tolist() == ["coinrun"] * 3 + ["maze"] * 3
    assert b.interval("maze/psnr/1") == b.games["maze"].interval("psnr/1")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:999], "is not valid JSON"),
        (lambda data: pickle.dumps({}), "is not valid JSON"),
        (lambda data: b'{"psnr/1": 20}', "is not valid: "),
        (lambda data: data.replace(b'"mse/1":"e', b'"mse/1":"f'), "this array is damaged"),
        (lambda data: data.replace(b'"horizon":6', b'"horizon":7'), "is not consistent"),
        (
            lambda data: data.replace(b'"schema_version":4', b'"schema_version":9'),
            "upgrade dsbuild",
        ),
    ],
)
def test_a_bad_file_is_named(pair, tmp_path, spoil, message):
    path = pair[0].save(tmp_path / "scores.json")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(dsbuild.DataError, match=f"{path} .*{message}"):
        dsbuild.Scores.load(path)


def test_saving_replaces_only_scores(pair, dataset):
    manifest = (dataset / "manifest.json").read_bytes()
    with pytest.raises(dsbuild.UsageError, match="holds no saved scores"):
        pair[0].save(dataset / "manifest.json")
    assert (dataset / "manifest.json").read_bytes() == manifest
    path = pair[1].save(pair[0].save(dataset / "scores.json"))
    assert dsbuild.Scores.load(path).as_dict() == pair[1].as_dict()


def test_the_command_compares_saved_scores(cli, pair, tmp_path):
    b, a = (one.save(tmp_path / f"<{name}>.json") for one, name in zip(pair, "ba", strict=True))
    first, _ = json.loads(cli("score", b, a, "--json", "--save", tmp_path / "again.json").stdout)
    assert first["differences"] == {str(a): pair[0].compare(pair[1]).as_dict()}
    assert (tmp_path / "again.json").read_bytes() == b.read_bytes()
    assert f"{b} less {a}: " in cli("score", b, a, "-o", tmp_path / "both.html").stdout
    page = (tmp_path / "both.html").read_text()
    assert "Which is better?" in page
    assert "All models on the same clips" in page
    assert "<a>.json" not in page
    assert "give PREDICTIONS" in cli("score", tmp_path).stderr
    assert "typo.json has no" in cli("score", tmp_path / "typo.json", a).stderr
