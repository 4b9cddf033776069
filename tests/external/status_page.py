"""The status page of a running edge, as its tests use it."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from playwright.sync_api import Browser, Locator, Page, ViewportSize, expect

from harness import HERE, Edge, Reply, fetch
from scripted_origin import Origin

TOKEN = "status-page-token"
SETTINGS = """
admin.token = "{token}"
{top}
webhook = [{{ name = "cms", provider = "token", secret = "s", site = "news", events = ["publish"] }}]
[[site]]
name = "news"
origins = "{origin}"
bypass_cookies = ["session"]
[[site]]
name = "shop"
hosts = ["shop.test"]
origins = "{origin}"
"""


def settings(origin: Origin, top: str = "") -> str:
    return SETTINGS.format(token=TOKEN, origin=origin.url, top=top)


@dataclass
class Status:
    page: Page
    edge: Edge

    def __call__(self, selector: str) -> Locator:
        return self.page.locator(selector)

    def visit(self, *paths: str, **headers: str) -> list[Reply]:
        return [fetch(self.edge.url + path, headers) for path in paths]

    def api(self, path: str) -> Any:
        return json.loads(fetch(self.edge.admin + path, {"Authorization": f"Bearer {TOKEN}"}).body)

    def deliver(self, event: str, token: str = "s", **selectors: list[str]) -> None:
        body = json.dumps({"event": event, **selectors}).encode()
        fetch(f"{self.edge.url}/.selvedge/hooks/cms?token={token}", method="POST", body=body)

    def post(self, path: str, body: object) -> Any:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return json.loads(fetch(self.edge.admin + path, headers, "POST", json.dumps(body).encode()).body)

    def outcomes(self, *paths: str, **headers: str) -> list[str]:
        return [reply.headers["x-cache"] for reply in self.visit(*paths, **headers)]

    def watch(self) -> None:
        self.page.get_by_role("button", name="Watch").click()
        expect(self("#tail-state")).to_have_text("Watching.")

    def press(self, row: Locator, action: str) -> Locator:
        """Presses a row's button, and returns the answer."""
        self.page.keyboard.press("Escape")
        row.get_by_role("button", name=re.compile(f"^{action} ")).click()
        return self("#answer")

    def sign_in(self, token: str = TOKEN) -> None:
        self.page.get_by_label("Admin token").fill(token)
        self.page.get_by_role("button", name="Sign in").click()

    def explain(self, url: str) -> Locator:
        self("#explain").get_by_label("URL").fill(url)
        self("#explain > button").click()
        return self("#explanation")

    def purge(self, kind: str, what: str) -> Locator:
        self("#purge select").select_option(label=kind)
        if what:
            self("#purge").get_by_label("What").fill(what)
        self("#purge button").click()
        return self("#purged")

    def figure(self, name: str) -> Locator:
        return self(f'#figures div:has(dt:text-is("{name}")) dd')

    def row(self, card: str, text: str | re.Pattern[str]) -> Locator:
        return self(f"{card} tbody tr").filter(has_text=text)

    def expect_alert(self, text: str) -> None:
        expect(self("#verdict.alert")).to_contain_text(text)
        expect(self("#verdict")).to_be_in_viewport(ratio=1)

    def check_accessibility(self) -> None:
        """Runs axe-core with all its default rules."""
        self.page.evaluate((HERE / "node_modules/axe-core/axe.min.js").read_text())
        found = self.page.evaluate("axe.run()")
        assert [(one["id"], [node["html"] for node in one["nodes"]]) for one in found["violations"]] == []
        assert len(found["passes"]) > 10


@contextlib.contextmanager
def opened(browser: Browser, edge: Edge, on_phone: bool = False) -> Iterator[Status]:
    """Signed in. It may ask nothing of any other server, and may raise no error."""
    size = ViewportSize(width=390, height=800) if on_phone else ViewportSize(width=1280, height=720)
    with browser.new_context(viewport=size, has_touch=on_phone, is_mobile=on_phone) as context:
        page = context.new_page()
        asked: list[str] = []
        errors: list[object] = []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(edge.admin)
        status = Status(page, edge)
        status.sign_in()
        expect(status("#status")).to_be_visible()
        yield status
        assert errors == []
        assert all(url.startswith(edge.admin) for url in asked)
