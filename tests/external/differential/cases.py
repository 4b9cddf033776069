"""Seeded cases. Each is an ordinary exchange with one or two odd traits."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

Line = tuple[bytes, bytes]


@dataclass
class Case:
    number: int
    traits: list[str] = field(default_factory=list)
    method: bytes = b"GET"
    # What follows the case's own path.
    suffix: bytes = b""
    absolute: bool = False
    version: bytes = b"HTTP/1.1"
    host: bytes | None = b"site.test"
    lines: list[Line] = field(default_factory=list)
    connection: bytes | None = None
    line_end: bytes = b"\r\n"
    before: bytes = b""
    upload: bytes | None = None
    upload_framing: str = "length"
    half_close: bool = False
    pipelined: bool = False

    reply_version: bytes = b"HTTP/1.1"
    status: bytes = b"200 OK"
    interim: bytes = b""
    lifetime: bytes = b"no-store"
    reply_lines: list[Line] = field(default_factory=list)
    reply_line_end: bytes = b"\r\n"
    body: bytes = b"the page"
    framing: str = "length"

    def request(self) -> bytes:
        target = (b"http://site.test" if self.absolute else b"") + b"/case/%d" % self.number + self.suffix
        lines = [(b"Host", self.host)] if self.host is not None else []
        lines += ([(b"Connection", self.connection)] if self.connection else []) + self.lines
        framing, body = ([], b"") if self.upload is None else frame(self.upload, self.upload_framing)
        first = b" ".join((self.method, target, self.version))
        return self.before + head(first, lines + framing, self.line_end) + body

    def response(self, method: bytes) -> bytes:
        lines = [
            (b"Connection", b"close"),
            (b"Cache-Control", self.lifetime),
            (b"Content-Type", b"text/plain"),
        ]
        framing, body = frame(self.body, self.framing)
        if self.status[:3] in (b"204", b"304"):
            framing, body = [], b""
        first = self.reply_version + b" " + self.status
        lines += framing + self.reply_lines
        return self.interim + head(first, lines, self.reply_line_end) + (b"" if method == b"HEAD" else body)


def head(first: bytes, lines: list[Line], end: bytes) -> bytes:
    return end.join((first, *(name + b": " + value for name, value in lines), b"", b""))


def frame(body: bytes, framing: str) -> tuple[list[Line], bytes]:
    length, chunked = (b"Content-Length", b"%d" % len(body)), (b"Transfer-Encoding", b"chunked")

    def chunks(size: bytes = b"%x", trailer: bytes = b"") -> bytes:
        parts = (body[at : at + 1000] for at in range(0, len(body), 1000))
        whole = b"".join(size % len(part) + b"\r\n" + part + b"\r\n" for part in parts)
        return whole + b"0\r\n" + trailer + b"\r\n"

    return {
        "length": ([length], body),
        "padded length": ([(b"Content-Length", b"00%d " % len(body))], body),
        "length twice": ([length, length], body),
        "chunks": ([chunked], chunks()),
        "Chunked": ([(b"transfer-encoding", b"Chunked")], chunks(b"%04X")),
        "chunk extensions": ([chunked], chunks(b"%x;name=value")),
        "trailer": ([chunked], chunks(trailer=b"Checksum: 1\r\n")),
        "length and chunks": ([length, chunked], chunks()),
        "expect": ([length, (b"Expect", b"100-continue")], body),
        "until close": ([], body),
    }[framing]


SUFFIXES = [
    *(b"/a%cb" % byte for byte in b"!\"$&'()*+,:;<=>@[\\]^`{|}~"),
    *(b"?q=a%cb" % byte for byte in b"!\"$%&'()*+,/:;<=>?@[\\]^`{|}~"),
    *(b"/", b"//a", b"/./a", b"/a/../b", b"/a%2Fb", b"/a%2fb", b"/%7Ea", b"/a%20b", b"/a;v=1", b"/a%25"),
    *(b"?", b"?&", b"?a", b"?a=", b"?=a", b"?b=1&a=2&b=0", b"?a[]=1&a[]=2", b"?q=%zz", b"?q=%00", b"??"),
    *("/é".encode(), "?q=é".encode(), b"/\xe9", b"?q=\xe9", b"/%E9", b"#part", b"?q=1#part"),
    b"?q=" + b"x" * 6000,
]
METHODS = b"HEAD POST PUT PATCH DELETE OPTIONS PROPFIND MKCOL REPORT SEARCH QUERY M-SEARCH LOCK".split()
STATUSES = [
    *(b"200 Fine", b"200 ", b"200", b"200 tr\xe8s bien", b"201 Created", b"202 Accepted", b"204 No Content"),
    *(b"207 Multi-Status", b"226 IM Used", b"299 Odd", b"300 Multiple Choices", b"301 Moved", b"304 Same"),
    *(b"401 Unauthorized", b"403 Go Away", b"404 Not Found", b"410 Gone", b"418 Teapot", b"421 Misdirected"),
    *(b"429 Slow Down", b"499 Own", b"500 Oops", b"502 Bad Gateway", b"503 Busy", b"599 Own", b"799 Own"),
]
HEADS: list[list[Line]] = [
    [(b"X-MyApp-ID", b"1")],
    [(b"x-lower", b"1"), (b"X-UPPER", b"2")],
    [(b"X-Z", b"1"), (b"X-A", b"2"), (b"X-M", b"3")],
    [(b"X-Twice", b"1"), (b"X-Twice", b"2")],
    [(b"X-Apart", b"1"), (b"X-Between", b"2"), (b"X-Apart", b"3")],
    [(b"X-Empty", b"")],
    [(b"X-Spaces", b"  a \t b  ")],
    [(b"X-Latin", b"caf\xe9"), (b"X-Text", "café".encode())],
    [(b"X-Control", b"a\x01b")],
    [(b"X-Folded", b"a\r\n b")],
    [(b"X-Spaced ", b"a")],
    [(b"X-Under_Score", b"1"), (b"X-Dotted.Name", b"2")],
    [(b"X-Long", b"x" * 3000)],
    [(b"X-Many-%d" % number, b"1") for number in range(40)],
]
REQUEST_HEADS: list[list[Line]] = [
    [(b"Cookie", b'a=1; b="2"; c'), (b"Authorization", b"Basic YTpi")],
    [(b"Cookie", b"a=1"), (b"Cookie", b"b=2")],
    [(b"Accept", b"text/html;q=0.9, */*"), (b"Accept-Language", b"de-CH"), (b"Origin", b"null")],
    [(b"SOAPAction", b'"urn:act"'), (b"Referer", b"http://site.test/a b")],
    [(b"User-Agent", b"")],
]
REPLY_HEADS: list[list[Line]] = [
    [(b"Set-Cookie", b"a=1; Expires=Wed, 01 Jan 2070 00:00:00 GMT"), (b"Set-Cookie", b"b=2")],
    [(b"WWW-Authenticate", b'Basic realm="a"'), (b"WWW-Authenticate", b"Bearer")],
    [(b"Location", b"../other?q=a b"), (b"Refresh", b"0; url=/other")],
    [(b"Content-Disposition", b'attachment; filename="caf\xe9.txt"')],
    [(b"ETag", b"unquoted"), (b"Last-Modified", b"yesterday"), (b"Expires", b"0")],
    [(b"Link", b"</a.css>; rel=preload"), (b"Content-Language", b"en")],
]
UPLOADS = ["length", "padded length", "length twice", "chunks", "Chunked", "chunk extensions", "trailer"]
UPLOADS += ["length and chunks", "expect"]
FRAMINGS = [*UPLOADS[:-1], "until close"]

Trait = Callable[[Case], None]


def traits() -> Iterator[tuple[str, Trait]]:
    def sets(name: str, **values: object) -> tuple[str, Trait]:
        return name, lambda case: vars(case).update(values)

    for suffix in SUFFIXES:
        yield sets(f"target {suffix[:20]!r}", suffix=suffix)
    yield sets("target with a host", absolute=True)
    for host in (b"site.test:80", b"SITE.test", b"site.test.", b"my_site", b"[::1]:8080", b"site.test:", b""):
        yield sets(f"host {host!r}", host=host)
    for method in METHODS:
        yield sets(f"method {method!r}", method=method)
    for method in (b"GET", b"POST", b"DELETE"):
        for framing in UPLOADS:
            name = f"upload by {method.decode()} with {framing}"
            yield sets(name, method=method, upload=bytes(range(256)) * 10, upload_framing=framing)
    yield sets("upload of nothing", method=b"POST", upload=b"", upload_framing="length")
    yield sets("upload of no chunks", method=b"POST", upload=b"", upload_framing="chunks")
    yield sets("upload of 300 kB", method=b"PUT", upload=b"0123456789" * 30_000)
    yield sets("method HEAD with a cookie", method=b"HEAD", lines=[(b"Cookie", b"a=1")])
    yield sets("method REPORT with X-Control", method=b"REPORT", reply_lines=[(b"X-Control", b"\x01")])
    yield sets("target with another host", absolute=True, host=b"my_site")
    yield sets("reply in version 1.0 with chunks", reply_version=b"HTTP/1.0", framing="chunks")
    yield sets("version 1.0", version=b"HTTP/1.0")
    yield sets("version 1.0 without a host", version=b"HTTP/1.0", host=None)
    yield sets("version 1.0 kept alive", version=b"HTTP/1.0", connection=b"Keep-Alive")
    for connection in (b"close", b"keep-alive", b"TE, close"):
        yield sets(f"connection {connection!r}", connection=connection)
    yield sets("connection before headers", connection=b"TE", lines=HEADS[2])
    yield sets("request with bare line feeds", line_end=b"\n")
    yield sets("request after an empty line", before=b"\r\n")
    yield sets("client half-closes", half_close=True)
    yield sets("client pipelines", pipelined=True)
    for lines in HEADS + REQUEST_HEADS:
        yield sets(f"header {lines[0][0]!r} x{len(lines)}", lines=lines)

    for status in STATUSES:
        yield sets(f"status {status!r}", status=status)
    for lines in HEADS + REPLY_HEADS:
        yield sets(f"reply-header {lines[0][0]!r} x{len(lines)}", reply_lines=lines)
    for framing in FRAMINGS:
        yield sets(f"framing {framing}", framing=framing, body=bytes(range(256)) * 10)
    yield sets("framing of nothing", body=b"")
    yield sets("framing of 2 MB", body=b"0123456789" * 200_000, framing="chunks")
    yield sets("reply in version 1.0", reply_version=b"HTTP/1.0")
    yield sets("reply with bare line feeds", reply_line_end=b"\n")
    yield sets("reply after a 100", interim=b"HTTP/1.1 100 Continue\r\n\r\n")
    yield sets("storable", lifetime=b"max-age=600")
    yield sets("storable with a header", lifetime=b"max-age=600", reply_lines=HEADS[0])


def generate(seed: int, pairs: int) -> list[Case]:
    """Every trait alone, and then seeded pairs. Kinds are drawn first, since some have many more traits."""
    kinds: dict[str, list[tuple[str, Trait]]] = {}
    for name, trait in traits():
        kinds.setdefault(name.split()[0], []).append((name, trait))
    draw = random.Random(seed)
    chosen = [[trait] for kind in kinds.values() for trait in kind]
    chosen += [[draw.choice(kind) for kind in draw.sample(list(kinds.values()), 2)] for _ in range(pairs)]
    cases = [Case(number) for number in range(len(chosen))]
    for case, its_traits in zip(cases, chosen, strict=True):
        for name, trait in its_traits:
            case.traits.append(name)
            trait(case)
    return cases
