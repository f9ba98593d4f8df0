"""Many games in one build, and in every command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import dsbuild
from dsbuild.building.running import claim
from tests.datasets import flags, read_json, reproducible_bytes

pytestmark = pytest.mark.official_engine

TINY = {"total_episodes_train": 3, "total_episodes_val": 1, "total_episodes_test": 0}
TINY |= {"max_episode_length": 6, "chunk_size": 4, "num_workers": 2, "policy": "sticky"}
RECIPE = """
env = ["Maze", "bigfish"]
total_episodes_train = 3
total_episodes_val = 1
total_episodes_test = 0
max_episode_length = 6
chunk_size = 4
num_workers = 2
policy = "sticky"

[games.bigfish]
max-episode-length = 9
policy = ["random", "sticky,label=it's"]
env_options.use_backgrounds = false
"""
BIGFISH = {"max_episode_length": 9, "policy": ["random", "sticky,label=it's"]}
BIGFISH |= {"env_options": {"use_backgrounds": False}}


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "games.toml"
    path.write_text(RECIPE)
    return path


@pytest.fixture(scope="module")
def built(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("collection")
    assert list(dsbuild.build(recipe, folder, jobs=2)) == ["bigfish", "maze"]
    return folder


@pytest.fixture
def collection(built, tmp_path):
    return shutil.copytree(built, tmp_path / "games")


def listed(folder):
    return read_json(folder / "collection.json")["members"]


def rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}


@pytest.mark.parametrize(("game", "own"), [("maze", {}), ("bigfish", BIGFISH)])
def test_each_game_has_the_bytes_of_that_game_built_alone(built, tmp_path, game, own):
    alone = dsbuild.build(TINY | own | {"env": game}, tmp_path, jobs=1)
    assert reproducible_bytes(built / game) == reproducible_bytes(tmp_path)
    assert (built / game / "spec.json").read_bytes() == (tmp_path / "spec.json").read_bytes()
    hashes = {"root_sha256": alone.root_sha256, "content_sha256": alone.content_sha256}
    assert listed(built)[game] == hashes


def test_a_flag_overrides_a_games_table_and_one_game_is_a_dataset(cli, recipe, tmp_path):
    cli("build", recipe, "-o", tmp_path, "--env=bigfish", "--max-episode-length=2", "--jobs=1")
    spec = read_json(tmp_path / "manifest.json")["spec"]
    assert (spec["max_episode_length"], len(spec["policy"])) == (2, 2)


def test_all_is_every_game_that_has_the_mode(tmp_path):
    spec = TINY | {"env": "ALL", "distribution_mode": "extreme", "max_episode_length": 1}
    built = dsbuild.build(spec, tmp_path, jobs=1)
    assert list(built) == ["chaser", "dodgeball", "leaper", "starpilot"]


def test_it_resumes_and_collection_json_is_written_last(cli, recipe, built, tmp_path):
    result = cli("build", recipe, "-o", tmp_path, "--worker-id=1", "--jobs=1")
    assert "waits for worker 0" in result.stdout and "2/2 episodes" in result.stderr
    assert rows(cli("info", tmp_path).stdout)["maze"] == ["unfinished", "1", "4", "0"]
    assert "waits for worker 0" in cli("build", "-o", tmp_path, "--env=maze").stdout
    assert cli("merge", tmp_path).exit_code == cli("validate", tmp_path).exit_code == 1
    assert not (tmp_path / "collection.json").exists()
    summary = rows(cli("build", "-o", tmp_path, "--jobs=1").stdout.partition("mean return")[0])
    assert listed(tmp_path) == listed(built)
    assert (summary["maze"][:3], summary["all"][0]) == (["hard", "4", "28"], "8")


def test_a_new_game_takes_what_is_not_given_from_the_others(cli, collection, tmp_path):
    result = cli(
        "build",
        "-o",
        collection,
        "--env=heist",
        "--policy=random",
        "--max_episode_length=2",
        "--jobs=1",
    )
    assert "new games take total_episodes_train, " in result.stderr
    own = {"env": "heist", "policy": "random", "max_episode_length": 2}
    alone = dsbuild.build(TINY | own, tmp_path / "alone", jobs=1)
    assert list(listed(collection)) == ["bigfish", "heist", "maze"]
    assert listed(collection)["heist"]["root_sha256"] == alone.root_sha256


def test_a_repeated_env_keeps_the_last_and_shows_the_list_form(cli, tmp_path):
    result = cli("build", "-o", tmp_path, *flags(TINY), "--env=heist", "--env=maze", "--jobs=1")
    assert "warning" in result.stderr and "--env heist,maze" in result.stderr
    assert read_json(tmp_path / "spec.json")["spec"]["env"] == "maze"


@pytest.mark.parametrize(
    ("spec", "phrase"),
    [
        ({"env": "maze,hiest"}, "did you mean heist"),
        ({"env": ["maze", "gymnasium:CartPole-v1"]}, "holds Procgen games"),
        ({"env": []}, "lists no game"),
        ({"env": "coinrun,maze", "policy": "runner"}, "only coinrun, not maze"),
        ({"env": "maze,ninja", "distribution_mode": "memory"}, "ninja has no distribution_mode"),
        ({"env": "all", "distribution_mode": "hrad"}, "did you mean hard"),
        ({"env": "all", "games": {"bigfsh": {}}}, "did you mean bigfish"),
        ({"env": "all", "games": {"maze": {"sed": 1}}}, "did you mean seed"),
        ({"env": "all", "games": {"maze": {"env": "heist"}}}, r"env is inside \[games.maze\]"),
        ({"games": ["maze"]}, "list games in env"),
        ({"games": {"maze": {"total_frames_val": 1, "num_episodes_val": 1}}}, "not both"),
    ],
)
def test_a_bad_collection_is_refused_before_anything_is_written(tmp_path, spec, phrase):
    with pytest.raises(dsbuild.UsageError, match=phrase):
        dsbuild.build(spec, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_list_needs_a_collection_or_an_empty_folder(pristine, tmp_path):
    (tmp_path / "notes.txt").touch()
    for folder, phrase in [(pristine, "holds a single dataset"), (tmp_path, "notes.txt")]:
        with pytest.raises(dsbuild.UsageError, match=phrase):
            dsbuild.build({"env": "coinrun,maze"}, folder)


def test_validate_names_the_damaged_game_and_repair_mends_it(cli, collection, built):
    (collection / "maze/val/w00_data_000000.array_record").unlink()
    (collection / "collection.json").write_text("{")
    report = json.loads(cli("validate", collection, "--json").stdout)
    paths = [finding["path"] for finding in report["findings"]]
    assert paths == ["maze/val/w00_data_000000.array_record", "collection.json"]
    assert "rebuilt 1 shard and republished 1 metadata file" in cli("repair", collection).stdout
    assert listed(collection) == listed(built)
    assert cli("validate", collection).exit_code == 0


def test_repair_keeps_no_collection_json_outside_the_collection(collection, tmp_path):
    (collection / "collection.json").write_text("{")
    shutil.rmtree(collection / ".tmp", ignore_errors=True)
    (outside := tmp_path / "outside").mkdir()
    (collection / ".tmp").symlink_to(outside)
    with pytest.raises(dsbuild.UsageError, match="leads out of the dataset"):
        dsbuild.repair(collection)
    assert not list(outside.iterdir())


@pytest.mark.parametrize("other", [None, TINY | {"env": "maze", "seed": 1}])
def test_a_game_that_is_gone_or_swapped_is_never_listed_in_silence(cli, collection, built, other):
    shutil.rmtree(collection / "maze")
    if other:
        dsbuild.build(other, collection / "maze", jobs=1)
    for command in ("validate", "merge", "repair"):
        result = cli(command, collection)
        assert result.exit_code == 1 and "delete collection.json" in result.output
    assert json.loads(cli("info", collection, "--json").stdout)["state"] == "damaged"
    assert listed(collection) == listed(built)
    (collection / "collection.json").unlink()
    assert len(dsbuild.merge(collection)) == 1 + bool(other)


def test_extending_grows_every_game(cli, collection, recipe, tmp_path):
    cli(
        "extend",
        collection,
        "--total-frames-train=49",
        "--num-workers=2",
        "--worker-id=2",
        "--jobs=1",
    )
    for command in ("info", "validate"):
        assert "extension is under way" in cli(command, collection).stdout
    grown = dsbuild.extend(collection, jobs=1)
    cli("build", recipe, "-o", tmp_path / "direct", "--total-frames-train=49", "--jobs=1")
    for game, hashes in listed(tmp_path / "direct").items():
        assert listed(collection)[game]["content_sha256"] == hashes["content_sha256"]
    assert [manifest.spec.total_episodes_train for manifest in grown.values()] == [5, 7]
    assert dsbuild.validate(collection).ok


def test_a_larger_total_points_to_extending_the_collection(cli, recipe, built):
    refused = cli("build", recipe, "-o", built, "--total-episodes-train=5")
    assert refused.exit_code == 2
    assert f"`dsbuild extend {built} --total-episodes-train=5`" in refused.stderr


def test_an_estimate_adds_up_the_games(cli, recipe):
    printed = rows(cli("build", recipe, "--estimate").stdout)
    assert printed["frames"] == ["68"]


def test_slurms_scripts_stand_alone(cli, recipe, built, tmp_path):
    def run_script(*command):
        script = cli(*command, "--executor=slurm", "--dry-run", "--max-tasks=1", "--jobs=1").stdout
        variables = {"SLURM_ARRAY_TASK_ID": "0"}
        subprocess.run(["bash", "-c", script], env=os.environ | variables, check=True)

    run_script("build", recipe, "-o", tmp_path)
    assert listed(tmp_path) == listed(built)
    run_script("extend", tmp_path, "--total-episodes-test=1", "--env=maze")
    totals = [
        dsbuild.open(tmp_path / game).manifest.spec.total_episodes_test for game in listed(built)
    ]
    assert totals == [0, 1] and dsbuild.validate(tmp_path).ok


def test_a_preview_and_a_report_have_a_row_for_each_game(cli, built, tmp_path):
    cli("preview", built, "-o", tmp_path / "all.png")
    only = cli("preview", built, "-o", tmp_path / "one.png", "--policy=sticky")
    assert "warning" in only.stderr
    assert Image.open(tmp_path / "all.png").height > 1.8 * Image.open(tmp_path / "one.png").height
    assert cli("preview", built, "-o", built / "maze/train/x.png").exit_code == 2

    cli("report", built, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f"<th>{game}</th>" in page and f"{game} train 0" in page for game in listed(built))
    assert "random + it&#39;s" in page and "<td>28</td>" in page


def test_an_export_has_a_folder_for_each_game(cli, built, recipe, tmp_path):
    printed = cli("export", built, "--format=npy", "-o", tmp_path / "npy").stdout
    assert printed.count("3 in train") == 2
    assert {path.name for path in (tmp_path / "npy").iterdir()} == {"bigfish", "maze"}
    some = cli("export", built, "--format=npy", "--min-length=7", "-o", tmp_path / "long")
    assert "left out: maze, where there is no episode" in some.stderr
    assert [path.name for path in (tmp_path / "long").iterdir()] == ["bigfish"]
    refused = cli("export", built, "--format=npy", "--min-length=999", "-o", tmp_path / "none")
    assert "there is no episode" in refused.stderr and not (tmp_path / "none").exists()

    changes = ["--chunk-size=3", "--jobs=1"]
    cli("export", built, "--format=array_record", "-o", tmp_path / "small", *changes)
    cli("build", recipe, "-o", tmp_path / "direct", *changes)
    assert listed(tmp_path / "small") == listed(tmp_path / "direct")


def test_a_start_that_was_cut_short_does_not_resume_as_fewer_games(
    cli, recipe, built, tmp_path, monkeypatch
):
    def claim_all_but_maze(plan, given):
        if plan.spec.env == "maze":
            raise KeyboardInterrupt
        return claim(plan, given)

    with monkeypatch.context() as patch:
        patch.setattr("dsbuild.building.running.claim", claim_all_but_maze)
        assert cli("build", recipe, "-o", tmp_path).exit_code == 130
    assert "Run that command again" in cli("build", "-o", tmp_path).stderr
    dsbuild.build(recipe, tmp_path, jobs=1)
    assert listed(tmp_path) == listed(built) and dsbuild.build(None, tmp_path)


@pytest.mark.extras
def test_an_extension_survives_a_kill_at_every_step(tmp_path):
    program = [sys.executable, "-m", "tests.building.crash_while_extending", tmp_path]
    seen = subprocess.check_output(program, cwd=Path(__file__).parents[2], text=True).split()
    assert len(seen) > 60 and seen == sorted(seen, reverse=True) and set(seen) == {"old", "new"}
