"""Real php-fpm: the same seeded requests through nginx and the edge, and mistakes in setting it up."""

import contextlib
import json
import os
import shutil
import socket
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import IncompleteRead
from pathlib import Path
from random import Random
from typing import Any, BinaryIO, cast
from urllib.parse import urlencode, urlsplit

import pytest

from differential.wire import read_body, read_head
from harness import HERE, Programs, binary, fetch, run, until
from php import PhpFpm

SEED = int(os.environ.get("PHP_SEED", "1"))
SCRIPTS = ["index.php", "admin/index.php", "admin/edit page.php", "a.php/inner.php"]
FILES = ["style.css", "docs/index.html", "image.png", "é.txt"]

# Everything else must be the same. docs/php.md gives the reason for each.
ONLY_FROM_NGINX = {"REMOTE_PORT", "SERVER_ADDR", "REMOTE_USER", "HTTP_TRANSFER_ENCODING"}
ONLY_FROM_EDGE = {
    *("HTTP_X_FORWARDED_" + name for name in ("FOR", "HOST", "PORT", "PROTO")),
    *(
        "HTTP_" + name
        for name in ("FORWARDED", "X_REAL_IP", "X_REQUEST_ID", "VIA", "CDN_LOOP", "SURROGATE_CAPABILITY")
    ),
}
DIFFERENT = {"SERVER_SOFTWARE", "SERVER_NAME", "SERVER_PORT"}
# PHP itself sets these anew for each request.
PASSING = {"REQUEST_TIME", "REQUEST_TIME_FLOAT"}

PATHS = [
    *(
        "/",
        "/index.php",
        "/index.php/",
        "/index.php/a/b.php",
        "/index.php/caf%C3%A9%20x",
        "/a-post/",
        "/2026/a.b",
    ),
    *(
        "/missing.php",
        "/missing.php/x",
        "/admin",
        "/admin/",
        "//admin/./index.php",
        "/admin/edit%20page.php/7",
    ),
    *("/image.png/x.php", "/a%2Fb", "/a+b;c=d", "/%25", "/wiki/.NET", "/style.css/"),
    *("/style.css", "/docs", "/docs/", "/image.png", "/%C3%A9.txt"),
]
FOLDERS = ["/", "/admin", "/admin/", "/docs", "/docs/"]
HEADERS = [
    *("Cookie: a=1; b=%20", "Authorization: Basic YWRhOnNlY3JldA==", "Authorization: Bearer abc", "X-Empty:"),
    *(
        "X_Role: admin",
        "X.Role: admin",
        "X-Role: reader",
        "Proxy: http://127.0.0.1:9",
        "X-Text: caf\xe9  au lait",
    ),
    *("Accept-Language: de, en;q=0.5", "X-Long: " + "a" * 5000, "Range: bytes=2-5", "Accept-Encoding: br"),
]
ANSWERS = [
    *("Location: /elsewhere", "Set-Cookie: a=1", "Set-Cookie: b=2; Path=/", "Content-Type: application/json"),
    *("Cache-Control: private", "X-Empty:", "Status: 418 Teapot", "X-Long: " + "b" * 2000),
]


@dataclass
class Case:
    method: str
    target: str
    headers: list[str]
    body: bytes | None
    is_chunked: bool

    def request(self, report: str) -> bytes:
        lines = [
            f"{self.method} {self.target} HTTP/1.1",
            "Host: site.test",
            f"X-Report: {report}",
            *self.headers,
        ]
        body = self.body or b""
        if self.is_chunked:
            lines.append("Transfer-Encoding: chunked")
            pieces = [body[at : at + 30_000] for at in range(0, len(body), 30_000)] + [b""]
            body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
        elif self.body is not None:
            lines.append(f"Content-Length: {len(body)}")
        return "\r\n".join([*lines, "", ""]).encode("latin-1") + body


