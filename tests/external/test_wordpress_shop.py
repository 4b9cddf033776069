"""Plugins that the WordPress plugin has never seen: small ones of our own, in apps/wordpress/shop."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from urllib.parse import urlencode

import pytest

from editing import Action, Page, Trial
from harness import Programs, fetch
from wordpress import FORM, SCRIPTS, WordPress

ITEMS = ["cup", "coat", "hat", "lamp"]
PRICED = [*ITEMS, "sale", "newest", "cheapest"]
PAGES = [*PRICED, "total", "rates", "de", "facts", "write", "counted", "talk", "views", "likes", "story-7"]


class Shop(WordPress):
    def __init__(self, programs: Programs, has_object_cache: bool) -> None:
        super().__init__(programs, "6.8", "twentytwentythree")
        self.has_object_cache = has_object_cache
        if has_object_cache:
            shutil.copy(SCRIPTS / "object-cache.php", self.content)
        # Their names sort before the plugin's, which must still be loaded first.
        shutil.copytree(SCRIPTS / "shop", self.content / "plugins" / "a-shop")
        files = sorted(f"a-shop/{file.name}" for file in (SCRIPTS / "shop").iterdir())
        self.php("update_option('active_plugins', $files);", files=files)
        self.ids: dict[str, int] = self.script("seed_shop.php")
        # So that there are transients from before the plugin.
        for slug in PAGES:
            fetch(self.origin + path(slug), {"Host": self.host})
        self.activate()
        self.admin = self.log_in("admin")

    def write(self, code: str) -> None:
        """The code has the id of each post in a variable."""
        self.php(code, **{slug.replace("-", "_"): post for slug, post in self.ids.items()})

    def post(self, **form: object) -> None:
        assert fetch(f"{self.url}/", FORM, "POST", urlencode(form).encode()).status == 200

    def browse(self) -> None:
        for screen in ("index.php", "edit.php?post_type=item", "profile.php"):
            assert fetch(f"{self.url}/wp-admin/{screen}", self.admin).status == 200


def path(slug: str) -> str:
    return f"/item/{slug}/" if slug in ITEMS else f"/{slug}/"


@dataclass
class Change:
    name: str
    run: str | Callable[[Shop], object]
    """PHP, or something done over HTTP."""
    changes: list[str]
    also_purges: tuple[str, ...] = ()
    """Pages that read what it wrote, and come out the same."""

    def apply(self, shop: Shop, _: Random) -> None:
        shop.write(self.run) if isinstance(self.run, str) else self.run(shop)


NEW_TAX = "wp_cache_set('tax_cache_prefix', microtime(), 'taxes');"
NEW_ITEM = (
    "Store\\save(wp_insert_post(['post_type' => 'item', 'post_title' => 'Pen', 'post_status' => '%s']),"
)
NEW_ITEM += " ['_price' => 90, '_stock' => 1]);"
PREFERENCE = {"persisted_preferences": {"core": {"fixedToolbar": True}}}

# These reach transients or cached SQL, so they are also made under a persistent object cache.
STORE_CHANGES = [
    Change("order", lambda shop: shop.post(order=shop.ids["coat"]), ["coat"]),
    Change("order what is on sale", lambda shop: shop.post(order=shop.ids["hat"]), ["hat", "sale"]),
    Change("change a price", "Store\\save($lamp, ['_price' => 5]);", ["lamp", "newest", "cheapest"]),
    Change(
        "change a variation's price", "Store\\save($large_coat, ['_price' => 35]);", ["coat"], ("cheapest",)
    ),
    Change("start a sale", "Store\\save($coat, ['_on_sale' => 1]);", ["sale"], ("coat",)),
    Change("draft an item", NEW_ITEM % "draft", [], ("cheapest", "sale")),
    Change("publish an item", NEW_ITEM % "publish", ["newest"], ("sale", "cheapest", "total")),
    Change("run the jobs that a save left", "Store\\run_jobs();", ["total"]),
    Change(
        "change a tax rate",
        f"$wpdb->update('wp_store_tax_rates', ['rate' => 7], ['id' => 1]); {NEW_TAX}",
        PRICED,
    ),
    Change(
        "add another country's tax",
        "$wpdb->insert('wp_store_tax_rates', ['country' => 'FR', 'rate' => 20]);",
        [],
    ),
    Change(
        "change the currency", lambda shop: shop.rest("POST /wp-json/store/currency", value="USD"), PRICED
    ),
    Change("get a rate from outside", "set_transient('store_exchange_rate', '1.1', 600);", ["rates"]),
    Change("get a newer rate", "set_transient('store_exchange_rate', '1.2', 600);", ["rates"]),
]
OTHER_CHANGES = [
    Change("browse wp-admin", Shop.browse, []),
    Change("save an editor preference", lambda shop: shop.rest("POST users/me", meta=PREFERENCE), []),
    Change("register a customer", "wp_create_user('customer', 'password', 'customer@example.com');", []),
    Change("save a draft", lambda shop: shop.rest("POST posts", title="Soon", categories=[2]), []),
    Change(
        "save a draft in German",
        "wp_set_object_terms(wp_insert_post(['post_title' => 'Bald']), 'de', 'language');",
        [],
    ),
    Change("fill a cart", lambda shop: shop.post(**{"add-to-cart": "cup"}), []),
    Change("send a message", lambda shop: shop.post(message="Hello"), []),
    Change(
        "count a view",
        lambda shop: shop.post(count="post_views_count", post=shop.ids["cup"]),
        ["views"],
    ),
    Change("count a like", lambda shop: shop.post(count="likes", post=shop.ids["facts"]), ["likes"]),
    Change(
        "delete transients by SQL",
        """$wpdb->query("DELETE FROM $wpdb->options WHERE option_name LIKE '%transient%_rate'");""",
        ["rates"],
    ),
    Change("describe a page", "Seo\\describe($cup, 'A cup');", ["cup"]),
    Change("describe it again", "Seo\\describe($cup, 'A fine cup');", ["cup"]),
    Change("set an option that is read early", "update_option('seo_settings', ['separator' => '|']);", PAGES),
    Change("change a profile", "update_user_meta(1, 'twitter', '@shop');", PAGES),
    Change("translate a post", "wp_set_object_terms($story, 'de', 'language');", ["de"], ("story-7",)),
    Change(
        "rename a language",
        "wp_update_term(get_term_by('slug', 'de', 'language')->term_id, 'language', ['name' => 'German']);",
        PAGES,
    ),
    Change("fill a page's field", "update_post_meta($facts, 'hours', '9 to 5');", ["facts"]),
    Change("fill an option's field", "update_option('options_phone', '123');", ["facts"]),
    Change("fill a user's field", "update_user_meta(2, 'motto', 'Onward');", ["facts"]),
    Change("fill a term's field", "update_term_meta(2, 'colour', 'red');", ["facts"]),
    Change("edit a form", "update_post_meta($enquiry, '_form', 'Your address');", ["write"]),
    Change(
        "set an option by SQL",
        """$wpdb->update($wpdb->options, ['option_value' => '456'], ['option_name' => 'options_phone']);
        wp_cache_delete('alloptions', 'options');""",
        ["facts"],
    ),
    Change(
        "edit comments by SQL",
        """$wpdb->query("UPDATE $wpdb->comments SET comment_content = 'No.' WHERE comment_type = 'comment'");
        clean_comment_cache($wpdb->get_col("SELECT comment_ID FROM $wpdb->comments"));""",
        ["talk"],
    ),
]


@pytest.fixture(scope="module", params=[False, True], ids=["no object cache", "persistent object cache"])
def shop(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Shop]:
    with contextlib.closing(Programs(tmp_path_factory.mktemp("shop"))) as programs:
        shop = Shop(programs, request.param)
        yield shop
        assert shop.complaints() == []


def test_each_change_purges_the_pages_that_read_it_and_no_others(shop: Shop) -> None:
    pages = {Page(path(slug)): slug for slug in PAGES}
    # The tests' object cache suits one writer at a time.
    trial = Trial(shop.edge, shop.origin, lambda: list(pages), clients=1)
    # WordPress makes some options at its first admin page and its first render.
    shop.browse()
    trial.fill()
    for page in pages:
        assert "wp-any" not in trial.get(shop.origin, page).headers["surrogate-key"].split(), page
    found, expected = {}, {}
    for change in STORE_CHANGES + ([] if shop.has_object_cache else OTHER_CHANGES):
        before = dict(trial.seen)
        step = trial.step(Action(change.name, change.apply), shop, Random(1))
        changed = {slug for page, slug in pages.items() if trial.seen[page] != before[page]}
        needless = {pages[page] for page in step.lost} - set(change.also_purges)
        found[change.name] = (changed, step.stale, needless)
        expected[change.name] = (set(change.changes), [], set())
    print(trial.report())
    assert found == expected
    assert trial.stored == set(pages)


def test_a_transient_that_outlives_its_sources_purges_its_page_when_it_goes(shop: Shop) -> None:
    def renew(version: str) -> None:
        shop.php("set_transient('import-version', $version);", version=version)

    def stored() -> bytes:
        reply = [fetch(f"{shop.url}/stock/") for _ in range(3)][-1]
        assert reply.outcome == "200 HIT"
        return reply.body

    old = stored()
    shop.post(order=shop.ids["cup"])
    assert stored() == old
    renew("1700000001")
    assert stored() != old
    # It has been made anew, so a version alone cannot change it.
    renew("1700000002")
    assert fetch(f"{shop.url}/stock/").outcome == "200 HIT"


def test_browsing_carts_and_logs_do_not_even_call_the_edge(shop: Shop) -> None:
    fetch(shop.url + path("cup"))
    shop.browse()
    before = shop.purges()
    shop.browse()
    shop.rest("POST users/me", meta={"persisted_preferences": {"core": {"focusMode": True}}})
    shop.post(**{"add-to-cart": "hat"})
    shop.post(message="Again")
    assert shop.purges() == before


def test_pages_are_hits_and_the_front_page_still_chooses_a_language(shop: Shop) -> None:
    german = {"Accept-Language": "de-DE,de;q=0.9"}
    # Polylang's script sets that cookie on a visitor's first page.
    for headers in (german, {"Cookie": "pll_language=de"}):
        replies = [fetch(f"{shop.url}/de/", headers) for _ in range(3)]
        assert (replies[-1].outcome, replies[-1].headers["set-cookie"]) == ("200 HIT", None)
    visitors = [
        ({}, None),
        (german, f"{shop.url}/de/"),
        ({"Cookie": "pll_language=de"}, f"{shop.url}/de/"),
        ({**german, "Cookie": "pll_language=en"}, None),
        ({**german, "Referer": f"{shop.url}/de/"}, None),
    ]
    for headers, location in visitors * 2:
        assert fetch(f"{shop.url}/", headers).headers["location"] == location, headers
