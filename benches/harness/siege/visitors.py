"""Ordinary visitors at a fixed rate, and honest slow ones."""

import asyncio
import itertools
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

from .. import origin
from .crowds import SLOW_RATE, http1

RATE = 400
PATIENCE = 5
"""Seconds, after which a request counts as unanswered."""
PHONE_SECONDS = 21
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
FAULTS = (OSError, EOFError, ValueError, KeyError, asyncio.LimitOverrunError)


@dataclass(frozen=True)
class Visit:
    began: float
    seconds: float
    is_right: bool


async def read_head(reader: asyncio.StreamReader) -> dict[bytes, bytes]:
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
    if not first.startswith(b"http/1.1 200"):
        raise ValueError(first)
    return dict(line.partition(b": ")[::2] for line in lines)


async def read_body(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int((await read_head(reader))[b"content-length"]))


class Visitors:
    """Of ten requests, seven are hits, two are misses and one is a POST. Every eleventh connects anew."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.visits: list[Visit] = []
        self.idle: list[Connection] = []

    async def run(self, until: asyncio.Event) -> None:
        started = time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for number in itertools.takewhile(lambda _: not until.is_set(), itertools.count()):
                await asyncio.sleep(started + number / RATE - time.perf_counter())
                group.create_task(self.visit(number))
        for _, writer in self.idle:
            writer.close()

    async def visit(self, number: int) -> None:
        path = origin.path("page", number % 10 if number % 10 < 7 else number + 10)
        request = http1(f"GET {path}")
        if number % 10 == 9:
            path = origin.path("post", number)
            request = http1(f"POST {path}", "Content-Length: 500") + bytes(500)
        began, is_right, writer = time.perf_counter(), False, None
        with suppress(*FAULTS):
            async with asyncio.timeout(PATIENCE):
                reader, writer = await self.connection(is_new=number % 11 == 0)
                writer.write(request)
                is_right = await read_body(reader) == origin.body(path)
        self.visits.append(Visit(began, time.perf_counter() - began, is_right))
        if writer and is_right and number % 11:
            self.idle.append((reader, writer))
        elif writer:
            writer.close()

    async def connection(self, is_new: bool) -> Connection:
        while self.idle and not is_new:
            reader, writer = self.idle.pop()
            # As a browser does, it passes over one that the server has closed.
            if not reader.at_eof():
                return reader, writer
            writer.close()
        return await asyncio.open_connection("127.0.0.1", self.port)


async def phone_connection(port: int) -> Connection:
    """With small buffers, since loopback's would swallow the whole download."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 10)
    connection.setblocking(False)
    await asyncio.get_running_loop().sock_connect(connection, ("127.0.0.1", port))
    return await asyncio.open_connection(sock=connection, limit=2 << 10)


async def download(connection: Connection, path: str) -> bool:
    (reader, writer), body = connection, b""
    writer.write(http1(f"GET {path}"))
    length = int((await read_head(reader))[b"content-length"])
    while len(body) < length:
        body += await reader.readexactly(min(SLOW_RATE // 10, length - len(body)))
        await asyncio.sleep(0.1)
    return body == origin.file("200k")


async def upload(connection: Connection, path: str) -> bool:
    (reader, writer), pieces = connection, 200
    writer.write(http1(f"POST {path}", f"Content-Length: {pieces * SLOW_RATE // 10}"))
    for _ in range(pieces):
        writer.write(bytes(SLOW_RATE // 10))
        await writer.drain()
        await asyncio.sleep(0.1)
    return await read_body(reader) == origin.body(path)


async def listen(connection: Connection, path: str) -> bool:
    connection[1].write(http1(f"GET {path}"))
    return bool(await read_head(connection[0]) and await connection[0].readuntil(b"data: at last"))


async def slow_visitors(port: int) -> list[str]:
    """The honest slow visitors who were not served."""
    works = {
        "stored download": (download, origin.path("200k", 10**9)),
        "passed download": (download, "/private" + origin.path("200k", 0)),
        "upload": (upload, origin.path("post", 0)),
        "event stream": (listen, "/held/events"),
    }

    async def is_served(name: str) -> bool:
        work, path = works[name]
        with suppress(*FAULTS):
            async with asyncio.timeout(3 * PHONE_SECONDS):
                connection = await phone_connection(port)
                try:
                    return await work(connection, path)
                finally:
                    connection[1].close()
        return False

    return [
        name for name, ok in zip(works, await asyncio.gather(*map(is_served, works)), strict=True) if not ok
    ]


async def hold_back(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """The part of the origin that idles: an event stream, and a page that never comes."""
    with suppress(*FAULTS, asyncio.CancelledError):
        if b"/held/events" in await reader.readuntil(b"\r\n\r\n"):
            writer.write(
                b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-store\r\n\r\n"
            )
            await asyncio.sleep(PHONE_SECONDS)
            writer.write(b"data: at last\n\n")
        else:
            await reader.read()
    writer.close()
