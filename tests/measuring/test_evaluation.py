import json
import os
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import dsbuild
from dsbuild.measuring import intervals
from tests.datasets import read_json, read_records

RECIPE = Path(__file__).parents[2] / "manifests" / "gen-dgrl-expert.toml"
RIGHT = 7
SHORT = {"distribution_mode": "easy", "max_episode_length": 40}


def run_right(frames):
    return np.full(len(frames), RIGHT)


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    folder = tmp_path_factory.mktemp("games")
    spec = {"env": "coinrun,maze", "levels_train": "0-3", "levels_val": "4-5", "levels_test": "6-"}
    spec |= {"total_episodes_train": 4, "total_episodes_val": 0, "total_episodes_test": 0}
    spec |= {"env_options": {"use_backgrounds": False}, "num_workers": 1}
    dsbuild.build(spec | SHORT, folder, jobs=1)
    return folder


def test_eval_plays_what_a_build_stores_and_stores_nothing(cli, pristine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["policy", "eval", "runner", "--episodes=9", "--split=train", "--jobs=1"]
    result = json.loads(cli(*command, "--max-episode-length=60", "--json").stdout)
    stored = read_json(pristine / "manifest.json")["splits"]["train"]
    assert result["outcomes"] == stored["outcomes"]
    assert result["lengths"]["mean"] == pytest.approx(stored["mean_episode_length"])
    # CoinRun's only reward is 10 for the coin, and the paper's range for it is from 5 to 10.
    assert result["mean_return"] == pytest.approx(10 * stored["outcomes"]["success"] / 9)
    assert result["normalized_return"] == pytest.approx((result["mean_return"] - 5) / 5)
    assert "95% interval" in cli(*command).stdout
    assert not list(tmp_path.iterdir())


def test_a_function_gets_the_returns_that_it_earns_in_gymnasium(games):
    def by_pixels(frames):
        assert frames.flags.writeable and os.getpid() == process
        return RIGHT + (frames.sum((1, 2, 3)) % 3 == 0)

    process = os.getpid()
    result = dsbuild.evaluate(by_pixels, like=games / "coinrun", split="train", episodes=4)
    assert sorted(result.level_seeds) == [0, 1, 2, 3]
    env = gymnasium.make("dsbuild/coinrun-v0", distribution_mode="easy", use_backgrounds=False)
    expected = []
    for level in result.level_seeds.tolist():
        frame, rewards, over = env.reset(seed=level)[0], [], False
        while not over:
            frame, reward, *flags, _ = env.step(by_pixels(frame[None])[0])
            over = any(flags)
            rewards.append(reward)
        expected.append((sum(rewards), len(rewards)))
    assert list(zip(result.returns, result.lengths, strict=True)) == expected
    assert result.mean_return == np.mean(expected, axis=0)[0]


def test_a_policy_sees_the_rewards_so_far():
    class Watcher:
        batch_size, seen = 2, 0.0

        def start(self, episode):
            return episode

        def act(self, frames, episodes):
            assert all(len(each.rewards) == len(each.actions) for each in episodes)
            self.seen += sum(sum(each.rewards[-1:]) for each in episodes)
            return [3] * len(frames)

    result = dsbuild.evaluate(watcher := Watcher(), env="chaser", episodes=3, max_episode_length=30)
    shorter = dsbuild.evaluate(Watcher(), env="chaser", episodes=3, max_episode_length=29)
    assert set(result.outcomes) == {"cut"}
    assert watcher.seen == pytest.approx(shorter.returns.sum())
    assert watcher.seen > 0


def test_train_means_the_stored_levels_where_the_spec_names_none(pristine):
    stored = {record["level_seed"] for record in read_records(pristine, "train")}
    result = dsbuild.evaluate("runner", like=dsbuild.open(pristine), split="train", episodes=20)
    assert set(result.level_seeds) == stored
    assert stored.isdisjoint(dsbuild.evaluate("runner", like=pristine, episodes=20).level_seeds)


def test_train_levels_that_the_dataset_never_played_get_a_warning(tmp_path):
    totals = {"total_episodes_train": 2, "total_episodes_val": 0, "total_episodes_test": 0}
    dsbuild.build(SHORT | totals | {"num_levels_train": 5}, tmp_path, jobs=1)
    with pytest.warns(match="3 of the 5 train levels"):
        dsbuild.evaluate("random", like=tmp_path, split="train", episodes=5)


def test_several_games_and_splits_give_gaps_and_aggregates(games):
    with warnings.catch_warnings(action="error"):
        result = dsbuild.evaluate("random", like=games, split=["test", "train"], episodes=8)
    assert (result.games, result.splits) == (["coinrun", "maze"], ["train", "test"])
    train, test = (result["maze"][split] for split in result.splits)
    assert set(train.level_seeds) == {0, 1, 2, 3} and test.level_seeds.min() >= 6
    assert result["maze"].gap == train.returns.mean() - test.returns.mean()
    # Both games' returns are normalised from 5 to 10.
    scores = (result["test"].returns - 5) / 5
    assert result["test"].normalized_return == pytest.approx(scores.mean())
    assert result.normalized_gap == pytest.approx(result.gap / 5)
    expected = intervals.bootstrap(lambda a, b: a.mean() - b.mean(), train.returns, test.returns)
    assert result["maze"].interval("gap") == pytest.approx(expected)
    assert train.gap is None and train.interval("gap") is None


@pytest.mark.filterwarnings("ignore:max_episode_length cut")
def test_the_interquartile_mean_leaves_out_the_best_and_the_worst_game():
    # The Procgen paper's ranges of return, in easy mode.
    ranges = {"bigfish": (1, 40), "chaser": (0.5, 13), "maze": (5, 10), "miner": (1.5, 13)}
    result = dsbuild.evaluate("random", env=",".join(ranges), episodes=6, **SHORT)
    scores = [(result[g].returns.mean() - low) / (high - low) for g, (low, high) in ranges.items()]
    assert result.interquartile_mean == pytest.approx(np.mean(sorted(scores)[1:3]))


@pytest.mark.official_engine
@pytest.mark.filterwarnings("ignore:max_episode_length cut")
@pytest.mark.parametrize("figure", ["success_rate", "mean_return", "normalized_return"])
def test_playing_the_same_episodes_again_narrows_no_interval(figure):
    once, often = (
        dsbuild.evaluate(
            "expert",
            env="maze",
            max_episode_length=12,
            levels="0-11",
            episodes=n,
            distribution_mode="easy",
        )
        for n in (12, 120)
    )
    assert 0 < once.success_rate < 100
    width = np.ptp(once.interval(figure))
    assert often.interval(figure) == pytest.approx(once.interval(figure), abs=0.2 * width)


def test_the_command_prints_each_game_the_gap_and_the_levels(cli, games):
    command = ["policy", "eval", "random", f"--like={games}", "--episodes=4", "--jobs=1"]
    text = cli(*command, "--split=train", "--split=val").stdout
    assert "train levels  all 4 of 0-3\nval levels    all 2 of 4-5" in text
    for word in ("coinrun (easy)", "maze (easy)", "gap", "interquartile mean"):
        assert word in text
    fields = json.loads(cli(*command, "--split=train", "--split=val", "--json").stdout)
    train, val = (fields["splits"][split]["games"]["maze"] for split in ("train", "val"))
    assert fields["games"]["maze"]["gap"] == train["mean_return"] - val["mean_return"]
    assert (val["levels"], sorted(val["level_seeds"])) == ("4-5", [4, 4, 5, 5])


def test_levels_are_named_directly_or_by_a_recipe(cli):
    command = ["policy", "eval", "random", "--env=maze", "--max-episode-length=2", "--episodes=3"]
    fields = json.loads(cli(*command, "--jobs=1", "--levels=3,17,40", "--json").stdout)
    assert sorted(fields["level_seeds"]) == [3, 17, 40]
    assert (
        "\nlevels        all 3 of 3,17,40\n" in cli(*command, "--jobs=1", "--levels=3,17,40").stdout
    )
    text = cli(*command, "--jobs=1", f"--like={RECIPE}", "--split=val").stdout
    assert "of maze (easy)\nval levels    3 of 200-249" in text


def test_an_iterator_of_levels_serves_every_game():
    settings = {"env": "coinrun,maze", "split": "val", "episodes": 1, "max_episode_length": 2}
    result = dsbuild.evaluate("random", levels=iter([7]), **settings)
    assert result.level_seeds.tolist() == [7, 7]


def test_processes_change_no_result(cli, games):
    command = ["policy", "eval", "sticky", f"--like={games}", "--episodes=3", "--json"]
    assert cli(*command, "--jobs=2").stdout == cli(*command, "--jobs=1").stdout


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (run_right, {"split": "tset"}, "did you mean test"),
        (run_right, {"split": ["val", "val"]}, "given twice"),
        (run_right, {"split": ["train", "test"], "levels": "0-9"}, "serves one split"),
        (run_right, {"levels": 200}, "is that many"),
        (run_right, {"episodes": 0}, "at least 1"),
        (run_right, {"sede": 1}, "did you mean seed"),
        (run_right, {"like": {"levels_train": "0-"}}, "no level is left for test"),
        (run_right, {"like": {"split_by": "layout"}, "engine": "envpool"}, "not envpool"),
        (dict, {}, "not the class"),
        (3, {}, "a function of frames"),
        ("ppo", {"env": "coinrun,maze"}, "plays only coinrun"),
    ],
)
def test_bad_arguments_are_refused(policy, options, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        dsbuild.evaluate(policy, **options)


def test_a_game_that_the_dataset_lacks_is_refused(games):
    with pytest.raises(dsbuild.UsageError, match="has no heist"):
        dsbuild.evaluate(run_right, like=games, env="heist")


def test_a_mixture_is_refused(games, pristine):
    with pytest.raises(dsbuild.UsageError, match="not a mixture"):
        dsbuild.evaluate("random", like=dsbuild.open([games / "maze", pristine]))


def test_data_without_an_environment_is_refused():
    with pytest.raises(dsbuild.UsageError, match="evaluating a policy is not possible"):
        dsbuild.evaluate("random", like=Path(__file__).parents[1] / "fixtures/release_1/adopted")


def test_code_that_only_the_dataset_names_is_not_run(tmp_path):
    env = "gymnasium:tests.engines.toys:Toy-v0"
    totals = {"total_episodes_train": 1, "total_episodes_val": 0, "total_episodes_test": 0}
    dsbuild.build(totals | {"env": env}, tmp_path, jobs=1)
    with pytest.raises(dsbuild.UsageError, match="would run code"):
        dsbuild.evaluate("random", like=tmp_path)
    assert dsbuild.evaluate("random", like=tmp_path, env=env, episodes=2).normalized_return is None


def test_a_mode_without_a_published_range_has_no_normalised_return(cli):
    flags = ["--env=maze", "--distribution-mode=memory", "--episodes=1", "--jobs=1"]
    assert (
        json.loads(cli("policy", "eval", "random", *flags, "--json").stdout)["normalized_return"]
        is None
    )


def test_list_names_every_built_in_policy(cli):
    names = [line.split()[0] for line in cli("policy", "list").stdout.splitlines()]
    assert names[:6] == ["random", "sticky", "runner", "ppo", "expert", "explorer"]


def test_a_spec_names_the_levels_of_several_splits():
    like = {"levels_train": "0-1", "levels_test": "250-251"}
    result = dsbuild.evaluate(run_right, like=like, split=["train", "test"], episodes=2)
    assert sorted(result["train"].level_seeds) == [0, 1]
    assert sorted(result["test"].level_seeds) == [250, 251]
    with pytest.raises(TypeError):
        list(result)
