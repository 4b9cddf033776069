"""What `GET /sizing` estimates for other sizes of memory, beside real runs with those sizes."""

from . import admin, client, origin, servers
from .report import Section, Target
from .rig import Rig, progress

MEMORY_MIB = 32
FACTORS = (0.25, 0.5, 2, 4, 8)
JUDGED = (0.5, 2, 4)
TARGET_POINTS = 5


def traces(rig: Rig) -> dict[str, list[str]]:
    pages, visits = rig.scaled(200_000), rig.scaled(300_000)
    zipf = [origin.path("page", number) for number in origin.zipf(pages, visits)]
    # A crawler goes through the same archive three times. Only the larger sizes hold all of it.
    archive = [origin.path("page", pages + number) for number in range(rig.scaled(25_000))]
    third = len(zipf) // 3
    scans = [path for at in range(3) for path in zipf[at * third : (at + 1) * third] + archive]
    return {"Zipf": zipf, "Zipf with scans": scans}


def replay(
    rig: Rig, source: origin.Origin, paths: list[str], eviction: str, factor: float
) -> tuple[float, dict[float, float]]:
    """The hit ratio by the origin's count, and the edge's estimate for each multiple of its memory."""
    settings = servers.Settings(memory_mib=round(MEMORY_MIB * factor), eviction=eviction)
    with servers.start(rig, "selvedge", source.port, settings) as server:
        before = source.fetches()
        client.request_all(server, paths)
        sizing = admin.get(server, "/sizing")
        curve = {point["memory"] / sizing["memory"]: point["hit_ratio"] for point in sizing["curve"]}
        return 1 - (source.fetches() - before) / len(paths), curve


def run(rig: Rig) -> Section:
    section = Section(
        "Sizing",
        f"The hit ratio that an edge with {MEMORY_MIB} MiB estimates, and then that of a real run, "
        "for pages of 1 KiB.",
        ["Trace", "Eviction", *(f"{factor:g} times" for factor in FACTORS)],
    )
    with origin.start_origin(rig) as source:
        for name, paths in traces(rig).items():
            for eviction in ("tinylfu", "lru"):
                progress(f"  {name}, {eviction}")
                _, estimated = replay(rig, source, paths, eviction, 1)
                real = {factor: replay(rig, source, paths, eviction, factor)[0] for factor in FACTORS}
                cells = [f"{estimated[factor]:.1%} / {real[factor]:.1%}" for factor in FACTORS]
                section.rows.append([name, f"`{eviction}`", *cells])
                worst = 100 * max(abs(estimated[factor] - real[factor]) for factor in JUDGED)
                goal = f"{name}, {eviction}: within {TARGET_POINTS} points"
                section.targets.append(Target(section.title, goal, f"{worst:.1f}", worst <= TARGET_POINTS))
    return section
