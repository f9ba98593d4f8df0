import shlex

import pytest
import yaml
from markdown_it import MarkdownIt

import dsbuild
from dsbuild.locations.members import members_of
from dsbuild.outputs import card
from tests.datasets import SMALL, read_json

LABEL = "<b>x`|``[a](b)"
SPEC = SMALL | {
    "policy": [{"name": "runner", "weight": 2, "label": LABEL}, "random,epsilon=0.5"],
    "total_episodes_train": 3,
    "total_episodes_val": 0,
    "total_episodes_test": 0,
    "env_options": {"use_backgrounds": False},
    "resize": "32x48",
    "keep_outcome": ["success", "cut"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    dsbuild.build(SPEC, folder := tmp_path_factory.mktemp("card"), jobs=1)
    return folder


@pytest.fixture(scope="module")
def files(folder):
    return card.for_dataset(members_of(folder), str(folder), is_light=False)


@pytest.fixture(scope="module")
def tokens(files):
    _, header, body = files["README.md"].decode().split("---\n", 2)
    assert yaml.safe_load(header)["viewer"] is False
    return MarkdownIt().enable("table").parse(body)


def blocks(tokens, language):
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def test_a_label_stays_text(tokens):
    inline = [child for token in tokens for child in token.children or ()]
    assert LABEL in [token.content for token in inline if token.type == "code_inline"]
    assert not {"html_inline", "link_open"} & {token.type for token in inline}


@pytest.mark.parametrize(
    "label", ["x\n\n# Title\n<script>", "x\n```\n<img src=x>", " {{ 7 * 7 }} "]
)
def test_a_label_of_several_lines_changes_neither_card(label, tmp_path):
    def outlines(label, folder):
        policy = [{"name": "random", "label": label}]
        dsbuild.build(SPEC | {"policy": policy, "max_episode_length": 3}, folder / "data", jobs=1)
        export = dsbuild.export(folder / "data", folder / "out", format="parquet")
        own = card.for_dataset(members_of(folder / "data"), label, is_light=False)
        for text in (own["README.md"].decode(), (export / "README.md").read_text()):
            tokens = MarkdownIt().enable("table").parse(text)
            yield [(token.type, [child.type for child in token.children or ()]) for token in tokens]

    assert list(outlines(label, tmp_path / "odd")) == list(outlines("plain", tmp_path / "plain"))


def test_it_has_the_picture_the_counts_and_the_hashes(files, folder):
    text, manifest = files["README.md"].decode(), read_json(folder / "manifest.json")
    assert files["preview.png"].startswith(b"\x89PNG") and "(preview.png)" in text
    assert f"| train | 3 | {manifest['splits']['train']['num_frames']} |" in text
    assert all(manifest[key] in text for key in ("content_sha256", "root_sha256", "indexing"))


def test_its_three_lines_load_the_dataset(tokens):
    [code], names = blocks(tokens, "python"), {}
    exec(code, names)
    assert len(code.splitlines()) == 3 and names["window"]["frames"].shape == (16, 32, 48, 3)


@pytest.fixture
def rebuild(cli, tmp_path, monkeypatch):
    def run_last_commands(tokens):
        monkeypatch.chdir(tmp_path)
        for line in blocks(tokens, "sh")[-1].replace("\\\n", "").splitlines():
            result = cli(*shlex.split(line)[1:], "--jobs=1")
            assert result.exit_code == 0, result.output
        return tmp_path / "data"

    return run_last_commands


def test_its_command_rebuilds_the_dataset(tokens, folder, rebuild):
    assert read_json(rebuild(tokens) / "manifest.json") == read_json(folder / "manifest.json")


@pytest.mark.official_engine
def test_its_commands_rebuild_an_extended_collection(tmp_path, rebuild):
    spec = {"env": ["coinrun", "maze"], "ground_truth": "mask,state", "max_episode_length": 10}
    spec |= {"render_size": 96, "antialias": True, "num_workers": 1}
    spec |= {"total_episodes_train": 1, "total_episodes_val": 0, "total_episodes_test": 0}
    dsbuild.build(spec, games := tmp_path / "games", jobs=1)
    dsbuild.extend(games, total_episodes_train=2, total_episodes_val=1, jobs=1)
    members = members_of(games)
    text = card.for_dataset(members, str(games), is_light=False)["README.md"].decode()
    rebuilt = rebuild(MarkdownIt().parse(text))
    assert read_json(rebuilt / "collection.json") == read_json(games / "collection.json")


def test_any_edit_is_noticed(files):
    text = files["README.md"]
    assert card.is_unedited(text)
    edits = [text + b"More.\n", text.replace(b"viewer", b"license: mit\nviewer"), b""]
    assert not any(map(card.is_unedited, edits))
