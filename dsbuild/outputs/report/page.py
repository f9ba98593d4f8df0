"""`dsbuild.report`: episodes described on one self-contained HTML page."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from importlib import resources
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from dsbuild.format.manifest import Hashes, Manifest
from dsbuild.format.tally import SplitSummary
from dsbuild.format.totals import Totals, count_frames
from dsbuild.outputs.figures import reach, totals_of
from dsbuild.outputs.preview.drawing import OUTCOME_COLOURS
from dsbuild.outputs.preview.overlays import overlaid
from dsbuild.outputs.preview.scenes import scenes_of_each
from dsbuild.outputs.report import charts
from dsbuild.outputs.report.clips import MAX_CLIPS, choose_clips, make_clip
from dsbuild.outputs.showing import (
    Selections,
    by_dataset,
    first_with_frames,
    has_frames,
    output_file,
)
from dsbuild.reading.dataset import Location, Splits, selections_of, sources_in
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import EnvInfo
from dsbuild.spec.episode import Split, by_outcome, success_rate
from dsbuild.system.errors import UsageError
from dsbuild.system.files import publish_bytes

_WINDOW_LENGTHS = (4, 8, 16, 32, 64, 128)
_LONGEST_TEXT, _LONGEST_LIST = 300, 32


def report(
    path: Splits,
    output: Location | None = None,
    *,
    overlay: str | Iterable[str] = (),
    allow_import: Iterable[str] = (),
) -> Path:
    """Describe episodes in one HTML page, and return its path, by default `NAME-report.html`.

    `path` is whatever `export` takes, such as a dataset or a selection. `overlay` and
    `allow_import` are as for `preview`. The page stays under 10 MB: clips have a budget, and every
    list and text has a limit.
    """
    splits = selections_of(path)
    sources = sources_in(splits)
    first, *others = {source.member.location.storage.local_path() for source in sources}
    name = "mixture" if others else first.resolve().name
    target = page_file(f"./{name}-report.html" if output is None else output, sources)
    datasets = by_dataset(splits)
    context = {"name": name, **_about_all(datasets)}
    if len(datasets) > 1:
        page = fill("several.html", context | _clip_of_each(datasets, overlay, allow_import))
    else:
        [splits_of_one] = datasets.values()
        page = fill("page.html", context | _about_one(splits_of_one, overlay, allow_import))
    return write_page(page, target)


def page_file(given: Location, sources: Iterable[Source] = ()) -> Path:
    """The path, if a page can be written there."""
    target = output_file(given, sources)
    if target.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{target} should end in .html")
    return target


def write_page(page: str, target: Path) -> Path:
    publish_bytes(page.encode(errors="replace"), target, overwrite=True)
    return target


def fill(template: str, context: Mapping[str, Any]) -> str:
    """A page from a template that extends `base.html`."""
    script = _asset("player.js")
    base = {
        "colours": OUTCOME_COLOURS,
        "style": _asset("page.css"),
        "script": script,
        "script_sha256": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "by_outcome": by_outcome,
        "success_rate": success_rate,
        "length_chart": charts.lengths,
    }
    environment.filters |= {"commas": "{:,}".format, "percent": _percent, "short": _shorten}
    return environment.get_template(template).render(**base, **context)


class _Summary(NamedTuple):
    """One dataset, as the templates see it."""

    manifest: Manifest
    info: EnvInfo
    totals: Totals
    """Of the selected episodes."""
    summaries: dict[Split, SplitSummary]
    """Of the whole splits that those were selected from."""

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for split in self.summaries.values() for file in split.files)


def _about_all(datasets: Mapping[str, Selections]) -> dict[str, Any]:
    described, is_partial = {}, False
    for name, splits in datasets.items():
        sources = sources_in(splits)
        summaries = {split: selection.sources[0].summary for split, selection in splits.items()}
        totals = totals_of(splits)
        described[name] = _Summary(sources[0].manifest, sources[0].info, totals, summaries)
        is_partial |= len(totals) < sum(source.summary.num_episodes for source in sources)
    frames = count_frames(dataset.totals for dataset in described.values())
    return {"datasets": described, "is_partial": is_partial, "frames": frames}


def _about_one(
    splits: Selections, overlay: str | Iterable[str], allow_import: Iterable[str]
) -> dict[str, Any]:
    manifest = sources_in(splits)[0].manifest
    shown, layers = overlaid(splits, overlay, allow_import)
    return {
        "actions": charts.actions(splits),
        "reach": [reach(splits, length) for length in _WINDOW_LENGTHS],
        "provenance": _provenance(manifest),
        "settings": _settings(manifest),
        "clips": choose_clips(shown, layers),
        "legends": layers.legends,
    }


def _clip_of_each(
    datasets: Mapping[str, Selections], overlay: str | Iterable[str], allow_import: Iterable[str]
) -> dict[str, Any]:
    firsts = {name: first_with_frames(splits) for name, splits in datasets.items()}
    visible = {name: selection for name, selection in firsts.items() if has_frames(selection).any()}
    shown, layers = overlaid(dict(islice(visible.items(), MAX_CLIPS)), overlay, allow_import)
    scenes = scenes_of_each(shown, 1)
    return {"clips": [make_clip(scene, layers) for scene in scenes], "legends": layers.legends}


def _provenance(manifest: Manifest) -> list[tuple[str, str]]:
    origin = manifest.provenance
    rows = [("dsbuild", origin.dsbuild), ("engine", f"{origin.engine} {origin.engine_version}")]
    sources = islice(origin.sources, _LONGEST_LIST)
    rows += [("episodes listed from", source.content_sha256) for source in sources]
    rows += [("not reproducible", why) for why in origin.not_reproducible[:_LONGEST_LIST]]
    rows += islice(origin.libraries.items(), _LONGEST_LIST)
    for label, policy in islice(origin.policies.items(), len(manifest.spec.policy)):
        if policy.sha256:
            rows.append((f"SHA-256 of {label}", policy.sha256))
        if policy.wandb_run_path:
            rows.append((f"W&B run of {label}", policy.wandb_run_path))
    if manifest.spec.capabilities.can("play"):
        rows.append(("terminal_frame", manifest.terminal_frame))
    return [*rows, *Hashes.of(manifest)]


def _settings(manifest: Manifest) -> list[tuple[str, str]]:
    """The fields of the spec that have a value. A default means nothing where no engine played."""
    spec = manifest.spec
    fields = spec.model_dump(mode="json", exclude_defaults=not spec.capabilities.can("play"))
    fields["policy"] = " + ".join(map(str, spec.policy))
    return [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in fields.items()
        if value not in (None, [], {})
    ]


def _asset(name: str) -> str:
    return resources.files("dsbuild.outputs").joinpath("templates", name).read_text("utf-8")


def _percent(part: float, whole: float) -> str:
    """A percentage. It is never rounded to all or to none, since a reader would rely on those."""
    if not whole:
        return "\N{EN DASH}"
    if part in (0, whole):
        return f"{part / whole:.0%}"
    return f"{min(max(part / whole, 0.001), 0.999):.1%}"


def _shorten(value: object) -> str:
    text = str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}\N{HORIZONTAL ELLIPSIS}"
