"""What the tests of webhooks, purge protocols and recipes share."""

import contextlib
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import HERE, ROOT, Edge, Programs, Reply, binary, fetch, free_port, in_background, run

HOST = "example.com"
RECIPES = ROOT / "examples" / "recipes"
ANALYTICS = "_ga=GA1.1.{0}.1700000000; _ga_X1Y2Z3=GS1.1.{0}; _fbp=fb.1.{0}; sbjs_session=pgs%3D{0}"


@dataclass
class Asked:
    method: str
    target: str
    headers: Message


Behaviour = Callable[[Asked], tuple[dict[str, str], str]]


@contextlib.contextmanager
def origin(behaviour: Behaviour) -> Iterator[str]:
    """Answers every request with 200 and the headers and text that `behaviour` gives. Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.rfile.read(int(self.headers.get("content-length", 0)))
            headers, text = behaviour(Asked(self.command, self.path, self.headers))
            self.send_response(200)
            for name, value in {**headers, "Content-Length": str(len(text.encode()))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_PUT = do_GET

    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


def signed(provider: str, secret: str, path: str, body: str, age: float = 0) -> dict[str, str]:
    """The headers that the vendor's own library gives a delivery made `age` seconds ago."""
    time_ms = str(int((time.time() - age) * 1000))
    headers: dict[str, str] = json.loads(run("node", HERE / "sign.js", provider, secret, path, time_ms, body))
    return headers


@dataclass
class Site:
    edge: Edge
    compat: str
    """The URL of the `[[compat]]` port, if the settings have one."""
    visits: int = 0

    def get(self, target: str, cookie: str = "", headers: Mapping[str, str] | None = None) -> Reply:
        """A request from a new browser, with analytics cookies of its own."""
        self.visits += 1
        cookies = "; ".join(filter(None, [ANALYTICS.format(self.visits), cookie]))
        return fetch(self.edge.url + target, {"Host": HOST, "Cookie": cookies, **(headers or {})})

    def see(self, target: str, cookie: str = "", headers: Mapping[str, str] | None = None) -> tuple[str, str]:
        reply = self.get(target, cookie, headers)
        return reply.outcome, reply.body.decode()

    def fill(self, *targets: str) -> None:
        for target in targets:
            assert [self.get(target).outcome for _ in range(2)] == ["200 MISS", "200 HIT"], target


def serve_recipe(
    programs: Programs,
    name: str,
    origin_url: str,
    env: Mapping[str, str] | None = None,
    compat_port: int | None = None,
    edits: Mapping[str, str] | None = None,
    folder: Path = RECIPES,
) -> Site:
    """Checks a recipe as it is, and serves it with our addresses and with `edits`."""
    path = folder / f"{name}.toml"
    run(binary("selvedge"), "check", path, env=env)
    compat = f"127.0.0.1:{compat_port or free_port()}"
    settings = re.sub(r"http://127\.0\.0\.1:\d+", origin_url, path.read_text())
    for old, new in (edits or {}).items():
        assert old in settings
        settings = settings.replace(old, new)
    settings = settings.replace('"127.0.0.1:6081"', f'"{compat}"')
    return Site(programs.edge(settings, env=env), f"http://{compat}")
