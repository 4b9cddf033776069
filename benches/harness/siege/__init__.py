"""Ordinary visitors beside clients that stall or take too much."""

import asyncio
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.synchronize import Event

from .. import origin, servers
from ..process import Failure
from ..report import Section, Target
from ..rig import MIB, Rig, progress
from .crowds import HTTP3_KINDS, KINDS, Crowd, Kind
from .visitors import RATE, Visit, Visitors, hold_back, slow_visitors

SERVERS = ("selvedge", "nginx", "varnish")
MEMORY_MIB = 64
ALLOWED_MIB = MEMORY_MIB * 1.25 + 64
SETTLING = 3
"""Seconds from the last stalled client's arrival to the start of the measurement."""
MOST_SOCKETS = 3300
"""What the kinds over TCP open together."""


@dataclass(frozen=True)
class Result:
    arriving: list[Visit]
    besieged: list[Visit]
    unserved: list[str] | None
    peak_mib: float


def share_right(visits: Sequence[Visit]) -> float:
    return 100 * sum(visit.is_right for visit in visits) / len(visits)


def p99(visits: Sequence[Visit]) -> float:
    return 1000 * statistics.quantiles((visit.seconds for visit in visits), n=100)[-1]


def besiege(crowd: Crowd, kinds: Sequence[Kind], arrived: Event) -> None:
    """In a process of its own, which yields the load's core to the visitors."""

    async def arrive() -> None:
        await asyncio.gather(*(kind(crowd) for kind in kinds))
        arrived.set()
        await asyncio.sleep(600)

    os.nice(19)
    asyncio.run(arrive())


async def measure(
    rig: Rig, server: servers.Server, held_port: int, kinds: Sequence[Kind], times: float
) -> Result:
    context = multiprocessing.get_context("spawn")
    h2_port = server.tls_port if server.kind == "nginx" else server.port
    http3 = rig.http3_command(server.tls_port) if server.kind == "selvedge" else None
    crowd = Crowd(server.port, h2_port, times * rig.scale, http3)
    arrived, visitors, done = context.Event(), Visitors(server.port), asyncio.Event()
    besiegers = context.Process(target=besiege, args=(crowd, kinds, arrived), daemon=True)
    held = await asyncio.start_server(hold_back, "127.0.0.1", held_port, backlog=4096)
    visiting = asyncio.create_task(visitors.run(done))
    slow = asyncio.create_task(slow_visitors(server.port)) if len(kinds) > 1 else None
    besiegers.start()
    try:
        while not arrived.is_set():
            if not besiegers.is_alive():
                raise Failure("the stalled clients failed to start")
            await asyncio.sleep(0.05)
        await asyncio.sleep(SETTLING)
        began = time.perf_counter()
        await asyncio.sleep(rig.seconds or 5)
        unserved = await slow if slow else None
        done.set()
        await visiting
        peak = server.process.memory("VmHWM") / MIB
    finally:
        besiegers.kill()
        besiegers.join()
        held.close()
    before, after = ([v for v in visitors.visits if (v.began >= began) == late] for late in (False, True))
    return Result(before, after, unserved, peak)


def run(rig: Rig) -> Section:
    most = min(10, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 500) // MOST_SOCKETS)
    every = KINDS | HTTP3_KINDS
    works: dict[str, tuple[Sequence[Kind], float]] = {
        "None": ([], 1),
        **{name: ([kind], 1) for name, kind in every.items()},
        "All together": (list(every.values()), 1),
        f"{most} times all": (list(every.values()), most),
    }
    peers = [kind for kind in SERVERS if kind in rig.servers]
    section = Section(
        "Siege",
        f"{RATE} ordinary requests a second, with a cache of {MEMORY_MIB} MiB. "
        "Each cell has the share answered rightly, and in brackets that while the stalled clients arrive; "
        "p99 in ms; and peak resident MiB.",
        ["Stalled or greedy clients", *(servers.NAMES[kind] for kind in peers)],
    )
    held_port, ours = rig.free_port(), {}
    for name, (kinds, times) in works.items():
        section.rows.append([name])
        for kind in peers:
            if name in HTTP3_KINDS and kind != "selvedge":
                section.rows[-1].append("No HTTP/3")
                continue
            settings = servers.Settings(memory_mib=MEMORY_MIB, siege=True, http3=True)
            with (
                origin.start_origin(rig, held_port) as source,
                servers.start(rig, kind, source.port, settings) as it,
            ):
                result = asyncio.run(measure(rig, it, held_port, kinds, times))
            cell = f"{share_right(result.besieged):.1f}% ({share_right(result.arriving):.1f}%)"
            cell += f" / {p99(result.besieged):,.1f} / {result.peak_mib:,.0f}"
            section.rows[-1].append(cell + "".join(f"; no {work}" for work in result.unserved or []))
            progress(f"  {name}, {kind}: {section.rows[-1][-1]}")
            if kind == "selvedge":
                ours[name] = result
    section.targets = targets(ours)
    return section


def targets(results: dict[str, Result]) -> list[Target]:
    alone = p99(results["None"].besieged)
    right = min(share_right(result.besieged) for result in results.values())
    arriving = min(share_right(result.arriving) for result in results.values())
    slowest = max(p99(result.besieged) for result in results.values()) / alone
    peak = max(result.peak_mib for result in results.values())
    unserved = [work for result in results.values() for work in result.unserved or []]
    return [
        Target("Siege", "99.9% answered rightly", f"{right:.2f}%", right >= 99.9),
        Target("Siege", "99% while the crowd arrives", f"{arriving:.2f}%", arriving >= 99),
        Target("Siege", "p99 ≤ 3 × alone", f"{slowest:.1f}×", slowest <= 3),
        Target("Siege", f"resident ≤ {ALLOWED_MIB:.0f} MiB", f"{peak:.0f} MiB", peak <= ALLOWED_MIB),
        Target("Siege", "slow visitors are served", ", ".join(unserved) or "all", not unserved),
    ]
