"""Real Next.js builds with `selvedge-next` from `npm pack`, and the content service that they read."""

import contextlib
import json
import re
import shutil
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from editing import Page, Trial
from harness import HERE, PATIENCE, ROOT, Edge, Process, Programs, fetch, free_port, in_background, run, until

QUIET = {"NEXT_TELEMETRY_DISABLED": "1"}


class Cms:
    """Serves each item of `content` as JSON, and the list of posts at /posts."""

    def __init__(self) -> None:
        self.url = ""
        self.reset()

    def reset(self) -> None:
        names = [f"posts/post-{n}" for n in range(12)] + ["posts/café", "authors/ada", "authors/lin"]
        names += ["docs/doc-0", "docs/doc-1", "docs/doc-2", "site", "draft"]
        self.content: dict[str, dict[str, str]] = {name: {"title": f"First {name}"} for name in names}
        self.held: dict[str, tuple[threading.Event, threading.Event]] = {}

    def slugs(self, kind: str = "posts") -> list[str]:
        items = self.content.items()
        return [name.split("/")[1] for name, item in items if name.startswith(f"{kind}/") and "title" in item]

    def hold(self, name: str) -> tuple[threading.Event, threading.Event]:
        """A read of `name` sets the first event once it has its answer, and sends it after the second."""
        self.held[name] = (threading.Event(), threading.Event())
        return self.held[name]

    def answer(self, name: str) -> object:
        posts = [{"slug": slug, **self.content[f"posts/{slug}"]} for slug in self.slugs()]
        answer = posts if name == "posts" else self.content.get(name)
        if gate := self.held.get(name):
            gate[0].set()
            gate[1].wait(PATIENCE)
        return answer

    @contextlib.contextmanager
    def serving(self) -> Iterator["Cms"]:
        cms = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                answer = cms.answer(unquote(self.path[1:]))
                self.send_response_only(200 if answer else 404)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        with in_background(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            yield self


class Builds:
    """Builds each site once, and gives each test a copy of its output, since Next.js writes to that."""

    def __init__(self, folder: Path, cms: Cms) -> None:
        self.folder, self.cms = folder / "sites", cms
        shutil.copytree(HERE / "apps" / "next", self.folder)
        package = ROOT / "integrations" / "nextjs"
        packed = run(
            "npm",
            "pack",
            "--silent",
            "--ignore-scripts=false",
            "--pack-destination",
            folder,
            package,
            timeout=600,
        ).strip()
        run("npm", "install", "--prefer-offline", "--prefix", self.folder, folder / packed, timeout=600)

    def build(self, site: str, **env: str) -> None:
        command = ("node", self.folder / "node_modules" / ".bin" / "next", "build", self.folder / site)
        run(*command, env={**QUIET, "CMS_URL": self.cms.url, **env}, timeout=600)

    def restore(self, site: str, **env: str) -> None:
        output, saved = self.folder / site / ".next", self.folder.parent / "-".join([site, *env])
        shutil.rmtree(output, ignore_errors=True)
        if not saved.exists():
            self.build(site, **env)
            run("cp", "-a", output, saved)
        else:
            run("cp", "-a", saved, output)


class NextSite:
    edge: Edge
    server: Process

    def __init__(self, programs: Programs, builds: Builds, name: str, **env: str) -> None:
        self.programs, self.builds, self.name, self.cms = programs, builds, name, builds.cms
        self.cms.reset()
        builds.restore(name, **env)
        self.origin_port, self.port, self.admin_port = free_port(), free_port(), free_port()
        self.origin, self.url = f"http://127.0.0.1:{self.origin_port}", f"http://127.0.0.1:{self.port}"
        self.env = {"SELVEDGE_URL": f"127.0.0.1:{self.admin_port}", "SELVEDGE_TOKEN": "site-token", **env}
        self.start_edge()
        self.start()

    def start_edge(self) -> None:
        admin = (
            'admin = { token = "admin-token", site_tokens = [{ site = "default", token = "site-token" }] }'
        )
        settings = f'log.access = "off"\n{admin}\n[[site]]\norigins = "{self.origin}"\npreset = "nextjs"\n'
        # Readers make pages hot, and later tests expect a purge to lead to a miss.
        settings += "refetch_purged = false\n"
        self.edge = self.programs.edge(settings, self.port, admin_port=self.admin_port)

    def start(self) -> None:
        """Returns once the purge of a new start has arrived."""
        folder, purges = self.builds.folder, len(self.purges())
        env = {
            **QUIET,
            **self.env,
            "CMS_URL": self.cms.url,
            "PORT": str(self.origin_port),
            "HOSTNAME": "127.0.0.1",
        }
        if self.name == "components":
            command = [folder / self.name / ".next" / "standalone" / self.name / "server.js"]
        else:
            command = [
                folder / "node_modules" / ".bin" / "next",
                "start",
                "-H",
                "127.0.0.1",
                folder / self.name,
            ]
        self.server = self.programs.start("node", *command, env=env)
        self.server.listens(self.origin_port)
        if "WITHOUT_SELVEDGE" not in env:
            self.server.until("it has purged", lambda: len(self.purges()) > purges)

    def purges(self) -> list[dict[str, Any]]:
        reply = fetch(f"{self.edge.admin}/purges", {"Authorization": "Bearer admin-token"})
        return list(json.loads(reply.body)["purges"])

    def post(self, route: str, **fields: object) -> None:
        reply = fetch(
            f"{self.url}/api/{route}",
            {"Content-Type": "application/json"},
            "POST",
            json.dumps(fields).encode(),
        )
        assert json.loads(reply.body) == {"revalidated": True}

    def update_tags(self, *tags: str) -> None:
        """Submits the form of a Server Action, as a browser without JavaScript would."""
        action = re.search(r'name="(\$ACTION_ID_\w+)"', fetch(f"{self.url}/edit").body.decode())
        assert action
        fields = [(action[1], ""), *(("tag", tag) for tag in tags)]
        body = "".join(f'--b\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{v}\r\n' for n, v in fields)
        headers = {"Content-Type": "multipart/form-data; boundary=b", "Origin": self.url}
        assert fetch(f"{self.url}/edit", headers, "POST", f"{body}--b--\r\n".encode()).status == 200

    def as_router(self, path: str, **headers: str) -> Page:
        """A request of Next.js's router, with the `_rsc` that the server says belongs to its headers."""
        sent = {"RSC": "1", **{name.replace("_", "-"): value for name, value in headers.items()}}
        reply = fetch(self.origin + path, sent)
        return Page(reply.headers["location"] if reply.status == 307 else path, tuple(sent.items()))

    def pages(self) -> list[Page]:
        app = ["/", "/edit", *(f"/blog/{quote(slug)}" for slug in [*self.cms.slugs(), "soon"])]
        others = []
        if self.name == "classic":
            app += ["/hourly", "/authors/ada", "/authors/lin"]
            build = (self.builds.folder / self.name / ".next" / "BUILD_ID").read_text()
            docs = [f"doc-{number}" for number in range(4)]
            others = ["/feed.xml", "/count", "/news/doc-1", *(f"/docs/{slug}" for slug in docs)]
            others += [f"/_next/data/{build}/docs/{slug}.json" for slug in docs]
        requests: list[dict[str, str]] = [{}, {"next_router_prefetch": "1"}]
        requests += [
            {"next_router_prefetch": "1", "next_router_segment_prefetch": s} for s in ("/_tree", "/_full")
        ]
        # The query depends on the headers alone.
        models = [self.as_router("/edit", **headers) for headers in requests]
        routed = [
            Page(model.target.replace("/edit", path), model.headers) for path in app for model in models
        ]
        return [*map(Page, app + others), *routed]

    def trial(self) -> Trial:
        def finish() -> None:
            """With Cache Components, a page that is not rendered yet is answered from its route's shell."""
            for page in self.pages():
                until(
                    "it is rendered",
                    lambda page=page: (
                        page.headers or "x-nextjs-postponed" not in fetch(self.origin + page.target).headers
                    ),
                )

        return Trial(self.edge, self.origin, self.pages, finish=finish if self.name == "components" else None)
