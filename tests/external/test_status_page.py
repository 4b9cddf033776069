"""The status page in headless Chromium: signing in, its figures, its text, and phones and keyboards."""

import contextlib
import http.client
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Browser, ViewportSize, expect

from harness import Programs
from scripted_origin import Origin
from status_page import TOKEN, Status, opened, settings

MARKUP = "<img/src=x/onerror=document.title=1>"


def fill_every_card(status: Status) -> None:
    status.visit(*["/blog/article-1"] * 120, "/private", f"/{'long' * 90}", *["/broken"] * 6)
    status.visit("/cart", Host="shop.test")
    status.deliver("publish", tags=["article-1", "t" * 300], urls=["/blog/article-1"])
    status.deliver("publish", token="wrong")
    status.watch()
    status.visit("/private", "/blog/article-1", *["/broken"] * 3)
    expect(status.explain("/private")).to_contain_text("Not cached")
    expect(status.purge("tag", "artcle-1")).to_contain_text("Did you mean")
    expect(status("#live tbody tr")).to_have_count(5)
    expect(status("#purges")).to_contain_text("artcle-1")


def repeat(status: Status, path: str, times: int) -> None:
    """On one connection, which is much quicker."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(status.edge.url).netloc)) as connection:
        for _ in range(times):
            connection.request("GET", path)
            connection.getresponse().read()


def test_a_token_in_curly_quotes_is_wrong_also_after_a_reload_and_one_can_sign_out(status: Status) -> None:
    form = status.page.get_by_label("Admin token")
    status.page.get_by_role("button", name="Sign out").click()
    expect(form).to_be_focused()
    expect(status("#status")).to_be_hidden()
    status.sign_in(f"“{TOKEN}”")
    expect(status("#verdict")).to_have_text("The token is wrong.")
    status.check_accessibility()
    status.page.reload()
    expect(form).to_be_visible()
    status.sign_in(f" {TOKEN} ")
    expect(status("#verdict")).to_have_text("Nothing is wrong.")


def test_the_figures_and_charts_are_the_same_after_a_reload(status: Status) -> None:
    status.visit(*["/a"] * 240)
    for _ in range(2):
        expect(status("#totals")).to_contain_text("240 requests, 0 errors, 960 B sent. In memory: 1 object,")
        expect(status.figure("Answers")).to_have_text("240")
        expect(status.figure("Hits")).to_have_text("99.6%")
        expect(status("#traffic .area.hits")).to_have_attribute("d", re.compile("^M"))
        status.page.reload()
    status.page.get_by_label("Over the last").select_option("1h")
    expect(status("#traffic svg text").filter(has_text=re.compile(r"^\d\d:\d[05]$"))).not_to_have_count(0)
    status.page.reload()
    expect(status.page.get_by_label("Over the last")).to_have_value("1h")
    expect(status.figure("Answers")).to_have_text("240")


def test_advice_on_memory_waits_for_evidence_and_then_says_where_the_gain_ends(
    shared_browser: Browser, programs: Programs, scripted_origin: Origin
) -> None:
    edge = programs.edge(settings(scripted_origin, 'cache = { memory = "1MiB", eviction = "lru" }'))
    with opened(shared_browser, edge) as status:
        # Together they need between two and four times the memory.
        pages = [f"/large/{page}" for page in range(60)]
        status.visit(*pages[:1] * 150)
        expect(status.figure("Answers")).to_have_text("150")
        expect(status("#sizing")).to_contain_text("It is too early to tell.")
        expect(status("#sizing circle")).to_have_count(0)
        status.visit(*pages * 5)
        repeat(status, pages[-1], 600)
        expect(status("#sizing")).to_contain_text(
            re.compile("to 4 MiB would take.*It is not known yet where")
        )
        repeat(status, pages[-1], 5200)
        expect(status("#sizing")).to_contain_text(re.compile("to 4 MiB would take.*The gain ends there."))
        expect(status("#sizing circle")).to_have_count(6)


def test_more_memory_buys_nothing_for_a_site_that_fits(status: Status) -> None:
    repeat(status, "/a", 1100)
    expect(status("#sizing")).to_contain_text("More memory would buy nothing.")


def test_bypasses_and_errors_have_their_shares(status: Status) -> None:
    status.visit(*["/a"] * 9, "/broken")
    status.visit(*["/a"] * 90, Cookie="session=1")
    for name, share in {"Hits": "8%", "Misses": "1%", "Bypasses": "90%", "Errors": "1%"}.items():
        expect(status.figure(name)).to_have_text(share)


def test_a_site_can_be_seen_alone(status: Status) -> None:
    status.visit(*["/broken"] * 5)
    status.visit("/cart", Host="shop.test")
    status.deliver("publish", tags=["home"])
    status.expect_alert("of news is failing")
    status.page.get_by_role("combobox", name="Site").select_option("shop")
    for _ in range(2):
        expect(status("#verdict")).to_have_text("Nothing is wrong with shop.")
        expect(status.figure("Answers")).to_have_text("1")
        expect(status("#hottest tbody tr")).to_have_text([re.compile("shop.test/cart")])
        expect(status("#purges tbody tr")).to_have_count(0)
        status.page.reload()
    expect(status.explain("/cart")).to_contain_text("Cached: a fresh copy")


def test_every_delivery_is_in_reach_with_its_date_and_event(status: Status) -> None:
    status.deliver("publish", tags=["home"])
    for _ in range(30):
        status.deliver("draft")
    rows, good = status("#purges tbody tr"), status.row("#purges", "publish")
    status.page.get_by_role("button", name="Show all 31").click()
    expect(good).to_have_text(re.compile(r"\d+ \w+ \d{4}, [\d:]{8}Webhook cmspublishNothing freedTag home"))
    for label, choose, clear in [("Result", "purged", ""), ("Search", "HOME", "")]:
        field = status("#purge-filters").get_by_label(label)
        set_value = field.select_option if label == "Result" else field.fill
        set_value(choose)
        expect(rows).to_have_text([re.compile("publish")])
        set_value(clear)
        expect(rows).to_have_count(31)
    status("#purge-filters").get_by_label("Day").fill("2001-01-01")
    expect(status("#purges")).to_contain_text("No record passes these filters.")
    status("#purge-filters").get_by_label("Day").fill(
        status.page.evaluate("new Date().toLocaleDateString('sv')")
    )
    expect(good).to_be_visible()


def test_a_selection_and_the_focus_last_while_rows_change_places(status: Status) -> None:
    status.visit("/first", "/first", "/first", "/second", "/second", "/third")
    button = status.row("#hottest", "/second").get_by_role("button", name="Explain")
    button.focus()
    status.row("#hottest", "/first").locator(".theirs").evaluate(
        "node => getSelection().selectAllChildren(node)"
    )
    status.visit(*["/third"] * 8, *[f"/new-{page}" for page in range(6)] * 5)
    expect(status.figure("Answers")).to_have_text("44")
    expect(status("#hottest tbody")).to_contain_text("/new-")
    assert status.page.evaluate("getSelection().toString()") == f"{status.edge.url}/first"
    expect(button).to_be_focused()


def test_the_text_is_plain_and_finished_and_strangers_text_stays_text(status: Status) -> None:
    status.deliver(MARKUP)
    status.deliver("publish", tags=[MARKUP])
    fill_every_card(status)
    expect(status("#causes")).to_contain_text("The origin marks the response private.")
    expect(status("#causes")).to_contain_text("It was not stored: it is new")
    expect(status.row("#purges", "Ignored")).to_contain_text(MARKUP)
    expect(status.purge("tag", MARKUP)).to_contain_text(MARKUP)
    raw = r"`|uri-miss|origin-error|\b1 (?:object|request|error|file)s|undefined|null|NaN|false|\[object"
    assert re.findall(raw, status("body").inner_text()) == []
    assert (status.page.title(), status("img").count()) == ("Alert: Selvedge", 0)


@pytest.mark.parametrize(
    ("width", "scheme"), [(320, "light"), (390, "dark"), (1000, "light"), (1280, "dark")]
)
def test_it_fits_the_width_in_whole_words_and_passes_axe(status: Status, width: int, scheme: str) -> None:
    status.page.set_viewport_size(ViewportSize(width=width, height=800))
    status.page.emulate_media(color_scheme="dark" if scheme == "dark" else "light")
    fill_every_card(status)
    overflowing = "[...document.querySelectorAll('html, .card')].filter(e => e.scrollWidth > e.clientWidth)"
    assert status.page.evaluate(f"{overflowing}.map(e => e.id)") == []
    broken_words = """() => {
        const [walker, broken] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
        while (walker.nextNode()) {
            const node = walker.currentNode, range = document.createRange();
            for (const word of node.data.matchAll(/(?<!\\S)[A-Za-z]{2,15}(?!\\S)/g)) {
                range.setStart(node, word.index);
                range.setEnd(node, word.index + word[0].length);
                if (range.getClientRects().length > 1) broken.push(word[0]);
            }
        }
        return broken;
    }"""
    assert status.page.evaluate(broken_words) == []
    status.check_accessibility()
    status.row("#costliest", "/private").get_by_role("button", name="Explain").click()
    expect(status("#answer")).to_contain_text("Not cached")
    status.check_accessibility()


def test_a_keyboard_reads_a_chart_and_explains_a_row(status: Status) -> None:
    status.visit("/a", "/a")
    button, keyboard = (
        status.row("#hottest", "/a").get_by_role("button", name="Explain"),
        status.page.keyboard,
    )
    expect(button).to_be_visible()
    status.page.get_by_label("Over the last").focus()
    keyboard.press("Tab")
    keyboard.press("ArrowLeft")
    expect(status("#traffic .legend")).to_have_text(re.compile(r"Hits: [\d.]+Misses: .*At [\d:]{8}"))
    # Three more charts and two sites come first.
    for _ in range(6):
        keyboard.press("Tab")
    keyboard.press("Enter")
    expect(status("#answer")).to_contain_text("Cached: a fresh copy")
    keyboard.press("Escape")
    expect(button).to_be_focused()
