from dsbuild.spec import Spec
from dsbuild.spec.values import as_flags


def test_each_kind_of_value_is_written_as_it_is_typed():
    fields = {
        "antialias": True,
        "resize": (32, 48),
        "ground_truth": "mask,state",
        "env_options": {"use_backgrounds": False},
        "policy": ["random=3", "expert"],
        "chunk_size": 8,
    }
    spec = Spec.parse(fields)
    assert as_flags({name: getattr(spec, name) for name in fields}) == [
        "--antialias=true",
        "--resize=32x48",
        "--ground-truth=mask",
        "--ground-truth=state",
        "--env-option=use_backgrounds=false",
        "--policy=random=3.0",
        "--policy=expert",
        "--chunk-size=8",
    ]
