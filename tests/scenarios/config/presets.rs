//! `preset`, and `selvedge check --print`.

use serde_json::json;

use crate::support::*;

const PRESETS: &[&str] =
    &["wordpress", "nextjs", "ghost", "drupal", "mediawiki", "wagtail", "strapi", "magento", "shopware"];

fn echo(request: &Message) -> Script {
    ok(request.header("cookie"))
}

fn print(text: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("edge.toml"), text).unwrap();
    run(selvedge(&["check", "--print"]).current_dir(folder.path()).env("FROM_ENV", "hunter2"))
}

#[test]
fn wordpress_is_one_line() {
    let rig = Rig::with("preset = 'wordpress'", echo);
    for path in ["/hello/", "/wp-json/wp/v2/posts", "/wp-administrators/"] {
        rig.get_with(path, "cookie: _ga=1");
        assert_eq!(
            rig.get_with(&format!("{path}?utm_source=a"), "cookie: _ga=2").summary(),
            "HIT ",
            "{path}"
        );
    }
    for path in ["/wp-admin/", "/blog/wp-login.php", "/cart/", "/wp-json/wc/store/cart", "/?p=1&preview=true"]
    {
        assert_eq!(rig.get_with(path, "cookie: a=1").summary(), "BYPASS a=1", "{path}");
    }
    for header in
        ["cookie: wordpress_logged_in_5c=ed", "cookie: woocommerce_items_in_cart=1", "x-wp-nonce: 1"]
    {
        assert_eq!(rig.get_with("/wp-json/wp/v2/posts", header).cache(), "BYPASS", "{header}");
    }
}

#[test]
fn a_plugins_rest_route_is_bypassed_whatever_else_the_site_sets() {
    for more in ["", "ttl = 60", "[[site.rule]]\npath = '*'\ncompress = true"] {
        let rig = Rig::with(&format!("preset = 'wordpress'\n{more}"), echo);
        assert_eq!(rig.get_with("/wp-json/shop/wishlist", "cookie: a=1").summary(), "BYPASS a=1", "{more}");
    }
    let rig = Rig::with("preset = 'wordpress'\nbypass = true", echo);
    assert_eq!(rig.get("/wp-json/wp/v2/posts").cache(), "BYPASS");
}

#[test]
fn a_sites_own_keys_win_and_its_bypasses_join_the_presets() {
    let rig = Rig::with("preset = 'ghost'\nttl = 5\nbypass_cookies = 'mine'\nstrip_query = []", echo);
    rig.get("/");
    assert_eq!(["/", "/?utm_source=a"].map(|path| rig.get(path).cache()), ["HIT", "MISS"]);
    rig.advance(6);
    assert_eq!(rig.get("/").cache(), "MISS");
    for cookie in ["mine", "ghost-members-ssr"] {
        assert_eq!(rig.get_with("/", &format!("cookie: {cookie}=1")).cache(), "BYPASS");
    }
    let lifted = Rig::with("preset = 'ghost'\nbypass_cookies = []", echo);
    assert_eq!(lifted.get_with("/", "cookie: ghost-members-ssr=1").cache(), "MISS");
}

#[test]
fn a_sites_own_rules_come_first_and_keep_what_the_preset_gives_pages() {
    let rules = "[[site.rule]]\npath = '/r/news*'\nbypass = false\n[[site.rule]]\npath = '*'\ntags = 'mine'";
    let rig = Rig::with(&format!("preset = 'ghost'\n{rules}"), echo);
    for (path, tag) in [("/r/news", "pages"), ("/post", "pages"), ("/post", "mine")] {
        rig.get(path);
        assert_eq!(rig.get(path).cache(), "HIT", "{path}");
        rig.purge(json!({ "tags": tag }));
        assert_eq!(rig.get(path).cache(), "MISS", "{path}");
    }
    // Only a rule that says so lifts a bypass.
    for path in ["/ghost/", "/r/other", "/r/news/../../ghost/"] {
        assert_eq!(rig.get(path).cache(), "BYPASS", "{path}");
    }
}

