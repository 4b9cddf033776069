"""`selvedge-next` in two builds: `classic` under `next start`, and the standalone `components`."""

import json
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from playwright.sync_api import expect

from browser import chromium
from editing import Action
from harness import PATIENCE, Programs, fetch, init, until
from nextjs import Builds, Cms, NextSite

SEED = int(os.environ.get("EDIT_SEED", "1"))


@pytest.fixture(scope="module")
def builds(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Builds]:
    with Cms().serving() as cms:
        yield Builds(tmp_path_factory.mktemp("next"), cms)


@pytest.fixture
def site(programs: Programs, builds: Builds) -> NextSite:
    return NextSite(programs, builds, "classic")


def write(site: NextSite, chance: Random, name: str = "") -> str:
    """Gives an item a new title, and returns its slug. By default it is any post without an accent."""
    name = name or f"posts/{chance.choice([slug for slug in site.cms.slugs() if slug.isascii()])}"
    site.cms.content[name] = {"title": f"Title {chance.random()}"}
    return name.rpartition("/")[2]


def tags(slug: str) -> list[str]:
    return [f"post {slug}", "posts"]


def withdraw(site: NextSite, chance: Random) -> None:
    slug = write(site, chance)
    del site.cms.content[f"posts/{slug}"]
    site.post("revalidate", tags=tags(slug))


def move(site: NextSite, chance: Random) -> None:
    old, new = write(site, chance), write(site, chance, f"posts/moved-{chance.randrange(10**6)}")
    site.cms.content[f"posts/{old}"] = {"movedTo": new}
    site.post("revalidate", tags=tags(old) + tags(new))


def withdraw_a_doc(site: NextSite, chance: Random) -> None:
    site.cms.content.pop("docs/doc-2", None)
    site.post("regenerate", path="/docs/doc-2")


def by_tag(route: str, name: str = "", **fields: object):
    return lambda site, chance: site.post(route, tags=tags(write(site, chance, name)), **fields)


def by_path(route: str, name: str, path: str, **fields: object):
    return lambda site, chance: site.post(route, path=path.format(write(site, chance, name)), **fields)


BOTH = [
    Action("revalidateTag, expiring at once", by_tag("revalidate")),
    Action("revalidateTag with the profile max", by_tag("revalidate", profile="max")),
    Action("revalidateTag with an accent and a space", by_tag("revalidate", "posts/café")),
    Action("updateTag in a Server Action", lambda site, chance: site.update_tags(*tags(write(site, chance)))),
    Action("publish at a URL that was missing", by_tag("revalidate", "posts/soon")),
    Action("withdraw a post", withdraw),
    Action("move a post", move),
    Action("revalidatePath of one page", by_path("revalidate", "", "/blog/{}")),
    Action("revalidatePath of the home page", by_path("revalidate", "", "/")),
    Action("revalidatePath of a route's pages", by_path("revalidate", "", "/blog/[slug]", type="page"), True),
    Action("revalidatePath of the layout", by_path("revalidate", "site", "/", type="layout"), True),
    Action(
        "the layout's tag",
        lambda site, chance: site.post("revalidate", tags=[write(site, chance, "site")]),
        True,
    ),
]
CLASSIC = [
    Action("revalidateTag in the edge runtime", by_tag("from-edge")),
    Action(
        "a tag of unstable_cache",
        lambda site, chance: site.post("revalidate", tags=[f"author-{write(site, chance, 'authors/ada')}"]),
    ),
    Action("res.revalidate of a prebuilt page", by_path("regenerate", "docs/doc-0", "/docs/{}")),
    Action("res.revalidate of a rewritten page", by_path("regenerate", "docs/doc-1", "/docs/{}")),
    Action("res.revalidate of a missing page", by_path("regenerate", "docs/doc-3", "/docs/{}")),
    Action("res.revalidate of a withdrawn page", withdraw_a_doc),
    Action("res.revalidate of an App Router page", by_path("regenerate", "", "/blog/{}")),
]


@pytest.mark.parametrize("name", ["classic", "components"])
def test_no_page_is_stale_and_most_stay_hits(programs: Programs, builds: Builds, name: str) -> None:
    site = NextSite(programs, builds, name)
    trial = site.trial()
    trial.run(BOTH + CLASSIC if name == "classic" else BOTH, site, SEED)
    assert trial.stale == {}
    assert trial.kept >= 0.8
    assert trial.stored >= {page for page in site.pages() if page.target.startswith("/edit")}


def test_without_the_package_pages_are_stale(programs: Programs, builds: Builds) -> None:
    site = NextSite(programs, builds, "classic", WITHOUT_SELVEDGE="1")
    trial = site.trial()
    trial.fill()
    assert trial.step(BOTH[0], site, Random(SEED)).stale


