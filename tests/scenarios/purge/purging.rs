//! What a purge covers, and that nothing in flight can undo it.

use serde_json::json;

use crate::support::*;

fn tagged(body: &str) -> Script {
    cached(body).with(&format!("surrogate-key: p1\netag: \"{body}\""))
}

/// Warms every URL, purges, and returns those that are then missed.
fn missed<'a>(rig: &Rig, urls: &[&'a str], purge: serde_json::Value) -> Vec<&'a str> {
    let get = |url: &str| {
        let (host, path) = url.split_at(url.find('/').unwrap());
        rig.get_with(path, &format!("host: {host}")).cache()
    };
    urls.iter().for_each(|url| drop(get(url)));
    rig.purge(purge);
    urls.iter().copied().filter(|url| get(url) == "MISS").collect()
}

#[test]
fn each_selector_covers_what_it_says_and_no_more() {
    let sites = "name = 'news'\nhosts = ['a.test', 'b.test']\nstrip_query = ['utm_*']\n[[site]]\nname = 'rest'\norigins = ['ORIGIN']";
    let rig = Rig::with(sites, |request| {
        cached("").with(&format!("surrogate-key: Path-{} shared", request.target()))
    });
    let urls =
        ["a.test/x", "a.test/x?p=2", "a.test/x/y", "a.test/caf%c3%a9", "b.test:81/x", "c.test/x", "d.test/x"];
    let [x, paged, below, cafe, b, c, d] = urls;
    for (purge, expected) in [
        (json!({ "tags": ["PATH-/x"] }), vec![x, b, c, d]),
        (json!({ "tags": ["path-/x"], "site": "news" }), vec![x, b]),
        (json!({ "tags": ["path-/", "hared", "path-.*"] }), vec![]),
        (json!({ "urls": ["https://A.test:8443/x#top"] }), vec![x, paged]),
        (json!({ "urls": ["a.test/x?p=2&utm_source=mail"] }), vec![paged]),
        (json!({ "urls": ["/x"] }), vec![x, paged, b, c, d]),
        (json!({ "urls": ["http://c.test/x"] }), vec![c, d]),
        (json!({ "urls": ["/café"] }), vec![cafe]),
        (json!({ "prefixes": ["http://a.test/x"] }), vec![x, paged, below]),
        (json!({ "prefixes": ["/x/*"] }), vec![below]),
        (json!({ "hosts": ["b.test", "c.test"] }), vec![b, c]),
        (json!({ "all": true, "site": "rest" }), vec![c, d]),
        (json!({ "all": true }), urls.to_vec()),
    ] {
        assert_eq!(missed(&rig, &urls, purge.clone()), expected, "{purge}");
    }
}

#[test]
fn every_tag_header_is_read_and_all_but_cache_groups_hidden() {
    let rig = Rig::answering(ok(""));
    for (header, value) in [
        ("surrogate-key", "one /books/1"),
        ("surrogate-key", "/books/1, one"),
        ("cache-tag", "one , /Books/1"),
        ("cache-tags", "one /books/1"),
        ("x-cache-tags", "one,/books/1"),
        ("purge-cache-tags", "one /books/1"),
        ("xkey", "one\t/books/1"),
        ("x-magento-tags", "one,/books/1"),
        ("cache-groups", "\"one\", \"/books/1\";a=b"),
    ] {
        let path = format!("/{}", rig.origin.count());
        rig.origin.answer(cached("").with(&format!("{header}: {value}\nsurrogate-control: max-age=60")));
        let miss = rig.get(&path);
        rig.purge(json!({ "tags": ["/books"] }));
        let hit = rig.get(&path);
        assert_eq!(hit.cache(), "HIT");
        for reply in [miss, hit, rig.get(&format!("POST {path}/other"))] {
            assert_eq!(
                (reply.has(header), reply.has("surrogate-control")),
                (header == "cache-groups", false)
            );
        }
        rig.purge(json!({ "tags": ["/books/1"] }));
        assert_eq!(rig.get(&path).cache(), "MISS", "{header}: {value}");
    }
}

