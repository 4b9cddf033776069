"""An origin that fails in every way that a cache can detect."""

import asyncio
import random
from contextlib import suppress

from .site import Site, parse_head, personal, render, varies

FAULTS = ("5xx", "hang-up", "truncated body", "stall before the head", "stall in the body")
STALL_SECONDS = 3
LIFETIMES = (
    "max-age=3600",
    "max-age=3600, stale-while-revalidate=30, stale-if-error=300",
    "max-age=2",
    "max-age=1, stale-while-revalidate=30",
    "max-age=3, stale-if-error=300",
    "max-age=5, must-revalidate",
    "max-age=3600",
)


class FaultyOrigin:
    def __init__(self, site: Site, port: int) -> None:
        self._site, self._port = site, port
        self._fault_rate = 0.01
        self._connections: set[asyncio.StreamWriter] = set()
        self.listening = asyncio.Event()

    async def run(self, cycle_seconds: float) -> None:
        """Each cycle is calm, then a storm of faults, then calm, then a stop."""
        while True:
            server = await asyncio.start_server(self._serve, "127.0.0.1", self._port)
            self.listening.set()
            try:
                for self._fault_rate, share in ((0.01, 0.5), (0.3, 0.1), (0.01, 0.35)):
                    await asyncio.sleep(cycle_seconds * share)
            finally:
                server.close()
                for writer in list(self._connections):
                    writer.transport.abort()
            self._site.counts["Origin fault: stop and restart"] += 1
            await asyncio.sleep(cycle_seconds * 0.05)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(writer)
        # A cancelled handler would be logged as an error when the soak ends.
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while await self._answer(await reader.readuntil(b"\r\n\r\n"), writer):
                await writer.drain()
        self._connections.discard(writer)
        writer.close()

    async def _answer(self, request: bytes, writer: asyncio.StreamWriter) -> bool:
        """Returns whether the connection stays open."""
        (_, target, _), headers = parse_head(request)
        head, body = self._respond(target, headers)
        fault = random.choice(FAULTS) if random.random() < self._fault_rate else None
        self._site.counts["Origin fetches"] += 1
        if fault:
            self._site.counts[f"Origin fault: {fault}"] += 1
        # The version is already chosen, so a purge during this wait races the fetch.
        await asyncio.sleep(STALL_SECONDS if fault == "stall before the head" else random.expovariate(100))
        if fault == "hang-up":
            return False
        if fault == "5xx":
            head, body = f"HTTP/1.1 {random.choice((500, 502, 503, 504))} Fault\r\nContent-Length: 0\r\n", b""
        cut = random.randrange(len(body) or 1)
        writer.write(f"{head}\r\n".encode() + body[:cut])
        if fault == "truncated body":
            return False
        if fault == "stall in the body":
            await asyncio.sleep(STALL_SECONDS)
        if not writer.is_closing():
            writer.write(body[cut:])
        return True

    def _respond(self, target: str, headers: dict[str, str]) -> tuple[str, bytes]:
        """The head without its last line break, and the body as it goes on the wire."""
        _, section, name = target.partition("?")[0].split("/")
        number = int(name.removeprefix("article-"))
        version = self._site.versions[number]
        etag, body = render(number, target, version, headers)
        private = personal(number) and "cookie" in headers
        # A cache may give an anonymous page to anyone unless told that it depends on the cookie. Half of
        # the personal articles say so; on the others, only `private` keeps one reader's page from another.
        vary = ["Accept-Language"] * varies(number) + ["Cookie"] * (number % 8 == 0)
        fields = (
            f"Cache-Control: {'private, max-age=60' if private else LIFETIMES[number % len(LIFETIMES)]}\r\n"
            f"ETag: {etag}\r\nSurrogate-Key: {name} {section}\r\n"
        ) + (f"Vary: {', '.join(vary)}\r\n" if vary else "")
        if headers.get("if-none-match") == etag:
            return f"HTTP/1.1 304 Not Modified\r\n{fields}", b""
        if number % 5 == 1 and body:
            chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
            return f"HTTP/1.1 200 OK\r\n{fields}Transfer-Encoding: chunked\r\n", chunked
        return f"HTTP/1.1 200 OK\r\n{fields}Content-Length: {len(body)}\r\n", body
