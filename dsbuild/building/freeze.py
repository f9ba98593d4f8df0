"""Settling what a spec leaves open, and checking that it can be built here."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

from dsbuild.engines.backends import backend, capabilities_here, reports_success, with_time_limit
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import (
    FrozenSpec,
    PolicyOrigin,
    Provenance,
    check_chunk_size,
    stored_info,
)
from dsbuild.play.policies.loading import load_policy, policy_file
from dsbuild.play.policy_checks import try_environment, try_policy
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.environment import EnvInfo
from dsbuild.system.errors import UsageError
from dsbuild.system.files import sha256_of
from dsbuild.system.packages import package_advice
from dsbuild.system.version import __version__


class CheckedSpec(NamedTuple):
    """A new dataset's spec that can be built here, and what checking it has found out."""

    spec: Spec
    """With its time limit. Its totals and weights may still be in frames."""
    environment: EnvInfo
    provenance: Provenance
    default_length: bool


def check_spec(given: Mapping[str, Any]) -> CheckedSpec:
    """The spec of these fields. Whatever is wrong with it is raised now."""
    asked = Spec.parse(given)
    empty = {f"total_episodes_{s}": 0 for s, frames in asked.total_frames.items() if not frames}
    spec = with_time_limit(asked).model_copy(update=empty)
    name, engine = capabilities_here(spec).name, backend(spec)
    native = engine.describe(spec)
    stored = stored_info(native, spec)
    check_chunk_size(spec, stored)
    origins = {label: policy_origin(policy, spec) for label, policy in spec.policies.items()}
    if (is_judged := reports_success(spec)) is False and "failure" in spec.keep_outcome:
        raise UsageError(
            f"{spec.env} doesn't say whether an episode is a success, so none is a failure.\n"
            "To keep those that the game itself ends, give `--keep-outcome ended`."
        )
    flaws = try_environment(spec, native)
    # Where the environment's frames vary, so would any policy's actions.
    for label, policy in () if flaws else spec.policies.items():
        if policy.is_code or policy.kind == "live":
            fingerprint, flaw = try_policy(spec, label, native)
            origins[label] = origins[label].model_copy(update={"fingerprint": fingerprint})
            flaws += filter(None, [flaw])
        elif policy.kind == "onnx":
            load_policy(policy, spec, native)

    libraries = engine.versions(spec) | _library_versions(spec)
    provenance = Provenance(
        dsbuild=__version__,
        engine=name,
        engine_version=libraries.pop(name),
        libraries=dict(sorted(libraries.items())),
        policies=origins,
        reports_success=bool(is_judged),
        not_reproducible=tuple(flaws),
    )
    return CheckedSpec(spec, stored, provenance, default_length=not asked.max_episode_length)


def freeze(checked: CheckedSpec, sized: Spec, num_workers: int, folder: Folder) -> FrozenSpec:
    """The spec.json of a new dataset. `sized` is the checked spec, with its sizes in episodes."""
    asked, settled = checked.spec, {"engine": checked.provenance.engine, "num_workers": num_workers}
    return FrozenSpec(
        spec=Spec.parse(dict(as_stored(sized)) | settled),
        environment=checked.environment,
        provenance=checked.provenance,
        policy_paths={
            label: os.path.relpath(policy.path.parent.resolve() / policy.path.name, folder.path)
            for label, policy in asked.policies.items()
            if policy.path
        },
        total_frames=asked.total_frames,
        frame_weights=tuple(p.weight for p in asked.policy) if asked.weight_by == "frames" else (),
        default_length=checked.default_length,
    )


def as_stored(spec: Spec) -> Spec:
    """The spec with only the names of its policy files and of its live policies."""
    named = (PolicySpec(**policy.without_folder().model_dump()) for policy in spec.policy)
    return spec.model_copy(update={"policy": tuple(named)})


def policy_origin(policy: PolicySpec, spec: Spec) -> PolicyOrigin:
    file = policy_file(policy, spec)
    if file is None or policy.kind != "onnx":
        return PolicyOrigin(sha256=sha256_of(file) if file else None)
    from dsbuild.play.policies.onnx import read_metadata

    metadata = read_metadata(file)
    run = metadata.get("wandb_run_path")
    best = metadata.get("best") == "true" if run else None
    return PolicyOrigin(sha256=sha256_of(file), wandb_run_path=run, best=best)


def _library_versions(spec: Spec) -> dict[str, str]:
    versions = {name: version(name) for name in ("array_record", "numpy")}
    if any(policy.kind == "onnx" or policy.name == "ppo" for policy in spec.policy):
        versions["onnxruntime"] = version("onnxruntime")
    if spec.resize:
        versions["opencv"] = opencv_version()
    return versions


def opencv_version() -> str:
    """OpenCV's version, from its module: several packages install it, over each other."""
    try:
        import cv2
    except ImportError as error:
        reinstall = "Run `pip install --force-reinstall --no-deps opencv-python-headless`."
        raise UsageError(
            f"resize needs OpenCV, which could not be imported ({error}).\n"
            f"{package_advice(error) or reinstall}"
        ) from error
    return cv2.__version__
