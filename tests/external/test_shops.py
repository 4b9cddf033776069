"""The presets for Magento and Shopware, each before a mock with that shop's cookies and headers."""

import contextlib
import hashlib
import random
import re
import threading
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.message import Message
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from harness import ROOT, Programs, Reply, fetch, free_port, in_background
from senders import HOST

Fields = list[tuple[str, str]]
Answer = tuple[Fields, str]


@dataclass
class Session:
    name: str = ""
    group: str = "guest"
    currency: str = "EUR"
    cart: int = 0

    @property
    def prices(self) -> str:
        return f"{self.group} {self.currency}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Shop:
    """Every request gets a session. A POST changes it by its query."""

    preset: str
    session_cookie: str
    context_cookie: str
    account: str
    """A personal page that the preset bypasses."""
    asset: str
    private: Fields

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}
        self.owners: dict[str, str] = {}
        self.version = 1

    def context_cookies(self, session: Session) -> dict[str, str]:
        raise NotImplementedError

    def public(self, path: str) -> Fields:
        raise NotImplementedError

    def api(self, path: str, headers: Message, session: Session) -> Answer | None:
        raise NotImplementedError

    def purge_headers(self, path: str) -> dict[str, str]:
        raise NotImplementedError

    def text(self, path: str, session: Session) -> str:
        """What this visitor must see, once the page's menu has been put in."""
        if path == "/menu":
            return f"menu for {session.prices}"
        if path == self.asset:
            return "a style"
        text = f"{path} v{self.version} at {session.prices}" if path.startswith("/p/") else str(session)
        return text if path == "/careless" else f"<p>{text} [{self.text('/menu', session)}]"

    def page(self, path: str, session: Session) -> Answer:
        text = re.sub(r"\[.*\]", f'[<esi:include src="http://{HOST}/menu" />]', self.text(path, session))
        if path == "/careless":
            return [("Cache-Control", "public, max-age=600")], text
        return self.public(path) if path.startswith(("/p/", "/menu")) else self.private, text

    def answer(self, method: str, target: str, headers: Message) -> Answer:
        url = urlsplit(target)
        if url.path == self.asset:
            return [("Content-Type", "text/css"), ("Cache-Control", "public, max-age=600")], "a style"
        sent = {name: cookie.value for name, cookie in SimpleCookie(headers.get("cookie", "")).items()}
        key = sent.get(self.session_cookie, "")
        if answer := self.api(url.path, headers, self.sessions.get(key, Session())):
            return answer
        if key not in self.sessions:
            key = f"s{len(self.owners)}"
            self.sessions[key], self.owners[key] = Session(), headers.get("from", "")
        session = self.sessions[key]
        if method == "POST":
            for name, value in parse_qsl(url.query, keep_blank_values=True):
                setattr(session, name, int(value) if name == "cart" else value)
        fields, text = self.page(url.path, session)
        cookies = {self.session_cookie: key, **self.context_cookies(session)}
        lines = [
            f"{name}={value or 'deleted; Max-Age=0'}"
            for name, value in cookies.items()
            if value or name in sent
        ]
        return [("Content-Type", "text/html"), *fields, *(("Set-Cookie", line) for line in lines)], text


class Magento(Shop):
    preset = "magento"
    session_cookie = "PHPSESSID"
    context_cookie = "X-Magento-Vary"
    account = "/customer/account/"
    asset = "/static/version1/styles.css"

    def __init__(self) -> None:
        super().__init__()
        self.private = [("Pragma", "no-cache"), ("Cache-Control", "no-store, no-cache, max-age=0")]

    def context_cookies(self, session: Session) -> dict[str, str]:
        return {"X-Magento-Vary": "" if session.prices == Session().prices else digest(session.prices)}

    def public(self, path: str) -> Fields:
        lifetime = ("Cache-Control", "max-age=600, public, s-maxage=600")
        return [("Pragma", "cache"), lifetime, ("X-Magento-Tags", f"store,{digest(path)}")]

    def api(self, path: str, headers: Message, session: Session) -> Answer | None:
        if path != "/graphql":
            return None
        group = headers.get("authorization", "").partition(" ")[2] or session.group
        prices = f"{group} {headers.get('content-currency', 'EUR')}"
        fields = [("Content-Type", "application/json"), ("X-Magento-Cache-Id", digest(prices))]
        return fields + self.public(path), prices

    def purge_headers(self, path: str) -> dict[str, str]:
        return {"X-Magento-Tags-Pattern": f"((^|,){digest(path)}(,|$))"}


