"""Visitors who keep cookies as a browser does, and a seeded walk that they make through a site."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from http.cookies import SimpleCookie
from random import Random
from typing import NamedTuple
from urllib.parse import urlencode

from harness import Reply, fetch, until

HOST = "shop.example"
BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language": "en-US,en;q=0.5",
}
FORM_TOKEN = re.compile(r'<input name="(\w*token)" value="([^"]+)">')


class Seen(NamedTuple):
    """An exchange, without what is random in it. A form's token is judged when it is submitted."""

    visitor: str
    request: str
    status: int
    location: str | None
    cookies_set: list[str]
    text: str


@dataclass
class Visitor:
    name: str
    server: str
    cookies: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    seen: list[Seen] = field(default_factory=list)

    def get(self, target: str, headers: Mapping[str, str] | None = None) -> Reply:
        return self._ask("GET", target, headers or {}, None)

    def post(self, target: str, **fields: str) -> Reply:
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return self._ask("POST", target, form, urlencode(fields).encode())

    def open_form(self, target: str) -> dict[str, str]:
        """The form's hidden field."""
        return dict(FORM_TOKEN.findall(self.get(target).body.decode()))

    def await_hit(self, target: str) -> Reply:
        """The fetch for the store may follow a visitor's own, in the background."""

        def hit() -> Reply | None:
            reply = self.get(target)
            return reply if reply.outcome == "200 HIT" else None

        return until(f"{target} is a hit", hit, timeout=10)

    def _ask(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> Reply:
        sent = {"Host": HOST, **BROWSER, **self.headers, **headers}
        if self.cookies:
            sent["Cookie"] = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        reply = fetch(self.server + target, sent, method, body)
        given = SimpleCookie()
        for line in reply.headers.get_all("set-cookie", []):
            given.load(line)
        for name, cookie in given.items():
            self.cookies[name] = cookie.value
            if not cookie.value or cookie["max-age"] == "0":
                del self.cookies[name]
        text = FORM_TOKEN.sub(r"<input \1>", reply.body.decode(errors="replace"))
        request, location = f"{method} {target}", reply.headers["location"]
        self.seen.append(Seen(self.name, request, reply.status, location, sorted(given), text))
        return reply


Step = Callable[[Visitor], object]


def views(*targets: str) -> list[Step]:
    def view(target: str) -> Step:
        return lambda visitor: visitor.get(target)

    return [view(target) for target in targets]


@dataclass
class Walk:
    """What Alice, Bob and a stranger do. The stranger never logs in, and is a new one at each step."""

    steps: Sequence[Step]
    log_in: Step
    log_out: Step

    def take(self, server: str, seed: int, users_first: bool) -> list[Seen]:
        """Whoever comes first fills a cache, so either the users, logged in, or the stranger begin."""
        chance = Random(seed)
        seen: list[Seen] = []
        german = {"Accept-Language": "de-DE,de;q=0.9"}
        users = [
            Visitor("alice", server, {"_ga": "GA1.1.1.1700000000"}, german, seen),
            Visitor("bob", server, {"sidebar": "closed"}, {}, seen),
        ]

        def stranger() -> Visitor:
            trackers = {"_ga": f"GA1.1.{chance.randrange(10**9)}.1700000000"}
            return Visitor("stranger", server, chance.choice([{}, trackers]), {}, seen)

        def shuffled(turns: list[tuple[Visitor, Step]]) -> list[tuple[Visitor, Step]]:
            return chance.sample(turns, len(turns))

        if users_first:
            turns = [(user, self.log_in) for user in users]
            turns += shuffled([(user, step) for user in users for step in self.steps])
        else:
            turns = shuffled([(stranger(), step) for step in self.steps])
        own = [*self.steps, self.log_in, self.log_in, self.log_out]
        for _ in range(4):
            turns += shuffled(
                [(user, step) for user in users for step in own] + [(stranger(), step) for step in self.steps]
            )
        for visitor, step in turns:
            step(visitor)
        return seen
