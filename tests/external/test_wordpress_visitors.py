"""Visitors of real WordPress who are not logged in: their cookies and devices, and pages' lifetimes."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from random import Random

import pytest

from harness import Programs, fetch
from visitors import Visitor
from wordpress import WordPress

ANALYTICS = ["_ga", "_ga_X1Y2Z3", "_gid", "_gcl_au", "_fbp", "_pk_id.1.1fff", "_hjSession_42", "sbjs_session"]
CONSENT = ["CookieConsent", "OptanonConsent", "cookieyes-consent", "cmplz_marketing", "euconsent-v2"]
UNKNOWN = ["newsletter_popup", "dark_mode", "pum-1234", "seen_banner", "font_size", "ab_group"]

HOUR = "max-age=3600, unless-forbidden"

ANDROID_PHONE = "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 Chrome/140.0.0.0 Mobile Safari/537.36"
ANDROID_TABLET = ANDROID_PHONE.replace("Mobile ", "")
IPHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) Version/18.6 Mobile/15E148 Safari/604.1"
SHOW_PLACE = "add_action('wp_footer', fn() => print(wp_is_mobile() ? 'On a phone' : 'At a desk'));"


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[WordPress]:
    with contextlib.closing(Programs(tmp_path_factory.mktemp("wordpress"))) as programs:
        site = WordPress(programs, "6.8", "twentytwentyfive")
        site.activate()
        # The first render writes something, which purges it.
        fetch(site.url)
        yield site


@pytest.fixture
def site(shared_site: WordPress) -> Iterator[WordPress]:
    """With a new edge, and no plugin of another test."""
    shared_site.add_plugin("")
    shared_site.edge.process.kill()
    shared_site.start_edge()
    yield shared_site
    assert shared_site.complaints() == []


def visitor(site: WordPress, *cookies: str, **headers: str) -> Visitor:
    sent = {"Host": site.host, **{name.replace("_", "-"): value for name, value in headers.items()}}
    return Visitor("visitor", site.url, dict.fromkeys(cookies, "1"), sent)


def lifetime(site: WordPress, target: str, cookie: str = "dark_mode=1") -> str:
    """What WordPress tells the edge."""
    reply = fetch(site.origin + target, {"Host": site.host, "Cookie": cookie})
    return ", ".join(reply.headers.get_all("surrogate-control", []))


def test_repeat_views_are_hits_whatever_harmless_cookies_visitors_have(site: WordPress) -> None:
    """A view is a repeat if anyone has asked for its page before. A page's share falls with its rank."""
    chance = Random(1)
    kinds = {
        "no": [],
        "analytics": [ANALYTICS],
        "consent": [CONSENT],
        "unknown": [UNKNOWN],
        "all three kinds of": [ANALYTICS, CONSENT, UNKNOWN],
    }
    direct = Visitor("origin", site.origin, headers={"Host": site.host})
    replies = {target: direct.get(target) for target in site.script("urls.php")}
    pages = {target: reply.body for target, reply in replies.items() if reply.status == 200}
    weights = [1 / rank for rank in range(1, len(pages) + 1)]
    viewed: set[str] = set()
    repeats, hits = Counter[str](), Counter[str]()
    for _ in range(400):
        kind, reader = chance.choice([*kinds]), visitor(site)
        for names in kinds[kind]:
            for name in chance.sample(names, chance.randint(1, 4)):
                reader.cookies[name] = str(chance.randrange(10**9))
        for target in chance.choices([*pages], weights, k=5):
            reply = reader.get(target)
            assert reply.body == pages[target], target
            repeats[kind] += target in viewed
            hits[kind] += reply.outcome == "200 HIT"
            viewed.add(target)
    print(
        f"\n{hits.total() / repeats.total():.1%} of {repeats.total()} repeat views of {len(viewed)} pages hit"
    )
    for kind in kinds:
        print(f"    with {kind} cookies: {hits[kind]} of {repeats[kind]}")
    assert [kind for kind in kinds if hits[kind] < 0.95 * repeats[kind]] == []


