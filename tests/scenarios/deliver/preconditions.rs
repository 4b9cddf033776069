//! `If-Match`, where the client has its `ETag` from the edge and not from the origin.

use crate::deliver::bodies::file_bytes;
use crate::support::*;

/// An origin that compares `If-Match` with its `ETag` as text, as many applications do.
fn editable(etag: &'static str) -> impl Fn(&Message) -> Script {
    move |request| match request.method() {
        "GET" => ok("x".repeat(1000)).with(&format!("content-type: application/json\netag: {etag}")),
        _ if request.header("if-match").split(", ").any(|tag| tag == etag) => status(204),
        _ => status(412),
    }
}

#[test]
fn an_etag_that_was_read_compressed_lets_its_client_write() {
    for etag in ["\"1\"", "W/\"1\""] {
        let rig = Rig::with("compress = true", editable(etag));
        let read = rig.get_with("/", "accept-encoding: gzip");
        assert_eq!([read.header("content-encoding"), read.header("etag")], ["gzip", "W/\"1\""]);
        for body in ["small".to_owned(), "x".repeat(200_000)] {
            let put =
                |tag: &str| rig.request("PUT /").with(&format!("if-match: {tag}")).body(&body).send().status;
            assert_eq!([put("W/\"1\""), put("W/\"0\"")], [204, 412], "{etag}, {} bytes", body.len());
            assert_eq!(rig.origin.last().text(), body);
        }
    }
}

#[test]
fn a_range_is_never_added_to_compressed_bytes() {
    let rig = Rig::with("compress = true", editable("\"1\""));
    rig.get_with("/", "if-match: W/\"1\"\nrange: bytes=5-");
    assert_eq!(rig.origin.last().header("if-match"), "W/\"1\"");
}

#[test]
fn the_edge_judges_an_etag_of_its_own_whether_or_not_it_has_the_copy() {
    let without_validators = |length: usize| {
        move |request: &Message| match request.method() {
            _ if request.has("if-match") => status(412),
            "GET" => cached(file_bytes(0..length)).with("access-control-allow-origin: *"),
            _ => status(204),
        }
    };
    for length in [1000, 600_000] {
        let rig = Rig::new(without_validators(length));
        rig.get("/");
        let condition = format!("if-match: {}", rig.get("/").header("etag"));
        let resume = || rig.request("/").with(&condition).with("range: bytes=10-19").send();
        let put = || rig.request("PUT /").with(&condition).body("new").send().status;
        for expected in ["HIT", "MISS"] {
            let reply = resume();
            assert_eq!(
                (reply.status, reply.cache(), &reply.body),
                (206, expected.into(), &file_bytes(10..20))
            );
            assert_eq!(put(), 204);
        }
        rig.origin.set(without_validators(length + 1));
        let refused = resume();
        assert_eq!((refused.status, refused.header("access-control-allow-origin")), (412, "*".into()));
        assert_eq!(put(), 412);
    }
}

#[test]
fn a_416_keeps_what_a_script_needs_and_nothing_that_lets_it_be_cached() {
    let headers =
        "access-control-allow-origin: https://app.test\nvary: origin\ncontent-type: video/mp4\netag: \"1\"";
    let rig = Rig::with("browser_ttl = 60", move |_| cached("film").with(headers));
    for expected in ["MISS", "HIT"] {
        let reply = rig.get_with("/", "range: bytes=100-");
        assert_eq!(
            (reply.status, reply.cache(), reply.header("content-range")),
            (416, expected.into(), "bytes */4".into())
        );
        assert_eq!(
            [reply.header("access-control-allow-origin"), reply.header("vary")],
            ["https://app.test", "origin"]
        );
        assert!(["cache-control", "content-type", "etag"].iter().all(|name| !reply.has(name)));
    }
}

#[test]
fn an_etag_that_was_read_compressed_lets_its_client_write_with_any_login_that_signs_no_header() {
    let rig = Rig::with("compress = true", editable("\"1\""));
    for (scheme, status) in [("Negotiate", 204), ("Digest", 204), ("Token", 204), ("SharedKey", 412)] {
        let put = rig.request("PUT /").with(&format!("if-match: W/\"1\"\nauthorization: {scheme} ann"));
        assert_eq!(put.body("new").send().status, status, "{scheme}");
    }
}

#[test]
fn an_etag_of_the_edges_own_lets_no_write_undo_a_change_that_its_client_has_not_seen() {
    let document = |text: &'static str, gate: Gate| {
        move |request: &Message| match request.method() {
            _ if request.has("if-match") => status(412),
            "GET" => cached(text),
            _ => status(204).after(&gate),
        }
    };
    let gate = Gate::new();
    let rig = Rig::new(document("one", gate.clone()));
    let put = rig.request("PUT /").with(&format!("if-match: {}", rig.get("/").header("etag"))).body("new");

    rig.origin.set(document("two", gate.clone()));
    assert_eq!((rig.get("/").summary(), put.send().status), ("HIT one".into(), 412));

    rig.origin.set(document("one", gate.clone()));
    let first = all_at_once([put.clone()]);
    gate.expect(1);
    assert_eq!(put.send().status, 412, "the first is still at the origin");
    gate.open();
    assert_eq!(first()[0].status, 204);
}
