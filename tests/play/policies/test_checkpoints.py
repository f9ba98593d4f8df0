import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

torch = pytest.importorskip("torch")
functional = torch.nn.functional
pytestmark = pytest.mark.extras

FRAMES = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
RUN = "team/project/abc123"

ENCODER = "_feature_extractor.feature_extractor"
STAGE = ["seq.0", *(f"seq.{block}.residual.{layer}" for block in (2, 3) for layer in (1, 3))]
NAMES = {  # of a stage, of its five layers, of the dense layers, and of the critic
    "cleanrl": (
        "network",
        ["conv", *(f"res_block{block}.conv{layer}" for block in (0, 1) for layer in (0, 1))],
        ["network.5", "actor"],
        "critic",
    ),
    "february 2023": (f"{ENCODER}.0.seq", STAGE, [f"{ENCODER}.1", "_pi._fc.0"], "_v._fc.0"),
    "march 2023": (f"{ENCODER}.cnn", STAGE, [f"{ENCODER}.fc.1", "_pi._fc.0"], "_v._fc.0"),
    "today, with a deeper head": (
        f"network.{ENCODER}.cnn",
        STAGE,
        [f"network.{ENCODER}.fc.1", "network._pi._fc.0", "network._pi._fc.2"],
        "network._v._fc.1",
    ),
}


def impala(naming="cleanrl"):
    """A random network's state dict, and its logits for FRAMES."""
    prefix, stage_names, dense_names, critic = NAMES[naming]
    torch.manual_seed(0)
    state = {}

    def apply(name, layer, x):
        state.update({f"{name}.{key}": value for key, value in layer.state_dict().items()})
        return layer(x)

    x = torch.tensor(FRAMES).permute(0, 3, 1, 2) / 255
    for stage, width in enumerate([4, 6, 8]):
        first, a, b, c, d = (f"{prefix}.{stage}.{name}" for name in stage_names)
        x = apply(first, torch.nn.Conv2d(x.shape[1], width, 3, padding=1), x)
        x = functional.max_pool2d(x, 3, stride=2, padding=1)
        for inner, outer in [(a, b), (c, d)]:
            y = apply(inner, torch.nn.Conv2d(width, width, 3, padding=1), x.relu())
            x = x + apply(outer, torch.nn.Conv2d(width, width, 3, padding=1), y.relu())
    x = x.flatten(1)
    for name in dense_names:
        x = apply(name, torch.nn.Linear(x.shape[1], 15), x.relu())
    apply(critic, torch.nn.Linear(15, 1), x)
    return dict(reversed(state.items())), x.detach().numpy()


def assert_logits(expected):
    [logits] = onnxruntime.InferenceSession("model.onnx").run(None, {"frames": FRAMES})
    np.testing.assert_allclose(logits, expected, atol=1e-5)


@pytest.fixture
def convert(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: cli("policy", "import", "-o", "model.onnx", *args)


@pytest.mark.parametrize("naming", NAMES)
def test_same_weights_give_same_logits(convert, naming):
    state, logits = impala(naming)
    torch.save(state, "agent.pt")
    assert "channels 4, 6, 8" in convert("agent.pt").stdout
    assert_logits(logits)


@pytest.mark.parametrize("checkpoint", ["saved", "saved.zip", "nested.pt", "legacy.pt"])
def test_checkpoints_are_found_as_people_save_them(convert, checkpoint):
    state, logits = impala()
    Path("saved").mkdir()
    torch.save(state, "saved/model.pth")
    shutil.make_archive("saved", "zip", "saved")
    wrapped = {f"module._orig_mod.{key}": value.double() for key, value in state.items()}
    torch.save({"step": 7, "state_dict": wrapped}, "nested.pt")
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    convert(checkpoint)
    assert_logits(logits)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"network.0.norm.weight": torch.ones(4)}, "such as network.0.norm"),
        ({"actor.bias": None}, "actor.bias is missing"),
        ({"actor.bias": None, "actor.weight": None}, "layers of CleanRL's network are missing"),
        ({"actor.bias": torch.full([15], torch.nan)}, "NaN"),
        ({"network.0.conv.weight": torch.ones(4, 12, 3, 3)}, "not (4, 3, 3, 3)"),
        ({"network.5.weight": torch.ones(15, 968)}, "not (15, 512)"),
    ],
)
def test_other_networks_are_refused(convert, changes, complaint):
    torch.save(impala()[0] | changes, "agent.pt")
    result = convert("agent.pt")
    assert (result.exit_code, Path("model.onnx").exists()) == (2, False)
    assert complaint in result.stderr


