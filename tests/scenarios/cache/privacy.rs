//! One visitor's response never reaches another, and no visitor can poison what others get.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

fn with_new_cookie(script: Script) -> Script {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    script.with(&format!("set-cookie: sid={}", NEXT.fetch_add(1, SeqCst)))
}

#[test]
fn a_response_that_sets_a_cookie_is_not_stored() {
    let rig = Rig::new(|_| with_new_cookie(ok("page").with("cache-control: public, max-age=60")));
    let (a, b) = (rig.get("/"), rig.get("/"));
    assert_eq!(b.cache_status(), "selvedge; fwd=uri-miss; fwd-status=200; detail=set-cookie");
    assert_ne!(a.header("set-cookie"), b.header("set-cookie"));
}

#[test]
fn a_stripped_cookie_reaches_only_the_client_that_fetched_it() {
    let rig = Rig::with("strip_set_cookie = true", |request| {
        with_new_cookie(if request.has("if-none-match") {
            status(304)
        } else {
            cached("page").with("etag: \"a\"")
        })
    });
    for verdict in ["MISS", "REVALIDATED"] {
        let (first, second) = (rig.get("/"), rig.get("/"));
        assert_eq!((first.cache(), first.has("set-cookie")), (verdict.into(), true));
        assert_eq!((second.summary(), second.has("set-cookie")), ("HIT page".into(), false));
        rig.advance(61);
    }
}

#[test]
fn a_cookie_on_a_304_is_not_stored_either() {
    let rig = Rig::answering(cached("page").with("etag: \"a\""));
    rig.get("/");
    rig.advance(61);
    rig.origin.answer(status(304).with("set-cookie: sid=a"));
    let first = rig.get("/");
    assert_eq!(
        (first.summary(), first.header("set-cookie"), first.detail()),
        ("REVALIDATED page".into(), "sid=a".into(), "set-cookie".into())
    );
    rig.origin.answer(cached("page"));
    assert!(!rig.get("/").has("set-cookie"));
}

#[test]
fn fields_named_by_private_or_no_cache_reach_only_the_first_client() {
    let rig =
        Rig::answering(cached("page").with(
            "cache-control: private=\"x-user\", no-cache=\"x-a, x-b\"\nx-user: 1\nx-a: 2\nx-b: 3\nx-c: 4",
        ));
    let fields = |reply: Reply| {
        ["x-user", "x-a", "x-b", "x-c"].map(|name| reply.header(name)).join(",") + &reply.cache()
    };
    assert_eq!([fields(rig.get("/")), fields(rig.get("/"))], ["1,2,3,4MISS", ",,,4HIT"]);
}

#[test]
fn under_share_personal_credentials_are_shared_only_when_the_origin_says_so() {
    let rig = Rig::with("share_personal = true\ncredential_headers = ['X-Api-Key']", |request| {
        cached(request.header("authorization") + &request.header("x-api-key"))
            .with(&format!("cache-control: {}", &request.target()[1..]))
    });
    for (path, header) in [("/a", "authorization"), ("/b", "x-api-key")] {
        let first = rig.get_with(path, &format!("{header}: A"));
        assert_eq!((first.summary(), first.detail()), ("MISS A".into(), "authorization".into()));
        assert_eq!(rig.get_with(path, &format!("{header}: B")).summary(), "MISS B");
        assert_eq!(rig.get(path).summary(), "MISS ");
        assert_eq!(rig.get_with(path, &format!("{header}: C")).summary(), "MISS C");
        assert_eq!(rig.get(path).summary(), "HIT ");
    }
    for path in ["/public", "/s-maxage=60", "/must-revalidate"] {
        rig.get_with(path, "authorization: A");
        assert_eq!(rig.get_with(path, "authorization: B").summary(), "HIT A");
    }
}

#[test]
fn no_guessed_or_configured_lifetime_applies_to_a_request_with_cookies() {
    for settings in ["guess_lifetime = true", "default_ttl = 60", "ttl = 60"] {
        let rig = Rig::with(settings, |request| {
            ok(request.header("cookie")).with(&format!("last-modified: {}", Rig::date(-9999)))
        });
        for cookie in ["sid=a", "sid=b"] {
            let reply = rig.get_with("/account", &format!("cookie: {cookie}"));
            assert_eq!(
                (reply.summary(), reply.detail()),
                (format!("MISS {cookie}"), "request-cookie".into())
            );
        }
        assert_eq!([rig.get("/account").summary(), rig.get("/account").summary()], ["MISS ", "HIT "]);
        assert_eq!(rig.get_with("/account", "cookie: sid=c").summary(), "MISS sid=c", "{settings}");
    }
}

