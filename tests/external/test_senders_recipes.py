"""Each recipe, now and as released, in front of a mock with its CMS's cookies and headers."""

import hmac
import json
import time
from pathlib import Path

import pytest

from harness import HERE, Programs, binary, fetch, run, until
from senders import HOST, RECIPES, Asked, Site, origin, serve_recipe, signed

RELEASED = HERE / "released-recipes"


@pytest.fixture(params=[RECIPES, RELEASED], ids=["now", "released"])
def folder(request: pytest.FixtureRequest) -> Path:
    return request.param


def assert_bypasses(site: Site, page: str, cookies: list[str], targets: list[str]) -> None:
    """The mocks end a page with the cookies that they were sent."""
    for cookie in cookies:
        outcome, text = site.see(page, cookie)
        assert (outcome, cookie in text) == ("200 BYPASS", True), cookie
    for target in targets:
        assert site.get(target).outcome == "200 BYPASS", target
    assert site.see(f"{page}?utm_source=mail&fbclid=1") == ("200 HIT", "old")


def cookies_of(asked: Asked) -> str:
    return asked.headers.get("cookie", "")


def test_every_recipe_has_a_test() -> None:
    names = {path.stem for path in RECIPES.iterdir()}
    assert names == {"wordpress", "ghost", "drupal", "nextjs-contentful", "strapi", "wagtail"}


def test_wordpress_with_proxy_cache_purge(programs: Programs, folder: Path) -> None:
    version = "old"
    with origin(lambda asked: ({}, version + cookies_of(asked))) as url:
        compat = '[[compat]]\ndialect = "varnish"\nlisten = "127.0.0.1:6081"\nallow = ["127.0.0.1/32"]'
        edits = {'preset = "wordpress"': f'preset = "wordpress"\n{compat}'} if folder == RECIPES else {}
        site = serve_recipe(programs, "wordpress", url, edits=edits, folder=folder)
        site.fill("/hello/", "/cartoons/")
        cookies = ["wordpress_logged_in_5c=ed", "wp-postpass_5c=x", "comment_author_5c=Al"]
        cookies += ["wp_woocommerce_session_5c=t_1", "woocommerce_items_in_cart=1", "woocommerce_cart_hash=9"]
        targets = ["/wp-admin/", "/wp-login.php", "/wp-json/wc/store/v1/cart", "/?rest_route=/wp/v2/posts"]
        targets += ["/?p=1&preview=true", "/?add-to-cart=7", "/cart/", "/checkout/", "/my-account/orders/"]
        assert_bypasses(site, "/hello/", cookies, targets)
        # Anyone who has opened the login page has this one.
        assert site.see("/hello/", "wordpress_test_cookie=WP") == ("200 HIT", "old")
        # The released recipe strips every cookie. The preset lets one that it does not know reach the origin.
        outcome, text = site.see("/hello/", "wishlist=mug")
        assert (outcome, "wishlist=mug" in text) == (
            ("200 MISS", True) if folder == RECIPES else ("200 HIT", False)
        )
        assert site.see("/hello/") == ("200 HIT", "old")

        version = "new"
        headers = {"Host": HOST, "X-Purge-Method": "default"}
        assert fetch(f"{site.compat}/hello/", headers, "PURGE").status == 200
        assert site.see("/hello/") == ("200 MISS", "new")
        assert site.see("/cartoons/") == ("200 HIT", "old")
        assert fetch(f"{site.compat}/.*", {"Host": HOST, "X-Purge-Method": "regex"}, "PURGE").status == 200
        assert site.see("/cartoons/") == ("200 MISS", "new")


def test_ghost(programs: Programs, folder: Path) -> None:
    version = "old"

    def ghost(asked: Asked) -> tuple[dict[str, str], str]:
        if asked.method == "PUT":
            return {"X-Cache-Invalidate": "/*"}, "{}"
        if asked.target == "/private/":
            return {"Cache-Control": "no-cache, private, no-store"}, version
        lifetime = 31536000 if asked.target.startswith("/assets/") else 0
        return {"Cache-Control": f"public, max-age={lifetime}"}, version + cookies_of(asked)

    with origin(ghost) as url:
        site = serve_recipe(programs, "ghost", url, {"GHOST_WEBHOOK_SECRET": "ghost-secret"}, folder=folder)
        site.fill("/", "/hello/", "/assets/screen.css")
        cookies = ["ghost-members-ssr=1f; ghost-members-ssr.sig=x", "ghost-private=1"]
        assert_bypasses(site, "/hello/", cookies, ["/ghost/", "/members/api/member/", "/p/1f/"])
        assert "200 HIT" not in [site.get("/private/").outcome for _ in range(2)]
        assert site.get("/hello/").headers["cache-control"] == "public, max-age=0"

        version, body, now = "new", b'{"event":"site.changed"}', int(time.time() * 1000)
        digest = hmac.new(b"ghost-secret", body + str(now).encode(), "sha256").hexdigest()
        headers = {"Host": HOST, "X-Ghost-Signature": f"sha256={digest}, t={now}"}
        assert fetch(f"{site.edge.url}/.selvedge/hooks/ghost", headers, "POST", body).status == 200
        assert [site.see("/"), site.see("/hello/")] == [("200 MISS", "new")] * 2
        assert site.see("/assets/screen.css") == ("200 HIT", "old")

        version = "newer"
        assert fetch(f"{site.edge.url}/ghost/api/admin/posts/1/", {"Host": HOST}, "PUT", b"{}").status == 200
        assert site.see("/hello/") == ("200 MISS", "newer")


