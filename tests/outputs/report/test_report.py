import html
import re
from collections import Counter

import numpy as np
import pytest

import dsbuild
from dsbuild.outputs.figures import reach, totals_of
from dsbuild.outputs.report import charts, clips
from dsbuild.reading.dataset import selections_of
from tests.datasets import read_records
from tests.reading.samples import COINRUN, STATIC, adopt, built, each_indexing, each_tail, played

SPLITS = ("train", "val", "test")


@pytest.fixture
def report(cli, tmp_path):
    def run(source):
        result = cli("report", source, "-o", tmp_path / "page.html")
        assert result.exit_code == 0, result.output
        return (tmp_path / "page.html").read_text("utf-8")

    return run


def everything(game):
    return [episode for split in SPLITS for episode in played(game, split)]


def words(page, section):
    [inside] = re.findall(rf'id="{section}">(.*?)</section>', page, re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inside)).split())


@each_indexing
@each_tail
def test_reach_counts_what_lies_in_records_that_are_long_enough(indexing, tail):
    folder, episodes = built(STATIC, indexing=indexing, tail=tail), everything(STATIC)
    for row in (reach(selections_of(folder), length) for length in (4, 8, 16)):
        frames, rewards, endings = set(), set(), set()
        for split in SPLITS:
            for record in read_records(folder, split):
                for at in range(record["valid_length"] * (record["valid_length"] >= row.length)):
                    step = record["start_step"] + at
                    frames.add(place := (split, record["episode_index"], step))
                    rewards |= {place} if np.nan_to_num(record["rewards"][at]) else set()
                    endings |= {place} if step == record["episode_length"] else set()
        assert row.reached == Counter(
            frames=len(frames), rewards=len(rewards), endings=len(endings)
        )
        assert row.totals == {
            "frames": sum(len(episode.frames) for episode in episodes),
            "rewards": sum(np.count_nonzero(episode.rewards) for episode in episodes),
            "endings": len(episodes),
        }


def test_histograms_count_each_episode_and_each_step_once():
    source, episodes = selections_of(built(COINRUN, tail="overlap")), everything(COINRUN)
    actions = np.concatenate([episode.actions for episode in episodes])
    [chart] = charts.actions(source)
    assert {bar.label: bar.total for bar in chart.bars if bar.total} == {
        "right": (actions == 7).sum(),
        "right+up": (actions == 8).sum(),
    }
    bars = charts.lengths(totals_of(source)).bars
    assert sum(bar.total for bar in bars) == len(episodes)
    for bar in bars:
        low, high = map(int, bar.label.split(" to "))
        assert Counter(bar.parts) == Counter(
            e.outcome for e in episodes if low <= len(e.actions) <= high
        )


def test_continuous_actions_have_a_histogram_for_each_dimension():
    actions = np.concatenate([episode.actions for episode in everything(STATIC)])
    for chart, values in zip(charts.actions(selections_of(built(STATIC))), actions.T, strict=True):
        assert [bar.total for bar in chart.bars] == np.histogram(values, 50, (-2, 2))[0].tolist()


def test_the_tables_have_the_outcomes_rejections_and_hashes(report):
    game = STATIC | {"min_episode_length": 10}
    page, manifest = report(built(game)), dsbuild.open(built(game)).manifest
    for policy in ("one", "two"):
        outcomes = [episode.outcome for episode in everything(game) if episode.policy == policy]
        share = outcomes.count("success") / len(outcomes)
        assert f"{policy} {len(outcomes)} {share:.1%}" in words(page, "outcomes")
    rejected = [split.rejected_episodes for split in manifest.splits.values()]
    assert rejected[0] and "length {} {} {}".format(*rejected) in words(page, "rejections")
    assert manifest.content_sha256 in words(page, "provenance")
    assert "test 0 0.0" in words(page, "splits")


