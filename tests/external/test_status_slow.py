"""The status page says where a slow request's time went, and what to do about it."""

import contextlib
import re
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Browser, expect

from harness import PATIENCE, Programs, until
from scripted_origin import Origin
from status_page import Status, opened, settings

# How long each delay lasts once it has begun. It is well over the 100 ms that make a request slow.
DELAY = 0.5
MORE = """
max_fetches = 1
[[site]]
name = "far"
hosts = ["far.test"]
origins = "https://127.0.0.1:{port}"
origin_connect_timeout = "500ms"
"""


@pytest.fixture
def silent_port() -> Iterator[int]:
    """It never answers a TLS handshake."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def be_slow_in_every_way(status: Status, origin: Origin) -> None:
    address = urlsplit(status.edge.url)
    with (
        ThreadPoolExecutor(4) as pool,
        contextlib.closing(socket.create_connection((address.hostname, address.port), PATIENCE)) as upload,
    ):
        upload.sendall(b"POST /upload HTTP/1.1\r\nHost: news.test\r\nContent-Length: 2\r\n\r\na")
        pool.submit(status.visit, "/slow/report", Host="shop.test")
        assert origin.is_holding.wait(PATIENCE)
        pool.submit(status.visit, "/slow/report", Host="shop.test")
        pool.submit(status.visit, "/quick", Host="shop.test")
        until("all three wait", lambda: status.api("/stats?site=shop")["waiting"] == 3)
        pool.submit(status.visit, "/distant", Host="far.test")
        time.sleep(DELAY)
        origin.release()
        upload.sendall(b"b")
        assert upload.recv(100).startswith(b"HTTP/1.1 204")


@pytest.mark.parametrize("on_phone", [False, True], ids=["wide", "phone"])
def test_each_cause_of_a_delay_is_told_apart(
    shared_browser: Browser, programs: Programs, scripted_origin: Origin, silent_port: int, on_phone: bool
) -> None:
    edge = programs.edge(settings(scripted_origin) + MORE.format(port=silent_port))
    with opened(shared_browser, edge, on_phone) as status:
        expect(status("#slow")).to_contain_text("No request has taken 100 ms in the last 10 minutes.")
        status.watch()
        status("h1").scroll_into_view_if_needed()
        be_slow_in_every_way(status, scripted_origin)
        queued = edge.process.prints(r"shop.test/quick .* id=(\w+)")[1]
        origin = f"Origin {scripted_origin.url}"
        for request, cause, step, also in [
            ("/quick", "A full queue.", "In the queue", f"raise max_fetches.*{origin}.*Request id {queued}"),
            ("/distant", "A slow connection to the origin.", "Connecting", "Check DNS"),
            ("/slow/report", "A slow origin.", "At the origin", origin),
            ("/slow/report", "Another request's fetch.", "Waiting for another's fetch", "began the fetch"),
            ("/upload", "A slow visitor.", "With the visitor", "need no change"),
        ]:
            row = status.row("#slow", cause)
            expect(row).to_have_text(re.compile(f"{request}.*{also}"))
            longest = re.compile(rf"^{step} [\d.]+ m?s$")
            expect(row.locator(".steps strong")).to_have_text(longest)
            expect(status.row("#live", request).locator(".steps strong", has_text=longest)).to_have_count(1)
        expect(status.row("#live", "/quick")).to_contain_text(origin)
        assert status.page.evaluate("document.documentElement.scrollWidth") == (390 if on_phone else 1280)
        status.check_accessibility()
        status.page.get_by_role("combobox", name="Site").select_option("far")
        expect(status("#slow tbody tr")).to_have_text([re.compile("/distant")])
