"""The WordPress plugin: privacy, an edge that is away, odd pages, a network, and its admin pages."""

import json
import os
import re
import socket
from collections.abc import Iterator
from random import Random
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import Page, expect

import wordpress_actions as edits
from browser import chromium
from editing import Action
from editing import Page as Url
from harness import Programs, fetch
from wordpress import FORM, PASSWORD, SITE_TOKEN, WordPress, cookies


@pytest.fixture
def site(programs: Programs) -> Iterator[WordPress]:
    site = WordPress(programs, "6.8", "twentytwentyfive")
    site.activate()
    yield site
    assert site.complaints() == []


def post_id(site: WordPress, slug: str) -> int:
    return site.rest(f"GET posts?slug={slug}")[0]["id"]


def fill(site: WordPress, *paths: str) -> None:
    """The first render may write something, which purges it."""
    for path in paths:
        assert [fetch(site.url + path).headers["x-cache"] for _ in range(3)][-1] == "HIT", path


def outcomes(site: WordPress, *paths: str) -> list[str]:
    return [fetch(site.url + path).headers["x-cache"] for path in paths]


@pytest.mark.parametrize("version", ["6.1", "6.8"])
@pytest.mark.parametrize("preset", [True, False], ids=["preset", "careless settings"])
def test_an_editor_a_preview_and_a_cart_are_never_stored_or_shared(
    programs: Programs, version: str, preset: bool
) -> None:
    site = WordPress(programs, version, "twentytwentythree")
    site.activate()
    if not preset:
        site.edge.process.kill()
        programs.edge(f'[[site]]\norigins = "{site.origin}"\nttl = "1h"\nkey_cookies = "*"', site.port)
    editor = site.log_in("editor")
    draft = site.rest("POST posts", title="Unannounced", content="Draft text")["id"]
    site.rest(f"POST posts/{post_id(site, 'story-3')}", password="open", content="Protected text")
    unlock = fetch(
        f"{site.url}/wp-login.php?action=postpass",
        {**FORM, "Referer": site.url},
        "POST",
        b"post_password=open",
    )
    for path, visitor, personal in [
        ("/", editor, b'id="wpadminbar"'),
        (f"/?p={draft}&preview=true", editor, b"Draft text"),
        (f"/?p={draft}", editor, b"Draft text"),
        ("/story-3/", cookies(unlock), b"Protected text"),
        ("/basket/", {"Cookie": "woocommerce_cart_hash=two-mugs"}, b"two-mugs"),
    ]:
        for _ in range(2):
            own = fetch(site.url + path, visitor)
            assert personal in own.body, path
            assert not re.search("hit|stored", own.headers["cache-status"]), path
            assert personal not in fetch(site.url + path).body, path
    assert outcomes(site, "/basket/", "/story-3/") == ["MISS", "MISS"]


def test_a_save_is_one_purge_after_all_its_writes(site: WordPress) -> None:
    # That page lists posts by their rating.
    fill(site, "/best/")
    post, before = post_id(site, "story-7"), len(site.purges())
    site.rest(f"POST posts/{post}", title="New", categories=[2], tags=[], meta={"rating": 9})
    assert len(site.purges()) == before + 1
    # The REST API writes terms and meta last.
    assert {f"link-{post}", "in-2", "key-rating"} <= set(site.purges()[0]["selectors"]["tags"])
    site.php("get_default_post_to_edit('post', true);")
    site.php(
        "set_transient('a', 1); update_option('counter', 2); update_post_meta($id, '_edit_lock', 3);", id=post
    )
    site.log_in("editor")
    assert len(site.purges()) == before + 1


def test_missing_pages_and_old_slugs_are_stored_until_they_change(site: WordPress) -> None:
    post = post_id(site, "story-7")
    site.rest(f"POST posts/{post}", slug="second")
    fill(site, "/story-7/", "/third/")
    site.rest(f"POST posts/{post}", slug="third")
    assert fetch(f"{site.url}/story-7/").headers["location"] == f"{site.url}/third/"
    assert fetch(f"{site.url}/third/").outcome == "200 MISS"


