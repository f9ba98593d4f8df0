"""`export --format cases`, and `dsbuild score`."""

import json

import numpy as np
import pytest

import dsbuild
from tests.datasets import flags
from tests.measuring.scoring.predictors import SHORT, Game, coinrun, copying, perfect_scores
from tests.reading.samples import adopt

pytestmark = pytest.mark.official_engine


def write_predictions(predict, cases, folder):
    for path in cases.glob("**/inputs/*.npz"):
        frames, actions = (np.load(path)[key] for key in ("frames", "actions"))
        result = predict(np.stack([frames] * len(actions)), actions)
        game = folder / path.parent.parent.relative_to(cases)
        game.mkdir(parents=True, exist_ok=True)
        np.savez(game / path.name, **(result if isinstance(result, dict) else {"frames": result}))
    return folder


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return dsbuild.export(coinrun(), tmp_path_factory.mktemp("cases"), format="cases", **SHORT)


def test_files_give_the_same_figures_and_compare_models(cli, cases, tmp_path):
    game = write_predictions(Game(dsbuild.open(coinrun())["test"]), cases, tmp_path / "game")
    result = json.loads(cli("score", cases, game, "--json").stdout)
    assert result["figures"] == perfect_scores().as_dict()
    assert result["cases_sha256"] == perfect_scores().cases_sha256

    still = write_predictions(copying, cases, tmp_path / "still")
    printed = cli("score", cases, game, still, "-o", tmp_path / "score.html").stdout
    assert printed.startswith(f"{game}: {perfect_scores()}\n\n{still}: ")
    assert f"What {still} predicts" in (tmp_path / "score.html").read_text()


def test_exported_cases_with_and_without_their_futures_share_a_report(cases, tmp_path):
    quick = dsbuild.score(copying, cases, futures=0)
    page = quick.report(tmp_path / "a.html", others={"game": perfect_scores()}).read_text()
    assert "chance: 0.333" in page
    assert "chance is 0.33" in page


def test_a_collection_has_a_folder_for_each_game(cli, tmp_path):
    folder = coinrun(env="maze,coinrun", policy="random", total_episodes_test=2)
    few = SHORT | {"count": 2}
    cli("export", folder, "--format", "cases", "-o", tmp_path / "cases", *flags(few))
    write_predictions(copying, tmp_path / "cases", tmp_path / "out")
    result = json.loads(cli("score", tmp_path / "cases", tmp_path / "out", "--json").stdout)
    scores = dsbuild.score(copying, folder, **few)
    assert (result["figures"], result["cases_sha256"]) == (scores.as_dict(), scores.cases_sha256)
    assert dsbuild.score(copying, tmp_path / "cases").as_dict() == scores.as_dict()


@pytest.mark.parametrize("kind", ["adopted", "dropped tails", "selection"])
def test_any_split_that_can_be_scored_can_be_exported(cli, tmp_path, kind):
    if kind == "adopted":
        adopt(tmp_path / "data")
        split = dsbuild.open(tmp_path / "data")["train"]
    elif kind == "dropped tails":
        split = dsbuild.open(coinrun(tail="drop"))["test"]
    else:
        split = dsbuild.open(coinrun())["test"].select([5, 0, 2])
    few = SHORT | {"count": 3}
    cases = dsbuild.export(split, tmp_path / "cases", format="cases", **few)
    result = cli("score", cases, write_predictions(copying, cases, tmp_path / "out"), "--json")
    assert json.loads(result.stdout)["figures"] == dsbuild.score(copying, split, **few).as_dict()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "is missing. Each file of inputs needs a prediction"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "is not an .npz file"),
        (lambda path: np.savez(path, frames=np.array([{}])), "is not an .npz file of plain arrays"),
        (lambda path: np.savez(path, np.zeros(3)), "has the keys ['arr_0']; expected 'frames'"),
        (lambda path: np.savez(path, frames=np.zeros(3)), "has frames of shape (3,); expected"),
    ],
)
def test_a_bad_file_is_named(cli, cases, tmp_path, spoil, message):
    spoil(path := min(write_predictions(copying, cases, tmp_path).iterdir()))
    result = cli("score", cases, tmp_path)
    assert result.exit_code
    assert f"{path} {message}" in result.stderr


def test_wrong_folders_and_several_splits_are_refused(cli, pristine, tmp_path):
    assert "has no cases.json" in cli("score", pristine, tmp_path).stderr
    splits = "--split", "val", "--split", "test"
    result = cli("export", pristine, "--format", "cases", *splits, "-o", tmp_path / "out")
    assert "cases come from one split" in result.stderr
