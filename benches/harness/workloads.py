"""The speed workloads, and the target for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .rig import TLS_CIPHER
from .servers import NAMES, Settings

BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/131.0.0.0 Safari/537.36",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-US,en;q=0.9",
    "Referer": "https://example.com/section/front-page",
    "Sec-Ch-Ua": '"Chromium";v="131", "Not_A Brand";v="24"',
    "Sec-Ch-Ua-Mobile": "?0",
    "Sec-Ch-Ua-Platform": '"Linux"',
    "Sec-Fetch-Dest": "document",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-Site": "same-origin",
    "Upgrade-Insecure-Requests": "1",
}


@dataclass(frozen=True)
class Contender:
    label: str
    server: str = "selvedge"
    kind: str = "page"
    """Which of the origin's kinds of object it is asked for."""
    settings: Settings = Settings()
    purge_rate: int = 0


@dataclass(frozen=True)
class Ratio:
    """A bound on the CPU per request of one contender divided by another's."""

    of: str
    to: str
    relation: Literal["≥", "≤", ">"]
    bound: float

    def holds(self, ratio: float) -> bool:
        return {"≥": ratio >= self.bound, "≤": ratio <= self.bound, ">": ratio > self.bound}[self.relation]


@dataclass(frozen=True)
class Workload:
    title: str
    note: str
    contenders: list[Contender]
    targets: list[Ratio]
    answers: Literal["hit", "pass", "miss"] = "hit"
    protocol: Literal["http", "tls", "h2"] = "http"
    seconds: int = 2
    objects: int = 1
    zipf: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)


def field_of(*servers: str, kind: str = "page") -> list[Contender]:
    settings = Settings(large_bodies=kind in ("100k", "001m"))
    return [Contender(NAMES[server], server, kind, settings) for server in ("selvedge", *servers)]


def ahead(peer: str, bound: float) -> Ratio:
    return Ratio(peer, "Selvedge", "≥", bound)


PEERS = ("nginx", "varnish", "haproxy")
SMALL_HITS = [ahead("nginx", 1.5), ahead("Varnish", 2.4), ahead("HAProxy", 1.2)]
LEVEL = [ahead(NAMES[peer], 1) for peer in PEERS]
FETCHES = [Ratio("Selvedge", "nginx", "≤", 1.1), Ratio("Varnish", "Selvedge", ">", 1)]
TLS = (
    f"TLS 1.3, {TLS_CIPHER}, one P-256 certificate. Each connection's one handshake is counted. "
    "Varnish has no TLS."
)

WORKLOADS = {
    "hit-1k": Workload(
        "1 KiB hit",
        "One object. The floor is a bare TCP responder that parses nothing.",
        field_of(*PEERS, "floor"),
        [*SMALL_HITS, Ratio("Selvedge", "floor", "≤", 1.45)],
    ),
    "hit-100k": Workload("100 KiB hit", "One object.", field_of(*PEERS, kind="100k"), LEVEL),
    "hit-1m": Workload("1 MiB hit", "One object.", field_of(*PEERS, kind="001m"), LEVEL),
    "hit-1m-many": Workload(
        "1 MiB hit, 200 objects", "Asked for in turn.", field_of(*PEERS, kind="001m"), LEVEL, objects=200
    ),
    "tls": Workload(
        "1 KiB hit over TLS",
        TLS,
        field_of("nginx", "haproxy"),
        [ahead("nginx", 1.2)],
        protocol="tls",
        # wrk is slow to make its handshakes, which would be most of a short round's p99.
        seconds=10,
    ),
    "h2": Workload(
        "1 KiB hit over HTTP/2", TLS, field_of("nginx", "haproxy"), [ahead("nginx", 1.2)], protocol="h2"
    ),
    "zipf": Workload(
        "Zipf hits",
        "100,000 stored objects of 1 KiB, exponent 1, with a browser's request headers.",
        field_of(*PEERS),
        SMALL_HITS,
        objects=100_000,
        zipf=True,
        headers=BROWSER,
    ),
    "pass": Workload(
        "Pass-through",
        "One uncacheable 1 KiB page. nginx's cache lock is off.",
        field_of(*PEERS, kind="pass"),
        FETCHES,
        answers="pass",
    ),
    "miss": Workload(
        "Miss and store",
        "A new 1 KiB page for every request. nginx's cache lock is off.",
        field_of(*PEERS),
        FETCHES,
        answers="miss",
    ),
    "purging": Workload(
        "Hits during purges",
        "1,000 tagged objects in turn, during 1,000 purges of other tags a second. The purges' CPU counts.",
        [Contender("Selvedge", kind="news"), Contender("purging", kind="news", purge_rate=1000)],
        [Ratio("purging", "Selvedge", "≤", 1.1)],
        objects=1000,
    ),
    "tags": Workload(
        "Hits with 1,000 tags",
        "100 objects in turn, without tags and with 1,000 each.",
        [Contender("Selvedge"), Contender("1,000 tags", kind="tags")],
        [Ratio("1,000 tags", "Selvedge", "≤", 1.1)],
        objects=100,
    ),
    "log": Workload(
        "Access log",
        "1 KiB hits with the text log off, written to a file on tmpfs, and sent to a pipe that nobody reads.",
        [
            Contender("Selvedge"),
            Contender("log on", settings=Settings(access="text")),
            Contender("log stalled", settings=Settings(access="text", stall_log=True)),
        ],
        [Ratio("log on", "Selvedge", "≤", 1.15)],
    ),
}
