"""The manual's links resolve, its index is complete, its examples are valid, and its commands work."""

import os
import random
import re
import time
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

from harness import ROOT, Programs, binary, fetch, free_port, in_background, run, until
from manual import DOCS, FENCE, Terminal, blocks
from php import PhpFpm
from release import VERSION

INDEX = DOCS / "README.md"
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(DOCS.glob("*.md")),
]
SITE = '[[site]]\norigins = ["http://127.0.0.1:3000"]\n'
START_THE_SERVICE = "selvedge serve --config /etc/selvedge/edge.toml"
ESI_TEMPLATE = next(block.text for block in blocks(DOCS / "esi.md") if block.language == "http")


def links(text: str) -> list[str]:
    """The targets of a page's relative links."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", text))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose) if not re.match(r"\w+:", target)]


def anchors(page: Path) -> set[str]:
    """The names that GitHub gives to a page's headings."""
    found, seen = set(), Counter[str]()
    for heading in re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text())):
        name = re.sub(r"\]\([^)]*\)|[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.add(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


def guides() -> list[Path]:
    section = INDEX.read_text().partition("\n## Guides\n")[2].partition("\n## ")[0]
    listed = {DOCS / target.partition("#")[0] for target in links(section)}
    return [page for page in PAGES if page in listed]


def name_of(page: Path) -> str:
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page: Path) -> None:
    def resolves(link: str) -> bool:
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page.read_text()) if not resolves(link)] == []


def test_the_index_lists_every_page() -> None:
    listed = {target.partition("#")[0] for target in links(INDEX.read_text())}
    assert {page.name for page in DOCS.glob("*.md")} - listed - {INDEX.name} == set()
    assert DOCS / "getting-started.md" in guides()


@pytest.mark.parametrize("page", guides(), ids=name_of)
def test_every_block_of_commands_says_whether_it_is_run(page: Path) -> None:
    found = blocks(page)
    assert page.read_text().count("```") == 2 * len(found), "a block is not closed as it was opened"
    assert [block.line for block in found if block.language in ("", "bash", "shell", "console")] == [], (
        "these blocks need a language: `sh` for commands, or `text` for output"
    )
    assert [block.line for block in found if block.language == "sh" and not block.is_marked] == [], (
        "these blocks need <!-- run by: tests/external/test_x.py --> or <!-- not run: reason -->"
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_test_that_is_said_to_run_a_block_reads_its_page(page: Path) -> None:
    """`Terminal` then checks that each block was run."""
    for test in {block.run_by for block in blocks(page) if block.run_by}:
        assert re.search(rf'["/]{re.escape(page.name)}"', (ROOT / test).read_text()), test


@pytest.fixture(scope="module")
def certificate(tmp_path_factory: pytest.TempPathFactory) -> Path:
    programs = Programs(tmp_path_factory.mktemp("certificate"))
    programs.certificate("example.com", "*.example.com")
    return programs.folder


def with_its_files(example: str, folder: Path, certificate: Path) -> str:
    """Makes the files and folders that an example names, and moves its absolute paths into `folder`."""
    contents = {
        "file": "a-secret-that-is-long-enough-for-any-key",
        "basic_auth": "ada:" + run("openssl", "passwd", "-5", "secret"),
        "redirects": "/old /new\n",
        "dns_hook": "#!/bin/sh\n",
        "cert": (certificate / "site.pem").read_text(),
        "ca": (certificate / "site.pem").read_text(),
        "key": (certificate / "site.key").read_text(),
    }

    def make(setting: re.Match[str]) -> str:
        key, path = setting[1], folder / setting[2].lstrip("/")
        if key in contents:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(contents[key])
            if key == "dns_hook":
                path.chmod(0o755)
        else:
            path.mkdir(parents=True, exist_ok=True)
        return f'{key} = "{path}"'

    return re.sub(rf'\b({"|".join(contents)}|root|state_dir) = "([^"]+)"', make, example)


@pytest.mark.parametrize("page", guides(), ids=name_of)
def test_every_example_with_a_site_is_a_valid_file(page: Path, tmp_path: Path, certificate: Path) -> None:
    for block in blocks(page):
        if block.language == "toml" and re.search(r"(?m)^\[\[site\]\]", block.text):
            file = tmp_path / f"line-{block.line}.toml"
            file.write_text(with_its_files(block.text, tmp_path, certificate))
            variables = dict.fromkeys(
                re.findall(r'env = "(\w+)"', block.text), "a-secret-that-is-long-enough"
            )
            if "purge_token" in block.text and "[admin]" not in block.text:
                # It is one site's file, which a main file includes.
                main = file.with_suffix(".main")
                main.write_text(f'include = "{file}"\ntls.listen = 8443\nadmin.token = "another"')
                file = main
            run(binary("selvedge"), "check", file, env=variables)


class Application(BaseHTTPRequestHandler):
    """The origin that the guides speak of. Every path that is not named here is a page with two tags."""

    def do_GET(self) -> None:
        headers = {"Content-Type": "text/html", "Cache-Control": "max-age=600"}
        body = f"<p>{self.path}</p>"
        if self.path == "/cart":
            # It is slow enough for a hint to be worth sending.
            time.sleep(0.1)
            headers |= {"Cache-Control": "private", "Link": "</site.css>; rel=preload; as=style"}
        elif self.path == "/check":
            headers |= {"Cache-Tag": "user-42", "X-Role": "gold", "X-User": "42"}
        elif self.path == "/api/posts":
            headers["Content-Type"] = "application/json"
            body = '{"posts": [{"id": 7}, {"id": 8}]}'
        elif self.path == "/blog/":
            body = '<a href="hello">Hello</a>'
        elif self.path.startswith("/assets/"):
            headers["Content-Type"] = "text/javascript"
            body = f"// {self.path}\n{random.Random(1).randbytes(4000).hex()}"
        elif self.path == "/" and "ESI/1.0" in self.headers.get("Surrogate-Capability", ""):
            head, _, body = ESI_TEMPLATE.partition("\n\n")
            headers = dict(line.split(": ") for line in head.splitlines()[1:])
        else:
            headers["Surrogate-Key"] = "article-7 home"
        self.send_response(200)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture(scope="module")
def origin() -> Iterator[Mapping[str, str]]:
    """The change that leads a page's port 3000 to the application."""
    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), Application)) as server:
        yield {"3000": str(server.server_port)}