def test_only_the_edge_is_given_the_hour(site: WordPress) -> None:
    content = ["/", "/story-7/", "/feed/", "/wp-sitemap.xml", "/wp-json/wp/v2/posts"]
    assert {lifetime(site, target) for target in content} == {HOUR}
    assert lifetime(site, "/missing/") == "max-age=60"
    assert lifetime(site, "/story-7") == "max-age=60, unless-forbidden"
    assert {lifetime(site, target) for target in ["/basket/", "/wp-login.php", "/wp-json/"]} == {""}
    assert lifetime(site, "/story-7/", "comment_author_0123=Ada") == ""

    reader = visitor(site, "dark_mode")
    replies = [reader.get("/story-7/"), reader.await_hit("/story-7/")]
    assert 3500 < int(re.findall(r"ttl=(\d+)", replies[1].headers["cache-status"])[0]) <= 3600
    for reply in replies:
        names = ("surrogate-control", "cdn-cache-control", "cache-control", "expires")
        assert [name for name in names if name in reply.headers] == []


def test_what_another_plugin_says_of_a_page_stands(site: WordPress) -> None:
    said = [
        "Cache-Control: no-cache",
        "Cache-Control: no-store",
        "Cache-Control: private",
        "Cache-Control: max-age=5",
        "Cache-Control: s-maxage=5",
        "CDN-Cache-Control: max-age=5",
        "CDN-Cache-Control: no-store",
        "Expires: 0",
        "Pragma: no-cache",
    ]
    site.add_plugin(
        """add_action('wp_footer', fn() => isset($_GET['say']) && header($_GET['say']));
        add_action('wp_footer', fn() => isset($_GET['nocache']) && nocache_headers());
        isset($_GET['late']) && ob_start(function ($page) { nocache_headers(); return $page; });"""
    )

    def saying(line: str, path: str = "/about/") -> str:
        return lifetime(site, f"{path}?say={line.replace(' ', '+')}")

    assert [line for line in said if saying(line)] == []
    assert saying("Surrogate-Control: max-age=5") == "max-age=5"
    assert saying("CDN-Cache-Control: no-store", "/missing/") == ""
    assert saying("Cache-Control: no-transform") == HOUR
    assert saying('Surrogate-Control: content="ESI/1.0"').endswith(f", {HOUR}")
    for target in ("/about/?nocache", "/about/?late"):
        assert [visitor(site).get(target).outcome for _ in range(2)] == ["200 MISS"] * 2, target


def test_a_constant_and_a_filter_change_the_lifetime(site: WordPress) -> None:
    site.add_plugin(
        """define('SELVEDGE_TTL', 30);
        add_filter('selvedge_ttl', fn($seconds) => is_feed() ? 2 * $seconds : $seconds);
        add_filter('selvedge_ttl', fn($seconds) => is_page('contact') ? 0 : $seconds);
        add_filter('selvedge_ttl', fn($seconds) => is_page('shop') ? null : $seconds);"""
    )
    given = [lifetime(site, target) for target in ("/", "/missing/", "/feed/", "/contact/", "/shop/")]
    seconds = [terms.removesuffix(", unless-forbidden") for terms in given]
    assert seconds == ["max-age=30", "max-age=30", "max-age=60", "max-age=0", ""]
    outcomes = [visitor(site).get(target).outcome for target in ["/contact/"] * 2 + ["/shop/"] * 2]
    assert outcomes == ["200 MISS", "200 MISS", "200 MISS", "200 HIT"]


def place_seen(reader: Visitor) -> tuple[str, str]:
    reply = reader.get("/about/")
    return reply.headers["x-cache"], re.findall("On a phone|At a desk", reply.body.decode())[0]


@pytest.mark.parametrize("preset", [True, False], ids=["preset", "no settings"])
def test_a_page_that_asks_wp_is_mobile_is_kept_for_each_kind_of_device(site: WordPress, preset: bool) -> None:
    site.add_plugin(SHOW_PLACE)
    if not preset:
        site.edge.process.kill()
        site.edge = site.programs.edge(f'[[site]]\norigins = "{site.origin}"', site.port)
    readers = [
        (visitor(site, "dark_mode", User_Agent=ANDROID_PHONE, Sec_CH_UA_Mobile="?1"), "On a phone"),
        (visitor(site), "At a desk"),
    ]
    for reader, place in readers:
        assert place_seen(reader) == ("MISS", place)
        reader.await_hit("/about/")
    readers += [
        (visitor(site, User_Agent=IPHONE), "On a phone"),
        (visitor(site, "dark_mode", User_Agent=ANDROID_TABLET, Sec_CH_UA_Mobile="?0"), "At a desk"),
    ]
    assert [place_seen(reader) for reader, _ in readers] == [("HIT", place) for _, place in readers]


