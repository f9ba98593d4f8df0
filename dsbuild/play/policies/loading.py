"""Making a policy: a built-in one, an ONNX network, one from the user's code, or a live one."""

import functools
import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from dsbuild.engines.backends import capabilities_here
from dsbuild.play.policies import scripted
from dsbuild.play.policies.interface import FunctionPolicy, Policy, PolicyContext, PolicyFactory
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.environment import EnvInfo, Frames
from dsbuild.spec.policies import FORM
from dsbuild.system.arguments import whole_number
from dsbuild.system.arrays import as_numpy
from dsbuild.system.errors import UsageError, suggest
from dsbuild.system.user_code import add_import_path, describe_exception

PPO_WEIGHTS = Path(__file__).with_name("coinrun_ppo.onnx")


@dataclass(frozen=True)
class Builtin:
    summary: str
    factory: PolicyFactory
    env: str | None = None
    """The only environment that it can play."""
    plans: bool = False
    """Whether it saves and restores the game's state."""
    weights: Path | None = None


def _load_onnx(path: Path, context: PolicyContext) -> Policy[Any]:
    from dsbuild.play.policies.onnx import OnnxPolicy

    return OnnxPolicy(path, context)


def _factory_in(module: str) -> PolicyFactory:
    """The `load` of a module here, which is imported only when it is used."""
    return lambda context: importlib.import_module(f"{__package__}.{module}").load(context)


BUILTINS = {
    "random": Builtin(
        "a uniformly random action at every step",
        lambda context: scripted.Scripted(scripted.uniform, context.info),
    ),
    "sticky": Builtin(
        "a random walk that holds each action for 8 steps on average",
        lambda context: scripted.Scripted(scripted.sticky, context.info),
    ),
    "runner": Builtin(
        "runs right, and jumps on a third of the steps",
        lambda context: scripted.Scripted(scripted.runner, context.info),
        env="coinrun",
    ),
    "ppo": Builtin(
        "a small trained network that plays from pixels",
        lambda context: _load_onnx(PPO_WEIGHTS, context),
        env="coinrun",
        weights=PPO_WEIGHTS,
    ),
    "expert": Builtin(
        "plans ahead in the engine; add ,skill=0.5 for a weaker player",
        _factory_in("expert"),
        plans=True,
    ),
    "explorer": Builtin(
        "roams a level with competence, then finishes it", _factory_in("explorer"), plans=True
    ),
}


def load_policy(policy: PolicySpec, spec: Spec, info: EnvInfo) -> Policy[Any]:
    context = PolicyContext(
        env=spec.env,
        distribution_mode=spec.distribution_mode,
        env_options=spec.env_options,
        info=info,
        n_envs=spec.n_envs,
        max_episode_length=spec.length_limit,
        skill=policy.skill,
    )
    if policy.kind == "builtin":
        return _find_builtin(policy, spec).factory(context)
    if policy.kind == "live":
        return _as_policy(_live_object(policy), spec.n_envs)
    if policy.path and policy.kind == "onnx":
        return _load_onnx(policy.path, context)
    return _load_code(policy, context)


def _live_object(policy: PolicySpec) -> Any:
    if policy.live is None:
        raise UsageError(
            f"policy {policy.name} was a function or an object in a Python process. It plays only "
            "in such a process, and neither from the command line nor on a cluster.\n"
            "Pass it as `policy` to `dsbuild.build` or `dsbuild.extend`. For a cluster, build anew "
            "with MODEL.onnx or FILE.py:FACTORY."
        )
    return policy.live


def _as_policy(given: Any, n_envs: int) -> Policy[Any]:
    """A policy that plays as `given` does, whose actions may be a tensor on any device."""
    if hasattr(given, "start") and hasattr(given, "act"):
        claimed: Any = getattr(given, "batch_size", None)
        size = whole_number("a policy's batch_size", claimed, 1)
        return FunctionPolicy(size, given.start, lambda *both: as_numpy(given.act(*both)))

    def choose(frames: Frames, _: Sequence[None]) -> Any:
        frames.setflags(write=True)  # PyTorch warns otherwise, and nothing else uses this copy.
        return as_numpy(given(frames))

    return FunctionPolicy(n_envs, lambda _: None, choose)


def needs_frames(policy: PolicySpec) -> bool:
    """Whether a policy may look at the frames. Of the built-in policies, only networks do."""
    return policy.kind != "builtin" or BUILTINS[policy.name].weights is not None


def policy_file(policy: PolicySpec, spec: Spec) -> Path | None:
    """The file whose hash identifies the policy, if it has one. Raises if it can't be used."""
    if policy.kind == "builtin":
        return _find_builtin(policy, spec).weights
    if policy.kind == "live":
        _live_object(policy)
        return None
    if policy.path is None:
        file = getattr(_import_module(policy), "__file__", None)
        return Path(file) if file else None
    if not policy.path.is_file():
        raise UsageError(f"the policy file {policy.path} does not exist")
    return policy.path


def _find_builtin(policy: PolicySpec, spec: Spec) -> Builtin:
    name = policy.name
    if name.endswith(".py"):
        raise UsageError(f"say which function of {name} makes the policy: {name}:FACTORY")
    if name not in BUILTINS:
        choices = [*BUILTINS, "MODEL.onnx", "FILE.py:FACTORY", "MODULE:FACTORY"]
        raise UsageError(f"unknown policy {name!r}; {suggest(name, choices)}")
    builtin = BUILTINS[name]
    if builtin.env not in (None, spec.env):
        raise UsageError(f"policy {name} plays only {builtin.env}, not {spec.env}")
    if builtin.plans:
        capabilities_here(spec).require("save", f"policy {name}")
    return builtin


def _load_code(policy: PolicySpec, context: PolicyContext) -> Policy[Any]:
    """A policy from the user's code. Never call it for a name that only a stored spec gives."""
    module, name = _import_module(policy), policy.name.rpartition(":")[2]
    if not callable(factory := getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise UsageError(f"{policy.source} has no factory {name!r}; {suggest(name, public)}")
    try:
        made: Policy[Any] = factory(context)
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"policy {policy.name} could not be made: {describe_exception(error)}"
        ) from error
    if missing := [key for key in ("batch_size", "start", "act") if not hasattr(made, key)]:
        raise UsageError(f"{policy.name} returned an object without {', '.join(missing)}")
    if not isinstance(made.batch_size, int) or not 1 <= made.batch_size <= context.n_envs:
        raise UsageError(
            f"policy {policy.name} has batch_size {made.batch_size!r}; "
            f"it should be between 1 and n_envs ({context.n_envs})"
        )
    return made


def _import_module(policy: PolicySpec) -> ModuleType:
    try:
        if policy.path:
            return _import_file(policy.path.resolve(), policy.path.read_bytes())
        add_import_path(Path.cwd())  # as `python -m dsbuild` does by itself
        return importlib.import_module(policy.source)
    except (Exception, SystemExit) as error:
        problem = f"policy {policy.name} could not be loaded: {describe_exception(error)}"
        hint = f"\nFor the built-in one, write it as {FORM}" if policy.source in BUILTINS else ""
        raise UsageError(problem + hint) from error


@functools.cache
def _import_file(path: Path, source: bytes) -> ModuleType:
    add_import_path(path.parent)  # so that it can import its neighbours
    module = ModuleType(f"dsbuild_policy_{_import_file.cache_info().misses}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses and pickle look for it there.
    exec(compile(source, path, "exec"), vars(module))
    return module