def test_a_selection_is_described_by_its_own_episodes(tmp_path):
    dataset, train = dsbuild.open(built(STATIC)), played(STATIC)
    chosen = {"train": dataset["train"].select([5, 2]), "test": dataset["val"]}
    page = dsbuild.report(chosen, tmp_path / "page.html").read_text()
    steps = [len(train[index].actions) for index in (5, 2)]
    assert f"train 2 {np.mean(steps):.1f}" in words(page, "splits")
    assert f"% {sum(steps) + 2} " in words(page, "splits") and "test 2 " in words(page, "splits")
    assert re.findall(r"<b>train (\d+)</b>", page) in (["2", "5"], ["5", "2"])
    assert "Only the selected episodes" in page
    splits = selections_of(chosen["train"])
    assert sum(bar.total for bar in charts.actions(splits)[0].bars) == sum(steps)
    assert reach(splits, 4).totals == {
        "frames": sum(steps) + 2,
        "rewards": sum(np.count_nonzero(train[index].rewards) for index in (5, 2)),
        "endings": 2,
    }


def test_a_mixture_has_a_line_for_each_dataset(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    games = [STATIC | {"total_episodes_train": 1, "seed": seed} for seed in (3, 4)]
    assert cli("report", *map(built, games)).stdout.startswith("mixture-report.html: ")
    page = (tmp_path / "mixture-report.html").read_text()
    for number, game in enumerate(games):
        frames = sum(len(episode.frames) for episode in everything(game))
        assert re.search(rf"data \({number}\) [^(]* 3 {frames} ", words(page, "datasets"))


def test_text_from_a_recipe_stays_text(report):
    label = "<b>'bold' & \"{{ 6 * 7 }}\"</b></script>"
    page = report(built(STATIC, policy=[{"name": "random", "label": label}]))
    assert label in words(page, "outcomes") and label in words(page, "spec")
    assert "<b>'" not in page and page.count("</script>") == 1
    assert not re.search(r"https?:|url\(", page)


def test_noise_that_no_codec_can_shrink_stays_within_the_budget():
    options = {"height": 200, "width": 200, "steps": 1500}
    small = {"total_episodes_train": 1, "total_episodes_val": 0, "max_episode_length": 40}
    [[clip]] = clips.choose_clips(
        selections_of(built(STATIC, env_options=options, **small))
    ).values()
    assert 16 * len(clip.picture) < 7_100_000
    assert clip.captions[-1][0] == "40" and clip.note.endswith("of 41 frames, reduced, lossy")


@pytest.mark.parametrize("keys", [(), ("actions", "rewards")])
def test_an_adopted_dataset_gets_what_its_records_can_tell(keys, report, tmp_path):
    adopt(tmp_path / "theirs", keys=keys)
    page = report(tmp_path / "theirs")
    assert "8 15 87.8%" in words(page, "reach")  # 3 records of 12 rows, and one of 5
    assert ("<h2>Actions" in page, page.count("<canvas")) == (bool(keys), 4)


def test_a_dataset_whose_every_frame_was_dropped_still_has_a_report(report):
    page = report(built(STATIC, tail="drop", chunk_size=100))
    assert "no reward at all" in page and "without a record 14 2 0" in words(page, "rejections")


def test_by_default_the_page_is_named_after_the_dataset(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert cli("report", built(STATIC)).stdout.startswith("data-report.html: ")
    assert cli("report", built(STATIC), "-o", "manifest.json").exit_code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["data-report.html"]


@pytest.mark.official_engine
def test_an_overlay_comes_with_its_legend(cli, tmp_path):
    spec = {"total_episodes_train": 1, "total_episodes_val": 0, "total_episodes_test": 0}
    dsbuild.build(spec | {"max_episode_length": 5, "num_workers": 1}, tmp_path / "data", jobs=1)
    cli("report", tmp_path / "data", "--overlay", "mask,boxes", "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert '">lava</span>' in page
    assert '<canvas width="192" height="192"' in page