def outcome(terminal: Terminal, path: str, headers: Mapping[str, str] | None = None) -> str:
    return fetch(terminal.local(f"http://127.0.0.1:8080{path}"), headers).outcome


def with_own_certificate(programs: Programs, example: str) -> str:
    """An example for a public server, on this machine's ports and without ACME."""
    programs.certificate("example.com")
    example = re.sub(r"(?m)^acme = .*", 'certs = [{ cert = "site.pem", key = "site.key" }]', example)
    return example.replace('":443"', '"127.0.0.1:8443"').replace('":80"', '"127.0.0.1:8080"')


def unpack_the_packages_settings(terminal: Terminal) -> None:
    packaged = ROOT / "deploy/packaging/etc"
    terminal.save("/etc/selvedge/edge.toml", (packaged / "edge.toml").read_text())
    terminal.save("/etc/selvedge/sites/default.toml", (packaged / "default.toml").read_text())


def test_installing(programs: Programs, origin: Mapping[str, str]) -> None:
    paths = {path: f"{programs.folder}{path}" for path in ("/etc/selvedge", "/usr/local")}
    changes = {**origin, **paths, "-g selvedge": f"-g {os.getgid()}"}
    with Terminal(programs, "installing.md", changes) as terminal:
        unpack_the_packages_settings(terminal)
        terminal.type(START_THE_SERVICE)
        terminal.type("curl http://127.0.0.1:8080/  # shows: Selvedge is running, and has no site yet.")
        terminal.run("selvedge init")
        terminal.reload()
        terminal.run("selvedge purge --url /")
        terminal.run("openssl rand")
        terminal.reload()
        assert fetch(terminal.local("http://127.0.0.1:8081/stats")).status == 401
        terminal.run("selvedge purge --config")

        terminal.save("/etc/selvedge/edge.toml", terminal.example("toml", "acme"))
        terminal.type(
            "sed -i '/^\\[\\[site/a hosts = [\"example.com\"]' /etc/selvedge/sites/default.toml\n"
            "selvedge check /etc/selvedge/edge.toml"
        )

        # A real tarball takes a release to make, and test_release.py tries that. This has the same layout.
        name = f"selvedge-{VERSION}-x86_64-linux"
        terminal.save(f"{name}/selvedge", "#!/bin/sh\necho installed\n")
        terminal.type(f"selvedge manual {name}/share/man/man1; tar -czf {name}.tar.gz {name}; rm -r {name}")
        terminal.type("mkdir -p /usr/local/bin")
        terminal.run("tar -xzf")
        terminal.type("/usr/local/bin/selvedge && ls /usr/local/share/man/man1  # shows: selvedge.1")


def test_php(programs: Programs) -> None:
    php = PhpFpm(programs)
    paths = {path: f"{programs.folder}{path}" for path in ("/etc/selvedge", "/var/www")}
    with Terminal(programs, "php.md", {**paths, "/run/php/php-fpm.sock": str(php.socket)}) as terminal:
        unpack_the_packages_settings(terminal)
        terminal.run("mkdir -p /var/www/site")
        terminal.run("tee /etc/selvedge/sites/default.toml")
        terminal.type(START_THE_SERVICE)
        terminal.run("x-cache: HIT")
        terminal.run("selvedge purge --tag")
        terminal.run("selvedge purge --all")
        terminal.run("selvedge explain")

        terminal.save("public/index.html", "A folder")
        terminal.run("selvedge serve --root ./public")
        terminal.type("curl http://127.0.0.1:8080/  # shows: A folder")
        terminal.run("--php-fpm")
        terminal.type("curl http://127.0.0.1:8080/any/path  # shows: Second edition")


