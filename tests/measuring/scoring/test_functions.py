"""Tokenizers, latent-action models and users' own networks, whose right scores are known."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsbuild
from dsbuild.measuring.scoring.realism import frechet_terms
from tests.measuring.scoring.predictors import CONTEXT, HORIZON, SHORT, Game, coinrun, copying
from tests.reading.samples import adopt

procgen = pytest.mark.official_engine
OLD_CASES = Path(__file__).parents[2] / "fixtures/cases_2_1"
RESNET = "timm/resnet18.a1_in1k"
FEW = SHORT | {"count": 4}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Another tool's clips of uniform noise, without actions. They have room for nine cases."""
    adopt(folder := tmp_path_factory.mktemp("noise"), keys=())
    return dsbuild.open(folder)["train"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return dsbuild.export(coinrun(), tmp_path_factory.mktemp("cases"), format="cases", **FEW)


def on(noise, predict=copying, **functions):
    return dsbuild.score(predict, noise, **SHORT | {"count": 9} | functions)


def off_by_a_tenth(clips):
    return clips / 255 + np.where(clips < 128, 0.1, -0.1)


def absolute_error(predicted, true):
    assert predicted.dtype == true.dtype == np.uint8
    return np.abs(predicted.astype(int) - true).mean(axis=(2, 3, 4))


def colours(clips):
    return clips.mean(axis=(2, 3))


def test_a_tokenizer_is_scored_alone(noise):
    scores = on(noise, None, reconstruct=off_by_a_tenth)
    assert_allclose(scores.reconstruction.psnr, [20] * HORIZON, rtol=1e-4)
    assert_allclose(scores.reconstruction.interval("mse"), 0.01, rtol=1e-4)
    assert scores.copy_mse == pytest.approx(1 / 6, rel=0.1)
    assert (scores.psnr, scores.absent["psnr"]) == (None, "there is no `predict`")
    assert "not possible" in scores.absent["class_mse"]
    assert on(noise).reconstruction is None


def test_a_tokenizer_sees_the_whole_clip_and_is_measured_on_the_future(noise):
    def losing_one_step(clips):
        assert clips.shape[1] == CONTEXT + HORIZON
        clips[:, [0, CONTEXT + 1]] = 0  # Writing to its input must not change the truth.
        return clips

    scores = on(noise, reconstruct=losing_one_step, batch_size=4)
    assert scores.reconstruction.mse == pytest.approx([0, 1 / 3, 0, 0, 0, 0], rel=0.05)
    assert_array_equal(scores.mse, on(noise).mse)


@procgen
def test_a_lossless_tokenizer_keeps_every_object(cases):
    ceiling = dsbuild.score(None, cases, reconstruct=lambda clips: clips).reconstruction
    assert (ceiling.mse.max(), ceiling.class_mse["agent"], ceiling.object_recall) == (0, 0, 1)


def test_vectors_that_hold_the_next_frame_are_obeyed_on_data_without_actions(noise):
    def predict(frames, actions):
        return actions[:, CONTEXT - 1 :].reshape(-1, HORIZON, *frames.shape[2:])

    def infer(clips):
        return clips[:, 1:].reshape(len(clips), clips.shape[1] - 1, -1) / 255

    scores = on(noise, predict, infer_actions=infer)
    assert_allclose(scores.psnr, 60)
    # A random vector is other noise, at 7.8 dB, but for the few times that it is the right one.
    assert 44 < scores.delta_psnr.mean() < 52.3
    assert scores.as_dict() == on(noise, predict, infer_actions=infer, batch_size=2).as_dict()
    assert "can't be played again" in scores.absent["branch_accuracy"]
    assert_array_equal(on(noise, infer_actions=infer).delta_psnr, 0)


@procgen
def test_true_actions_under_other_numbers_give_the_games_own_branches(cases):
    codes = {}
    for path in (cases / "inputs").iterdir():
        inputs, truth = np.load(path), np.load(cases / "truth" / path.name)
        futures = [truth["frames"], *truth.get("branches", [])] if "frames" in truth else []
        for future, row in zip(futures, (0, 4, 5, 6), strict=False):
            clip = np.concatenate([inputs["frames"], future])
            codes[clip.tobytes()] = 100 - inputs["actions"][row]
    game = Game(dsbuild.open(coinrun())["test"])

    def predict(frames, actions):
        return game(frames, 100 - actions)

    scores = dsbuild.score(predict, cases, infer_actions=lambda x: [codes[c.tobytes()] for c in x])
    assert (scores.mse.max(), scores.branch_accuracy) == (0, 1)
    assert scores.delta_psnr.mean() > 10

    constant = dsbuild.score(predict, cases, infer_actions=lambda x: np.full((len(x), 9), 93))
    assert_array_equal(constant.delta_psnr, 0)
    assert "the same latent action at every step" in str(constant.warnings)
    assert constant.branch_accuracy == pytest.approx(constant.branch_chance)


def test_a_users_metric_is_a_figure_like_psnr(noise):
    def squared(predicted, true):
        return np.square(predicted / 255 - true / 255).mean(axis=(2, 3, 4))

    metrics = {"squared": squared, "l1": absolute_error}
    scores = on(noise, lambda *x: copying(*x) // 2, reconstruct=lambda x: x ^ 4, metrics=metrics)
    assert_allclose(scores.squared, scores.mse, rtol=1e-5)
    assert_allclose(scores.interval("squared"), scores.interval("mse"), rtol=1e-5)
    assert_allclose(scores.copy_squared, scores.copy_mse, rtol=1e-5)
    assert_allclose(scores.reconstruction.l1, [4] * HORIZON)
    assert scores.as_dict()["copy_l1/mean"] == pytest.approx(256 / 3, rel=0.03)
    assert "l1 at step 1" in str(scores)


@pytest.mark.parametrize("features", [colours, lambda clips: colours(clips).mean(axis=1)])
def test_a_shift_of_the_features_gives_its_squared_length(noise, features):
    scores = on(noise, reconstruct=lambda x: x | 1, features=lambda x: features(x & 1))
    lowest_bits = scores.reconstruction.frechet_distance  # Each colour goes from a half to 1.
    assert lowest_bits == pytest.approx(3 / 4, rel=0.03)
    assert scores.frechet_distance == scores.copy_frechet_distance > 0
    same = on(noise, reconstruct=lambda x: x, features=features, batch_size=2)
    assert 0 <= same.reconstruction.frechet_distance < 1e-9


def test_one_clip_has_no_frechet_distance(noise):
    scores = on(noise, features=lambda clips: colours(clips)[:, 0], count=1)
    assert scores.frechet_distance is None
    assert "at least two cases" in scores.absent["frechet_distance"]


def test_the_frechet_distance_is_exact_with_fewer_clips_than_dimensions():
    true = np.random.default_rng(0).normal(1000, 1, (5, 2048))
    centred = true - true.mean(axis=0)
    # Three times the spread adds (3 - 1)² times the variance, and the order of the clips nothing.
    terms = frechet_terms((true + 2 * centred + 0.5)[::-1], true)
    assert terms.mean() == pytest.approx(4 * true.var(axis=0, ddof=1).sum() + 2048 / 4, rel=1e-10)


def test_the_frechet_terms_vary_as_the_distance_does_between_samples():
    rng = np.random.default_rng(0)
    trues = rng.normal(size=(200, 100, 4))
    terms = np.array([frechet_terms(y / 2 + rng.normal(0.2, 0.3, y.shape), y) for y in trues])
    assert terms.std(axis=1).mean() / 100**0.5 == pytest.approx(terms.mean(axis=1).std(), rel=0.15)


def resnet18():
    """The pretrained network up to its last layer. timm's own code would need torchvision."""
    names = ("huggingface_hub", "safetensors.torch", "torch.nn.functional")
    hub, safetensors, nn = map(pytest.importorskip, names)
    weights = safetensors.load_file(hub.hf_hub_download(RESNET, "model.safetensors"))

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        keys = ("running_mean", "running_var", "weight", "bias")
        x = nn.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return nn.batch_norm(x, *(weights[f"{norm}.{key}"] for key in keys))

    def network(x):
        x = nn.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for at in (f"layer{stage}.{block}." for stage in "1234" for block in "01"):
            halves = f"{at}downsample.0.weight" in weights
            inner = layer(x, f"{at}conv1", f"{at}bn1", 1 + halves).relu()
            x = layer(x, f"{at}downsample.0", f"{at}downsample.1", 2) if halves else x
            x = (x + layer(inner, f"{at}conv2", f"{at}bn2")).relu()
        return x.mean((2, 3))

    return network


@procgen
@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:Matrix is")
@pytest.mark.parametrize("is_per_frame", [True, False])
def test_the_frechet_distance_agrees_with_scipy_on_a_pretrained_network(is_per_frame):
    torch, linalg = map(pytest.importorskip, ("torch", "scipy.linalg"))
    network, seen = resnet18(), []

    def features(clips):
        each = network(torch.from_numpy(clips).flatten(0, 1).permute(0, 3, 1, 2) / 127.5 - 1)
        each = each.unflatten(0, clips.shape[:2])
        seen.append(each if is_per_frame else each.mean(1))
        return seen[-1]

    settings = SHORT | {"count": 24, "futures": 0, "reconstruct": lambda clips: clips & 0xF0}
    scores = dsbuild.score(lambda *x: copying(*x) // 2, coinrun(), features=features, **settings)
    true, *others = (each.reshape(-1, 512).double().numpy() for each in seen)

    def reference(own):
        ours, theirs = np.cov(own.T), np.cov(true.T)
        spread = np.trace(ours + theirs - 2 * linalg.sqrtm(ours @ theirs).real)
        return np.square(own.mean(axis=0) - true.mean(axis=0)).sum() + spread

    distances = [scores.frechet_distance, scores.copy_frechet_distance]
    distances.append(scores.reconstruction.frechet_distance)
    assert distances == pytest.approx(list(map(reference, others)), rel=1e-4)


@procgen
def test_exported_cases_give_the_datasets_figures(cases):
    functions = {"reconstruct": off_by_a_tenth, "features": colours}
    stored = dsbuild.score(copying, cases, **functions, **FEW)
    drawn = dsbuild.score(copying, coinrun(), **functions, **FEW)
    assert (stored.as_dict(), stored.cases_sha256) == (drawn.as_dict(), drawn.cases_sha256)
    with pytest.raises(dsbuild.UsageError, match="have horizon=6; leave out horizon=16"):
        dsbuild.score(copying, cases, horizon=16)


@procgen
def test_no_futures_means_one_prediction_for_each_case(cases, tmp_path):
    sizes = []

    def predict(frames, actions):
        sizes.append(len(frames))
        return copying(frames, actions)

    none = FEW | {"futures": 0}
    bare = dsbuild.export(coinrun(), tmp_path, format="cases", **none)
    for source, settings in ((cases, {"futures": 0}), (coinrun(), none), (bare, {})):
        scores = dsbuild.score(predict, source, **settings)
        assert_array_equal(scores.psnr, dsbuild.score(copying, cases).psnr)
        assert (scores.delta_psnr, scores.branch_accuracy) == (None, None)
        assert "futures=0" in scores.absent["delta_psnr"]
    assert sizes == [4, 4, 4]


def test_a_dataset_is_not_taken_for_the_cases_that_lie_in_it(tmp_path):
    adopt(tmp_path)
    shutil.copytree(OLD_CASES, tmp_path / "cases")
    assert dsbuild.score(copying, tmp_path, split="train", **FEW).count == 4


def test_cases_that_an_earlier_release_exported_give_its_figures():
    scores = dsbuild.score(lambda frames, _: frames[:, :1].repeat(3, axis=1), OLD_CASES)
    assert scores.cases_sha256.startswith("0f923267249f7b9c0388b9284430ec0f")
    figures = {"psnr/mean": 13.90885, "ssim/3": 0.409164, "copy_mse/1": 0.0273123}
    figures |= {"class_mse/agent": 0.046019, "changed_mse": 0.234057, "branch_accuracy": 0.5}
    assert {name: scores.as_dict()[name] for name in figures} == pytest.approx(figures, rel=1e-4)
    assert "export" in scores.absent["object_recall"]


def growing():
    sizes = itertools.count(1)
    return lambda clips: np.zeros((len(clips), next(sizes)))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"predict": None}, "nothing to score"),
        ({"reconstruct": 3}, "reconstruct should be"),
        ({"reconstruct": lambda x: x[:, 1:]}, r"reconstruct returned frames of shape \(4, 9, 16"),
        ({"reconstruct": lambda x: x / 127.5 - 1}, "reconstruct returned frames from -1 to 1"),
        ({"infer_actions": lambda x: x[:, :, 0, 0, 0]}, r"expected \(4, 9\) or \(4, 9, D\)"),
        ({"infer_actions": lambda x: x[:, 1:, 0, 0, 0] / 7}, "codes that are not whole numbers"),
        ({"features": lambda x: x}, r"expected \(4, D\) or \(4, 6, D\)"),
        ({"features": growing()}, r"rows of shape \(2,\); expected \(1,\), as before"),
        ({"metrics": {"a": lambda *_: 0.5}}, r"metrics\['a'\] returned values of shape \(\)"),
        ({"metrics": {"a": lambda *x: absolute_error(*x) * np.nan}}, "not finite"),
        ({"metrics": {"psnr": absolute_error}}, "already use a name like 'psnr'"),
        ({"metrics": {"report": absolute_error}}, "already use a name like 'report'"),
        ({"metrics": {"a/b": absolute_error}}, "should be a Python name"),
    ],
)
def test_a_wrong_function_is_named(noise, functions, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        on(noise, batch_size=4, **functions)