class Shopware(Shop):
    preset = "shopware"
    session_cookie = "session-"
    context_cookie = "sw-cache-hash"
    account = "/account"
    asset = "/theme/1/all.css"
    unshared_states = ""

    def __init__(self) -> None:
        super().__init__()
        self.private = [("Cache-Control", "no-cache, private"), ("Surrogate-Control", 'content="ESI/1.0"')]

    def context_cookies(self, session: Session) -> dict[str, str]:
        states = ["logged-in"] * bool(session.name) + ["cart-filled"] * bool(session.cart)
        return {
            "sw-cache-hash": digest(session.prices) if states or session.currency != "EUR" else "",
            "sw-states": "%2C".join(states),
        }

    def public(self, path: str) -> Fields:
        return [
            ("Cache-Control", "public, s-maxage=600"),
            ("Surrogate-Control", 'content="ESI/1.0"'),
            ("Vary", "sw-access-key, sw-language-id, sw-currency-id, sw-cache-hash"),
            ("sw-invalidation-states", self.unshared_states),
            ("xkey", f"all {digest(path)}"),
        ]

    def api(self, path: str, headers: Message, session: Session) -> Answer | None:
        if not path.startswith("/store-api/"):
            return None
        fields = [("Content-Type", "application/json"), *self.public(path)]
        if path == "/store-api/context":
            fields.append(("sw-context-token", headers["from"]))
        return fields, f"{headers['sw-access-key']} {headers.get('sw-context-token', 'guest')}"

    def purge_headers(self, path: str) -> dict[str, str]:
        return {"xkey": f"other {digest(path)}"}


class ShopwareWithStates(Shopware):
    """Its public pages greet the customer, and name the states in which they are not to be shared."""

    unshared_states = "logged-in,cart-filled"

    def text(self, path: str, session: Session) -> str:
        greeting = f" hello {session.name} {session.cart}" if path.startswith("/p/") else ""
        return super().text(path, session) + greeting


@contextlib.contextmanager
def serving(shop: Shop) -> Iterator[str]:
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            with lock:
                fields, text = shop.answer(self.command, self.path, self.headers)
            self.send_response(200)
            for name, value in [*fields, ("Content-Length", str(len(text)))]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

        def log_message(self, *_: object) -> None:
            pass

    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


@dataclass
class Visitor:
    """A browser, which checks that each session it is given was started for it."""

    shop: Shop
    url: str
    name: str
    cookies: dict[str, str] = field(default_factory=dict)

    def ask(self, target: str, headers: Mapping[str, str] | None = None, method: str = "GET") -> Reply:
        sent = {"Host": HOST, "From": self.name, **(headers or {})}
        if self.cookies:
            sent["Cookie"] = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        reply = fetch(self.url + target, sent, method)
        for line in reply.headers.get_all("set-cookie", []):
            name, _, value = line.partition("=")
            assert name != self.shop.session_cookie or self.shop.owners[value] == self.name
            self.cookies[name] = value
            if "Max-Age=0" in value:
                del self.cookies[name]
        return reply

    def see(self, target: str, headers: Mapping[str, str] | None = None) -> tuple[str, str]:
        reply = self.ask(target, headers)
        return reply.headers["x-cache"], reply.body.decode()

    def change(self, query: str) -> "Visitor":
        assert self.ask(f"/change?{query}", method="POST").status == 200
        return self

    def read(self, path: str, query: str = "") -> Reply:
        """Asks for a page, which must be what the shop would show this visitor now."""
        reply = self.ask(path + query)
        session = self.shop.sessions.get(self.cookies.get(self.shop.session_cookie, ""), Session())
        assert reply.body.decode() == self.shop.text(path, session), (self, reply.outcome)
        return reply