def test_purging(programs: Programs, origin: Mapping[str, str]) -> None:
    with Terminal(programs, "purging.md", origin) as terminal:
        terminal.serve(terminal.example("toml", "[[compat]]") + '[admin]\ntoken = "a-long-admin-token"\n')
        # The terminal's SELVEDGE_ADMIN would keep commands from reading edge.toml.
        terminal.type("TOKEN=a-long-admin-token; export SELVEDGE_CONFIG=edge.toml")
        for way in ("selvedge purge", "8081/purge -H", "PURGE http://example.com", "xkey"):
            outcome(terminal, "/about")
            assert outcome(terminal, "/about") == "200 HIT"
            terminal.run(way)
            assert outcome(terminal, "/about") == "200 MISS", way
        terminal.run("/purges")


def test_wordpress(programs: Programs) -> None:
    with Terminal(programs, "wordpress.md", {"integrations/": f"{ROOT}/integrations/"}) as terminal:
        terminal.run("wordpress/build")
        with zipfile.ZipFile(programs.folder / "selvedge.zip") as plugin:
            assert "selvedge/selvedge.php" in plugin.namelist()


def test_ghost(programs: Programs) -> None:
    with Terminal(programs, "ghost.md") as terminal:
        terminal.save("edge.toml", terminal.example("toml"))
        terminal.run("selvedge serve")
        terminal.type("curl -i -d '{}' http://example.com/.selvedge/hooks/ghost  # shows: 401")


def test_logins(programs: Programs, origin: Mapping[str, str]) -> None:
    with Terminal(programs, "logins.md", origin) as terminal:
        terminal.run("htpasswd")
        terminal.serve(terminal.example("toml", "/staging/*"))
        assert outcome(terminal, "/staging/").startswith("403")
        assert not re.search(r"\b40[13]\b", terminal.run("selvedge explain"))

        terminal.serve(terminal.example("toml", "forward_auth"))
        outcomes = [outcome(terminal, "/members/a", {"Cookie": f"session={name}"}) for name in ("a", "b")]
        assert outcomes == ["200 MISS", "200 HIT"]
        terminal.run("selvedge purge")


def test_bodies(programs: Programs, origin: Mapping[str, str]) -> None:
    with Terminal(programs, "bodies.md", origin) as terminal:
        for key, path, purge in [
            ("find_tags", "/api/posts", "--tag"),
            ("track_links", "/blog/", "--links-to"),
        ]:
            terminal.serve(terminal.example("toml", key))
            assert [outcome(terminal, path), outcome(terminal, path)] == ["200 MISS", "200 HIT"]
            terminal.run(purge)
            assert outcome(terminal, path) == "200 MISS"
        terminal.serve(terminal.example("toml", "cache_post"))
        terminal.run("selvedge explain")


def test_esi(programs: Programs, origin: Mapping[str, str]) -> None:
    with Terminal(programs, "esi.md", origin) as terminal:
        terminal.serve(terminal.example("toml"))
        terminal.type("curl http://127.0.0.1:8080/  # shows: <p>/hello</p>")
        terminal.run("selvedge explain")


def test_http3(programs: Programs, origin: Mapping[str, str]) -> None:
    port = str(free_port())
    changes = {**origin, "8443": port, "example.com 443": f"127.0.0.1 {port}"}
    with Terminal(programs, "http3.md", changes) as terminal:
        terminal.serve(with_own_certificate(programs, terminal.example("toml")))
        terminal.run("gtlsclient")


def test_early_hints(programs: Programs, origin: Mapping[str, str]) -> None:
    with Terminal(programs, "early-hints.md", origin) as terminal:
        terminal.serve(with_own_certificate(programs, terminal.example("toml")))
        terminal.run("curl")


def test_dictionaries(programs: Programs, origin: Mapping[str, str]) -> None:
    with Terminal(programs, "dictionaries.md", origin) as terminal:
        tls = '[tls]\nlisten = ":443"\nacme = {}\n'
        terminal.serve(with_own_certificate(programs, terminal.example("toml") + tls))
        terminal.run("old=")
        stats = terminal.local("http://127.0.0.1:8081/stats")
        until(
            "the edge has kept the file", lambda: re.search(rb'"dictionary_bytes": ?[1-9]', fetch(stats).body)
        )
        terminal.run("new=")
        terminal.type("curl $new | cmp - new.js")


def test_migrating(programs: Programs, origin: Mapping[str, str]) -> None:
    with Terminal(programs, "migrating.md", origin) as terminal:
        terminal.save("edge.toml", SITE)
        terminal.run("selvedge explain")
