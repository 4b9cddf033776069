"""Headless Chromium, which can reach nothing but loopback."""

import base64
import contextlib
import hashlib
import shutil
import ssl
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, expect, sync_playwright

from harness import PATIENCE, Edge, run

FLAGS = [
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=PATIENCE * 1000)


def key_pin(edge: Edge, folder: Path) -> str:
    """The hash of the edge's public key, as Chromium takes it."""
    certificate = folder / "served.pem"
    certificate.write_text(ssl.get_server_certificate(("127.0.0.1", edge.tls_port), timeout=PATIENCE))
    key = run("openssl", "x509", "-in", certificate, "-noout", "-pubkey")
    der = base64.b64decode("".join(key.splitlines()[1:-1]))
    return base64.b64encode(hashlib.sha256(der).digest()).decode()


@contextlib.contextmanager
def chromium(*flags: str, quic: bool = False) -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH"
    flags += ("--enable-quic" if quic else "--disable-quic",)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=[*FLAGS, *flags]) as launched,
    ):
        yield launched
