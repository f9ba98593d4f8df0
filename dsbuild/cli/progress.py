"""The progress bar of the commands that play episodes."""

from dsbuild.system.bar import Bar
from dsbuild.system.progress import Progress


class EpisodeBar(Bar):
    """Adds up the reports of many workers. It is an `OnProgress`."""

    def __init__(self, label: str, total: int) -> None:
        super().__init__(label, total, "episodes")
        self._latest: dict[tuple[str, int], Progress] = {}
        self._successes = self._new_frames = 0

    def __call__(self, now: Progress) -> None:
        before = self._latest.get((now.env, now.worker_id))
        self._latest[now.env, now.worker_id] = now
        self._successes += now.successes - (before.successes if before else 0)
        if before is None:  # A worker's first report is what its earlier runs did.
            self.skip(now.episodes)
            return
        self._new_frames += now.frames - before.frames
        added = now.episodes - before.episodes
        note = f"{self._new_frames / self.seconds:,.0f} frames/s"
        if self._successes:  # Until there is one, the environment may not report them at all.
            note += f", {self._successes / max(self._done + added, 1):.0%} success"
        self.advance(added, note)
