"""What a large configuration, many tags and a bulk import's purges cost."""

import itertools
import json
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from . import admin, client, origin, servers
from .disk import await_files, real_directory
from .process import Failure
from .report import Section, Target
from .rig import Rig
from .servers import Server, Settings

MANY, TAGS, OBJECTS, HITS = 10_000, 5_000, 200, 200_000
FILES, IMPORT_RATE, IMPORT_SECONDS = 150_000, 25_000, 40


def purge_tags(server: Server, tags: list[str]) -> int:
    with closing(HTTPConnection("127.0.0.1", server.admin_port, timeout=60)) as connection:
        connection.request("POST", "/purge", json.dumps({"tags": tags}))
        response = connection.getresponse()
        if response.status != 200:
            raise Failure(f"a purge was answered with {response.status}")
        return int(json.load(response)["id"])


@contextmanager
def purging(server: Server, rate: int, tags: int) -> Iterator[list[int]]:
    """`rate` purges a second, each of `tags` tags that no object has. The list gets each one's id."""
    done, ids = threading.Event(), []

    def purge() -> None:
        started = time.monotonic()
        for number in itertools.count():
            if done.wait(started + number / rate - time.monotonic()):
                return
            ids.append(purge_tags(server, [f"other-{number}-{n}" for n in range(tags)]))

    thread = threading.Thread(target=purge)
    thread.start()
    try:
        yield ids
    finally:
        done.set()
        thread.join()


def cpu_seconds(server: Server) -> float:
    return sum(server.process.cpu_nanos().values()) / 1e9


def hit_micros(source: origin.Origin, server: Server) -> float:
    client.fill(server, "page", OBJECTS)
    before, fetches = cpu_seconds(server), source.fetches()
    client.request_all(server, (origin.path("page", number % OBJECTS) for number in range(HITS)))
    if source.fetches() != fetches:
        raise Failure("a request that should have hit went to the origin")
    return (cpu_seconds(server) - before) / HITS * 1e6


def bulk_import(rig: Rig, source: origin.Origin) -> tuple[str, bool]:
    files, most_marks = rig.scaled(FILES), 0
    with (
        real_directory(rig) as (folder, _),
        servers.start(rig, "selvedge", source.port, Settings(memory_mib=256, disk=folder)) as server,
    ):
        for first in range(0, files, 5000):
            client.fill(server, "tiny", min(5000, files - first), first)
            await_files(server, min(first + 5000, files))
        with purging(server, 25, IMPORT_RATE // 25) as ids:
            for _ in range(IMPORT_SECONDS):
                time.sleep(1)
                most_marks = max(most_marks, admin.get(server, "/stats")["purge_marks"])
        stats = admin.get(server, "/stats")
    rate, kept = len(ids) * IMPORT_RATE // 25 // IMPORT_SECONDS, stats["disk"]["files"]
    return f"{kept:,} files kept at {rate:,} tags a second, with {most_marks:,} marks at most", kept == files


def run(rig: Rig) -> Section:
    rule = '[[site.rule]]\npath = "/section-{}/*"\nttl = "1h"\n'
    tags = f"tags = {json.dumps([f'own-{number}' for number in range(TAGS)])}"
    with origin.start_origin(rig) as source:
        site = f'[[site]]\nhosts = ["site-{{}}.test"]\norigins = ["http://127.0.0.1:{source.port}"]\n'
        with servers.start(
            rig, "selvedge", source.port, Settings(site="".join(map(site.format, range(MANY))))
        ) as it:
            admin.get(it, "/readyz")
            before = cpu_seconds(it)
            time.sleep(5)
            idle = (cpu_seconds(it) - before) / 5
        by_rules = []
        for count in (1, MANY):
            settings = Settings(site="".join(map(rule.format, range(count))))
            with servers.start(rig, "selvedge", source.port, settings) as it:
                by_rules.append(hit_micros(source, it))
        with servers.start(rig, "selvedge", source.port, Settings(site=tags)) as it:
            calm = hit_micros(source, it)
            with purging(it, 47, 1):
                purged = hit_micros(source, it)
        imported = bulk_import(rig, source)
    rules, checks = by_rules[1] / by_rules[0], purged / calm
    targets = [
        Target(f"{MANY:,} idle sites", "under 5% of a core", f"{idle:.1%}", idle < 0.05),
        Target(f"A hit under {MANY:,} rules", "≤ 2 × one rule", f"{rules:.2f}×", rules <= 2),
        Target(f"A hit with {TAGS:,} tags, 47 purges a second", "≤ 2 × none", f"{checks:.2f}×", checks <= 2),
        Target(f"A bulk import for {IMPORT_SECONDS} s", "every file kept", *imported),
    ]
    rows = [[target.work, target.measured] for target in targets]
    return Section(
        "Scale",
        "CPU time of pipelined hits. The purges name no stored object.",
        ["Work", "Cost"],
        rows,
        targets,
    )
