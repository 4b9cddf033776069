//! Watching requests live.

use std::io::BufRead;

use serde_json::{Value, json};

use super::watching::two_sites;
use crate::support::*;

/// Over HTTP/1.0, so that the lines come without chunks.
pub fn watch(edge: &Rig, query: &str) -> impl Iterator<Item = Value> + use<> {
    let head = format!("GET /tail?{query} HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
    let Connection(mut input) = Connection::raw(edge.admin_address(), head);
    assert!(Message::read_head(&mut input).unwrap().line.contains(" 200 "));
    input.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

#[test]
fn each_filter_passes_only_its_requests_with_the_access_log_off() {
    let rig = two_sites();
    let filters = [
        ("", "/a?token=***"),
        ("site=shop", "/cart"),
        ("path=/blog/*", "/blog/1"),
        ("status=404,5xx", "/broken"),
        ("outcome=hit", "/blog/1"),
        ("client=127.0.0.0/8&outcome=Bypass&outcome=stale", "/form"),
    ];
    let watchers = filters.map(|(query, _)| watch(&rig, query));
    let mut elsewhere = watch(&rig, "client=192.0.2.1");
    rig.get("/a?token=secret");
    rig.get_with("/cart", "host: shop.test");
    drop(["/blog/1", "/broken", "/blog/1", "POST /form"].map(|line| rig.get(line)));
    let first = watchers.map(|mut lines| lines.next().unwrap());
    assert_eq!(
        first.each_ref().map(|line| line["target"].as_str().unwrap()),
        filters.map(|(_, target)| target)
    );
    assert_eq!(
        ["site", "status", "cache", "cause"].map(|name| first[3][name].clone()),
        [json!("news"), json!(500), json!("MISS"), json!("The origin answered with a server error.")]
    );
    block_on(rig.edge.shutdown());
    assert_eq!(elsewhere.next(), None, "a shutdown ends the answer");
}

#[test]
fn a_mistaken_filter_is_named() {
    let rig = two_sites();
    for (query, cause) in [
        ("site=blog", "the sites are news, shop"),
        ("path=blog", "start it with / or *"),
        ("status=50x", "such as \"5xx\""),
        ("outcome=missed", "is not one of HIT, MISS"),
        ("client=me", "is not an address"),
        ("url=/a", "there is no such filter"),
    ] {
        let reply = rig.admin(&format!("/tail?{query}")).send();
        assert!(
            reply.status == 400 && reply.json()["error"].as_str().unwrap().contains(cause),
            "{}",
            reply.text()
        );
    }
    assert_eq!(Request::new(rig.admin_address(), "/tail").send().status, 401);
}

#[test]
fn a_watcher_that_does_not_read_is_told_how_many_lines_it_lost() {
    const REQUESTS: u64 = 1200;
    let (rig, path) = (Rig::answering(cached("")), format!("/{}", "x".repeat(15_000)));
    let mut lines = watch(&rig, "");
    (0..REQUESTS).for_each(|_| assert_eq!(rig.get(&path).status, 200));
    let (mut seen, mut dropped) = (0, 0);
    while seen + dropped < REQUESTS {
        match lines.next().unwrap()["dropped"].as_u64() {
            Some(count) => dropped += count,
            None => seen += 1,
        }
    }
    assert!(dropped > 0 && seen + dropped == REQUESTS, "{seen} seen, {dropped} dropped");
    rig.get("/later");
    assert_eq!(lines.next().unwrap()["target"], "/later");
}

#[test]
fn watchers_are_limited_and_one_that_leaves_makes_room_though_no_request_comes() {
    let rig = Rig::answering(cached(""));
    let mut watchers: Vec<_> = (0..16).map(|_| watch(&rig, "")).collect();
    assert_eq!(rig.admin("/tail").send().json()["error"], "16 are watching already");
    watchers.pop();
    until("there is room", || rig.admin("/tail").open().status == 200);
}

#[test]
fn the_command_prints_lines_until_the_edge_stops() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("", "", &origin);
    let admin = edge.admin_address().to_string();
    let mut command = selvedge(&["tail", "--admin", &admin, "--outcome", "hit", "--path", "/a b*"]);
    let mut tail = Process::start(command.env("SELVEDGE_ADMIN_TOKEN", TOKEN));
    tail.after("Watching requests");
    drop(["/other", "/other", "/a%20b", "/a%20b"].map(|path| edge.get(path)));
    assert!(tail.after("127.0.0.1 GET ").starts_with("site.test/a%20b 200 HIT 4B "), "{}", tail.output());
    edge.process.signal("TERM");
    assert_eq!(tail.exit_code(), Some(1));
}
