"""An origin that takes WebSockets and can be slow. It is a process of its own, for the sake of open files."""

import asyncio
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized

from ..rig import Rig

PAGE = b"x" * 1024
LARGE = bytes(range(250)) * 1000
SLOW_SECONDS = 3
"""How long it takes for `/slow`."""


@dataclass(frozen=True)
class Application:
    port: int
    slow_fetches: "Synchronized[int]"


def serve_forever(listener: socket.socket, slow_fetches: "Synchronized[int]") -> None:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError, EOFError):
            while (path := (await reader.readuntil(b"\r\n\r\n")).split()[1]) != b"/socket":
                if path == b"/slow":
                    slow_fetches.value += 1
                    await asyncio.sleep(SLOW_SECONDS)
                body = LARGE if path.startswith(b"/long/") else PAGE
                head = "HTTP/1.1 200 OK\r\nCache-Control: max-age=3600\r\nContent-Type: text/html\r\n"
                writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            writer.write(
                b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
            )
            while echoed := await reader.read(1024):
                writer.write(echoed)

    async def main() -> None:
        await (await asyncio.start_server(serve, sock=listener, backlog=4096)).serve_forever()

    asyncio.run(main())


@contextmanager
def start(rig: Rig) -> Iterator[Application]:
    context = multiprocessing.get_context("spawn")
    application = Application(rig.free_port(), context.Value("i", 0))
    with socket.create_server(("127.0.0.1", application.port), backlog=4096) as listener:
        process = context.Process(
            target=serve_forever, args=(listener, application.slow_fetches), daemon=True
        )
        process.start()
    try:
        yield application
    finally:
        process.kill()
        process.join()


def visitor_address(number: int) -> tuple[str, int]:
    """A loopback address of its own for each visitor."""
    return f"127.{1 + number // 62_500}.{number // 250 % 250}.{1 + number % 250}", 0
