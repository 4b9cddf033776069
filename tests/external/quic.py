"""HTTP/3 clients that are not ours, and a relay that loses and reorders their packets."""

import asyncio
import contextlib
import random
import select
import socket
import threading
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import ConnectionTerminated, QuicEvent, StreamReset

from harness import PATIENCE, run

HOST = "site.test"


@dataclass
class Answer:
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    ended: asyncio.Future = field(default_factory=asyncio.Future)

    @property
    def outcome(self) -> str:
        return f"{self.headers[':status']} {self.headers.get('x-cache', '')}".strip()


class BrokenError(Exception):
    """The stream was reset, or its connection closed, with this code."""


class Aioquic(QuicConnectionProtocol):
    def __init__(self, *arguments, **options) -> None:
        super().__init__(*arguments, **options)
        self.http = H3Connection(self._quic)
        self.answers: dict[int, Answer] = {}

    def quic_event_received(self, event: QuicEvent) -> None:
        for part in self.http.handle_event(event):
            answer = self.answers[part.stream_id]
            if isinstance(part, HeadersReceived):
                answer.headers |= {name.decode(): value.decode() for name, value in part.headers}
            elif isinstance(part, DataReceived):
                answer.body += part.data
            if isinstance(part, HeadersReceived | DataReceived) and part.stream_ended:
                self.answers.pop(part.stream_id).ended.set_result(None)
        for stream in list(self.answers):
            is_reset = isinstance(event, StreamReset) and event.stream_id == stream
            if is_reset or isinstance(event, ConnectionTerminated):
                self.answers.pop(stream).ended.set_exception(BrokenError(event.error_code))

    async def fetch(self, line: str, headers: Mapping[str, str] | None = None, body: bytes = b"") -> Answer:
        method, _, path = line.rpartition(" ")
        fields = {":method": method or "GET", ":scheme": "https", ":path": path}
        fields |= {":authority": self._quic.configuration.server_name, **(headers or {})}
        stream = self._quic.get_next_available_stream_id()
        answer = self.answers[stream] = Answer()
        self.http.send_headers(stream, [(n.encode(), v.encode()) for n, v in fields.items()], not body)
        if body:
            self.http.send_data(stream, body, True)
        self.transmit()
        await asyncio.wait_for(answer.ended, 4 * PATIENCE)
        return answer


@contextlib.asynccontextmanager
async def aioquic(port: int, root: str, host: str = HOST) -> AsyncIterator[Aioquic]:
    """`root` is the one certificate that it trusts."""
    settings = QuicConfiguration(alpn_protocols=["h3"], server_name=host, cadata=root.encode())
    async with connect("127.0.0.1", port, configuration=settings, create_protocol=Aioquic) as client:
        yield client


def ngtcp2(port: int, folder: Path, paths: list[str], *options: str | Path) -> list[bytes]:
    """The bodies, each of which it saves under its path's last part."""
    folder.mkdir()
    options += ("--quiet", "--exit-on-all-streams-close", f"--download={folder}", f"--sni={HOST}")
    run(
        "gtlsclient",
        *options,
        "127.0.0.1",
        str(port),
        *(f"https://{HOST}{path}" for path in paths),
        timeout=120,
    )
    return [(folder / Path(path).name).read_bytes() for path in paths]


class LossyRelay:
    """In each direction it drops 2% of the packets, and holds 2% back until five more have passed."""

    def __init__(self, server_port: int) -> None:
        self.front, self.back = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        for end in (self.front, self.back):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
            end.bind(("127.0.0.1", 0))
        self.port, self.server = self.front.getsockname()[1], ("127.0.0.1", server_port)
        self.dropped = self.reordered = 0
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.carry)
        self.thread.start()

    def carry(self) -> None:
        chance, client = random.Random(2), None
        held: dict[socket.socket, list[list]] = {self.front: [], self.back: []}
        while not self.stopping.is_set():
            for end in select.select([self.front, self.back], [], [], 0.05)[0]:
                packet, sender = end.recvfrom(65536)
                client = sender if end is self.front else client
                out, to = (self.back, self.server) if end is self.front else (self.front, client)
                fate = chance.random()
                self.dropped += fate < 0.02
                self.reordered += 0.02 <= fate < 0.04
                if fate >= 0.02:
                    held[end].append([6 if fate < 0.04 else 1, packet])
                for entry in held[end]:
                    entry[0] -= 1
                    if not entry[0]:
                        out.sendto(entry[1], to)
                held[end] = [entry for entry in held[end] if entry[0]]

    def close(self) -> None:
        self.stopping.set()
        self.thread.join()
        self.front.close()
        self.back.close()
