import shutil

import pytest

import dsbuild
from dsbuild.format.folder import Folder
from dsbuild.format.manifest import Collection
from dsbuild.locations.members import members_of


@pytest.fixture
def folder(pristine, tmp_path):
    shutil.copytree(pristine, tmp_path / "coinrun")
    return Folder.at(tmp_path)


def test_a_dataset_is_a_collection_of_one(pristine):
    [member] = members = members_of(pristine)
    assert members.published() == [member] and not members.is_collection
    assert (member.label, member.location, member.state) == (
        str(pristine),
        members.folder,
        "finished",
    )
    assert member.whole_splits == ("train", "val", "test") and not member.left_out


def test_a_collection_publishes_no_members_until_it_lists_them(folder, pristine):
    assert members_of(folder).is_collection and members_of(folder).state == "unmerged"
    with pytest.raises(dsbuild.DataError, match="unfinished"):
        members_of(folder).published()
    folder.publish(Collection.of({"coinrun": Folder.at(pristine).manifest()}), "collection.json")
    [member] = members_of(folder).published()
    assert (member.name, member.folder) == ("coinrun", folder / "coinrun")


def test_a_member_with_other_records_is_refused(folder, pristine):
    other = Folder.at(pristine).manifest().model_copy(update={"content_sha256": "0" * 64})
    folder.publish(Collection.of({"coinrun": other}), "collection.json")
    with pytest.raises(dsbuild.DataError, match="coinrun is not the dataset that"):
        members_of(folder).published()


def test_a_member_can_not_lie_outside(folder):
    hashes = f'{{"root_sha256": "{"0" * 64}", "content_sha256": "{"0" * 64}"}}'
    (folder.path / "collection.json").write_text(f'{{"members": {{"../x": {hashes}}}}}')
    with pytest.raises(dsbuild.DataError, match=r"(?s)is not valid.*dsbuild repair"):
        members_of(folder).published()


def test_a_reader_that_an_extension_overtakes_gets_the_new_size(folder):
    dsbuild.merge(folder.path)
    slow = members_of(folder)
    assert slow.entries
    dsbuild.extend(folder.path, total_episodes_train=10, num_workers=1, jobs=1)
    assert slow.published()[0].manifest.splits["train"].num_episodes == 10
