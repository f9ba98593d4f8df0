"""How a spec names its policies, and which of them plays each episode."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from dsbuild.spec.values import NotBool, normalise_keys
from dsbuild.spec.versions import OMIT_DEFAULT, Sparse
from dsbuild.system.files import local_path

Probability = Annotated[float, Field(ge=0, le=1), NotBool]

FORM = "NAME[=WEIGHT][,skill=S][,epsilon=E][,label=L]"

_SETTING = re.compile(r"(.+?)\s*,\s*(weight|skill|epsilon|label)\s*=\s*([^,]*)", re.DOTALL)
_WEIGHT = re.compile(r"(.+?)\s*=\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)", re.DOTALL)
_NAME = re.compile(
    r"""(?s: .*\.(?i:onnx) | .*\.py (:\s*[^\W\d]\w*)? )  # a file, whose name may hold anything
    | [^=,:]+ : [^\W\d]\w*  # module:factory
    | [^=,:@~\s]*  # a built-in policy""",
    re.VERBOSE,
)


class PolicySpec(Sparse):
    """One policy of a mixture. As text: `NAME[=WEIGHT][,skill=S][,epsilon=E][,label=L]`.

    A function or an object in place of the name is a live policy. Its name is then like
    `<Network.play>`, which is all that a stored spec keeps of it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = Field(
        min_length=1,
        max_length=4096,
        description="A built-in policy, `model.onnx`, `file.py:factory` or `module:factory`.",
    )
    weight: Annotated[float, Field(gt=0), NotBool] = Field(
        1.0,
        description="Its fraction of the episodes or the frames, relative to the other weights.",
    )
    skill: Annotated[Probability, OMIT_DEFAULT] = Field(
        1.0, description="How well `expert`, or your own code, plays: from 0 to 1."
    )
    epsilon: Probability | None = Field(None, description="Overrides the spec's `epsilon`.")
    label: str | None = Field(
        None, min_length=1, max_length=200, description="Its name in records and summaries."
    )
    _live: Any = PrivateAttr(None)

    @model_validator(mode="wrap")
    @classmethod
    def _parse(cls, value: Any, validate: Callable[[Any], Self]) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, str | os.PathLike):
            return validate(_parse_policy(os.fspath(value)))
        is_table = isinstance(value, Mapping)
        fields = normalise_keys(value, cls.model_fields) if is_table else {"name": value}
        if isinstance(given := fields.get("name", ""), str):
            return validate(fields)
        if isinstance(given, os.PathLike):
            return validate(fields | {"name": os.fspath(given)})
        policy = validate(fields | {"name": _live_name(given)})
        policy._live = given
        return policy

    @field_validator("name")
    @classmethod
    def _lowercase_builtin(cls, name: str) -> str:
        return name.strip().lower() if re.fullmatch(r"\s*\w+\s*", name) else name

    @model_validator(mode="after")
    def _check_skill(self) -> Self:
        if self.skill != 1 and self.name != "expert" and not self.is_code:
            raise ValueError(f"{self.name} has no skill to set; give it an epsilon, or use expert")
        return self

    def __str__(self) -> str:
        text = self.name if self.weight == 1 else f"{self.name}={self.weight}"
        skill = None if self.skill == 1 else self.skill
        settings = {"skill": skill, "epsilon": self.epsilon, "label": self.label}
        return text + "".join(f",{k}={v}" for k, v in settings.items() if v is not None)

    @property
    def kind(self) -> Literal["builtin", "onnx", "file", "module", "live"]:
        if self.name.startswith("<") and self.name.endswith(">"):
            return "live"
        if self.name.lower().endswith(".onnx"):
            return "onnx"
        if ":" not in self.name:
            return "builtin"
        return "file" if self.source.endswith(".py") else "module"

    @property
    def live(self) -> Any:
        """A live policy's function or object. None in a spec that was stored."""
        return self._live

    @property
    def is_code(self) -> bool:
        return self.kind in ("file", "module")

    @property
    def source(self) -> str:
        """The name without its `:factory`."""
        return self.name if self.name.lower().endswith(".onnx") else self.name.rsplit(":", 1)[0]

    @property
    def path(self) -> Path | None:
        return local_path(self.source) if self.kind in ("onnx", "file") else None

    def moved(self, move: Callable[[Path], Path | str]) -> Self:
        """The same policy with its file, if it has one, at `move(path)`."""
        if self.path is None:
            return self
        name = f"{move(self.path)}{self.name.removeprefix(self.source)}"
        return self.model_copy(update={"name": name})

    def without_folder(self) -> Self:
        """The same policy with only its file's name, so that a stored spec holds no local path."""
        return self.moved(lambda path: path.name)