#[test]
fn a_url_purge_takes_every_variant_and_scheme() {
    let origin = Origin::new(|request| {
        cached(request.header("accept-encoding")).with("vary: accept-encoding, x-theme")
    });
    let rig = Rig::configured("server.trusted_proxies = ['127.0.0.1']", "", origin);
    let round = || {
        let variants = ["x-theme: dark", "accept-encoding: gzip"].into_iter();
        let requests = variants.flat_map(|header| {
            ["http", "https"].map(|scheme| format!("{header}\nx-forwarded-proto: {scheme}"))
        });
        requests.map(|headers| rig.get_with("/page", &headers).cache()).collect::<Vec<_>>()
    };
    assert_eq!([round(), round()], [["MISS"; 4], ["HIT"; 4]]);
    assert_eq!(rig.purge(json!({ "urls": ["http://site.test/page"], "count": true }))["matched"], 4);
    assert_eq!(round(), ["MISS"; 4]);
}

#[test]
fn a_fetch_in_flight_cannot_undo_a_purge() {
    let gate = Gate::new();
    let rig = Rig::answering(tagged("v1").after(&gate));
    let early = rig.request("/").spawn();
    gate.expect(1);
    rig.origin.answer(tagged("v2"));
    rig.purge(json!({ "tags": ["p1"] }));
    let late = all_at_once(vec![rig.request("/"); 5]);
    rig.until_stat("/waiters", 5);
    gate.open();
    let early = early.join().unwrap();
    assert_eq!((early.text(), early.detail()), ("v1".into(), "purged".into()));
    assert!(late().iter().all(|reply| reply.text() == "v2"));
    assert_eq!((rig.get("/").summary(), rig.origin.count()), ("HIT v2".into(), 2));
}

#[test]
fn two_purges_during_one_flight_starve_nobody() {
    let (first, second) = (Gate::new(), Gate::new());
    let rig = Rig::answering(tagged("v1").after(&first));
    let before = rig.request("/").spawn();
    first.expect(1);
    rig.origin.answer(tagged("v2").after(&second));
    rig.purge(json!({ "tags": ["p1"] }));
    let between = rig.request("/").spawn();
    rig.until_stat("/waiters", 1);
    rig.purge(json!({ "tags": ["p1"] }));
    let after = rig.request("/").spawn();
    rig.until_stat("/waiters", 2);
    first.open();
    second.expect(1);
    // Until the first flight is gone, the one waiter may still be its own.
    rig.until_stat("/flights", 1);
    rig.until_stat("/waiters", 1);

    // A third purge kills the second flight too, but it began after both of them arrived.
    rig.origin.answer(tagged("v3"));
    rig.purge(json!({ "tags": ["p1"] }));
    second.open();
    assert_eq!([before, between, after].map(|reply| reply.join().unwrap().text()), ["v1", "v2", "v2"]);
    assert_eq!(rig.get("/").summary(), "MISS v3");
}

#[test]
fn an_unrelated_purge_does_not_cost_a_fetch() {
    let gate = Gate::new();
    let rig = Rig::answering(tagged("v1").after(&gate));
    let first = rig.request("/").spawn();
    gate.expect(1);
    rig.purge(json!({ "tags": ["other"] }));
    let second = rig.request("/").spawn();
    rig.until_stat("/waiters", 1);
    gate.open();
    assert_eq!([first, second].map(|reply| reply.join().unwrap().text()), ["v1", "v1"]);
    assert_eq!((rig.get("/").cache(), rig.origin.count()), ("HIT".into(), 1));
}

#[test]
fn nobody_joins_a_purged_body_halfway() {
    let gate = Gate::new();
    let rig = Rig::answering(tagged("old").pause(&gate).then(" page"));
    let early = rig.request("/").open();
    rig.origin.answer(tagged("new"));
    rig.purge(json!({ "tags": ["p1"] }));
    assert_eq!(rig.get("/").summary(), "MISS new");
    gate.open();
    assert_eq!(early.finish().unwrap().text(), "old page");
    assert_eq!(rig.get("/").summary(), "HIT new");
}

