"""Seeded requests. Both sites get them all, so each also gets the paths that only the other has rules for."""

import random
from dataclasses import dataclass, field

PATHS = """
    / /bare /mine /welcome /gone /draft /robots.txt /cart/ /admin/orders /administrators
    /catalog/lamps /catalog/mine /catalog/welcome /media/lamp.png /img/200/lamp.png /img/640/a/b.png
    /img/x/lamp.png /product/17-desk-lamp.html /product/desk-lamp.html
    /about-us /about-us-too /subscribe.php /authors/ada/posts /authors/ada/b/posts /old/ /old/a/b.html
    /2019/04/spring /2019/4/spring /feeds/art.xml /feeds/a.b.xml /login /api/issues /api/prices
    /members/news /members/archive /reports/sales
""".split()  # noqa: SIM905
QUERIES = ["?a=1&b=2", "?b=2&a=1", "?utm_source=mail", "?b=2&gclid=7&a=1", "?preview=1", "?preview=10"]
HEADERS = {
    "Accept-Language": ["en-US,en;q=0.9", "de", "de-AT,de;q=0.9,en;q=0.5", "FR-ch", "ja", "den"],
    "User-Agent": ["Mozilla/5.0 (iPhone)", "Mozilla/5.0 (X11)", "Mozilla/5.0 (gptbot/1.2)", "CCBot/2.0"],
    "CF-IPCountry": ["DE", "FR", "US"],
    "Cookie": ["_ga=GA1.1.7", "popup=seen; currency=EUR", "currency=GBP", "currency=gold", "session=ada"],
}
RARE_HEADERS = {
    "Authorization": ["Bearer 7"],
    "X-Region": ["eu"],
    "X-Currency": ["EUR"],
    "X-Device": ["phone"],
}
SESSIONS = ["session=ada", "session=bob", "_ga=GA1.1.7; session=cy", "session=expired"]
FRIENDS = ["https://app.example", "https://eu.partner.example"]
OTHERS = ["https://other.example", "https://app.example.other.example"]
OFFICE, OUTSIDE = "192.0.2", "198.51.100"


@dataclass
class Request:
    target: str
    method: str = "GET"
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    client: str = f"{OUTSIDE}.1"
    subdomain: str = ""

    def is_under(self, *prefixes: str) -> bool:
        return self.target.startswith(prefixes)


def usual(chance: random.Random, number: int) -> Request:
    path = chance.choice(PATHS)
    request = Request(path + (chance.choice(QUERIES) if chance.random() < 0.25 else ""))
    # With so many addresses, none reaches a rate limit.
    network = OFFICE if chance.random() < 0.3 else OUTSIDE
    request.client = f"{network}.{number % 250 + 1}"
    for choices, share in ((HEADERS, 0.3), (RARE_HEADERS, 0.04)):
        request.headers |= {
            name: chance.choice(it) for name, it in choices.items() if chance.random() < share
        }
    if request.is_under("/members/", "/reports/") and chance.random() < 0.7:
        request.headers["Cookie"], request.client = chance.choice(SESSIONS), f"{network}.251"
    if request.is_under("/members/") and chance.random() < 0.3:
        request.headers["X-Role"] = "editor"
    if request.is_under("/api/") and chance.random() < 0.8:
        request.headers["Origin"] = chance.choice(FRIENDS + OTHERS)
        if chance.random() < 0.3:
            request.method = "OPTIONS"
            request.headers["Access-Control-Request-Method"] = "POST"
            request.headers["Access-Control-Request-Headers"] = "content-type"
    if request.is_under("/login", "/cart/") and chance.random() < 0.7:
        request.method, request.body = "POST", b"x" * chance.choice([20, 4096, 4097])
    return request


def rare(chance: random.Random, number: int) -> Request:
    """One with a URL of its own, so that where the caches differ, later requests do not."""
    page = f"/page/{number}"
    return chance.choice(
        [
            Request(page, "HEAD"),
            Request(page, headers={"Accept-Language": "ja, de;q=0.8, en;q=0.5"}),
            Request(page, headers={"Origin": FRIENDS[0]}),
            Request(f"{page}?a=1", subdomain="www."),
            Request(f"/flaky/{number}"),
            Request(f"/flaky/{number}", "POST", body=b"once"),
            Request(f"/down/{number}"),
            Request(f"/members/{number}", headers={"Cookie": SESSIONS[0], "X-Region": "eu"}),
        ]
    )


def generate(seed: int, count: int) -> list[Request]:
    chance = random.Random(seed)
    return [(rare if chance.random() < 0.05 else usual)(chance, number) for number in range(count)]