def test_a_feed_keeps_its_tags_through_a_304(site: WordPress) -> None:
    fill(site, "/feed/")
    site.edge.command("purge", "--all", "--soft")
    assert outcomes(site, "/feed/") == ["REVALIDATED"]
    site.rest("POST categories/2", name="Renamed")
    assert b"Renamed" in fetch(f"{site.url}/feed/").body


@pytest.mark.parametrize("trouble", ["is down", "never answers"])
def test_a_purge_is_kept_while_the_edge(site: WordPress, trouble: str) -> None:
    post = post_id(site, "story-7")
    site.edge.process.kill()
    with socket.create_server(("127.0.0.1", site.admin_port if trouble == "never answers" else 0)):
        for title in ("First", "Second"):
            assert (
                site.php(
                    "return wp_update_post(['ID' => $id, 'post_title' => $title]);", id=post, title=title
                )
                == post
            )
    assert len(site.php(r"return Selvedge\Outbox::kept();")) == 1
    assert site.php("return wp_next_scheduled('selvedge_retry');")
    site.start_edge()
    assert "may still see old pages" in site.rest("GET /wp-json/selvedge/v1/status")["warning"]
    site.run_cron()
    assert f"link-{post}" in site.purges()[-1]["selectors"]["tags"]
    assert site.rest("GET /wp-json/selvedge/v1/status") == {"warning": ""}


def test_one_edge_that_is_away_does_not_hold_back_another(site: WordPress) -> None:
    site.configure(SELVEDGE_URL=f"127.0.0.1:1, {site.edge.admin}/")
    fill(site, "/story-7/", "/story-20/")
    site.rest(f"POST posts/{post_id(site, 'story-7')}", content="New")
    assert outcomes(site, "/story-7/", "/story-20/") == ["MISS", "HIT"]
    purges = len(site.purges())
    site.php(r"Selvedge\Outbox::send([]);")
    assert len(site.purges()) == purges


def test_a_page_of_very_many_posts_fits_nginx_and_is_still_purged(site: WordPress) -> None:
    fill(site, "/story-7/")
    ids = site.php(
        """$product = ['post_status' => 'publish', 'post_type' => 'product'];
        return array_map(fn($n) => wp_insert_post($product + ['post_title' => "P$n"]), range(1, 700));"""
    )
    sitemap = "/wp-sitemap-posts-product-1.xml"
    fill(site, sitemap, "/story-7/")
    assert re.search(r"post-\d+x", fetch(site.origin + sitemap, {"Host": site.host}).headers["surrogate-key"])
    site.rest(f"POST product/{ids[333]}", slug="renamed")
    assert b"/renamed/" in fetch(site.url + sitemap).body
    assert outcomes(site, "/story-7/") == ["HIT"]


@pytest.mark.parametrize(
    "start",
    ["wp_ob_end_flush_all(); echo 'Hello';", "while (@ob_end_clean());", "echo str_repeat(' ', 5 << 20);"],
    ids=["sent early", "buffer discarded", "very large"],
)
def test_a_page_that_turns_personal_after_its_buffer_has_gone_is_not_stored(
    site: WordPress, start: str
) -> None:
    site.add_plugin(f"add_action('template_redirect', function () {{ {start} }});")
    assert outcomes(site, *["/basket/"] * 3) == ["MISS"] * 3


def test_what_templates_ask_of_wordpress_in_other_ways_is_purged_too(site: WordPress) -> None:
    post = post_id(site, "story-7")
    upload = edits.upload(site, Random(1))
    publish = "wp_insert_post(['post_title' => 'New', 'post_status' => 'publish', 'post_author' => 2]);"
    attach = f"""$_REQUEST['media'] = [{upload}];
        add_filter('wp_redirect', function () {{ echo 'null'; exit; }});
        wp_media_attach_action({post});"""
    cases = [
        ("get_term_children(3, 'category')", "wp_create_category('Tennis', 3);"),
        # Of posts alone, since the site's pages may have been made within this second.
        ("get_lastpostdate('server', 'post')", publish),
        ("wp_list_authors(['optioncount' => true, 'echo' => false])", publish),
        ("count_users()", "wp_create_user('new', 'password');"),
        (f"array_keys(get_attached_media('image', {post}))", attach),
        ("get_terms(['taxonomy' => ['a' => 'category', 'post_tag']])", "wp_add_post_tags(12, 'new');"),
    ]
    shown = ", ".join(f"fn() => {shown}" for shown, _ in cases)
    site.add_plugin(
        f"add_action('wp_loaded', fn() => isset($_GET['n']) && exit(json_encode([{shown}][$_GET['n']]())));",
    )
    for number, (shown, edit) in enumerate(cases):
        fill(site, f"/?n={number}")
        before = fetch(f"{site.url}/?n={number}").body
        site.php(edit)
        assert fetch(f"{site.url}/?n={number}").body != before, shown


