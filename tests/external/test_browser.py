"""Headless Chromium reads and edits the newsroom example through the edge, over TLS."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, Response, expect

from browser import chromium, key_pin
from harness import Edge, until

Visit = Callable[[str], tuple[Page, dict[str, Response]]]


@pytest.fixture
def browser(newsroom: Edge, tmp_path: Path) -> Iterator[Browser]:
    # The certificate is self-signed. Merely ignoring the error would turn the browser's cache off.
    with chromium(f"--ignore-certificate-errors-spki-list={key_pin(newsroom, tmp_path)}") as launched:
        yield launched


@pytest.fixture
def visit(browser: Browser, newsroom: Edge) -> Iterator[Visit]:
    """Opens a path as a new visitor with an empty cache. Gives the page, and its responses by type."""
    errors: list[str] = []

    def open_page(path: str) -> tuple[Page, dict[str, Response]]:
        page = browser.new_context(base_url=newsroom.tls_url).new_page()
        responses: dict[str, Response] = {}
        page.on("response", lambda response: responses.update({response.request.resource_type: response}))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto(path)
        expect(page.locator("#me")).to_contain_text("yours alone")
        return page, responses

    yield open_page
    assert not errors


def outcomes(responses: dict[str, Response]) -> dict[str, str]:
    return {kind: f"{response.status} {response.headers['x-cache']}" for kind, response in responses.items()}


def test_a_second_visitor_gets_hits_over_http2_and_a_private_block_of_their_own(visit: Visit) -> None:
    first, cold = visit("/")
    second, warm = visit("/")
    shared = ("document", "stylesheet", "script")
    assert [outcomes(cold)[kind] for kind in shared] == ["200 MISS"] * 3
    assert [outcomes(warm)[kind] for kind in shared] == ["200 HIT"] * 3

    assert outcomes(warm)["fetch"] in ("200 MISS", "200 BYPASS")
    assert "content-encoding" not in warm["fetch"].headers
    assert first.inner_text("#me") != second.inner_text("#me")

    for page in (first, second):
        protocols = page.evaluate("performance.getEntries().map((entry) => entry.nextHopProtocol)")
        assert set(filter(None, protocols)) == {"h2"}
        expect(page.locator("nav")).to_have_css("border-bottom-style", "double")


def test_a_reload_is_answered_with_304(visit: Visit, newsroom: Edge) -> None:
    page, _ = visit("/articles/1")
    page.reload()
    expect(page.locator("h1")).to_have_text("The new bridge opens")
    # Chromium shows the page its stored 200, so the access log has to tell.
    newsroom.process.prints(r"/articles/1 304 HIT")


def test_a_compressed_page_is_smaller_and_reads_the_same(visit: Visit) -> None:
    def compressed() -> tuple[Page, Response] | None:
        page, responses = visit("/articles/3")
        document = responses["document"]
        return (page, document) if "content-encoding" in document.headers else None

    page, document = until("the page is served compressed", compressed)
    assert document.headers["content-encoding"] in ("br", "zstd", "gzip")
    assert "accept-encoding" in document.headers["vary"].lower()
    expect(page.locator("h1")).to_have_text("A comet returns")
    sizes = page.evaluate("performance.getEntriesByType('navigation')[0].toJSON()")
    assert 0 < sizes["encodedBodySize"] < sizes["decodedBodySize"]


def test_an_edit_reaches_a_reader_by_websocket_and_refreshes_the_lists(visit: Visit, tmp_path: Path) -> None:
    headline = "The bridge closes <again> & the café floods"
    reader, _ = visit("/")
    expect(reader.locator("#live")).to_have_text("Live: no edits yet")

    editor, _ = visit("/articles/1")
    editor.get_by_role("link", name="Edit").click()
    editor.get_by_role("textbox").fill(headline)
    editor.get_by_role("button", name="Publish").click()
    expect(editor.locator("h1")).to_have_text(headline)

    expect(reader.locator("#live")).to_have_text(f"Live: {headline}")
    expect(reader.locator("li").first).to_have_text("The new bridge opens")
    reader.reload()
    expect(reader.locator("li").first).to_have_text(headline)
    expect(reader.locator("#live")).to_have_text(f"Live: {headline}")
    reader.screenshot(path=tmp_path / "front-page.png")
