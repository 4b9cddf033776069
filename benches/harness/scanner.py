"""How long a known page's miss takes while a scanner floods the origin with made-up paths."""

import asyncio
import itertools
import statistics
import time
from contextlib import closing, suppress

from . import servers
from .process import Failure
from .report import Section, Target
from .rig import Rig
from .soak.site import parse_head
from .soak.wire import Connection

WORKERS = 16
PAGE_SECONDS = 0.05
SCANNERS = 400
MISSES = 20
SHARE = "unknown_path_share = 0.25"


async def start_application(port: int) -> asyncio.Server:
    """As under PHP-FPM, every request takes one of a few workers, also one for a missing page."""
    workers = asyncio.Semaphore(WORKERS)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError, EOFError, asyncio.CancelledError):
            while True:
                first, _ = parse_head(await reader.readuntil(b"\r\n\r\n"))
                async with workers:
                    await asyncio.sleep(PAGE_SECONDS)
                status = "404 Not Found" if first[1].startswith("/scan") else "200 OK"
                writer.write(
                    f"HTTP/1.1 {status}\r\nCache-Control: max-age=60\r\nContent-Length: 0\r\n\r\n".encode()
                )

    return await asyncio.start_server(serve, "127.0.0.1", port)


async def miss_ms(port: int, path: str, client: str) -> float:
    with closing(Connection(port)) as connection:
        started = time.perf_counter()
        answer = await connection.request(f"GET {path}", {"X-Forwarded-For": client})
        if (answer.status, answer.headers.get("x-cache")) != (200, "MISS"):
            raise Failure(f"{path} got {answer.status} {answer.headers}")
        return (time.perf_counter() - started) * 1e3


async def measure(port: int, origin_port: int) -> list[float]:
    """Median milliseconds: a known path in quiet, and in the flood a known path and a new one."""
    numbers = itertools.count()

    async def median(pattern: str, count: int) -> float:
        turns = itertools.islice(numbers, count)
        return statistics.median(
            [await miss_ms(port, pattern.format(n), f"192.0.2.{n % 250}") for n in turns]
        )

    async def scan() -> None:
        with closing(Connection(port)) as connection:
            while True:
                await connection.request(f"GET /scan/{next(numbers)}", {"X-Forwarded-For": "198.51.100.1"})

    with closing(await start_application(origin_port)):
        quiet = await median("/known?{}", MISSES)
        flood = [asyncio.create_task(scan()) for _ in range(SCANNERS)]
        await asyncio.sleep(1)
        flooded = [await median("/known?{}", MISSES), await median("/new/{}", MISSES // 4)]
        for task in flood:
            task.cancel()
        return [quiet, *flooded]


def run(rig: Rig) -> Section:
    section = Section(
        "Scanner",
        f"The origin has {WORKERS} workers, which is also `max_fetches`, and takes "
        f"{PAGE_SECONDS * 1e3:.0f} ms for any path. One address keeps {SCANNERS} requests for made-up paths "
        "in hand. Times are medians of misses, in ms.",
        ["Setting", "Known path, no flood", "Known path", "New page"],
    )
    for share in ("", SHARE):
        settings, origin_port = (
            servers.Settings(site=f"max_fetches = {WORKERS}\n{share}", is_behind_proxy=True),
            rig.free_port(),
        )
        with servers.start(rig, "selvedge", origin_port, settings) as server:
            quiet, known, new = asyncio.run(measure(server.port, origin_port))
        section.rows.append(
            [f"`{share}`" if share else "None", *(f"{ms:,.0f}" for ms in (quiet, known, new))]
        )
    goal = "A known page's miss takes at most twice its usual time"
    section.targets.append(Target(section.title, goal, f"{known / quiet:.2f} times", known <= 2 * quiet))
    return section
