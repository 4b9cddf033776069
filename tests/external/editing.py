"""After each edit in an application, every page through the edge must equal the origin's."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlsplit

from harness import Edge, Reply, fetch

App = TypeVar("App")


class Page(NamedTuple):
    target: str
    headers: tuple[tuple[str, str], ...] = ()


def is_stored(reply: Reply) -> bool:
    return reply.headers["x-cache"] == "HIT" or "; stored" in reply.headers["cache-status"]


@dataclass
class Action(Generic[App]):
    """One kind of edit. It picks what to edit, so the actions work in any order."""

    name: str
    run: Callable[[App, random.Random], object]
    site_wide: bool = False
    """It could change any page, so keeping hits is not expected."""
    changes_pages: bool = True


@dataclass
class Step:
    name: str
    site_wide: bool
    with_readers: bool
    changed: int
    stale: list[Page]
    untouched: int
    lost: list[Page]
    """Those of the untouched pages that are no longer hits."""

    @property
    def kept(self) -> int:
        return self.untouched - len(self.lost)


@dataclass
class Trial:
    edge: Edge
    origin: str
    pages: Callable[[], Sequence[Page]]
    """All that the application has now. Those that it had earlier are checked too."""
    settled: Callable[[bytes], bytes] = bytes
    """A body without what changes by itself."""
    finish: Callable[[], object] | None = None
    """Waits for pages that the application renders in the background, after it has answered with a shell."""
    clients: int = 3
    """How many pages are fetched at once."""
    steps: list[Step] = field(default_factory=list)
    seen: dict[Page, tuple[int, str | None, bytes] | None] = field(default_factory=dict)
    stored: set[Page] = field(default_factory=set)

    def fill(self) -> None:
        """Twice, since an application may write something when it first renders a page."""
        for _ in range(2):
            self._compare()

    def step(self, action: Action[App], app: App, chance: random.Random, with_readers: bool = False) -> Step:
        before, stored = dict(self.seen), self.stored
        with self._readers() if with_readers else contextlib.nullcontext():
            action.run(app, chance)
        replies = self._compare()
        stale = [page for page, reply in replies.items() if self._essence(reply) != self.seen[page]]
        # An error is kept for only a minute, so whether it is still a hit depends on the test's speed.
        untouched = [
            page for page in stored if before[page] == self.seen[page] and replies[page].status == 200
        ]
        lost = [page for page in untouched if replies[page].headers["x-cache"] != "HIT"]
        changed = sum(before[page] != self.seen[page] for page in before)
        self.steps.append(
            Step(action.name, action.site_wide, with_readers, changed, stale, len(untouched), lost)
        )
        return self.steps[-1]

    def run(self, actions: Sequence[Action[App]], app: App, seed: int, with_readers: bool = True) -> None:
        """Every action in a seeded order, and then every fourth again while readers keep fetching."""
        chance = random.Random(seed)
        shuffled = chance.sample(actions, len(actions))
        self.fill()
        try:
            for action in shuffled:
                step = self.step(action, app, chance)
                assert step.changed or not action.changes_pages, f"{action.name} changed no page"
            for action in shuffled[::4] if with_readers else []:
                self.step(action, app, chance, with_readers=True)
        finally:
            print(self.report())

    @property
    def stale(self) -> dict[str, list[Page]]:
        return {step.name: step.stale for step in self.steps if step.stale}

    @property
    def counted(self) -> list[Step]:
        """Readers store again what was purged, which would look like a hit that was kept."""
        return [step for step in self.steps if not step.site_wide and not step.with_readers]

    @property
    def kept(self) -> float:
        return sum(step.kept for step in self.counted) / max(1, sum(step.untouched for step in self.counted))

    def report(self) -> str:
        lines = [f"\n{'Action':<52} Changed Stale  Untouched pages still hits"]
        for step in self.steps:
            name = step.name + " (site-wide)" * step.site_wide + " (readers)" * step.with_readers
            lines.append(
                f"{name:<52} {step.changed:>7} {len(step.stale):>5}  {step.kept} of {step.untouched}"
            )
            lines += [f"    {page}" for page in step.stale[:3]]
        stale, changed = sum(len(step.stale) for step in self.steps), sum(step.changed for step in self.steps)
        untouched = sum(step.untouched for step in self.counted)
        lines.append(
            f"{len(self.steps)} actions on {len(self.seen)} pages: {stale} stale of {changed} changed; "
            f"{self.kept:.1%} of {untouched} untouched pages still hits"
        )
        return "\n".join(lines)

    def get(self, server: str, page: Page) -> Reply:
        headers: Mapping[str, str] = {"Host": urlsplit(self.edge.url).netloc, **dict(page.headers)}
        return fetch(server + page.target, headers)

    def _compare(self) -> dict[Page, Reply]:
        """The edge is asked first, since that is what a visitor would get at once."""
        pages = list(dict.fromkeys([*self.seen, *self.pages()]))
        with ThreadPoolExecutor(self.clients) as pool:
            replies = dict(
                zip(pages, pool.map(lambda page: self.get(self.edge.url, page), pages), strict=True)
            )
            if self.finish:
                self.finish()
                replies |= {
                    page: self.get(self.edge.url, page) for page in pages if not is_stored(replies[page])
                }
            truths = pool.map(lambda page: self._essence(self.get(self.origin, page)), pages)
            self.seen = dict(zip(pages, truths, strict=True))
        assert [page for page, reply in replies.items() if reply.status >= 500] == []
        self.stored = {page for page, reply in replies.items() if is_stored(reply)}
        return replies

    def _essence(self, reply: Reply) -> tuple[int, str | None, bytes]:
        return reply.status, reply.headers["location"], self.settled(reply.body)

    @contextlib.contextmanager
    def _readers(self) -> Iterator[None]:
        """The cache is emptied first, so that their fetches are in flight throughout the edit."""
        pages, done = list(self.seen), threading.Event()
        self.edge.command("purge", "--all")

        def read(seed: int) -> None:
            chance = random.Random(seed)
            for _ in range(5000):
                self.get(self.edge.url, chance.choice(pages))
                if done.is_set():
                    return

        with ThreadPoolExecutor(3) as pool:
            readers = [pool.submit(read, seed) for seed in range(3)]
            try:
                yield
            finally:
                done.set()
            for reader in readers:
                reader.result()