const A_YEAR: &str = "max-age=31536000";

/// Whatever it is asked for, it gives a year, but for `/plain.css`.
fn long_lived(request: &Message) -> Script {
    let media_type = if request.target().ends_with(".css") { "text/css" } else { "text/html" };
    let answer = ok("text").with(&format!("content-type: {media_type}"));
    match request.target() {
        "/plain.css" => answer.with("etag: \"1\""),
        _ => answer.with(&format!("cache-control: {A_YEAR}")),
    }
}

#[test]
fn under_every_preset_a_stylesheet_keeps_its_year_in_browsers() {
    for preset in PRESETS {
        let rig = Rig::with(&format!("preset = '{preset}'"), long_lived);
        for path in ["/sites/default/files/css/a.css", "/media/a.css"] {
            for headers in ["cookie: unknown=1", "", ""] {
                assert_eq!(rig.get_with(path, headers).header("cache-control"), A_YEAR, "{preset} {path}");
            }
        }
    }
}

#[test]
fn drupals_browser_ttl_is_for_pages_and_a_sites_own_is_for_everything() {
    let rule = "[[site.rule]]\npath = '*.css'\n";
    for (own, expected) in [
        (String::new(), ["max-age=60", A_YEAR, "max-age=60"]),
        (format!("{rule}ttl = 9"), ["max-age=60", A_YEAR, "max-age=60"]),
        (format!("{rule}browser_ttl = 9"), ["max-age=60", "max-age=9", "max-age=9"]),
        ("browser_ttl = 9".into(), ["max-age=9"; 3]),
        ("browser_ttl = 9\nbrowser_ttl_skips_assets = true".into(), ["max-age=9", A_YEAR, "max-age=9"]),
        ("browser_ttl_skips_assets = false".into(), ["max-age=60"; 3]),
    ] {
        let rig = Rig::with(&format!("preset = 'drupal'\n{own}"), long_lived);
        for _ in 0..2 {
            let given = ["/node/1", "/a.css", "/plain.css"].map(|path| rig.get(path).header("cache-control"));
            assert_eq!(given, expected, "{own}");
        }
    }
}

#[test]
fn what_is_printed_is_the_same_configuration_without_its_preset() {
    for preset in PRESETS {
        let text =
            format!("[[site]]\npreset = '{preset}'\norigins = 'web:1'\n[[site.rule]]\npath = '/a'\nttl = 5");
        let (code, printed) = print(&text);
        assert!(code == 0 && printed.contains("strip_query = [") && !printed.contains("preset"), "{printed}");
        assert_eq!(print(&printed), (0, printed.clone()));
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [("short.toml", text), ("long.toml", printed)] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let (_, said) =
            run(selvedge(&["check", "long.toml", "--against", "short.toml"]).current_dir(folder.path()));
        assert!(said.contains("keeps every stored copy"), "{said}");
    }
}

#[test]
fn no_secret_is_printed() {
    let (code, printed) = print(
        r#"admin = { token = "hunter2-a", site_tokens = [{ site = "default", token = "hunter2-b" }] }
        cluster = { nats = ["nats://me:hunter2@a:1", "hunter2@b:1"], secret = 222222222222 }
        [[site]]
        origins = "web:1"
        health_check = "/up?token=hunter2"
        request_headers = { set = { Authorization = "hunter2", env = "hunter2" }, remove = ["X-Gone"] }
        response_headers.set.X-Frame-Options = "DENY"
        [[webhook]]
        name = "a"
        provider = "token"
        secret = ["hunter2", { env = "FROM_ENV" }]
        notify = { url = "http://web:1/hunter2?a=hunter2", headers = { file = "hunter2" } }
        [[compat]]
        dialect = "fastly"
        listen = 1
        token = "hunter2"
        "#,
    );
    assert!(code == 0 && !printed.contains("hunter2") && !printed.contains("2222"), "{printed}");
    for shown in ["nats://***@a:1", "FROM_ENV", "X-Gone", "DENY", "site = \"default\""] {
        assert!(printed.contains(shown), "{printed}");
    }
}

