"""User-space instructions for one request, counted by callgrind. Unlike CPU time, the count is steady."""

import re
import shutil
import signal
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

from . import origin, servers
from .process import Failure, find, output
from .report import Section, Target
from .rig import Rig
from .workloads import BROWSER

FEW, MANY = 500, 3_500
KINDS = {"page": "Hit", "pass": "Pass-through"}
"""The origin's kind of object for each column."""
SERVERS = ("selvedge", "nginx", "haproxy")
TOLERANCE = 1.02
GOALS = {"Hit": 18_000, "Pass-through": 42_000}


def total(rig: Rig, source: origin.Origin, server: str, kind: str, requests: int) -> int:
    """The instructions of a server's whole life, in which it answers `requests` on one connection."""
    profiles = rig.directory("callgrind")
    wrapper = (find("valgrind"), "--tool=callgrind", f"--callgrind-out-file={profiles}/%p")
    path, before = origin.path(kind, 0), source.fetches()
    with servers.start(rig, server, source.port, servers.Settings(memory_mib=64, wrapper=wrapper)) as running:
        if server == "selvedge":
            # Its start is left out, since seeding its random numbers never takes the same count twice.
            with closing(HTTPConnection("127.0.0.1", running.admin_port, timeout=60)) as admin:
                admin.request("GET", "/readyz")
                admin.getresponse()
            output([find("vgdb"), f"--pid={running.process.child.pid}", "zero"])
        with closing(HTTPConnection("127.0.0.1", running.port, timeout=60)) as connection:
            for _ in range(requests):
                connection.request("GET", path, headers=BROWSER)
                response = connection.getresponse()
                if response.status != 200 or response.read() != origin.body(path):
                    raise Failure(f"{server} gave a wrong answer (status {response.status}) for {path}")
        # callgrind writes its counts when the program exits.
        running.process.child.send_signal(signal.SIGTERM)
        running.process.child.wait(60)
    expected = 1 if kind == "page" else requests
    if (fetched := source.fetches() - before) != expected:
        raise Failure(f"{server} made {fetched} fetches for {requests} requests, not {expected}")
    counts = []
    for profile in profiles.iterdir():
        counts += re.findall(r"^totals: (\d+)$", profile.read_text(errors="replace"), re.MULTILINE)
        if rig.profiles and server == "selvedge" and requests == MANY:
            shutil.copy(profile, rig.profiles / f"{kind}.callgrind")
    if not counts:
        raise Failure(f"callgrind wrote no count for {server}")
    return sum(map(int, counts))


def per_request(rig: Rig, source: origin.Origin, server: str) -> list[float]:
    """Starting and stopping cost the same in both runs, so the difference leaves them out."""
    return [
        (total(rig, source, server, kind, MANY) - total(rig, source, server, kind, FEW)) / (MANY - FEW)
        for kind in KINDS
    ]


def run(rig: Rig) -> Section:
    section = Section(
        "Instructions",
        "User-space instructions for a request of 1 KiB with a browser's headers, on one connection: "
        f"callgrind's count for {MANY:,} requests less that for {FEW:,}.",
        ["Server", *KINDS.values()],
    )
    with origin.start_origin(rig) as source:
        ours = per_request(rig, source, "selvedge")
        others = {
            servers.NAMES[peer]: per_request(rig, source, peer) for peer in SERVERS[1:] if peer in rig.servers
        }
        if rig.baseline:
            baseline = per_request(replace(rig, binary=rig.baseline, profiles=None), source, "selvedge")
            others["Baseline"] = baseline
            for work, new, old in zip(KINDS.values(), ours, baseline, strict=True):
                goal = f"ours ≤ {TOLERANCE} × baseline"
                section.targets.append(Target(work, goal, f"{new / old:.3f}×", new <= old * TOLERANCE))
    for (work, most), count in zip(GOALS.items(), ours, strict=True):
        section.targets.append(Target(work, f"at most {most:,} instructions", f"{count:,.0f}", count <= most))
    section.rows.append(["Selvedge", *(f"{count:,.0f}" for count in ours)])
    for name, counts in others.items():
        cells = (f"{count:,.0f} **{count / own:.2f}×**" for count, own in zip(counts, ours, strict=True))
        section.rows.append([name, *cells])
    return section
