"""Chromium fetches a page's stylesheet while the origin is still making the page."""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TypeVar

import pytest
from playwright.sync_api import Page, expect

from browser import chromium, key_pin
from harness import PATIENCE, Programs, in_background
from quic import HOST

Server = TypeVar("Server", bound=socketserver.BaseServer)

THINKING = 0.3
LINK = "</site.css>; rel=preload; as=style"
PAGE = b'<link rel="stylesheet" href="/site.css"><p>Your cart</p>'


class Shop(ThreadingHTTPServer):
    """Nothing of it may be stored, so every request reaches it."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.events: list[str] = []
        self.page_asked_for = threading.Event()
        self.style_sent = threading.Event()
        self.sends_own_103 = False


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Shop

    def do_GET(self) -> None:
        shop = self.server
        if self.path == "/site.css":
            self.answer("text/css", "private, max-age=600", b"p { color: rgb(1, 2, 3) }")
            shop.style_sent.set()
        elif self.path == "/cart":
            shop.page_asked_for.set()
            if shop.sends_own_103:
                self.wfile.write(f"HTTP/1.1 103 Early Hints\r\nLink: {LINK}\r\n\r\n".encode())
            time.sleep(THINKING)
            if "Cookie" in self.headers:
                # A busy machine may take longer than the origin thinks. Without a hint, this waits in vain.
                shop.style_sent.wait(PATIENCE / 2)
            self.answer("text/html", "private, no-store", PAGE)
        else:
            self.send_error(404)

    def answer(self, kind: str, control: str, body: bytes) -> None:
        self.server.events.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Cache-Control", control)
        self.send_header("Content-Length", str(len(body)))
        if kind == "text/html" and not self.server.sends_own_103:
            self.send_header("Link", LINK)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture
def shop() -> Iterator[Shop]:
    with in_background(Shop()) as server:
        yield server


class Relay(socketserver.ThreadingTCPServer):
    """Passes TCP on to the edge. What the edge sends is held back unless `passes_answers` is set."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), RelayedConnection)
        self.edge_port = 0
        self.passes_answers = threading.Event()
        self.passes_answers.set()


class RelayedConnection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.edge_port)) as edge:
            threading.Thread(target=self.pass_requests, args=[edge], daemon=True).start()
            with contextlib.suppress(OSError):
                while data := edge.recv(65536):
                    self.server.passes_answers.wait(PATIENCE)
                    self.request.sendall(data)

    def pass_requests(self, edge: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := self.request.recv(65536):
                edge.sendall(data)
            edge.shutdown(socket.SHUT_WR)


@pytest.fixture
def relay() -> Iterator[Relay]:
    with in_background(Relay()) as server:
        yield server


def open_cart(page: Page, site: str, shop: Shop, relay: Relay) -> None:
    """Over HTTP/2, Chromium drops a 103 that it reads before it has turned from sending to waiting.

    On loopback the edge can be that quick, so the relay holds the answer until Chromium waits for it.
    """
    page.goto(f"{site}/opens-the-connection")
    shop.page_asked_for.clear()
    relay.passes_answers.clear()
    with page.expect_navigation():
        page.evaluate("setTimeout(() => location.assign('/cart'))")
        assert shop.page_asked_for.wait(PATIENCE)
        # The thread that sent the request also keeps the cookies, and does its tasks in order.
        page.context.cookies()
        relay.passes_answers.set()


@pytest.mark.parametrize("protocol", ["h2", "h3"])
@pytest.mark.parametrize("source", ["learned", "origin"])
def test_a_logged_in_visitors_stylesheet_is_fetched_before_the_pages_head_arrives(
    programs: Programs, shop: Shop, relay: Relay, tmp_path: Path, protocol: str, source: str
) -> None:
    shop.sends_own_103 = source == "origin"
    programs.certificate(HOST)
    edge = programs.edge(
        f"""
        tls.listen = "127.0.0.1:0"
        tls.certs = [{{ cert = "site.pem", key = "site.key" }}]
        tls.http3 = {str(protocol == "h3").lower()}

        [[site]]
        origins = ["http://127.0.0.1:{shop.server_port}"]
        early_hints = true
        """
    )
    site = f"https://{HOST}:{edge.tls_port}"
    relay.edge_port = edge.tls_port
    address = f"127.0.0.1:{relay.server_address[1] if protocol == 'h2' else edge.tls_port}"
    flags = [
        f"--ignore-certificate-errors-spki-list={key_pin(edge, tmp_path)}",
        f"--host-resolver-rules=MAP {HOST} {address}, MAP * ~NOTFOUND",
        *([f"--origin-to-force-quic-on={HOST}:{edge.tls_port}"] if protocol == "h3" else []),
    ]
    with chromium(*flags, quic=protocol == "h3") as browser:
        if source == "learned":
            browser.new_page().goto(f"{site}/cart")
            assert shop.events == ["/cart", "/site.css"], "the first stranger gets no hint"
            shop.events.clear()
            shop.style_sent.clear()

        member = browser.new_context()
        member.add_cookies([{"name": "sessionid", "value": "1", "url": site}])
        page = member.new_page()
        open_cart(page, site, shop, relay)
        expect(page.locator("p")).to_have_css("color", "rgb(1, 2, 3)")
        timing = page.evaluate("performance.getEntriesByType('navigation')[0].toJSON()")
        style = page.evaluate("url => performance.getEntriesByName(url)[0].toJSON()", f"{site}/site.css")

    interim, final = timing["firstInterimResponseStart"], timing["finalResponseHeadersStart"]
    print(f"103 at {interim:.0f} ms, head at {final:.0f} ms")
    assert shop.events == ["/site.css", "/cart"], "it is fetched once, and before the page is sent"
    assert (timing["nextHopProtocol"], style["initiatorType"]) == (protocol, "early-hints")
    assert 0 < timing["firstInterimResponseStart"] < timing["finalResponseHeadersStart"]