#[test]
fn a_mistake_beside_a_preset_names_its_own_line() {
    for (rest, expected) in [
        ("preset = 'wordpres'", "edge.toml:3: `site.preset`: \"wordpres\" is not one of wordpress, nextjs"),
        ("preset = 'ghost'\nttl = 'soon'", "edge.toml:4: `site.ttl`"),
        ("preset = 'nextjs'\nkey_headers = 'a b'", "edge.toml:4: `site.key_headers`"),
        ("preset = 'ghost'\n[[site.rule]]\nttl = 5", "edge.toml:4: `site.rule.path`: is missing"),
        ("[[site.rule]]\npath = '/'\npreset = 'ghost'", "edge.toml:5: unknown key `site.rule.preset`"),
        ("prest = 'ghost'", "did you mean `preset`?"),
    ] {
        let (code, said) = print(&format!("[[site]]\norigins = 'web:1'\n{rest}"));
        assert!(code == 2 && said.contains(expected), "{said}");
    }
}

#[test]
fn a_shops_own_rule_shares_its_public_pages_and_none_of_its_files() {
    let shop = |request: &Message| match request.target() {
        "/hat.html" => ok("hat").with("cache-control: public, s-maxage=600\npragma: cache"),
        _ if request.has("cookie") => ok("invoice").with("cache-control: max-age=600"),
        _ => status(403),
    };
    for preset in ["magento", "shopware"] {
        for scope in [
            "path = '/media/*'",
            "path = '*.html'",
            "path = '*'\ndeny = '203.0.113.7'",
            "path = '*'\ndeny = '203.0.113.7'\nmark_private = false",
            "path_regex = 'html$'",
            "when = { header = { X-Trial = false } }\nunless = { query = { debug = true } }",
        ] {
            let settings = format!("preset = '{preset}'\n[[site.rule]]\n{scope}\ncompress = true");
            let rig = Rig::with(&settings, shop);
            for path in ["/media/7.html", "/hat.html"] {
                assert_eq!(rig.get_with(path, "cookie: PHPSESSID=a").status, 200);
            }
            rig.settle();
            assert_eq!(rig.get("/media/7.html").status, 403, "{settings}");
            assert_eq!(rig.get_with("/hat.html", "cookie: PHPSESSID=b").summary(), "HIT hat", "{settings}");
        }
    }
}

#[test]
fn a_shops_own_rule_keeps_the_store_api_cached_for_each_access_key() {
    for path in ["*", "/store-api/*"] {
        let settings = format!("preset = 'shopware'\n[[site.rule]]\npath = '{path}'\ncompress = true");
        let rig = Rig::with(&settings, |request| {
            ok(request.header("sw-access-key")).with("cache-control: public, s-maxage=600")
        });
        let ask = |key| rig.get_with("/store-api/product", &format!("sw-access-key: {key}")).summary();
        assert_eq!(["a", "a", "b"].map(ask), ["MISS a", "HIT a", "MISS b"], "{path}");
    }
}

#[test]
fn no_header_for_cdns_opens_a_customers_page_in_a_shop() {
    for preset in ["magento", "shopware"] {
        for headers in [
            "cache-control: private, no-store\ncdn-cache-control: max-age=600",
            "cache-control: no-cache, no-store\nsurrogate-control: max-age=600",
            "cache-control: no-store, must-understand, max-age=600",
            "cache-control: private, s-maxage=600\ncdn-cache-control: max-age=600",
            "cache-control: no-store\npragma: cache\ncdn-cache-control: max-age=600",
        ] {
            let rig = Rig::with(&format!("preset = '{preset}'"), move |request| echo(request).with(headers));
            rig.get_with("/wishlist", "cookie: PHPSESSID=a");
            assert_eq!(rig.get("/wishlist").summary(), "MISS ", "{preset} {headers}");
        }
    }
}

