"""Applications whose headers do not say what is personal. Each visitor gets what the origin would give."""

import base64
import contextlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import HERE, Edge, Programs, Reply, fetch, free_port, run, until
from nextjs import QUIET
from visitors import HOST, Visitor, Walk, views

SEED = int(os.environ.get("WALK_SEED", "1"))
SOURCES = HERE / "apps" / "careless"
LONG_AGO = 1_577_836_800


@pytest.fixture(scope="module")
def folders(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mapping[str, Programs]]:
    """Each application runs once for all tests, in a folder of its own."""
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(contextlib.closing(Programs(tmp_path_factory.mktemp(name))))
            for name in ("express", "django", "fastapi", "nextjs")
        }


def write_old_files(folder: Path, files: Mapping[str, str]) -> None:
    """Their age invites a cache to guess a lifetime."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (LONG_AGO, LONG_AGO))


@pytest.fixture(scope="module")
def express(folders: Mapping[str, Programs]) -> str:
    """nginx stamps a lifetime on all that Express leaves without one, redirects included."""
    programs, port = folders["express"], free_port()
    files = {"assets/site.css": "p {}", "members/report.pdf": "Members' report"}
    write_old_files(programs.folder, {**files, "members/photo.png": "Members' photo"})
    programs.start("node", SOURCES / "express.js", str(port), programs.folder).listens(port)
    passed = f"proxy_pass http://127.0.0.1:{port};"
    server = f"location / {{ {passed} expires 10m; }} location ~ \\.(css|pdf)$ {{ {passed} }}"
    return f"http://127.0.0.1:{programs.nginx(server)}"


@pytest.fixture(scope="module")
def django(folders: Mapping[str, Programs]) -> str:
    port = free_port()
    options = (
        "--bind",
        f"127.0.0.1:{port}",
        "--threads",
        "4",
        "--pythonpath",
        SOURCES,
        "--no-control-socket",
    )
    folders["django"].start(sys.executable, "-m", "gunicorn", *options, "django_site").listens(port)
    return f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def fastapi(folders: Mapping[str, Programs]) -> str:
    programs, port = folders["fastapi"], free_port()
    write_old_files(programs.folder, {f"{user}.pdf": f"Invoice of {user}" for user in ("alice", "bob")})
    command = (sys.executable, "-m", "uvicorn", "--port", str(port), "--app-dir", SOURCES, "fastapi_site:app")
    programs.start(*command, env={"FILES": str(programs.folder)}).listens(port)
    return f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def nextjs(folders: Mapping[str, Programs]) -> str:
    """The Next.js of the other tests, without our package."""
    programs, port = folders["nextjs"], free_port()
    site = shutil.copytree(SOURCES / "next", programs.folder / "site")
    for name in ("package.json", "package-lock.json", ".npmrc"):
        shutil.copy(HERE / "apps" / "next" / name, site)
    run("npm", "ci", "--prefer-offline", "--prefix", site, timeout=600)
    command = ("node", site / "node_modules" / ".bin" / "next")
    run(*command, "build", site, env=QUIET, timeout=600)
    programs.start(*command, "start", "-H", "127.0.0.1", "-p", str(port), site, env=QUIET).listens(port)
    return f"http://127.0.0.1:{port}"


def presets(*names: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("preset", [None, *names], ids=["no settings", *names])


def serve(programs: Programs, origin: str, preset: str | None) -> Edge:
    return programs.edge(f'[[site]]\norigins = "{origin}"\n' + (f'preset = "{preset}"\n' if preset else ""))


def compare(programs: Programs, origin: str, preset: str | None, walk: Walk, shows: list[str]) -> Edge:
    """Takes four walks at the origin and through new edges, and returns the last of those.

    Each walk at the origin must show every text of `shows`, so that it cannot pass by failing in both places.
    """
    for number in range(4):
        edge, seed, users_first = serve(programs, origin, preset), SEED * 4 + number, number % 2 == 0
        right = walk.take(origin, seed, users_first)
        assert [text for text in shows if not any(text in seen.text for seen in right)] == []
        assert [seen for seen in right if seen.status in (403, 404) or seen.status >= 500] == []
        got = walk.take(edge.url, seed, users_first)
        wrong = [(ours, theirs) for ours, theirs in zip(got, right, strict=True) if ours != theirs]
        requests = sorted({ours.request for ours, _ in wrong})
        assert not wrong, f"{len(wrong)} of {len(right)} answers differ: {requests}"
    return edge


def assert_hits(visitor: Visitor, *targets: str) -> None:
    for target in targets:
        visitor.await_hit(target)


def newcomer(edge: Edge) -> Visitor:
    """Has an analytics cookie, and one that a script of the page has set."""
    return Visitor("carol", edge.url, {"_ga": "GA1.1.3.1700000000", "sidebar": "open"})


def seconds_left(reply: Reply) -> int:
    return int(re.findall(r"\bttl=(-?\d+)", reply.headers["cache-status"])[0])


def with_key(visitor: Visitor) -> None:
    """Alice sends hers in a header of its own, and Bob sends his as a bearer token."""
    keys = {"alice": ("X-Api-Key", "key-of-alice"), "bob": ("Authorization", "Bearer key-of-bob")}
    visitor.headers.update([keys[visitor.name]])


def without_key(visitor: Visitor) -> None:
    for name in ("X-Api-Key", "Authorization"):
        visitor.headers.pop(name, None)


@presets("strapi")
def test_express_with_sessions_behind_nginx_expires(
    programs: Programs, express: str, preset: str | None
) -> None:
    def log_in(visitor: Visitor) -> None:
        visitor.get("/account")
        visitor.post("/login", user=visitor.name)
        visitor.get("/account")

    def submit_two_forms(visitor: Visitor) -> None:
        for fields in [visitor.open_form("/contact"), visitor.open_form("/survey")]:
            visitor.post("/send", **fields)

    def shop(visitor: Visitor) -> None:
        visitor.post("/add", item=f"mug of {visitor.name}")
        visitor.get("/cart")

    pages = views("/", "/about", "/account", "/login", "/cart")
    files = views("/assets/site.css", "/members/report.pdf", "/members/photo.png")
    walk = Walk([*pages, *files, submit_two_forms, shop], log_in, lambda visitor: visitor.post("/logout"))
    shows = ["Account of alice", "Account of bob", "Members' report", "Members' photo", "Thanks, stranger"]
    edge = compare(programs, express, preset, walk, [*shows, "Cart: mug of bob", "Redirecting to /login"])

    visitor = newcomer(edge)
    assert_hits(visitor, "/", "/about", "/assets/site.css")
    log_in(visitor)
    assert_hits(visitor, "/assets/site.css")


def test_one_sessions_long_poll_does_not_hold_up_anothers(programs: Programs, express: str) -> None:
    edge = serve(programs, express, None)
    alice, bob = Visitor("alice", edge.url), Visitor("bob", edge.url)
    with ThreadPoolExecutor() as pool:
        polls = {}
        try:
            for user in (alice, bob):
                user.post("/login", user=user.name)
                polls[user.name] = pool.submit(user.get, "/poll")
                until("it is polling", lambda: json.loads(fetch(f"{express}/polling").body) == [*polls], 10)
        finally:
            for name in reversed(polls):
                Visitor("newsroom", express).post("/tell", user=name)
        assert [poll.result().body for poll in polls.values()] == [b"News for alice", b"News for bob"]


@presets("wagtail")
def test_django_with_sessions_forms_a_key_and_htmx(
    programs: Programs, django: str, preset: str | None
) -> None:
    def log_in(visitor: Visitor) -> None:
        visitor.post("/login/", user=visitor.name, **visitor.open_form("/login/"))
        visitor.get("/account/")

    def log_out(visitor: Visitor) -> None:
        visitor.post("/logout/", **visitor.open_form("/contact/"))

    def submit_two_forms(visitor: Visitor) -> None:
        for fields in [visitor.open_form("/contact/"), visitor.open_form("/survey/")]:
            visitor.post("/send/", **fields)

    def choose_a_currency(visitor: Visitor) -> None:
        currency = {"alice": "euros", "bob": "pounds"}.get(visitor.name, "yen")
        visitor.post("/currency/", currency=currency, **visitor.open_form("/contact/"))
        visitor.get("/prices/")

    def download_by_script(visitor: Visitor) -> None:
        script = Visitor(visitor.name, visitor.server, seen=visitor.seen)
        script.get("/invoice.pdf", {"X-Api-Key": f"key-of-{visitor.name}"})

    def load_rows(visitor: Visitor) -> None:
        for target in ("/books/", "/books/new/"):
            visitor.get(target, {"HX-Request": "true"})

    pages = views("/", "/about/", "/terms/", "/account/", "/prices/", "/books/", "/books/new/")
    steps = [*pages, *views("/site.css", "/invoice.pdf")]
    steps += [submit_two_forms, choose_a_currency, download_by_script, load_rows]
    shows = ["Account of alice", "Thanks, bob", "Invoice of alice", "No key", "in euros", "in dollars"]
    edge = compare(programs, django, preset, Walk(steps, log_in, log_out), shows)

    visitor = newcomer(edge)
    assert_hits(visitor, "/about/", "/site.css", "/books/new/")
    if preset:
        assert_hits(Visitor("dave", edge.url, {"_ga": "GA1.1.4.1700000000"}), "/terms/", "/books/")
    visitor.open_form("/contact/")
    assert_hits(visitor, "/site.css")


@presets("wagtail")
def test_a_visitors_script_name_does_not_choose_the_page_of_others(
    programs: Programs, django: str, preset: str | None
) -> None:
    moved = {"SCRIPT_NAME": "/about"}
    assert Visitor("stranger", django).get("/about/", moved).body == b"Hello, stranger"
    visitor = Visitor("stranger", serve(programs, django, preset).url)
    assert visitor.get("/about/", moved).body == b"About the site"
    reply = visitor.get("/about/")
    assert (reply.outcome, reply.body) == ("200 HIT", b"About the site")


def test_a_visitors_script_name_does_not_pass_a_guard(programs: Programs, django: str) -> None:
    moved = {"SCRIPT_NAME": "/x"}
    assert Visitor("stranger", django).get("/x/staff/", moved).body == b"For the office"
    guard = '[[site.rule]]\npath = "/staff/*"\nallow = ["127.0.0.2/32"]\n'
    visitor = Visitor("stranger", programs.edge(f'[[site]]\norigins = "{django}"\n{guard}').url)
    assert [visitor.get("/staff/").status, visitor.get("/x/staff/", moved).status] == [403, 404]


@presets("wagtail")
def test_django_learns_of_https_from_a_local_proxy(
    programs: Programs, django: str, preset: str | None
) -> None:
    edge = serve(programs, django, preset)
    said = "proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto https;"
    port = programs.nginx(f"location / {{ proxy_pass {edge.url}; proxy_http_version 1.1; {said} }}")
    assert Visitor("stranger", edge.url).get("/secure/").status == 301
    visitor = Visitor("stranger", f"http://127.0.0.1:{port}")
    assert visitor.get("/secure/").status == 200
    fields = visitor.open_form("/secure/")
    visitor.headers["Origin"] = f"https://{HOST}"
    assert visitor.post("/send/", **fields).body == b"Thanks, stranger"


@presets("strapi")
def test_fastapi_with_a_key(programs: Programs, fastapi: str, preset: str | None) -> None:
    def ask_a_warehouse(visitor: Visitor) -> None:
        visitor.get("/stock", {"X-Warehouse": f"the warehouse of {visitor.name}"})

    steps = [*views("/invoice", "/me", "/prices", "/offers", "/stock", "/catalogue"), ask_a_warehouse]
    shows = ["Invoice of alice", "Account of bob", "Prices for alice", "Offers for anyone", "Unauthorized"]
    edge = compare(programs, fastapi, preset, Walk(steps, with_key, without_key), shows)
    assert_hits(newcomer(edge), "/catalogue", "/prices")
    if preset:
        assert_hits(Visitor("dave", edge.url), "/offers")


def scripts_of(reply: Reply) -> list[str]:
    return re.findall(r'<script src="(/_next/static/[^"]+\.js)"', reply.body.decode())


@presets("nextjs")
def test_nextjs_with_a_login_in_its_proxy(programs: Programs, nextjs: str, preset: str | None) -> None:
    def log_in(visitor: Visitor) -> None:
        visitor.post("/api/login", user=visitor.name)
        visitor.get("/members")

    def give_a_password(visitor: Visitor) -> None:
        login = base64.b64encode(f"{visitor.name}:password".encode()).decode()
        visitor.get("/staff", {"Authorization": f"Basic {login}"})

    def shop(visitor: Visitor) -> None:
        visitor.post("/api/add", item=f"mug-of-{visitor.name}")
        visitor.get("/cart")

    def choose_a_language(visitor: Visitor) -> None:
        visitor.post("/api/language", language="de" if visitor.name == "alice" else "fr")
        visitor.get("/news")

    script = scripts_of(fetch(f"{nextjs}/about"))[0]
    steps = views("/about", "/login", "/members", "/staff", "/cart", "/news", script)
    steps += [give_a_password, shop, choose_a_language]
    walk = Walk(steps, log_in, lambda visitor: visitor.post("/api/logout"))
    shows = ["For members", "For the staff", "Staff only", "Cart: mug-of-bob", "News in de", "News in en"]
    edge = compare(programs, nextjs, preset, walk, shows)

    visitor = newcomer(edge)
    assert_hits(visitor, "/about", "/login", script)
    log_in(visitor)
    assert_hits(visitor, script)


@presets("nextjs")
def test_nextjs_with_a_rewrite_by_language(programs: Programs, nextjs: str, preset: str | None) -> None:
    walk = Walk(views("/welcome", "/about"), lambda visitor: None, lambda visitor: None)
    edge = compare(programs, nextjs, preset, walk, ["Welcome in de", "Welcome in en"])
    assert_hits(newcomer(edge), "/about")


@presets("nextjs")
def test_a_deployment_of_nextjs_that_purges_nothing_shows_within_a_minute(
    programs: Programs, nextjs: str, preset: str | None
) -> None:
    page = fetch(f"{nextjs}/about")
    assert "s-maxage=31536000" in page.headers["cache-control"]
    visitor, script = Visitor("stranger", serve(programs, nextjs, preset).url), scripts_of(page)[0]
    assert 0 < seconds_left(visitor.await_hit("/about")) <= 60
    assert seconds_left(visitor.await_hit(script)) > 86_400


@pytest.mark.parametrize("name", ["plan.pdf", "plan.png"])
def test_a_file_that_nginx_allows_to_one_address_reaches_no_other(programs: Programs, name: str) -> None:
    write_old_files(programs.folder, {f"site/{name}": "The plan"})
    port = programs.nginx(
        f"""root {programs.folder}/site; types {{ application/pdf pdf; image/png png; }}
        set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For; allow 127.0.0.2; deny all;"""
    )
    edge = programs.edge_for(f"http://127.0.0.1:{port}")
    office, outside = "127.0.0.2", "127.0.0.3"
    sources = [office, outside, office, office, outside]
    statuses = [fetch(f"{edge.url}/{name}", source=source).status for source in sources]
    assert statuses == [200, 403, 200, 200, 403]


def test_a_static_site_is_new_as_soon_as_it_is_deployed(programs: Programs) -> None:
    write_old_files(programs.folder, {"site/index.html": "Old"})
    edge = programs.edge_for(f"http://127.0.0.1:{programs.nginx(f'root {programs.folder}/site;')}")
    outcomes = [fetch(edge.url).outcome for _ in range(2)]
    (programs.folder / "site" / "index.html").write_text("New")
    assert fetch(edge.url).body == b"New"
    assert outcomes == ["200 MISS", "200 REVALIDATED"]
