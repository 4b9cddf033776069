//! Conditional requests, from clients and to the origin.

use serde_json::json;

use crate::support::*;

#[test]
fn a_clients_conditions_are_judged_at_the_edge() {
    let rig = Rig::answering(
        cached("page")
            .with(&format!("etag: \"a\"\nlast-modified: {}\ncontent-type: text/html", Rig::date(-100))),
    );
    let cold = rig.get_with("/", "if-none-match: \"a\"");
    assert_eq!((cold.status, cold.cache(), cold.header("etag")), (304, "MISS".into(), "\"a\"".into()));
    assert!(!rig.origin.last().has("if-none-match") && !cold.has("content-type"));
    for (headers, expected) in [
        ("if-none-match: \"x\", W/\"a\"", 304),
        ("if-none-match: *", 304),
        ("if-none-match: \"b\"", 200),
        (&format!("if-modified-since: {}", Rig::date(-100)), 304),
        (&format!("if-modified-since: {}", Rig::date(-101)), 200),
        (&format!("if-none-match: \"b\"\nif-modified-since: {}", Rig::date(0)), 200),
        ("if-modified-since: yesterday", 200),
    ] {
        let reply = rig.get_with("/", headers);
        assert_eq!((reply.status, reply.cache()), (expected, "HIT".into()), "{headers}");
    }
    assert_eq!(rig.get_with("/", "if-match: \"a\"").detail(), "precondition");
}

#[test]
fn a_stale_copy_is_revalidated_by_either_validator() {
    let modified = Rig::date(-100);
    for (validator, condition, value) in
        [("etag", "if-none-match", "W/\"a\""), ("last-modified", "if-modified-since", &modified)]
    {
        let rig = Rig::answering(
            cached("page").with(&format!("{validator}: {value}\nx-old: 1\nx-both: 1\nage: 10")),
        );
        rig.get("/");
        rig.advance(50);
        rig.origin.answer(status(304).with("cache-control: max-age=500\nx-both: 2"));
        let reply = rig.get_with("/", "if-none-match: \"mine\"");
        assert_eq!(rig.origin.last().header(condition), value);
        assert_eq!(
            (reply.summary(), reply.cache_status()),
            ("REVALIDATED page".into(), "selvedge; fwd=stale; fwd-status=304; stored".into())
        );
        let hit = rig.get("/");
        assert_eq!(
            ["cache-status", "x-old", "x-both", "date"].map(|name| hit.header(name)),
            ["selvedge; hit; ttl=500", "1", "2", &Rig::date(50)]
        );
    }
}

#[test]
fn no_cache_is_revalidated_on_every_use() {
    let rig = Rig::new(|request| {
        if request.has("if-none-match") {
            status(304)
        } else {
            ok("page").with("cache-control: no-cache, max-age=60\netag: \"a\"")
        }
    });
    assert_eq!(
        [(); 3].map(|()| rig.get("/").summary()),
        ["MISS page", "REVALIDATED page", "REVALIDATED page"]
    );
}

#[test]
fn a_304_keeps_the_body_its_length_its_encoding_and_its_tags() {
    let rig = Rig::answering(
        cached("zipped")
            .with("etag: \"a\"\ncontent-encoding: gzip\nsurrogate-key: p1\nsurrogate-control: max-age=30"),
    );
    let get = || rig.get_with("/", "accept-encoding: gzip");
    get();
    let size = rig.stats()["stored_bytes"].clone();
    rig.origin.answer(status(304).with("content-length: 0\netag: \"a\""));
    for _ in 0..3 {
        rig.advance(30);
        let reply = get();
        assert_eq!(
            (reply.summary(), reply.header("content-encoding")),
            ("REVALIDATED zipped".into(), "gzip".into())
        );
    }
    assert_eq!(rig.stats()["stored_bytes"], size);

    rig.purge(json!({ "tags": ["p1"], "soft": true }));
    rig.origin.answer(status(304).with("surrogate-key: p2"));
    assert_eq!(get().cache(), "REVALIDATED");
    rig.purge(json!({ "tags": ["p1"] }));
    assert_eq!(get().cache(), "HIT");
    rig.purge(json!({ "tags": ["p2"] }));
    rig.origin.answer(cached("new"));
    assert_eq!(get().summary(), "MISS new");
}

#[test]
fn a_304_for_something_else_leads_to_a_full_fetch() {
    for changed in ["etag: \"b\"", "vary: cookie"] {
        let rig = Rig::answering(cached("v1").with("etag: \"a\""));
        rig.get("/");
        rig.advance(61);
        rig.origin.set(move |request| {
            if request.has("if-none-match") { status(304) } else { cached("v2") }.with(changed)
        });
        assert_eq!((rig.get("/").summary(), rig.origin.count()), ("MISS v2".into(), 3), "{changed}");
    }
}

#[test]
fn a_page_that_turns_private_or_vanishes_leaves_no_copy() {
    for script in [status(304).with("cache-control: private"), status(404)] {
        let rig = Rig::answering(cached("v1").with("etag: \"a\"\ncache-control: stale-while-revalidate=999"));
        rig.get("/");
        rig.advance(61);
        rig.origin.answer(script);
        assert_eq!(rig.get("/").summary(), "STALE v1");
        rig.settle();
        assert_eq!(rig.stats()["objects"], 0);
    }
}