#[test]
fn a_list_of_cookies_to_strip_costs_no_hit_on_wordpress() {
    let rig = Rig::with("preset = 'wordpress'\nstrip_cookies = 'popup'", echo);
    rig.get("/");
    let cookies = "cookie: popup=1; wordpress_test_cookie=a; wp-settings-time-1=2";
    assert_eq!(rig.get_with("/", cookies).summary(), "HIT ");
}

#[test]
fn wordpress_covers_a_502_of_its_web_server_with_an_expired_page() {
    for lifetime in ["", "surrogate-control: max-age=3600"] {
        let rig = Rig::with("preset = 'wordpress'", move |_| ok("page").with(lifetime));
        rig.get("/");
        rig.advance(3700);
        rig.origin.answer(status(502));
        assert_eq!(rig.get("/").summary(), "STALE page");
    }
}

#[test]
fn wordpress_ignores_click_ids_compresses_text_and_shares_a_themes_files_with_editors() {
    let text = |request: &Message| {
        let kind = if request.target().ends_with(".css") { "text/css" } else { "text/html" };
        ok(request.header("cookie") + &"words ".repeat(100)).with(&format!("content-type: {kind}"))
    };
    let rig = Rig::with("preset = 'wordpress'", text);
    rig.get("/");
    for name in ["msclkid", "gad_source", "srsltid"] {
        let reply = rig.get_with(&format!("/?{name}=1"), "accept-encoding: br");
        assert_eq!((reply.cache(), reply.header("content-encoding")), ("HIT".into(), "br".into()), "{name}");
    }
    let editor = "cookie: wordpress_logged_in_5c=ed";
    for (path, is_shared) in [("/wp-content/themes/a/style.css", true), ("/wp-content/themes/a/page", false)]
    {
        rig.get(path);
        let reply = rig.get_with(path, editor);
        assert_eq!((reply.cache() == "HIT", reply.text().contains("=ed")), (is_shared, !is_shared), "{path}");
    }

    let own = Rig::with("preset = 'wordpress'\nstrip_query = 'from'", text);
    own.get("/?msclkid=1");
    assert_eq!(own.origin.last().target(), "/?msclkid=1");
}

#[test]
fn polylangs_cookie_gets_only_the_pages_to_which_wordpress_gave_a_lifetime() {
    let page = |request: &Message| match request.target() {
        "/wp-login.php" => ok("").with("set-cookie: pll_language=de"),
        "/de/" => ok(request.header("cookie")).with("surrogate-control: max-age=60"),
        _ => ok(request.header("cookie")),
    };
    let german = "cookie: pll_language=de";
    for (site, shared) in [("preset = 'wordpress'", ""), ("default_ttl = '1h'", "pll_language=de")] {
        let rig = Rig::with(site, page);
        for path in ["/wp-login.php", "/de/", "/"] {
            rig.get(path);
        }
        assert_eq!(rig.get_with("/de/", german).text(), shared, "{site}");
        assert_eq!(rig.get_with("/", german).text(), "pll_language=de", "{site}");
        let with_a_cart = "pll_language=de; cart=1";
        assert_eq!(rig.get_with("/de/", &format!("cookie: {with_a_cart}")).text(), with_a_cart, "{site}");
        assert_eq!(rig.get("/").text(), "", "{site}");
    }
}

#[test]
fn only_mediawikis_preset_serves_an_expired_page_that_says_must_revalidate() {
    let page =
        |_: &Message| ok("page").with("cache-control: s-maxage=60, must-revalidate, max-age=0\nvary: Cookie");
    for (site, status) in [("preset = 'mediawiki'", 200), ("stale_if_error = '1d'", 504)] {
        let rig = Rig::with(site, page);
        rig.get_with("/wiki/A", "cookie: _ga=1");
        assert_eq!(rig.get_with("/wiki/A", "cookie: _ga=2").cache(), "HIT");
        rig.advance(61);
        rig.origin.stop();
        assert_eq!(rig.get("/wiki/A").status, status, "{site}");
    }
}