def random_case(chance: Random) -> Case:
    method = chance.choice(["GET", "GET", "GET", "HEAD", "POST", "POST", "PUT", "DELETE", "OPTIONS"])
    query: list[tuple[str, object]] = [
        ("header[]", line) for line in chance.sample(ANSWERS, chance.randrange(3))
    ]
    for name, values in {
        "status": [201, 204, 301, 304, 404, 503],
        "size": [0, 40_000],
        "pieces": [5],
        "finish": [1],
        "q": ["a b&c=é", "?"],
    }.items():
        query += [(name, chance.choice(cast(list[object], values)))] * (chance.random() < 0.25)
    by_name = {line.partition(":")[0]: line for line in chance.sample(HEADERS, chance.randrange(5))}
    headers, body = list(by_name.values()), None
    if method in ("POST", "PUT"):
        text = chance.randbytes(chance.choice([0, 5, 40_000, 300_000])).hex()
        part = '--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
        kind, content = chance.choice(
            [
                ("application/x-www-form-urlencoded", f"a=1&list[]=2&text={text}"),
                ("application/json", json.dumps({"text": text})),
                ("application/octet-stream", text),
                (
                    "multipart/form-data; boundary=b",
                    part % ("a", "", 1) + part % ("f", '; filename="f.txt"', text) + "--b--\r\n",
                ),
            ]
        )
        headers.append(f"Content-Type: {kind}")
        body = content.encode()
    paths = PATHS if method in ("GET", "HEAD", "POST") else [path for path in PATHS if path not in FOLDERS]
    target = chance.choice(paths) + (f"?{urlencode(query)}" if query else "")
    return Case(method, target, headers, body, bool(body) and chance.random() < 0.4)


def observe(case: Case, server: str, report: Path) -> dict[str, Any]:
    """What the client and PHP saw."""
    with (
        socket.create_connection(("127.0.0.1", urlsplit(server).port), 30) as client,
        client.makefile("rb") as raw,
    ):
        client.sendall(case.request(report.name))
        reply = read_head(cast(BinaryIO, raw))
        status = int(reply.first[1])
        if case.method != "HEAD" and status not in (204, 304):
            read_body(cast(BinaryIO, raw), reply, until_close=True)
    if not report.exists():
        # Each server words its own pages, and gives files its own validators and charset.
        media_type = reply.value(b"content-type").split(b";")[0]
        is_file = status in (200, 206)
        file = (media_type, reply.value(b"content-range"), reply.body) if is_file else None
        return {
            "status": 301 if status == 308 else status,
            "location": reply.value(b"location"),
            "file": file,
        }
    seen = json.loads(report.read_text())
    variables = {
        f"${name}": value
        for name, value in seen.pop("server").items()
        if name not in {*PASSING, "HTTP_X_REPORT"}
    }
    servers_own = (
        b"date server connection content-length transfer-encoding x-cache cache-status age via".split()
    )
    headers = sorted((name.lower(), value) for name, value in reply.lines if name.lower() not in servers_own)
    return {"status": status, "headers": headers, "answer": reply.body, **seen, **variables}


@pytest.fixture
def root(programs: Programs) -> Path:
    folder = programs.folder / "root"
    for name in SCRIPTS + FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(
            (HERE / "apps/php/report.php").read_text() if name in SCRIPTS else f"File {name}"
        )
    return folder


@pytest.fixture
def php(programs: Programs) -> PhpFpm:
    return PhpFpm(programs, ["-dlog_errors=1"], f"env[REPORTS] = {programs.folder}\n")


def test_php_sees_the_same_as_under_nginx_and_the_answers_agree(
    programs: Programs, root: Path, php: PhpFpm
) -> None:
    nginx = php.nginx(root)
    edge = programs.edge(f'[[site]]\nroot = "{root}"\nphp_fpm = "unix:{php.socket}"\nbypass = true\n')
    chance, differences, unexplained, runs = Random(SEED), Counter[str](), [], 0
    for number in range(600):
        case = random_case(chance)
        theirs = observe(case, nginx, programs.folder / f"nginx-{number}")
        ours = observe(case, edge.url, programs.folder / f"edge-{number}")
        runs += "$SCRIPT_NAME" in ours
        for name in {*theirs, *ours}:
            if theirs.get(name) == ours.get(name):
                continue
            allowed = (
                ONLY_FROM_EDGE if name not in theirs else ONLY_FROM_NGINX if name not in ours else DIFFERENT
            )
            differences[name[1:]] += 1
            if name[1:] not in allowed:
                unexplained.append(
                    (
                        case.method,
                        case.target[:80],
                        name,
                        f"{theirs.get(name)!s:.200}",
                        f"{ours.get(name)!s:.200}",
                    )
                )
    assert unexplained == []
    assert set(differences) == ONLY_FROM_NGINX | ONLY_FROM_EDGE | DIFFERENT
    assert 400 < runs < 580

    for number, (line, under_nginx) in enumerate(
        [("PUT /admin/", None), ("GET /a.php/inner.php", "/index.php")]
    ):
        case = Case(*line.split(), [], None, False)
        assert (
            observe(case, nginx, programs.folder / f"nginx-known-{number}").get("$SCRIPT_NAME") == under_nginx
        )
        assert observe(case, edge.url, programs.folder / f"edge-known-{number}")["$SCRIPT_NAME"] in (
            "/admin/index.php",
            "/a.php/inner.php",
        )