#[test]
fn a_late_304_cannot_bring_a_purged_copy_back() {
    let (rig, gate) = (Rig::answering(tagged("v1")), Gate::new());
    rig.get("/");
    rig.advance(61);
    rig.origin.answer(status(304).with("surrogate-key: renamed").after(&gate));
    let revalidating = rig.request("/").spawn();
    gate.expect(1);
    rig.origin.answer(tagged("v2"));
    rig.purge(json!({ "tags": ["p1"] }));
    assert_eq!(rig.get("/").summary(), "MISS v2");
    assert!(!rig.origin.last().has("if-none-match"), "a dead copy's validators are never sent");
    gate.open();
    assert_eq!(revalidating.join().unwrap().text(), "v2");
    assert_eq!(rig.get("/").summary(), "HIT v2");
}

#[test]
fn a_hard_purge_closes_every_stale_window() {
    let (rig, gate) = (Rig::answering(tagged("v1").with("cache-control: stale-if-error=999")), Gate::new());
    rig.get("/");
    rig.advance(61);
    rig.origin.answer(status(503).after(&gate));
    let waiting = rig.request("/").spawn();
    gate.expect(1);
    rig.purge(json!({ "tags": ["p1"] }));
    gate.open();
    assert_eq!(waiting.join().unwrap().status, 503);
    rig.origin.stop();
    assert_eq!(rig.get("/").status, 502);
}

#[test]
fn a_soft_purge_revalidates_and_its_windows_count_from_the_first() {
    let rig = Rig::answering(tagged("v1"));
    let soft = || rig.purge(json!({ "tags": ["p1"], "soft": true }));
    rig.get("/plain");
    rig.origin.answer(tagged("v1").with("cache-control: stale-if-error=20"));
    rig.get("/window");
    soft();
    rig.origin.answer(status(304));
    assert_eq!([rig.get("/plain").summary(), rig.get("/plain").summary()], ["REVALIDATED v1", "HIT v1"]);

    rig.origin.answer(status(503));
    rig.advance(15);
    soft();
    assert_eq!(
        rig.get("/window").cache_status(),
        "selvedge; fwd=stale; fwd-status=503; ttl=-15; detail=origin-error"
    );
    rig.advance(5);
    assert_eq!(rig.get("/window").status, 503);
}

#[test]
fn a_soft_purge_during_a_flight_leaves_its_answer_stale() {
    let gate = Gate::new();
    let rig = Rig::answering(tagged("v1").with("cache-control: stale-while-revalidate=60").after(&gate));
    let early = rig.request("/").spawn();
    gate.expect(1);
    rig.origin.answer(tagged("v2"));
    rig.purge(json!({ "tags": ["p1"], "soft": true }));
    let late = rig.request("/").spawn();
    rig.until_stat("/waiters", 1);
    gate.open();
    assert_eq!([early, late].map(|reply| reply.join().unwrap().summary()), ["MISS v1", "STALE v1"]);
    assert_eq!(rig.get("/").summary(), "STALE v1");
    rig.settle();
    assert_eq!(rig.get("/").summary(), "HIT v2");
}

#[test]
fn thousands_of_tags_work_and_too_many_are_served_but_not_stored() {
    let rig = Rig::answering(ok(""));
    let tags = |count: usize| (0..count).map(|index| format!("product-{index}")).collect::<Vec<_>>();
    for per_line in [10_000, 25, 1] {
        let lines: String = tags(10_000)
            .chunks(per_line)
            .map(|line| format!("surrogate-key: {}\n", line.join(" ")))
            .collect();
        rig.origin.answer(cached("list").with(&lines));
        assert_eq!([rig.get("/").summary(), rig.get("/").summary()], ["MISS list", "HIT list"]);
        rig.purge(json!({ "tags": if per_line == 1 { tags(10_000) } else { vec!["product-9999".into()] } }));
    }
    rig.origin.answer(cached("list").with(&format!("surrogate-key: {}", tags(20_001).join(" "))));
    let over = rig.get("/");
    assert_eq!(
        (over.summary(), over.detail(), over.has("surrogate-key")),
        ("MISS list".into(), "head-too-large".into(), false)
    );
}