def test_a_checkpoint_that_was_cut_short_is_called_damaged(convert):
    torch.save(impala()[0], "agent.pt")
    Path("agent.pt").write_bytes(Path("agent.pt").read_bytes()[:5000])
    assert "agent.pt is damaged" in convert("agent.pt").stderr


def test_code_in_a_checkpoint_is_not_run(convert):
    class Touch:
        def __reduce__(self):
            return open, ("touched", "w")

    torch.save({"extra": Touch()}, "agent.pt")
    assert "holds more than weights" in convert("agent.pt").stderr
    assert not Path("touched").exists()


def test_another_model_is_not_overwritten(convert):
    torch.save(impala()[0], "agent.pt")
    assert [convert("agent.pt").exit_code for _ in range(2)] == [0, 0]
    Path("model.onnx").write_text("precious")
    assert "exists" in convert("agent.pt").stderr
    assert Path("model.onnx").read_text() == "precious"


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ([], "either"),
        (["agent.pt", "--wandb-run-path", RUN], "either"),
        (["agent.pt", "--best"], "--best goes with"),
        (["agent.pt"], "does not exist"),
        (["agent.pt", "-o", "model.pt"], "ends in .onnx"),
        (["--wandb-run-path", "abc123"], "ENTITY/PROJECT/RUN"),
    ],
)
def test_bad_arguments_are_explained(convert, args, complaint):
    result = convert(*args)
    assert result.exit_code == 2
    assert complaint in result.stderr


@pytest.fixture
def wandb_run(monkeypatch):
    """Replaces the whole client. The run's best and last models are different networks."""

    class CommError(Exception):
        pass

    def file(name, state):
        def download(root):
            torch.save(state, Path(root, "model.pth"))
            shutil.make_archive(Path(root, name).with_suffix(""), "zip", root, "model.pth")
            return Path(root, name).open()

        return SimpleNamespace(name=name, download=download)

    def find(path):
        if path != RUN:
            raise CommError("no such run")
        return run

    best, last = impala()[0], impala("today, with a deeper head")[0]
    files = [file("config.yaml", {}), file("ppo-S1.zip", last), file("ppo-S1-best.zip", best)]
    config = {"policy_hyperparams": {"activation_fn": "relu"}}
    run = SimpleNamespace(config=config, files=lambda: files)
    client = SimpleNamespace(Error=CommError, Api=lambda: SimpleNamespace(run=find))
    monkeypatch.setitem(sys.modules, "wandb", client)
    return run


@pytest.mark.parametrize("best", [True, False])
def test_a_run_is_fetched_and_named_in_the_worker_metadata(cli, convert, wandb_run, best):
    convert("--wandb-run-path", RUN, *["--best"] * best)
    assert_logits(impala("cleanrl" if best else "today, with a deeper head")[1])

    totals = [f"--total-episodes-{split}" for split in ("train=1", "val=0", "test=0")]
    small = "--max-episode-length=3", "--n-envs=1", "--num-workers=1", "--jobs=1"
    cli("build", "-o", "data", "--policy=model.onnx", *totals, *small)
    metadata = json.loads(Path("data/metadata_worker_00.json").read_text())
    assert (metadata["wandb_run_path"], metadata["best"]) == (RUN, best)


def test_runs_that_cannot_be_imported_are_explained(convert, wandb_run):
    missing = convert("--wandb-run-path", "team/project/other")
    assert missing.exit_code == 1
    assert "no such run" in missing.stderr
    wandb_run.files().pop()
    assert "Try without --best" in convert("--wandb-run-path", RUN, "--best").stderr
    wandb_run.config.clear()
    assert "activation_fn = relu" in convert("--wandb-run-path", RUN).stderr
