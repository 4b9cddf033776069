//! Rules for sites and paths.

use serde_json::json;

use crate::support::*;

fn echo(header: &'static str) -> impl Fn(&Message) -> Script {
    move |request| ok(request.header(header))
}

#[test]
fn the_first_matching_rule_wins_but_any_matching_bypass_holds() {
    let rules = "default_ttl = 5\nbypass_query = 'preview'\nbypass_headers = 'X-Draft*'
        [[site.rule]]\npath = ['/a/*', '/café']\ndefault_ttl = 10
        [[site.rule]]\npath = '/a/*'\ndefault_ttl = 20
        [[site.rule]]\npath = '*/admin'\nbypass = true";
    let rig = Rig::with(rules, |_| ok(""));
    for (target, header, expected) in [
        ("/a/b/c?x=/admin", "", "hit; ttl=10"),
        ("/caf%C3%A9", "", "hit; ttl=10"),
        ("/b", "", "hit; ttl=5"),
        ("/a/admin", "", "fwd=bypass; fwd-status=200; detail=bypass-rule"),
        ("/a/b?x&preview=1", "", "fwd=bypass; fwd-status=200; detail=bypass-query"),
        ("/a/b/c?x=/admin", "x-draft-id: 1", "fwd=bypass; fwd-status=200; detail=bypass-header"),
    ] {
        rig.get_with(target, header);
        assert_eq!(rig.get_with(target, header).cache_status(), format!("selvedge; {expected}"), "{target}");
    }
}

#[test]
fn analytics_cookies_are_stripped_and_an_editors_are_not() {
    let rig = Rig::with(
        "default_ttl = 60\nstrip_cookies = '*'\nbypass_cookies = 'logged_in_*'\nkey_cookies = 'currency'",
        echo("cookie"),
    );
    for (line, cookies, expected) in [
        ("/", "_ga=1; _fbp=2", "MISS "),
        ("/", "_ga=3", "HIT "),
        ("/", "_ga=3; logged_in_9=me", "BYPASS _ga=3; logged_in_9=me"),
        ("/", "_ga=4; currency=eur", "MISS currency=eur"),
        ("/", "currency=eur;_ga=5", "HIT currency=eur"),
        ("/", "currency=usd", "MISS currency=usd"),
        ("POST /", "_ga=6", "BYPASS _ga=6"),
        ("/", "currency=eur", "MISS currency=eur"),
    ] {
        assert_eq!(rig.get_with(line, &format!("cookie: {cookies}")).summary(), expected);
    }
}

#[test]
fn key_headers_split_the_cache() {
    let rig = Rig::with("default_ttl = 60\nkey_headers = ['X-Country']", echo("x-country"));
    let summaries = ["x-country: de", "x-country: fr", "", "x-country: de"]
        .map(|header| rig.get_with("/", header).summary());
    assert_eq!(summaries, ["MISS de", "MISS fr", "MISS ", "HIT de"]);
}

#[test]
fn tracking_parameters_leave_the_key_and_come_back_on_redirects_within_the_site() {
    let rig = Rig::with("strip_query = ['utm_*']\nsort_query = true", |request| match request.target() {
        "/in" => status(301).with("location: /new?a=1#top\ncache-control: max-age=60"),
        "/out" => status(301).with("location: https://other.test/"),
        target => cached(target),
    });
    assert_eq!(rig.get("/?b=2&utm_source=x&a=9&a=1").summary(), "MISS /?a=9&a=1&b=2");
    assert_eq!(rig.get("/?a=9&utm_medium=y&b=2&a=1").cache(), "HIT");
    let locations = ["/in?utm_source=first", "/in?utm_source=second", "/in", "/out?utm_source=x"]
        .map(|path| rig.get(path).header("location"));
    assert_eq!(
        locations,
        [
            "/new?a=1&utm_source=first#top",
            "/new?a=1&utm_source=second#top",
            "/new?a=1#top",
            "https://other.test/"
        ]
    );
}

#[test]
fn browsers_get_their_own_lifetime_but_never_for_what_is_private() {
    let rig = Rig::with("ttl = '1h'\nbrowser_ttl = '1 min'", |request| {
        ok("").with(&format!("cache-control: {}\nexpires: 0", &request.target()[1..]))
    });
    rig.get("/max-age=0");
    rig.advance(600);
    let hit = rig.get("/max-age=0");
    assert_eq!(
        ["cache-control", "age", "expires", "cache-status"].map(|name| hit.header(name)),
        ["max-age=60", "0", "", "selvedge; hit; ttl=3000"]
    );
    assert_eq!(rig.get("/private").header("cache-control"), "private");
}

#[test]
fn a_rule_adds_tags_edits_headers_and_picks_another_origin() {
    let api = Origin::new(|request| {
        cached(request.header("x-key") + &request.header("x-debug")).with("server: api")
    });
    let rules = format!(
        "tags = 'site'\nresponse_headers.set.X-Frame-Options = 'DENY'
        [[site.rule]]\npath = '/api/*'\norigins = '{}'\ntags = 'API'\nresponse_headers.remove = ['Server']
        request_headers = {{ set = {{ X-Key = 'ours' }}, remove = ['X-Debug'] }}",
        api.url()
    );
    let rig = Rig::with(&rules, |_| cached("page").with("server: web"));
    for verdict in ["MISS", "HIT"] {
        let reply = rig.get_with("/api/1", "x-key: theirs\nx-debug: 1");
        assert_eq!(
            (reply.summary(), reply.header("x-frame-options"), reply.has("server")),
            (format!("{verdict} ours"), "DENY".into(), false)
        );
        assert_eq!(rig.get("/").header("server"), "web");
    }
    for (tag, expected) in [("api", ["MISS", "HIT"]), ("site", ["MISS", "MISS"])] {
        rig.purge(json!({ "tags": tag }));
        assert_eq!(["/api/1", "/"].map(|path| rig.get(path).cache()), expected);
    }
}

