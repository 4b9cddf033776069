"""How long a purge takes to be confirmed by every node of a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from statistics import median

from . import admin, client, origin, servers
from .process import find, spawn
from .report import Section, Target, spread
from .rig import Rig, progress

SIZES = (3, 10)
PURGES = 1000
TARGET_MS = 20
CLUSTER = """[cluster]
node = "edge-{number}"
nats = ["nats://127.0.0.1:{port}"]
listen = "127.0.0.1:0"
secret = "at-least-sixteen-characters"
"""


@contextmanager
def start_fleet(rig: Rig, source: origin.Origin, size: int) -> Iterator[list[servers.Server]]:
    directory, port = rig.directory("nats"), rig.free_port()
    command = [find("nats-server"), "-js", "-sd", str(directory), "-a", "127.0.0.1", "-p", str(port)]
    with spawn(command, rig.load_core, directory) as nats, ExitStack() as stack:
        nats.await_port(port)
        nodes = []
        for number in range(1, size + 1):
            settings = servers.Settings(memory_mib=64, cluster=CLUSTER.format(number=number, port=port))
            nodes.append(stack.enter_context(servers.start(rig, "selvedge", source.port, settings)))
        for node in nodes:
            admin.await_answer(
                node, "/cluster", lambda seen: seen["current"] and len(seen["members"]) == size
            )
        yield nodes


def purge_round(rig: Rig, source: origin.Origin, nodes: list[servers.Server], number: int) -> list[float]:
    """Milliseconds for each purge, sorted. The last is of a page that every node has been asked for."""
    pages = [(node, [origin.path("news", at)]) for at, node in enumerate(nodes)]
    for node, page in pages:
        client.check_bodies(rig, node, page)
        client.require_fetches(rig, source, node, page, 0)
    tags = [*(f"other-{number}-{at}" for at in range(1, rig.scaled(PURGES))), "news"]
    with ExitStack() as stack:
        purgers = [stack.enter_context(closing(admin.Purger(node))) for node in nodes]
        for purger in purgers:
            purger.ping()
        millis = [purgers[at % len(purgers)].purge(tag) * 1e3 for at, tag in enumerate(tags)]
    for node, page in pages:
        client.require_fetches(rig, source, node, page, 1)
    return sorted(millis)


def run(rig: Rig) -> Section:
    section = Section(
        "Confirmed purge of a fleet",
        f"{rig.scaled(PURGES):,} purges of a tag each round, one at a time, sent to the nodes in turn. Each "
        "must answer 200, and after the last a page that hit must miss on every node. The nodes share the "
        "server's core, and NATS has the load's.",
        ["Nodes", "p50 ms", "p99 ms"],
    )
    with origin.start_origin(rig) as source:
        for size in SIZES:
            progress(f"  {size} nodes")
            with start_fleet(rig, source, size) as nodes:
                rounds = [purge_round(rig, source, nodes, number) for number in range(rig.rounds)]
            p50, p99 = ([millis[len(millis) * rank // 100] for millis in rounds] for rank in (50, 99))
            section.rows.append([str(size), spread(p50, 2), spread(p99, 2)])
            goal, measured = f"p99 under {TARGET_MS} ms on {size} nodes", median(p99)
            section.targets.append(Target(section.title, goal, f"{measured:.2f} ms", measured < TARGET_MS))
    return section
