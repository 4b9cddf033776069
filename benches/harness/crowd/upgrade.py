"""How much of a full memory is still a hit after an upgrade, while visitors go on asking."""

import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from .. import admin, client, origin, servers
from ..process import Failure, Process
from ..report import Section, Target
from ..rig import MIB, Rig

OBJECTS = 100_000
VISITORS = 4
LEAST_HITS = 0.95
TIMEOUT_SECONDS = 120


def visit(port: int, numbers: list[int], done: threading.Event) -> tuple[int, list[str]]:
    """Asks until `done`, and never tries again. Gives the count of requests, and what went wrong."""
    requests, faults = 0, []
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(numbers)):
            path = origin.path("page", number)
            requests += 1
            try:
                connection.request("GET", path)
                response = connection.getresponse()
                if (response.status, response.read()) != (200, origin.body(path)):
                    faults.append(f"{path} got a wrong answer, with status {response.status}")
            except (OSError, HTTPException) as error:
                faults.append(f"{path} failed: {error!r}")
                connection.close()
    return requests, faults


def resident(process: Process) -> int:
    """Of the old process and the new together. Pages that they share, such as the program's, count once."""
    total = 0
    for pid in process.tree():
        with suppress(OSError):
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:"))
    return total


def upgrade(server: servers.Server) -> tuple[float, int]:
    """The seconds until the old process has exited, and the most memory that was resident meanwhile."""
    old = server.process.child
    started, peak = time.perf_counter(), 0
    os.kill(old.pid, signal.SIGUSR2)
    while old.poll() is None:
        if time.perf_counter() - started > TIMEOUT_SECONDS:
            raise Failure(f"the old process did not exit:\n{server.process.errors.read_text()[-2000:]}")
        peak = max(peak, resident(server.process))
        time.sleep(0.02)
    if old.returncode != 0 or admin.statistic(server, "pid") == old.pid:
        raise Failure(f"the upgrade failed:\n{server.process.errors.read_text()[-2000:]}")
    return time.perf_counter() - started, peak


def run(rig: Rig) -> Section:
    count = rig.scaled(OBJECTS)
    section = Section(
        "Upgrade",
        f"Selvedge has {count:,} pages of 1 KiB in memory, and no disk. It gets SIGUSR2 while {VISITORS} "
        "visitors ask for them by Zipf's law, and then each page is asked for. A page is lost if the origin "
        "saw it again. Memory is that of both processes, in MiB.",
        ["Still hits", "Requests meanwhile", "Failed", "Seconds", "Memory before", "At most", "After"],
    )
    draws = origin.zipf(count, 100_000)
    with (
        origin.start_origin(rig) as source,
        servers.start(rig, "selvedge", source.port, servers.Settings(memory_mib=None)) as server,
        ThreadPoolExecutor(VISITORS) as pool,
    ):
        client.fill(server, "page", count)
        fetches, before = source.fetches(), resident(server.process)
        done = threading.Event()
        visitors = [pool.submit(visit, server.port, draws[n::VISITORS], done) for n in range(VISITORS)]
        try:
            seconds, peak = upgrade(server)
        finally:
            done.set()
        results = [visitor.result() for visitor in visitors]
        after = resident(server.process)
        client.fill(server, "page", count)
        hits = 1 - (source.fetches() - fetches) / count
    faults = [fault for _, found in results for fault in found]
    section.faults += faults[:10]
    requests = sum(sent for sent, _ in results)
    memory = [f"{size / MIB:,.0f}" for size in (before, peak, after)]
    section.rows.append([f"{hits:.1%}", f"{requests:,}", f"{len(faults):,}", f"{seconds:.1f}", *memory])
    goal = f"At least {LEAST_HITS:.0%} are still hits, and no request fails"
    measured = f"{hits:.1%}, and {len(faults):,} failed"
    section.targets.append(Target(section.title, goal, measured, hits >= LEAST_HITS and not faults))
    return section
