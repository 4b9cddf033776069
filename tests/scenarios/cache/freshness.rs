//! What is stored, and for how long.

use crate::support::*;

/// Fetches one response with these headers, and reports its ttl as a hit or why it was not stored.
fn fate(rig: &Rig, code: u16, headers: &str) -> String {
    let path = format!("/{}", rig.origin.count());
    rig.origin.answer(status(code).with(headers));
    let (first, second) = (rig.get(&path), rig.get(&path));
    assert_eq!((first.status, second.status), (code, code));
    second.cache_status().strip_prefix("selvedge; hit; ").map_or_else(|| first.detail(), str::to_owned)
}

#[test]
fn a_miss_is_stored_then_ages_then_expires() {
    let rig = Rig::answering(cached("v1"));
    let miss = rig.get("/");
    assert_eq!((miss.summary(), miss.header("age")), ("MISS v1".into(), "0".into()));
    assert_eq!(miss.cache_status(), "selvedge; fwd=uri-miss; fwd-status=200; stored");

    rig.advance(3);
    let hit = rig.get("/");
    assert_eq!((hit.summary(), hit.header("age")), ("HIT v1".into(), "3".into()));
    assert_eq!(hit.cache_status(), "selvedge; hit; ttl=57");
    assert_eq!((hit.header("date"), hit.header("via")), (Rig::date(0), "1.1 selvedge".into()));

    rig.origin.answer(cached("v2"));
    rig.advance(56);
    assert_eq!(rig.get("/").summary(), "HIT v1");
    rig.advance(1);
    assert_eq!(rig.get("/").cache_status(), "selvedge; fwd=stale; fwd-status=200; stored");
    assert_eq!(rig.get("/").summary(), "HIT v2");
}

#[test]
fn each_directive_gives_its_lifetime_or_its_reason() {
    let rig = Rig::with("guess_lifetime = true", |_| ok(""));
    let date = Rig::date;
    for (headers, expected) in [
        ("cache-control: max-age=60", "ttl=60"),
        ("cache-control: Public, MAX-AGE=\"60\"", "ttl=60"),
        ("cache-control: max-age=60, s-maxage=30", "ttl=30"),
        ("cache-control: max-age=0\ncache-control: s-maxage=30", "ttl=30"),
        ("cache-control: max-age=60, max-age=5", "ttl=5"),
        ("cache-control: max-age=60, must-revalidate, immutable", "ttl=60"),
        ("cache-control: max-age=99999999999999999999999", "ttl=2147483648"),
        ("cache-control: note=\"private, max-age=9\", max-age=60", "ttl=60"),
        ("cache-control: max-age=60\nage: 45", "ttl=15"),
        ("cache-control: max-age=60\nage: 45, 0", "ttl=15"),
        ("cache-control: max-age=60\nage: -45", "ttl=60"),
        ("cache-control: max-age=60\nage: 60", "expired"),
        (&format!("cache-control: max-age=60\ndate: {}", date(-20)), "ttl=40"),
        (&format!("cache-control: max-age=60\nexpires: {}", date(-5)), "ttl=60"),
        (&format!("expires: {}", date(90)), "ttl=90"),
        (&format!("expires: {}", date(90).to_uppercase()), "ttl=90"),
        (&format!("expires: {}\ndate: {}", date(500), date(400)), "ttl=100"),
        (&format!("expires: {}", date(90).replace("GMT", "UTC")), "expired"),
        ("expires: 0", "expired"),
        (&format!("last-modified: {}", date(-1000)), "ttl=100"),
        (&format!("last-modified: {}", date(-1_000_000)), "ttl=600"),
        ("", "no-lifetime"),
        ("cache-control: max-age=0", "expired"),
        ("cache-control: max-age=-1", "expired"),
        ("cache-control: max-age=60, no-cache", "no-cache"),
        ("cache-control: max-age=60, No-Store", "no-store"),
        ("cache-control: max-age=60\ncache-control: Private", "private"),
        ("cache-control: public; private, max-age=60", "private"),
        ("cache-control: max-age=60, note=\"unclosed, private", "private"),
        ("cache-control: max-age=60\nvary: accept, *", "vary-star"),
        ("cache-control: max-age=60\ncontent-type: text/event-stream", "event-stream"),
        ("cache-control: max-age=60, no-store, must-understand", "ttl=60"),
        ("cache-control: no-store\ncdn-cache-control: max-age=30", "ttl=30"),
        ("cache-control: max-age=60\ncdn-cache-control: private", "private"),
        (&format!("expires: {}\ncdn-cache-control: public", date(90)), "no-lifetime"),
        ("cache-control: max-age=60\ncdn-cache-control: max-age=\"30\"", "ttl=60"),
        ("cache-control: max-age=60\ncdn-cache-control: max-age=30, &&", "ttl=60"),
        ("cache-control: no-store\nsurrogate-control: max-age=20", "ttl=20"),
        ("surrogate-control: max-age=20, unless-forbidden", "ttl=20"),
        ("cache-control: no-store\nsurrogate-control: max-age=20, unless-forbidden", "no-store"),
        ("cache-control: no-cache\nsurrogate-control: max-age=20, unless-forbidden", "no-cache"),
        ("cdn-cache-control: max-age=30\nsurrogate-control: max-age=20", "ttl=20"),
        ("cache-control: private\nsurrogate-control: max-age=20", "private"),
        ("cache-control: max-age=60\nsurrogate-control: no-store", "no-store"),
        ("surrogate-control: max-age=5;other, max-age=20;selvedge, max-age=9", "ttl=20"),
    ] {
        assert_eq!(fate(&rig, 200, headers), expected, "{headers}");
    }
}