@dataclass
class Front:
    shop: Shop
    url: str
    compat: str

    def visitor(self, name: str) -> Visitor:
        return Visitor(self.shop, self.url, name)

    def customer(self, name: str, group: str) -> Visitor:
        return self.visitor(name).change(f"name={name}&group={group}")


@contextlib.contextmanager
def opened(programs: Programs, shop: Shop, own_keys: str = "") -> Iterator[Front]:
    """Serves the manual's example for the shop, with `own_keys` after its preset."""
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    [settings] = [text for text in examples if tomllib.loads(text)["site"][0].get("preset") == shop.preset]
    compat = f"127.0.0.1:{free_port()}"
    with serving(shop) as origin:
        settings = re.sub(r"http://127\.0\.0\.1:\d+", origin, settings).replace("127.0.0.1:6081", compat)
        edge = programs.edge(settings.replace("[[compat]]", f"{own_keys}\n[[compat]]"))
        yield Front(shop, edge.url, f"http://{compat}")


both = pytest.mark.parametrize("kind", [Magento, Shopware])


@pytest.mark.parametrize(
    ("kind", "own_keys"),
    [
        (Magento, ""),
        (Shopware, ""),
        (ShopwareWithStates, ""),
        (Magento, "key_cookies = ['theme']\ndefault_ttl = '1h'"),
        (Shopware, "[[site.rule]]\npath = '/p/*'\nkey_cookies = ['theme']\nttl = '1h'"),
    ],
    ids=["magento", "shopware", "states", "own keys", "own rule"],
)
def test_each_visitor_sees_only_their_own_shop(programs: Programs, kind: type[Shop], own_keys: str) -> None:
    chance = random.Random(1)
    with opened(programs, kind(), own_keys) as front:
        visitors = [front.visitor(f"v{number}") for number in range(6)]
        paths = ["/p/1", "/p/2"] * 3 + ["/wishlist", "/careless", front.shop.account, front.shop.asset]
        for path in ("/p/1", "/p/2"):
            front.visitor("crawler").read(path)
        hits = 0
        for _ in range(100):
            visitor = chance.choice(visitors)
            if chance.random() < 0.2:
                logins = [f"name={visitor.name}&group={group}" for group in ("retail", "trade")]
                others = ["name=&group=guest&cart=0", "cart=1", "cart=2", "currency=USD", "currency=EUR"]
                visitor.change(chance.choice(logins + others))
            path = chance.choice(paths)
            reply = visitor.read(path, chance.choice(["", f"?utm_source={visitor.name}"]))
            hits += path.startswith("/p/") and reply.outcome == "200 HIT"
        assert hits > 10


@both
def test_a_group_shares_a_page_until_it_is_purged(programs: Programs, kind: type[Shop]) -> None:
    with opened(programs, kind()) as front:
        ann, bob = front.customer("ann", "trade"), front.customer("bob", "trade")
        assert ann.read("/p/1", "?a=1&b=2").outcome == "200 MISS"
        assert bob.read("/p/1", "?b=2&gclid=7&a=1").outcome == "200 HIT"
        assert bob.read(front.shop.account).outcome == "200 BYPASS"
        assert ann.see("/p/1?a=1&b=2", {"Authorization": "Basic YTpi"})[0] == "BYPASS"
        assert [one.read("/menu").headers["cache-control"] for one in (ann, bob)] == ["no-store"] * 2
        style = ann.read(front.shop.asset).headers
        assert style["cache-control"] == "public, max-age=600"
        assert "cookie" not in style.get("vary", "").lower()

        front.shop.version = 2
        assert fetch(front.compat, front.shop.purge_headers("/p/1"), "PURGE").status == 200
        assert bob.read("/p/1", "?a=1&b=2").outcome == "200 MISS"
        assert ann.read("/menu").outcome == "200 HIT"


