"""How long a reader's miss takes while a swarm asks for five times what the origin can do."""

import asyncio
import itertools
import random
import resource
import statistics
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address

from .. import servers
from ..process import Failure
from ..report import Section, Target
from ..rig import Rig
from ..soak.site import parse_head

WORKERS = 16
PAGE_SECONDS = 0.1
OVERLOAD = 5
ADDRESSES = 2000
FIRST_CRAWLER, FIRST_NEWCOMER = IPv4Address("127.10.0.1"), IPv4Address("127.20.0.1")
READER = "127.30.0.1"
MISSES = 20
SWARM_LEAD_SECONDS = 10
"""The swarm has run for this long before anything is timed."""
TIMEOUT_SECONDS = 20


@dataclass
class Result:
    quiet: list[float]
    readers: list[float]
    newcomers: list[float]
    """Milliseconds. A request that failed counts as the timeout."""
    asked_per_second: float
    served_per_second: float


async def start_application(port: int) -> asyncio.Server:
    """As under PHP-FPM, requests wait in order for one of a few workers."""
    workers = asyncio.Semaphore(WORKERS)
    page = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nCache-Control: max-age=600\r\n"

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError, EOFError, asyncio.CancelledError):
            while True:
                await reader.readuntil(b"\r\n\r\n")
                async with workers:
                    await asyncio.sleep(PAGE_SECONDS * random.uniform(0.8, 1.2))
                writer.write(page + b"Content-Length: 0\r\n\r\n")

    return await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)


async def is_served(port: int, source: str, target: str) -> bool:
    """Asks on a new connection from the address `source`."""
    with suppress(OSError, EOFError):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(source, 0))
            with closing(writer):
                writer.write(f"GET {target} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode())
                first, _ = parse_head(await reader.readuntil(b"\r\n\r\n"))
                return first[1] == "200"
    return False


async def measure(port: int, origin_port: int, most_open: int) -> Result:
    numbers = itertools.count()
    crawled: Counter[str] = Counter()
    crawling: set[asyncio.Task[None]] = set()

    async def miss_ms(source: str, delay: float) -> float:
        await asyncio.sleep(delay)
        started = time.perf_counter()
        served = await is_served(port, source, f"/search?q={next(numbers)}")
        return 1e3 * (time.perf_counter() - started if served else TIMEOUT_SECONDS)

    async def misses_ms(sources: list[str]) -> list[float]:
        """Each starts at its own time, so that a slow answer does not put the others off."""
        return await asyncio.gather(*(miss_ms(source, 0.37 * turn) for turn, source in enumerate(sources)))

    async def crawl(source: str) -> None:
        served = await is_served(port, source, f"/search?q={next(numbers)}")
        crawled["served"] += served

    async def swarm() -> None:
        started = time.perf_counter()
        for turn in itertools.count():
            due = started + turn * PAGE_SECONDS / WORKERS / OVERLOAD
            await asyncio.sleep(due - time.perf_counter())
            if len(crawling) < most_open:
                crawled["asked"] += 1
                task = asyncio.create_task(crawl(str(FIRST_CRAWLER + turn % ADDRESSES)))
                crawling.add(task)
                task.add_done_callback(crawling.discard)

    with closing(await start_application(origin_port)):
        # The second is a hit, which makes it a reader.
        for _ in range(2):
            if not await is_served(port, READER, "/"):
                raise Failure("the front page was not served")
        quiet = await misses_ms([READER] * MISSES)
        swarming = asyncio.create_task(swarm())
        await asyncio.sleep(SWARM_LEAD_SECONDS)
        crawled.clear()
        started = time.perf_counter()
        readers, newcomers = await asyncio.gather(
            misses_ms([READER] * MISSES), misses_ms([str(FIRST_NEWCOMER + turn) for turn in range(MISSES)])
        )
        seconds = time.perf_counter() - started
        for task in (swarming, *crawling):
            task.cancel()
        return Result(quiet, readers, newcomers, crawled["asked"] / seconds, crawled["served"] / seconds)


def run(rig: Rig) -> Section:
    capacity = WORKERS / PAGE_SECONDS
    section = Section(
        "Crawlers",
        f"The origin has {WORKERS} workers and takes about {PAGE_SECONDS * 1e3:.0f} ms for a page. "
        f"{ADDRESSES:,} addresses ask for unique queries of one path, {OVERLOAD * capacity:,.0f} a second. "
        f"Selvedge has its default settings. Times are of {MISSES} misses, in ms, and one that fails counts "
        f"as {TIMEOUT_SECONDS} s.",
        [
            "Server",
            "Median, no swarm",
            "Reader's median",
            "Reader's slowest",
            "First visit's median",
            "Crawlers' requests a second",
            "Of those, served",
        ],
    )
    # This process holds both the crawlers' connections and the origin's.
    most_open = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 100) // 2
    for kind in ["selvedge", *(["nginx"] if "nginx" in rig.servers else [])]:
        origin_port = rig.free_port()
        with servers.start(
            rig, kind, origin_port, servers.Settings(memory_mib=None, connections=16_000)
        ) as server:
            result = asyncio.run(measure(server.port, origin_port, most_open))
        quiet, reader, newcomer = map(statistics.median, (result.quiet, result.readers, result.newcomers))
        times = (quiet, reader, max(result.readers), newcomer)
        figures = (*times, result.asked_per_second, result.served_per_second)
        section.rows.append([servers.NAMES[kind], *(f"{figure:,.0f}" for figure in figures)])
        if kind == "selvedge":
            overload = result.asked_per_second / capacity
            goal = (
                f"At {OVERLOAD} times the origin's rate, a reader's miss takes at most twice its usual time"
            )
            measured = f"{reader / quiet:.2f} times, at {overload:.1f} times its rate"
            is_met = reader <= 2 * quiet and overload >= 0.9 * OVERLOAD
            section.targets.append(Target(section.title, goal, measured, is_met))
    return section
