"""What `policy import` says of files that are no checkpoints. None of it needs PyTorch."""

import shutil
import zipfile
from pathlib import Path

import pytest

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 2504381\n"
BASELINES = [  # what `PPO.save` of Stable-Baselines3 2.9 puts into its archive
    *("data", "pytorch_variables.pth", "policy.pth", "policy.optimizer.pth"),
    *("_stable_baselines3_version", "system_info.txt"),
]


@pytest.fixture
def refusal(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(checkpoint):
        result = cli("policy", "import", checkpoint, "-o", "model.onnx")
        assert (result.exit_code, Path("model.onnx").exists()) == (2, False)
        assert "damaged" not in result.stderr
        return result.stderr

    return run


def save(files):
    """Writes the folder `saved`, an archive of its files, and one of the folder itself."""
    Path("saved").mkdir()
    for name, text in files.items():
        Path("saved", name).write_text(text)
    shutil.make_archive("saved", "zip", "saved")
    shutil.make_archive("nested", "zip", ".", "saved")


@pytest.mark.parametrize(
    "checkpoint", ["saved/model.pth", "saved/ppo.zip", "saved", "saved.zip", "nested.zip"]
)
def test_a_git_lfs_pointer_is_named_with_the_command_that_fetches_it(refusal, checkpoint):
    save({"model.pth": POINTER, "ppo.zip": POINTER})
    message = refusal(checkpoint)
    assert f"{checkpoint} holds a Git LFS pointer" in message and "git lfs pull" in message


@pytest.mark.parametrize("checkpoint", ["saved", "saved.zip", "nested.zip"])
def test_a_stable_baselines_agent_is_refused_with_the_way_to_play_it(refusal, checkpoint):
    save(dict.fromkeys(BASELINES, ""))
    message = refusal(checkpoint)
    assert f"{checkpoint} holds no model.pth" in message and "Stable-Baselines3" in message


def test_an_archive_with_a_wrong_checksum_is_to_be_copied_again(refusal):
    with zipfile.ZipFile("saved.zip", "w") as archive:
        archive.writestr("model.pth", "weights")
    Path("saved.zip").write_bytes(Path("saved.zip").read_bytes().replace(b"weights", b"heights"))
    assert "Copy it again" in refusal("saved.zip")