def test_a_tablet_that_a_filter_takes_for_a_phone_does_not_choose_the_page_of_desktops(
    site: WordPress,
) -> None:
    """WordPress before 6.4 gives the same answer by itself."""
    android = "str_contains($_SERVER['HTTP_USER_AGENT'], 'Android')"
    site.add_plugin(f"{SHOW_PLACE} add_filter('wp_is_mobile', fn($is) => $is || {android});")
    tablet = visitor(site, User_Agent=ANDROID_TABLET, Sec_CH_UA_Mobile="?0")
    assert place_seen(tablet) == ("MISS", "On a phone")
    assert [place_seen(visitor(site)) for _ in range(2)] == [("MISS", "At a desk"), ("HIT", "At a desk")]


def test_a_password_is_reset(site: WordPress) -> None:
    key = site.php("return get_password_reset_key(get_user_by('login', 'subscriber'));")
    user = visitor(site, "_ga")
    assert user.get(f"/wp-login.php?action=rp&key={key}&login=subscriber").status == 302
    assert any(name.startswith("wp-resetpass-") for name in user.cookies)
    assert b'name="pass1"' in user.get("/wp-login.php?action=rp").body
    done = user.post("/wp-login.php?action=resetpass", rp_key=key, pass1="new words", pass2="new words")
    assert b"Your password has been reset" in done.body
    assert user.post("/wp-login.php", log="subscriber", pwd="new words").status == 302


def test_a_password_is_reset_on_an_ordinary_page_as_shops_do_it(site: WordPress) -> None:
    site.add_plugin(
        """add_action('template_redirect', function () {
            if (isset($_GET['key'])) {
                setcookie('wp-resetpass-' . COOKIEHASH, $_GET['key'], 0, '/');
                wp_redirect('/contact/');
                exit;
            }
        });
        $key = fn() => $_COOKIE['wp-resetpass-' . COOKIEHASH] ?? 'none';
        add_action('wp_footer', fn() => print("Key: {$key()}"));"""
    )
    assert [visitor(site).get("/contact/").outcome for _ in range(2)] == ["200 MISS", "200 HIT"]
    user = visitor(site, "_ga")
    assert user.get("/contact/?key=of-ada").status == 302
    assert b"Key: of-ada" in user.get("/contact/").body
    assert b"Key: none" in visitor(site).get("/contact/").body


@pytest.mark.parametrize(
    ("keep", "recall"),
    [
        (
            "session_start($options); $_SESSION['wish'] = $_POST['wish'];",
            "isset($_COOKIE[session_name()]) && session_start($options); $wish = $_SESSION['wish'] ?? null;",
        ),
        ("setcookie('wishlist', $_POST['wish'], 0, '/');", "$wish = $_COOKIE['wishlist'] ?? null;"),
    ],
    ids=["a PHP session", "a cookie"],
)
def test_a_plugin_keeps_each_visitors_wish_in(site: WordPress, keep: str, recall: str) -> None:
    """It does not mark the page as personal, and it turns off the headers that PHP would send."""
    site.add_plugin(
        f"""add_action('template_redirect', function () {{
            $options = ['cache_limiter' => '', 'save_path' => '{site.programs.folder}'];
            if (isset($_POST['wish'])) {{ {keep} exit; }}
            {recall}
            add_action('wp_footer', fn() => print('Wish: ' . ($wish ?? 'none') . '.'));
        }});"""
    )

    def wish(reader: Visitor, target: str) -> str:
        return str(re.findall(r"Wish: (\w+)\.", reader.get(target).body.decode())[0])

    readers = {"mug": visitor(site, "_ga"), "cap": visitor(site), "none": visitor(site, "dark_mode")}
    assert wish(visitor(site), "/about/") == "none"
    for item in ("mug", "cap"):
        readers[item].post("/shop/", wish=item)
    for target in ["/about/", "/contact/"] * 2:
        assert [wish(reader, target) for reader in readers.values()] == [*readers], target
    assert readers["none"].get("/about/").outcome == "200 HIT"
