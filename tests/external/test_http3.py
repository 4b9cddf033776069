"""HTTP/3 with ngtcp2's client, aioquic and Chromium."""

import asyncio
import contextlib
import hashlib
import http.server
import json
import random
import ssl
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page

from authority import HOSTS, Authority
from browser import chromium, key_pin
from harness import PATIENCE, Edge, Programs, binary, fetch, free_port, in_background, until, upgrade
from quic import HOST, BrokenError, LossyRelay, aioquic, ngtcp2

FILE = random.Random(1).randbytes(12 << 20)
UPLOAD = FILE[: 3 << 20]
IN_BROWSER = """async ([path, options]) => {
    if (options.body) options.body = await (await fetch(options.body)).blob();
    const response = await fetch(path, { cache: "no-store", ...options });
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await response.arrayBuffer()));
    return [response.status, digest.toHex()];
}"""

BUSY_PAGE = """() => {
    window.work = Promise.all([0, 1, 2, 3].map(async (number) => {
        let count = 0;
        for (; !window.stopped; count++) {
            const response = await fetch("/", number ? { cache: "no-store" } : { method: "POST", body: "a" });
            if (!response.ok || !(await response.text())) throw new Error(response.status);
        }
        return count;
    }));
}"""


def digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


class Site(http.server.BaseHTTPRequestHandler):
    """A POST is answered with its body's digest. `/broken` stops half way, and has no stated length."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        name = self.path.rpartition("/")[2]
        time.sleep(14 if name == "slow" else 0)
        if name == "broken":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"%x\r\n%b\r\n" % (len(UPLOAD), UPLOAD))
            self.close_connection = True
        else:
            bodies = {"file": FILE, "passed": FILE, "buffered": FILE[:5_000_000], "upload": UPLOAD}
            self.answer(
                bodies.get(name, f"page {name}".encode()),
                "no-store" if name in ("passed", "buffered") else "max-age=600",
            )

    def do_POST(self) -> None:
        self.answer(digest(self.rfile.read(int(self.headers["Content-Length"]))).encode(), "no-store")

    def answer(self, body: bytes, lifetime: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if len(body) < 100 else "application/octet-stream")
        self.send_header("Cache-Control", lifetime)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments) -> None:
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256


@pytest.fixture
def settings(programs: Programs) -> Iterator[str]:
    programs.certificate(HOST)
    with in_background(Server(("127.0.0.1", 0), Site)) as origin:
        yield f"""
            log.access = "combined"
            tls.listen = "127.0.0.1:0"
            tls.certs = [{{ cert = "site.pem", key = "site.key" }}]
            tls.http3 = true
            site = [{{ origins = ["http://127.0.0.1:{origin.server_port}"] }}]
        """


@pytest.fixture
def edge(programs: Programs, settings: str) -> Edge:
    return programs.edge(settings)


@pytest.fixture
def lossy_port(edge: Edge) -> Iterator[int]:
    with contextlib.closing(LossyRelay(edge.tls_port)) as relay:
        yield relay.port
    assert min(relay.dropped, relay.reordered) > 100


@pytest.fixture
def root(settings: str, tmp_path: Path) -> str:
    return (tmp_path / "site.pem").read_text()


@contextlib.contextmanager
def browsing(edge: Edge, folder: Path, port: int, *flags: str) -> Iterator[Page]:
    """Chromium takes QUIC from a private authority only for a name that it is told of, at any port."""
    pin = f"--ignore-certificate-errors-spki-list={key_pin(edge, folder)}"
    rules = f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND"
    with chromium(*flags, pin, rules, quic=True) as browser:
        yield browser.new_page(base_url=f"https://{HOST}:{port}")


def protocol_of(page: Page, path: str) -> str:
    page.goto(path)
    assert page.inner_text("body") == f"page {path[1:]}"
    return page.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol")


def test_aioquic_gets_hits_ranges_and_resets(edge: Edge, root: str) -> None:
    async def visit() -> None:
        async with aioquic(edge.tls_port, root) as client:
            first, second = await client.fetch("/a"), await client.fetch("/a")
            assert (first.outcome, second.outcome, second.body) == ("200 MISS", "200 HIT", b"page a")
            assert second.headers["alt-svc"] == 'h3=":443"; ma=86400'
            assert (await client.fetch("/a", {"range": "bytes=5-"})).body == b"a"
            assert (await client.fetch("/a", {"if-none-match": '"1"'})).outcome == "304 HIT"
            pages = await asyncio.gather(*(client.fetch(f"/{number}") for number in range(300)))
            assert [page.body.decode() for page in pages] == [f"page {number}" for number in range(300)]
            with pytest.raises(BrokenError, match=str(0x102)):
                await client.fetch("/broken")
            edge.command("purge", "--url", f"https://{HOST}/a")
            assert (await client.fetch("/a")).outcome == "200 MISS"

    asyncio.run(visit())


def test_aioquic_reads_the_refusal_of_a_large_head(programs: Programs, settings: str, root: str) -> None:
    edge = programs.edge(f'limits.head_size = "8KiB"\n{settings}')

    async def visit() -> str:
        async with aioquic(edge.tls_port, root) as client:
            return (await client.fetch("/a", {f"x-{number}": "x" for number in range(300)})).outcome

    assert asyncio.run(visit()) == "431"


def test_aioquic_moves_large_bodies_through_loss(lossy_port: int, root: str) -> None:
    async def visit() -> None:
        async with aioquic(lossy_port, root) as client:
            upload = client.fetch("POST /", {"content-length": str(len(UPLOAD))}, UPLOAD)
            posted, file = await asyncio.gather(upload, client.fetch("/file"))
            assert (posted.body.decode(), digest(file.body)) == (digest(UPLOAD), digest(FILE))

    asyncio.run(visit())


def test_ngtcp2_gets_pages_across_a_new_address(edge: Edge, tmp_path: Path) -> None:
    paths = [f"/{number}" for number in range(200)]
    for name in ("misses", "hits"):
        assert ngtcp2(edge.tls_port, tmp_path / name, paths) == [f"page {n}".encode() for n in range(200)]
    assert json.loads(fetch(f"{edge.admin}/stats").body)["hits"] == 200
    # It is not told to change its keys too. The edge does that within its first 1,000 packets, and this
    # client gives up if its own turn comes just afterwards.
    for number in range(10):
        [body] = ngtcp2(edge.tls_port, tmp_path / f"moving-{number}", ["/file"], "--change-local-addr=20ms")
        assert (len(body), digest(body)) == (len(FILE), digest(FILE))


def test_ngtcp2_outwaits_its_own_idle_timeout_for_a_slow_origin(edge: Edge, tmp_path: Path) -> None:
    assert ngtcp2(edge.tls_port, tmp_path / "slow", ["/slow"], "--timeout=12s") == [b"page slow"]


def test_ngtcp2_moves_large_bodies_through_loss(lossy_port: int, tmp_path: Path) -> None:
    for name in ("miss", "hit"):
        bodies = ngtcp2(lossy_port, tmp_path / name, ["/file", "/passed"])
        assert [digest(body) for body in bodies] == [digest(FILE)] * 2
    (tmp_path / "upload").write_bytes(UPLOAD)
    posted = ngtcp2(lossy_port, tmp_path / "posted", ["/form"], "-mPOST", f"--data={tmp_path / 'upload'}")
    assert posted == [digest(UPLOAD).encode()]


def test_chromium_finds_it_by_alt_svc(edge: Edge, tmp_path: Path) -> None:
    with browsing(edge, tmp_path, edge.tls_port, f"--origin-to-force-quic-on={HOST}:1") as page:
        assert protocol_of(page, "/first") == "h2"
        numbers = iter(range(10_000))
        edge.process.until("it speaks HTTP/3", lambda: protocol_of(page, f"/{next(numbers)}") == "h3")
        assert page.evaluate(IN_BROWSER, ["/first", {"method": "HEAD"}]) == [200, digest(b"")]
        with pytest.raises(Exception, match="Failed to fetch"):
            page.evaluate(IN_BROWSER, ["/broken", {}])


@pytest.mark.parametrize("protocol", ["h3", "h2"])
def test_chromium_loses_nothing_to_upgrades(edge: Edge, tmp_path: Path, protocol: str) -> None:
    def posts_logged() -> int:
        return edge.process.output().count('"POST / ')

    forced = [f"--origin-to-force-quic-on={HOST}:{edge.tls_port}"] if protocol == "h3" else []
    with browsing(edge, tmp_path, edge.tls_port, *forced) as page:
        posts = 0
        for number in range(2):
            assert protocol_of(page, f"/{number}") == protocol
            old = Path(f"/proc/{json.loads(fetch(f'{edge.admin}/stats').body)['pid']}/exe")
            page.evaluate(BUSY_PAGE)
            upgrade(edge)
            least = posts_logged() + 20
            until("the new process gets some", lambda least=least: posts_logged() > least)
            posts += page.evaluate("() => { window.stopped = true; return window.work; }")[0]
            until("the old process has ended", lambda old=old: not old.exists())
        until("every POST is logged once", lambda: posts_logged() == posts)


def test_chromium_still_reads_after_sigterm_what_it_has_acknowledged(edge: Edge, tmp_path: Path) -> None:
    with browsing(edge, tmp_path, edge.tls_port, f"--origin-to-force-quic-on={HOST}:{edge.tls_port}") as page:
        assert protocol_of(page, "/first") == "h3"
        page.evaluate("async () => { window.reader = (await fetch('/buffered')).body.getReader(); }")
        edge.process.prints("GET /buffered")
        edge.process.child.terminate()
        # The pause is the reader's pace, which is what is under test.
        time.sleep(4)
        rest = """async () => {
            let length = 0;
            for (let part; !(part = await reader.read()).done; ) length += part.value.length;
            return length;
        }"""
        assert page.evaluate(rest) == 5_000_000
    assert edge.process.child.wait(PATIENCE) == 0


def test_chromium_moves_large_bodies_through_loss(edge: Edge, lossy_port: int, tmp_path: Path) -> None:
    with browsing(edge, tmp_path, lossy_port, f"--origin-to-force-quic-on={HOST}:{lossy_port}") as page:
        assert protocol_of(page, "/first") == "h3"
        for path in ("/file", "/passed"):
            assert page.evaluate(IN_BROWSER, [path, {}]) == [200, digest(FILE)]
        part = page.evaluate(IN_BROWSER, ["/file", {"headers": {"Range": "bytes=1000000-1999999"}}])
        assert part == [206, digest(FILE[1_000_000:2_000_000])]
        posted = page.evaluate(IN_BROWSER, ["/", {"method": "POST", "body": "/upload"}])
        assert posted == [200, digest(digest(UPLOAD).encode())]


def test_a_certificate_from_acme_is_served(programs: Programs) -> None:
    authority = Authority(programs)
    edge = authority.edge(tls="http3 = true")
    root = ssl.DER_cert_to_PEM_cert(authority.trust.get_ca_certs(binary_form=True)[0])

    async def visit(host: str) -> bytes:
        async with aioquic(edge.tls_port, root, host) as client:
            return (await client.fetch("/")).body

    for host in HOSTS:
        authority.certificate(edge, host)
        assert asyncio.run(visit(host)) == b"from the origin"


def test_a_udp_socket_from_systemd_is_served_and_handed_on(
    programs: Programs, settings: str, tmp_path: Path
) -> None:
    port, admin = free_port(), free_port()
    settings = settings.replace("127.0.0.1:0", f"127.0.0.1:{port}")
    (tmp_path / "edge.toml").write_text(f"server.listen = {free_port()}\nadmin.listen = {admin}\n{settings}")
    process = programs.start(
        "systemd-socket-activate", "--datagram", f"--listen=127.0.0.1:{port}", binary("selvedge"), "serve"
    )
    process.prints("Listening on")
    for name in ("first", "second"):
        assert ngtcp2(port, tmp_path / name, ["/a"]) == [b"page a"]
        upgrade(Edge(process, "", f"http://127.0.0.1:{admin}", None))