#[test]
fn a_rule_redirects_without_the_origin_and_never_to_a_host_that_the_visitor_chose() {
    let rules = "[[site.rule]]\npath = '/old/*'\nredirect = '/*?from=old#top'
        [[site.rule]]\npath = '/away*'\nredirect = { to = 'https://new.test*', status = 307 }";
    let rig = Rig::with(rules, |_| ok(""));
    for (path, code, location) in [
        ("/old/a/b?c=1", 301, "/a/b?from=old&c=1#top"),
        ("/old//evil.test", 301, "/evil.test?from=old#top"),
        ("/away/x", 307, "https://new.test/x"),
        ("/away.evil.test", 307, "https://new.test/.evil.test"),
    ] {
        let reply = rig.get(path);
        assert_eq!((reply.status, reply.header("location")), (code, location.into()));
    }
    assert_eq!(rig.origin.count(), 0);
}

#[test]
fn an_extension_rule_cannot_be_used_to_store_an_account_page() {
    let rig = Rig::with("[[site.rule]]\npath = ['*.css', '*.js', '*.woff2']\nttl = '1h'", |request| {
        ok("").with(&request.header("x-send").replace('|', "\n"))
    });
    for (path, sent, detail) in [
        ("/account/x.css", "content-type: text/html|cache-control: private", "private"),
        ("/account/y.css", "content-type: text/html", "content-type"),
        ("/account/z.js", "content-type: application/json", "content-type"),
        ("/site.css", "content-type: text/css; charset=utf-8", ""),
        ("/site.js", "content-type: application/javascript", ""),
        ("/site.woff2", "content-type: font/woff2", ""),
    ] {
        assert_eq!(rig.get_with(path, &format!("x-send: {sent}")).detail(), detail, "{path}");
        assert_eq!(rig.get(path).cache() == "HIT", detail.is_empty());
    }
}

#[test]
fn browser_ttl_does_not_widen_who_may_keep_a_response() {
    let rig = Rig::with("browser_ttl = 60\nkey_cookies = 'plan'", |request| {
        cached("").with(&request.header("x-send").replace('|', "\n"))
    });
    let targeted = rig.get_with("/a", "x-send: cache-control: private|cdn-cache-control: max-age=60");
    assert_eq!(targeted.header("cache-control"), "max-age=60, private");
    assert_eq!(rig.get_with("/b", "cookie: plan=pro").header("cache-control"), "private, max-age=60");
}

#[test]
fn a_rule_may_set_a_header_that_its_site_removes() {
    let rig = Rig::with(
        "request_headers.remove = 'x-key'\n[[site.rule]]\npath = '/api'\nrequest_headers.set.x-key = 'k'",
        echo("x-key"),
    );
    assert_eq!(["/api", "/"].map(|path| rig.get_with(path, "x-key: mine").text()), ["k", ""]);
}

#[test]
fn a_rule_lifts_a_bypass_of_the_sites_by_setting_it_to_nothing() {
    let site = "bypass_cookies = 'session'\nbypass_query = 'preview'\n[[site.rule]]\npath = '/static/*'\nbypass_cookies = []";
    let rig = Rig::with(site, |_| cached("file").with("content-type: text/css"));
    let get = |target| (rig.get_with(target, "cookie: session=1").cache(), rig.settle()).0;
    assert_eq!(
        ["/static/a", "/static/a", "/a", "/static/a?preview", "/static/%2e./a"].map(get),
        ["MISS", "HIT", "BYPASS", "BYPASS", "BYPASS"]
    );
    let rig =
        Rig::with("bypass = true\n[[site.rule]]\npath = '/static/*'\nbypass = false", |_| cached("file"));
    assert_eq!(["/static/a", "/a"].map(|target| rig.get(target).cache()), ["MISS", "BYPASS"]);
}

#[test]
fn response_headers_can_remove_or_replace_the_edges_own_fields_on_every_kind_of_answer() {
    let site = "response_headers = { remove = ['Via', 'X-Cache', 'Age'], set = { Cache-Status = 'hidden' } }
        [[site.rule]]\npath = '/own'\nrespond = { status = 410 }
        [[site.rule]]\npath = '/denied'\ndeny = '127.0.0.1'";
    let origin = Origin::new(|_| cached("page").with("via: 1.1 inner"));
    let rig = Rig::configured("limits.request_body = '1KiB'\nlimits.url_length = 256", site, origin);
    let replies = [
        rig.get("/"),
        rig.get("/"),
        rig.get("POST /"),
        rig.get("/own"),
        rig.get("/denied"),
        rig.get_with("POST /", "content-length: 2000"),
        rig.get(&"/long".repeat(100)),
    ];
    assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 200, 200, 410, 403, 413, 414]);
    for reply in replies {
        assert!(["via", "x-cache", "age"].iter().all(|name| !reply.has(name)), "{:?}", reply.headers);
        assert_eq!(reply.cache_status(), "hidden");
    }
}