def test_an_upload_opening_the_editor_and_a_users_preferences_purge_no_page(site: WordPress) -> None:
    site.add_plugin("add_action('wp_head', 'is_multi_author');")
    fill(site, "/story-9/")
    edits.upload(site, Random(1))
    site.php("WP_Theme_JSON_Resolver::get_user_global_styles_post_id();")
    site.php("update_user_meta(2, 'manageedit-postcolumnshidden', ['date']);")
    assert outcomes(site, "/story-9/") == ["HIT"]


def test_under_an_unknown_object_cache_every_change_purges_every_page(site: WordPress) -> None:
    site.add_plugin("class Other extends WP_Object_Cache {} $GLOBALS['wp_object_cache'] = new Other();")
    fill(site, "/story-7/")
    site.rest(f"POST posts/{post_id(site, 'story-20')}", content="New")
    assert outcomes(site, "/story-7/") == ["MISS"]
    settings = fetch(f"{site.url}/wp-admin/options-general.php?page=selvedge", site.log_in("admin"))
    assert b"With this object cache" in settings.body


def test_a_page_reads_the_options_that_it_has_just_written(site: WordPress) -> None:
    steps = """$seen = [get_option('motto')];
        add_option('motto', 'one'); $seen[] = get_option('motto');
        update_option('motto', 'two'); $seen[] = get_option('motto');
        $GLOBALS['wpdb']->update('wp_options', ['option_value' => 'three'], ['option_name' => 'motto']);
        wp_cache_flush(); $seen[] = get_option('motto');"""
    site.add_plugin(f"add_action('template_redirect', function () {{ {steps} exit(json_encode($seen)); }});")
    assert json.loads(fetch(f"{site.url}/").body) == [False, "one", "two", "three"]


def test_a_plugin_can_tag_and_purge_data_of_its_own(site: WordPress) -> None:
    site.add_plugin(
        """add_action('wp', fn() => is_page('contact') && do_action('selvedge_tag', 'opening hours'));
        add_filter('selvedge_meta_purges', fn($purges, $key) => $purges && $key !== 'views', 10, 2);
        add_filter('selvedge_option_purges', fn($purges, $name) => $purges || $name === 'banner', 10, 2);
        add_action('wp_head', fn() => get_post_meta(get_the_ID(), 'views'));
        add_action('wp_head', fn() => $GLOBALS['wpdb']->get_var('SELECT COUNT(*) FROM wp_links'));
        add_filter('selvedge_table_purges', fn($purges, $name) => $purges && $name !== 'wp_links', 10, 2);""",
    )
    fill(site, "/contact/", "/story-7/")
    site.php(
        "do_action('selvedge_purge', 'opening hours'); update_post_meta($id, 'views', 1);",
        id=post_id(site, "story-7"),
    )
    site.php("$wpdb->insert('wp_links', ['link_notes' => '']);")
    assert outcomes(site, "/contact/", "/story-7/") == ["MISS", "HIT"]
    site.php("update_option('banner', 'Sale');")
    assert outcomes(site, "/contact/", "/story-7/") == ["MISS", "MISS"]


def test_any_write_to_a_plugins_table_purges_each_select_that_it_changes(site: WordPress) -> None:
    outcome = site.script("random_sql.php", os.environ.get("EDIT_SEED", "1"))
    print(outcome)
    assert outcome["stale"] == []
    assert outcome["changed"] > 1000
    assert outcome["kept"] > 0.5 * outcome["untouched"]