@pytest.mark.parametrize(
    ("name", "item", "path"),
    [
        ("classic", "posts/late", "/blog/late"),
        ("classic", "docs/late", "/docs/late"),
        ("components", "posts/late", "/blog/late"),
    ],
)
def test_a_render_that_began_before_the_change_is_kept_by_nobody(
    programs: Programs, builds: Builds, name: str, item: str, path: str
) -> None:
    site = NextSite(programs, builds, name)
    site.cms.content[item] = {"title": "Old"}
    has_read, may_answer = site.cms.hold(item)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(fetch, site.url + path)
        assert has_read.wait(PATIENCE)
        site.cms.content[item] = {"title": "New"}
        purges = len(site.purges())
        order = (
            {"route": "regenerate", "path": path}
            if "docs" in item
            else {"route": "revalidate", "tags": tags("late")}
        )
        revalidating = pool.submit(site.post, **order)
        until("the edge is purged", lambda: len(site.purges()) > purges)
        # This one is fetched after the purge, and Next.js lets it join the old render.
        asked = json.loads(site.edge.command("stats", "--json"))["origin_fetches"]
        late = pool.submit(fetch, f"{site.url}{path}?late")
        until(
            "both are at the origin",
            lambda: json.loads(site.edge.command("stats", "--json"))["origin_fetches"] > asked,
        )
        may_answer.set()
        for done in (early, revalidating, late):
            done.result()
    for url in [site.url + path, f"{site.url}{path}?late", site.origin + path] * 3:
        assert b"<h1>New</h1>" in fetch(url).body, url


def test_init_recognises_it(site: NextSite, programs: Programs) -> None:
    preset, report = init(programs.folder, site.origin)
    assert (preset, report.count("will be cached for")) == ("nextjs", 2), report


def test_a_draft_and_a_session_are_never_stored_or_shared(site: NextSite) -> None:
    draft = {"Cookie": fetch(f"{site.url}/api/draft").headers["set-cookie"].split(";")[0]}
    for _ in range(2):
        reply = fetch(f"{site.url}/blog/post-0", draft)
        assert (reply.outcome, b"First draft" in reply.body) == ("200 BYPASS", True)
        assert b"draft</h1>" not in fetch(f"{site.url}/blog/post-0").body
        assert b"as ada" in fetch(f"{site.url}/account", {"Cookie": "session=ada"}).body
        reply = fetch(f"{site.url}/account")
        assert (reply.outcome, b"as nobody" in reply.body) == ("200 MISS", True)


def test_a_page_that_is_renewed_by_time_gets_only_the_time_that_it_has_left(site: NextSite) -> None:
    def lifetime() -> int:
        return int(re.findall(r"s-maxage=(\d+)", fetch(f"{site.origin}/hourly").headers["cache-control"])[0])

    until("it has aged", lambda: 3000 < lifetime() < 3600)

    def stale_answer():
        reply = fetch(f"{site.origin}/ticking")
        return reply.headers["x-nextjs-cache"] == "STALE" and reply

    assert until("Next.js serves it stale", stale_answer).headers["cache-control"] == "private, no-cache"


def test_a_stranger_cannot_purge_with_the_header_of_res_revalidate(site: NextSite) -> None:
    purges = len(site.purges())
    assert fetch(f"{site.origin}/docs/doc-0", {"x-prerender-revalidate": "0" * 32}).status == 200
    assert len(site.purges()) == purges


def test_a_purge_waits_for_an_edge_that_is_away(site: NextSite) -> None:
    site.edge.process.kill()
    site.url = site.origin
    site.post("revalidate", tags=["kept"])
    site.start_edge()
    until("it arrives", lambda: any("kept" in purge["selectors"]["tags"] for purge in site.purges()))
    assert "will be sent again" in site.server.output()
    assert "site-token" not in site.server.output()


def test_a_restart_does_not_bring_back_a_page_that_was_revalidated(site: NextSite) -> None:
    site.cms.content["posts/post-0"] = {"title": "New"}
    site.post("revalidate", tags=tags("post-0"))
    site.server.kill()
    site.start()
    assert b"<h1>New</h1>" in fetch(f"{site.url}/blog/post-0").body


def test_a_new_deployment_purges_pages_and_keeps_scripts(site: NextSite) -> None:
    trial = site.trial()
    trial.fill()
    script = re.findall(r'/_next/static/[^"]+\.js', fetch(site.url).body.decode())[0]
    fetch(site.url + script)
    site.server.kill()
    purges = len(site.purges())
    site.builds.build("classic", **site.env)
    assert len(site.purges()) == purges, "a build must not purge the site that is still running"
    step = trial.step(Action("deploy", lambda site, _: site.start()), site, Random(SEED))
    assert (step.stale, step.changed > 50, fetch(site.url + script).outcome) == ([], True, "200 HIT")


def test_a_browser_navigates_by_prefetches_that_are_hits_and_fresh(site: NextSite) -> None:
    def visit(title: str) -> list[str]:
        with browser.new_page() as page:
            routed = []
            page.on("response", lambda reply: "_rsc" in reply.url and routed.append(reply))
            page.goto(site.url, wait_until="networkidle")
            page.evaluate("window.isSameDocument = true")
            page.get_by_role("link", name=title, exact=True).click()
            expect(page.get_by_role("heading")).to_have_text(title)
            assert page.evaluate("window.isSameDocument")
            return [reply.headers["x-cache"] for reply in routed]

    with chromium() as browser:
        visit("First posts/post-1")
        until("the router's requests are hits", lambda: set(visit("First posts/post-1")) == {"HIT"})
        site.cms.content["posts/post-1"] = {"title": "New"}
        site.post("revalidate", tags=tags("post-1"))
        assert set(visit("New")) == {"HIT", "MISS"}
