"""A README.md travels with its dataset, and no edit of the copy's is lost."""

import shutil

import pytest

import dsbuild
from dsbuild.locations.members import members_of
from dsbuild.outputs.card import for_dataset
from dsbuild.transfer.copying import Copier
from tests.datasets import files_in


@pytest.fixture(params=["push", "pull"])
def copy(request):
    return getattr(dsbuild, request.param)


@pytest.fixture
def out(copy, dataset, tmp_path):
    """A copy of `dataset`, both with the README "first"."""
    (dataset / "README.md").write_text("first")
    copy(dataset, tmp_path / "out")
    return tmp_path / "out"


def readmes(folder):
    return {path.name: path.read_text() for path in folder.glob("README*")}


def test_an_unedited_readme_is_renewed(copy, dataset, out):
    (dataset / "README.md").write_text("second")
    assert copy(dataset, out).kept == [] and readmes(out) == {"README.md": "second"}


def test_an_edit_stays_in_place_while_the_source_has_nothing_newer(copy, dataset, out):
    (out / "README.md").write_text("edited")
    assert copy(dataset, out).kept == ["README.md"] and readmes(out) == {"README.md": "edited"}


def test_each_edit_is_kept_beside_a_newer_readme(copy, dataset, out, tmp_path):
    for number in (1, 2):
        (out / "README.md").write_text(f"edit {number}")
        (dataset / "README.md").write_text(f"ours {number}")
        done = copy(dataset, out)
        assert done.kept == [f"README.kept-{number}.md"] and done.kept[0] in repr(done)
    kept = {"README.kept-1.md": "edit 1", "README.kept-2.md": "edit 2"}
    assert readmes(out) == {"README.md": "ours 2", **kept}
    assert copy(dataset, out).copied == [] and dsbuild.validate(out).ok
    copy(out, tmp_path / "third")
    assert readmes(tmp_path / "third") == {"README.md": "ours 2"}


def test_the_command_says_where_an_edit_is(copy, dataset, out, cli):
    (out / "README.md").write_text("edited")
    (dataset / "README.md").write_text("second")
    assert f"kept in {out}/README.kept-1.md" in cli(copy.__name__, dataset, out).stdout


def test_an_edited_picture_is_kept_too(copy, dataset, out):
    (out / "preview.png").write_text("theirs")
    (dataset / "preview.png").write_text("ours")
    assert copy(dataset, out).kept == ["preview.kept-1.png"]
    assert (out / "preview.kept-1.png").read_text() == "theirs"


def test_an_edit_made_during_the_copy_is_kept(copy, dataset, out, monkeypatch):
    def edit_meanwhile(copier, files, sizes, record=Copier.record):
        record(copier, files, sizes)
        if files[0].name.startswith("val/"):
            (out / "README.md").write_text("edited")

    shutil.rmtree(out / "val")
    (dataset / "README.md").write_text("second")
    monkeypatch.setattr(Copier, "record", edit_meanwhile)
    copy(dataset, out)
    assert readmes(out) == {"README.md": "second", "README.kept-1.md": "edited"}


def test_a_copy_without_a_record_of_its_readme_keeps_it(dataset, tmp_path):
    (dataset / "README.md").write_text("edited")
    out = shutil.copytree(dataset, tmp_path / "out")
    (dataset / "README.md").write_text("ours")
    dsbuild.push(dataset, out)
    assert readmes(out) == {"README.md": "ours", "README.kept-1.md": "edited"}


def test_pulling_into_the_original_leaves_its_readme(dataset, tmp_path):
    (dataset / "README.md").write_text("first")
    dsbuild.push(dataset, tmp_path / "out")
    (dataset / "README.md").write_text("second")
    with pytest.warns(UserWarning, match="of its own, which stays"):
        dsbuild.pull(tmp_path / "out", dataset)
    dsbuild.pull(tmp_path / "out", dataset)
    assert readmes(dataset) == {"README.md": "second"}


def test_a_generated_card_is_pulled_only_to_renew_one(dataset, pristine, tmp_path):
    def add_card(folder, url):
        text = for_dataset(members_of(folder), url, is_light=False)["README.md"]
        (folder / "README.md").write_bytes(text)

    add_card(dataset, "new")
    dsbuild.pull(dataset, out := tmp_path / "out")
    assert files_in(out) == files_in(pristine)
    add_card(out, "old")
    assert dsbuild.pull(dataset, out).kept == [] and readmes(out) == readmes(dataset)


@pytest.mark.parametrize("kind", ["export", "collection"])
def test_a_kept_readme_stops_no_later_push(kind, pristine, tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    if kind == "export":
        dsbuild.export(pristine, source, format="parquet", split="val")
    else:
        sizes = {"total_episodes_train": 1, "total_episodes_val": 0, "total_episodes_test": 0}
        dsbuild.build({"env": ["maze", "miner"], "max_episode_length": 3, **sizes}, source, jobs=1)
    dsbuild.push(source, out)
    (out / "README.md").write_text("edited")
    (source / "README.md").write_text("ours")
    assert dsbuild.push(source, out).kept == ["README.kept-1.md"]
    assert dsbuild.push(source, out).copied == []
    assert kind == "export" or dsbuild.validate(out).ok


def test_an_interrupt_in_python_says_how_to_go_on(copy, pristine, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Copier, "record", interrupt)
    with pytest.raises(KeyboardInterrupt, match="Finished files are kept"):
        copy(pristine, tmp_path / "out")
