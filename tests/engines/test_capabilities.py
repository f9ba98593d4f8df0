import pytest

import dsbuild
from dsbuild.spec import Spec
from dsbuild.system.errors import UsageError


def test_a_spec_knows_its_game_and_what_its_engine_can_do():
    jumper = Spec(env="jumper", distribution_mode="memory")
    assert jumper.game == (2000, None, False)
    assert Spec(env="maze", engine="envpool").game == (500, (4, 10), True)
    assert Spec(env="gymnasium:CartPole-v1").game is None
    assert jumper.capabilities.can("save") and not jumper.capabilities.frames_can_differ
    for other in (Spec(engine="envpool"), Spec(env="gymnasium:CartPole-v1")):
        assert not other.capabilities.can("draw") and other.capabilities.frames_can_differ


@pytest.mark.parametrize(
    ("fields", "change", "reason"),
    [
        ({"engine": "envpool"}, {"render_size": 128}, "render_size needs OpenAI's .*not envpool"),
        ({"engine": "envpool"}, {"env_options": {"background_seed": 1}}, "background_seed needs"),
        ({"env": "gymnasium:X-v0"}, {"ground_truth": "mask"}, "ground_truth needs .*not gymnasium"),
        ({"env": "gymnasium:X-v0"}, {"env_options": {"g": 1}}, "env_options needs a Procgen"),
        ({"env": "external:x"}, {"resize": "8x8"}, "nothing records the levels"),
    ],
)
def test_a_drawing_that_the_engine_lacks_is_refused(fields, change, reason):
    with pytest.raises(UsageError, match=reason):
        Spec(**fields).redrawn(change)


@pytest.mark.parametrize("limit", [None, 10])
def test_an_external_environment_cannot_be_played(tmp_path, limit):
    fields = {"env": "external:videos", "max_episode_length": limit}
    with pytest.raises(UsageError, match="nothing records the levels and the environment"):
        dsbuild.build(Spec(**fields), tmp_path / "data")
    with pytest.raises(UsageError, match="nothing records the levels and the environment"):
        dsbuild.evaluate("random", **fields)
    assert not (tmp_path / "data").exists()


def test_no_played_episode_has_an_unknown_outcome():
    with pytest.raises(UsageError, match="keep_outcome"):
        Spec.parse({"keep_outcome": "unknown"})