#[test]
fn statuses_are_stored_by_their_own_rules_and_errors_only_briefly() {
    let rig = Rig::with("default_ttl = 500\nguess_lifetime = true", |_| ok(""));
    let (year, old) =
        ("cache-control: max-age=31536000, immutable", format!("last-modified: {}", Rig::date(-1000)));
    for (code, headers, expected) in [
        (404, year, "ttl=60"),
        (503, year, "ttl=10"),
        (301, year, "ttl=31536000"),
        (429, year, "status"),
        (200, "", "ttl=500"),
        (404, "", "status"),
        (500, "", "status"),
        (302, &old, "status"),
        (301, &old, "ttl=100"),
        (599, "cache-control: max-age=5, must-understand", "status"),
    ] {
        assert_eq!(fate(&rig, code, headers), expected, "{code} {headers}");
    }
    let lenient = Rig::with("max_404_ttl = '5 min'\nmax_5xx_ttl = 0", |_| ok(""));
    assert_eq!((fate(&lenient, 404, year), fate(&lenient, 503, year)), ("ttl=300".into(), "expired".into()));
}

#[test]
fn a_404_during_a_deploy_gives_way_to_the_asset() {
    let year = "cache-control: max-age=31536000, immutable, stale-while-revalidate=9999";
    let rig = Rig::answering(status(404).with(year));
    assert_eq!(rig.get("/app.abc.js").status, 404);
    rig.origin.answer(ok("code").with(year));
    rig.advance(60);
    assert_eq!(rig.get("/app.abc.js").summary(), "MISS code");
    assert_eq!(rig.get("/app.abc.js").summary(), "HIT code");
}

#[test]
fn configured_lifetimes_never_override_a_refusal() {
    let rules = "max_ttl = 1000\n[[site.rule]]\npath = '*'\nttl = 300";
    let rig = Rig::with(rules, |_| ok(""));
    for (headers, expected) in [
        ("", "ttl=300"),
        ("cache-control: public, max-age=0", "ttl=300"),
        ("cache-control: max-age=5000\nage: 900", "ttl=300"),
        ("cache-control: private", "private"),
        ("cache-control: no-store", "no-store"),
        ("cache-control: no-cache", "no-cache"),
    ] {
        assert_eq!(fate(&rig, 200, headers), expected, "{headers}");
    }
    let capped = Rig::with("max_ttl = 30\ndefault_ttl = 10", |_| ok(""));
    assert_eq!(fate(&capped, 200, "cache-control: max-age=60"), "ttl=30");
    assert_eq!(fate(&capped, 200, "cache-control: max-age=0"), "expired");
}

