"""Purging, explaining and watching requests from the status page."""

import re

import pytest
from playwright.sync_api import Browser, expect

from harness import ROOT, Programs
from scripted_origin import Origin
from status_page import Status, opened, settings

ARTICLES = ["/blog/article-1", "/blog/article-2"]


@pytest.mark.parametrize(
    ("kind", "typed", "advice", "after"),
    [
        ("tag", "artcle-1", 'Did you mean "article-1"?', ["MISS", "HIT"]),
        ("tag", "{url}/blog/article-2", "It looks like a URL", ["HIT", "MISS"]),
        ("tag", "article-1 article-2", "give each tag by itself", ["MISS", "MISS"]),
        ("prefix", "/blgo/", 'Did you mean "/blog/"?', ["MISS", "MISS"]),
    ],
)
def test_a_purge_that_matches_nothing_offers_what_was_meant(
    status: Status, kind: str, typed: str, advice: str, after: list[str]
) -> None:
    status.visit(*ARTICLES)
    result = status.purge(kind, typed.format(url=status.edge.url))
    expect(result).to_have_text(re.compile(f"^Nothing matched.*{re.escape(advice)}"))
    assert status.outcomes(*ARTICLES) == ["HIT", "HIT"]
    result.get_by_role("button").click()
    expect(result).to_contain_text("It matched")
    assert status.outcomes(*ARTICLES) == after


def test_tags_with_commas_are_a_list_and_a_double_click_purges_once(status: Status) -> None:
    status.visit(*ARTICLES)
    status("#purge").get_by_label("What").fill("article-1, article-2")
    status("#purge button").dblclick(delay=60)
    expect(status("#purged")).to_have_text(
        "Purged the tag article-1, the tag article-2. It matched 2 stored objects."
    )
    status.visit(*ARTICLES)
    status.row("#hottest", "article-1").get_by_role("button", name="Purge").dblclick(delay=60)
    expect(status("#answer")).to_contain_text("It matched 1 stored object.")
    assert status.api("/stats")["purges"] == 2


@pytest.mark.parametrize(("kind", "typed"), [("everything", ""), ("prefix", "/"), ("host", "127.0.0.1")])
def test_a_purge_of_a_whole_site_asks_first(status: Status, kind: str, typed: str) -> None:
    status.visit("/a")
    status.purge(kind, typed)
    expect(status("#question")).to_contain_text("Purge everything")
    status.check_accessibility()
    status.page.keyboard.press("Enter")
    result = status.purge(kind, typed)
    assert status.outcomes("/a") == ["HIT"]
    status.page.get_by_role("button", name="Purge it all").click()
    expect(result).to_contain_text("It matched 1 stored object.")
    assert (status.outcomes("/a"), status.api("/stats")["purges"]) == (["MISS"], 1)


def test_explaining_a_url_that_answers_500_blames_the_origin(status: Status) -> None:
    result = status.explain("/broken")
    expect(result).to_contain_text("The origin is failing: it answers 500 Internal Server Error.")
    expect(result).to_contain_text("Status500")
    expect(result).not_to_contain_text("maxage")


def test_a_late_explanation_does_not_replace_a_newer_one(status: Status, scripted_origin: Origin) -> None:
    expect(status.explain("/slow")).to_have_text("Explaining…")
    expect(status.explain("/quick")).to_contain_text("/quick")
    with status.page.expect_event("requestfinished", lambda request: request.url.endswith("/explain")):
        scripted_origin.release()
    status.visit("/a")
    expect(status.figure("Answers")).to_have_text("1")
    expect(status("#explanation")).to_contain_text("/quick")


def test_long_urls_have_a_row_each_and_actions_use_the_whole(status: Status) -> None:
    paths = [f"/{'x' * 347}/{end}" for end in "ab"]
    status.visit(*paths)
    row = status.row("#hottest", "x/b")
    expect(status("#hottest tbody tr")).to_have_count(2)
    row.get_by_role("button", name="Explain").click()
    expect(status("#answer")).to_contain_text("Cached: a fresh copy")
    status.page.keyboard.press("Escape")
    row.get_by_role("button", name="Purge").click()
    expect(status("#answer")).to_contain_text("It matched 1 stored object.")
    assert status.outcomes(*paths) == ["HIT", "MISS"]


@pytest.mark.parametrize("path", ["/a*b", "/feed?api_key=secret"])
def test_a_url_with_a_star_or_a_hidden_value_is_purged_from_its_row(status: Status, path: str) -> None:
    status.visit(path)
    status("#hottest").get_by_role("button", name="Purge").click()
    expect(status("#answer")).to_contain_text("It matched 1 stored object.")
    assert status.outcomes(path) == ["MISS"]
    assert "secret" not in status("body").inner_text()


