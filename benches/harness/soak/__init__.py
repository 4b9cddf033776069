"""Mixed traffic, purges and origin faults, with every body checked. All of it shares one core."""

import asyncio
from dataclasses import replace
from statistics import median

from .. import servers
from ..report import Section, Target
from ..rig import MIB, Rig, progress
from . import people
from .faulty_origin import FaultyOrigin
from .site import Site

DEFAULT_SECONDS = 600
READERS = 48
SAMPLES = 120
GROWTH, SLACK_MIB = 1.1, 4
SETTINGS = servers.Settings(memory_mib=32, threads=2, origin_timeout="2s")


async def soak(site: Site, server: servers.Server, origin_port: int, seconds: int) -> list[float]:
    """Returns resident memory in MiB, at even intervals."""
    origin, resident = FaultyOrigin(site, origin_port), []
    tasks = [asyncio.create_task(origin.run(cycle_seconds=min(40, seconds / 2)))]
    try:
        await asyncio.wait_for(origin.listening.wait(), 10)
        tasks.append(asyncio.create_task(people.edit(site, server.admin_port)))
        tasks += [asyncio.create_task(people.read(site, server.port, user)) for user in range(READERS)]
        for sample in range(1, SAMPLES + 1):
            ended, _ = await asyncio.wait(
                tasks, timeout=seconds / SAMPLES, return_when=asyncio.FIRST_COMPLETED
            )
            resident.append(server.process.memory() / MIB)
            for task in ended:
                task.result()
            if sample % (SAMPLES // 10) == 0:
                progress(
                    f"  {site.counts['Requests']:,} requests, {len(site.wrong)} wrong, {resident[-1]:.0f} MiB"
                )
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return resident


def run(rig: Rig) -> Section:
    seconds, site, origin_port = rig.seconds or DEFAULT_SECONDS, Site(), rig.free_port()
    with servers.start(replace(rig, server_core=rig.load_core), "selvedge", origin_port, SETTINGS) as server:
        resident = asyncio.run(soak(site, server, origin_port, seconds))

    def parts(count: int) -> list[float]:
        return [median(resident[at : at + SAMPLES // count]) for at in range(0, SAMPLES, SAMPLES // count)]

    _, early, _, late = parts(4)
    answered = sum(site.counts[f"Status {status}"] for status in (200, 206, 304))
    section = Section(
        "Soak",
        f"{seconds} s of {READERS} readers, an editor and a failing origin, on one core with Selvedge "
        f"({SETTINGS.threads} threads, `cache.memory` {SETTINGS.memory_mib} MiB). "
        "An answer is wrong if any byte differs, it is older than an answered hard purge, "
        "it is another reader's, or it never ends.",
        ["Count", "Value"],
        [[name, f"{count:,}"] for name, count in sorted(site.counts.items())],
        faults=site.wrong[:10] if answered else ["No request succeeded."],
    )
    section.rows += [
        ["Wrong answers", f"{len(site.wrong):,}"],
        ["Resident MiB, median of each tenth", ", ".join(f"{mib:.0f}" for mib in parts(10))],
        ["Resident MiB, highest sample", f"{max(resident):.0f}"],
    ]
    flat = f"flat memory: the last quarter's median ≤ {GROWTH} × the second's + {SLACK_MIB} MiB"
    section.targets = [
        Target("Soak", "no wrong answer", f"{len(site.wrong):,} of {answered:,}", not section.faults),
        Target("Soak", flat, f"{early:.0f}, then {late:.0f} MiB", late <= GROWTH * early + SLACK_MIB),
    ]
    return section