@both
def test_a_cookie_that_disagrees_with_its_session_stores_nothing(
    programs: Programs, kind: type[Shop]
) -> None:
    with opened(programs, kind()) as front:
        ann, bob, eve = (front.customer(name, "trade") for name in ("ann", "bob", "eve"))
        ann.cookies = {front.shop.session_cookie: ann.cookies[front.shop.session_cookie]}
        assert "at trade" in ann.see("/p/1")[1]
        assert front.visitor("guest").read("/p/1").outcome == "200 MISS"

        del front.shop.sessions[eve.cookies[front.shop.session_cookie]]
        eve.ask("/p/2")
        assert front.shop.context_cookie not in eve.cookies
        assert bob.read("/p/2").outcome == "200 MISS"


def test_magento_shares_graphql_only_by_a_true_cache_id(programs: Programs) -> None:
    with opened(programs, Magento()) as front:
        app = front.visitor("app")
        token, trade = {"Authorization": "Bearer trade"}, {"X-Magento-Cache-Id": digest("trade EUR")}
        for headers, expected in [
            (token, ("BYPASS", "trade EUR")),
            ({"Authorization": "bearer trade"}, ("BYPASS", "trade EUR")),
            ({"Authorization": "Bearer retail"} | trade, ("MISS", "retail EUR")),
            (token | trade, ("MISS", "trade EUR")),
            (token | trade, ("HIT", "trade EUR")),
            (trade, ("MISS", "guest EUR")),
            ({"Content-Currency": "USD"}, ("MISS", "guest USD")),
            ({}, ("MISS", "guest EUR")),
            ({}, ("HIT", "guest EUR")),
        ]:
            assert app.see("/graphql?query=q", headers) == expected, headers
        ann = front.customer("ann", "trade")
        del ann.cookies["X-Magento-Vary"]
        assert ann.see("/graphql?query=q") == ("BYPASS", "trade EUR")


# A rule of the site's own is given `share_personal`, as the preset's pages are.
@pytest.mark.parametrize("own_keys", ["", "[[site.rule]]\npath = '/store-api/*'\ncompress = true"])
def test_shopware_shares_no_session_of_the_store_api(programs: Programs, own_keys: str) -> None:
    with opened(programs, Shopware(), own_keys) as front:
        ann, bob, key = front.visitor("ann"), front.visitor("bob"), {"sw-access-key": "one"}
        assert ann.see("/store-api/product", key | {"sw-context-token": "ann"}) == ("BYPASS", "one ann")
        assert ann.see("/store-api/product", key) == ("MISS", "one guest")
        assert bob.see("/store-api/product", key) == ("HIT", "one guest")
        assert bob.see("/store-api/product", {"sw-access-key": "two"}) == ("MISS", "two guest")
        for visitor in (ann, bob):
            assert visitor.ask("/store-api/context", key).headers["sw-context-token"] == visitor.name


def test_shopware_believes_only_the_cookie_with_the_hash(programs: Programs) -> None:
    with opened(programs, Shopware()) as front:
        ann, guest = front.customer("ann", "trade"), front.visitor("guest")
        ann.read("/p/1")
        assert "guest EUR" in guest.see("/p/1", {"sw-cache-hash": ann.cookies["sw-cache-hash"]})[1]
        guest.cookies["sw-currency"] = "USD"
        assert guest.read("/p/1").outcome == "200 BYPASS"


def test_shopware_is_not_asked_about_an_empty_cart(programs: Programs) -> None:
    with opened(programs, Shopware()) as front:
        widget, ann = "/widgets/checkout/info", front.visitor("ann")
        assert ann.ask(widget).status == 204
        assert ann.change("name=ann").ask(widget).status == 204
        assert ann.change("cart=1").read(widget).status == 200
        assert ann.change("name=").read(widget).status == 200
