"""Real Ghost 5 and 6 behind their recipe, purged by the webhook. Each short test runs on one of them."""

import json
import os
import re
import shutil
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

import pytest

from editing import Action, Page, Trial
from harness import APPS, Programs, fetch, free_port, init, run, until
from senders import RECIPES

SEED = int(os.environ.get("EDIT_SEED", "1"))
SECRET = "ghost-webhook-secret"
EVENTS = [
    "site.changed",
    "post.published.edited",
    "post.unpublished",
    "post.deleted",
    "page.published",
    "page.published.edited",
    "tag.edited",
    "tag.deleted",
]
DIGESTS = ["/llms.txt", "/llms-full.txt", "/.well-known/llms.txt", "/.well-known/llms-full.txt"]
OWNER = {"name": "Owner", "email": "owner@example.com", "password": "a long enough phrase 7"}


def variables(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Ghost takes each setting from a variable such as `server__port`."""
    flat: dict[str, str] = {}
    for name, value in settings.items():
        text = value if isinstance(value, str) else json.dumps(value)
        flat |= variables(value, f"{prefix}{name}__") if isinstance(value, dict) else {prefix + name: text}
    return flat


def markdown(post: Any) -> str:
    return f"{post['url'].removesuffix('/')}.md"


class Ghost:
    def __init__(self, programs: Programs, version: int, site_keys: str = "") -> None:
        self.version = version
        (folder,) = APPS.glob(f"ghost-{version}.*[0-9]")
        shutil.copytree(folder / "content", programs.folder / "content")
        port, origin_port = free_port(), free_port()
        self.url, self.origin = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{origin_port}"
        recipe = (RECIPES / "ghost.toml").read_text().replace("http://127.0.0.1:2368", self.origin)
        recipe = 'log.access = "off"\n' + recipe.replace("example.com", "127.0.0.1")
        recipe = recipe.replace("[[site]]\n", f"[[site]]\n{site_keys}\n")
        self.edge = programs.edge(recipe, port, {"GHOST_WEBHOOK_SECRET": SECRET})
        self.database_port = programs.mariadb("ghost")
        database = {
            "host": "127.0.0.1",
            "port": self.database_port,
            "user": "root",
            "database": "ghost",
        }
        settings = {
            "url": self.url,
            "server": {"host": "127.0.0.1", "port": origin_port},
            "database": {"client": "mysql", "connection": {**database, "password": ""}},
            "paths": {"contentPath": str(programs.folder / "content")},
            "logging": {"transports": ["stdout"]},
            "mail": {"transport": "stub"},
            "security": {"staffDeviceVerification": False, "allowWebhookInternalIPs": True},
            "times": {"cannotScheduleAPostBeforeInMinutes": 0},
            # It is to ask nothing of any other server.
            "privacy": {"useTinfoil": True},
            "updateCheck": {"url": self.origin},
            "explore": {"update_url": self.origin, "testimonials_url": self.origin},
        }
        env = {"NODE_ENV": "production", **variables(settings)}
        node = APPS / "node-22/bin/node" if version == 6 else "node"
        server = programs.start("env", "-C", folder, node, "index.js", env=env)
        server.until("it has booted", lambda: "Ghost booted" in server.output(), 120)
        self.admin = self.origin
        self.cookie, self.last_date = "", datetime(2024, 1, 1, tzinfo=UTC)
        self.api("POST authentication/setup", setup=[{**OWNER, "blogTitle": "The Daily Test"}])
        self.api("POST session", username=OWNER["email"], password=OWNER["password"])
        for number in range(20):
            # The theme links only to a post's first tag.
            tags = [f"topic-{number % 4}", *["topic-0"] * (number == 5)]
            self.write("posts", title=f"Story {number}", status="published", tags=tags)

    def add_webhooks(self, *events: str) -> None:
        integration = self.api("POST integrations", integrations=[{"name": "Selvedge"}])["integrations"][0]
        hook = {
            "target_url": f"{self.url}/.selvedge/hooks/ghost",
            "secret": SECRET,
            "integration_id": integration["id"],
        }
        for event in events:
            self.api("POST webhooks", webhooks=[{**hook, "event": event}])

    def api(self, line: str, **fields: object) -> Any:
        """Straight to Ghost at first, or the edge would purge by a header and hide a lost webhook."""
        method, route, query = [*re.split("[ ?]", line), ""][:3]
        headers = {
            "Host": self.url[7:],
            "Origin": self.url,
            "Cookie": self.cookie,
            "Content-Type": "application/json",
        }
        body = json.dumps(fields).encode() if fields else None
        reply = fetch(f"{self.admin}/ghost/api/admin/{route}/?{query}", headers, method, body)
        assert reply.status < 300, reply.body
        self.cookie = reply.headers.get("set-cookie", self.cookie).split(";")[0]
        return json.loads(reply.body) if "json" in reply.headers.get("content-type", "") else None

    def all(self, kind: str) -> list[Any]:
        only = {
            "posts": "status:published",
            "pages": "status:published",
            "tags": "slug:~'topic'",
            "users": "",
        }
        return list(self.api(f"GET {kind}?limit=all&order=created_at&filter={only[kind]}")[kind])

    def write(self, kind: str, old: Any = None, **fields: object) -> Any:
        line = f"PUT {kind}/{old['id']}" if old else f"POST {kind}"
        fields |= {"updated_at": old["updated_at"]} if old else {}
        if kind == "posts" and not old:
            # Ghost lists the posts of one second in any order.
            self.last_date += timedelta(days=1)
            fields["published_at"] = self.last_date.isoformat()
        if text := fields.pop("text", None):
            paragraph = {
                "type": "paragraph",
                "version": 1,
                "children": [{"type": "text", "text": text, "format": 0}],
            }
            fields["lexical"] = json.dumps({"root": {"type": "root", "version": 1, "children": [paragraph]}})
        return self.api(line, **{kind: [fields]})[kind][0]

    def deliveries(self) -> int:
        purges = json.loads(fetch(f"{self.edge.admin}/purges").body)["purges"]
        # Each edit ends in "Site changed", which purges every page or is found to be explained.
        last = [
            one
            for one in purges
            if "said what changed" in str(one["notes"]) or (one["selectors"] or {}).get("tags") == ["pages"]
        ]
        return max((one["number"] + 1 for one in last), default=0)

    def trial(self) -> Trial:
        def pages() -> list[Page]:
            urls = [item["url"] for kind in ("posts", "pages", "tags", "users") for item in self.all(kind)]
            paths = [
                "/",
                "/page/2/",
                "/rss/",
                "/sitemap-posts.xml",
                "/sitemap-pages.xml",
                "/sitemap-tags.xml",
                "/tag/topic-1/rss/",
            ]
            paths += ["/soon/", "/assets/built/screen.css", "/public/cards.min.css"]
            if self.version == 6:
                paths += [*DIGESTS, "/soon.md"]
                urls += [markdown(item) for kind in ("posts", "pages") for item in self.all(kind)]
            return [Page(path) for path in paths + [url.removeprefix(self.url) for url in urls]]

        # A feed has the time at which it was made.
        return Trial(self.edge, self.origin, pages, lambda body: re.sub(rb"<lastBuildDate>[^<]*", b"", body))


def edit(kind: str, **fields: object) -> Callable[[Ghost, Random], object]:
    """Sets fields of any one item. `{}` in a text stands for a random number."""

    def run(ghost: Ghost, chance: Random) -> object:
        filled = json.loads(json.dumps(fields).replace("{}", str(chance.randrange(10**8))))
        return ghost.write(kind, chance.choice(ghost.all(kind)), **filled)

    return run


def publish(kind: str, **fields: object) -> Callable[[Ghost, Random], object]:
    return lambda ghost, chance: ghost.write(
        kind, title=f"New {chance.random()}", **{"status": "published", **fields}
    )


def schedule(ghost: Ghost, chance: Random) -> None:
    due = (datetime.now(UTC) + timedelta(seconds=3)).isoformat(timespec="seconds")
    post = publish("posts", slug="soon", status="draft")(ghost, chance)
    post = ghost.write("posts", post, status="scheduled", published_at=due)
    until("it is published", lambda: post["id"] in [post["id"] for post in ghost.all("posts")])


def delete(kind: str) -> Callable[[Ghost, Random], object]:
    return lambda ghost, chance: ghost.api(f"DELETE {kind}/{chance.choice(ghost.all(kind))['id']}")


def setting(key: str, value: Callable[[Random], str]) -> Callable[[Ghost, Random], object]:
    return lambda ghost, chance: ghost.api("PUT settings", settings=[{"key": key, "value": value(chance)}])


def delivered(name: str, run: Callable[[Ghost, Random], object], site_wide: bool = False) -> Action[Ghost]:
    """Ghost sends its webhook after it has answered."""

    def run_and_wait(ghost: Ghost, chance: Random) -> None:
        before = ghost.deliveries()
        run(ghost, chance)
        until(f"the webhook for '{name}' arrives", lambda: ghost.deliveries() > before)

    return Action(name, run_and_wait, site_wide)


ACTIONS = [
    delivered("publish a post", publish("posts", tags=["topic-1"])),
    delivered("publish on a schedule", schedule),
    delivered("publish a page", publish("pages")),
    delivered("edit a text", edit("posts", text="Text {}")),
    delivered("change a title", edit("posts", title="Title {}")),
    delivered("change a slug", edit("posts", slug="slug-{}")),
    delivered("change a post's tags", edit("posts", tags=["topic-{}"])),
    delivered("keep a post for members", edit("posts", visibility="members", text="Paid {}")),
    delivered("unpublish a post", edit("posts", status="draft")),
    delivered("delete a post", delete("posts")),
    delivered("rename a tag", edit("tags", name="Topic {}")),
    delivered("delete a tag", delete("tags")),
    delivered("rename an author", edit("users", name="Owner {}")),
    delivered("rename the site", setting("title", lambda chance: f"Site {chance.random()}"), site_wide=True),
    delivered(
        "change the navigation",
        setting("navigation", lambda chance: json.dumps([{"label": str(chance.random()), "url": "/"}])),
        site_wide=True,
    ),
    Action("save a draft", publish("posts", status="draft"), changes_pages=False),
]


@pytest.mark.parametrize("version", [5, 6])
def test_no_page_is_stale_with_the_webhook_and_some_are_without(programs: Programs, version: int) -> None:
    # Only a site's own `ttl` keeps Markdown, which is otherwise revalidated at each use.
    ghost = Ghost(programs, version, 'ttl = "1h"' if version == 6 else "")
    preset, report = init(programs.folder, ghost.origin)
    assert (preset, report.count("will be cached for")) == ("ghost", 2), report
    without = ghost.trial()
    without.fill()
    assert without.step(Action("no webhook", edit("posts", title="Unheard")), ghost, Random(SEED)).stale
    ghost.add_webhooks(*EVENTS)
    ghost.edge.command("purge", "--all")
    trial = ghost.trial()
    trial.run(ACTIONS, ghost, SEED)
    assert trial.stale == {}
    assert trial.kept >= 0.7
    assert fetch(f"{ghost.url}/assets/built/screen.css").outcome == "200 HIT"


def test_a_page_that_is_rendered_while_a_post_is_withdrawn_does_not_keep_its_preview_link(
    programs: Programs,
) -> None:
    ghost = Ghost(programs, 5)
    ghost.add_webhooks(*EVENTS)
    trial = ghost.trial()
    trial.fill()
    newest = delivered(
        "unpublish", lambda ghost, _: ghost.write("posts", ghost.all("posts")[-1], status="draft")
    )
    for _ in range(9):
        assert trial.step(newest, ghost, Random(SEED), with_readers=True).stale == []


def test_site_changed_alone_is_enough_and_an_edit_through_the_edge_keeps_pages_too(
    programs: Programs,
) -> None:
    ghost = Ghost(programs, 5)
    ghost.add_webhooks(EVENTS[0])
    trial, oldest = ghost.trial(), ghost.all("posts")[0]
    trial.fill()
    action = delivered(
        "change a title",
        lambda ghost, chance: ghost.write(
            "posts", ghost.api(f"GET posts/{oldest['id']}")["posts"][0], title=str(chance.random())
        ),
    )
    chance = Random(SEED)
    alone = trial.step(action, ghost, chance)
    ghost.add_webhooks(*EVENTS[1:])
    ghost.admin = ghost.url
    through = trial.step(action, ghost, chance)
    assert (trial.stale, alone.kept, through.kept > 0.7 * through.untouched) == ({}, 2, True)


def test_a_post_that_is_withdrawn_through_the_edge_is_gone_from_markdown_and_the_digests(
    programs: Programs,
) -> None:
    ghost = Ghost(programs, 6)
    ghost.admin = ghost.url
    by_slug = {post["slug"]: post for post in ghost.all("posts")}
    post, other = by_slug["story-0"], by_slug["story-1"]
    ghost.add_webhooks(*EVENTS)
    shown_at = [post["url"], markdown(post), *(ghost.url + path for path in DIGESTS)]
    fetch(other["url"])
    delivered("publish a page", publish("pages")).run(ghost, Random(SEED))
    for url in shown_at * 2:
        assert post["title"].encode() in fetch(url).body, url
    assert {fetch(url).outcome for url in shown_at[2:]} == {"200 HIT"}
    delivered("unpublish", lambda *_: ghost.write("posts", post, status="draft")).run(ghost, Random(SEED))
    assert fetch(other["url"]).outcome == "200 HIT"
    assert [fetch(url).status for url in shown_at] == [404, 404] + [200] * len(DIGESTS)
    assert [url for url in shown_at if post["title"].encode() in fetch(url).body] == []


def test_the_admin_a_preview_and_a_members_page_are_never_stored_or_shared(programs: Programs) -> None:
    ghost = Ghost(programs, 6)
    draft = ghost.write("posts", title="Unannounced", status="draft")
    paid = ghost.write("posts", title="Paid", status="published", visibility="members", text="For members")
    member = ghost.api("POST members", members=[{"email": "member@example.com"}])["members"][0]
    # Ghost would ask another server where a member without a place is.
    locate = "UPDATE members SET geolocation = '{}'"
    run("mariadb", "--no-defaults", "-h127.0.0.1", f"-P{ghost.database_port}", "ghost", "-e", locate)
    link = ghost.api(f"GET members/{member['id']}/signin_urls")["member_signin_urls"][0]["url"]
    cookies = "; ".join(line.split(";")[0] for line in fetch(link).headers.get_all("set-cookie") or [])
    for _ in range(2):
        seen = fetch(paid["url"], {"Cookie": cookies})
        assert (seen.outcome, b"<p>For members" in seen.body) == ("200 BYPASS", True)
        assert b"<p>For members" not in fetch(paid["url"]).body
        assert fetch(draft["url"]).outcome == "200 BYPASS"
        me = f"{ghost.url}/ghost/api/admin/users/me/"
        assert [fetch(me, {"Cookie": ghost.cookie}).outcome, fetch(me).outcome] == [
            "200 BYPASS",
            "403 BYPASS",
        ]
    assert fetch(paid["url"]).outcome == "200 HIT"
