"""examples/migrating/edge.toml does what the VCL beside it does in Varnish, and the nginx file in nginx.

MIGRATING_SEED and MIGRATING_REQUESTS choose other requests, or more of them.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest

from harness import ROOT, Programs, until
from migrating.proxies import HOSTS, Proxy, start
from migrating.traffic import OTHERS, OUTSIDE, Request, generate

USUAL = 1000
ANSWER_HEADERS = (
    "Location",
    "Cache-Control",
    "Set-Cookie",
    "X-Frame-Options",
    "X-Robots-Tag",
    "X-Powered-By",
)
ANSWER_HEADERS += tuple(
    f"Access-Control-{name}"
    for name in ("Allow-Origin", "Allow-Credentials", "Allow-Methods", "Allow-Headers", "Max-Age")
)
Facts = dict[str, Any]


@dataclass
class Difference:
    """`reason` is its row in docs/migrating.md. `applies` gets the request, their facts and ours."""

    reason: str
    peers: tuple[str, ...]
    facts: tuple[str, ...]
    """Each covers the facts whose names start so."""
    applies: Callable[[Request, Facts, Facts], bool]


BOTH = tuple(HOSTS)
COPY = ("body", "origin: ")
"""The facts that differ when one has a stored copy and the other has none, or another."""


def is_only_reordered(theirs: str, ours: str) -> bool:
    return sorted(re.split("[?&]", theirs)) == sorted(re.split("[?&]", ours))


def is_marked(theirs: Facts, ours: Facts) -> bool:
    added = {"private", "no-store"} if ours["status"] >= 400 else {"private"}
    before, after = (set(re.findall(r"[^, ]+", it["Cache-Control"] or "")) for it in (theirs, ours))
    return before < after <= before | added


DIFFERENCES = [
    Difference("`Vary`", BOTH, ("Vary",), lambda _, theirs, ours: theirs["Vary"] < ours["Vary"]),
    Difference(
        "`Cache-Control` behind a guard or a limit",
        BOTH,
        ("Cache-Control",),
        lambda request, theirs, ours: (
            (request.is_under("/admin/", "/members/", "/reports/") or ours["status"] == 413)
            and is_marked(theirs, ours)
        ),
    ),
    Difference(
        "`Accept-Language: ja, de;q=0.8`",
        BOTH,
        ("origin: Accept-Language",),
        lambda request, _, ours: (
            request.headers.get("Accept-Language", "").startswith("ja, de")
            and ours.get("origin: Accept-Language") == "de"
        ),
    ),
    Difference(
        "A HEAD that misses",
        BOTH,
        ("origin: method",),
        lambda request, _, ours: request.method == ours.get("origin: method") == "HEAD",
    ),
    Difference(
        "A `private` page with a forced lifetime",
        ("varnish",),
        COPY,
        lambda request, _, ours: request.is_under("/catalog/mine") and ours["origin: requests"] == 1,
    ),
    Difference(
        "`utm_source` for a page that could not be stored",
        ("varnish",),
        ("origin: target",),
        lambda request, _, ours: (
            request.is_under("/mine", "/welcome", "/draft", "/catalog/mine", "/catalog/welcome")
            and ("utm_source=" in request.target or "gclid=" in request.target)
            and ours.get("origin: target") == request.target
        ),
    ),
    Difference(
        "`Origin` or `X-Role`, where no rule reads it",
        ("varnish",),
        COPY,
        lambda request, theirs, _: request.is_under("/api/", "/members/") and not theirs["origin: requests"],
    ),
    Difference(
        "A redirect's query",
        ("varnish",),
        ("Location",),
        lambda _, theirs, ours: is_only_reordered(theirs["Location"] or "", ours["Location"] or ""),
    ),
    Difference(
        "Both origins answer 503",
        ("varnish",),
        ("origin: requests", "origin: servers"),
        lambda request, _, ours: request.is_under("/down/") and ours["origin: servers"] == 3,
    ),
    Difference(
        "A GET after a POST to its URL",
        ("nginx",),
        COPY,
        lambda request, theirs, _: request.is_under("/cart/") and not theirs["origin: requests"],
    ),
    Difference(
        "A host that no site has",
        ("nginx",),
        ("status", "Cache-Control", *COPY),
        lambda request, _, ours: request.subdomain != "" and ours["status"] == 421,
    ),
    Difference(
        "`Origin`, under CORS",
        ("nginx",),
        ("origin: Origin",),
        lambda request, _, ours: request.is_under("/api/") and ours.get("origin: Origin", "") is None,
    ),
    Difference(
        "A preflight from a site that is not allowed",
        ("nginx",),
        ("status", "Access-Control-Allow-Methods", "Access-Control-Allow-Headers", "Access-Control-Max-Age"),
        lambda request, _, ours: (
            request.method == "OPTIONS" and request.headers["Origin"] in OTHERS and ours["status"] == 403
        ),
    ),
    Difference(
        "A member's unusual header",
        ("nginx",),
        ("origin: X-Region", "origin: X-Currency"),
        lambda request, _, ours: (
            request.is_under("/members/")
            and ours.get("origin: X-Region", "") is None
            and ours.get("origin: X-Currency", "") is None
        ),
    ),
    Difference(
        "A member's second request",
        ("nginx",),
        ("login checks",),
        lambda _, theirs, ours: theirs["status"] == 200 and ours["login checks"] == 0,
    ),
    Difference(
        "The login service refuses",
        ("nginx",),
        ("body",),
        lambda _, theirs, ours: ours["status"] == 401 and ours["login checks"] == 1,
    ),
]


def observe(proxy: Proxy, request: Request, number: int) -> Facts:
    """The answer, and what the origin saw. The wording of a proxy's own pages is left out."""
    reply, asked = proxy.ask(request, number), proxy.application.asked
    is_origins = reply.body.startswith(b"made for")
    facts: Facts = {name: ", ".join(reply.headers.get_all(name, [])) or None for name in ANSWER_HEADERS}
    facts |= {
        "status": reply.status,
        "body": (reply.headers["Content-Type"], reply.body) if is_origins else None,
        "Vary": {name.strip().lower() for it in reply.headers.get_all("Vary", []) for name in it.split(",")},
        "login checks": proxy.application.checks,
        "origin: requests": len(asked),
        "origin: servers": len({it.server for it in asked}),
    }
    return facts | {f"origin: {name}": value for name, value in (asked[-1].facts if asked else {}).items()}


