"""The binary in front of real file servers, with `guess_lifetime` and without."""

import os
import random
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Edge, Programs, fetch

DAY = 86400
LARGE = random.Random(1).randbytes(3_000_000)


@dataclass
class Site:
    edge: Edge
    origin: str
    folder: Path

    def publish(self, name: str, content: bytes, days_old: int = 10) -> str:
        """Writes a file and returns its URL. Neither server gives a lifetime, so its age decides that."""
        path = self.folder / name
        path.write_bytes(content)
        modified = time.time() - days_old * DAY
        os.utime(path, (modified, modified))
        return f"{self.edge.url}/{name}"


def nginx(programs: Programs, folder: Path) -> str:
    return f"http://127.0.0.1:{programs.nginx(f'root {folder};')}"


@pytest.fixture(params=[nginx, Programs.file_server], ids=["nginx", "python"])
def site(request: pytest.FixtureRequest, programs: Programs) -> Site:
    folder = programs.folder / "site"
    folder.mkdir()
    origin = request.param(programs, folder)
    return Site(programs.edge(f'[[site]]\norigins = ["{origin}"]\nguess_lifetime = true\n'), origin, folder)


def test_on_default_settings_a_changed_file_shows_at_once(site: Site, programs: Programs) -> None:
    site.edge = programs.edge_for(site.origin)
    url = site.publish("Release", b"one")
    assert [fetch(url).outcome, fetch(url).outcome] == ["200 MISS", "200 REVALIDATED"]
    assert fetch(site.publish("Release", b"two", days_old=5)).body == b"two"


def test_a_hit_needs_no_origin(site: Site) -> None:
    url = site.publish("large.bin", LARGE)
    first = fetch(url)
    (site.folder / "large.bin").unlink()
    second = fetch(url)
    assert (first.outcome, second.outcome) == ("200 MISS", "200 HIT")
    assert first.body == second.body == LARGE
    head = fetch(url, method="HEAD")
    assert (head.outcome, head.headers["content-length"]) == ("200 HIT", str(len(LARGE)))


def test_a_browser_that_has_the_file_gets_304(site: Site) -> None:
    url = site.publish("page.html", b"one")
    headers = fetch(url).headers
    # Python's server sends no ETag.
    conditions = {"If-Modified-Since": headers["last-modified"], "If-None-Match": headers.get("etag", "*")}
    for name, value in conditions.items():
        assert fetch(url, {name: value}).outcome == "304 HIT", name
    assert fetch(url, {"If-None-Match": '"another"'}).outcome == "200 HIT"


def test_ranges_come_from_the_stored_file(site: Site) -> None:
    url = site.publish("large.bin", LARGE)
    modified = fetch(url).headers["last-modified"]
    part = fetch(url, {"Range": "bytes=1000000-1999999", "If-Range": modified})
    assert (part.outcome, part.headers["content-range"]) == ("206 HIT", "bytes 1000000-1999999/3000000")
    assert part.body == LARGE[1_000_000:2_000_000]
    assert fetch(url, {"Range": "bytes=-10"}).body == LARGE[-10:]
    assert fetch(url, {"Range": "bytes=3000000-"}).status == 416
    assert fetch(url, {"Range": "bytes=0-9", "If-Range": '"another"'}).body == LARGE


def test_a_cold_range_is_right_and_does_not_stand_in_for_the_file(site: Site) -> None:
    url = site.publish("large.bin", LARGE)
    part = fetch(url, {"Range": "bytes=10-19"})
    # Python's server ignores Range, and then the edge may too.
    assert (part.status, part.body) in ((206, LARGE[10:20]), (200, LARGE))
    whole = fetch(url)
    assert (whole.status, whole.body) == (200, LARGE)


def test_a_changed_file_shows_after_a_purge(site: Site) -> None:
    url, other = site.publish("page.html", b"one"), site.publish("other.html", b"other")
    assert [fetch(url).outcome, fetch(other).outcome] == ["200 MISS", "200 MISS"]
    site.publish("page.html", b"two", days_old=5)
    assert fetch(url).body == b"one"
    site.edge.command("purge", "--url", "/page.html")
    replies = [fetch(url), fetch(url), fetch(other)]
    assert [(reply.outcome, reply.body) for reply in replies] == [
        ("200 MISS", b"two"),
        ("200 HIT", b"two"),
        ("200 HIT", b"other"),
    ]


def test_a_soft_purge_asks_the_origin_whether_the_file_changed(site: Site) -> None:
    url = site.publish("page.html", b"one")
    fetch(url)
    site.edge.command("purge", "--soft", "--url", "/page.html")
    unchanged = fetch(url)
    assert (unchanged.outcome, unchanged.body) == ("200 REVALIDATED", b"one")

    site.publish("page.html", b"two", days_old=5)
    site.edge.command("purge", "--soft", "--url", "/page.html")
    assert fetch(url).body == b"two"


def test_a_missing_file_shows_as_soon_as_it_exists(site: Site) -> None:
    assert fetch(f"{site.edge.url}/late.html").status == 404
    assert fetch(site.publish("late.html", b"here")).body == b"here"