def test_drupal(programs: Programs, folder: Path) -> None:
    version = "old"

    def drupal(asked: Asked) -> tuple[dict[str, str], str]:
        headers = {
            "Cache-Control": "max-age=86400, public",
            "Expires": "Sun, 19 Nov 1978 05:00:00 GMT",
            "Vary": "Cookie",
            "Cache-Tags": f"config:system.site node:{asked.target.split('/')[-1]} rendered",
        }
        if "SESS" in cookies_of(asked):
            headers["Cache-Control"] = "must-revalidate, no-cache, private"
        return headers, version + cookies_of(asked)

    with origin(drupal) as url:
        site = serve_recipe(programs, "drupal", url, folder=folder)
        site.fill("/node/1", "/node/10")
        assert_bypasses(site, "/node/1", ["SESS5c=ed", "SSESS5c=ed"], ["/admin/content", "/user/login"])
        public, personal = site.get("/node/1").headers, site.get("/node/1", "SESS5c=ed").headers
        assert (public["cache-control"], public["cache-tags"]) == ("max-age=60", None)
        assert "private" in personal["cache-control"]

        version = "new"
        assert fetch(site.compat, {"Cache-Tags": "node:1|node_list"}, "BAN").status == 200
        assert site.see("/node/1") == ("200 MISS", "new")
        assert site.see("/node/10") == ("200 HIT", "old")


STRAPI = {"event": "entry.publish", "model": "article", "entry": {"id": 1, "slug": "hello"}}
DIRECTUS = {"event": "articles.items.update", "keys": ["1"], "payload": {"title": "Hello"}}
RENAMED = {**STRAPI, "entry": {"id": 1, "slug": "renamed"}}


@pytest.mark.parametrize(
    ("payload", "edits"),
    [(STRAPI, {}), (RENAMED, {}), (DIRECTUS, {'provider = "strapi"': 'provider = "directus"'})],
    ids=["edited", "renamed", "directus"],
)
def test_strapi(programs: Programs, folder: Path, payload: object, edits: dict[str, str]) -> None:
    # The released recipe has templates, which are enough when they name a stored page.
    other = ("200 HIT", "old") if (folder, payload) == (RELEASED, STRAPI) else ("200 MISS", "new")
    version = "old"
    with origin(lambda asked: ({}, version + cookies_of(asked))) as url:
        site = serve_recipe(
            programs, "strapi", url, {"STRAPI_WEBHOOK_SECRET": "shared"}, edits=edits, folder=folder
        )
        site.fill("/", "/articles/hello", "/articles/other")
        assert_bypasses(site, "/articles/hello", ["session=ed", "preview=1"], [])

        version, hook = "new", f"{site.edge.url}/.selvedge/hooks/strapi"
        headers = {"Host": HOST, "Authorization": "Bearer shared"}
        assert fetch(hook, headers, "POST", json.dumps(payload).encode()).status == 200
        assert [site.see("/"), site.see("/articles/hello")] == [("200 MISS", "new")] * 2
        assert site.see("/articles/other") == other


def test_nextjs_on_contentful(programs: Programs, folder: Path) -> None:
    published = rendered = "old"

    def nextjs(asked: Asked) -> tuple[dict[str, str], str]:
        nonlocal rendered
        if asked.target == "/api/revalidate" and asked.headers["x-revalidate-secret"] == "shared":
            rendered = published
        # No `Vary`, as when middleware has replaced it.
        text = ("rsc " if asked.headers["rsc"] else "") + rendered + cookies_of(asked)
        return {"Cache-Control": "s-maxage=31536000, stale-while-revalidate=31536000"}, text

    with origin(nextjs) as url:
        env = {"CONTENTFUL_SIGNING_SECRET": "a" * 64, "REVALIDATE_SECRET": "shared"}
        site = serve_recipe(
            programs, "nextjs-contentful", url, env, edits={'["20s"]': '["3s"]'}, folder=folder
        )
        site.fill("/hello", "/_next/static/main.js")
        assert_bypasses(site, "/hello", ["__prerender_bypass=1f", "__next_preview_data=x"], ["/api/draft"])
        for target in ("/hello", "/hello?_rsc=1x"):
            seen = [site.see(target, headers={"RSC": "1"}) for _ in range(2)]
            assert seen == [("200 MISS", "rsc old"), ("200 HIT", "rsc old")]
        assert site.see("/hello") == ("200 HIT", "old")

        published, path, body = "new", "/.selvedge/hooks/contentful", '{"sys":{"id":"a1"}}'
        headers = {"Host": HOST, **signed("contentful", "a" * 64, path, body)}
        reply = fetch(site.edge.url + path, headers, "POST", body.encode())
        assert json.loads(reply.body)["status"] == "purged"
        until("the page is new", lambda: site.get("/hello").body == b"new")
        assert site.see("/hello?_rsc=1x", headers={"RSC": "1"}) == ("200 MISS", "rsc new")

        published = "late"
        until("the purge is repeated", lambda: site.get("/hello").body == b"late")
        assert site.see("/_next/static/main.js") == ("200 HIT", "old")


def test_the_released_wagtail_recipe_means_what_the_preset_does() -> None:
    change = run(
        binary("selvedge"), "check", RECIPES / "wagtail.toml", "--against", RELEASED / "wagtail.toml"
    )
    assert "keeps every stored copy" in change