def test_an_update_purges_what_the_released_plugin_tagged(site: WordPress) -> None:
    """That one left no registry. Its files may be replaced with no hook, before a request of any kind."""
    forget = r"Selvedge\OwnRows::delete(Selvedge\Registry::NAMES_ROW);"
    for next_request in (
        lambda: fetch(f"{site.url}/about/?new"),
        lambda: site.php("update_option('any', 1);"),
    ):
        fill(site, "/story-7/")
        site.php(forget)
        next_request()
        assert outcomes(site, "/story-7/") == ["MISS"]


def test_a_write_during_the_first_render_that_reads_it_leaves_no_stale_page(site: WordPress) -> None:
    fill(site, "/about/")
    # The page reads the option, and then waits for another request, which finds that no page has read it.
    site.add_plugin(
        f"""isset($_POST['motto']) && add_action('init', fn() => exit(update_option('motto', 'new')));
        add_action('wp_footer', function () {{
            echo 'Motto: ' . get_option('motto', 'old');
            wp_remote_post('{site.origin}', ['body' => 'motto=1', 'headers' => ['Host' => '{site.host}']]);
        }});"""
    )
    purges = site.purges()
    assert b"Motto: old" in fetch(f"{site.url}/about/?first").body
    assert site.purges() == purges
    assert b"Motto: new" in fetch(f"{site.url}/about/?first").body


def test_a_page_that_reads_hundreds_of_names_fits_nginx_and_is_purged_by_each(site: WordPress) -> None:
    post = post_id(site, "story-7")
    site.php("$wpdb->query('CREATE TABLE wp_notes (id INT PRIMARY KEY, text TEXT)');")
    site.add_plugin(
        f"""add_action('wp_footer', function () {{
            foreach (is_page('about') ? range(1, 300) : [] as $n) {{
                $name = 'name_' . strtr("$n", '0123456789', 'ghijklmnop');
                echo get_option($name), get_post_meta({post}, $name, true), get_transient($name);
                echo $GLOBALS['wpdb']->get_var("SELECT text FROM wp_notes WHERE id = $n");
            }}
        }});"""
    )
    for number, write in enumerate(
        [
            "update_option('name_hig', $text);",
            f"update_post_meta({post}, 'name_hig', $text);",
            "set_transient('name_hig', $text);",
            "$wpdb->insert('wp_notes', ['id' => 120, 'text' => $text]);",
        ]
    ):
        fill(site, "/about/")
        site.php(write, text=f"Text number {number}")
        assert f"Text number {number}" in fetch(f"{site.url}/about/").body.decode(), write
    assert "wp-any" not in fetch(f"{site.origin}/about/", {"Host": site.host}).headers["surrogate-key"]


def test_purges_arrive_while_external_requests_are_blocked(site: WordPress) -> None:
    """WordPress lets through the site's own host, which in these tests is the edge's address too."""
    site.add_plugin("add_filter('option_siteurl', fn() => 'http://example.com');")
    refusal = site.php("return wp_remote_get(SELVEDGE_URL)->get_error_code();")
    assert refusal == "http_request_not_executed"
    post = site.php("return wp_insert_post(['post_title' => 'New', 'post_status' => 'publish']);")
    assert f"post-{post}" in site.purges()[0]["selectors"]["tags"]


def test_a_file_saved_by_a_role_that_may_edit_only_plugins_purges_everything(site: WordPress) -> None:
    site.php("get_user_by('login', 'editor')->add_cap('edit_plugins');")
    (site.content / "plugins" / "notes.php").write_text("<?php\n// Plugin Name: Notes\n")
    screen = f"{site.url}/wp-admin/plugin-editor.php?plugin=notes.php&file=notes.php"
    editor = site.log_in("editor")
    nonce = re.findall(r'name="nonce" value="(\w+)"', fetch(screen, editor).body.decode())[0]
    form = {"plugin": "notes.php", "file": "notes.php", "nonce": nonce, "newcontent": "<?php // Saved"}
    fill(site, "/story-7/")
    fetch(screen, {**site.log_in("author"), **FORM}, "POST", urlencode(form).encode())
    assert outcomes(site, "/story-7/") == ["HIT"]
    fetch(screen, {**editor, **FORM}, "POST", urlencode(form).encode())
    assert (site.content / "plugins" / "notes.php").read_text() == "<?php // Saved"
    assert outcomes(site, "/story-7/") == ["MISS"]