def by_label(policies: Sequence[PolicySpec], epsilon: float) -> dict[str, PolicySpec]:
    """The policies by label, as in records. `epsilon` is filled in where a policy has none."""
    uses = Counter(map(_name_with_skill, policies))
    labelled = {}
    for policy in policies:
        noise = epsilon if policy.epsilon is None else policy.epsilon
        name = _name_with_skill(policy)
        label = policy.label or (f"{name}~{noise}" if uses[name] > 1 and noise else name)
        if label in labelled:
            raise ValueError(f"two policies are called {label}; give one of them another label")
        labelled[label] = policy.model_copy(update={"epsilon": noise})
    return labelled


def _name_with_skill(policy: PolicySpec) -> str:
    name = policy.name[1:-1] if policy.kind == "live" else policy.without_folder().name
    return name if policy.skill == 1 else f"{name}@{policy.skill}"


def with_weights(
    policies: Sequence[PolicySpec], weights: Sequence[float]
) -> tuple[PolicySpec, ...]:
    pairs = zip(policies, weights, strict=True)
    return tuple(policy.model_copy(update={"weight": weight}) for policy, weight in pairs)


def policy_schedule(policies: Mapping[str, PolicySpec]) -> Callable[[int], str]:
    """A function from an episode's index to the label of the policy that plays it.

    Any run of indices nearly follows the weights: the first policy takes evenly spaced indices, the
    second takes evenly spaced ones of those that are left, and so on.
    """
    weights = [Fraction(str(policy.weight)) for policy in policies.values()]
    fractions = [(w / sum(weights[i:])).as_integer_ratio() for i, w in enumerate(weights)]

    def policy_of(index: int) -> str:
        for label, (part, whole) in zip(policies, fractions, strict=True):
            before, after = ((2 * n * part + whole) // (2 * whole) for n in (index, index + 1))
            if after > before:
                return label
            index -= before
        raise AssertionError("the last policy takes all that is left")

    return policy_of


def _live_name(given: Any) -> str:
    """The name of a function or an object. Raises ValueError unless it could play."""
    if isinstance(given, type):
        raise ValueError(f"should be an instance of {given.__name__}, not the class")
    if not callable(given) and not (hasattr(given, "start") and hasattr(given, "act")):
        raise ValueError(
            f"should be a name, a dsbuild.Policy or a function of frames, not {given!r:.80}"
        )
    name = str(getattr(given, "__qualname__", type(given).__name__))
    return f"<{name.rpartition('<locals>.')[2].strip('<>'):.190}>"


def _parse_policy(text: str) -> dict[str, str]:
    """The fields of a `PolicySpec`. Raises ValueError if no policy could have the name."""
    name, fields = text.strip()[:8192], {}
    while setting := _SETTING.fullmatch(name):
        name, fields[setting[2]] = setting[1], setting[3]
    if weighted := _WEIGHT.fullmatch(name):
        name, fields["weight"] = weighted[1], weighted[2]
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"can't read {text!r:.200}; write it as {FORM}, and repeat --policy for a mixture"
        )
    return {"name": name, **fields}