#[test]
fn dead_objects_and_old_marks_are_reclaimed_without_being_asked_for() {
    let rig = Rig::new(|request| {
        cached("x").with(&format!("surrogate-key: {} {}", &request.target()[1..2], request.target()))
    });
    (0..50).for_each(|index| drop((rig.get(&format!("/a{index}")), rig.get(&format!("/b{index}")))));
    let held = rig.stats()["stored_bytes"].as_u64().unwrap() as usize;
    let id = rig.purge(json!({ "tags": ["a"] }))["id"].clone();
    rig.purge(json!({ "tags": (0..100_000).collect::<Vec<_>>() }));
    rig.until_stat("/purge_marks", 0);
    rig.until_stat("/stored_bytes", held / 2);
    assert_eq!((rig.get("/a1").cache(), rig.get("/b1").cache()), ("MISS".into(), "HIT".into()));
    let history = rig.admin("/purges").send().json();
    let record = history["purges"].as_array().unwrap().iter().find(|record| record["id"] == id).unwrap();
    assert_eq!(
        (&record["freed"], &record["source"], &record["selectors"]["tags"]),
        (&json!(50), &json!("api"), &json!(["a"]))
    );
}

#[test]
fn a_successful_unsafe_request_removes_its_url_and_writes_no_mark() {
    let rig = Rig::new(|request| match request.method() {
        "GET" => cached("page"),
        _ => status(request.text().parse().unwrap())
            .with("location: ../list\ncontent-location: http://other.test/kept"),
    });
    let urls = ["/item/1", "/list", "/kept"];
    for (method, code, expected) in [
        ("POST", "303", ["MISS", "MISS", "HIT"]),
        ("PUT", "200", ["MISS", "MISS", "HIT"]),
        ("DELETE", "204", ["MISS", "MISS", "HIT"]),
        ("MERGE", "200", ["MISS", "MISS", "HIT"]),
        ("POST", "403", ["HIT"; 3]),
        ("OPTIONS", "200", ["HIT"; 3]),
    ] {
        drop(urls.map(|url| rig.get(url)));
        let reply = rig.request(&format!("{method} /item/1")).body(code).send();
        assert_eq!(reply.cache_status(), format!("selvedge; fwd=method; fwd-status={code}; detail=method"));
        assert_eq!(urls.map(|url| rig.get(url).cache()), expected, "{method} {code}");
    }
    assert_eq!(rig.stats()["purges"], 0);
}

#[test]
fn a_post_bars_the_fetch_in_flight_from_storing_or_being_joined() {
    let gate = Gate::new();
    let rig = Rig::answering(cached("before").after(&gate));
    let early = rig.request("/").spawn();
    gate.expect(1);
    rig.origin.answer(ok("after"));
    rig.get("POST /");
    assert_eq!(rig.get("/").text(), "after");
    gate.open();
    assert_eq!(early.join().unwrap().text(), "before");
    assert_eq!(rig.get("/").text(), "after");
}

#[test]
fn an_earlier_fetch_never_replaces_a_later_one() {
    let (rig, gate) = (Rig::with("coalesce = false", |_| ok("")), Gate::new());
    rig.origin.answer(cached("earlier").after(&gate));
    let slow = rig.request("/").spawn();
    gate.expect(1);
    rig.origin.answer(cached("later"));
    rig.get("/");
    gate.open();
    assert_eq!(slow.join().unwrap().text(), "earlier");
    assert_eq!(rig.get("/").summary(), "HIT later");
}

#[test]
fn a_post_invalidates_even_if_its_client_has_left() {
    let (rig, gate) = (Rig::answering(cached("before")), Gate::new());
    rig.get("/");
    rig.origin.answer(cached("after").after(&gate));
    let client = rig.request("POST /").start().unwrap();
    gate.expect(1);
    drop(client);
    rig.stats();
    gate.open();
    until("the copy is gone", || rig.get("/").text() == "after");
}
