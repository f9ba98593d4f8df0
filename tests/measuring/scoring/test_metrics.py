import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsbuild
from dsbuild.engines.scrolling import view_of
from dsbuild.measuring.scoring import metrics
from dsbuild.spec.games import MODES
from tests.measuring.scoring.predictors import COINRUN, coinrun
from tests.reading.samples import built


@pytest.mark.extras
def test_psnr_and_ssim_agree_with_scikit_image():
    reference = pytest.importorskip("skimage.metrics")
    frames = dsbuild.open(coinrun())["test"].episodes()[0].frames[:12, :, :50] / np.float32(255)
    noise = np.random.default_rng(0).normal(0, 0.05, frames.shape).astype(np.float32)
    gaussian = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    for other in (frames[::-1], (frames + noise).clip(0, 1), 0 * frames, 1 - frames):
        pairs = list(zip(other.astype(float), frames.astype(float), strict=True))
        ssim = [
            reference.structural_similarity(*pair, data_range=1, channel_axis=-1, **gaussian)
            for pair in pairs
        ]
        psnr = [reference.peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]
        assert_allclose(metrics.ssim(other, frames), ssim, atol=1e-4)
        assert_allclose(metrics.psnr(other, frames), psnr, atol=1e-4)


def test_a_prediction_halfway_between_two_futures_gets_half():
    true = np.float32([0, 0.5, 1]).reshape(3, 1, 1, 1, 1).repeat(3, axis=-1)
    assert metrics.nearest_futures(true * 0 + 0.25, true).diagonal().tolist() == [0.5, 0.5, 0]


def scrolls(game, mode):
    if game in ("dodgeball", "heist", "maze", "miner"):
        return mode == "memory"
    return game in ("caveflyer", "climber", "coinrun", "fruitbot", "jumper", "ninja")


@pytest.mark.official_engine
@pytest.mark.parametrize(
    ("game", "mode"),
    [(game, mode) for game in MODES for mode in MODES[game] if scrolls(game, mode)],
)
def test_what_came_into_view_is_what_the_picture_shifted_by(game, mode):
    changes = {"policy": "sticky", "total_episodes_test": 2, "max_episode_length": 40}
    folder = built(COINRUN, env=game, distribution_mode=mode, **changes)
    dataset = dsbuild.open(folder, replay=True, ground_truth="state")
    moves = [
        (np.abs(agent[step + 6, 1] - agent[step, 1]), agent[[step, step + 6]], episode, step)
        for episode in dataset["test"].episodes()
        for agent in [episode.agent]
        for step in range(episode.length - 6)
    ]
    _, agent, episode, step = min(moves, key=lambda move: abs(move[0] - 3))
    before, after = episode.frames[[step, step + 6]].astype(int)
    seen = ~view_of(dataset.manifest.spec).unseen(agent, 1, (64, 64))[0]
    # The seen pixels are a rectangle in a corner, and were in the opposite corner before.
    rows, columns = np.flatnonzero(seen.any(axis=1)), np.flatnonzero(seen.any(axis=0))
    assert len(rows) < 62

    def mismatch(down, right):
        places = np.ix_((63 - rows[::-1] + down) % 64, (63 - columns[::-1] + right) % 64)
        return np.abs(after[np.ix_(rows, columns)] - before[places]).mean()

    nearby = [(down, right) for down in range(-4, 5) for right in range(-4, 5)]
    assert np.abs(min(nearby, key=lambda shift: mismatch(*shift))).max() <= 1


def test_no_other_game_scrolls():
    for game, mode in [(name, mode) for name in MODES for mode in MODES[name]]:
        spec = dsbuild.Spec.parse(
            COINRUN | {"env": game, "distribution_mode": mode, "policy": "random"}
        )
        assert bool(view_of(spec)) == scrolls(game, mode)
    assert not view_of(dsbuild.Spec.parse(COINRUN | {"env_options": {"center_agent": False}}))
