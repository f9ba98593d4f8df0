"""The dataset card: a README.md for the Hugging Face Hub, and its picture.

A card ends with a hash of its own text. That tells one which may be renewed from one that someone
has edited.
"""

import contextlib
import io
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jinja2

from dsbuild.format.document import sha256_hex
from dsbuild.format.indexings import INDEXINGS
from dsbuild.format.layout import CARD, CARD_PICTURE
from dsbuild.locations.members import Member
from dsbuild.outputs.preview.drawing import Tiles, draw_sheet
from dsbuild.outputs.preview.scenes import choose_scenes
from dsbuild.reading.dataset import sources_in
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec import Spec
from dsbuild.spec.environment import EnvInfo
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.values import as_flags
from dsbuild.system.errors import DataError, printable

MAX_BYTES = 16 << 20
_STAMP = "<!-- Written by dsbuild, which leaves it alone once it is edited. {} -->\n"
_REPOSITORY = 'path = "."  # this folder, or its name on the Hub'
_SCENES = 4
_COMMAND_WIDTH = 90


def for_dataset(members: Iterable[Member], url: str, *, is_light: bool) -> dict[str, bytes]:
    """The card's files, for a dataset or for the games of a collection."""
    sources = []
    for member in members:
        splits = [Source(member, split) for split in SPLITS]
        sources.append((member.name, next(filter(len, splits), splits[0])))
    return _files("dataset.md", sources, url=url, is_light=is_light)


def for_parquet(exported: Mapping[str, Mapping[Split, Mixture]]) -> dict[str, bytes]:
    """The card's files, for the selections that were exported of each game."""
    sources: dict[tuple[str, str], Source] = {}  # one for each dataset
    for name, splits in exported.items():
        for source in sources_in(splits):
            sources.setdefault((name, source.manifest.root_sha256), source)
    named = [(name, source) for (name, _), source in sources.items()]
    return _files("parquet.md", named, exported=exported, repository=_REPOSITORY)


def is_unedited(card: bytes) -> bool:
    return _stamped(_unstamped(card)) == card


def with_repository(card: bytes, name: str) -> bytes:
    """An export's card, once its place on the Hub is known."""
    if not is_unedited(card):
        return card
    line = f"path = {json.dumps(name)}"
    return _stamped(_unstamped(card).replace(_REPOSITORY.encode(), line.encode()))


def _stamped(text: bytes) -> bytes:
    return text + _STAMP.format(sha256_hex(text)[:16]).encode()


def _unstamped(card: bytes) -> bytes:
    return b"".join(card.splitlines(keepends=True)[:-1])


def _files(
    template: str, sources: Sequence[tuple[str, Source]], **context: Any
) -> dict[str, bytes]:
    """`sources` come with their game's name, which merged datasets share."""
    members = {name: source.member for name, source in sources}
    can_rebuild = len(members) == len(sources) and all(
        source.frozen.follows_spec and not source.spec.has_live_policy for _, source in sources
    )
    picture = _picture([source for _, source in sources])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dsbuild.outputs"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "code": _code,
        "block": _block,
        "quoted": json.dumps,
        "word": shlex.quote,
        "get": dict.get,
        "values": dict.values,
        "has": EnvInfo.has,
    }
    text = environment.get_template(template).render(
        context,
        manifests={name: member.manifest for name, member in members.items()},
        datasets=[(name, source.member.manifest, source.info) for name, source in sources],
        info=sources[0][1].info,
        commands=list(_build_commands(members)) if can_rebuild else [],
        picture=picture and CARD_PICTURE,
        indexings=INDEXINGS,
    )
    return {CARD: _stamped(f"{text}\n".encode())} | ({CARD_PICTURE: picture} if picture else {})


def _picture(sources: Sequence[Source]) -> bytes | None:
    """A contact sheet of the first episodes. None for a copy without shards."""
    count = max(1, _SCENES // len(sources))
    with contextlib.suppress(DataError):
        selections = [Mixture.of([source]) for source in sources if len(source)]
        if scenes := [scene for one in selections for scene in choose_scenes(one, count)]:
            draw_sheet(scenes, Tiles(scenes[0].frame_shape)).save(file := io.BytesIO(), "PNG")
            return file.getvalue()
    return None


def _code(text: object) -> str:
    """A user's text as a code span, in which Markdown and HTML mean nothing."""
    text = printable(str(text))
    fence = _fence(text, 1)
    gap = " " if "`" in text or text != text.strip() else ""
    return f"{fence}{gap}{text or ' '}{gap}{fence}"


def _block(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text.strip()}\n{fence}\n"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _build_commands(members: Mapping[str, Member]) -> Iterator[str]:
    """The commands, with each extension, since those decide the shards."""
    for name, member in members.items():
        frozen, output = member.published_spec, f"data/{name}".rstrip("/")
        first, *extensions = *frozen.before_extensions, frozen
        yield _wrapped(f"dsbuild build -o {output}", as_flags(_changed_fields(first.spec)))
        for larger in extensions:
            sizes = larger.size.spec_fields | {"num_workers": larger.num_new_workers}
            yield _wrapped(f"dsbuild extend {output}", as_flags(sizes))
    if any(members):
        yield "dsbuild merge data"


def _wrapped(command: str, flags: Iterable[str]) -> str:
    lines = [command]
    for word in map(shlex.quote, flags):
        if len(lines[-1]) + len(word) > _COMMAND_WIDTH:
            lines.append(" ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)


def _changed_fields(spec: Spec) -> dict[str, Any]:
    return {name: value for name, value in spec if value != Spec.model_fields[name].default}