#[test]
fn a_clients_no_cache_is_ignored_unless_honoured_and_never_touches_immutable() {
    let origin = |request: &Message| {
        cached("v").with(if request.target() == "/asset" { "cache-control: immutable" } else { "" })
    };
    let (ignoring, honouring) = (Rig::new(origin), Rig::with("honor_client_no_cache = true", origin));
    for rig in [&ignoring, &honouring] {
        drop((rig.get("/page"), rig.get("/asset")));
    }
    for header in ["cache-control: no-cache", "cache-control: max-age=0", "pragma: no-cache"] {
        assert_eq!(ignoring.get_with("/page", header).cache(), "HIT");
        assert_eq!(
            honouring.get_with("/page", header).cache_status(),
            "selvedge; fwd=request; fwd-status=200; stored"
        );
        assert_eq!(honouring.get_with("/asset", header).cache(), "HIT");
    }
    assert_eq!(honouring.get_with("/page", "cache-control: max-age=30").cache(), "HIT");
}

#[test]
fn only_if_cached_and_no_store_requests_add_nothing() {
    let rig = Rig::answering(cached("v"));
    assert_eq!(rig.get_with("/", "cache-control: only-if-cached").status, 504);
    assert_eq!(rig.origin.count(), 0);
    assert_eq!(rig.get_with("/", "cache-control: no-store").detail(), "request-no-store");
    assert_eq!(rig.get("/").cache(), "MISS");
    assert_eq!(rig.get_with("/", "cache-control: only-if-cached").summary(), "HIT v");
}

#[test]
fn variants_match_after_normalising_and_are_bounded() {
    let origin = Origin::new(|request| {
        cached(request.header("foo")).with("vary: Foo, Accept-Language\ncontent-language: de")
    });
    let rig = Rig::configured("limits.variants = 4", "", origin);
    for (headers, expected) in [
        ("foo: 1,2\naccept-language: en, de", "MISS"),
        ("foo: 1\nfoo: 2\naccept-language: DE ,en", "HIT"),
        ("foo: 1, 2\naccept-language: fr;q=0.5, de", "HIT"),
        ("foo: 1,2\naccept-language: fr, de;q=0.5", "MISS"),
        ("foo: 2,1\naccept-language: en, de", "MISS"),
        ("accept-language: en, de", "MISS"),
        ("foo:\naccept-language: en, de", "MISS"),
        ("foo: 2,1\naccept-language: en, de", "HIT"),
        ("foo: 1,2\naccept-language: en, de", "MISS"),
    ] {
        assert_eq!(rig.get_with("/", headers).cache(), expected, "{headers}");
    }
    assert!(rig.get_with("/", "foo: new").cache_status().contains("fwd=vary-miss"));
}

#[test]
fn the_store_stays_within_its_bytes() {
    for eviction in ["tinylfu", "lru"] {
        let origin = Origin::new(|request| cached(request.target().repeat(4000)));
        let rig =
            Rig::configured(&format!("cache.memory = '1MiB'\ncache.eviction = '{eviction}'"), "", origin);
        for index in 1000..1300 {
            assert_eq!(rig.get(&format!("/{index}")).text(), format!("/{index}").repeat(4000));
        }
        let stats = rig.stats();
        assert!((500_000..1 << 20).contains(&stats["stored_bytes"].as_u64().unwrap()), "{stats}");
        assert_eq!(stats["objects"].as_u64().unwrap() + stats["evictions"].as_u64().unwrap(), 300);
    }
}