def test_live_requests_are_filtered_and_can_be_acted_on(status: Status) -> None:
    form, state = status("#tail"), status("#tail-state")
    form.get_by_label("Status").fill("50x")
    form.get_by_role("button", name="Watch").click()
    expect(state).to_contain_text('"50x" is not a status')
    form.get_by_label("Status").fill("2xx")
    form.get_by_label("Path").fill("/blog/*")
    form.get_by_role("button", name="Watch").click()
    expect(state).to_have_text("Watching.")
    status.visit("/other", ARTICLES[0], ARTICLES[0])
    expect(status("#live tbody tr")).to_have_text([re.compile("article-1.*200Hit"), re.compile("200Miss")])
    status("#live").get_by_role("button", name="Explain").first.click()
    expect(status("#answer")).to_contain_text("Cached: a fresh copy")
    assert status.edge.process.stop() == 0
    expect(state).to_contain_text("The edge has hung up.")


def test_a_changed_filter_applies_at_once_and_all_filters_outlast_a_reload(status: Status) -> None:
    form, state, rows = status("#tail"), status("#tail-state"), status("#live tbody tr")
    status.watch()
    status.visit("/other")
    expect(rows).to_have_count(1)
    with status.page.expect_response(re.compile("path=%2Fblog.*outcome=hit")):
        form.get_by_label("Path").fill("/blog/*")
        form.get_by_label("Outcome").select_option("hit")
    status("#purge-filters").get_by_label("Search").fill("home")
    status("#purge-filters").get_by_label("Result").select_option("refused")
    for article in ARTICLES:
        expect(state).to_have_text("Watching.")
        status.visit("/other", article, article)
        expect(rows).to_have_text([re.compile(f"{article}.*200Hit")])
        status.page.reload()
    expect(status("#purge-filters").get_by_label("Search")).to_have_value("home")
    expect(status("#purge-filters").get_by_label("Result")).to_have_value("refused")
    status.row("#sites", "shop").get_by_role("link").click()
    expect(status("#verdict")).to_contain_text("with shop")
    expect(form.get_by_label("Path")).to_have_value("/blog/*")
    form.get_by_role("button", name="Stop").click()
    status.page.reload()
    expect(state).to_have_text("Not watching.")


def test_advice_names_the_pages_own_fields_and_no_command_flags(
    shared_browser: Browser, programs: Programs, scripted_origin: Origin
) -> None:
    rules = '[[site.rule]]\npath = "/staff"\nallow = ["203.0.113.0/24"]\n'
    with opened(shared_browser, programs.edge(settings(scripted_origin) + rules)) as status:
        expect(status.purge("URL", "/blog/*")).to_contain_text('give "/blog/" as a prefix, or write')
        status.visit("/a", Cookie="popup=1")
        expect(status("#causes")).to_contain_text("Explain with the request header Cookie: ... shows")
        expect(status.explain("shop.test/staff")).to_contain_text("Explain with a visitor's address asks")
        assert re.findall(r"--\w+|-H |selvedge explain", status("body").inner_text()) == []
        status.page.get_by_text("More about the request").click()
        status.page.get_by_label("Visitor's address").fill("203.0.113.9")
        expect(status.explain("shop.test/staff")).to_contain_text("Cacheable")


def test_every_command_in_the_edges_advice_has_words_for_the_page() -> None:
    advice = (ROOT / "src/observe/reason.rs").read_text() + (ROOT / "src/purge/place.rs").read_text()
    commands = set(re.findall(r"`(?:selvedge )?explain[^`]*`|\(--\w+\)", advice))
    words = (ROOT / "src/admin/report/status/words.js").read_text()
    assert commands
    assert [command for command in commands if f'{command}":' not in words] == []


def test_a_purge_names_its_site_and_one_that_matched_nothing_is_not_green(status: Status) -> None:
    status.visit("/blog/article-1")
    heading = status(".card:has(#purge) h3")
    expect(heading).to_have_text("Purge on every site")
    status.page.get_by_role("combobox", name="Site").select_option("shop")
    expect(heading).to_have_text("Purge on the site shop")
    result = status.purge("tag", "article-1")
    expect(result).to_have_text(re.compile("^Nothing matched on the site shop.*on the site news does"))
    expect(status("#purges tbody strong.warning")).to_have_text(["Nothing matched"])
    assert status.outcomes("/blog/article-1") == ["HIT"]
    result.get_by_role("button", name="Purge the tag article-1 on the site news").click()
    expect(result).to_have_text("Purged the tag article-1 on the site news. It matched 1 stored object.")
    status.visit("/blog/article-2")
    status.deliver("publish", tags=["artcle-2"])
    status.deliver("publish", tags=["article-2"])
    status.page.get_by_role("combobox", name="Site").select_option("news")
    expect(status("#purges tbody strong")).to_have_text(["Purged", "Nothing freed", "Purged"])
    expect(status("#purges tbody .good")).to_have_count(2)


def test_the_cookies_that_cost_hits_are_named_and_can_be_tried(status: Status) -> None:
    expect(status("#cookies")).to_be_hidden()
    status.visit("/a", "/b", Cookie="_ga=1; <b>popup=1")
    expect(status("#cookies tbody tr")).to_have_text(["<b>popup2"])
    status("#explain [name=header]").fill("Cookie: popup=1")
    expect(status.explain("/c")).to_contain_text(re.compile(r'popup: .* strip_cookies = \["popup"\]'))
    status.check_accessibility()
