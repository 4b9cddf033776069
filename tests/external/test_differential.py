"""What nginx and Varnish both let through unchanged, the edge lets through unchanged.

DIFFERENTIAL_SEED and DIFFERENTIAL_PAIRS choose other cases, or more of them.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from differential.cases import Case, generate
from differential.wire import Origin, observe
from harness import Programs, free_port, in_background

USUAL = 1000


@dataclass
class Difference:
    """A way in which the edge differs on purpose, or must. docs/http-differences.md lists these."""

    reason: str
    # With none, the whole exchange differs.
    facts: tuple[str, ...]
    applies: Callable[[Case], bool]


def has(case: Case, *words: str) -> bool:
    return any(word in trait for word in words for trait in case.traits)


def is_for_the_store(case: Case) -> bool:
    return case.method in (b"GET", b"HEAD") and not case.upload


DIFFERENCES = [
    Difference(
        "smuggling: an origin that ignores a GET's body would read the chunks as another request",
        (),
        lambda case: (
            case.method == b"GET" and case.upload is not None and b"chunked" in case.request().lower()
        ),
    ),
    Difference(
        "smuggling: HTTP/1.0 has no chunks (RFC 9112, 6.1)",
        (),
        lambda case: (
            (case.version == b"HTTP/1.0" and b"chunked" in case.request().lower())
            or (case.reply_version == b"HTTP/1.0" and b"chunked" in case.response(b"HEAD").lower())
        ),
    ),
    Difference(
        "hyper refuses a control character in a header, as Varnish does unless it pipes the request",
        (),
        lambda case: has(case, "X-Control"),
    ),
    Difference(
        "smuggling: the target and Host name different sites",
        (),
        lambda case: case.absolute and case.host in (b"my_site", b"[::1]:8080", b""),
    ),
    Difference(
        "hyper refuses these bytes, so they are escaped",
        ("target",),
        lambda case: bool(set(case.suffix) & set(b'<>"`\xe9')),
    ),
    Difference(
        "a fragment is no part of a target, and would be a part that the key lacks",
        ("target", "decoded target"),
        lambda case: b"#" in case.suffix,
    ),
    Difference(
        "the origin is asked for the host that chose the site, and that a response is stored under",
        ("host",),
        lambda case: (
            case.host in (None, b"site.test.") or (has(case, "host b'site.test:") and is_for_the_store(case))
        ),
    ),
    Difference(
        "cookies are joined, or an origin that reads one line would not see the cookies of the key",
        ("request header values", "request header order", "request header spelling"),
        lambda case: [name for name, _ in case.lines].count(b"Cookie") > 1,
    ),
    Difference(
        "hyper sends the lines of one header together",
        ("request header order", "reply header order"),
        lambda case: has(case, "X-Apart"),
    ),
    Difference(
        "hyper drops a reason phrase that is not ASCII", ("reason",), lambda case: not case.status.isascii()
    ),
    Difference(
        "a stored head is kept in the one form that HTTP/2 also takes",
        ("reason", "reply header spelling"),
        lambda case: has(case, "storable"),
    ),
]


def start_nginx(programs: Programs, origin: int) -> int:
    proxy = f"proxy_pass http://127.0.0.1:{origin}; proxy_http_version 1.1; proxy_set_header Host $http_host;"
    return programs.nginx(f"location / {{ {proxy} }}")


def start_varnish(programs: Programs, origin: int) -> int:
    port = free_port()
    command = ("varnishd", "-F", "-j", "none", "-n", programs.folder / "varnish", "-s", "malloc,64m")
    varnish = programs.start(*command, "-a", f"127.0.0.1:{port}", "-b", f"127.0.0.1:{origin}")
    varnish.prints("Child starts")
    return port


def test_what_both_peers_let_through_the_edge_lets_through(programs: Programs) -> None:
    seed, pairs = (int(os.environ.get(f"DIFFERENTIAL_{name}", USUAL)) for name in ("SEED", "PAIRS"))
    cases = generate(seed, pairs)
    faults: list[str] = []
    used: set[str] = set()
    compared = 0
    with in_background(Origin(cases)) as origin:
        port = origin.server_address[1]
        edge = programs.edge_for(f"http://127.0.0.1:{port}")
        ports = (
            port,
            start_nginx(programs, port),
            start_varnish(programs, port),
            urlsplit(edge.url).port or 0,
        )
        for case in cases:
            direct, nginx, varnish, ours = (observe(case, port, origin) for port in ports)
            # The origin closes every connection, so only the peers can say what may be kept alive.
            direct["keep-alive"] = True
            expected = {fact: it for fact, it in direct.items() if nginx.get(fact) == it == varnish.get(fact)}
            if not {"method", "status", "reply body"} <= expected.keys():
                continue
            compared += 1
            for fact in (fact for fact, it in expected.items() if ours.get(fact) != it):
                known = [it.reason for it in DIFFERENCES if it.applies(case) and fact in (it.facts or [fact])]
                used.update(known)
                if not known:
                    faults.append(
                        f"{case.traits}: {fact} is {ours.get(fact)!r:.80}, not {expected[fact]!r:.80}"
                    )
    assert not faults, "\n".join(faults)
    assert compared > len(cases) * 0.6, "the peers refused too much for the comparison to mean anything"
    if (seed, pairs) == (USUAL, USUAL):
        assert used == {it.reason for it in DIFFERENCES}, "a listed difference no longer occurs"
