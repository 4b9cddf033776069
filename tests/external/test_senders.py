"""The binary, purged by the vendors' own signers and API clients."""

import base64
import json
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudflare
import fastly  # type: ignore[import-untyped]
import pytest
from fastly.api.purge_api import PurgeApi  # type: ignore[import-untyped]

from harness import Programs, fetch, free_port
from senders import HOST, Asked, Site, origin, signed

CHANGED, OTHER = "/posts/a1", "/about/b2"
TOKEN = "the-right-token"
PAYLOADS = {
    "contentful": {"sys": {"id": "a1", "contentType": {"sys": {"id": "post"}}}, "fields": {"title": "Café"}},
    "sanity": {"_id": "a1", "_type": "post", "title": "Café"},
    "github": {"ref": "refs/heads/main", "commits": [{"message": "Café", "modified": ["a1"]}]},
    "standard": {"type": "post.updated", "data": {"id": "a1", "title": "Café"}},
}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch: pytest.MonkeyPatch) -> None:
    """A client that ignores its base URL fails here, before it can reach its vendor."""
    resolve = socket.getaddrinfo

    def checked(host: str, *arguments: Any, **options: Any) -> Any:
        assert host == "127.0.0.1", f"a client tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)


@dataclass
class Cms:
    programs: Programs
    url: str = ""
    version: str = "old"

    def answer(self, asked: Asked) -> tuple[dict[str, str], str]:
        return {"Cache-Control": "max-age=3600", "Surrogate-Key": asked.target.split("/")[-1]}, self.version

    def behind(self, sender: str, compat: str = "") -> Site:
        """An edge that holds two pages, both of which have since changed here."""
        settings = f'[[site]]\nhosts = ["{HOST}"]\norigins = ["{self.url}"]\nstrip_cookies = ["*"]\n{sender}'
        site = Site(self.programs.edge(settings), compat)
        site.fill(CHANGED, OTHER)
        self.version = "new"
        return site

    def with_hook(self, provider: str) -> Site:
        # The others run on their default templates.
        tags = 'tags = ["{$.commits[*].modified}"]' if provider == "github" else ""
        secrets = json.dumps([secret(provider, "a"), secret(provider, "b")])
        return self.behind(f'[[webhook]]\nname = "cms"\nprovider = "{provider}"\nsecret = {secrets}\n{tags}')

    def with_compat(self, dialect: str) -> Site:
        listen = f"127.0.0.1:{free_port()}"
        compat = f'[[compat]]\ndialect = "{dialect}"\nlisten = "{listen}"\ntoken = "{TOKEN}"'
        return self.behind(compat, f"http://{listen}")


@pytest.fixture
def cms(programs: Programs) -> Iterator[Cms]:
    made = Cms(programs)
    with origin(made.answer) as made.url:
        yield made


def secret(provider: str, letter: str) -> str:
    if provider == "standard":
        return "whsec_" + base64.b64encode(letter.encode() * 24).decode()
    return letter * 64


def refreshed(site: Site) -> list[str]:
    seen = {page: site.see(page) for page in (CHANGED, OTHER)}
    assert set(seen.values()) <= {("200 HIT", "old"), ("200 MISS", "new")}
    return [page for page, (_, text) in seen.items() if text == "new"]


def payload(provider: str) -> str:
    # Spacing and raw UTF-8 that would not survive being parsed and written again.
    return json.dumps(PAYLOADS[provider], indent=3, ensure_ascii=False)


@pytest.mark.parametrize("port", ["admin", "public"])
@pytest.mark.parametrize("provider", PAYLOADS)
def test_only_a_rightly_signed_delivery_purges(cms: Cms, provider: str, port: str) -> None:
    site, body = cms.with_hook(provider), payload(provider)
    places = {"admin": (site.edge.admin, "/hooks/cms"), "public": (site.edge.url, "/.selvedge/hooks/cms")}
    base, path = places[port]
    right = signed(provider, secret(provider, "a"), path, body)
    wrong = signed(provider, secret(provider, "x"), path, body)

    for headers, sent in [(wrong, body), (right, body + " "), ({}, body)]:
        assert fetch(base + path, headers, "POST", sent.encode()).status == 401
    assert refreshed(site) == []

    reply = fetch(base + path, right, "POST", body.encode())
    assert (reply.status, reply.headers.get_content_type()) == (200, "application/json")
    assert "a1" in json.loads(reply.body)["tags"]
    assert refreshed(site) == [CHANGED]
    records = json.loads(fetch(f"{site.edge.admin}/purges").body)["purges"]
    assert sorted(record["status"] for record in records) == ["purged", "refused", "refused", "refused"]


