"""The status page in headless Chromium."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from browser import chromium
from harness import Edge, Programs, fetch

TOKEN = "status-page-token"
MARKUP = "<img/src=x/onerror=document.title=1>"


@pytest.fixture
def edge(programs: Programs, tmp_path: Path) -> Edge:
    (tmp_path / "about.html").write_text("About us")
    origin = programs.file_server(tmp_path)
    return programs.edge(
        f'admin.token = "{TOKEN}"\n[[site]]\norigins = "{origin}"\nttl = 600\ntags = "{MARKUP}"\n'
    )


@pytest.fixture
def page(edge: Edge) -> Iterator[Page]:
    """Signed in. It may ask nothing of any other server, and may raise no error."""
    with chromium() as browser:
        page = browser.new_page()
        asked: list[str] = []
        errors: list[object] = []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(edge.admin)
        for token, trouble in (("wrong", "the token is wrong"), (TOKEN, "")):
            page.get_by_label("Admin token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("#trouble")).to_have_text(trouble)
        yield page
        assert errors == []
        assert all(url.startswith(edge.admin) for url in asked)


def test_it_shows_traffic_as_it_happens(edge: Edge, page: Page) -> None:
    expect(page.locator("#origins")).to_contain_text("up")
    for path in ["/about.html"] * 3 + ["/missing"]:
        fetch(edge.url + path)
    expect(page.locator("#hottest tr").nth(1)).to_have_text(f"{edge.url}/about.html3")
    expect(page.locator("#costliest")).to_contain_text("/missingstatus")
    expect(page.locator("#causes")).to_contain_text("uri-miss: It was not stored")
    page.wait_for_function("() => document.querySelector('#ratio .line').getAttribute('d')")
    edge.process.kill()
    expect(page.locator("#trouble")).to_contain_text("The edge does not answer")


def test_its_forms_explain_and_purge_and_text_stays_text(edge: Edge, page: Page) -> None:
    url = f"{edge.url}/about.html"
    fetch(url)
    fetch(f"{edge.url}/.selvedge/hooks/%3Cb%3Ex", method="POST")
    page.get_by_role("textbox", name="URL").fill(url)
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("#explanation")).to_contain_text("Cached: a fresh copy")
    expect(page.locator("#explanation")).to_contain_text(MARKUP)
    page.get_by_label("What").fill(MARKUP)
    page.get_by_role("button", name="Purge").click()
    expect(page.locator("#purged")).to_have_text(f"Purged tag {MARKUP}.")
    expect(page.locator("#purges")).to_contain_text(MARKUP)
    expect(page.locator("#purges")).to_contain_text('no webhook named "<b>x"')
    assert fetch(url).outcome == "200 MISS"
    assert (page.title(), page.locator("main img, table b").count()) == ("Selvedge", 0)


@pytest.mark.parametrize("width", [340, 1280])
def test_long_urls_fit_the_width(edge: Edge, page: Page, width: int) -> None:
    page.set_viewport_size({"width": width, "height": 800})
    fetch(f"{edge.url}/{'long' * 60}")
    expect(page.locator("#costliest")).to_contain_text("longlong")
    overflowing = "[...document.querySelectorAll('html, section')].filter(e => e.scrollWidth > e.clientWidth)"
    assert page.evaluate(f"{overflowing}.length") == 0