def test_the_sites_of_a_network_purge_their_own_pages(site: WordPress) -> None:
    site.php("""foreach ($wpdb->tables('ms_global') as $table => $name) { $wpdb->$table = $name; }
        install_network();
        populate_network(1, $_SERVER['HTTP_HOST'], 'admin@example.com', 'Network');""")
    site.configure(
        MULTISITE=True, SUBDOMAIN_INSTALL=False, DOMAIN_CURRENT_SITE=site.host, PATH_CURRENT_SITE="/"
    )
    site.php("update_site_option('using_application_passwords', true);")
    site.activate()
    post = post_id(site, "story-7")
    # It has the same id as a post of the first site, and shows the newest post of that site.
    site.php(
        """switch_to_blog(wpmu_create_blog($_SERVER['HTTP_HOST'], '/second/', 'Second', 1, ['public' => 1]));
        wp_insert_post(['import_id' => $id, 'post_title' => 'Twin', 'post_status' => 'publish']);
        $page = ['post_type' => 'page', 'post_status' => 'publish'];
        wp_insert_post($page + ['post_title' => 'Mirror', 'post_content' => '[first]']);
        update_option('permalink_structure', '/%postname%/');
        delete_option('rewrite_rules');""",
        id=post,
    )
    site.add_plugin(
        """add_shortcode('first', function () {
        switch_to_blog(1); $title = get_posts()[0]->post_title; restore_current_blog(); return $title; });""",
    )
    first = urlsplit(site.rest(f"GET posts/{post}")["link"]).path
    paths = [first, "/second/twin/", "/second/mirror/"]
    fill(site, *paths)
    site.rest(f"POST /second/wp-json/wp/v2/posts/{post}", content="New twin")
    assert outcomes(site, *paths) == ["HIT", "MISS", "HIT"]
    site.rest(f"POST posts/{post}", content="New story")
    assert outcomes(site, *paths) == ["MISS", "HIT", "HIT"]
    site.rest("POST /second/wp-json/wp/v2/settings", title="Renamed")
    assert outcomes(site, *paths) == ["HIT", "MISS", "MISS"]

    trial = site.trial()
    trial.pages = lambda: [Url(path) for path in ["/", "/second/", "/second/feed/", *paths]]
    trial.fill()
    across = Action(
        "write from another site", lambda site, _: site.php("switch_to_blog(2); wp_trash_post($id);", id=post)
    )
    for action in (edits.ACTIONS[0], across):
        step = trial.step(action, site, Random(1))
        assert (step.changed > 0, step.stale) == (True, [])


@pytest.fixture
def page() -> Iterator[Page]:
    with chromium() as browser:
        yield browser.new_page()


def sign_in(page: Page, site: WordPress, user: str) -> None:
    page.context.request.post(f"{site.url}/wp-login.php", form={"log": user, "pwd": PASSWORD})


