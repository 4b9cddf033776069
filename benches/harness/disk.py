"""The disk tier beside nginx: what a hit costs, how soon one follows a start, and the size of the index."""

import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from . import admin, client, origin, servers, speed
from .memory import resident
from .process import Failure, output
from .report import Section, Target, spread
from .rig import MIB, Rig, progress
from .workloads import Contender, Workload, ahead

KINDS = ("selvedge", "nginx")
MEMORY_MIB = 64
# Memory holds less than a tenth of the set, and requests that overlap share a read.
LEAST_READ_SHARE = 0.8
SIZES = (10_000, 100_000)
INDEX_TARGET = 200


@contextmanager
def real_directory(rig: Rig) -> Iterator[tuple[Path, str]]:
    """An empty directory, and the type of its file system."""
    file_system = output(["df", "--output=fstype", str(rig.disk)]).split()[-1]
    if file_system in ("tmpfs", "ramfs"):
        raise Failure(f"{rig.disk} is on {file_system}: point --disk at a real file system")
    with tempfile.TemporaryDirectory(prefix="selvedge-bench-", dir=rig.disk) as directory:
        yield Path(directory), file_system


def await_files(server: servers.Server, count: int) -> None:
    admin.await_answer(
        server, "/stats", lambda stats: (stats["disk"]["files"], stats["disk"]["queued"]) == (count, 0)
    )


def fill(server: servers.Server, kind: str, count: int) -> None:
    """A mebibyte at a time, since Selvedge skips writes when too many are waiting."""
    batch = MIB // len(origin.body(origin.path(kind, 0)))
    for first in range(0, count, batch):
        end = min(first + batch, count)
        client.fill(server, kind, end - first, first)
        if server.kind == "selvedge":
            await_files(server, end)


class DiskEntry(speed.Entry):
    def warm(self) -> None:
        fill(self.server, self.contender.kind, self.objects)
        draws = random.Random(0).choices(self._paths(), k=20 * self.objects)
        (self.rig.scratch / f"paths-{self.server.port}").write_text("\n".join(draws))
        # Writing the files back would disturb the first round.
        output(["sync", "--file-system", str(self.rig.disk)], timeout=600)
        self._generate(1)

    def measure(self, seconds: int) -> None:
        before = self._reads()
        super().measure(seconds)
        reads, requests = self._reads() - before, self.loads[-1].requests
        if self.server.kind == "selvedge" and reads < LEAST_READ_SHARE * requests:
            raise Failure(f"only {reads} of {requests} requests read the disk")
        if len(self.loads) == self.rig.rounds:
            client.require_fetches(self.rig, self.source, self.server, self._paths(), 0)

    def _paths(self) -> list[str]:
        return [origin.path(self.contender.kind, number) for number in range(self.objects)]

    def _reads(self) -> int:
        return int(admin.get(self.server, "/stats")["disk"]["reads"]) if self.server.kind == "selvedge" else 0


def hits(rig: Rig) -> Section:
    objects = 10 * MEMORY_MIB * MIB // len(origin.body(origin.path("long", 0)))
    memory_mib = rig.scaled(MEMORY_MIB)
    with real_directory(rig) as (directory, file_system):
        settings = {kind: servers.Settings(memory_mib, disk=directory / kind) for kind in KINDS}
        workload = Workload(
            "100 KiB disk hit",
            f"{rig.scaled(objects):,} distinct objects drawn uniformly, ten times `cache.memory` "
            f"({memory_mib} MiB). Both caches are on {file_system}, and the page cache is warm. nginx keeps "
            "its files open and uses sendfile. No request may reach the origin, at least "
            f"{LEAST_READ_SHARE:.0%} of Selvedge's must read a file, and every body is compared at the end.",
            [Contender(servers.NAMES[kind], kind, "long", settings[kind]) for kind in KINDS],
            [ahead(0.8)],
            objects=objects,
        )
        # A second Selvedge would find the folder locked.
        return speed.run(workload, replace(rig, baseline=None), DiskEntry)


class Stocked:
    """One server's folder of pages, which it can be started on again and again."""

    def __init__(self, rig: Rig, source: origin.Origin, kind: str, count: int, folder: Path) -> None:
        self._rig, self._source, self._kind, self._count = rig, source, kind, count
        self._settings = servers.Settings(MEMORY_MIB, disk=folder)
        self.millis: list[float] = []
        self.resident: list[int] = []
        with servers.start(rig, kind, source.port, self._settings) as server:
            fill(server, "page", count)
        # Part of Selvedge's key, while each start has new ports.
        self._headers = {"Host": f"127.0.0.1:{server.port}"}

    def restart(self) -> None:
        path, fetches = origin.path("page", random.randrange(self._count)), self._source.fetches()
        with servers.start(self._rig, self._kind, self._source.port, self._settings) as server:
            client.check_bodies(self._rig, server, [path], self._headers)
            self.millis.append((time.perf_counter() - server.process.started) * 1e3)
            if self._kind == "selvedge":
                await_files(server, self._count)
                self.resident.append(resident(server))
            client.check_bodies(self._rig, server, client.sample("page", self._count), self._headers)
        if fetched := self._source.fetches() - fetches:
            raise Failure(f"{self._kind} fetched {fetched} stored objects after a restart")


def start(rig: Rig) -> Section:
    kinds, counts = [kind for kind in KINDS if kind in rig.servers], [rig.scaled(size) for size in SIZES]
    columns = ["Objects", *(f"{servers.NAMES[kind]}, ms" for kind in kinds), "Selvedge's memory, MiB"]
    rows, millis, memory = [], [], []
    with origin.start_origin(rig) as source:
        for count in counts:
            progress(f"  {count:,} objects")
            with real_directory(rig) as (directory, file_system):
                stocks = {kind: Stocked(rig, source, kind, count, directory / kind) for kind in kinds}
                output(["sync", "--file-system", str(directory)], timeout=600)
                for _ in range(rig.rounds):
                    for stock in stocks.values():
                        stock.restart()
            millis.append(median(stocks["selvedge"].millis))
            memory.append(median(stocks["selvedge"].resident))
            times = (spread(stock.millis, 0) for stock in stocks.values())
            rows.append([f"{count:,}", *times, f"{memory[-1] / MIB:.1f}"])
    index = (memory[-1] - memory[0]) / max(1, counts[-1] - counts[0])
    title = "Start to the first disk hit"
    note = (
        f"From starting the process, after a SIGKILL, to the whole of a random 1 KiB page from {file_system} "
        "with a warm page cache. Memory is anonymous resident memory once every file is in the index, and "
        "the index's cost is its growth from the smaller size to the larger."
    )
    targets = [
        Target(title, "under 1 s at every size", f"{max(millis):.0f} ms", max(millis) < 1000),
        Target("Disk index", f"under {INDEX_TARGET} bytes an object", f"{index:,.0f}", index < INDEX_TARGET),
    ]
    return Section(title, note, columns, rows, targets)
