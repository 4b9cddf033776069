"""The eviction policies on one sequence of requests: Zipf visitors, and a crawler that never returns."""

from . import client, origin, servers
from .admin import statistic
from .report import Section
from .rig import Rig

MEMORY_MIB = 16
VISITS_PER_CRAWL = 3


def run(rig: Rig) -> Section:
    pages, visits = rig.scaled(100_000), rig.scaled(240_000)
    paths = []
    for at, number in enumerate(origin.zipf(pages, visits)):
        paths.append(origin.path("page", number))
        if at % VISITS_PER_CRAWL == 0:
            paths.append(origin.path("page", pages + at))
    warm_up, measured = paths[: len(paths) // 3], paths[len(paths) // 3 :]
    crawled = sum(path >= origin.path("page", pages) for path in measured)
    section = Section(
        "Hit ratio",
        f"Visitors draw from {pages:,} pages of 1 KiB (Zipf, exponent 1), and one request in "
        f"{VISITS_PER_CRAWL + 1} is a crawler's, for a new URL. `cache.memory` is {MEMORY_MIB} MiB. "
        f"{len(measured):,} requests are counted at the origin, after {len(warm_up):,} to warm up.",
        ["Eviction", "Visitors' hit ratio", "Overall hit ratio", "Objects kept"],
    )
    with origin.start_origin(rig) as source:
        for eviction in ("tinylfu", "lru"):
            settings = servers.Settings(memory_mib=MEMORY_MIB, eviction=eviction)
            with servers.start(rig, "selvedge", source.port, settings) as server:
                client.request_all(server, warm_up)
                before = source.fetches()
                client.request_all(server, measured)
                hits = len(measured) - (source.fetches() - before)
                ratios = [f"{hits / total:.1%}" for total in (len(measured) - crawled, len(measured))]
                section.rows.append([f"`{eviction}`", *ratios, f"{statistic(server, 'objects'):,}"])
    return section