def test_an_administrator_sets_it_up_on_its_page_and_is_told_of_each_mistake(
    programs: Programs, page: Page
) -> None:
    site = WordPress(programs, "6.8", "twentytwentyfive", constants=False)
    site.activate()
    sign_in(page, site, "admin")
    page.goto(f"{site.url}/wp-admin/plugins.php")
    page.locator("[data-slug=selvedge]").get_by_role("link", name="Settings").click()
    expect(page.locator(".notice-warning", has_text="Selvedge purges nothing")).to_be_visible()
    for url, token, expected in [
        ("127.0.0.1:1", "", "cannot be reached"),
        (site.url, "", "is not the admin API"),
        ('"><script>document.title=1</script>', "", "cannot be reached"),
        (site.edge.admin, "", "it needs a token"),
        (site.edge.admin, "wrong", "401: the token is wrong"),
        (f" {site.edge.admin}/purge ", f" {SITE_TOKEN} ", "Saved. The edge accepts purges"),
        (site.edge.admin, "", "Saved. The edge accepts purges"),
    ]:
        page.get_by_label("Admin API").fill(url)
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Save Changes").click()
        expect(page.locator(".notice-error, .notice-success")).to_contain_text(expected)
        expect(page.get_by_label("Admin API")).to_have_value(url.strip())
    assert SITE_TOKEN not in page.content()
    assert "With this object cache" not in page.content()
    page.get_by_role("button", name="Test the connection").click()
    expect(page.locator(".notice-success")).to_have_text("The edge accepts purges for this site.")
    expect(page.locator(".notice-warning", has_text="Selvedge")).to_have_count(0)

    stored = ["/about/", "/contact/", "/wp-includes/css/dashicons.css"]
    fill(site, *stored)
    page.get_by_label("Path of the page").fill(f" {site.url}/about#team ")
    page.get_by_role("button", name="Purge this page").click()
    expect(page.locator(".notice-success")).to_have_text("Selvedge purged the page.")
    assert outcomes(site, *stored) == ["MISS", "HIT", "HIT"]
    page.get_by_role("button", name="Purge the site").click()
    expect(page.locator(".notice-success")).to_have_text("Selvedge purged the site.")
    assert outcomes(site, *stored) == ["MISS"] * 3

    site.add_plugin("add_action('wp_footer', fn() => print(get_option('<b>banner</b>')));")
    site.edge.command("purge", "--all")
    fill(site, "/about/")
    for text in ("One", "Two", "Three"):
        site.php("update_option('<b>banner</b>', $text);", text=text)
    page.reload()
    rows = page.locator("h2:text('What purges most') ~ table tbody tr")
    expected = [
        ["The option selvedge", "All pages", "7"],
        ["The option <b>banner</b>", "The pages that read it", "3"],
    ]
    for place, cells in enumerate(expected):
        expect(rows.nth(place).get_by_role("cell")).to_have_text(cells)
    assert site.complaints() == []


def test_the_buttons_need_the_capability_and_the_nonce(site: WordPress) -> None:
    fill(site, "/about/", "/contact/")
    editor = site.log_in("editor")
    seen = fetch(f"{site.url}/about/", editor).body.decode()
    assert "Purge the site" not in seen
    link = re.findall(r"href='([^']*selvedge_purge_page[^']*)'", seen)[0].replace("&#038;", "&")
    purges = len(site.purges())
    assert fetch(link.replace("_wpnonce=", "_wpnonce=0"), editor).status == 403
    assert fetch(link).status == 400
    for user, actions in [("author", ["purge_page"]), ("editor", ["purge_site", "save", "test"])]:
        login = site.log_in(user)
        for action in actions:
            # A nonce that is right for this user, so that only the capability is missing.
            code = """parse_str(strtr($cookies, ';', '&'), $_COOKIE);
                wp_set_current_user(wp_validate_auth_cookie('', 'logged_in'));
                return wp_create_nonce($action);"""
            nonce = site.php(code, cookies=login["Cookie"], action=f"selvedge_{action}")
            reply = fetch(
                f"{site.url}/wp-admin/admin-post.php?action=selvedge_{action}&path=/&_wpnonce={nonce}", login
            )
            assert (reply.status, b"not allowed" in reply.body) == (403, True)
    assert json.loads(fetch(f"{site.url}/wp-json/selvedge/v1/status").body)["code"] == "rest_forbidden"
    assert len(site.purges()) == purges
    assert fetch(link, editor).status == 302
    assert outcomes(site, "/about/", "/contact/") == ["MISS", "HIT"]


def test_the_block_editor_says_when_a_purge_has_not_arrived(site: WordPress, page: Page) -> None:
    site.configure(SELVEDGE_URL="127.0.0.1:1")
    sign_in(page, site, "editor")
    page.goto(f"{site.url}/wp-admin/post.php?action=edit&post={post_id(site, 'story-7')}")
    page.wait_for_function("window.wp?.data?.select('core/editor')?.getCurrentPostId()")
    page.evaluate("wp.data.dispatch('core/editor').editPost({ title: 'Edited' })")
    page.evaluate("wp.data.dispatch('core/editor').savePost()")
    warning = page.locator(".components-notice.is-warning")
    expect(warning).to_contain_text("visitors may still see old pages")
    assert "127.0.0.1:1" not in warning.inner_text()
    assert site.rest("GET posts?slug=story-7")[0]["title"]["rendered"] == "Edited"