def test_stderr_is_logged_and_a_worker_that_dies_breaks_only_its_own_answer(root: Path, php: PhpFpm) -> None:
    edge = php.edge(root)
    assert fetch(f"{edge.url}/?warn=the+disk+is+full").status == 200
    edge.process.prints(r'script "/index.php" says "PHP message: the disk is full')
    # Whether its head has gone by then depends on how much the socket holds.
    with contextlib.suppress(IncompleteRead):
        assert fetch(f"{edge.url}/?crash=1&size=100000").status == 502
    assert fetch(edge.url).status == 200
    php.process.stop()
    assert (fetch(edge.url).status, fetch(f"{edge.url}/style.css").status) == (502, 200)
    edge.process.prints("there is no such socket; start php-fpm")
    php.start()
    assert fetch(edge.url).status == 200


def test_php_runs_a_script_on_a_body_that_breaks_off_but_never_gets_half_a_form(
    programs: Programs, root: Path, php: PhpFpm
) -> None:
    edge = php.edge(root)
    for report, kind in {"form": "multipart/form-data; boundary=b", "raw": "text/plain"}.items():
        body = b'--b\r\nContent-Disposition: form-data; name="text"\r\n\r\n' + b"a" * 1_500_000
        with socket.create_connection(("127.0.0.1", urlsplit(edge.url).port), 30) as client:
            client.sendall(
                Case("POST", "/", [f"Content-Type: {kind}"], body, False).request(report)[:1_000_000]
            )
            client.shutdown(socket.SHUT_WR)
            client.recv(1)
    until("PHP has run", (programs.folder / "raw").exists)
    assert not (programs.folder / "form").exists()


def test_a_root_that_php_sees_elsewhere_is_named(programs: Programs, root: Path, php: PhpFpm) -> None:
    site = f'[[site]]\nroot = "{root}"\nphp_fpm = "unix:{php.socket}"\n'
    wrong = programs.edge(site + 'php_root = "/not/there"')
    assert fetch(wrong.url).status == 502
    wrong.process.prints(r'cannot open "/not/there/index.php"; .* set `php_root`')
    shutil.copytree(root, programs.folder / "app")
    right = programs.edge(site + f'php_root = "{programs.folder}/app"')
    fetch(right.url, {"X-Report": "report"})
    seen = json.loads((programs.folder / "report").read_text())
    assert seen["server"]["SCRIPT_FILENAME"] == f"{programs.folder}/app/index.php"


def test_a_port_that_speaks_http_is_named(programs: Programs, root: Path) -> None:
    port = programs.nginx("return 200;")
    edge = programs.edge(f'[[site]]\nroot = "{root}"\nphp_fpm = "127.0.0.1:{port}"\n')
    assert fetch(edge.url).status == 502
    edge.process.prints("does not speak FastCGI")


@pytest.fixture
def open_folder() -> Iterator[Path]:
    """Unlike pytest's own, any user may enter it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_what_lacks_permission_is_named_with_its_owner(programs: Programs, open_folder: Path) -> None:
    program = shutil.copy(binary("selvedge"), open_folder)
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * (os.geteuid() == 0)
    serve = [*as_nobody, program, "serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
    (open_folder / "closed" / "site").mkdir(parents=True)
    for name in ("index.php", "closed.txt"):
        (open_folder / name).touch()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(open_folder / "php.sock"))
        listener.listen()
        run("chmod", "0", *(open_folder / name for name in ("closed", "closed.txt", "php.sock")))

        refused = programs.start(*serve, "--root", open_folder / "closed" / "site")
        refused.prints(
            r"cannot enter .*site: permission denied; the edge runs as user \d+, and .*closed has owner"
        )
        edge = programs.start(*serve, "--root", open_folder, "--php-fpm", open_folder / "php.sock")
        edge.prints(
            r"cannot reach php-fpm at .*php.sock has owner \d+, group \d+ and mode 000; add the edge to"
        )
        url = edge.prints(r"listening on (http://\S+)")[1]
        assert (fetch(url).status, fetch(f"{url}/closed.txt").status) == (502, 403)
        edge.prints(r"origin fastcgi.* failed: permission denied")
        edge.prints(r"cannot read a file: .*closed.txt has owner")
