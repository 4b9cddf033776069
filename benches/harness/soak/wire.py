"""A kept-alive HTTP/1.1 client that keeps whatever arrived of a broken body."""

import asyncio
from dataclasses import dataclass, field

from .site import parse_head

TIMEOUT_SECONDS = 60


@dataclass
class Answer:
    status: int = 0
    """Zero until a head has arrived."""
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    complete: bool = False


class Connection:
    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    def close(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None

    async def request(
        self, line: str, headers: dict[str, str], pause: float = 0, leave: bool = False
    ) -> Answer:
        """Sleeps `pause` after each read. With `leave`, hangs up after the first. Raises TimeoutError."""
        answer = Answer()
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        async with asyncio.timeout(TIMEOUT_SECONDS):
            self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
            reader, writer = self._streams
            try:
                writer.write(f"{line} HTTP/1.1\r\nHost: 127.0.0.1:{self._port}\r\n{fields}\r\n".encode())
                first, answer.headers = parse_head(await reader.readuntil(b"\r\n\r\n"))
                answer.status = int(first[1])
                if answer.status != 304:
                    await read_body(reader, answer, pause, leave)
                answer.complete = True
            except (ConnectionError, EOFError):
                pass
        if not answer.complete or answer.headers.get("connection") == "close":
            self.close()
        return answer


async def read_body(reader: asyncio.StreamReader, answer: Answer, pause: float, leave: bool) -> None:
    async def read(count: int) -> None:
        while count:
            data = await reader.read(min(count, 1 << 16))
            answer.body += data
            count -= len(data)
            if leave or not data:
                raise EOFError
            if pause:
                await asyncio.sleep(pause)

    if "content-length" in answer.headers:
        await read(int(answer.headers["content-length"]))
        return
    while count := int(await reader.readuntil(b"\r\n"), 16):
        await read(count)
        await reader.readexactly(2)
    await reader.readexactly(2)