#[test]
fn head_refreshes_a_stale_copy_that_it_matches_and_replaces_one_that_it_does_not() {
    let rig = Rig::answering(cached("v1").with("etag: \"a\"\nx-note: old"));
    rig.get("/");
    rig.advance(61);
    rig.origin.answer(cached("v1").with("etag: \"a\"\nx-note: new"));
    assert_eq!((rig.get("HEAD /").cache(), rig.origin.last().method()), ("REVALIDATED".into(), "HEAD"));
    let hit = rig.get("/");
    assert_eq!((hit.summary(), hit.header("x-note")), ("HIT v1".into(), "new".into()));

    rig.advance(61);
    rig.origin.answer(cached("v2").with("etag: \"b\""));
    assert_eq!(rig.get("HEAD /").header("etag"), "\"b\"");
    rig.settle();
    assert_eq!(rig.get("/").summary(), "HIT v2");
}

#[test]
fn head_cannot_keep_a_page_without_validators_alive_or_undo_a_soft_purge() {
    let rig = Rig::answering(cached("v1"));
    let head_then_get = || {
        rig.get("HEAD /");
        rig.settle();
        rig.get("/").summary()
    };
    rig.get("/");
    rig.origin.answer(cached("v2"));
    rig.purge(json!({ "all": true, "soft": true }));
    assert_eq!(head_then_get(), "HIT v2");
    rig.origin.answer(cached("v3"));
    for expected in ["HIT v2", "HIT v3"] {
        rig.advance(61);
        assert_eq!(head_then_get(), expected);
    }
}

#[test]
fn a_response_without_a_validator_gets_an_etag_that_the_origin_never_sees() {
    let rig = Rig::answering(cached("abc"));
    rig.get("/");
    // The start of SHA-256("abc"), from FIPS 180-4.
    let condition = "if-none-match: \"ba7816bf8f01cfea414140de5dae2223b003\"";
    assert_eq!(rig.get_with("/", condition).status, 304);
    rig.advance(61);
    assert_eq!((rig.get_with("/", condition).status, rig.origin.count()), (304, 2));
    assert!(!rig.origin.last().has("if-none-match"));

    let gate = Gate::new();
    rig.origin.answer(cached("a").pause(&gate).then("bc"));
    let slow = rig.request("/slow").open();
    gate.open();
    slow.finish().unwrap();
    assert_eq!(rig.get_with("/slow", condition).status, 304);
}

#[test]
fn a_post_that_names_itself_and_has_a_lifetime_answers_the_next_get_only_under_share_personal() {
    let echo = |request: &Message| ok(request.method()).with(&request.text());
    let by_default = Rig::new(echo);
    by_default.request("POST /a").body("cache-control: max-age=60\ncontent-location: /a").send();
    assert_eq!(by_default.get("/a").summary(), "MISS GET");

    let rig = Rig::with("default_ttl = 60\nshare_personal = true", echo);
    for (path, headers, expected) in [
        ("/a", "cache-control: max-age=60\ncontent-location: /a", "HIT POST"),
        ("/b", "cache-control: max-age=60\ncontent-location: /other", "MISS GET"),
        ("/c", "cache-control: max-age=60", "MISS GET"),
        ("/d", "content-location: /d", "MISS GET"),
    ] {
        assert_eq!(rig.request(&format!("POST {path}")).body(headers).send().summary(), "BYPASS POST");
        assert_eq!(rig.get(path).summary(), expected);
    }
}

#[test]
fn cache_group_invalidation_counts_only_on_unsafe_requests() {
    let rig = Rig::answering(cached("v1").with("cache-groups: \"news\""));
    rig.get("/page");
    rig.origin.answer(ok("").with("cache-group-invalidation: \"news\""));
    for (line, expected) in [("GET /edit", "HIT"), ("POST /edit", "MISS")] {
        rig.get(line);
        assert_eq!(rig.get("/page").cache(), expected);
    }
}

#[test]
fn a_304_replaces_only_the_tag_fields_that_it_carries() {
    let rig = Rig::answering(cached("v1").with("etag: \"a\"\nsurrogate-key: p1\ncache-groups: \"old\""));
    rig.get("/");
    rig.advance(61);
    rig.origin.answer(status(304).with("cache-groups: \"new\""));
    rig.get("/");
    let matched =
        |tag: &str| rig.purge(json!({ "tags": tag, "count": true, "soft": true }))["matched"].clone();
    assert_eq!(["p1", "old", "new"].map(matched), [1, 0, 1]);
}

#[test]
fn a_private_pages_304_is_passed_on_however_long_it_takes() {
    let (rig, gate) = (Rig::answering(ok("mine").with("cache-control: private\netag: \"a\"")), Gate::new());
    rig.get("/");
    rig.origin.answer(status(304).after(&gate));
    let conditional = rig.request("/").with("if-none-match: \"a\"").spawn();
    gate.expect(1);
    rig.advance(100);
    gate.open();
    assert_eq!(conditional.join().unwrap().status, 304);
}

#[test]
fn our_own_etag_is_kept_from_the_origin_on_every_path() {
    let rig = Rig::with("bypass_cookies = 'sid'", |_| cached("abcdef"));
    rig.get("/");
    let etag = rig.get("/").header("etag");
    rig.purge(json!({ "all": true }));
    assert_eq!(rig.get_with("/", &format!("range: bytes=3-\nif-range: {etag}")).status / 100, 2);
    rig.get_with("/", &format!("if-none-match: W/{etag}\ncookie: sid=1"));
    assert!(
        rig.origin
            .seen()
            .iter()
            .all(|seen| !["range", "if-range", "if-none-match"].iter().any(|name| seen.has(name)))
    );
}
