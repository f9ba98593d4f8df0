"""Bad input gets one message and exit status 2, and nothing is written."""

import shlex

import pytest

from tests.datasets import reproducible_bytes


def assert_refused(result, *phrases):
    assert (result.exit_code, result.stdout) == (2, "")
    for phrase in phrases:
        assert phrase in result.stderr


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("--chunk-size 1", "chunk_size: should be at least 2, not '1'"),
        ("--chunk-size big", "chunk_size: should be a valid integer, not 'big'"),
        ("--chunk-size 900000", "these frames allow 87381"),
        ("--chunk-sise 5", "--chunk-size"),
        ("--min-episode-length 9 --max-episode-length 8", "(9) is above max_episode_length (8)"),
        ("--min-episode-length 1001 --max-episode-length 2000", "time limit of 1000"),
        ("--num-episodes-train 100000001", "at most 100000000"),
        ("--num-episodes-train 0 --num-episodes-val 0 --num-episodes-test 0", "every split"),
        ("--num-workers 100001", "at most 100000"),
        ("--num-workers 4 --worker-id 4", "worker id 4 is out of range"),
        ("--worker-id 0", "needs --num-workers"),
        ("--jobs 0", "--jobs"),
        ("--seed -1", "at least 0"),
        ("--env coinrn", "did you mean coinrun?"),
        ("--distribution-mode extreme", "coinrun has no distribution_mode 'extreme'"),
        ("--env-option backgrounds=false", "did you mean use_backgrounds?"),
        ("--env-option use_backgrounds=maybe", "should be true or false"),
        ("--env-option use_backgrounds", "KEY=VALUE"),
        ("--engine gymnasium", "can't play coinrun"),
        ("--resize 84", "like 84x84"),
        ("--tail trim", "'keep', 'overlap', 'pad' or 'drop'"),
        ("--tail drop --chunk-size 1002", "would drop everything"),
        ("--compression zstd:99", "N up to 22"),
        ("--compression zstd:1,group_size:9", "compression"),
        ("--epsilon nan", "epsilon"),
        ("--keep-outcome win", "'success'"),
        ("--split-by layout --num-levels-train 5", "num_levels_train"),
        ("--split-by layout --env bigfish", "whose layouts repeat; not bigfish"),
        ("--policy randon", "did you mean random?"),
        ("--policy random=0", "greater than 0"),
        ("--policy random --policy random", "two policies are called random"),
        ("--policy runner --env maze", "plays only coinrun"),
        ("--policy missing.onnx", "does not exist"),
        ("--policy s3://bucket/model.onnx", "is a URL"),
        ("--policy mine.py", "mine.py:FACTORY"),
        ("--policy no_such_module:make", "No module named 'no_such_module'"),
        ("missing.toml", "can't read the recipe"),
    ],
)
def test_bad_flags(cli, tmp_path, arguments, phrase):
    assert_refused(cli("build", "-o", tmp_path / "out", *shlex.split(arguments)), phrase)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("chunksize = 8", "unknown key 'chunksize'; did you mean chunk_size?"),
        ("chunk_size = 8\nchunk-size = 9", "chunk_size is given twice"),
        ("chunk_size = true", "should be a number, not true"),
        ("chunk_size = 8.5", "should be a valid integer"),
        ("env = 3", "should be a valid string"),
        ("env = coinrun", "line 1"),
        ("env = \u201ccoinrun\u201d", "line 1"),
        ("policy = []", "at least 1 item"),
        ("[[policy]]\nname = 'ppo'\nepsilom = 0.1", "did you mean epsilon?"),
        ("[[policy]]\nname = 'ppo'\nseed = 3", "policy: unknown key 'seed'"),
        ("[env_options]\nchunk_size = 3", "env_options: unknown key 'chunk_size'"),
        ("", "the recipe is empty"),
        ("```toml\nseed = 1\n```", "line 1"),
        ("slurm = 3", "[slurm]"),
        ("seed = " + "[" * 5000, "nested too deeply"),
        ("seed = " + "9" * 5000, "r.toml"),
        ("#" * (2**20 + 1), "larger than a recipe may be"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_recipes(cli, tmp_path, text, phrase):
    (tmp_path / "r.toml").write_text(text)
    assert_refused(cli("build", tmp_path / "r.toml", "-o", tmp_path / "out"), phrase)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("output", "phrase"), [("ftp://host/x", "can't use ftp://"), ("s3://", "empty"), ("", "empty")]
)
def test_bad_output(cli, tmp_path, monkeypatch, output, phrase):
    monkeypatch.chdir(tmp_path)
    assert_refused(cli("build", "-o", output), phrase)
    assert not list(tmp_path.iterdir())


def test_other_files_are_never_written_over(cli, tmp_path):
    (tmp_path / "manifest.json").write_text("mine")
    assert_refused(cli("build", "-o", tmp_path), "holds other files: manifest.json")
    assert_refused(cli("build", "-o", tmp_path / "manifest.json"), "is a file")
    assert_refused(cli("build", "-o", tmp_path / "manifest.json/below"), "can't write")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_different_spec_is_refused_field_by_field(cli, dataset, pristine):
    result = cli("build", "-o", dataset, "--chunk-size=64", "--policy=sticky", "--seed=0")
    assert_refused(result, "chunk_size: 16 there, 64 here", "policy: runner there, sticky here")
    assert "seed" not in result.stderr
    assert reproducible_bytes(dataset) == reproducible_bytes(pristine)


@pytest.mark.official_engine
def test_a_different_engine_or_environment_is_refused(cli, dataset):
    assert_refused(cli("build", "-o", dataset, "--engine=envpool"), "procgen there, envpool here")
    assert_refused(cli("build", "-o", dataset, "--env=gymnasium:X-v0"), "env: coinrun there")
