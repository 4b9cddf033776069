//! Hot pages come back by themselves after a purge.

use std::time::Duration;

use serde_json::json;

use super::guarding::{htpasswd, login};
use crate::support::*;

fn repeat(request: &Request, times: usize) {
    (0..times).for_each(|_| assert_eq!(request.send().status, 200));
}

/// Moves the clock in small steps, until `count` pages in all have been fetched again.
fn until_refetched(rig: &Rig, count: u64) {
    until("the pages are back", || {
        rig.advancer()(Duration::from_millis(2));
        rig.stats()["refetched"].as_u64() >= Some(count)
    });
    rig.settle();
}

fn targets_after(rig: &Rig, before: usize) -> Vec<String> {
    rig.origin.seen()[before..].iter().map(|request| request.target().to_owned()).collect()
}

fn lasting(body: &str) -> Script {
    ok(body).with("cache-control: max-age=3600")
}

#[test]
fn hot_pages_come_back_hottest_first_as_a_strangers_and_others_do_not() {
    let rig = Rig::with("max_fetches = 1", |_| lasting("old"));
    rig.get("/warm");
    repeat(&rig.request("/warm").with("cookie: _ga=1; theme=dark").with("if-none-match: \"x\""), 105);
    repeat(&rig.request("/front"), 800);
    repeat(&rig.request("/archive"), 50);
    rig.origin.answer(lasting("new"));
    rig.purge(json!({ "all": true }));
    until_refetched(&rig, 2);
    assert_eq!(targets_after(&rig, 3), ["/front", "/warm"]);
    assert!(!rig.origin.last().has("cookie") && !rig.origin.last().has("if-none-match"));
    assert_eq!(
        ["/front", "/warm", "/archive"].map(|path| rig.get(path).summary()),
        ["HIT new", "HIT new", "MISS new"]
    );
    assert!(rig.admin("/metrics").send().text().contains("selvedge_refetched_pages_total 2"));
}

#[test]
fn only_what_a_stranger_may_fetch_and_was_purged_comes_back() {
    let file = htpasswd(&["ada"], 4);
    let site = format!(
        "max_fetches = 1\nread_only_user_agents = 'robot'
        [[site.rule]]\npath = '/staff'\nbasic_auth = {:?}
        [[site.rule]]\npath = '/search'\ncache_post = true
        [[site.rule]]\npath = '/off'\nrefetch_purged = false",
        file.path()
    );
    let rig = Rig::with(&site, |request| {
        lasting("page").with(if request.target() == "/kept" { "" } else { "surrogate-key: purged" })
    });
    rig.get("/for-robots");
    // Each is hotter than the one that comes back, and so would come before it.
    for request in [
        rig.request("/staff").with(&login("ada:secret")),
        rig.request("POST /search").body("words"),
        rig.request("/off"),
        rig.request("/for-robots").with("user-agent: robot"),
        rig.request("/kept"),
    ] {
        repeat(&request, 400);
    }
    repeat(&rig.request("/public"), 105);
    assert_eq!(rig.origin.count(), 6);
    rig.purge(json!({ "tags": "purged" }));
    until_refetched(&rig, 1);
    assert_eq!(targets_after(&rig, 6), ["/public"]);
}

#[test]
fn a_purge_during_the_fetch_is_final_and_a_storm_of_them_costs_one_more() {
    let (rig, gate) = (Rig::new(|_| lasting("first")), Gate::new());
    repeat(&rig.request("/"), 105);
    rig.origin.answer(lasting("second").after(&gate));
    rig.purge(json!({ "all": true }));
    until("it is being fetched", || {
        rig.advancer()(Duration::from_millis(2));
        rig.origin.count() == 2
    });
    rig.origin.answer(lasting("third"));
    (0..50).for_each(|_| _ = rig.purge(json!({ "all": true })));
    gate.open();
    rig.until_stat("/refetched", 1);
    assert_eq!(rig.get_with("/", "cache-control: only-if-cached").status, 504);
    rig.advance(10);
    until_refetched(&rig, 2);
    assert_eq!((rig.get("/").summary(), rig.origin.count()), ("HIT third".into(), 3));
}

#[test]
fn it_waits_until_no_visitor_wants_the_slot_and_visitors_share_its_fetch() {
    let rig = Rig::with("max_fetches = 1", |_| lasting("old"));
    repeat(&rig.request("/"), 105);
    let (visitors, refetch) = (Gate::new(), Gate::new());
    let gates = (visitors.clone(), refetch.clone());
    rig.origin
        .set(move |request| lasting("new").after(if request.target() == "/" { &gates.1 } else { &gates.0 }));
    let replies = all_at_once(["/a", "/a?2"].map(|path| rig.request(path)));
    rig.until_stat("/sites/0/queued", 1);
    rig.purge(json!({ "urls": ["/"], "soft": true }));
    rig.advance(1);
    visitors.open();
    replies();
    until("it is being fetched", || {
        rig.advancer()(Duration::from_millis(2));
        rig.origin.count() == 4
    });
    assert_eq!(rig.origin.last().target(), "/");
    let joined = rig.request("/").spawn();
    rig.until_stat("/waiters", 1);
    refetch.open();
    assert_eq!((joined.join().unwrap().text(), rig.origin.count()), ("new".into(), 4));
}

#[test]
fn a_page_that_grows_hottest_takes_a_place_in_a_full_table() {
    let rig = Rig::with("max_fetches = 1", |_| lasting("page"));
    let mut connection = rig.get("/").connection.unwrap();
    let older = (0..256).map(|number| (format!("/{number}"), 1));
    for (path, batches) in older.chain([("/breaking".into(), 15)]) {
        for _ in 0..batches {
            connection.write(rig.request(&path).bytes().repeat(102));
            connection = (0..102).fold(connection, |open, _| open.whole_reply().connection.unwrap());
        }
    }
    let before = rig.origin.count();
    rig.purge(json!({ "all": true }));
    until("one is fetched", || {
        rig.advancer()(Duration::from_millis(2));
        rig.origin.count() > before
    });
    assert_eq!(targets_after(&rig, before)[0], "/breaking");
}

#[test]
fn a_page_comes_back_once_its_origin_has_restarted_and_without_what_was_one_visitors() {
    let rig = Rig::new(|_| lasting("old"));
    repeat(&rig.request("/").with("referer: http://site.test/?mine").with("x-csrf-token: mine"), 105);
    rig.origin.answer(status(503));
    rig.purge(json!({ "all": true }));
    until("it has failed", || {
        rig.advancer()(Duration::from_millis(2));
        rig.origin.count() == 2
    });
    rig.settle();
    rig.origin.answer(lasting("new"));
    until("it is asked for again", || {
        rig.advancer()(Duration::from_millis(20));
        rig.origin.count() == 3
    });
    rig.settle();
    assert!(!rig.origin.last().has("referer") && !rig.origin.last().has("x-csrf-token"));
    assert_eq!(rig.get("/").summary(), "HIT new");
}
