"""Thousands of requests in hand at once: phones that read slowly, and a rush for one page."""

import asyncio
import resource
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from .. import servers
from ..report import Section, Target
from ..rig import MIB, Rig, progress
from ..siege.crowds import http1
from ..siege.visitors import FAULTS, read_head
from . import application
from .application import LARGE, PAGE, SLOW_SECONDS, visitor_address

PHONES = 5000
PHONE_RATE = 20_000
"""Bytes a second."""
RUSH = 8000
QUICK_VISITORS = 200
PATIENCE = 90


async def fetch(port: int, number: int, path: str, expected: bytes, rate: int | None = None) -> bool:
    with suppress(*FAULTS), socket.socket() as connection:
        # Loopback's usual buffer would swallow the whole download.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
        connection.setblocking(False)
        connection.bind(visitor_address(number))
        async with asyncio.timeout(PATIENCE):
            await asyncio.get_running_loop().sock_connect(connection, ("127.0.0.1", port))
            reader, writer = await asyncio.open_connection(sock=connection, limit=4 << 10)
            try:
                writer.write(http1(f"GET {path}"))
                await read_head(reader)
                step = rate or len(expected)
                for start in range(0, len(expected), step):
                    piece = expected[start : start + step]
                    await asyncio.sleep(1 if rate else 0)
                    if await reader.readexactly(len(piece)) != piece:
                        return False
                return True
            finally:
                writer.close()
    return False


async def with_quick_visitors(port: int, crowd: list[Awaitable[bool]]) -> tuple[int, int]:
    """How many of the crowd were served, and how many of those who ask for a small hit meanwhile."""
    await fetch(port, 0, "/page", PAGE)
    served = asyncio.gather(*crowd)
    quick = 0
    for number in range(QUICK_VISITORS):
        await asyncio.sleep(SLOW_SECONDS / QUICK_VISITORS)
        quick += await fetch(port, len(crowd) + number, "/page", PAGE)
    return sum(await served), quick


async def phones(port: int, count: int) -> tuple[int, int]:
    await fetch(port, 0, "/long/0", LARGE)
    return await with_quick_visitors(
        port, [fetch(port, n, "/long/0", LARGE, PHONE_RATE) for n in range(count)]
    )


async def rush(port: int, count: int) -> tuple[int, int]:
    return await with_quick_visitors(port, [fetch(port, number, "/slow", PAGE) for number in range(count)])


def run(rig: Rig) -> Section:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    names = [name for name in ("selvedge", "nginx") if name in rig.servers]
    section = Section(
        "Many requests at once",
        f"Each phone reads a stored file of {len(LARGE) // 1000} KB at {PHONE_RATE // 1000} KB/s. "
        f"The page of the rush is not stored yet, and takes {SLOW_SECONDS} s. A cell has how many were "
        f"served, how many of {QUICK_VISITORS} others got a hit meanwhile, and the peak resident MiB.",
        ["Crowd", *(servers.NAMES[name] for name in names)],
    )
    works: list[tuple[str, Callable[[int, int], Awaitable[tuple[int, int]]], int]] = [
        ("slow phones", phones, PHONES),
        ("at once for one page", rush, RUSH),
    ]
    for title, work, wanted in works:
        count = min(rig.scaled(wanted), int(files * 0.45))
        row = [f"{count:,} {title}"]
        for name in names:
            settings = servers.Settings(memory_mib=None, connections=2 * count + 1024, collapses=True)
            with application.start(rig) as origin, servers.start(rig, name, origin.port, settings) as server:
                with asyncio.Runner() as runner:
                    served, quick = runner.get_loop().run_until_complete(work(server.port, count))
                row.append(f"{served:,} / {quick} / {server.process.memory('VmHWM') / MIB:,.0f}")
                fetches = origin.slow_fetches.value
            progress(f"  {row[0]}, {name}: {row[-1]}")
            if name == "selvedge":
                measured = f"{served:,}, and {quick} of {QUICK_VISITORS} others"
                measured += f", with {fetches} fetch" + "es" * (fetches > 1) if fetches else ""
                is_met = (served, quick) == (count, QUICK_VISITORS) and fetches <= 1
                section.targets.append(Target(row[0], "All served", measured, is_met))
        section.rows.append(row)
    return section