#[test]
fn a_request_with_cookies_is_held_to_the_origins_own_lifetime() {
    let rig = Rig::with("ttl = 3600", |_| cached("page"));
    rig.get("/");
    assert_eq!(rig.get_with("/", "cookie: a=1").cache_status(), "selvedge; hit; ttl=60");
    rig.advance(61);
    assert_eq!(rig.get("/").cache(), "HIT");
    assert_eq!(rig.get_with("/", "cookie: a=1").cache(), "MISS");
}

#[test]
fn host_scheme_port_route_and_target_all_tell_requests_apart() {
    let echo = |request: &Message| {
        cached(["x-forwarded-proto", "host"].map(|name| request.header(name)).join("://") + request.target())
    };
    let rig = Rig::configured(
        "server.trusted_proxies = ['127.0.0.1']",
        "hosts = ['a.test', '*.b.test']",
        Origin::new(echo),
    );
    let requests = [
        ("http", "a.test", "/x"),
        ("https", "a.test", "/x"),
        ("http", "a.test:81", "/x"),
        ("http", "x.b.test", "/x"),
        ("http", "a.test", "//x"),
        ("http", "a.test", "/%78"),
        ("http", "a.test", "/x?"),
        ("http", "a.test", "/x?a=1&b=2"),
        ("http", "a.test", "/x?b=2&a=1"),
        ("http", "a.test", "/y/../x"),
        ("http", "a.test", "/x%00%0a|a.test"),
    ];
    for verdict in ["MISS", "HIT"] {
        for (scheme, host, target) in requests {
            let reply = rig.get_with(target, &format!("host: {host}\nx-forwarded-proto: {scheme}"));
            assert_eq!(reply.summary(), format!("{verdict} {scheme}://{host}{target}"));
        }
    }
    assert_eq!(rig.get_with("/x", "host: A.Test.:80").summary(), "HIT http://a.test/x");
    assert_eq!(rig.get_with("/x", "host: b.test").status, 421);
    assert_eq!(rig.get_with("http://x.b.test/x", "host: a.test").status, 400);
}

#[test]
fn a_header_named_in_connection_is_gone_before_the_key_is_made() {
    let rig = Rig::new(|request| cached(request.header("accept-language")).with("vary: accept-language"));
    assert_eq!(rig.get_with("/", "accept-language: de\nconnection: accept-language").text(), "");
    assert_eq!(rig.get_with("/", "accept-language: de").summary(), "MISS de");
}

#[test]
fn a_get_with_a_body_never_touches_the_cache() {
    let rig = Rig::new(|request| cached(format!("q={}", request.text())));
    assert_eq!(rig.request("/s").body("b").send().summary(), "BYPASS q=b");
    let chunked = Connection::raw(
        rig.address(),
        "GET /s HTTP/1.1\r\nhost: site.test\r\ntransfer-encoding: chunked\r\n\r\n1\r\nb\r\n0\r\n\r\n",
    );
    assert_eq!(chunked.whole_reply().status, 400);
    let h2 = h2_get(rig.address(), None, http::Request::get("http://site.test/s").body("b").unwrap());
    assert_eq!((h2.headers()["x-cache"].to_str().unwrap(), &h2.body()[..]), ("BYPASS", &b"q=b"[..]));
    assert_eq!(rig.get("/s").summary(), "MISS q=");
    assert_eq!(rig.request("/s").body("c").send().summary(), "BYPASS q=c");
}

#[test]
fn http2_cookies_are_joined_before_any_rule() {
    let rig = Rig::with("bypass_cookies = ['sid']", |request| cached(request.header("cookie")));
    let request =
        http::Request::get("http://site.test/").header("cookie", "theme=x").header("cookie", "sid=a");
    let reply = h2_get(rig.address(), None, request.body("").unwrap());
    assert_eq!(
        (reply.headers()["x-cache"].to_str().unwrap(), &reply.body()[..]),
        ("BYPASS", &b"theme=x; sid=a"[..])
    );
}
