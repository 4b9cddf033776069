"""Clients that stall or take too much. Each opens its connections, sends what it sends, and keeps them."""

import asyncio
import socket
import struct
from asyncio.subprocess import PIPE, Process
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from .. import origin
from ..process import Failure
from ..rig import MIB

HOOK = "/.selvedge/hooks/cms?token=the-benchmark-secret"
STREAMS = 128
SLOW_RATE = 10_000
"""Bytes a second, for a phone and for a slow reader."""


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def literal(text: str) -> bytes:
    """RFC 7541, 5.2."""
    length, rest = [min(len(text), 127)], len(text) - 127
    while rest >= 0:
        length.append(rest if rest < 128 else rest % 128 + 128)
        rest = -1 if rest < 128 else rest // 128
    return bytes(length) + text.encode()


def http2(method: str, paths: Iterable[str], headers: dict[str, str]) -> bytes:
    """A connection whose streams have a window of 0. A POST sends one byte of its body."""
    out = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frame(4, 0, 0, struct.pack(">HI", 4, 0)), frame(4, 1, 0, b"")]
    for index, path in enumerate(paths):
        fields = {":method": method, ":scheme": "http", ":authority": "site.test", ":path": path, **headers}
        block = b"".join(b"\0" + literal(name) + literal(value) for name, value in fields.items())
        for start in range(0, len(block), 16384):
            flags = (start == 0 and method == "GET") | (start + 16384 >= len(block)) << 2
            out.append(frame(9 if start else 1, flags, 2 * index + 1, block[start : start + 16384]))
        if method == "POST":
            out.append(frame(0, 0, 2 * index + 1, b"x"))
    return b"".join(out)


def http1(line: str, *headers: str) -> bytes:
    return "\r\n".join((f"{line} HTTP/1.1", "Host: site.test", *headers, "", "")).encode()


@dataclass
class Crowd:
    port: int
    h2_port: int
    times: float
    """How many times the usual number of clients there are."""
    http3_command: list[str] | None
    """`None` if the server has no HTTP/3."""
    sockets: list[socket.socket] = field(default_factory=list)
    readers: list[asyncio.Task[None]] = field(default_factory=list)
    children: list[Process] = field(default_factory=list)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.times))

    async def hold_http3(self, count: int, how: str, prefix: str = "/") -> None:
        """In a child process, which ends when this one does."""
        if self.http3_command:
            command = [*self.http3_command, f"--connections={self.scaled(count)}", "stall", how, prefix]
            child = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
            self.children.append(child)
            if not (child.stdout and await child.stdout.readline()):
                raise Failure("the HTTP/3 client ended before its crowd had arrived")

    async def hold(self, count: int, port: int, message: Callable[[int], bytes], reads: bool = False) -> None:
        loop, turns = asyncio.get_running_loop(), asyncio.Semaphore(50)

        async def one(number: int) -> None:
            async with turns:
                connection = socket.socket()
                connection.setblocking(False)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
                self.sockets.append(connection)
                # Being refused, dropped or left unread is the server's right.
                with suppress(OSError):
                    async with asyncio.timeout(2):
                        await loop.sock_connect(connection, ("127.0.0.1", port))
                        await loop.sock_sendall(connection, message(number))
                    if reads:
                        self.readers.append(loop.create_task(read_slowly(connection)))

        await asyncio.gather(*map(one, range(self.scaled(count))))


async def read_slowly(connection: socket.socket) -> None:
    with suppress(OSError):
        while await asyncio.get_running_loop().sock_recv(connection, SLOW_RATE):
            await asyncio.sleep(1)


async def unread_streams(crowd: Crowd) -> None:
    def message(number: int) -> bytes:
        return http2("GET", (origin.path("200k", number * STREAMS + n) for n in range(STREAMS)), {})

    await crowd.hold(40, crowd.h2_port, message)


async def large_heads(crowd: Crowd) -> None:
    message = http2("GET", ["/held/never"] * STREAMS, {"x-padding": "x" * 60_000})
    await crowd.hold(20, crowd.h2_port, lambda _: message)


async def small_uploads(crowd: Crowd) -> None:
    await crowd.hold(
        2, crowd.h2_port, lambda _: http2("POST", ["/post/"] * STREAMS, {"content-length": "999"})
    )


async def large_uploads(crowd: Crowd) -> None:
    await crowd.hold(
        300, crowd.port, lambda _: http1("POST /post/", f"Content-Length: {MIB}") + bytes(100_000)
    )


async def webhooks(crowd: Crowd) -> None:
    await crowd.hold(
        20, crowd.port, lambda _: http1(f"POST {HOOK}", "Content-Length: 15000000") + bytes(4 * MIB)
    )
    body = b"[" + b'{"a":0},' * 2_000_000 + b"0]"
    await crowd.hold(1, crowd.port, lambda _: http1(f"POST {HOOK}", f"Content-Length: {len(body)}") + body)


async def unread_passes(crowd: Crowd) -> None:
    await crowd.hold(300, crowd.port, lambda number: http1(f"GET /private{origin.path('001m', number)}"))


async def slow_passes(crowd: Crowd) -> None:
    await crowd.hold(300, crowd.port, lambda n: http1(f"GET /private{origin.path('001m', n)}"), reads=True)


async def unread_hits(crowd: Crowd) -> None:
    await crowd.hold(2000, crowd.port, lambda _: http1(f"GET {origin.path('005m', 0)}"))


async def silent(crowd: Crowd) -> None:
    await crowd.hold(300, crowd.port, lambda _: b"")


async def compression(crowd: Crowd) -> None:
    await crowd.hold(
        4, crowd.port, lambda n: http1(f"GET {origin.path('005m', n)}", "Accept-Encoding: br, gzip")
    )


async def unread_quic_streams(crowd: Crowd) -> None:
    await crowd.hold_http3(40, "unread", "/200k/")


async def unfinished_quic_heads(crowd: Crowd) -> None:
    await crowd.hold_http3(20, "heads")


async def vanished_quic_readers(crowd: Crowd) -> None:
    await crowd.hold_http3(300, "vanish", "/private/001m/")


async def silent_quic(crowd: Crowd) -> None:
    await crowd.hold_http3(1000, "silent")


Kind = Callable[[Crowd], Awaitable[None]]
KINDS: dict[str, Kind] = {
    "40 × 128 unread streams of 200 KiB": unread_streams,
    "20 × 128 waiting heads of 60 KB": large_heads,
    "256 small uploads that stall": small_uploads,
    "300 large uploads that stall": large_uploads,
    "20 webhooks that stall, and one of 16 MB": webhooks,
    "300 unread passed bodies": unread_passes,
    "300 passed bodies read at 10 KB/s": slow_passes,
    "2,000 unread hits of 5 MiB": unread_hits,
    "300 silent connections": silent,
    "4 large files to compress": compression,
}
HTTP3_KINDS: dict[str, Kind] = {
    "HTTP/3: 40 × 128 unread streams of 200 KiB": unread_quic_streams,
    "HTTP/3: 20 × 128 heads that stop at 50 KB": unfinished_quic_heads,
    "HTTP/3: 300 passed bodies, not acknowledged": vanished_quic_readers,
    "HTTP/3: 1,000 silent connections": silent_quic,
}