def pair(programs: Programs, peer: str) -> tuple[Proxy, Proxy]:
    return start(programs, peer, HOSTS[peer]), start(programs, "edge", HOSTS[peer])


@pytest.mark.parametrize("peer", BOTH)
def test_the_answers_and_what_the_origin_sees_agree(programs: Programs, peer: str) -> None:
    seed, count = (int(os.environ.get(f"MIGRATING_{name}", USUAL)) for name in ("SEED", "REQUESTS"))
    proxies = pair(programs, peer)
    listed = [it for it in DIFFERENCES if peer in it.peers]
    faults: list[str] = []
    used: Counter[str] = Counter()
    outcomes: Counter[tuple[int, int]] = Counter()
    for number, request in enumerate(generate(seed, count)):
        theirs, ours = (observe(proxy, request, number) for proxy in proxies)
        outcomes[theirs["status"], theirs["origin: requests"]] += 1
        differing = {fact for fact in theirs | ours if theirs.get(fact) != ours.get(fact)}
        for difference in listed:
            covered = {fact for fact in differing if fact.startswith(difference.facts)}
            if covered and difference.applies(request, theirs, ours):
                used[difference.reason] += 1
                differing -= covered
        if differing:
            both = {fact: (theirs.get(fact), ours.get(fact)) for fact in sorted(differing)}
            faults.append(f"{number} {request!r:.250}\n    theirs and ours: {both}")
    print(f"By status and fetches: {dict(outcomes)}\nDifferences: {dict(used)}")
    assert not faults, "\n".join(faults[:20])
    if (seed, count) == (USUAL, USUAL):
        assert set(used) == {it.reason for it in listed}, "a listed difference no longer occurs"
        assert outcomes[200, 0] > count / 10, "too few hits for the keys to have been compared"
        assert {(200, 1), (200, 2), (301, 0), (503, 1)} <= set(outcomes)
        assert {"varnish": {(403, 0), (404, 0)}, "nginx": {(204, 0), (401, 0), (413, 0)}}[peer] <= set(
            outcomes
        )


def test_the_manual_lists_the_same_differences() -> None:
    section = (ROOT / "docs/migrating.md").read_text().partition("### Where the examples differ")[2]
    rows = [line for line in section.partition("\n#")[0].splitlines() if line.startswith("| ")]
    assert [row.split("|")[1].strip() for row in rows[1:]] == [it.reason for it in DIFFERENCES]


def server_for(proxy: Proxy) -> str | None:
    """The one that answers a request which is never stored."""
    return proxy.application.asked[-1].server if proxy.ask(Request("/mine")).status == 200 else None


@pytest.mark.parametrize(("peer", "of_the_first"), [("varnish", 20), ("nginx", 30)])
def test_origins_get_their_shares_and_the_standby_comes_last(
    programs: Programs, peer: str, of_the_first: int
) -> None:
    for proxy in pair(programs, peer):
        shares = Counter(server_for(proxy) for _ in range(40))
        assert shares == {"first": of_the_first, "second": 40 - of_the_first}
        proxy.application.stop("first")
        until("the second takes all", lambda it=proxy: {server_for(it) for _ in range(8)} == {"second"})
        proxy.application.stop("second")
        assert until("some server answers", lambda it=proxy: server_for(it)) == "standby"


def test_logins_are_limited_for_each_client(programs: Programs) -> None:
    attempt = Request("/login", "POST", body=b"password=guess")
    for proxy in pair(programs, "nginx"):
        assert [proxy.ask(attempt).status for _ in range(8)] == [200] * 5 + [429] * 3
        assert proxy.application.asked == []
        assert proxy.ask(Request("/mine")).status == 200
        assert (
            proxy.ask(Request("/login", "POST", body=b"password=right", client=f"{OUTSIDE}.2")).status == 200
        )


def test_a_purge_takes_the_page_and_at_the_edge_its_variants_too(programs: Programs) -> None:
    requests = [Request("/a"), Request("/a", headers={"Accept-Language": "de"}), Request("/b")]

    def fetches(proxy: Proxy) -> list[int]:
        return [observe(proxy, request, 0)["origin: requests"] for request in requests]

    for proxy, after_it in zip(pair(programs, "varnish"), ([1, 0, 0], [1, 1, 0]), strict=True):
        assert [fetches(proxy), fetches(proxy)] == [[1, 1, 1], [0, 0, 0]]
        assert proxy.purge("/a").status == 200
        assert fetches(proxy) == after_it
