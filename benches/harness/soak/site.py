"""The soak's site. Every byte of a body follows from its path, version and reader, so all can be checked."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

ARTICLES = 2000
SECTIONS = 50
SIZES = (0, 200, 1024, 1024, 4000, 4000, 4000, 16_000, 16_000, 70_000, 300_000)
LARGE = 3_000_000


def article(number: int) -> str:
    return f"/section-{number % SECTIONS}/article-{number}"


def size(number: int) -> int:
    return LARGE if number % 97 == 20 else SIZES[number % len(SIZES)]


def varies(number: int) -> bool:
    return number % 3 == 0


def personal(number: int) -> bool:
    """Whether a logged-in reader gets a private page at the same URL."""
    return number % 4 == 0


def render(number: int, target: str, version: int, headers: dict[str, str]) -> tuple[str, bytes]:
    """The entity tag and the body that a request with these headers must get."""
    language = headers["accept-language"] if varies(number) else ""
    user = headers.get("cookie", "") if personal(number) else ""
    identity = f"{target} v{version} {language} {user}\n".encode()
    # A prime period, so that a block that is lost, repeated or misplaced does not line up.
    block = hashlib.shake_128(identity).digest(1021)
    body = (identity + block * (size(number) // len(block) + 1))[: size(number)]
    return f'"{version}-{block[:8].hex()}"', body


def parse_head(head: bytes) -> tuple[list[str], dict[str, str]]:
    first, *lines = head.decode("latin-1").rstrip("\r\n").split("\r\n")
    fields = (line.partition(":") for line in lines)
    return first.split(), {name.lower(): value.strip() for name, _, value in fields}


@dataclass
class Site:
    versions: list[int] = field(default_factory=lambda: [0] * ARTICLES)
    purged_below: list[int] = field(default_factory=lambda: [0] * ARTICLES)
    """The oldest version of each article that the hard purges answered so far still allow."""
    counts: Counter[str] = field(default_factory=Counter)
    wrong: list[str] = field(default_factory=list)
