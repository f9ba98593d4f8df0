"""What release 3.0.0 wrote keeps working.

That release wrote `fixtures/format_4`. Never regenerate it, and never weaken these tests. Between
them, its files use everything that format 4 adds:

- `played` was built and extended by a function, in an environment with a text and no success.
- `written` has two closed writers and a stopped one, two policies, texts, continuous actions, a
  repeated last frame, a column of the writer's and a derived one.
- `imported` was checked by replay, and `diverging` lost its engine to its second writer's episode.
- `adopted` has receipts for another tool's records, and `listed` is an export of such records.
- `cases` have their objects, `scores.json` is a saved result, and `reads.json` a loader's state.
"""

import shutil
from pathlib import Path

import pytest

import dsbuild
from tests.datasets import read_json
from tests.format_4.corridor import walk
from tests.release_1.test_release_1 import digest

FOLDER = Path(__file__).parents[1] / "fixtures/format_4"
CORRIDOR = "gymnasium:tests.format_4.corridor:Corridor-v0"
STEPS = "frames", "actions", "rewards"
LABELS = "is_terminal", "level_seed", "policy_index", "outcome_index"
KEYS = {
    "played": (*STEPS, *LABELS),
    "written": (*STEPS, *LABELS, "value", "brightness"),
    "imported": (*STEPS, *LABELS),
    "diverging": (*STEPS, *LABELS),
    "adopted": STEPS,
    "listed": STEPS,
}


def windows_sha256(folder, name, **options):
    return digest(dsbuild.open(folder, **options)["train"].windows(2, keys=KEYS[name]))


def stored(key):
    return read_json(FOLDER / "reads.json")[key]


def batches():
    return dsbuild.open(FOLDER / "imported")["train"].windows(2).batches(2)


def copying(frames, actions):
    return frames[:, -1:].repeat(2, axis=1)


@pytest.mark.parametrize("name", KEYS)
def test_it_reads_the_same_and_validates(name):
    assert read_json(FOLDER / name / "spec.json")["schema_version"] == 4
    assert windows_sha256(FOLDER / name, name) == stored("windows")[name]
    findings = dsbuild.validate(FOLDER / name, depth="records", jobs=1).findings
    errors = {finding.code for finding in findings if finding.severity == "error"}
    assert errors == ({"missing-worker"} if name == "written" else set())


@pytest.mark.parametrize(
    "name", ["played", pytest.param("imported", marks=pytest.mark.official_engine)]
)
def test_a_light_copy_of_it_is_made_whole(name, tmp_path):
    light = shutil.ignore_patterns("*.array_record")
    folder = shutil.copytree(FOLDER / name, tmp_path / "light", ignore=light)
    dsbuild.pull(folder, tmp_path / "whole", jobs=1, allow_import=["tests.format_4.corridor"])
    assert windows_sha256(tmp_path / "whole", name) == stored("windows")[name]


def test_its_function_extends_it(tmp_path):
    folder = shutil.copytree(FOLDER / "played", tmp_path / "data")
    dsbuild.extend(folder, env=CORRIDOR, policy=walk, total_episodes_train=4)
    episodes = dsbuild.open(folder)["train"].episodes(outcome="ended")
    assert [e.text for e in episodes] == [("left", "right")[e.actions[0]] for e in episodes]
    assert len(episodes) == 4


def test_its_stopped_writer_goes_on(tmp_path):
    folder = shutil.copytree(FOLDER / "written", tmp_path / "data")
    with pytest.warns(UserWarning, match="1 episode"):
        dsbuild.Writer(folder).close()
    texts = dsbuild.open(folder)["train"].table()["text"]
    assert texts.tolist() == ["lift the 箱", "", "not published"]
    assert dsbuild.validate(folder, depth="records", jobs=1).ok


def test_a_saved_state_goes_on_with_its_next_batch():
    (resumed := batches()).set_state(stored("state"))
    assert digest([next(resumed)]) == stored("next_batch")


def test_its_cases_and_its_saved_scores_give_the_same_figures():
    again = dsbuild.score(copying, FOLDER / "cases", reconstruct=lambda clips: clips)
    saved, figures = dsbuild.Scores.load(FOLDER / "scores.json"), stored("figures")
    for scores in (again, saved):
        assert {name: scores.as_dict()[name] for name in figures} == pytest.approx(figures)
    assert again.compare(saved).as_dict()["psnr/mean"] == pytest.approx(0, abs=1e-4)