@pytest.mark.parametrize("provider", ["contentful", "sanity", "standard"])
def test_an_old_delivery_is_refused_but_a_retry_is_not(cms: Cms, provider: str) -> None:
    site, body = cms.with_hook(provider), payload(provider)
    # Contentful signs the query too, escaped twice.
    path = "/.selvedge/hooks/cms?from=cms&note=a%20b"
    for age, status, pages in [(3600, 401, []), (90, 200, [CHANGED])]:
        # With the second secret of a rotation.
        headers = signed(provider, secret(provider, "b"), path, body, age)
        assert fetch(site.edge.url + path, headers, "POST", body.encode()).status == status
        assert refreshed(site) == pages


def fastly_client(site: Site, token: str) -> Any:
    configuration = fastly.Configuration(host=site.compat)
    configuration.api_token = token
    assert configuration.host.startswith("http://127.0.0.1:")
    return PurgeApi(fastly.ApiClient(configuration))


FASTLY: dict[str, Callable[[Any], object]] = {
    "tag": lambda api: api.purge_tag("service", "a1"),
    "soft": lambda api: api.purge_tag("service", "a1", fastly_soft_purge=1),
    "bulk": lambda api: api.bulk_purge_tag("service", surrogate_key="unused a1"),
    "url": lambda api: api.purge_single_url(HOST + CHANGED),
    "all": lambda api: api.purge_all("service"),
}


@pytest.mark.parametrize("call", FASTLY)
def test_fastly_client(cms: Cms, call: str) -> None:
    site = cms.with_compat("fastly")
    with pytest.raises(fastly.ApiException) as refusal:
        FASTLY[call](fastly_client(site, "wrong"))
    assert refusal.value.status == 401
    assert refreshed(site) == []

    FASTLY[call](fastly_client(site, TOKEN))
    assert refreshed(site) == ([CHANGED, OTHER] if call == "all" else [CHANGED])


def cloudflare_client(site: Site, token: str) -> cloudflare.Cloudflare:
    direct = cloudflare.DefaultHttpxClient(trust_env=False)
    client = cloudflare.Cloudflare(base_url=f"{site.compat}/client/v4", api_token=token, http_client=direct)
    assert client.base_url.host == "127.0.0.1"
    return client


CLOUDFLARE: dict[str, tuple[dict[str, Any], list[str]]] = {
    "tags": ({"tags": ["A1"]}, [CHANGED]),
    "many-tags": ({"tags": [f"unused-{number}" for number in range(9_999)] + ["a1"]}, [CHANGED]),
    "files": ({"files": [f"https://{HOST}{CHANGED}"]}, [CHANGED]),
    "variants": ({"files": [{"url": f"https://{HOST}{CHANGED}", "headers": {"Origin": "x"}}]}, [CHANGED]),
    "prefixes": ({"prefixes": [f"{HOST}/posts"]}, [CHANGED]),
    "hosts": ({"hosts": [HOST]}, [CHANGED, OTHER]),
    "everything": ({"purge_everything": True}, [CHANGED, OTHER]),
}


@pytest.mark.parametrize("call", CLOUDFLARE)
def test_cloudflare_client(cms: Cms, call: str) -> None:
    site, (selectors, pages) = cms.with_compat("cloudflare"), CLOUDFLARE[call]
    with cloudflare_client(site, "wrong") as client, pytest.raises(cloudflare.AuthenticationError):
        client.cache.purge(zone_id="zone", **selectors)
    assert refreshed(site) == []

    with cloudflare_client(site, TOKEN) as client:
        receipt = client.cache.purge(zone_id="zone", **selectors)
    assert receipt
    assert receipt.id
    assert refreshed(site) == pages
