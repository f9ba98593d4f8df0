import pytest

from dsbuild.spec import Spec


def test_worker_12_of_64_gets_the_published_share():
    spec = Spec(total_episodes_train=90_000, total_episodes_val=4_500, num_workers=64)
    assert (len(spec.share("train", 12)), len(spec.share("val", 12))) == (1407, 71)


@pytest.mark.parametrize(("total", "workers"), [(10, 3), (2, 7), (64, 64), (1000, 1)])
def test_shares_cover_a_split_once_and_in_order(total, workers):
    spec = Spec(total_episodes_train=total, num_workers=workers)
    assert [i for w in range(workers) for i in spec.share("train", w)] == list(range(total))


def test_equal_wishes_make_equal_specs():
    plain = Spec(keep_outcome=["success", "cut"], resize=(32, 48))
    typed = {
        "Env": " CoinRun",
        "keep-outcome": ["CUT", "success", "cut"],
        "resize": "32X48",
        "env_options": {"use-backgrounds": True},
        "policy": "Random",
        "num_episodes_train": 1e3,
    }
    assert Spec.parse(typed) == plain


@pytest.mark.parametrize(
    ("env", "module"),
    [("coinrun", None), ("gymnasium:CartPole-v1", None), ("gymnasium:ale_py:ALE/Pong", "ale_py")],
)
def test_the_module_in_an_environment_id_is_recognised(env, module):
    assert Spec(env=env).env_module == module
