from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.policies import policy_schedule


@pytest.mark.parametrize(
    ("text", "name", "kind", "weight", "epsilon"),
    [
        ("PPO", "ppo", "builtin", 1, None),
        ("ppo=0.6,epsilon=.1", "ppo", "builtin", 0.6, 0.1),
        ("runs/lr=0.1/epoch=3.onnx=2", "runs/lr=0.1/epoch=3.onnx", "onnx", 2, None),
        ("my dir/a:b.py:make, epsilon=0", "my dir/a:b.py:make", "file", 1, 0),
        ("pkg.mod:make=1e-1", "pkg.mod:make", "module", 0.1, None),
    ],
)
def test_a_policy_is_read_from_text_and_printed_back(text, name, kind, weight, epsilon):
    policy = PolicySpec.model_validate(text)
    assert (policy.name, policy.kind, policy.weight, policy.epsilon) == (
        name,
        kind,
        weight,
        epsilon,
    )
    assert PolicySpec.model_validate(str(policy)) == policy


@pytest.mark.parametrize(
    "typed",
    [
        *("ppo:0.8", "ppo 0.8", "ppo=80%", "ppo=high", "ppo,", "ppo:", "ppo,eps=0.1"),
        *("ppo:eps=0.1", "expert@0.5~0.1", "runs/a.onnx:2", "mine.py:make,eps=0.1"),
        "ppo=0.8,random=0.2",
    ],
)
def test_a_misspelt_policy_is_shown_the_grammar(cli, tmp_path, typed):
    result = cli("build", "-o", tmp_path / "data", "--policy", typed)
    assert result.exit_code == 2 and "as NAME[=WEIGHT][,skill=S][,epsilon=E]" in result.stderr
    assert not any(tmp_path.iterdir())


def test_labels_tell_the_policies_apart():
    policies = ["ppo,epsilon=0", "ppo", "a/b.onnx", "c/b.onnx,label=old,epsilon=0.5"]
    labelled = Spec(policy=policies, epsilon=0.1).policies
    assert {label: policy.epsilon for label, policy in labelled.items()} == {
        "ppo": 0,
        "ppo~0.1": 0.1,
        "b.onnx~0.1": 0.1,
        "old": 0.5,
    }


@given(
    st.lists(st.integers(1, 99), min_size=1, max_size=5), st.integers(0, 10**8), st.integers(1, 300)
)
def test_any_run_of_episodes_has_each_share_to_within_two(weights, start, count):
    policies = {str(i): PolicySpec(name="random", weight=w / 100) for i, w in enumerate(weights)}
    played = Counter(map(policy_schedule(policies), range(start, start + count)))
    for i, weight in enumerate(weights):
        assert abs(played[str(i)] - count * weight / sum(weights)) <= 2
