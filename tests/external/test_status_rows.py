"""A row of the status page can be read whole, and its buttons act on what it shows and nothing else."""

import re

import pytest
from playwright.sync_api import Locator, expect

from harness import fetch
from status_page import Status

HAS_HIDDEN_TEXT = """node => [node, ...node.querySelectorAll(":not(button)")].some(part =>
    getComputedStyle(part).fontSize === "0px" || part.getBoundingClientRect().right > innerWidth)"""


def middle_of(button: Locator) -> tuple[float, float]:
    box = button.bounding_box()
    assert box
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_urls_that_differ_in_the_middle_can_be_read_whole_on_a_phone(phone: Status) -> None:
    paths = [f"/{'x' * 72}/{middle}/{'y' * 72}" for middle in "abc"]
    phone.visit(*paths)
    for path in paths:
        assert not phone.row("#hottest", path).evaluate(HAS_HIDDEN_TEXT)
    answer = phone.press(phone.row("#hottest", paths[1]), "Explain")
    expect(answer).to_contain_text(paths[1])
    assert not answer.evaluate(HAS_HIDDEN_TEXT)


def test_a_very_long_url_is_unfolded_by_keyboard_and_stays_so(status: Status) -> None:
    path = f"/{'x' * 300}/middle/{'y' * 300}"
    status.visit(path)
    row = status.row("#hottest", path)
    assert row.evaluate(HAS_HIDDEN_TEXT)
    answer = status.press(row, "Explain")
    expect(answer).to_contain_text(path)
    assert not answer.evaluate(HAS_HIDDEN_TEXT)
    status.page.keyboard.press("Escape")
    status.page.keyboard.press("Shift+Tab")
    status.page.keyboard.press("Enter")
    status.visit(path)
    expect(row.locator("td.number")).to_have_text("2")
    assert not row.evaluate(HAS_HIDDEN_TEXT)


@pytest.mark.parametrize("device", ["phone", "status"])
def test_purge_on_a_live_row_purges_that_url_though_others_arrive_meanwhile(
    device: str, request: pytest.FixtureRequest
) -> None:
    status: Status = request.getfixturevalue(device)
    status.watch()
    # Rows come in freely while they are out of sight.
    status("h1").scroll_into_view_if_needed()
    status.visit("/first", "/meant", "/third")
    expect(status("#live tbody tr")).to_have_count(3)
    button = status.row("#live", "/meant").get_by_role("button", name="Purge")
    button.scroll_into_view_if_needed()
    if device == "status":
        button.hover()
        # The mouse has come to rest, as it does while somebody reads the row once more.
        status.page.evaluate(
            "() => { const now = performance.now.bind(performance); performance.now = () => now() + 9000 }"
        )
    aim = middle_of(button)
    status.visit("/fourth")
    catch_up = status("#live").get_by_role("button", name="Show 1 new row")
    expect(catch_up).to_be_visible()
    expect(status.row("#hottest", "/fourth")).to_have_count(1)
    (status.page.touchscreen.tap if device == "phone" else status.page.mouse.click)(*aim)
    expect(status("#answer")).to_contain_text("Purged the URL /meant")
    status.page.keyboard.press("Escape")
    if device == "phone":
        catch_up.tap()
    else:
        status.page.mouse.move(0, 0)
    expect(status("#live tbody tr")).to_have_count(4)
    assert status.outcomes("/first", "/meant", "/third") == ["HIT", "MISS", "HIT"]


def test_a_records_buttons_keep_its_site_and_its_scheme(status: Status) -> None:
    status.post("/purge", {"urls": ["/cart"], "site": "shop"})
    status.post("/purge", {"urls": ["https://shop.test/secure"]})
    status.post("/purge", {"urls": [f"{status.edge.url}/cart"]})
    status.visit("/cart")
    status.visit("/cart", Host="shop.test")
    of_shop = status.row("#purges", "On the site shop").last
    expect(status.press(of_shop, "Explain")).to_contain_text("URLhttp://shop.test/cart")
    secure = status.row("#purges", "/secure")
    expect(status.press(secure, "Explain")).to_contain_text("URLhttps://shop.test/secure")
    expect(status.press(of_shop, "Purge")).to_contain_text("on the site shop. It matched 1 stored object.")
    assert status.outcomes("/cart") + status.outcomes("/cart", Host="shop.test") == ["HIT", "MISS"]
    of_news = status.row("#purges", f"{status.edge.url}/cart").last
    expect(status.press(of_news, "Purge")).to_contain_text("on the site news. It matched 1 stored object.")
    assert status.outcomes("/cart") + status.outcomes("/cart", Host="shop.test") == ["MISS", "HIT"]


def test_explain_on_a_row_is_about_that_request(status: Status) -> None:
    status.watch()
    fetch(f"{status.edge.url}/form", method="POST", body=b"a=1")
    status.visit("/account", Cookie="session=hush")
    status.visit("/offer", Cookie="popup=hush")
    status.visit("/api", Authorization="Bearer hush")
    for card in ["#costliest", "#live"]:
        for path, said in [
            ("/form", "Not cached.*MethodPOST.*Only GET and HEAD"),
            ("/account", "Not cached.*Cookie: session=example.*matches bypass_cookies"),
            ("/offer", "Cookie: popup=example"),
            ("/api", "The request in that row: The request has credentials"),
        ]:
            expect(status.press(status.row(card, path), "Explain")).to_contain_text(re.compile(said))
    assert "hush" not in status("body").inner_html()


def test_a_bare_path_is_explained_on_the_port_that_the_sites_visitors_use(status: Status) -> None:
    status.visit("/cart", Host="shop.test:8443")
    status.page.get_by_role("combobox", name="Site").select_option("shop")
    expect(status.explain("/cart")).to_have_text(re.compile("^Cached: a fresh.*http://shop.test:8443/cart"))


def test_a_bare_path_is_explained_where_that_path_is_asked_for(status: Status) -> None:
    status.visit("/busy", "/busy")
    status.visit("/busy", "/busy", Host="shop.test:8443")
    status.visit("/only", Host="shop.test")
    expect(status.explain("/only")).to_have_text(re.compile("^Cached: a fresh.*http://shop.test/only"))
    answer = status.press(status.row("#hottest", "/only"), "Explain")
    expect(answer).to_contain_text("this explains a GET with no cookies")


@pytest.mark.parametrize("device", ["phone", "status"])
def test_a_row_stays_put_when_a_table_above_it_grows(device: str, request: pytest.FixtureRequest) -> None:
    status: Status = request.getfixturevalue(device)
    status.watch()
    status("h1").scroll_into_view_if_needed()
    status.visit("/first", "/meant")
    expect(status.row("#hottest", "/meant")).to_have_count(1)
    expect(status("#live tbody tr")).to_have_count(2)
    # The end of the record of purges is in view, so the browser keeps that still, and not the rows below.
    status("#purges").evaluate("card => scrollBy(0, card.getBoundingClientRect().bottom - 130)")
    button = status.row("#live", "/meant").get_by_role("button", name="Purge")
    aim = middle_of(button)
    if device == "status":
        status.page.mouse.move(*aim)
    status.post("/purge", {"tags": ["unrelated"]})
    expect(status.row("#purges", "unrelated")).to_have_count(1)
    assert middle_of(button) == pytest.approx(aim, abs=2)


def test_a_reload_returns_to_the_section_in_the_address(status: Status) -> None:
    status.page.get_by_role("link", name="Live requests").click()
    status.page.reload()
    expect(status("#live")).to_be_in_viewport()
