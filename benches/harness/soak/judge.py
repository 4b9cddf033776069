"""Decides whether an answer is one that its reader may have."""

from dataclasses import dataclass

from .site import render
from .wire import Answer


@dataclass(frozen=True)
class Visit:
    number: int
    target: str
    headers: dict[str, str]
    span: tuple[int, int] | None
    """The first and last byte asked for."""
    oldest: int
    """The oldest version that the purges answered before the request allow."""


def objection(visit: Visit, answer: Answer) -> str | None:
    """A 5xx or a visibly broken body is the origin's fault, but what did arrive must be right."""
    if answer.status in (0, 500, 502, 503, 504):
        return None
    etag = answer.headers.get("etag", "")
    digits = etag.strip('"').partition("-")[0]
    if answer.status not in (200, 206, 304) or not digits.isdigit():
        return f"status {answer.status} with entity tag {etag!r}"
    if (version := int(digits)) < visit.oldest:
        return f"version {version} after the purge of all before {visit.oldest}"

    # Without `Vary: Cookie`, a logged-in reader may be given the stored anonymous page, but nobody else's.
    anonymous = {name: value for name, value in visit.headers.items() if name != "cookie"}
    readers = (
        [visit.headers] if "cookie" in answer.headers.get("vary", "").lower() else [visit.headers, anonymous]
    )
    pages = (render(visit.number, visit.target, version, headers) for headers in readers)
    expected = next((body for tag, body in pages if tag == etag), None)
    if expected is None:
        return f"the page of another URL, variant or reader: {bytes(answer.body[:70])!r}"

    if answer.status == 304:
        return (
            None if visit.headers.get("if-none-match") == etag else "a 304 for a copy that the reader lacks"
        )
    if answer.status == 206:
        first, last = visit.span or (-1, -1)
        # A body that is still arriving has no known length.
        ranges = [f"bytes {first}-{last}/{length}" for length in (len(expected), "*")]
        if answer.headers.get("content-range") not in ranges:
            return f"the range {answer.headers.get('content-range')} for {visit.span}"
        expected = expected[first : last + 1]
    if answer.body == expected or (not answer.complete and expected.startswith(answer.body)):
        return None
    return f"{len(answer.body)} bytes that differ from the {len(expected)} expected"
