"""Whether idle connections are kept, and what each takes in resident memory."""

import resource
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from .. import servers
from ..report import Section, Target
from ..rig import Rig, progress
from ..siege.crowds import frame, http1, literal
from . import application
from .application import PAGE, visitor_address

SETTLING = 8
"""Seconds from the last connection's request until memory is read."""
NEWCOMERS = 200
BROWSER = {
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "accept-language": "en-GB,en;q=0.9",
    "sec-fetch-mode": "navigate",
}
BROWSER_LINES = [f"{name}: {value}" for name, value in BROWSER.items()]

Use = Callable[[], None]
"""Uses a connection once more, and raises `OSError` if that fails."""


def receive(connection: socket.socket, count: int) -> bytes:
    received = b""
    while len(received) < count:
        if not (piece := connection.recv(count - len(received))):
            raise ConnectionError("it was closed")
        received += piece
    return received


def receive_until(connection: socket.socket, start: bytes, end: bytes) -> None:
    received = b""
    while not received.endswith(end):
        received += (piece := connection.recv(4096))
        if not piece or not received.startswith(start[: len(received)]):
            raise ConnectionError(f"it answered {received[:40]!r}")


def connect(port: int, number: int, sockets: ExitStack) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port), 10, visitor_address(number))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sockets.enter_context(connection)


def plain(server: servers.Server, number: int, sockets: ExitStack) -> Use:
    connection = connect(server.port, number, sockets)

    def use() -> None:
        connection.sendall(http1("GET /page", *BROWSER_LINES))
        receive_until(connection, b"HTTP/1.1 200", PAGE)

    return use


TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE
TLS.set_alpn_protocols(["h2"])


def http2(server: servers.Server, number: int, sockets: ExitStack) -> Use:
    connection = sockets.enter_context(TLS.wrap_socket(connect(server.tls_port, number, sockets)))
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b""))
    fields = {":method": "GET", ":scheme": "https", ":authority": "site.test", ":path": "/page", **BROWSER}
    # As a browser does, it has the server remember each field.
    block = b"".join(b"\x40" + literal(name) + literal(value) for name, value in fields.items())
    streams = iter(range(1, 99, 2))

    def use() -> None:
        connection.sendall(frame(1, 5, next(streams), block))
        body = b""
        while body != PAGE:
            head = receive(connection, 9)
            payload, kind, flags = receive(connection, int.from_bytes(head[:3])), head[3], head[4]
            body += payload if kind == 0 else b""
            if kind in (3, 7) or not PAGE.startswith(body):
                raise ConnectionError("it was reset, told to go away, or refused")
            if (kind, flags) == (4, 0):
                connection.sendall(frame(4, 1, 0, b""))

    return use


def tunnel(server: servers.Server, number: int, sockets: ExitStack) -> Use:
    connection = connect(server.port, number, sockets)
    connection.sendall(http1("GET /socket", "Connection: upgrade", "Upgrade: websocket", *BROWSER_LINES))
    receive_until(connection, b"HTTP/1.1 101", b"\r\n\r\n")

    def use() -> None:
        connection.sendall(b"ping")
        receive_until(connection, b"ping", b"ping")

    return use


@dataclass(frozen=True)
class Kind:
    name: str
    open: Callable[[servers.Server, int, ExitStack], Use]
    wanted: int
    share_of_files: float
    """How many there can be for each file that the server may open."""


KINDS = [
    Kind("plain HTTP/1.1", plain, 50_000, 0.8),
    Kind("TLS with HTTP/2", http2, 50_000, 0.8),
    Kind("WebSockets", tunnel, 20_000, 0.4),
]


@dataclass(frozen=True)
class Result:
    kept: int
    newcomers_served: int
    kib_each: float


def works(use: Use) -> bool:
    with suppress(OSError):
        use()
        return True
    return False


def resident_with_one(rig: Rig, name: str, origin_port: int, kind: Kind) -> int:
    """nginx is sized for few connections here, so that what it allocates ahead for each one counts."""
    with (
        servers.start(rig, name, origin_port, servers.Settings(memory_mib=None, connections=64)) as server,
        ExitStack() as sockets,
    ):
        plain(server, 0, sockets)()
        kind.open(server, 0, sockets)()
        return server.process.memory()


def measure(rig: Rig, name: str, origin_port: int, kind: Kind, count: int) -> Result:
    before = resident_with_one(rig, name, origin_port, kind)
    # nginx closes idle connections once a sixteenth of these is left.
    settings = servers.Settings(memory_mib=None, connections=round(count * 0.9 / kind.share_of_files) + 256)
    with servers.start(rig, name, origin_port, settings) as server, ExitStack() as sockets:
        plain(server, 0, sockets)()
        uses = []
        for number in range(count):
            with suppress(OSError):
                use = kind.open(server, number, sockets)
                use()
                uses.append(use)
        time.sleep(SETTLING)
        kib_each = (server.process.memory() - before) / count / 1024
        served = 0
        for number in range(NEWCOMERS):
            with ExitStack() as own, suppress(OSError):
                served += works(plain(server, count + number, own))
        return Result(sum(map(works, uses)), served, kib_each)


def run(rig: Rig) -> Section:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    names = [name for name in ("selvedge", "nginx") if name in rig.servers]
    section = Section(
        "Idle connections",
        f"Each is used once, idles for {SETTLING} s or more, and is used again. Meanwhile {NEWCOMERS} "
        "newcomers each ask for a hit. A cell has how many were kept, how many newcomers were served, and "
        f"the resident KiB for each connection. A process may open {files:,} files here.",
        ["Connections", *(servers.NAMES[name] for name in names)],
    )
    for kind in KINDS:
        count = min(rig.scaled(kind.wanted), int(files * kind.share_of_files))
        work = f"{count:,} {kind.name}"
        results = {}
        for name in names:
            with application.start(rig) as origin:
                results[name] = measure(rig, name, origin.port, kind, count)
            progress(f"  {work}, {name}: {results[name]}")
        cells = (f"{it.kept:,} / {it.newcomers_served} / {it.kib_each:.2f}" for it in results.values())
        section.rows.append([work, *cells])
        ours = results["selvedge"]
        is_met = (ours.kept, ours.newcomers_served) == (count, NEWCOMERS)
        measured = f"{ours.kept:,} kept, {ours.newcomers_served} of {NEWCOMERS} hits"
        section.targets.append(Target(work, "All kept, and every hit served", measured, is_met))
        if "nginx" in results:
            ratio = ours.kib_each / results["nginx"].kib_each
            section.targets.append(Target(work, "Memory ≤ 1.5 × nginx's", f"{ratio:.2f}×", ratio <= 1.5))
    return section
